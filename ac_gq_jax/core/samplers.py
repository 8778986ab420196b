"""The samplers that serve any rule."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import Program
from ac_gq_jax.core.rule import Params, Sample, Task
from ac_gq_jax.core.sampling import BLOCK, Sampler
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.jax_tools.streams import fold_in, random_bits, random_words
from ac_gq_jax.mdp.exact import stationary_law
from ac_gq_jax.mdp.sampling.alias import AliasSampler
from ac_gq_jax.mdp.sampling.moves import Moves
from ac_gq_jax.mdp.sampling.resolvent import running_sum
from ac_gq_jax.mdp.sampling.restarts import Restarts
from ac_gq_jax.mdp.sampling.transitions import choose, sample_index


def action_law(program: Program, task: Task, params: Params, state: Array) -> Array:
    """Return the rule's policy over the available actions, or NaN if it gives no probabilities."""
    assert program.rule.policy is not None
    weights = jnp.where(task.mdp.available[state], program.rule.policy(task, params, state), 0).astype(task.gamma.dtype)
    return jnp.where(weights.min() >= 0, weights / weights.sum(), jnp.nan)


def policy_table(program: Program, task: Task, params: Params) -> Array:
    return jax.vmap(partial(action_law, program, task, params))(jnp.arange(task.mdp.states, dtype=jnp.int32))


@dataclass(frozen=True)
class RulesPolicy:
    """`policy_table` for a rule's own sampler. Those of one program are equal, so they compile once."""

    program: Program

    def __call__(self, task: Task, params: Params) -> Array:
        return policy_table(self.program, task, params)


def _uniforms(words: Array) -> Array:
    return (words >> 8).astype(jnp.float32) * 2.0**-24


def _further_uniforms(key: Array) -> Array:
    return _uniforms(random_bits(fold_in(key, 1), (BLOCK, 3)))


def _next_state(task: Task, sample: Sample) -> Array:
    consumes = task.tick.consumes
    return sample.next_state if consumes is True else jnp.where(consumes, sample.next_state, sample.state)


