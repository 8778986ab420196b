"""What `--sampling` chooses: the samplers that serve any rule, and the finite law of their samples."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule, Program
from ac_gq_jax.core.engine import BLOCK, Law, Numbers, Sampler, Source
from ac_gq_jax.core.rule import Params, Sample, Task
from ac_gq_jax.jax_tools.jaxprs import reads, trace
from ac_gq_jax.jax_tools.pytrees import STATIC, by_shapes
from ac_gq_jax.jax_tools.streams import fold_in, random_bits, random_words
from ac_gq_jax.mdp.exact import stationary_law
from ac_gq_jax.mdp.sampling.alias import AliasSampler, make_alias_sampler
from ac_gq_jax.mdp.sampling.moves import Moves, list_moves
from ac_gq_jax.mdp.sampling.resolvent import running_sum
from ac_gq_jax.mdp.sampling.transitions import all_transitions, choose, sample_index, transition_law


def action_law(program: Program, task: Task, params: Params, state: Array) -> Array:
    """Return the rule's policy over the available actions, or NaN if it gives no probabilities."""
    assert program.rule.policy is not None
    weights = jnp.where(task.mdp.available[state], program.rule.policy(task, params, state), 0).astype(task.gamma.dtype)
    return jnp.where(weights.min() >= 0, weights / weights.sum(), jnp.nan)


def policy_table(program: Program, task: Task, params: Params) -> Array:
    return jax.vmap(partial(action_law, program, task, params))(jnp.arange(task.mdp.states, dtype=jnp.int32))


def _uniforms(words: Array) -> Array:
    return (words >> 8).astype(jnp.float32) * 2.0**-24


def _further_uniforms(key: Array) -> Array:
    return _uniforms(random_bits(fold_in(key, 1), (BLOCK, 3)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Behaviour(Sampler):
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

    def draw(self, task: Task, params: Params, position: Array, noise: Any, consumes: Any) -> tuple[Sample, Array]:
        sample = self.table.transition(self.table.pick(position, noise[0]))
        if self.redraws:
            sample = sample._replace(next_action=choose(running_sum(task.mdp.behaviour[sample.next_state]), noise[1]))
        return sample, sample.next_state if consumes is True else jnp.where(consumes, sample.next_state, position)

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

    def draw(self, task: Task, params: Params, position: Array, noise: Any, consumes: Any) -> tuple[Sample, Array]:
        sample = self.table.transition(position)
        here = sample.next_state if consumes is True else jnp.where(consumes, sample.next_state, sample.state)
        following = self.table.pick(here, noise[1])
        return sample._replace(next_action=self.table.transition(following).action), following


class Pair(NamedTuple):
    state: Array
    action: Array
    faulty: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnPolicy(Sampler):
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

    def draw(self, task: Task, params: Params, position: Pair, noise: Array, consumes: Any) -> tuple[Sample, Pair]:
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Synchronous(Sampler):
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

    def draw(self, task: Task, params: Params, position: Array, noise: Any, consumes: Any) -> tuple[Sample, Array]:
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transitions(Law):
    """Every transition, with its stationary probability. The chain is one of pairs if next actions are listed."""

    listed: Sample
    program: Program = field(metadata=STATIC)
    next_actions: bool = field(metadata=STATIC)
    markov: bool = field(metadata=STATIC)

    def sources(self, task: Task, params: Params) -> list[Source]:
        mdp, (state, action, _, next_state, next_action) = task.mdp, self.listed
        policy, pairs = mdp.behaviour, task.law
        if self.program.rule.policy:
            pairs = stationary_law(mdp, policy := policy_table(self.program, task, params))
        link = (state, next_state, mdp.states)
        if self.next_actions:
            link = (state * mdp.actions + action, next_state * mdp.actions + next_action, mdp.available.size)
        probability = transition_law(mdp, pairs, self.listed, policy if self.next_actions else None)
        return [Source(probability, self.listed, link if self.markov else None)]


def make_sampler(bound: BoundRule, numbers: Numbers, sampling: str) -> Sampler:
    """Return a rule's sampler, on host arrays."""
    mdp = bound.shared.mdp
    if own := bound.rule._hooks.sampler:
        return own(bound.task(numbers), sampling)
    if sampling == "synchronous":
        next_actions = _reads_next_action(bound, numbers, blank_sample(bound, sampling))
        return Synchronous(list_moves(mdp), bound.program, next_actions, int(mdp.available.sum()))
    if bound.rule.policy:
        return OwnPolicy(list_moves(mdp), bound.program, sampling == "iid")
    table, next_actions = (
        make_alias_sampler(mdp, sampling),
        _reads_next_action(bound, numbers, blank_sample(bound, sampling)),
    )
    return Ahead(table, False) if next_actions and sampling == "markov" else Behaviour(table, next_actions)


def make_law(bound: BoundRule, numbers: Numbers, sampling: str) -> Law:
    """Return the finite law of a rule's samples, on host arrays."""
    if own := bound.rule._hooks.law:
        return own(bound.task(numbers), sampling)
    next_actions = _reads_next_action(bound, numbers, blank_sample(bound, sampling))
    listed = all_transitions(bound.shared.mdp, next_actions=next_actions)
    return Transitions(listed, bound.program, next_actions, sampling == "markov")


def blank_sample(bound: BoundRule, sampling: str) -> Sample:
    """Return a sample of the right shapes."""
    index: Any = np.zeros(bound.shared.mdp.available.shape if sampling == "synchronous" else (), np.int32)
    return Sample(index, index, index.astype(bound.shared.gamma.dtype), index, index)


@by_shapes
def _reads_next_action(bound: BoundRule, numbers: Numbers, sample: Sample) -> bool:
    def update(bound: BoundRule, numbers: Numbers, sample: Sample) -> Params:
        task = bound.task(numbers, word=jnp.uint32(0))
        return bound.update(task, bound.start(task, jax.random.key(0)), sample)

    traced = trace(update, bound, numbers, sample)
    return reads(traced, traced.results, traced.arguments[2].next_action)
