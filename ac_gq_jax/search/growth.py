"""How fast a rule's params grow on one MDP as its steps shrink, for each unit of the sum of the steps α."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.core.step import State, take_step
from ac_gq_jax.jax_tools.projection import project, squared_norm
from ac_gq_jax.prediction.dynamics import Dynamics
from ac_gq_jax.search.traced_sampler import TracedSampler

FAR = 1e6
STAGES, JUDGED = 10, 3  # each stage follows the mean path twice as long as the last
STEPS, STEP_SUM = 2000, 100  # of a sampled run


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


def sampled_growth(bound: BoundRule, numbers: Numbers, sampling: str, steps: int = STEPS) -> Array:
    """Run the rule from far out, on fixed random numbers. This serves where the mean update hides a memory's effect.

    More steps are smaller ones. The growth that their noise causes falls with them, and a true growth does not.
    """
    sampler, rng, key = TracedSampler(bound.program, sampling), np.random.default_rng(0), jax.random.key(0)
    numbers = numbers | {name: STEP_SUM / steps * numbers[name] for name in ("alpha", "beta")}
    params = bound.start(task := bound.task(numbers), key)
    position = sampler.first(task, params, key, jnp.zeros(3))
    uniforms = jnp.asarray(rng.random((2, steps // 2, *sampler.noise_shape(task))))

    def half(state: State, uniforms: Array) -> tuple[State, Array]:
        state = jax.lax.scan(lambda now, noise: (take_step(bound, sampler, now, noise), None), state, uniforms)[0]
        return state, jnp.log(jnp.minimum(squared_norm(bound.stepped(state.params)), 1e300)) / 2

    params |= jax.tree.map(partial(_thrown, rng), bound.stepped(params))
    first = State(params, position, jnp.int64(0), jax.random.key_data(key), jnp.int64(0), numbers, {})
    middle, end = jax.lax.scan(half, first, uniforms)[1]
    # A run that has come back wanders near its fixed point, where a rise says nothing.
    came_back = end < np.log(FAR / 100)
    return jnp.full(2, jnp.where(came_back, (end - np.log(FAR)) / STEP_SUM, (end - middle) / (STEP_SUM / 2)))


def _thrown(rng: np.random.Generator, leaf: Array) -> Array:
    return leaf + FAR * rng.normal(size=leaf.shape)
