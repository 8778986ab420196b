"""A fast program is trusted only once its first steps equal the plain core's, on the user's own rule and MDP."""

import logging
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.core import step
from ac_gq_jax.core.engine import Snapshot
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.errors import ProcessLost, explain
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.jax_tools.runtime import cpu_options, default_options
from ac_gq_jax.store.files import atomically, code_digest
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.core_engine import CoreEngine, carried
from ac_gq_jax.sweep.jobs import Job
from ac_gq_jax.sweep.programs import padded_stops

STOPS = 6  # at which the two are compared, from the start on
FEWEST_TICKS, UPDATES = 20, 300  # past a fast critic's delayed updates; past a block of random numbers
NANOSECONDS = 1e7  # that the checked ticks of one run may take on the fast path
ULPS = 256  # by which the two may differ, in an array's largest entry
NUDGE, SPREAD = 8, 100  # or by SPREAD times what a change of NUDGE ulps in the steps and features does to the core

_outcomes: dict[str, bool] = {}


def agrees_with_core(job: Job, mesh: Mesh, size: int, trusted: set[tuple]) -> bool:
    """Say whether a job's fast program may run. `trusted` holds those that have passed in this sweep."""
    if (
        program := (*(id(one.core) for one in job.parts or [job]), job.engine.group(), mesh, size, *job.lanes)
    ) in trusted:
        return True
    job = _from_busiest_run(job)
    lanes, names = job.batch(0, size)
    (start, advance), lengths = job.programs(mesh), _checked_lengths(job)
    engine = devices.place(job.tables, mesh, split=False)

    def started(ticks: NDArray, names: NDArray) -> tuple:
        given = (engine, *devices.place((lanes, names), mesh, split=True))
        return *given, start(*given), np.int64(0), padded_stops(ticks), np.int64(STOPS)

    def fast(ticks: NDArray, names: NDArray) -> Snapshot:
        return devices.fetch(advance(*started(ticks, names))[1])

    try:
        arguments = started(lengths[0], names)
        name = _name(job, mesh, start.lower(*arguments[:3]).as_text(), advance.lower(*arguments).as_text())
        known = _remembered(name)
        if unknown := not devices.least(known is not None):
            fast(lengths[0], names)
    except ProcessLost:
        raise
    except Exception as error:  # if the cause is not the fast path's, the plain one meets it too
        return _fall_back(f"failed ({explain(error)})")
    if unknown:
        for ticks in lengths:
            known, moved = _compare(job, mesh, ticks, names, partial(fast, ticks))
            if moved or not known:
                break
        else:  # nothing was shown, so nothing is remembered
            return True
        _remember(name, known)
    if not devices.least(bool(known)):
        return _fall_back("differs from it in the first steps")
    trusted.add(program)
    return True


def _from_busiest_run(job: Job) -> Job:
    """Leave out the runs before the first that has the fewest zeros among its numbers: a zero can hide a fault."""
    first = np.sum([values != 0 for values in job.lanes.values()], 0).argmax()
    return replace(job, lanes={name: values[first:] for name, values in job.lanes.items()}, names=job.names[first:])


def _checked_lengths(job: Job) -> list[NDArray]:
    """Return the ticks at which to compare, and those of longer checks for a run that has not moved by then."""
    bound = job.core.bound
    affordable = NANOSECONDS / job.engine.nanoseconds()
    first = max(min(float(bound.rule.clock.ticks(bound.settings, float(UPDATES))), affordable), FEWEST_TICKS)
    lasts = np.unique(np.minimum(np.geomspace(first, max(first, affordable), 3).round(), job.stops[-1]))
    return [np.append(0, np.geomspace(1, last, STOPS - 1).round()).astype(np.int64) for last in lasts]


