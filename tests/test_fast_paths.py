"""What the driver runs, against plain loops over the public equations on the same samples."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, assert_follows, episodic, first_job, untidy

import ac_gq_jax
from ac_gq_jax import actor_critic as ac
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax import mdp as mdps
from ac_gq_jax.actor_critic.approximation import worst_approximation_error
from ac_gq_jax.algorithms.ac import RULE as AC
from ac_gq_jax.algorithms.neural.fast_tanh import tanh
from ac_gq_jax.algorithms.neural.sampler import split_key
from ac_gq_jax.core.sampling import BLOCK
from ac_gq_jax.core.step import SAMPLE_STREAM, START_STREAM, run_key
from ac_gq_jax.jax_tools.streams import fold_in
from ac_gq_jax.mdp.sampling.alias import split_word
from ac_gq_jax.sweep.programs import start

pytestmark = pytest.mark.usefixtures("x64")
NAME = np.zeros(2, np.uint32)


def first_run(family, settings, ticks):
    """Return the MDP, engine, lane, first state and random numbers of a sweep's first run."""
    cell, job = first_job(family, **settings)
    engine, lane = jax.tree.map(jnp.asarray, (job.engine, {name: values[0] for name, values in job.lanes.items()}))
    blocks = [engine.noise(fold_in(run_key(*NAME), SAMPLE_STREAM), block) for block in range(ticks // BLOCK + 1)]
    noise = jax.tree.map(lambda *parts: jnp.concatenate(parts), *blocks)
    return cell.model.mdp, engine, lane, jax.jit(start)(engine, lane, NAME), noise


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"radius": 1.2, "sampling": "iid"},
        {"variant": "minibatch", "batch": 7},
        {"variant": "nested", "batch": 2, "inner_steps": 3, "outer_batch": 4},
        {"variant": "nested", "batch": 2, "inner_steps": 3, "outer_batch": 4, "nested_omega": "printed"},
        {"variant": "vr", "batch": 5},
    ],
    ids=str,
)
def test_greedy_gq_variants(options):
    updates, alpha, beta = 40, 0.1, 0.3
    steps = {"alpha": alpha, "beta": beta, "alpha_power": 0, "beta_power": 0}
    settings = {"mdp": untidy(0), "horizons": updates, "seeds": 8, "sigma": 2, "iterates": True} | steps | options
    mdp, engine, _, _, (words, *_) = first_run("gq", settings, 10 * updates)
    problem, words, table = gq.make_problem(mdp, 0.95, sigma=2), iter(words), engine.sampler.table
    position = table.first_state(fold_in(run_key(*NAME), START_STREAM))
    variant, radius, batch = options.get("variant"), options.get("radius", np.inf), options.get("batch", 1)
    draw = jax.jit(lambda position, word: table.transition(table.pick(position, word)))
    both = jax.jit(
        lambda w, x: jnp.array([f(problem, gq.Weights(*w), x) for f in (gq.theta_direction, gq.omega_direction)])
    )

    def take(count):
        nonlocal position
        for _ in range(count):
            sample = draw(position, next(words))
            position = sample.next_state
            yield sample

    def mean(weights, samples):
        return np.mean([both(weights, sample) for sample in samples], 0)

    w, rates, thetas = np.array([gq.project(jnp.ones(3), radius), np.zeros(3)]), np.array([[alpha], [beta]]), []
    for t in range(updates):
        thetas.append(w[0].copy())
        if variant == "nested":
            before = w.copy()
            for _ in range(3):
                w[1] += beta * mean(w, take(2))[1]
            w[0] += alpha * mean(before if "nested_omega" in options else w, take(4))[0]
        elif variant == "vr":
            if t % batch == 0:
                anchor, stored = w.copy(), list(take(batch))
            sample = stored[split_word(next(words), jnp.array(batch))[0]]
            w += rates * (both(w, sample) - both(anchor, sample) + mean(anchor, stored))
        elif variant == "minibatch":
            w += rates * mean(w, take(batch))
        else:
            w = np.array(gq.update(problem, gq.Weights(*w), *take(1), alpha=alpha, beta=beta, radius=radius))

    result = ac_gq_jax.run("gq", **settings).isel(horizon=0, seed=0)
    assert_close(result["theta_curve"].values, np.array(thetas))
    assert_close(result["final_theta"].values, w[0])
    assert_close(result["output_theta"].values, thetas[int(result["output_step"])])
    errors = np.sum(np.array(jax.vmap(lambda theta: gq.objective_gradient(problem, theta))(np.array(thetas))) ** 2, -1)
    assert result["grad_norm_sq"] == pytest.approx(errors.mean())
    assert (result["projected_share"] > 0) == (radius < np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["vanilla", "minibatch", "nested", "vr"])
