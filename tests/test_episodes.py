"""Runs on MDPs with terminal or unreachable states, against textbook loops and exact twins."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import ROOT, assert_follows, episodic, recorded

from ac_gq_jax import InputError, Rule, actor_critic, bind, get_rule, predict, run
from ac_gq_jax.greedy_gq import make_problem
from ac_gq_jax.mdp import load_mdp, make_mdp, optimal_q, q_values, stationary_law
from ac_gq_jax.mdp.sampling.listing import list_samples

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow
CONSTANT = {"alpha": 0.1, "alpha_power": 0}
POLICY = np.array([0.25, 0.75])


def visits(mdp, policy):
    """Each pair's expected count in one episode, as a share."""
    chain = np.einsum("sa,sat->st", policy, mdp.transition) * ~mdp.terminal[:, None]
    counts = np.linalg.solve(np.eye(mdp.states) - chain.T, mdp.start) * ~mdp.terminal
    return counts[:, None] / counts.sum() * policy


@pytest.mark.parametrize("seed", range(3))
def test_the_stationary_law_is_the_share_of_visits(seed):
    mdp = episodic(seed)
    for law in (stationary_law, jax.jit(stationary_law)):
        np.testing.assert_allclose(law(mdp, mdp.behaviour), visits(mdp, mdp.behaviour), atol=1e-12)


@slow
@pytest.mark.parametrize("sampling", ["markov", "iid"])
@pytest.mark.parametrize("own_policy", [False, True])
def test_every_sample_is_a_real_transition(sampling, own_policy):
    mdp = episodic(0)
    policy = np.tile(POLICY, (mdp.states, 1)) if own_policy else mdp.behaviour
    x = recorded(20_000, mdp=mdp, sampling=sampling, policy=(lambda *_: POLICY) if own_policy else None)
    law = visits(mdp, policy)[..., None, None] * mdp.transition[..., None] * policy
    assert_follows([column[::5] for column in (*x[:2], *x[3:])], law)
    if sampling == "markov":
        ended = mdp.terminal[x.next_state[:-1]]
        np.testing.assert_array_equal(np.array(x[:2])[:, 1:][:, ~ended], np.array(x[3:])[:, :-1][:, ~ended])
        assert_follows([column[1:][ended] for column in x[:2]], (mdp.start * ~mdp.terminal)[:, None] * policy)


@pytest.mark.parametrize("next_actions", [False, True])
def test_the_listed_chain_is_stationary_and_has_the_samples_law(next_actions):
    mdp = episodic(1)
    listing, pairs = list_samples(mdp, next_actions=next_actions, markov=True), visits(mdp, mdp.behaviour)
    probability, (place, next_place, places) = listing.probabilities(mdp, mdp.behaviour, pairs), listing.link(mdp)
    np.testing.assert_allclose(*(np.bincount(one, probability, places) for one in (place, next_place)), atol=1e-12)
    found = np.zeros(mdp.transition.shape)
    np.add.at(found, (*listing.samples[:2], listing.samples.next_state), probability)
    np.testing.assert_allclose(found, pairs[..., None] * mdp.transition, atol=1e-12)


COUNTING = Rule(
    start=lambda task, key: dict.fromkeys(("x", "calls", "between", "from_ends", "step"), 0.0),
    update=lambda task, params, sample: {
        "x": 1.0,
        "calls": params["calls"] + 1,
        "between": params["between"] + task.between_episodes,
        "from_ends": params["from_ends"] + task.mdp.terminal[sample.state] * (1 + sample.reward + sample.next_state),
        "step": task.step,
    },
    errors=lambda task, params: {"size": params["x"]},
    memory=("calls", "between", "from_ends", "step"),
)
TWO_STEPS = make_mdp(np.eye(3)[[1, 2, 2]], [1, 1, 0])  # its last state is idle, and so terminal


@pytest.mark.parametrize("seeds", [1, pytest.param(96, marks=slow)])
def test_the_call_between_episodes_changes_only_memory(seeds):
    result = run(COUNTING, mdp=TWO_STEPS, horizons=10, seeds=seeds, **CONSTANT)
    for name, expected in {"x": 1, "calls": 14, "between": 4, "from_ends": 4, "step": 9}.items():
        np.testing.assert_allclose(result[f"final_{name}"], expected, err_msg=name)


def textbook_td(x, mdp, trace, batch=1):
    """Return the last θ, and the mean of those before."""
    (theta, eligible, total), thetas = np.zeros((3, 3)), []
    for t, (s, a, r, later, b) in enumerate(zip(*x, strict=True)):
        thetas.append(theta)
        eligible = trace * eligible + mdp.features[s, a]
        ends = mdp.terminal[later]
        total = total + (r + ((not ends) * mdp.features[later, b] - mdp.features[s, a]) @ theta) * eligible
        eligible = eligible * (not ends)
        if (t + 1) % batch == 0:
            theta, total = theta + 0.1 * total / batch, 0 * total
    return theta, np.mean(thetas, 0)