def _compare(
    job: Job, mesh: Mesh, ticks: NDArray, names: NDArray, fast: Callable[[NDArray], Snapshot]
) -> tuple[bool, bool]:
    """Say whether a batch's first and last runs equal the core's, and whether they moved at all."""
    lanes, snapshots = job.batch(0, len(names))[0], fast(names)
    places = sorted({0, min(len(names), len(job.names)) - 1})

    def plain(place: int, names: NDArray, nudge: float = 0) -> Snapshot:
        numbers = {name: values[place] for name, values in lanes.items()}
        numbers |= {name: numbers[name] * (1 + nudge * np.finfo(numbers[name].dtype).eps) for name in ("alpha", "beta")}
        core = job.core_of(names[place])
        shared = core.bound.shared
        shared = shared._replace(features=shared.features * (1 + nudge * np.finfo(shared.features.dtype).eps))
        core = replace(core, bound=replace(core.bound, shared=shared))
        with jax.default_device(device := mesh.local_devices[0]):
            return jax.device_get(_plain_program(device.platform)(core, numbers, names[place], ticks))

    def same(place: int, names: NDArray, snapshots: Snapshot, expected: Snapshot) -> bool:
        found = jax.tree.map(lambda leaf: leaf[place, :STOPS], snapshots)
        return _close(found, expected, expected) or _close(found, expected, plain(place, names, NUDGE))

    expected = {place: plain(place, names) for place in places}
    agrees = bool(devices.least(all(same(place, names, snapshots, expected[place]) for place in places)))
    if not agrees and (job.core.bound.rule.policy or job.core.bound.rule.sampler):
        # Where the samples follow the params, rounding now and then tips one draw. It will not on other seeds too.
        snapshots = fast(names := names + (np.arange(names.shape[1]) == 0))
        agrees = bool(devices.least(all(same(place, names, snapshots, plain(place, names)) for place in places)))
    views = jax.tree.leaves([one.view for one in expected.values()])
    return agrees, bool(devices.least(any((leaf[1:] != leaf[:1]).any() for leaf in views)))


def _close(found: Snapshot, expected: Snapshot, nudged: Snapshot) -> bool:
    """Each array is by stop. Rounding may also decide whether an update ends on the sphere."""
    if jax.tree.map(np.shape, found) != jax.tree.map(np.shape, expected):
        return False
    counts = np.abs(found.projected - expected.projected) <= 2 + expected.projected / 4
    views = jax.tree.map(_within_rounding, *((one.view, one.faulty) for one in (found, expected, nudged)))
    return bool(counts.all()) and all(jax.tree.leaves(views))


@np.errstate(all="ignore")
def _within_rounding(found: NDArray, expected: NDArray, nudged: NDArray) -> bool:
    ulp = np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    found, expected, nudged = (one.reshape(STOPS, -1).astype(float) for one in (found, expected, nudged))

    def largest_so_far(values: NDArray) -> NDArray:
        return np.maximum.accumulate(np.abs(values).max(1, where=np.isfinite(values), initial=0))[:, None]

    allowed = ULPS * ulp * largest_so_far(expected) + SPREAD * largest_so_far(nudged - expected)
    # Once a run has overflowed, the order of its operations decides between infinity and NaN.
    overflowed = np.isnan(expected).any(1, keepdims=True) & ~np.isfinite(found).all(1, keepdims=True)
    return bool(((found == expected) | (np.abs(found - expected) <= allowed) | overflowed).all())


@cache
def _plain_program(kind: str) -> Callable:
    brief = {"xla_backend_optimization_level": 1}  # it runs for far less time than it compiles
    return jax.jit(_plain_snapshots, compiler_options=default_options() | brief if kind == "cpu" else None)


def _plain_snapshots(core: CoreEngine, numbers: Numbers, name: Array, ticks: Array) -> Snapshot:
    advance = partial(step.advance, core.bound, core.sampler)

    def to_stop(state: step.State, tick: Array) -> tuple[step.State, Snapshot]:
        state = jax.lax.while_loop(lambda now: now.tick < tick, advance, state)
        return state, core.snapshot(numbers, carried(state))

    first = step.init(core.bound, core.sampler, numbers, step.run_key(name[0], name[1]))
    return jax.lax.scan(to_stop, first, ticks)[1]


def _name(job: Job, mesh: Mesh, *programs: str) -> str:
    """Return a name for the programs, for the tables that they read, and for what compiles and runs them."""
    options: list[Any] = [cpu_options(brief=True), cpu_options(long_arrays=job.engine.has_long_arrays())]
    machine = [os.environ.get("XLA_FLAGS"), platform.node(), mesh.local_devices[0].device_kind]
    plain = [code_digest(), job.core.bound.program.code, job.core.bound.program.static]
    return digest(*programs, fingerprint(job.tables), repr([options, machine, plain]))


def _file(name: str) -> Path | None:
    folder = jax.config.values["jax_compilation_cache_dir"]
    return Path(folder, f"{name}-checked") if folder and Path(folder).is_dir() else None


def _remembered(name: str) -> bool | None:
    if name not in _outcomes and (file := _file(name)):
        with suppress(OSError):
            _outcomes[name] = file.read_text() == "agrees"
    return _outcomes.get(name)


def _remember(name: str, agrees: bool) -> None:
    _outcomes[name] = agrees
    if file := _file(name):
        with suppress(OSError), atomically(file) as temporary:  # a cache may be read-only
            temporary.write_text("agrees" if agrees else "differs")


def _fall_back(why: str) -> bool:
    logging.getLogger("ac_gq_jax").warning("The plain core runs this, more slowly: its faster form %s.", why)
    return False
