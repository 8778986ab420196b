"""How fast a rule's params grow on one MDP as its steps shrink, for each unit of the sum of the steps α."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.engine import Numbers
from ac_gq_jax.core.rule import Params, Sample
from ac_gq_jax.core.samplers import policy_table
from ac_gq_jax.jax_tools.projection import project, squared_norm
from ac_gq_jax.mdp.sampling.transitions import choose
from ac_gq_jax.prediction.dynamics import Dynamics

FAR = 1e6
STAGES, JUDGED = 10, 3  # each stage follows the mean path twice as long as the last
STEPS, STEP = 2000, 0.05  # of a sampled run


def _linearised(dynamics: Dynamics, x: Array) -> tuple[Array, Array]:
    """Return the mean update's Jacobian and value. Unlike autodiff, differences see through a `stop_gradient`."""
    sizes, nudge = dynamics.step_sizes(jnp.ones(())), 1e-6 * (1 + jnp.linalg.norm(x))
    points = x + nudge * jnp.eye(len(x) + 1, len(x))
    values = sizes * jax.vmap(lambda point: dynamics.mean(point, jnp.zeros(())))(points)
    return (values[:-1] - values[-1]).T / nudge, values[-1]


def _spectrum(jacobian: Array) -> Array:
    """Return the spectral abscissa, and the largest cosine of an eigenvalue, which guides while all is stable."""
    values = jnp.linalg.eigvals(jnp.nan_to_num(jacobian))
    moving = jnp.abs(values) > 1e-7 * jnp.abs(values).max()
    return jnp.stack([values.real, values.real / jnp.abs(values)]).max(1, where=moving, initial=-jnp.inf)


def affine_growth(dynamics: Dynamics, start: Array) -> Array:
    return _spectrum(_linearised(dynamics, start)[0])


def path_growth(dynamics: Dynamics, start: Array) -> Array:
    """Follow the mean path by linear pieces. An unstable piece counts only if the path has gone far along it."""

    def stage(x: Array, doublings: Array) -> tuple[Array, Array]:
        jacobian, value = _linearised(dynamics, x)
        top = jnp.column_stack([jacobian, value]) / 4 / jnp.maximum(jnp.abs(jacobian).sum(1).max(), 1)
        step = jnp.eye(len(x) + 1).at[:-1].add(top)
        flow = jax.lax.fori_loop(0, doublings, lambda _, flow: jnp.clip(flow @ flow, -1e40, 1e40), step)
        return project(x + flow[:-1, -1], FAR), jacobian

    end, jacobians = jax.lax.scan(stage, start, 2 + jnp.arange(STAGES))
    least = jax.lax.map(_spectrum, jacobians[-JUDGED:]).min(0)
    return jnp.where(jnp.linalg.norm(end) > FAR / 100, least, -jnp.abs(least))


def sampled_growth(bound: BoundRule, numbers: Numbers, sampling: str) -> Array:
    """Run the rule from far out, on fixed random numbers. This serves where the mean update hides a memory's effect."""
    mdp, rng = bound.shared.mdp, np.random.default_rng(0)
    pairs = tuple(jnp.indices(mdp.available.shape, jnp.int32)) if sampling == "synchronous" else (jnp.int32(0),) * 2
    uniforms = jnp.asarray(rng.random((2, STEPS // 2, 3, *pairs[0].shape)))
    pick = jnp.vectorize(lambda law, uniform: choose(jnp.cumsum(law), uniform), signature="(n),()->()")

    def step(current: tuple[Params, Any, Array], uniform: Array) -> tuple[Any, None]:
        params, (state, action), tick = current
        task = bound.task(numbers, tick, jnp.uint32(0))
        policy = policy_table(bound.program, task, params) if bound.rule.policy else mdp.behaviour
        if sampling in ("iid", "mean"):
            state, action = jnp.divmod(pick(task.law.reshape(-1), uniform[2]), mdp.actions)
        there = pick(mdp.transition[state, action], uniform[0])
        sample = Sample(state, action, mdp.reward[state, action, there], there, pick(policy[there], uniform[1]))
        moved = bound.update(task, params, sample)
        for name, size in bound.step_sizes(numbers, 0.0, params).items():
            moved[name] = jax.tree.map(lambda now, along, by=STEP * size: now + by * along, params[name], moved[name])
        return (moved, pairs if sampling == "synchronous" else sample[3:], tick + 1), None

    def half(current: Any, uniforms: Array) -> tuple[Any, Array]:
        current = jax.lax.scan(step, current, uniforms)[0]
        return current, jnp.log(jnp.minimum(squared_norm(bound.stepped(current[0])), 1e300)) / 2

    params = bound.start(bound.task(numbers), jax.random.key(0))
    params |= jax.tree.map(partial(_thrown, rng), bound.stepped(params))
    middle, end = jax.lax.scan(half, (params, pairs, jnp.int64(0)), uniforms)[1]
    return jnp.full(2, (end - middle) / (STEP * STEPS / 2))


def _thrown(rng: np.random.Generator, leaf: Array) -> Array:
    return leaf + FAR * rng.normal(size=leaf.shape)
