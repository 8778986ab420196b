"""The host loop: it cuts a sweep into batches and calls, shows progress, and can stop and go on."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.engine import Engine, Numbers, Snapshot
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import by_shapes
from ac_gq_jax.jax_tools.runtime import exact_mode
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.mdp.memory import free_memory
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.sweep import devices, programs
from ac_gq_jax.sweep.measure import measure
from ac_gq_jax.sweep.progress import Progress

CALL_SECONDS = 1.0  # between two looks at the clock, the progress bar and Ctrl-C
FIRST_STRIDE = 64  # ticks
MEASURED_TOGETHER = 16  # calls, so that the referee's batches are full
WORKING_COPIES = 4  # of a state, while a program runs

Arrays = dict[str, NDArray]


@dataclass(frozen=True)
class Job:
    """Runs that share a program and a horizon.

    Attributes:
        referee: the rule in float64, which solves the errors.
        lanes, names: one entry for each run. A name is (--seed, the seed's index).
        stops: the ticks at which to measure. The last is the horizon's.
    """

    engine: Engine
    referee: BoundRule
    lanes: Numbers
    names: NDArray
    stops: NDArray

    def work(self) -> float:
        return len(self.names) * float(self.stops[-1]) * self.engine.nanoseconds()

    def shapes(self) -> tuple[Any, Snapshot, Any]:
        """Return the shapes of one run's state, of its snapshot, and of a block of its random numbers."""
        return _shapes(self.engine, *jax.tree.map(lambda leaf: leaf[0], (self.lanes, self.names)))

    def run_bytes(self) -> int:
        """Return the memory that one run takes while it runs."""
        state, snapshot, noise = map(_bytes, self.shapes())
        return WORKING_COPIES * (state + programs.STOPS * snapshot + noise)


@by_shapes
def _shapes(engine: Engine, numbers: Numbers, name: Any) -> tuple[Any, Snapshot, Any]:
    def first(engine: Engine, numbers: Numbers, name: Any) -> tuple[Any, Snapshot, Any]:
        state = programs.start(engine, numbers, name)
        return state, engine.snapshot(numbers, state), engine.noise(programs.run_key(name, 0), name[0])

    return jax.eval_shape(first, engine, numbers, name)


def run_jobs(jobs: Sequence[Job], checkpoints: Checkpoints, title: str) -> Iterator[Arrays]:
    """Yield, for each job, what `measure` returns: by run and stop, or by run for the outcome."""
    with exact_mode():  # first, so that a job too large is refused before any work
        meshes = list(map(mesh_for, jobs))
        sizes = list(map(batch_size, jobs, meshes))
    with Progress(sum(job.work() for job in jobs), checkpoints.title() or title) as bar:
        for number, (job, mesh, size) in enumerate(zip(jobs, meshes, sizes, strict=True)):
            with exact_mode(), jax.default_matmul_precision("highest"):
                runner = _Runner(job, mesh, checkpoints, bar)
                parts = [
                    runner.run(first, size, f"{number}-{first}-{size}") for first in range(0, len(job.names), size)
                ]
            yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def mesh_for(job: Job) -> Mesh:
    """Return no more devices than there are runs, and no more cores than there is memory for a run on each."""
    dtype, runs = job.lanes["alpha"].dtype, len(job.names)
    mesh = devices.devices_for(dtype, runs)
    if mesh.local_devices[0].platform != "cpu":
        return mesh
    needed = job.run_bytes() + _bytes(job.engine)
    require_memory(needed, "One run of this sweep")
    return devices.devices_for(dtype, min(runs, max(devices.least(free_memory()[0] // needed), 1)))


def batch_size(job: Job, mesh: Mesh) -> int:
    """Return how many runs go at once, over all devices: few on a core, and all that fit on an accelerator."""
    each, share, device = job.run_bytes(), math.ceil(len(job.names) / mesh.size), mesh.local_devices[0]
    if device.platform == "cpu":
        room = devices.least(free_memory()[0] // len(mesh.local_devices)) - _bytes(job.engine)
        costs = {lanes: cost for lanes, cost in job.engine.cpu_batches().items() if lanes == 1 or lanes * each <= room}
        lanes = min(costs, key=lambda lanes: math.ceil(share / lanes) * lanes * costs[lanes])
    else:
        fit = ((device.memory_stats() or {}).get("bytes_limit", 2**32) // 2 - _bytes(job.engine)) // each
        if fit < 1:
            raise InputError(f"One run needs {each / 1e9:.1f} GB, too much for {device.device_kind}. Lower --widths.")
        lanes = math.ceil(share / math.ceil(share / fit))
    return lanes * mesh.size


class _Runner:
    """Takes one job's batches from their start, or their checkpoint, to the horizon."""

    def __init__(self, job: Job, mesh: Mesh, checkpoints: Checkpoints, bar: Progress) -> None:
        self.job, self.mesh, self.checkpoints, self.bar = job, mesh, checkpoints, bar
        self.engine = devices.place(job.engine, mesh, split=False)
        self.referee = jax.device_put(job.referee, devices.host())
        self.stride = FIRST_STRIDE  # ticks in one call
        self.start, self.advance = programs.programs(mesh, job.engine.has_long_arrays())

    def run(self, first: int, size: int, key: str) -> Arrays:
        job, real = self.job, min(size, len(self.job.names) - first)
        runs = np.minimum(first + np.arange(size), len(job.names) - 1)  # spare lanes repeat the last run
        lanes, names = jax.tree.map(lambda leaf: leaf[runs], (job.lanes, job.names))
        real_lanes = jax.tree.map(lambda leaf: leaf[:real], lanes)
        work = real * job.engine.nanoseconds()

        saved = self.checkpoints.load(key)
        tick = int(saved.pop("tick", 0))
        if devices.agree(tick) != (tick,):
            raise InputError("The processes see different checkpoints. Put --out in a folder that they all share.")
        self.bar.update(tick * work)
        if tick == job.stops[-1]:
            return saved

        arguments = (self.engine, *devices.place((lanes, names), self.mesh, split=True))
        state = self.start(*arguments)
        if saved:
            leaves, structure = jax.tree.flatten(state)
            state = jax.tree.unflatten(structure, [saved.pop(f"state{i}") for i in range(len(leaves))])
            state = devices.place(state, self.mesh, split=True)
        pieces = [saved] if saved else []
        waiting: list[Any] = []  # snapshots that are not yet measured
        done = next(iter(saved.values())).shape[1] if saved else 0  # records so far
        while True:
            wanted = job.stops[done : done + programs.STOPS]
            end = min(int(wanted[-1]), tick + self.stride)
            recorded = int(np.searchsorted(wanted, end, side="right"))
            stops = np.minimum(np.pad(wanted, (0, programs.STOPS - len(wanted)), mode="edge"), end)
            began = time.monotonic()
            state, snapshots = self.advance(
                *arguments, state, np.int64(tick), stops, np.int64(min(recorded + 1, len(wanted)))
            )
            snapshots = jax.tree.map(lambda leaf, n=recorded: leaf[:real, :n], devices.fetch(snapshots))
            if first == tick == 0:
                self.bar.unpause()  # any compilation says nothing of the time left
            stride = self.next_stride(end - tick, time.monotonic() - began)
            self.stride, due = devices.agree(stride, self.checkpoints.due())
            self.bar.update(max(min((end - tick) * work, self.bar.total - self.bar.n), 0))
            tick, done = end, done + recorded
            waiting += [snapshots] * bool(recorded)
            if waiting and (due or done == len(job.stops) or len(waiting) == MEASURED_TOGETHER):
                pieces.append(measure(self.referee, real_lanes, _join(waiting).view))
                waiting = []
            if done == len(job.stops):
                break
            if due:
                leaves = jax.tree.leaves(devices.fetch(state))
                held = {f"state{i}": leaf for i, leaf in enumerate(leaves)}
                self.checkpoints.save(key, _join(pieces) | held | {"tick": np.array(tick)}, now=True)

        last = jax.tree.map(lambda leaf: leaf[:, -1:], snapshots)
        counts = {"count.projected": last.projected} | ({} if last.faulty is None else {"count.faulty": last.faulty})
        outcome = measure(self.referee, real_lanes, last.view, final=True) | counts
        result = _join(pieces) | {name: values[:, 0] for name, values in outcome.items()}
        self.checkpoints.save(key, result | {"tick": np.array(tick)}, now=bool(due))
        return result

    def next_stride(self, ticks: int, seconds: float) -> int:
        """Aim at CALL_SECONDS. The floor keeps a call's fixed costs from shrinking the calls to nothing."""
        aimed = int(ticks * CALL_SECONDS / (seconds + 1e-6))
        return max(min(aimed, 8 * self.stride), self.stride // 2, FIRST_STRIDE)


def _join(pieces: list[Any]) -> Any:
    """Join pytrees that are stacked by run and by record, along the records."""
    return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *pieces) if pieces else {}


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
