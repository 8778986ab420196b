"""Where a sweep runs, which of its jobs go together, and how many runs go at once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import shapes_of, tree_bytes
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.mdp.memory import free_memory
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.core_engine import CoreEngine
from ac_gq_jax.sweep.jobs import WORKING_COPIES, Job, merged
from ac_gq_jax.sweep.programs import STOPS
from ac_gq_jax.sweep.recorder import MEASURED_TOGETHER

# Estimates, not measurements: what an accelerator pays to launch a tick's kernels, and how many cores it is worth.
LAUNCH_NANOSECONDS, CORES_AN_ACCELERATOR = 50_000, 100
MOST_STACKED_BYTES = 2**20  # each run holds a copy of its MDP's tables, if a batch has several


def choose_platform(sweeps: Sequence[Sequence[Job]], asked: str) -> str:
    """Return the platform on which some sweeps' jobs should take least time, unless one is asked for."""
    accelerator, jobs = devices.accelerator(), [job for sweep in sweeps for job in sweep]
    if asked not in ("auto", "cpu", accelerator):
        raise InputError(f"JAX sees no {asked}. Install its build for one, or leave out --device.")
    if accelerator == "tpu" and any(job.lanes["alpha"].dtype == np.float64 for job in jobs):
        if asked == "tpu":
            raise InputError("A TPU has no float64. Pass --dtype float32, or leave out --device.")
        return "cpu"
    if asked != "auto":
        return asked
    if accelerator is None:
        return "cpu"

    def nanoseconds(platform: str) -> float:
        return sum(_nanoseconds(together) for sweep in sweeps for together in groups(placed(sweep, platform)))

    return min(("cpu", accelerator), key=nanoseconds)


def placed(jobs: Sequence[Job], platform: str) -> list[Job]:
    """Return the jobs for a platform. The core's faster forms are made for a CPU, whose time grows with the runs."""
    if platform == "cpu":
        return list(jobs)
    engines = [job.core if isinstance(job.engine, CoreEngine) else job.engine for job in jobs]
    return [replace(job, engine=engine, platform=platform) for job, engine in zip(jobs, engines, strict=True)]


def _nanoseconds(together: Sequence[Job]) -> float:
    first, runs = together[0], sum(len(job.names) for job in together)
    share = math.ceil(runs / devices.devices_for(first.platform).size) * first.engine.nanoseconds()
    tick = share if first.platform == "cpu" else LAUNCH_NANOSECONDS + share / CORES_AN_ACCELERATOR
    return tick * max(float(job.stops[-1]) for job in together)


def groups(jobs: Sequence[Job]) -> list[list[Job]]:
    """Return the jobs that go together. On an accelerator, a shorter one joins a longer one if that saves time."""
    by_shape: dict[Any, list[Job]] = defaultdict(list)
    for job in jobs:
        by_shape[_shape(job)].append(job)
    found: list[list[Job]] = []
    for same_shape in by_shape.values():
        longest, *others = sorted(same_shape, key=lambda job: -job.stops[-1])
        found.append([longest])
        for job in others:
            if _nanoseconds([*found[-1], job]) < _nanoseconds(found[-1]) + _nanoseconds([job]):
                found[-1].append(job)
            else:
                found.append([job])
    return found


def _shape(job: Job) -> Any:
    """A rule that prints or calls back is not tuned, and must not run past its horizon."""
    if job.platform == "cpu" or not job.tuned:
        return id(job)
    leaves, structure = jax.tree.flatten(shapes_of(job.engine))
    return structure, *leaves, *job.lanes, id(job.engine) if tree_bytes(job.engine) > MOST_STACKED_BYTES else None


def bundles(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs that the driver runs."""
    return list(map(merged, groups(jobs)))


def mesh_for(job: Job) -> Mesh:
    """Return no more devices than there are runs, and no more than the host has memory for a run on each."""
    needed = job.engine.group() * _host_bytes(job) + tree_bytes(job.tables)
    require_memory(needed, "One run of this sweep")
    fit = max(devices.least(free_memory()[0] // needed), 1)
    return devices.devices_for(job.platform, min(len(job.names) // job.engine.group(), fit))


def batch_size(job: Job, mesh: Mesh) -> int:
    """Return how many runs go at once, over all devices: few on a core, and all that fit on an accelerator."""
    share, tables = math.ceil(len(job.names) / mesh.size), tree_bytes(job.tables)
    fit = (devices.least(free_memory()[0] // len(mesh.local_devices)) - tables) // _host_bytes(job)
    if job.platform == "cpu":
        most = max(fit, job.engine.group())
        costs = {lanes: cost for lanes, cost in job.engine.cpu_batches().items() if lanes <= most}
        return min(costs, key=lambda lanes: math.ceil(share / lanes) * lanes * costs[lanes]) * mesh.size
    device, each = mesh.local_devices[0], job.run_bytes()
    if (room := (device.memory_stats() or {}).get("bytes_limit", 2**32) // 2 - tables) < each:
        raise InputError(
            f"One run needs {each / 1e9:.1f} GB, too much for {device.device_kind}. Lower --widths, or use the CPU."
        )
    return math.ceil(share / math.ceil(share / min(max(fit, 1), room // each))) * mesh.size


def _host_bytes(job: Job) -> int:
    """Return what one run takes of the host. From an accelerator come its records, and its state for a checkpoint."""
    if job.platform == "cpu":
        return job.run_bytes()
    state, snapshot, _ = map(tree_bytes, job.shapes())
    waiting = min(MEASURED_TOGETHER * STOPS, max(len(part.stops) for part in job.parts or [job]))
    return 2 * state + (STOPS + WORKING_COPIES * waiting) * snapshot
