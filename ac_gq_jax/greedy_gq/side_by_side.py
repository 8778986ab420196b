"""Algorithm 1 for many runs at once, arranged for speed: every array has the runs on its last axis.

`vmap` puts them first, which leaves XLA inner loops over a few features, too short to vectorise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithm import Knobs, at_tick, when
from ac_gq_jax.greedy_gq.equations import Problem, Weights, move
from ac_gq_jax.greedy_gq.variants import State, Vanilla
from ac_gq_jax.projection import shrinkage

MIN_RUNS = 20  # LLVM unrolls a shorter loop over runs, instead of vectorising it
MAX_FEATURES = 32  # past this, the loops over features vectorise, and whole rows are the cheaper look-up


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SideBySide(Vanilla):
    """`Vanilla`, with its own rule for the driver's `vmap` over runs."""

    def cpu_batches(self) -> dict[int, float]:
        return super().cpu_batches() | {MIN_RUNS: 0.75, 32: 0.7}

    def steps(self, knobs: Knobs, state: State, noise: Array, first: Array, end: Array) -> State:
        return _steps(self, knobs, state, noise, first, end)


_steps = jax.custom_batching.custom_vmap(Vanilla.steps)


@_steps.def_vmap
def _batch_steps(
    runs: int, mapped: list, algorithm: Vanilla, knobs: Knobs, states: State, noise: Array, first: Array, end: Array
) -> tuple[State, Any]:
    """Return the runs' states, and that they are mapped. The driver maps the knobs, the states and the noise."""
    steps = _steps_with_runs_last if runs >= MIN_RUNS else jax.vmap(Vanilla.steps, (None, 0, 0, 0, None, None))
    return steps(algorithm, knobs, states, noise, first, end), mapped[2]


def _steps_with_runs_last(
    algorithm: Vanilla, knobs: Knobs, states: State, noise: Array, first: Array, end: Array
) -> State:
    sampler, words = algorithm.sampler, noise.T
    direction = _make_direction(algorithm.problem._replace(sigma=knobs.sigma))
    state, action, next_state = sampler.outcome.T
    pair = state * algorithm.problem.features.shape[1] + action

    def keep_in_ball(current: tuple[Weights, Array]) -> tuple[Weights, Array]:
        (theta, omega), count = current
        of_theta, of_omega = (shrinkage(jnp.sum(w * w, 0), knobs.radius) for w in (theta, omega))
        return Weights(of_theta * theta, of_omega * omega), count + ((of_theta < 1) | (of_omega < 1))

    def step(tick: Array, now: State) -> State:
        outcome = sampler.pick(now.position, at_tick(words, tick))
        along = direction(now.weights, pair[outcome], sampler.reward[outcome], next_state[outcome])
        weights = move(now.weights, along, knobs.alpha, knobs.beta)
        weights, projected = when(algorithm.projects, keep_in_ball, (weights, now.projected))
        output = jnp.where(tick < now.output_step, weights.theta, now.output)
        return State(weights, next_state[outcome], output, now.output_step, projected, None)

    return jax.tree.map(jnp.transpose, jax.lax.fori_loop(first, end, step, jax.tree.map(jnp.transpose, states)))


def _make_direction(problem: Problem) -> Callable[[Weights, Array, Array, Array], Weights]:
    """Return `equations.direction`. Pairs are flat indices s·A + a, and σ has one entry for each run."""
    features = problem.features
    of_pair, of_state = _look_up(features.reshape(-1, features.shape[-1])), _look_up(features)
    penalty = _look_up(jnp.where(problem.available, 0, -jnp.inf).astype(features.dtype))

    def direction(weights: Weights, pair: Array, reward: Array, next_state: Array) -> Weights:
        phi, following = of_pair(pair), of_state(next_state)
        q = jnp.sum(following * weights.theta, 1)
        logits = problem.sigma * q + penalty(next_state)
        odds = jnp.exp(logits - logits.max(0))
        scale = 1 / odds.sum(0)
        value = jnp.sum(odds * q, 0) * scale
        shares = odds * (1 + problem.sigma * (q - value)) * scale
        phi_hat = jnp.sum(shares[:, None] * following, 0)
        delta = reward + problem.gamma * value - jnp.sum(phi * weights.theta, 0)
        estimate = jnp.sum(phi * weights.omega, 0)
        return Weights(delta * phi - problem.gamma * estimate * phi_hat, (delta - estimate) * phi)

    return direction


def _look_up(table: Array) -> Callable[[Array], Array]:
    """Return index ↦ table[index], with the runs last. A gather of single entries is faster than a transpose."""
    flat = table.reshape(-1)  # inside the loop of steps, this doubles a step's cost
    offsets = jnp.arange(table[0].size, dtype=jnp.uint32).reshape(*table.shape[1:], 1)
    return lambda index: flat.at[index * offsets.size + offsets].get(wrap_negative_indices=False)
