"""The finite distribution of a sample, and the exact mean of an update over it."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule, Program, like
from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.core.samplers import General, policy_table
from ac_gq_jax.core.sampling import Law, Sampler, Source
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.mdp.exact import stationary_law
from ac_gq_jax.mdp.sampling.listing import Listing


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Transitions(Law):
    """Every transition, with its stationary probability."""

    listing: Listing
    program: Program = field(metadata=STATIC)
    markov: bool = field(metadata=STATIC)

    def sources(self, task: Task, params: Params) -> list[Source]:
        mdp, listing = task.mdp, self.listing
        policy, pairs = mdp.behaviour, task.law
        if self.program.rule.policy:
            pairs = stationary_law(mdp, policy := policy_table(self.program, task, params))
        probability, link = listing.probabilities(mdp, policy, pairs), listing.link(mdp) if self.markov else None
        return [Source(probability, listing.samples, link, last_states=listing.last_states)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ByField(Law):
    """A sample of independent fields. Each moves its own entries of params, which read no other field."""

    fields: Law
    sample_type: type = field(metadata=STATIC)
    moves: tuple[tuple[str, ...], ...] = field(metadata=STATIC)

    def sources(self, task: Task, params: Params) -> list[Source]:
        sources = self.fields.sources(task, params)

        def whole(source: Source, moves: tuple[str, ...]) -> Source:
            filled = {str(one.field): _first_repeated(one.samples, len(source.probability)) for one in sources}
            return source._replace(
                samples=self.sample_type(**filled | {str(source.field): source.samples}), moves=moves
            )

        return list(map(whole, sources, self.moves))


def _first_repeated(samples: Any, count: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[0], (count, *leaf.shape[1:])), samples)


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


def every_update(bound: BoundRule, source: Source, task: Task, params: Params) -> Params:
    """Return what `update` returns for each outcome of a source."""

    def update(last_state: Array | None, sample: Any) -> Params:
        return bound.update(task, bound.between_episodes(task, params, last_state, sample), sample)

    return jax.vmap(update)(source.last_states, source.samples)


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
        means = jax.tree.map(partial(mean, source.probability), every_update(bound, source, task, params))
        result = means | result | {name: means[name] for name in source.moves or ()}
    return result