def as_released(task, params, sample):
    """It clears its trace in the step that leaves a terminal state."""
    phi, next_phi = task.features[sample.state, sample.action], task.features[sample.next_state, sample.next_action]
    trace = jnp.where(task.mdp.terminal[sample.state], 0, 0.8 * params["trace"] + phi)
    return {"theta": (sample.reward + (next_phi - phi) @ params["theta"]) * trace, "trace": trace}


RELEASED = Rule(
    start=lambda task, key: dict.fromkeys(("theta", "trace"), jnp.zeros(3)),
    update=as_released,
    residuals=lambda task, params: {"size": params["theta"]},
    memory="trace",
)


@pytest.mark.parametrize("batch", [1, pytest.param(4, marks=slow)])
@pytest.mark.parametrize(
    ("rule", "options", "variable", "averaged"),
    [
        (RELEASED, {}, "final_theta", False),
        ("td", {"trace": 0.8, "average": True}, "final_theta", True),
        pytest.param(
            f"{ROOT}/examples/td_lambda.py:TD", {"lambda": 0.8, "alpha_decay": 0}, "final_mean", True, marks=slow
        ),
    ],
    ids=["released", "td", "example"],
)
def test_traces_are_cleared_and_averages_count_real_steps(rule, options, variable, averaged, batch):
    mdp, variant = episodic(2), {"variant": "minibatch", "batch": batch} if batch > 1 else {}
    result = run(rule, mdp=mdp, gamma=1, horizons=200 // batch, seeds=1, **CONSTANT | options | variant)
    expected = textbook_td(recorded(200, mdp=mdp), mdp, 0.8, batch)[averaged]
    np.testing.assert_allclose(result[variable].squeeze(), expected, rtol=1e-9)


RETURNS = Rule(  # its memory is the episode's return so far
    start=lambda task, key: {"x": 0.0, "total": 0.0},
    update=lambda task, params, sample: {
        "x": params["total"] - params["x"],
        "total": jnp.where(task.between_episodes, sample.next_state, params["total"] + sample.reward),
    },
    errors=lambda task, params: {"size": (params["x"] + params["total"]) ** 2},
    memory="total",
)


@slow
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (RETURNS, {}),
        ("td", {}),
        ("td", {"sampling": "iid"}),
        ("tdrc", {"beta": 0.1, "beta_power": 0, "mdp": replace(episodic(3), target=np.tile(POLICY, (6, 1)))}),
    ],
    ids=["memory", "markov", "iid", "tdrc"],
)
@pytest.mark.parametrize("horizon", [2, 40])
def test_an_exact_prediction_is_the_mean_over_seeds(rule, options, horizon):
    settings = {"mdp": episodic(3), "gamma": 1, "horizons": horizon, "judge": "last", **CONSTANT} | options
    predicted, result = predict(rule, **settings), run(rule, **settings, seeds=20_000, records=1)
    errors = result[name := "final_size" if rule is RETURNS else "final_distance_sq"]
    assert predicted.attrs["prediction"] == "exact"
    assert abs(errors.mean() - predicted[f"predicted_{name}"]) < 4 * errors.std() / 20_000**0.5


@slow
@pytest.mark.parametrize(
    ("rule", "options", "error"),
    [("sarsa", {}, "distance_sq"), ("gq", {}, "grad_norm_sq"), ("ac", {"critic": "linear", "beta": 2}, "delta_q")],
)
def test_a_small_step_prediction_is_near_the_mean_over_seeds(rule, options, error):
    result = run(rule, mdp=episodic(3), gamma=0.7, horizons=30_000, seeds=64, predict=True, **options)
    assert result[error].mean().item() == pytest.approx(result[f"predicted_{error}"].item(), rel=0.1)


@slow
@pytest.mark.parametrize("sampling", ["markov", "iid", "mean"])
@pytest.mark.parametrize("options", [{"critic": "linear"}, {"depth": 1, "widths": 32}], ids=str)
def test_a_critic_learns_the_values_of_one_episode(sampling, options):
    settings = {"mdp": "random-walk:3", "gamma": 1, "horizons": 100_000, "seeds": 2, "judge": "last", "beta": 3}
    result = run("neural-td", **settings, **options, sampling=sampling, epsilon=True, records=2)
    np.testing.assert_allclose(result["final_q_star"].values.reshape(2, 5), [[0, 0.25, 0.5, 0.75, 0]] * 2)
    assert (result["final_delta_q"] < (1e-8 if sampling == "mean" else 0.005)).all() and result["expressive"].all()


