"""Samples from an MDP that is traced, and so has no tables made of it."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import Program
from ac_gq_jax.core.rule import Params, Sample, Task
from ac_gq_jax.core.samplers import policy_table
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.mdp.exact import stationary_law
from ac_gq_jax.mdp.sampling.transitions import choose


@dataclass(frozen=True)
class TracedSampler(Sampler):
    """A position is a pair, or all of them. The noise is three uniform numbers for each."""

    program: Program
    sampling: str

    def noise_shape(self, task: Task) -> tuple[int, ...]:
        return (3, *task.mdp.available.shape) if self.sampling == "synchronous" else (3,)

    def policy(self, task: Task, params: Params) -> Array:
        return policy_table(self.program, task, params) if self.program.rule.policy else task.mdp.behaviour

    def first(self, task: Task, params: Params, key: Array, noise: Array) -> tuple[Array, ...]:
        if self.sampling == "synchronous":
            return tuple(jnp.indices(task.mdp.available.shape, jnp.int32))
        state = _pick(task.mdp.start, noise[0])
        return state, _pick(self.policy(task, params)[state], noise[1])

    def draw(self, task: Task, params: Params, position: tuple, noise: Array) -> tuple[Sample, tuple]:
        mdp, (state, action), policy = task.mdp, position, self.policy(task, params)
        if self.sampling in ("iid", "mean"):
            law = stationary_law(mdp, policy) if self.program.rule.policy else task.law
            state, action = jnp.divmod(_pick(law.reshape(-1), noise[2]), mdp.actions)
        there = _pick(mdp.transition[state, action], noise[0])
        sample = Sample(state, action, mdp.reward[state, action, there], there, _pick(policy[there], noise[1]))
        moves = task.tick.consumes & (self.sampling != "synchronous")
        return sample, tuple(jnp.where(moves, new, old) for new, old in zip(sample[3:], position, strict=True))

    def word(self, noise: Array) -> Array:
        return (noise.reshape(-1)[-1] * 2**32).astype(jnp.uint32)


@partial(jnp.vectorize, signature="(n),()->()")
def _pick(law: Array, uniform: Array) -> Array:
    return choose(jnp.cumsum(law), uniform)
