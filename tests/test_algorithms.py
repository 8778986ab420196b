"""The built-in rules, against plain loops on the same samples and against their exact twins."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, untidy

from ac_gq_jax import InputError, Rule, Sample, algorithms, run
from ac_gq_jax import mdp as mdps
from ac_gq_jax.cli import main

STEPS, GAMMA, ALPHA, BETA = 80, 0.8, 0.1, 0.2
CONSTANT = {"alpha": ALPHA, "beta": BETA, "alpha_power": 0, "beta_power": 0, "gamma": GAMMA}
OFF_POLICY = replace(untidy(0), target=untidy(0).available * [0.5, 0.25, 0.25] / [[1], [0.75], [1], [1]])


def samples(policy=None, **settings):
    """Return the samples that the first seed of any rule sees."""

    def update(task, params, sample):
        return {"seen": params["seen"].at[task.step.astype(int)].set(jnp.array(sample))}

    recorder = Rule(
        start=lambda task, key: {"seen": jnp.zeros((STEPS, 5))},
        update=update,
        errors=lambda task, params: {"none": 0.0},
        memory="seen",
        policy=policy,
    )
    rows = run(recorder, horizons=STEPS, seeds=1, **settings)["final_seen"].values[0, 0]
    return [Sample(int(s), int(a), r, int(t), int(b)) for s, a, r, t, b in rows]


def first_seed(rule, **settings):
    return run(rule, **{"horizons": STEPS, "seeds": 1, **CONSTANT} | settings).isel(horizon=0, seed=0)


def next_features(mdp, x):
    return (
        mdp.features[x.next_state, x.next_action]
        if mdp.target is None
        else mdp.target[x.next_state] @ mdp.features[x.next_state]
    )


@pytest.mark.parametrize(
    ("mdp", "trace", "average"), [(untidy(0), 0, False), (untidy(0), 0.7, True), (OFF_POLICY, 0.7, False)]
)
def test_td(mdp, trace, average):
    theta, eligible, thetas = np.full(3, 0.5), np.zeros(3), []
    for x in samples(mdp=mdp):
        thetas.append(theta)
        phi, ratio = mdp.features[x[:2]], 1 if mdp.target is None else mdp.target[x[:2]] / mdp.behaviour[x[:2]]
        eligible = GAMMA * trace * ratio * eligible + phi
        theta = theta + ALPHA * (x.reward + (GAMMA * next_features(mdp, x) - phi) @ theta) * eligible
    result = first_seed("td", mdp=mdp, trace=trace, average=average, theta0=0.5)
    assert_close(result["final_theta"].values, np.mean(thetas, 0) if average else theta)


@pytest.mark.parametrize("name", ["gtd2", "tdc", "tdrc"])
def test_gradient_td(name):
    mdp, theta, omega = OFF_POLICY, np.zeros(3), np.zeros(3)
    for x in samples(mdp=mdp):
        phi, later = mdp.features[x[:2]], GAMMA * next_features(mdp, x)
        delta, tracked = x.reward + (later - phi) @ theta, phi @ omega
        theta = theta + ALPHA * ((tracked if name == "gtd2" else delta) * phi - tracked * later)
        omega = omega + BETA * ((delta - tracked) * phi - (name == "tdrc") * omega)
    result = first_seed(name, mdp=mdp)
    assert_close((result["final_theta"].values, result["final_omega"].values), (theta, omega))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td", "gtd2", "tdc", "tdrc"])
def test_the_mean_path_of_evaluation_ends_where_the_errors_vanish(name, x64):
    result = first_seed(name, mdp=OFF_POLICY, sampling="mean", horizons=20_000, alpha=1, beta=1, records=1)
    theta = result["final_theta"].values
    assert_close(theta, mdps.td_fixed_point(OFF_POLICY, GAMMA), 1e-6)
    assert result["final_distance_sq"] < 1e-12 and result["final_mspbe"] < 1e-12
    error = OFF_POLICY.features @ theta - mdps.q_values(OFF_POLICY, OFF_POLICY.target, GAMMA)
    law = mdps.stationary_law(OFF_POLICY, OFF_POLICY.behaviour)
    assert result["final_value_error"] == pytest.approx(np.sum(law * error**2))


@pytest.mark.parametrize("name", ["tdc", "tdrc"])
def test_omega_tracks_its_target_at_a_still_theta(name):
    result = first_seed(name, mdp=OFF_POLICY, sampling="mean", horizons=3000, alpha=0, beta=1, theta0=1, records=3000)
    assert result["final_tracking_error"] < 1e-20 < 1e-3 < result["tracking_error_curve"][0]


@pytest.mark.slow
def test_off_policy_traces_reach_their_fixed_point():
    result = run("td", mdp=OFF_POLICY, gamma=GAMMA, trace=[0, 0.8], average=True, horizons=1e5, alpha=3, seeds=20)
    apart = float((result["final_theta"].mean("seed").diff("trace") ** 2).sum())
    assert (result["final_distance_sq"].mean("seed") < apart / 10).all()


@pytest.mark.slow
def test_a_variant_of_tdc():
    mdp, theta, omega, drawn = OFF_POLICY, np.zeros(3), np.zeros(3), samples(mdp=OFF_POLICY)
    for first in range(0, STEPS, 8):
        batch = drawn[first : first + 8]
        phi, later = (
            np.array([mdp.features[x[:2]] for x in batch]),
            GAMMA * np.array([next_features(mdp, x) for x in batch]),
        )
        delta, tracked = [x.reward for x in batch] + (later - phi) @ theta, phi @ omega
        theta, omega = theta + ALPHA * (delta @ phi - tracked @ later) / 8, omega + BETA * (delta - tracked) @ phi / 8
    assert_close(
        first_seed("tdc", mdp=mdp, variant="minibatch", batch=8, horizons=STEPS // 8)["final_theta"].values, theta
    )


@pytest.mark.parametrize("schedule", ["power", "rescaled"])
def test_q_learning(schedule, x64):
    mdp, theta = untidy(0), np.zeros(3)
    for t, x in enumerate(samples(mdp=mdp)):
        best = (mdp.features[x.next_state] @ theta)[mdp.available[x.next_state]].max()
        step = ALPHA / (1 + (1 - GAMMA) * t * (schedule == "rescaled"))
        theta = theta + step * (x.reward + GAMMA * best - mdp.features[x[:2]] @ theta) * mdp.features[x[:2]]
    result = first_seed("q-learning", mdp=mdp, schedule=schedule)
    assert_close(result["final_theta"].values, theta)
    error = np.abs(mdp.features @ theta - mdps.optimal_q(mdp, GAMMA))[mdp.available].max()
    assert result["final_sup_error"] == pytest.approx(error)


def test_synchronous_q_learning_with_a_whole_step_is_value_iteration():
    result = first_seed("q-learning", mdp="garnet:4,2,1", sampling="synchronous", alpha=1, horizons=200)
    assert result["final_sup_error"] < 1e-12 and result["final_optimality_gap"] == 0


@pytest.mark.slow
def test_sarsa(x64):
    """At σ=0 its samples are those of a uniform policy. At σ=2 its mean path must end at its fixed point."""
    mdp, theta = untidy(0), np.zeros(3)
    for x in samples(lambda task, params, state: jnp.ones(3), mdp=mdp):
        phi = mdp.features[x[:2]]
        theta = theta + ALPHA * (x.reward + (GAMMA * next_features(mdp, x) - phi) @ theta) * phi
    assert_close(first_seed("sarsa", mdp=mdp, sigma=0)["final_theta"].values, theta)
    result = first_seed("sarsa", mdp=mdp, sigma=2, sampling="mean", alpha=1, horizons=2000, records=1)
    policy = jax.nn.softmax(2 * mdp.features @ result["final_theta"].values, where=mdp.available)
    assert_close(result["final_theta"].values, mdps.td_fixed_point(replace(mdp, behaviour=policy), GAMMA), 1e-8)
    assert result["final_distance_sq"] < 1e-16
    assert result["final_optimality_gap"] == pytest.approx(mdps.optimality_gap(mdp, policy, GAMMA))


@pytest.mark.slow
def test_neural_td_is_the_critic_of_a_still_actor(x64):
    options = {"horizons": 300, "seeds": 2, "widths": 8, "dtype": "float64"}
    np.testing.assert_allclose(run("neural-td", **options)["delta_q"], run("ac", alpha=0, **options)["delta_q"])
    mdp = replace(OFF_POLICY, behaviour=OFF_POLICY.target)
    result = run(
        "neural-td",
        mdp=mdp,
        features="one-hot",
        widths="inf",
        sampling="mean",
        beta=1,
        beta_power=0,
        radius="inf",
        horizons=20_000,
        seeds=1,
        records=1,
        dtype="float64",
    )
    assert result["final_delta_q"] < 1e-12
    assert_close(result["final_q_star"].values, mdps.q_values(mdp, mdp.behaviour, 0.8), 1e-8)


@pytest.mark.slow
def test_nac_with_an_exact_critic_is_soft_policy_iteration(x64):
    mdp, entropy, theta = mdps.garnet(3, 2, 3, seed=1), 0.3, np.zeros((3, 2))
    for _ in range(3):
        policy, logs = jax.nn.softmax(theta), jax.nn.log_softmax(theta)
        soft = replace(mdp, reward=mdp.reward - GAMMA * entropy * np.sum(policy * logs, -1))
        theta = theta + ALPHA * (mdps.q_values(soft, policy, GAMMA) - entropy * logs) / (1 - GAMMA)
    exact = {
        "critic": "linear",
        "sampling": "mean",
        "inner_steps": 1500,
        "beta": 1,
        "radius": "inf",
        "dtype": "float64",
    }
    result = first_seed("nac", mdp=mdp, entropy=entropy, horizons=3, **exact)
    assert_close(result["final_theta"].values, theta, 1e-6)
    assert result["final_optimality_gap"] == pytest.approx(
        float(mdps.optimality_gap(mdp, jax.nn.softmax(theta), GAMMA)), rel=1e-4
    )


@pytest.mark.slow
def test_nac_against_a_plain_loop():
    mdp, q, inputs = untidy(0), np.zeros((4, 3)), untidy(0).features
    for x in samples(lambda task, params, state: jnp.ones(3), mdp=mdp):  # until its first step the actor is uniform
        used = q.copy()
        q += BETA * (x.reward + GAMMA * q[x[3:]] - q[x[:2]]) * inputs @ inputs[x[:2]]
    result = first_seed("nac", mdp=mdp, critic="linear", inner_steps=STEPS, horizons=1, dtype="float64")
    assert_close(result["final_theta"].values, ALPHA * used / (1 - GAMMA))


WALK = {"mdp": "random-walk", "gamma": 1, "features": "one-hot"}


@pytest.mark.slow
def test_a_trace_takes_the_last_reward_and_is_then_cleared():
    values, eligible, episodes = np.full(7, 0.5), np.zeros(7), 0
    for x in samples(**WALK):
        eligible = 0.9 * eligible + np.eye(7)[x.state]
        ends = x.next_state in (0, 6)
        values = values + ALPHA * (x.reward + (not ends) * values[x.next_state] - values[x.state]) * eligible
        eligible, episodes = eligible * (not ends), episodes + ends
    assert episodes > 3
    assert_close(first_seed("td", trace=0.9, theta0=0.5, **WALK)["final_theta"].values, values)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td", "gtd2", "tdc", "tdrc", "q-learning", "sarsa", "gq"])
def test_episodes_give_the_values_of_the_textbook(name):
    result = first_seed(name, sampling="mean", horizons=50_000, alpha=1, beta=1, theta0=2, records=1, **WALK)
    assert_close(result["final_theta"].values[1:6], np.arange(1, 6) / 6, 1e-6)
    assert all(
        result[f"final_{error}"] < 1e-6
        for error in ("distance_sq", "value_error", "sup_error", "grad_norm_sq")
        if error in result
    )


@pytest.mark.slow
def test_episodes_weigh_pairs_by_their_visits():
    result = first_seed("td", **WALK, horizons=1)
    assert result["value_error"] == pytest.approx(np.array([1, 2, 3, 2, 1]) / 9 @ (np.arange(1, 6) / 6) ** 2)


@pytest.mark.slow
def test_td_diverges_on_baird_beside_rules_that_do_not():
    result = run(
        "td",
        mdp="baird",
        theta0=1,
        alpha=0.02,
        beta=0.05,
        alpha_power=0,
        beta_power=0,
        horizons=20_000,
        seeds=2,
        beside="gtd2,tdc",
    )
    assert result["diverged"].all() and (result["gtd2_mspbe"] < 1).all() and (result["tdc_mspbe"] > 0).all()
    alone = run(
        "tdc", mdp="baird", theta0=1, alpha=0.02, beta=0.05, alpha_power=0, beta_power=0, horizons=20_000, seeds=2
    )
    np.testing.assert_array_equal(result["tdc_mspbe"], alone["mspbe"])


def test_a_model_without_a_unique_fixed_point_is_refused():
    """One state, two actions worth θ and 2θ, and a target that takes the second: A = (1 − 2γ)/2 + (4 − 4γ)/2."""
    mdp = mdps.make_mdp(np.ones((1, 2, 1)), np.ones(1), features=[[[1], [2]]], target=[[0, 1]])
    with pytest.raises(InputError, match="no unique fixed point"):
        run("td", mdp=mdp, gamma=5 / 6)
    with pytest.raises(InputError, match='`trace` applies only with sampling="markov"'):
        run("td", trace=0.5, sampling="iid")


def test_every_rule_is_listed_and_has_help(capsys):
    assert main(["algorithms", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [rule["name"] for rule in listed] == list(algorithms.built_in()) and len(listed) == 10
    for rule in listed:
        with pytest.raises(SystemExit):
            main(["run", rule["name"], "--help"])
        assert "--horizons" in capsys.readouterr().out and rule["source"] and rule["claim"]


@pytest.mark.slow
def test_a_linear_rule_beside_a_neural_one_is_measured_as_it_is_alone():
    settings = {"mdp": untidy(0), "horizons": 20, "seeds": 1, "dtype": "float64", **CONSTANT}
    beside = run("ac", critic="linear", beside="td", radius="inf", **settings)
    np.testing.assert_allclose(beside["td_distance_sq"].squeeze(), run("td", **settings)["distance_sq"].squeeze())


def test_the_sup_error_leaves_out_actions_that_a_state_lacks():
    mdp = untidy(0)
    mdp = replace(mdp, features=np.where(mdp.available[..., None], mdp.features, 1e6))
    expected = np.abs(mdp.features.sum(-1) - mdps.optimal_q(mdp, GAMMA))[mdp.available].max()
    assert first_seed("q-learning", mdp=mdp, theta0=1, alpha=0)["final_sup_error"] == pytest.approx(expected, rel=1e-5)