def quit_or_work():
    """Quit for 1, or work for 1.5 two steps later."""
    transition, reward = np.eye(4)[[[3, 1], [2, 2], [3, 3], [3, 3]]], np.zeros((4, 2))
    reward[0, 0], reward[2] = 1, 1.5
    return make_mdp(transition, reward, gamma=0.9)


@slow
@pytest.mark.parametrize(
    ("rule", "options"),
    [("ac", {}), ("ac", {"actor": "network", "sampling": "iid"}), ("nac", {"horizons": 3000, "entropy": 0.01})],
    ids=str,
)
def test_an_actor_learns_the_best_policy_of_one_episode(rule, options):
    result = run(rule, mdp=quit_or_work(), **{"critic": "linear", "beta": 3, "horizons": 1e5, "seeds": 4} | options)
    assert 1.17 < result["final_value"].median() <= 1.5 * 0.9**2 and result["final_delta_q"].median() < 0.01
    with pytest.raises(InputError, match="gamma must be below 1"):
        run(rule, mdp=quit_or_work(), gamma=1)


@slow
@pytest.mark.parametrize("options", [{}, {"sampling": "iid"}, {"actor": "network", "actor_width": 2}], ids=str)
def test_actor_critics_sampled_update_has_its_exact_mean(options):
    settings = {"mdp": episodic(4), "critic": "linear", "horizons": 1, "alpha": 1, "beta": 1, "gamma": 0.7} | options
    rule = get_rule("ac")

    def start(task, key):
        params = rule.start(task, jax.random.key(0))
        return params | {"critic": replace(params["critic"], q=task.features.sum(-1).reshape(-1))}

    def stepped(sim, key):
        params = sim.step(sim.init(key)).params
        return jax.flatten_util.ravel_pytree([params["theta"]] + [params["critic"]] * ("sampling" in options))[0]

    sampled, mean = (bind(replace(rule, start=start), **settings | more) for more in ({}, {"sampling": "mean"}))
    steps = jax.jit(jax.vmap(lambda key: stepped(sampled, key)))(sampled.keys(40_000))
    assert (abs(steps.mean(0) - stepped(mean, mean.keys(1)[0])) <= 4.5 * steps.std(0) / 200 + 1e-9).all()


def test_gradient_splitting_holds_in_episodes():
    mdp = episodic(5)
    f = np.random.default_rng(0).normal(size=(6, 2)) * ~mdp.terminal[:, None]
    expected = np.sum(visits(mdp, mdp.behaviour) * f * (f - 0.9 * mdp.transition @ np.sum(mdp.behaviour * f, -1)))
    assert actor_critic.mixed_norm_sq(mdp, mdp.behaviour, f, 0.9) == pytest.approx(expected)


def test_greedy_gqs_problem_has_no_value_in_a_terminal_state():
    mdp = episodic(5)
    problem = make_problem(mdp, 0.9)
    assert not problem.features[mdp.terminal].any()
    expected = np.einsum("sa,sai,saj->ij", visits(mdp, mdp.behaviour), mdp.features, mdp.features)
    np.testing.assert_allclose(problem.covariance, expected)


@pytest.mark.parametrize("sampling", ["mean", pytest.param("synchronous", marks=slow)])
def test_no_episodic_joins_the_episodes_and_says_so(sampling):
    settings = {"mdp": quit_or_work(), "sampling": sampling, "horizons": 20_000, "seeds": 1, "alpha_power": 0}
    once, joined = (run("q-learning", **settings, episodic=flag) for flag in (True, False))
    np.testing.assert_allclose(once["final_theta"].squeeze()[:2], [1, 1.5 * 0.9**2])
    assert joined["final_theta"].squeeze()[0] == pytest.approx(1 / (1 - 0.9**2))
    assert once.attrs["notes"] == "[]" and "leads back to the start" in joined.attrs["notes"]


def with_a_wall():
    """State 1 cannot be reached, and would pay for ever."""
    transition = np.random.default_rng(0).dirichlet(np.ones(3), (4, 2)) @ np.eye(4)[[0, 2, 3]]
    transition[1] = np.eye(4)[1]
    return make_mdp(transition, np.arange(8.0).reshape(4, 2) / 8, gamma=0.5)


def test_an_unreachable_state_keeps_its_number_and_counts_in_no_error():
    mdp = with_a_wall()
    result = run("q-learning", mdp=mdp, sampling="mean", horizons=2000, seeds=1, alpha_power=0)
    np.testing.assert_allclose(result["final_theta"].values.reshape(4, 2)[[0, 2, 3]], optimal_q(mdp, 0.5)[[0, 2, 3], :])
    np.testing.assert_array_equal(result["transition"], mdp.transition)
    assert result["final_sup_error"] < 1e-9 and result.attrs["notes"] == "[]" and "terminal" not in result


