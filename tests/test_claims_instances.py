"""The searched instances really meet the hypotheses, and their exact expectations agree with plain loops."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax import actor_critic as ac
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax.claims.ac import runs as ac_runs
from ac_gq_jax.claims.ac.certificate import as_layers
from ac_gq_jax.claims.ac.instances import Tiny
from ac_gq_jax.claims.gq import instances, runs
from ac_gq_jax.mdp.exact import state_chain
from ac_gq_jax.search.program import quick_jit
from ac_gq_jax.search.ranges import decode, dimension

pytestmark = pytest.mark.usefixtures("x64")


def on_draws(family, function, count=8):
    """Return a function of the instance, for some random instances."""
    points = np.random.default_rng(1).random((count, dimension(family.ranges)))
    return jax.device_get(
        quick_jit(jax.vmap(lambda point: function(family.instance(decode(family.ranges, point)))))(points)
    )


@pytest.mark.slow
def test_actor_critic_constants_bound_what_autodiff_measures():
    rng = np.random.default_rng(2)
    thetas, turns, moves = rng.normal(0, 2, (3, 32, 2, 2))
    thetas[0] = 0  # on the ridge

    def ratios(given):
        x = Tiny(given)
        a = x.assumed

        def measure(offset, turn, move):
            theta, turn, move = given["theta"] + offset, turn / jnp.linalg.norm(turn), move / jnp.linalg.norm(move)

            def slopes(theta):
                return jax.jvp(x.at, (theta,), (turn,))

            (at, slope), (_, bend) = jax.jvp(slopes, (theta,), (turn,))
            w = given["w0"] + a.radius * move
            q_slope, q_bend = jax.jvp(lambda w: jax.grad(lambda w: x.q(w).sum())(w), (w,), (jnp.ones_like(w),))
            chain = state_chain(x.mdp, at.pi)
            return {
                "L_pi": jnp.abs(slope.pi).max() / a.L_pi,
                "L_log": jnp.abs(slope.pi / at.pi).max() / a.L_log,
                "epsilon": jnp.abs(at.q_hat - at.q_star).max() / a.epsilon,
                "radius": jnp.linalg.norm(at.target - given["w0"]) / a.radius,
                "L_w": jnp.linalg.norm(slope.target) / a.L_w,
                "H_w": jnp.linalg.norm(bend.target) / a.H_w,
                "H_w_above": jnp.linalg.norm(jnp.maximum(bend.target, 0)) / a.H_w_above,
                "regularity": a.regularity * jnp.linalg.norm(w - at.target) / jnp.linalg.norm(x.q(w) - at.q_hat),
                "mixing": jnp.abs(chain @ chain - at.law.sum(-1)).sum(-1).max() / (a.C * a.rho**2),
                "rarest_state": a.rarest_state / at.law.sum(-1).min(),
                "rarest_pair": a.rarest_pair / at.law.min(),
                "L_Q": jnp.linalg.norm(q_slope) / a.L_Q,
                "H_Q": jnp.linalg.norm(q_bend) / a.H_Q,
                "H_V": jnp.linalg.norm(slope.grad) / a.H_V,
            }

        return x.admissible, jax.vmap(measure)(thetas, turns, moves)

    admissible, found = on_draws(ac_runs.PATHS, ratios, 200)
    assert admissible.mean() > 0.9
    for name, values in found.items():
        assert 0.4 < values[admissible].max() <= 1 + 1e-6, name  # valid, and not so slack that nothing could fail


@pytest.mark.slow
def test_actor_critic_tree_agrees_with_a_list_of_paths():
    def both(given):
        x = ac_runs.Run(given)
        steps = {"gamma": x.gamma, "beta": given["beta"], "radius": given["radius"]}

        def one_path(path):
            def step(carry, choice):
                theta, w, state, chance = carry
                action, following, next_action, *pair = choice
                at, q = x.at(theta), x.q(w)
                chance *= at.pi[state, action] * x.mdp.transition[state, action, following]
                chance *= at.pi[following, next_action] * (1 - x.gamma) * at.occupancy[*pair]
                w = ac.update_critic(x.critic, as_layers(w), x.sample(state, action, following, next_action), **steps)
                theta = ac.update_actor(x.actor, theta, pair, q[*pair], gamma=x.gamma, alpha=-given["alpha"])
                return (theta, w[0].reshape(2, 2), following, chance), (jnp.sum(at.grad**2), x.error(q, at))

            (theta, _, state, chance), errors = jax.lax.scan(step, (x.theta, x.w, 0, 1.0), path)
            fall = ac.value(x.mdp, x.actor, x.theta, x.gamma) - ac.value(x.mdp, x.actor, theta, x.gamma)
            third = x.sample_law(ac.policy(x.actor, theta), jnp.eye(2)[state]) * (path[0, 1] == 1)
            return chance * jnp.array([errors[0].mean(), errors[1].mean(), fall]), chance * third

        means, third = jax.vmap(one_path)(np.array(list(product(range(2), repeat=10))).reshape(-1, 2, 5))
        tree = jnp.array([*x.markov, x.descent]), x.frozen.real[1, 2]
        return tree, (means.sum(0), third.sum(0) / third.sum())

    tree, listed = on_draws(ac_runs.PATHS, both, 4)
    for ours, theirs in zip(tree, listed, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-13)


def test_batch_variances_agree_with_a_list_of_paths():
    def pieces(given):
        x = instances.Batches(given)
        return x.mean_squares[0, 2, 0], x.everywhere.f2[..., 0], x.mdp.behaviour[..., None] * x.mdp.transition

    for doubled, f2, step in zip(*on_draws(instances.BATCHES, pieces), strict=True):
        total = 0
        for path in product(range(2), repeat=8):
            where = (0, *path[4:7]), path[:4], path[4:]
            total += step[where].prod() * f2[where].mean() ** 2
        assert doubled == pytest.approx(total)


@pytest.mark.slow
def test_enumerated_paths_agree_with_a_recursion_over_successors():
    def both(given):
        x = runs.Run(given, horizon=3)

        def error(weights, state, steps):
            if not steps:
                return jnp.sum((weights.omega - gq.omega_star(x.problem, weights.theta)) ** 2)

            def after(following):
                rates = {"alpha": given["alpha"], "beta": given["beta"], "radius": x.radius}
                return error(
                    gq.update(x.problem, weights, x.sample(state, 0, following), **rates), following, steps - 1
                )

            return x.mdp.transition[state, 0] @ jax.vmap(after)(jnp.arange(2))

        return x.z_sq[2], error(x.weights, 0, 2)

    np.testing.assert_allclose(*on_draws(runs.PATHS, both), rtol=1e-9)


@pytest.mark.slow
def test_the_summed_inner_loop_agrees_with_single_steps():
    def both(given):
        x = runs.NestedRun(given | {"T_c": 7.0}, horizon=2)
        sample, (theta, omega) = x.sample(0, 0, 0), x.weights
        step = {"alpha": 0.0, "beta": x.beta, "radius": x.radius}
        _, fitted = jax.lax.fori_loop(0, 6, lambda _, w: gq.update(x.problem, w, sample, **step), x.weights)
        moved = gq.project(theta + x.alpha * gq.theta_direction(x.problem, gq.Weights(theta, omega), sample), x.radius)
        errors = [jnp.sum((fitted - gq.omega_star(x.problem, each)) ** 2) for each in (theta, moved)]
        return x.admissible, jnp.array([x.corrected.z_sq[0], x.printed.z_sq[1]]), jnp.array(errors)

    admissible, summed, stepped = on_draws(runs.NESTED_RUNS, both)
    assert admissible.any()
    np.testing.assert_allclose(summed[admissible], stepped[admissible], rtol=1e-9)
