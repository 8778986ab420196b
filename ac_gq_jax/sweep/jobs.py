"""From cells to the driver's jobs: runs that share an engine and a horizon."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.cells import Cell
from ac_gq_jax.core.engine import Engine, Snapshot
from ac_gq_jax.core.general_settings import MAX_HORIZON
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.core.sampler_choice import make_sampler
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.core.step import run_key
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import by_shapes, cast, tree_bytes
from ac_gq_jax.sweep import devices, programs, shortcuts
from ac_gq_jax.sweep.core_engine import CoreEngine
from ac_gq_jax.sweep.lanes import MAX_ENTRIES
from ac_gq_jax.sweep.record_schedule import late_weights, strata
from ac_gq_jax.sweep.shared_path import shared_path

WORKING_COPIES = 4  # of a state, while a program runs


@dataclass(frozen=True, eq=False)
class Job:
    """Runs that share a program and, unless it is `merged` from others, an MDP and a horizon.

    Attributes:
        engine: what runs them.
        core: the plain core, against which a `tuned` engine is checked.
        tuned: whether the engine may use any shortcut, or any of XLA's options.
        referee: the rule in float64, which solves the errors.
        cells, lanes, names: each run's cell, its numbers, and its (--seed, index).
        stops: the ticks at which to measure. The last is the horizon's.
        late: the weight of each stop but the last in a mean over the second half.
        platform: where it runs.
        parts: the jobs that it was merged from. `engine`, `core`, `referee` and `late` are then the first one's.
    """

    engine: Engine
    core: CoreEngine
    tuned: bool
    referee: BoundRule
    cells: NDArray
    lanes: Numbers
    names: NDArray
    stops: NDArray
    late: NDArray
    platform: str = "cpu"
    parts: tuple["Job", ...] = ()

    def plain(self) -> "Job":
        return replace(self, engine=self.core, tuned=False)

    @cached_property
    def tables(self) -> Engine | programs.Engines:
        """Return what the programs are given: the engine, or all those of its parts."""
        if len(engines := [part.engine for part in _one_for_each_engine(self.parts)]) < 2:
            return self.engine
        return programs.Engines(jax.tree.map(lambda *leaves: np.stack(leaves), *engines))

    @cached_property
    def referee_on_host(self) -> BoundRule:
        return jax.device_put(self.referee, devices.host())

    def core_of(self, name: NDArray) -> CoreEngine:
        """Return the plain core of the run that has this name."""
        return _one_for_each_engine(self.parts)[name[2]].core if self.parts else self.core

    def work(self) -> float:
        return len(self.names) * float(self.stops[-1]) * self.engine.nanoseconds()

    def shapes(self) -> tuple[Any, Snapshot, Any]:
        """Return the shapes of one run's state, of its snapshot, and of a block of its random numbers."""
        return _shapes(self.engine, *jax.tree.map(lambda leaf: leaf[0], (self.lanes, self.names)))

    def run_bytes(self) -> int:
        """Return the memory that one run takes while it runs."""
        state, snapshot, noise = map(tree_bytes, self.shapes())
        own_tables = 0 if self.tables is self.engine else tree_bytes(self.engine)
        return WORKING_COPIES * (state + programs.STOPS * snapshot + noise) + own_tables

    def batch(self, first: int, size: int) -> tuple[Numbers, NDArray]:
        """Return the numbers and names of `size` runs. Spare lanes repeat the last run."""
        runs = np.minimum(first + np.arange(size), len(self.names) - 1)
        return jax.tree.map(lambda leaf: leaf[runs], (self.lanes, self.names))

    def programs(self, mesh: Mesh) -> tuple[Any, Any]:
        return programs.programs(mesh, self.engine.has_long_arrays(), tuned=self.tuned)


def merged(jobs: Sequence[Job]) -> Job:
    """Return one job of several whose engines have one shape. All its runs go on to the last horizon."""
    if len(jobs) == 1:
        return jobs[0]
    places = {id(job.engine): place for place, job in enumerate(_one_for_each_engine(jobs))}
    by_run = [(job.cells, job.lanes, np.insert(job.names, 2, places[id(job.engine)], axis=1)) for job in jobs]
    cells, lanes, names = jax.tree.map(lambda *parts: np.concatenate(parts), *by_run)
    stops = np.unique(np.concatenate([job.stops for job in jobs]))
    return replace(jobs[0], cells=cells, lanes=lanes, names=names, stops=stops, parts=tuple(jobs))