@slow
@pytest.mark.parametrize("rule", ["td", "tdc", "sarsa", "gq", "ac", "nac"])
def test_an_unreachable_state_changes_no_run(rule):
    mdp, kept = replace(with_a_wall(), features=np.random.default_rng(1).normal(size=(4, 2, 3)) / 3), [0, 2, 3]
    without = make_mdp(mdp.transition[kept][..., kept], mdp.reward[kept, :, 0], features=mdp.features[kept], gamma=0.5)
    options = {"critic": "linear", "beta": 1} if "ac" in rule else {}
    one, other = (run(rule, mdp=each, horizons=50, seeds=2, dtype="float64", **options) for each in (mdp, without))
    for error in json.loads(one.attrs["log_powers"]):
        np.testing.assert_allclose(one[error], other[error], rtol=1e-7, err_msg=error)


IDLE = np.array([[0.5, 0.5], [0, 1]]), np.array([1.0, 0])


@pytest.mark.parametrize(
    ("own", "given", "terminal"),
    [
        (None, None, True),
        ([[1], [0]], None, True),
        ([[1], [2]], None, False),
        (np.eye(2), None, False),
        (None, [[1], [2]], False),
        (None, np.eye(2), True),
        ([[1], [2]], [[3]], True),
    ],
)
def test_an_idle_state_is_terminal_unless_its_value_is_to_be_learnt(own, given, terminal):
    mdp = load_mdp({"transition": IDLE[0], "reward": IDLE[1], "features": own}, features=given)
    assert mdp.terminal.tolist() == [False, terminal]
    if terminal:
        assert q_values(mdp, mdp.behaviour, 1.0)[0, 0] == pytest.approx(2)
    else:
        with pytest.raises(InputError, match="absorbing.*features of 0"):
            run("td", mdp=mdp)


def test_the_only_state_is_not_terminal_and_neither_is_one_that_pays_by_chance():
    assert not load_mdp(([[1]], [0])).terminal.any()
    coin = {0: {0: [(1, 1, 0, False)]}, 1: {0: [(0.5, 1, 1, False), (0.5, 1, -1, False)]}}
    assert not load_mdp(coin).terminal.any()


@pytest.mark.parametrize("length", [1, 4, 19])
def test_a_walk_of_any_length_has_its_known_values(length):
    mdp = load_mdp(f"random-walk:{length}")
    np.testing.assert_allclose(optimal_q(mdp, 1)[1:-1, 0], np.arange(1, length + 1) / (length + 1))
    assert mdp.start.argmax() == (length + 1) // 2


def test_an_idle_state_is_as_one_that_is_marked():
    transition = np.eye(3)[[[1, 2], [2, 0], [2, 2]]] * np.array([[1, 1], [1, 1], [1, 0]])[..., None]
    arrays = {"transition": transition, "reward": np.broadcast_to([-1, -1, 0], (3, 2, 3))}
    idle, marked = load_mdp(arrays), load_mdp(arrays | {"terminal": [0, 0, 1]})
    for name in ("transition", "reward", "available", "terminal"):
        np.testing.assert_array_equal(getattr(idle, name), getattr(marked, name), err_msg=name)


def test_a_replaced_field_is_checked_like_a_new_one():
    assert load_mdp(replace(TWO_STEPS, terminal=np.array([0, 0, 1]))).terminal.dtype == bool
    assert load_mdp(replace(TWO_STEPS, reward=np.array([1, 2, 0]))).reward[1, 0, 2] == 2
    with pytest.raises(InputError, match="must sum to 1"):
        load_mdp(replace(TWO_STEPS, target=np.full((3, 1), 2)))


def test_features_may_leave_out_an_added_end():
    table = {0: {0: [(0.5, 1, 0, True), (0.25, 0, 1, True), (0.25, 0, 0, False)]}, 1: {0: [(1, 1, 0, True)]}}
    assert load_mdp(table, features=[[1], [2]]).features.ravel().tolist() == [1, 2, 0]


@slow
def test_a_stored_mdp_is_not_changed_twice(tmp_path):
    first = run("td", mdp=TWO_STEPS, restart=0.2, episodic=False, horizons=5, seeds=1, out=(path := tmp_path / "a.nc"))
    again = run("td", config=path, restart="0.2", episodic=False)
    np.testing.assert_array_equal(again["transition"], first["transition"])
    for change in ({"restart": 0}, {"episodic": True}, {"start": 1}):
        with pytest.raises(InputError, match="Pass `mdp` again"):
            run("td", config=path, **change)


@slow
@pytest.mark.parametrize("name", ["leaky", "dropped", "joined"])
def test_a_released_result_runs_again_on_its_own_mdp(name):
    old = xr.load_dataset(path := ROOT / f"tests/stored/version-2-models/{name}.nc")
    again = run("td", config=path)
    for variable in ("transition", "features", "final_theta"):
        np.testing.assert_allclose(again[variable], old[variable], rtol=1e-9, err_msg=variable)