def test_the_projected_share_counts_updates_that_end_on_the_sphere(variant):
    steps = {"variant": variant, "radius": 0.3, "alpha": 0.3, "beta": 0.3, "alpha_power": 0, "beta_power": 0}
    result = ac_gq_jax.run("gq", horizons=[60, 61], seeds=3, iterates=True, **steps)
    path = result.sel(horizon=61).isel(record=slice(1, None))  # after each of the first 60 updates
    norms = np.maximum(*(np.sqrt((path[name] ** 2).sum("feature")) for name in ("theta_curve", "omega_curve")))
    expected = (abs(norms - 0.3) < 1e-13).mean("record")
    np.testing.assert_allclose(result["projected_share"].sel(horizon=60), expected)
    assert 0 < expected.mean() < 1


@pytest.mark.slow
def test_nested_loop_with_exact_means_is_gradient_descent():
    exact = {"variant": "nested", "batch": np.inf, "outer_batch": np.inf, "inner_steps": 2000}
    result = ac_gq_jax.run("gq", mdp=untidy(0), horizons=1, seeds=8, alpha=0.1, **exact)
    descent = 1 - 0.05 * gq.objective_gradient(gq.make_problem(untidy(0), 0.95), jnp.ones(3))
    assert_close(result["final_theta"].values[0, 0], descent)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"depth": 1, "widths": 8, "radius": 0.5, "sampling": "iid", "objective": "cost"},
        {"depth": 3, "widths": 130, "radius": 1, "activation": "gelu"},  # thin factors, and tiles
        {"mdp": "garnet:34,2,3", "widths": 8, "activation": "elu", "inner_steps": 3},  # row look-ups and rollouts
        {"critic": "linear", "actor": "network", "radius": 0.5},
        {"depth": 1, "widths": 8, "radius": 0.5, "inner_steps": 3},
    ],
    ids=str,
)
def test_actor_critic(options):
    inner = options.get("inner_steps", 1)
    ticks, settings = 300, {"mdp": untidy(0), "horizons": 300 // inner, "seeds": 1, "dtype": "float64"} | options
    mdp, engine, lane, state, noise = first_run("ac", settings | {"beta": 3}, ticks)
    sampler, actor, key = engine.sampler, engine.actor, split_key(fold_in(run_key(*NAME), START_STREAM)).critic
    shape = {
        "width": options.get("widths"),
        "depth": options.get("depth", 2),
        "activation": options.get("activation", "tanh"),
    }
    critic = ac.make_linear_critic(mdp.features) if "critic" in options else ac.make_critic(key, mdp.features, **shape)

    def step(carry, tick):
        weights, theta, position = carry
        (sample, pair), position = sampler.observe(
            sampler.solve_laws(ac.policy(actor, theta)), position, noise[tick], tick
        )
        alpha, q = (
            (-1 if "objective" in options else 1) * lane["alpha"] * ((tick + 1) % inner == 0),
            ac.q_value(critic, weights, *pair),
        )
        weights = ac.update_critic(critic, weights, sample, gamma=0.8, beta=lane["beta"], radius=lane["radius"])
        return (weights, ac.update_actor(actor, theta, pair, q, gamma=0.8, alpha=alpha), position), (
            weights,
            theta,
        )

    (weights, theta, _), (path, thetas) = jax.lax.scan(
        step, (critic.initial, state.theta, state.position), jnp.arange(ticks)
    )
    result = ac_gq_jax.run("ac", **settings, beta=3, records=ticks).squeeze(["width", "horizon", "seed"])
    assert_close(result["final_theta"].values, theta, atol=1e-8)
    assert result["final_distance"] == pytest.approx(
        np.sqrt(sum(np.sum((a - b) ** 2) for a, b in zip(weights, critic.initial, strict=True)))
    )
    errors = jax.jit(jax.vmap(lambda theta: ac.actor_error(mdp, actor, theta, 0.8)))(thetas)[::inner]
    assert result["delta_v"] == pytest.approx(errors.mean())
    first = ac.critic_error(mdp, ac.policy(actor, state.theta), ac.q_table(critic, critic.initial), 0.8)
    assert result["delta_q_curve"][0] == pytest.approx(first)
    distances = np.sqrt(
        sum(((a - b) ** 2).reshape(ticks, -1).sum(1) for a, b in zip(path, critic.initial, strict=True))
    )
    on_sphere = np.isclose(distances[inner - 1 :: inner], lane["radius"], rtol=1e-12, atol=0)
    assert result["projected_share"] == pytest.approx(on_sphere.mean()) and on_sphere.any() == ("radius" in options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"widths": 6, "kernel_gap": True}, {"widths": "inf", "inner_steps": 2}], ids=str)
