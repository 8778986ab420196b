"""What `--sampling` chooses for a rule: its sampler, or the distribution of its samples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.means import ByField, ExactMean, Transitions
from ac_gq_jax.core.rule import Numbers, Params, Sample
from ac_gq_jax.core.samplers import Ahead, Behaviour, Episodes, OwnPolicy, RulesPolicy, Synchronous
from ac_gq_jax.core.sampling import Law, Sampler, at_tick
from ac_gq_jax.core.validation import call
from ac_gq_jax.errors import InputError, NotPredictable
from ac_gq_jax.jax_tools.jaxprs import reads, trace
from ac_gq_jax.jax_tools.pytrees import by_shapes
from ac_gq_jax.mdp.sampling.alias import make_alias_sampler
from ac_gq_jax.mdp.sampling.listing import list_samples
from ac_gq_jax.mdp.sampling.moves import list_moves
from ac_gq_jax.mdp.sampling.restarts import list_restarts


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
    sampler = _one_at_a_time(bound, numbers, sampling)
    restarts = list_restarts(mdp) if sampling == "markov" else None
    return sampler if restarts is None else Episodes(sampler, restarts)


def _one_at_a_time(bound: BoundRule, numbers: Numbers, sampling: str) -> Behaviour | OwnPolicy:
    if bound.rule.policy:
        return OwnPolicy(list_moves(bound.shared.mdp), bound.program, sampling == "iid")
    table = make_alias_sampler(bound.shared.mdp, sampling)
    next_actions = _reads_next_action(bound, numbers, blank_sample(bound, numbers, sampling))
    return Ahead(table, False) if next_actions and sampling == "markov" else Behaviour(table, next_actions)


def own_sampler(bound: BoundRule, sampling: str) -> Sampler:
    """Return the sampler that a rule makes. Runs share it, so it is made without the numbers in which they differ."""
    assert bound.rule.sampler is not None
    task = bound.shared._replace(settings=bound.settings)
    policy = RulesPolicy(bound.program) if bound.rule.policy else None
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
            f"--sampling mean needs the exact mean of the update, and {reason}. Sample, or give the rule a `mean`."
            " One that was made for another update is dropped, unless it is wrapped in a new function."
        ) from None
    return ExactMean(own_sampler(bound, "iid") if rule.sampler else None, outcomes, bool(rule.sampler or rule.policy))


def make_law(bound: BoundRule, numbers: Numbers, sampling: str) -> Law:
    """Return the finite distribution of all that is random in an update, on host arrays, or raise NotPredictable."""
    if bound.program.random and _needs_key(bound, numbers, blank_sample(bound, numbers, sampling)):
        raise NotPredictable("the update draws from task.key")
    if bound.rule.sampler:
        if (law := own_sampler(bound, sampling).law(bound.shared._replace(settings=bound.settings))) is None:
            raise NotPredictable("the rule's sampler has no `law`")
        return _by_field(bound, numbers, law, blank_sample(bound, numbers, sampling))
    next_actions = _reads_next_action(bound, numbers, blank_sample(bound, numbers, sampling))
    markov = sampling == "markov"
    return Transitions(list_samples(bound.shared.mdp, next_actions=next_actions, markov=markov), bound.program, markov)


def _by_field(bound: BoundRule, numbers: Numbers, law: Law, sample: Any) -> Law:
    """Return a rule's own law, with the entries that each of its parts moves."""
    names: list[Any] = []

    def list_parts(bound: BoundRule, numbers: Numbers, law: Law, params: Params) -> None:
        names.extend(source.field for source in law.sources(bound.task(numbers), params))

    jax.eval_shape(list_parts, bound, numbers, law, params := bound.param_shapes(numbers))
    if names == [None]:
        return law
    if sorted(map(str, names)) != sorted(getattr(sample, "_fields", ())):
        raise InputError("The sampler's law must have one source, or one for each `field` of its samples.")
    traced = trace(lambda b, n, p, s: b.update(b.task(n, word=jnp.uint32(0)), p, s), bound, numbers, params, sample)
    moves: dict[str, list[str]] = {name: [] for name in names}
    for entry, result in traced.results.items():
        read = [name for name in names if reads(traced, result, getattr(traced.arguments[3], name))]
        if len(read) > 1:
            raise NotPredictable(f"the update of {entry!r} reads both the sample's {read[0]} and its {read[1]}")
        moves[(read or names)[0]].append(entry)
    return ByField(law, type(sample), tuple(map(tuple, moves.values())))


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
    params = bound.start(task, jax.random.key(0))
    return bound.update(task._replace(between_episodes=task.tick.number < 0), params, sample)  # either kind of call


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
