"""How a rule's memory moves under a variant, in which one update takes several samples."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import like
from ac_gq_jax.core.clock import Tick
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.jaxprs import Trace, following, trace


def next_memory(rule: Rule, task: Task, params: Params, sample: Sample, completes: Array, in_order: bool) -> Params:
    """Memory that reads the samples, as a trace does, moves with each. The rest, such as an average, once an update.

    `in_order` says whether each sample is used once and in its order, so that memory can follow the samples.
    """
    if not rule.memory:
        return {}

    def later(memory: Params, sample: Sample, time: tuple[Array, Tick], stepped: Params) -> Params:
        return like(memory, rule.update(task._replace(step=time[0], tick=time[1]), stepped | memory, sample))

    memory, stepped = ({k: one for k, one in params.items() if (k in rule.memory) == kept} for kept in (True, False))
    traced = trace(later, *(arguments := (memory, sample, (task.step, task.tick), stepped)))
    by_sample = _by_sample(traced, in_order)

    def moved(place: int, old: Array, new: Array) -> Array:
        return new if place in by_sample else jnp.where(completes, new, old)

    return jax.tree.map(moved, traced.arguments[0], memory, later(*arguments))


def _by_sample(traced: Trace, in_order: bool) -> set[int]:
    """Return the arrays that move with each sample. Where any does, so does a counter, which reads only itself."""
    sampled, timed, weighted = (following(traced, traced.arguments[0], one) for one in traced.arguments[1:])
    per_update = (timed | weighted) - sampled
    counters = set(jax.tree.leaves(traced.arguments[0])) - sampled - per_update
    of_updates = set()
    for name, entry in traced.arguments[0].items():
        for old, new in zip(jax.tree.leaves(entry), jax.tree.leaves(traced.results[name]), strict=True):
            if old in sampled and not in_order:
                raise InputError(
                    f"The rule's memory {name!r} follows the samples, and this variant does not use each once and in "
                    "order. Use --variant minibatch."
                )
            if old in sampled & timed:
                raise InputError(
                    f"The rule's memory {name!r} reads both the sample and the step, so in a batch it can move neither "
                    "once a sample nor once an update. Count the samples in a memory entry, and read that for "
                    "task.step."
                )
            if old in counters and old != new and (readers := following(traced, traced.arguments[0], old)) & per_update:
                if readers & sampled:
                    raise InputError(
                        f"In a batch, the rule's memory {name!r} would have to count both samples and updates. Keep it "
                        "for the samples, and read task.step for the updates."
                    )
                of_updates.add(old)
    return sampled | (counters - of_updates) if sampled else set()
