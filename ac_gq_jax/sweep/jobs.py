"""From cells to the driver's jobs: runs that share an engine and a horizon."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.engine import Engine, Numbers
from ac_gq_jax.core.general_settings import MAX_HORIZON
from ac_gq_jax.core.samplers import make_law, make_sampler
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import by_shapes, cast
from ac_gq_jax.sweep.driver import Job
from ac_gq_jax.sweep.plan import Cell
from ac_gq_jax.sweep.record_schedule import strata
from ac_gq_jax.sweep.vectorised import Mean, NoDraws, Plain


class Work(NamedTuple):
    """A job, with the cell and the seed of each of its runs."""

    job: Job
    cells: NDArray
    seeds: NDArray


def make_jobs(cells: Sequence[Cell], first_seeds: Sequence[int]) -> list[Work]:
    """Return the jobs for each cell's seeds, from its first one that is still wanted."""
    groups: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for index, (cell, first) in enumerate(zip(cells, first_seeds, strict=True)):
        key = id(cell.bound), tuple(cell.numbers), cell.settings["horizon"], cell.settings["records"]
        groups[key] += [(index, seed) for seed in range(first, cell.settings["seeds"])]
    engines, works = make_engines(cells), []
    for runs in filter(None, groups.values()):
        members, seeds = np.array(runs).T
        cell = cells[members[0]]
        horizon, settings = cell.settings["horizon"], cell.settings
        stops = cell.bound.rule._hooks.clock.ticks(cell.bound.settings, np.append(schedule(cell)[0], float(horizon)))
        if stops[-1] > MAX_HORIZON:
            raise InputError(f"A run may draw {MAX_HORIZON:.0e} samples. Lower --horizons or the batch sizes.")
        lanes = cast(
            {name: np.array([cells[i].numbers[name] for i in members]) for name in cell.numbers}, settings["dtype"]
        )
        names = np.column_stack([np.full(len(seeds), settings["seed"]), seeds]).astype(np.uint32)
        works.append(
            Work(
                Job(engines[id(cell.bound)], cell.bound.referee(), lanes, names, stops.astype(np.int64)), members, seeds
            )
        )
    return works


def error_names(cell: Cell) -> list[str]:
    """Return the names of a rule's errors."""

    def first(bound: BoundRule, numbers: Numbers) -> dict[str, Any]:
        task = bound.task(numbers)
        return bound.errors(task, bound.view(task, bound.start(task, jax.random.key(0))))

    return list(jax.eval_shape(first, cell.bound, cell.numbers))


def schedule(cell: Cell) -> tuple[NDArray, NDArray]:
    """Return the steps at which a cell's errors are solved, and their weights."""
    return strata(cell.settings["horizon"], cell.settings["records"])


def make_engines(cells: Sequence[Cell]) -> dict[int, Engine]:
    """Return the engine of each bound rule, by its id."""
    distinct = {id(cell.bound): cell for cell in cells}
    tables = _padded_alike(list(distinct.values()))
    return {key: _engine(cell, table) for (key, cell), table in zip(distinct.items(), tables, strict=True)}


def _padded_alike(cells: list[Cell]) -> list[Any]:
    """Return each cell's sampler. Those of MDPs of one shape get tables of one size, and so share a program.

    No draw reaches the repeated last entries.
    """
    samplers = [_sampler(cell) for cell in cells]
    kinds = [
        (cell.model.mdp.available.shape, jax.tree.structure(one)) for cell, one in zip(cells, samplers, strict=True)
    ]
    largest: dict[Any, list] = {}
    for kind, sampler in zip(kinds, samplers, strict=True):
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(sampler)]
        largest[kind] = list(map(np.maximum, largest.get(kind, shapes), shapes))

    def pad(leaf: Any, shape: NDArray) -> Any:
        missing = [(0, want - have) for want, have in zip(shape, np.shape(leaf), strict=True)]
        return np.pad(leaf, missing, mode="edge") if np.any(missing) else leaf

    return [
        jax.tree.unflatten(kind[1], map(pad, jax.tree.leaves(sampler), largest[kind]))
        for kind, sampler in zip(kinds, samplers, strict=True)
    ]


def _sampler(cell: Cell) -> Any:
    hooks, sampling = cell.bound.rule._hooks, cell.settings["sampling"]
    if sampling != "mean":
        return make_sampler(cell.bound, cell.numbers, sampling)
    own = make_sampler(cell.bound, cell.numbers, "iid") if hooks.sampler else None
    return NoDraws(own, bool(own or cell.bound.rule.policy))


def _engine(cell: Cell, sampler: Any) -> Engine:
    dtype, hooks = cell.settings["dtype"], cell.bound.rule._hooks
    bound = replace(cell.bound, shared=cast(cell.bound.shared, dtype))
    traits = _entries(cell.bound, cell.numbers), all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(bound))
    if isinstance(sampler, NoDraws):
        law: Any = None if hooks.mean else cast(make_law(cell.bound, cell.numbers, "iid"), dtype)
        return Mean(bound, cast(sampler, dtype), *traits, law)
    sampler = sampler.cast(dtype)
    return hooks.engine(bound, sampler) if hooks.engine else Plain(bound, sampler, *traits)


@by_shapes
def _entries(bound: BoundRule, numbers: Numbers) -> int:
    params = bound.param_shapes(numbers)
    return max((leaf.size for leaf in jax.tree.leaves(bound.stepped(params))), default=1)
