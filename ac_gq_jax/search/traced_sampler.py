"""Samples from an MDP that is traced, and so has no tables made of it."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import Program
from ac_gq_jax.core.rule import Params, Sample, Task
from ac_gq_jax.core.samplers import policy_table
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.mdp.exact import stationary_law
from ac_gq_jax.mdp.sampling.transitions import choose


class Tilts(NamedTuple):
    """Importance sampling, by which a mean meets its rare runs.

    Under a tilt ε, that share of the draws is uniform over the outcomes that can happen.

    Attributes:
        every: the tilts of an estimate, each of which has an equal share of its runs.
        own: this run's.
    """

    every: Array
    own: Array


class Position(NamedTuple):
    """A pair, or all of them, and for each tilt the log of the path's probability under it over its true one."""

    state: Array
    action: Array
    log_ratios: Array | None

    def weight(self) -> Array:
        """Return the path's true probability over that under the mixture of the tilts (Veach and Guibas, 1995)."""
        return jnp.ones(()) if self.log_ratios is None else 1 / jnp.exp(self.log_ratios).mean()


@dataclass(frozen=True)
class TracedSampler(Sampler):
    """The noise is three uniform numbers for each pair."""

    program: Program
    sampling: str
    tilts: Tilts | None = None

    def noise_shape(self, task: Task) -> tuple[int, ...]:
        return (3, *task.mdp.available.shape) if self.sampling == "synchronous" else (3,)

    def policy(self, task: Task, params: Params) -> Array:
        return policy_table(self.program, task, params) if self.program.rule.policy else task.mdp.behaviour

    def first(self, task: Task, params: Params, key: Array, noise: Array) -> Position:
        logs = None if self.tilts is None else jnp.zeros_like(self.tilts.every)
        if self.sampling == "synchronous":
            state, action = jnp.indices(task.mdp.available.shape, jnp.int32)
        else:
            state, logs = self.pick(task.mdp.start, noise[0], logs)
            action, logs = self.pick(self.policy(task, params)[state], noise[1], logs)
        return Position(state, action, logs)

    def draw(self, task: Task, params: Params, position: Position, noise: Array) -> tuple[Sample, Position]:
        mdp, (state, action, logs), policy = task.mdp, position, self.policy(task, params)
        if self.sampling in ("iid", "mean"):
            law = stationary_law(mdp, policy) if self.program.rule.policy else task.law
            pair, logs = self.pick(law.reshape(-1), noise[2], logs)
            state, action = jnp.divmod(pair, mdp.actions)
        there, logs = self.pick(mdp.transition[state, action], noise[0], logs)
        next_action, logs = self.pick(policy[there], noise[1], logs)
        moves = task.tick.consumes & (self.sampling != "synchronous")
        later = jnp.where(moves, there, position.state), jnp.where(moves, next_action, position.action)
        return Sample(state, action, mdp.reward[state, action, there], there, next_action), Position(*later, logs)

    def pick(self, law: Array, uniform: Array, logs: Array | None) -> tuple[Array, Array | None]:
        """Return a draw from each distribution along the last axis, and the log ratios after it."""
        if self.tilts is None or logs is None:
            return _pick(law, uniform), None
        (every, own), even = self.tilts, (law > 0) / (law > 0).sum(-1, keepdims=True)
        drawn = _pick((1 - own) * law + own * even, uniform)
        gain = jnp.take_along_axis(even / law, drawn[..., None], -1).reshape(-1, 1)
        return drawn, logs + jnp.log(1 - every + every * gain).sum(0)

    def word(self, noise: Array) -> Array:
        return (noise.reshape(-1)[-1] * 2**32).astype(jnp.uint32)


@partial(jnp.vectorize, signature="(n),()->()")
def _pick(law: Array, uniform: Array) -> Array:
    return choose(jnp.cumsum(law), uniform)
