"""What `--sampling` chooses: the samplers that serve any rule, and the finite law of their samples."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule, Program, like
from ac_gq_jax.core.rule import Numbers, Params, Sample, Task
from ac_gq_jax.core.sampling import BLOCK, Law, Sampler, Source, at_tick
from ac_gq_jax.core.validation import call
from ac_gq_jax.errors import InputError, NotPredictable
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


@dataclass(frozen=True)
class _PolicyTable:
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
    """The samplers of this file give `start` one key, so that a run starts alike under each."""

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactMean(General):
    """Draws nothing: a run follows the exact mean of the i.i.d. update.

    Attributes:
        own: the rule's own sampler, if it has one, whose starts are kept.
        outcomes: what the mean is taken over, unless the rule has it in closed form.
    """

    own: Sampler | None
    outcomes: Law | None
    solving: bool = field(metadata=STATIC)

    def mean_update(self, bound: BoundRule, task: Task, params: Params) -> Params:
        if self.outcomes is not None:
            return like(params, mean_update(bound, self.outcomes, task, params))
        assert bound.rule.mean is not None
        return like(params, bound.rule.mean(task, params))

    def start_key(self, key: Array) -> Array:
        return super().start_key(key) if self.own is None else self.own.start_key(key)

    def noise(self, key: Array, block: Array) -> None:
        return None

    def first(self, task: Task, params: Params, key: Array, noise: None) -> None:
        return None

    def draw(self, task: Task, params: Params, position: None, noise: None) -> tuple[None, None]:
        return None, None

    def may_be_padded(self) -> bool:
        return False

    def draws(self) -> float:
        return 0

    def solves(self) -> bool:
        return self.solving


def mean_update(bound: BoundRule, law: Law, task: Task, params: Params) -> Params:
    """Return the mean of `update` over a law."""

    def mean(probability: Array, values: Array) -> Array:
        if not jnp.issubdtype(values.dtype, jnp.floating):
            return values[probability.argmax()]  # a count has no use for a fraction
        # An outcome that cannot happen may well give NaN, as an importance ratio does.
        possible = jnp.expand_dims(probability != 0, range(1, values.ndim))
        return jnp.tensordot(probability, jnp.where(possible, values, 0), 1)

    result: Params = {}
    for source in law.sources(task, params):
        updates = jax.vmap(partial(bound.update, task, params))(source.samples)
        means = jax.tree.map(partial(mean, source.probability), updates)
        result = means | result | {name: means[name] for name in source.moves or ()}
    return result


def make_sampler(bound: BoundRule, numbers: Numbers, sampling: str) -> Sampler:
    """Return a rule's sampler, on host arrays."""
    mdp, rule = bound.shared.mdp, bound.rule
    if sampling == "mean":
        return _exact_mean(bound, numbers)
    if rule.sampler:
        return own_sampler(bound, sampling)
    if sampling == "synchronous":
        next_actions = _reads_next_action(bound, numbers, blank_sample(bound, numbers, sampling))
        return Synchronous(list_moves(mdp), bound.program, next_actions, int(mdp.available.sum()))
    if rule.policy:
        return OwnPolicy(list_moves(mdp), bound.program, sampling == "iid")
    table = make_alias_sampler(mdp, sampling)
    next_actions = _reads_next_action(bound, numbers, blank_sample(bound, numbers, sampling))
    return Ahead(table, False) if next_actions and sampling == "markov" else Behaviour(table, next_actions)


def own_sampler(bound: BoundRule, sampling: str) -> Sampler:
    """Return the sampler that a rule makes. Runs share it, so it is made without the numbers in which they differ."""
    assert bound.rule.sampler is not None
    task = bound.shared._replace(settings=bound.settings)
    policy = _PolicyTable(bound.program) if bound.rule.policy else None
    hint = " A number in which runs may differ can be read only in `first` and `draw`."
    sampler = call("sampler", bound.rule.sampler, task, "iid" if sampling == "mean" else sampling, policy, hint=hint)
    if not isinstance(sampler, Sampler) or jax.tree_util.all_leaves([sampler]):
        raise InputError(
            "The rule's sampler must return a subclass of Sampler that is a pytree. Decorate its class with "
            "@jax.tree_util.register_dataclass and @dataclass(frozen=True)."
        )
    return jax.tree.map(np.asarray, sampler)


def _exact_mean(bound: BoundRule, numbers: Numbers) -> ExactMean:
    rule = bound.rule
    try:
        outcomes = None if rule.mean else make_law(bound, numbers, "iid")
    except NotPredictable as reason:
        raise InputError(
            f"--sampling mean needs the exact mean of the update, and {reason}. Give the rule a `mean`, or sample."
        ) from None
    return ExactMean(own_sampler(bound, "iid") if rule.sampler else None, outcomes, bool(rule.sampler or rule.policy))


def make_law(bound: BoundRule, numbers: Numbers, sampling: str) -> Law:
    """Return the finite distribution of all that is random in an update, on host arrays, or raise NotPredictable."""
    if bound.program.random and _needs_key(bound, numbers, blank_sample(bound, numbers, sampling)):
        raise NotPredictable("the update draws from task.key")
    if bound.rule.sampler:
        if (law := own_sampler(bound, sampling).law(bound.shared._replace(settings=bound.settings))) is None:
            raise NotPredictable("the rule's sampler has no `law`")
        return law
    next_actions = _reads_next_action(bound, numbers, blank_sample(bound, numbers, sampling))
    listed = all_transitions(bound.shared.mdp, next_actions=next_actions)
    return Transitions(listed, bound.program, next_actions, sampling == "markov")


def blank_sample(bound: BoundRule, numbers: Numbers, sampling: str) -> Any:
    """Return a sample of the right shapes, or those shapes."""
    if bound.rule.sampler:
        return jax.eval_shape(first_draw, bound, numbers, own_sampler(bound, sampling), np.int64(0))[0]
    index: Any = np.zeros(bound.shared.mdp.available.shape if sampling == "synchronous" else (), np.int32)
    return Sample(index, index, index.astype(bound.shared.gamma.dtype), index, index)


def first_draw(bound: BoundRule, numbers: Numbers, sampler: Sampler, tick: Array) -> tuple[Any, Any, Any]:
    """Return a sample from the start, with the positions before and after it."""
    task, key = bound.task(numbers, tick), jax.random.key(tick)
    params, noise = bound.start(task, sampler.start_key(key)), at_tick(sampler.noise(key, tick), tick)
    position = sampler.first(task, params, key, noise)
    sample, later = sampler.draw(task, params, position, noise)
    return sample, position, later


def _first_update(bound: BoundRule, numbers: Numbers, sample: Sample, key: Array | None) -> Params:
    task = bound.task(numbers, word=jnp.uint32(0), key=key)
    return bound.update(task, bound.start(task, jax.random.key(0)), sample)


@by_shapes
def _reads_next_action(bound: BoundRule, numbers: Numbers, sample: Sample) -> bool:
    traced = trace(_first_update, bound, numbers, sample, jax.random.key(0))
    return reads(traced, traced.results, traced.arguments[2].next_action)


def _needs_key(bound: BoundRule, numbers: Numbers, sample: Sample) -> bool:
    """A trace also shows the key as read where a whole task is only passed into a loop or a branch."""
    try:
        jax.eval_shape(_first_update, bound, numbers, sample, None)
    except (TypeError, ValueError, AttributeError):
        return True
    return False