def _one_for_each_engine(jobs: Sequence[Job]) -> list[Job]:
    return list({id(job.engine): job for job in jobs}.values())


@by_shapes
def _shapes(engine: Engine, numbers: Numbers, name: Any) -> tuple[Any, Snapshot, Any]:
    def first(engine: Engine, numbers: Numbers, name: Any) -> tuple[Any, Snapshot, Any]:
        state = programs.start(engine, numbers, name)
        return state, engine.snapshot(numbers, state), engine.noise(run_key(name[0], name[1]), name[0])

    return jax.eval_shape(first, engine, numbers, name)


def make_jobs(cells: Sequence[Cell], first_seeds: Sequence[int]) -> list[Job]:
    """Return the jobs for each cell's seeds, from its first one that is still wanted."""
    groups: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for index, (cell, first) in enumerate(zip(cells, first_seeds, strict=True)):
        key = id(cell.bound), tuple(cell.numbers), *(cell.settings[name] for name in ("horizon", "records"))
        groups[key] += [(index, seed) for seed in range(first, cell.settings["seeds"])]
    engines, jobs = _engines(cells), []
    for runs in filter(None, groups.values()):
        members, seeds = np.array(runs).T
        cell = cells[members[0]]
        bound, settings = cell.bound, cell.settings
        steps, weights = schedule(cell)
        stops = bound.rule.clock.ticks(bound.settings, np.append(steps, float(settings["horizon"])))
        if stops[-1] > MAX_HORIZON:
            raise InputError(f"A run may draw {MAX_HORIZON:.0e} samples. Lower --horizons or the batch sizes.")
        lanes = {name: np.array([cells[i].numbers[name] for i in members]) for name in cell.numbers}
        names = np.column_stack([np.full(len(seeds), settings["seed"]), seeds]).astype(np.uint32)
        fastest, core = engines[id(bound)]
        job = Job(
            shared_path(core, cast(cell.numbers, settings["dtype"]), len(set(seeds))) or fastest,
            core,
            tuned=True,
            referee=shortcuts.referee(bound),
            cells=members,
            lanes=cast(lanes, settings["dtype"]),
            names=names,
            stops=stops.astype(np.int64),
            late=late_weights(weights, settings["horizon"]),
        )
        # Checking a faster program would repeat the rule's prints and other effects.
        jobs.append(job if bound.program.token is None else job.plain())
    return jobs


def schedule(cell: Cell) -> tuple[NDArray, NDArray]:
    """Return the steps at which a cell's errors are solved, and their weights."""
    return strata(cell.settings["horizon"], cell.settings["records"])


def _engines(cells: Sequence[Cell]) -> dict[int, tuple[Engine, CoreEngine]]:
    """Return the fastest engine of each bound rule and its plain one, by its id."""
    distinct = {id(cell.bound): cell for cell in cells}
    samplers = _padded_alike(list(distinct.values()))
    return {key: _both(cell, sampler) for (key, cell), sampler in zip(distinct.items(), samplers, strict=True)}


def _padded_alike(cells: list[Cell]) -> list[Any]:
    """Return each cell's sampler. Those of MDPs of one shape get tables of one size, and so share a program."""
    samplers = [make_sampler(cell.bound, cell.numbers, cell.settings["sampling"]) for cell in cells]
    kinds = [
        (cell.model.mdp.available.shape if one.may_be_padded() else id(one), jax.tree.structure(one))
        for cell, one in zip(cells, samplers, strict=True)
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


def _both(cell: Cell, sampler: Sampler) -> tuple[Engine, CoreEngine]:
    dtype, entries = cell.settings["dtype"], _entries(cell.bound, cell.numbers)
    bound, sampler = replace(cell.bound, shared=cast(cell.bound.shared, dtype)), sampler.cast(dtype)
    core = CoreEngine(
        bound, sampler, entries, all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((bound, sampler)))
    )
    side_by_side = replace(core, runs_last=entries <= MAX_ENTRIES and not sampler.solves())
    return shortcuts.fast_path(bound, sampler) or side_by_side, core


@by_shapes
def _entries(bound: BoundRule, numbers: Numbers) -> int:
    params = bound.param_shapes(numbers)
    return max((leaf.size for leaf in jax.tree.leaves(bound.stepped(params))), default=1)
