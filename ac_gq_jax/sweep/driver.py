"""The host loop: it cuts a sweep into batches and calls, shows progress, and can stop and go on."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.engine import Engine
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import tree_bytes
from ac_gq_jax.jax_tools.runtime import exact_mode
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.mdp.memory import free_memory
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.sweep import devices, programs
from ac_gq_jax.sweep.jobs import Job
from ac_gq_jax.sweep.measure import measure
from ac_gq_jax.sweep.progress import Progress
from ac_gq_jax.sweep.rounding import nudged, set_apart
from ac_gq_jax.sweep.self_check import agrees_with_core

CALL_SECONDS = 1.0  # between two looks at the clock, the progress bar and Ctrl-C
FIRST_STRIDE = 64  # ticks
MEASURED_TOGETHER = 16  # calls, so that the referee's batches are full

Arrays = dict[str, NDArray]


class Site(NamedTuple):
    """Where a job's batches run and report.

    `engine` is on the devices and `referee` on the host. `tick_work` weighs a tick on the bar.
    """

    mesh: Mesh
    engine: Engine
    referee: BoundRule
    checkpoints: Checkpoints
    bar: Progress
    tick_work: float


def run_jobs(jobs: Sequence[Job], checkpoints: Checkpoints, title: str) -> Iterator[Arrays]:
    """Yield, for each job, what `measure` returns: by run and stop, or by run for the outcome."""
    with exact_mode():  # first, so that a job too large is refused before any work
        layouts = list(map(_layout, jobs))
    trusted: set[tuple] = set()
    with Progress(sum(job.work() for job in jobs), checkpoints.title() or title) as bar:
        for number, (job, (mesh, size)) in enumerate(zip(jobs, layouts, strict=True)):
            with exact_mode(), jax.default_matmul_precision("highest"):
                tick_work = job.engine.nanoseconds()
                if job.tuned and not agrees_with_core(job, mesh, size, trusted):
                    mesh, size = _layout(job := job.plain())
                engine = devices.place(job.engine, mesh, split=False)
                referee = jax.device_put(job.referee, devices.host())
                site = Site(mesh, engine, referee, checkpoints, bar, tick_work)
                parts, stride = [], FIRST_STRIDE
                for first in range(0, len(job.names), size):
                    key = f"{number}-{first}-{size}" if job.tuned else f"{number}-{first}-{size}-plain"
                    part, stride = _run_batch(job, site, first, size, key, stride)
                    parts.append(part)
            yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _layout(job: Job) -> tuple[Mesh, int]:
    return (mesh := mesh_for(job)), batch_size(job, mesh)


def mesh_for(job: Job) -> Mesh:
    """Return no more devices than there are runs, and no more cores than there is memory for a run on each."""
    dtype, runs = job.lanes["alpha"].dtype, len(job.names)
    mesh = devices.devices_for(dtype, runs)
    if mesh.local_devices[0].platform != "cpu":
        return mesh
    needed = job.run_bytes() + tree_bytes(job.engine)
    require_memory(needed, "One run of this sweep")
    return devices.devices_for(dtype, min(runs, max(devices.least(free_memory()[0] // needed), 1)))


def batch_size(job: Job, mesh: Mesh) -> int:
    """Return how many runs go at once, over all devices: few on a core, and all that fit on an accelerator."""
    each, share, device = job.run_bytes(), math.ceil(len(job.names) / mesh.size), mesh.local_devices[0]
    if device.platform == "cpu":
        room = devices.least(free_memory()[0] // len(mesh.local_devices)) - tree_bytes(job.engine)
        costs = {lanes: cost for lanes, cost in job.engine.cpu_batches().items() if lanes == 1 or lanes * each <= room}
        lanes = min(costs, key=lambda lanes: math.ceil(share / lanes) * lanes * costs[lanes])
    else:
        fit = ((device.memory_stats() or {}).get("bytes_limit", 2**32) // 2 - tree_bytes(job.engine)) // each
        if fit < 1:
            raise InputError(f"One run needs {each / 1e9:.1f} GB, too much for {device.device_kind}. Lower --widths.")
        lanes = math.ceil(share / math.ceil(share / fit))
    return lanes * mesh.size


def _run_batch(job: Job, site: Site, first: int, size: int, key: str, stride: int) -> tuple[Arrays, int]:
    """Take a batch from its start, or its checkpoint, to the horizon. `stride` is the ticks in one call, and adapts."""
    mesh, engine, referee, checkpoints, bar, tick_work = site
    real, (start, advance) = min(size, len(job.names) - first), job.programs(mesh)
    measured = partial(measure, referee, job.batch(first, real)[0])

    saved = checkpoints.load(key)
    tick = int(saved.pop("tick", 0))
    if devices.agree(tick) != (tick,):
        raise InputError("The processes see different checkpoints. Put --out in a folder that they all share.")
    bar.update(tick * real * tick_work)
    if tick == job.stops[-1]:
        return saved, stride

    arguments = (engine, *devices.place(job.batch(first, size), mesh, split=True))
    state = start(*arguments)
    if saved:
        leaves, structure = jax.tree.flatten(state)
        state = jax.tree.unflatten(structure, [saved.pop(f"state{i}") for i in range(len(leaves))])
        state = devices.place(state, mesh, split=True)
    pieces = [saved] if saved else []
    waiting: list[Any] = []  # snapshots that are not yet measured
    done = next(iter(saved.values())).shape[1] if saved else 0  # records so far
    while True:
        wanted = job.stops[done : done + programs.STOPS]
        end = min(int(wanted[-1]), tick + stride)
        recorded = int(np.searchsorted(wanted, end, side="right"))
        stops, count = np.minimum(programs.padded_stops(wanted), end), np.int64(min(recorded + 1, len(wanted)))
        began = time.monotonic()
        state, snapshots = advance(*arguments, state, np.int64(tick), stops, count)
        snapshots = jax.tree.map(lambda leaf, n=recorded: leaf[:real, :n], devices.fetch(snapshots))
        if first == tick == 0:
            bar.unpause()  # any compilation says nothing of the time left
        stride, due = devices.agree(_next_stride(stride, end - tick, time.monotonic() - began), checkpoints.due())
        bar.update(max(min((end - tick) * real * tick_work, bar.total - bar.n), 0))
        tick, done = end, done + recorded
        if recorded:
            waiting.append(snapshots)
        if done == len(job.stops):
            last = jax.tree.map(lambda leaf: leaf[:, -1:], snapshots)
            waiting.append(last._replace(view=nudged(last.view, job.lanes["alpha"].dtype)))
        if waiting and (due or done == len(job.stops) or len(waiting) >= MEASURED_TOGETHER):
            pieces.append(measured(_join(waiting).view))
            waiting = []
        if done == len(job.stops):
            break
        if due:
            held = {f"state{i}": leaf for i, leaf in enumerate(jax.tree.leaves(devices.fetch(state)))}
            checkpoints.save(key, _join(pieces) | held | {"tick": np.array(tick)}, now=True)

    counts = {"count.projected": last.projected} | ({} if last.faulty is None else {"count.faulty": last.faulty})
    outcome = measured(last.view, final=True) | counts
    result = set_apart(_join(pieces)) | {name: values[:, 0] for name, values in outcome.items()}
    checkpoints.save(key, result | {"tick": np.array(tick)}, now=bool(due))
    return result, stride


def _next_stride(stride: int, ticks: int, seconds: float) -> int:
    """Aim at CALL_SECONDS. The floor keeps a call's fixed costs from shrinking the calls to nothing."""
    aimed = int(ticks * CALL_SECONDS / (seconds + 1e-6))
    return max(min(aimed, 8 * stride), stride // 2, FIRST_STRIDE)


def _join(pieces: list[Any]) -> Any:
    """Join pytrees that are stacked by run and by record, along the records."""
    return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *pieces) if pieces else {}
