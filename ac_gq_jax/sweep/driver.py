"""The host loop: it cuts a sweep into batches and calls, shows progress, and can stop and go on."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import exact_mode
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.sweep import devices, programs
from ac_gq_jax.sweep.jobs import Job
from ac_gq_jax.sweep.placement import batch_size, bundles, mesh_for
from ac_gq_jax.sweep.progress import Progress
from ac_gq_jax.sweep.recorder import Arrays, Recorder
from ac_gq_jax.sweep.self_check import agrees_with_core

CALL_SECONDS = 1.0  # between two looks at the clock, the progress bar and Ctrl-C
FIRST_STRIDE = 64  # ticks


class Site(NamedTuple):
    """Where a job's batches run and report. `tables` are on the devices, and `tick_work` weighs a tick on the bar."""

    mesh: Mesh
    tables: Any
    checkpoints: Checkpoints
    bar: Progress
    tick_work: float


def run_jobs(jobs: Sequence[Job], checkpoints: Checkpoints, title: str) -> Iterator[Arrays]:
    """Yield, for each job, what `measure` returns: by run and stop, or by run for the outcome."""
    finished, done = _run_bundles(jobs, checkpoints, title), dict[Job, Arrays]()
    for job in jobs:
        while job not in done:
            done |= next(finished)
        yield done.pop(job)
    next(finished, None)  # which closes the bar


def _run_bundles(jobs: Sequence[Job], checkpoints: Checkpoints, title: str) -> Iterator[dict[Job, Arrays]]:
    with exact_mode():  # first, so that a job too large is refused before any work
        together = bundles(jobs)
        layouts = list(map(_layout, together))
    trusted: set[tuple] = set()
    with Progress(sum(job.work() for job in together), checkpoints.title() or title) as bar:

        def run(job: Job, name: str, mesh: Mesh, size: int, tick_work: float) -> list[Arrays]:
            if job.tuned and not agrees_with_core(job, mesh, size, trusted):
                plain = [part.plain() for part in job.parts or [job]]
                return [run(one, f"{name}-plain{i}", *_layout(one), tick_work)[0] for i, one in enumerate(plain)]
            tables = devices.place(job.tables, mesh, split=False)
            return _run_job(job, Site(mesh, tables, checkpoints, bar, tick_work), size, name)

        for number, (job, layout) in enumerate(zip(together, layouts, strict=True)):
            with exact_mode(), jax.default_matmul_precision("highest"):
                results = run(job, str(number), *layout, job.engine.nanoseconds())
            yield dict(zip(job.parts or [job], results, strict=True))


def _layout(job: Job) -> tuple[Mesh, int]:
    return (mesh := mesh_for(job)), batch_size(job, mesh)


def _run_job(job: Job, site: Site, size: int, name: str) -> list[Arrays]:
    """Return the arrays of each of a job's parts."""
    pieces, stride = defaultdict(list), FIRST_STRIDE
    for first in range(0, len(job.names), size):
        recorders, stride = _run_batch(job, site, first, size, f"{name}-{first}-{size}", stride)
        for part, recorder in recorders.items():
            pieces[part].append(recorder.arrays())
    return [jax.tree.map(lambda *batches: np.concatenate(batches), *some) for some in pieces.values()]


def _recorders(job: Job, first: int, size: int, saved: Arrays) -> dict[int, Recorder]:
    """Return one for each part that has runs in this batch."""
    found, start = {}, 0
    for number, part in enumerate(job.parts or [job]):
        low, high = max(start, first), min(start + len(part.names), first + size)
        if low < high:
            own = {name.partition(".")[2]: one for name, one in saved.items() if name.startswith(f"{number}.")}
            found[number] = Recorder(part, low - start, slice(low - first, high - first), own)
        start += len(part.names)
    return found


def _run_batch(job: Job, site: Site, first: int, size: int, key: str, stride: int) -> tuple[dict[int, Recorder], int]:
    """Take a batch from its start, or its checkpoint, to the horizon. `stride` is the ticks in one call, and adapts."""
    mesh, tables, checkpoints, bar, tick_work = site
    real, (start, advance) = min(size, len(job.names) - first), job.programs(mesh)

    saved = checkpoints.load(key)
    tick, recorders = int(saved.get("tick", 0)), _recorders(job, first, size, saved)
    if devices.agree(tick) != (tick,):
        raise InputError("The processes see different checkpoints. Put --out in a folder that they all share.")
    bar.update(tick * real * tick_work)
    own_stops = np.unique(np.concatenate([one.job.stops for one in recorders.values()]))
    ahead = own_stops[own_stops > tick] if saved else own_stops
    if not len(ahead):
        return recorders, stride

    arguments = (tables, *devices.place(job.batch(first, size), mesh, split=True))
    state = start(*arguments)
    if saved:
        leaves, structure = jax.tree.flatten(state)
        state = jax.tree.unflatten(structure, [saved[f"state{i}"] for i in range(len(leaves))])
        state = devices.place(state, mesh, split=True)
    while len(ahead):
        wanted = ahead[: programs.STOPS]
        end = min(int(wanted[-1]), tick + stride)
        recorded = int(np.searchsorted(wanted, end, side="right"))
        stops, count = np.minimum(programs.padded_stops(wanted), end), np.int64(min(recorded + 1, len(wanted)))
        began = time.monotonic()
        state, snapshots = advance(*arguments, state, np.int64(tick), stops, count)
        snapshots = devices.fetch(snapshots)
        if first == tick == 0:
            bar.unpause()  # any compilation says nothing of the time left
        stride, due = devices.agree(_next_stride(stride, end - tick, time.monotonic() - began), checkpoints.due())
        bar.update(max(min((end - tick) * real * tick_work, bar.total - bar.n), 0))
        tick, ahead = end, ahead[recorded:]
        for recorder in recorders.values():
            recorder.add(wanted[:recorded], snapshots)
        if due or not len(ahead):
            held = jax.tree.leaves(devices.fetch(state)) if len(ahead) else []
            arrays = {f"{part}.{name}": one for part, each in recorders.items() for name, one in each.arrays().items()}
            arrays |= {f"state{i}": leaf for i, leaf in enumerate(held)} | {"tick": np.array(tick)}
            checkpoints.save(key, arrays, now=bool(due))
    return recorders, stride


def _next_stride(stride: int, ticks: int, seconds: float) -> int:
    """Aim at CALL_SECONDS. The floor keeps a call's fixed costs from shrinking the calls to nothing."""
    aimed = int(ticks * CALL_SECONDS / (seconds + 1e-6))
    return max(min(aimed, 8 * stride), stride // 2, FIRST_STRIDE)
