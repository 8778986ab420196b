"""Mean runs from a fixed start: a cell's seeds follow one path, so it is computed once.

They may still differ in a part that the path does not read, such as the step whose θ Greedy-GQ returns.
"""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import random_leaves
from ac_gq_jax.core.engine import Engine
from ac_gq_jax.core.means import ExactMean
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.jax_tools.jaxprs import following, trace
from ac_gq_jax.jax_tools.pytrees import STATIC, by_shapes
from ac_gq_jax.sweep.core_engine import Carry, CoreEngine

MOST_SEEDS = 1024  # in one group, which a batch never splits


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedPath(CoreEngine):
    """A batch comes in groups of `seeds` runs of one cell. `random` says which arrays of a `Carry` differ."""

    seeds: int = field(default=1, metadata=STATIC)
    random: tuple[bool, ...] = field(default=(), metadata=STATIC)

    def steps(self, numbers: Numbers, state: Carry, noise: Any, first: Array, end: Array) -> Carry:
        return _steps(self, numbers, state, noise, first, end)

    def group(self) -> int:
        return self.seeds

    def cpu_batches(self) -> dict[int, float]:
        return {cells * self.seeds: cost for cells, cost in super().cpu_batches().items()}

    def nanoseconds(self) -> float:
        return super().nanoseconds() / self.seeds


def shared_path(core: CoreEngine, numbers: Numbers, seeds: int) -> SharedPath | None:
    """Return the engine for so many seeds of each cell, if by its operations no stepped entry depends on the seed."""
    if seeds < 2 or not isinstance(core.sampler, ExactMean) or not (random := _random_arrays(core, numbers)):
        return None
    together = max(size for size in range(1, MOST_SEEDS + 1) if seeds % size == 0)
    return SharedPath(core.bound, core.sampler, core.entries, core.finite, seeds=together, random=random)


@by_shapes
def _random_arrays(core: CoreEngine, numbers: Numbers) -> tuple[bool, ...] | None:
    bound, shapes = core.bound, core.bound.param_shapes(numbers)
    drawn = jax.tree.unflatten(jax.tree.structure(shapes), random_leaves(bound, numbers))
    if any(jax.tree.leaves(bound.stepped(drawn))):
        return None
    state = jax.eval_shape(CoreEngine.start, core, numbers, jax.random.key(0))
    traced = trace(CoreEngine.step, core, numbers, state, None, np.int64(0))
    before = traced.arguments[2]
    at_start = [before.key, *compress(jax.tree.leaves(before.params), jax.tree.leaves(drawn))]
    random = following(traced, before, at_start).union(at_start)
    shares_path = random.isdisjoint(jax.tree.leaves(bound.stepped(before.params)))
    return tuple(place in random for place in jax.tree.leaves(before)) if shares_path else None


_steps = jax.custom_batching.custom_vmap(Engine.steps)


@_steps.def_vmap
def _grouped_steps(
    runs: int, mapped: list, engine: SharedPath, numbers: Numbers, state: Carry, noise: None, first: Array, end: Array
) -> tuple[Carry, Any]:
    """Under `vmap`, what is not mapped is computed once."""
    seeds, random = engine.seeds, jax.tree.unflatten(jax.tree.structure(state), engine.random)
    axes = jax.tree.map(lambda differs: 0 if differs else None, random)

    def by_group(leaf: Array, differs: bool = False) -> Array:
        return leaf.reshape(runs // seeds, seeds, *leaf.shape[1:]) if differs else leaf[::seeds]

    def by_run(leaf: Array, differs: bool) -> Array:
        return leaf.reshape(runs, *leaf.shape[2:]) if differs else jnp.repeat(leaf, seeds, 0)

    def one_group(given: tuple[Numbers, Carry]) -> Carry:
        return jax.vmap(lambda now: Engine.steps(engine, given[0], now, None, first, end), (axes,), axes)(given[1])

    groups = jax.tree.map(by_group, numbers), jax.tree.map(by_group, state, random)
    later = jax.vmap(one_group)(groups) if runs > seeds else jax.lax.map(one_group, groups)
    return jax.tree.map(by_run, later, random), mapped[2]