class General(Sampler):
    """The samplers that serve any rule give `start` one key, so that a run starts alike under each."""

    def start_key(self, key: Array) -> Array:
        return fold_in(key, 1)

    def may_be_padded(self) -> bool:
        return True


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Behaviour(General):
    """Transitions under the behaviour policy, the same for every rule. A position is a state.

    A sampler that `redraws` has no trajectory, and draws the next action by itself.
    """

    table: AliasSampler
    redraws: bool = field(metadata=STATIC)

    def noise(self, key: Array, block: Array) -> tuple[Array, Array | None]:
        key = fold_in(key, block)
        return random_words(key, BLOCK), _further_uniforms(key)[:, 0] if self.redraws else None

    def first(self, task: Task, params: Params, key: Array, noise: Any) -> Array:
        return self.table.first_state(key)

    def enter(self, task: Task, params: Params, state: Array, noise: Any) -> Array:
        """Return the position from which this tick's sample leaves a state."""
        return state

    def draw(self, task: Task, params: Params, position: Array, noise: Any) -> tuple[Sample, Array]:
        sample = self.table.transition(self.table.pick(position, noise[0]))
        if self.redraws:
            sample = sample._replace(next_action=choose(running_sum(task.mdp.behaviour[sample.next_state]), noise[1]))
        return sample, _next_state(task, sample)

    def word(self, noise: Any) -> Array:
        return noise[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ahead(Behaviour):
    """The same trajectory, whose position is the next outcome: picking it a tick early gives the next action."""

    def noise(self, key: Array, block: Array) -> tuple[Array, Array]:
        words = random_words(fold_in(key, block), BLOCK)
        return words, jnp.append(words[1:], random_words(fold_in(key, block + 1), 2)[0])

    def first(self, task: Task, params: Params, key: Array, noise: Any) -> Array:
        return self.table.pick(self.table.first_state(key), noise[0])

    def enter(self, task: Task, params: Params, state: Array, noise: Any) -> Array:
        return self.table.pick(state, noise[0])

    def draw(self, task: Task, params: Params, position: Array, noise: Any) -> tuple[Sample, Array]:
        sample = self.table.transition(position)
        following = self.table.pick(_next_state(task, sample), noise[1])
        return sample._replace(next_action=self.table.transition(following).action), following


class Pair(NamedTuple):
    state: Array
    action: Array
    faulty: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnPolicy(General):
    """Transitions under the rule's own policy. Along a trajectory, the next action is chosen before the update."""

    moves: Moves
    program: Program = field(metadata=STATIC)
    iid: bool = field(metadata=STATIC)

    def noise(self, key: Array, block: Array) -> Array:
        key = fold_in(key, block)
        return jnp.column_stack([_uniforms(random_words(key, BLOCK)), _further_uniforms(key)])

    def act(self, task: Task, params: Params, state: Array, uniform: Array) -> Pair:
        cumulative = running_sum(action_law(self.program, task, params, state))
        return Pair(state, choose(cumulative, uniform), jnp.isnan(cumulative[-1]))

    def first(self, task: Task, params: Params, key: Array, noise: Array) -> Pair:
        return self.act(task, params, sample_index(key, task.mdp.start), noise[0])

    def enter(self, task: Task, params: Params, state: Array, noise: Array) -> Pair:
        return self.act(task, params, state, noise[0])

    def draw(self, task: Task, params: Params, position: Pair, noise: Array) -> tuple[Sample, Pair]:
        here = position
        if self.iid:
            law = stationary_law(task.mdp, policy_table(self.program, task, params)).sum(-1)
            here = self.act(task, params, choose(running_sum(law), noise[3]), noise[0])
            here = here._replace(faulty=position.faulty | jnp.isnan(law.sum()))
        next_state, reward = self.moves.draw(here.state, here.action, noise[2])
        there = self.act(task, params, next_state, noise[1])
        sample = Sample(here.state, here.action, reward, next_state, there.action)
        return sample, there._replace(faulty=here.faulty | there.faulty)

    def faulty(self, position: Pair) -> Array:
        return position.faulty

    def solves(self) -> bool:
        return self.iid


class InEpisode(NamedTuple):
    along: Any  # the trajectory's own position
    last_state: Array
    faulty: Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Episodes(General):
    """A trajectory that starts again after each terminal state, so that every sample is a real transition."""

    trajectory: Behaviour | OwnPolicy
    restarts: Restarts

    def noise(self, key: Array, block: Array) -> tuple[Any, Array]:
        return self.trajectory.noise(key, block), _uniforms(random_words(fold_in(fold_in(key, block), 2), BLOCK))

    def first(self, task: Task, params: Params, key: Array, noise: Any) -> InEpisode:
        along = self.begin(task, params, noise)
        return InEpisode(along, self.restarts.first(noise[1]), self.trajectory.faulty(along))

    def begin(self, task: Task, params: Params, noise: Any) -> Any:
        return self.trajectory.enter(task, params, self.restarts.first(noise[1]), noise[0])

    def draw(self, task: Task, params: Params, position: InEpisode, noise: Any) -> tuple[Sample, InEpisode]:
        ended = self.restarts.terminal[position.last_state]
        along: Any = optax.tree.where(ended, self.begin(task, params, noise), position.along)
        sample, along = self.trajectory.draw(task, params, along, noise[0])
        faulty = None if position.faulty is None else position.faulty | self.trajectory.faulty(along)
        return sample, InEpisode(along, _next_state(task, sample), faulty)

    def word(self, noise: Any) -> Any:
        return self.trajectory.word(noise[0])

    def last_state(self, position: InEpisode) -> Array:
        return position.last_state

    def faulty(self, position: InEpisode) -> Array | None:
        return position.faulty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Synchronous(General):
    """One transition from every pair, as from a generative model. An unavailable pair's is to be masked."""

    moves: Moves
    program: Program = field(metadata=STATIC)
    next_actions: bool = field(metadata=STATIC)
    pairs: int = field(metadata=STATIC)

    def noise(self, key: Array, block: Array) -> list[Array]:
        shape, key = (BLOCK, *self.moves.target.shape[:2]), fold_in(key, block)
        words = (random_words(fold_in(key, i), int(np.prod(shape))) for i in range(1 + self.next_actions))
        return [_uniforms(one).reshape(shape) for one in words]

    def first(self, task: Task, params: Params, key: Array, noise: Any) -> Array:
        return jnp.bool_(False)

    def draw(self, task: Task, params: Params, position: Array, noise: Any) -> tuple[Sample, Array]:
        target, cumulative, reward = self.moves
        by_pair = jax.vmap(jax.vmap(choose))
        taken = by_pair(cumulative, noise[0])[..., None] == jnp.arange(target.shape[-1])
        next_state, paid = (jnp.where(taken, table, 0).sum(-1, dtype=table.dtype) for table in (target, reward))
        state, action = jnp.indices(next_state.shape, jnp.int32)
        next_action = action
        if self.next_actions:
            policy = policy_table(self.program, task, params) if self.program.rule.policy else task.mdp.behaviour
            next_action = by_pair(jax.vmap(running_sum)(policy)[next_state], noise[1])
            position |= jnp.isnan(policy).any()
        return Sample(state, action, jnp.where(task.mdp.available, paid, 0), next_state, next_action), position

    def faulty(self, position: Array) -> Array | None:
        return position if self.program.rule.policy else None

    def draws(self) -> float:
        return self.pairs