def test_the_engine_of_actor_critic_equals_its_plain_rule(options, monkeypatch):
    settings = {"mdp": untidy(0), "horizons": 200, "seeds": 2, "radius": 1, "dtype": "float64"} | options
    fast = ac_gq_jax.run("ac", **settings)
    monkeypatch.setattr("ac_gq_jax.algorithms.ac.RULE", replace(AC, _fast_path=None))
    plain = ac_gq_jax.run("ac", **settings)
    assert (fast["projected_share"] > 0).all()
    for name in fast:
        np.testing.assert_allclose(
            plain[name].astype(float), fast[name].astype(float), rtol=1e-7, atol=1e-9, err_msg=name
        )


@pytest.mark.slow
@pytest.mark.parametrize("actor", ["table", "network"])  # a kept occupancy, and the rollout
def test_actor_critic_samples_follow_the_exact_laws(actor):
    settings = {"mdp": untidy(0), "horizons": 1, "sampling": "iid", "critic": "linear", "actor": actor}
    mdp, engine, _, state, noise = first_run("ac", settings, 40_000)
    observe = jax.vmap(lambda u, t: engine.sampler.observe(state.laws, state.position, u, t)[0])
    sample, pair = jax.jit(observe)(noise, jnp.arange(len(noise)))
    law = mdps.stationary_law(mdp, mdp.behaviour)[..., None, None] * mdp.transition[..., None] * mdp.behaviour
    assert_follows((sample.state, sample.action, sample.next_state, sample.next_action), law)
    assert_follows(pair, mdps.occupancy(mdp, mdp.behaviour, 0.8))


@pytest.mark.slow
def test_kernel_gap_falls_with_width_and_vanishes_in_the_limit():
    result = ac_gq_jax.run("ac", widths=[8, 512, np.inf], depth=1, horizons=200, kernel_gap=True)
    narrow, wide, infinite = result["kernel_gap"].mean(["seed", "horizon"]).values
    assert narrow > 4 * wide > 0 and infinite < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("sampling", ["markov", "mean"])
def test_the_width_gap_is_against_a_twin_with_the_same_first_table(sampling):
    result = ac_gq_jax.run(
        "ac", widths=[8, 512], depth=1, horizons=[1, 100], seeds=6, sampling=sampling, width_gap=True
    )
    np.testing.assert_array_equal(result["delta_q_gap"], abs(result["delta_q"] - result["limit_delta_q"]))
    (first, narrow), (_, wide) = result["delta_q_gap"].mean("seed").values
    assert first < 1e-6 and narrow > 3 * wide > 0


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 2])
def test_the_curvature_gap_is_of_second_order_in_the_critics_step_and_the_width_gap_of_first(depth):
    settings = {"widths": 16, "horizons": 20, "seeds": 8, "sampling": "mean", "dtype": "float64"}
    result = ac_gq_jax.run("ac", depth=depth, beta=[0.001, 0.01], width_gap=True, **settings)
    np.testing.assert_array_equal(result["delta_q_curvature_gap"], abs(result["delta_q"] - result["linear_delta_q"]))
    for name, order in (("delta_q_gap", 1), ("delta_q_curvature_gap", 2)):
        small, large = result[name].mean("seed").values.ravel()
        assert np.log10(large / small) == pytest.approx(order, abs=0.1)


@pytest.mark.slow
def test_actor_critic_draws_from_a_chain_whose_halves_seldom_meet():
    inner = np.arange(20)
    outward = np.where(inner < 10, -1, 1)
    moves = np.zeros((20, 1, 20))
    for step, chance in ((outward, 0.5), (-outward, 0.01), (0, 0.49)):
        np.add.at(moves[:, 0], (inner, np.clip(inner + step, 0, 19)), chance)
    _, engine, _, state, noise = first_run(
        "ac", {"mdp": (moves, np.ones(20)), "sampling": "iid", "critic": "linear"}, 4000
    )
    states = jax.vmap(lambda u: engine.sampler.observe(state.laws, state.position, u, 0)[0].transition.state)(noise)
    assert np.mean(states < 10) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("radius", [0.0, 1.0, 10.0])
def test_epsilon_of_a_table(radius):
    # The worst target is (3, 3, 0), and the best point of the ball moves its two large entries alike.
    targets = jnp.array([[1.0, 0, 0], [3, 3, 0], [0, 0, 2]])
    found = worst_approximation_error(lambda w: w, jnp.zeros(3), radius, targets, jnp.ones(3, bool))
    assert found == pytest.approx(max(3 - radius / np.sqrt(2), 0), abs=0.01)


def test_the_lean_tanh_is_tanh_to_a_few_ulps():
    x = np.concatenate([np.linspace(-12, 12, 20001), np.geomspace(1e-30, 1e30, 500), [np.inf, -np.inf, np.nan]])
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(tanh)))(x := x.astype(np.float32))
    np.testing.assert_allclose(value, np.tanh(x, dtype=float), rtol=8 * np.finfo(np.float32).eps)
    np.testing.assert_allclose(slope, 1 - np.tanh(x, dtype=float) ** 2, atol=2e-6)


@pytest.mark.parametrize("mdp", [untidy(0), episodic(0)], ids=["continuing", "episodic"])
def test_followed_laws_are_the_policys_whichever_rows_changed(mdp, x64, monkeypatch):
    sampler, rng = (
        jax.tree.map(jnp.asarray, first_job("ac", mdp=mdp, dtype="float64")[1].core.sampler),
        np.random.default_rng(0),
    )
    first, other = (
        weights / weights.sum(-1, keepdims=True) for weights in rng.random((2, *mdp.available.shape)) * mdp.available
    )
    one_row = jnp.asarray(first).at[2].set(other[2])
    laws, expected = sampler.solve_laws(jnp.asarray(first)), [sampler.solve_laws(table) for table in (one_row, other)]
    assert_close(sampler.follow_laws(laws, 2, jnp.asarray(other)), expected[1])
    monkeypatch.setattr(type(sampler), "solve_laws", lambda self, table: jax.tree.map(jnp.zeros_like, laws))
    assert_close(sampler.follow_laws(laws, 2, one_row), expected[0])  # so it was not solved anew
