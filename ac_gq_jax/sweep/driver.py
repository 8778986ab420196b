"""The host loop: it cuts a sweep into batches and calls, shows progress, and can stop and go on."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ac_gq_jax.algorithm import Algorithm, Knobs, Referee
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.sweep import devices, programs
from ac_gq_jax.sweep.measure import measure

CALL_SECONDS = 1.0  # between two looks at the clock, the progress bar and Ctrl-C
FIRST_STRIDE = 64  # ticks
MEASURED_TOGETHER = 16  # calls, so that the referee's batches are full
WORKING_COPIES = 4  # of a state, while a program runs

Arrays = dict[str, NDArray]


@dataclass(frozen=True)
class Job:
    """Runs that share a program and a horizon.

    Attributes:
        knobs, names: one entry for each run. A name is (--seed, the seed's index).
        steps: the counts of updates at which to measure. The last is the horizon.
        curves: which of the referee's errors to keep.
    """

    algorithm: Algorithm
    referee: Referee
    knobs: Knobs
    names: NDArray
    steps: NDArray
    curves: tuple[str, ...]

    def work(self) -> float:
        return len(self.names) * float(self.algorithm.ticks(self.steps[-1])) * self.algorithm.nanoseconds()


def run_jobs(jobs: Sequence[Job], checkpoints: Checkpoints, title: str) -> Iterator[Arrays]:
    """Yield, for each job, `NAME_curve` by run and step, and the referee's outcome by run."""
    mesh = devices.all_devices()
    with jax.enable_x64(True):
        sizes = [batch_size(job, mesh) for job in jobs]  # first, so that a job too large is refused before any work
    layout = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"
    total = sum(job.work() for job in jobs)
    title = checkpoints.title() or title
    with tqdm(total=total, desc=title, bar_format=layout, delay=2, mininterval=1, leave=False, smoothing=0.1) as bar:
        for number, (job, size) in enumerate(zip(jobs, sizes, strict=True)):
            with jax.enable_x64(True), jax.default_matmul_precision("highest"):
                runner = _Runner(job, mesh, checkpoints, bar)
                parts = [
                    runner.run(first, size, f"{number}-{first}-{size}") for first in range(0, len(job.names), size)
                ]
            yield {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def batch_size(job: Job, mesh: Any) -> int:
    """Return how many runs go at once, over all devices: few on a core, and all that fit on an accelerator."""
    knobs, name = jax.tree.map(lambda leaf: leaf[0], (job.knobs, job.names))
    state = jax.eval_shape(programs.start, job.algorithm, knobs, name)
    snapshot = jax.eval_shape(type(job.algorithm).snapshot, job.algorithm, knobs, state)
    each = WORKING_COPIES * (_bytes(state) + programs.STOPS * _bytes(snapshot))
    share, device = math.ceil(len(job.names) / mesh.size), mesh.local_devices[0]
    if device.platform == "cpu":
        costs = job.algorithm.cpu_batches()
        lanes = min(costs, key=lambda lanes: math.ceil(share / lanes) * lanes * costs[lanes])
        require_memory((lanes * each + _bytes(job.algorithm)) * len(mesh.local_devices), "One batch of this sweep")
    else:
        fit = ((device.memory_stats() or {}).get("bytes_limit", 2**32) // 2 - _bytes(job.algorithm)) // each
        if fit < 1:
            raise InputError(f"One run needs {each / 1e9:.1f} GB, too much for {device.device_kind}. Lower --widths.")
        lanes = math.ceil(share / math.ceil(share / fit))
    return lanes * mesh.size


class _Runner:
    """Takes one job's batches from their start, or their checkpoint, to the horizon."""

    def __init__(self, job: Job, mesh: Any, checkpoints: Checkpoints, bar: tqdm) -> None:
        self.job, self.mesh, self.checkpoints, self.bar = job, mesh, checkpoints, bar
        self.algorithm = devices.place(job.algorithm, mesh, split=False)
        self.referee = jax.device_put(job.referee, devices.host())
        self.stops = np.asarray(job.algorithm.ticks(job.steps), np.int64)
        self.stride = FIRST_STRIDE  # ticks in one call

    def run(self, first: int, size: int, key: str) -> Arrays:
        job, real = self.job, min(size, len(self.job.names) - first)
        lanes = np.minimum(first + np.arange(size), len(job.names) - 1)  # spare lanes repeat the last run
        knobs, names = jax.tree.map(lambda leaf: leaf[lanes], (job.knobs, job.names))
        real_knobs = jax.tree.map(lambda leaf: leaf[:real], knobs)
        work = real * job.algorithm.nanoseconds()

        saved = self.checkpoints.load(key)
        tick = int(saved.pop("tick", 0))
        if devices.agree(tick) != (tick,):
            raise InputError("The processes see different checkpoints. Put --out in a folder that they all share.")
        self.bar.update(tick * work)
        if tick == self.stops[-1]:
            return saved

        arguments = (self.algorithm, *devices.place((knobs, names), self.mesh, split=True))
        start, advance = programs.programs(self.mesh)
        state = start(*arguments)
        if saved:
            leaves, structure = jax.tree.flatten(state)
            state = jax.tree.unflatten(structure, [saved.pop(f"state{i}") for i in range(len(leaves))])
            state = devices.place(state, self.mesh, split=True)
        pieces = [saved] if saved else []
        waiting: list[Any] = []  # snapshots that are not yet measured
        done = saved[f"{job.curves[0]}_curve"].shape[1] if saved else 0  # records so far
        while True:
            wanted = self.stops[done : done + programs.STOPS]
            end = min(int(wanted[-1]), tick + self.stride)
            recorded = int(np.searchsorted(wanted, end, side="right"))
            stops = np.minimum(np.pad(wanted, (0, programs.STOPS - len(wanted)), mode="edge"), end)
            began = time.monotonic()
            state, snapshots = advance(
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
            if waiting and (due or done == len(self.stops) or len(waiting) == MEASURED_TOGETHER):
                errors = measure(self.referee, real_knobs, _join(waiting))
                pieces.append({f"{name}_curve": errors[name] for name in job.curves})
                waiting = []
            if done == len(self.stops):
                break
            if due:
                leaves = jax.tree.leaves(devices.fetch(state))
                held = {f"state{i}": leaf for i, leaf in enumerate(leaves)}
                self.checkpoints.save(key, _join(pieces) | held | {"tick": np.array(tick)}, now=True)

        outcome = measure(self.referee, real_knobs, jax.tree.map(lambda leaf: leaf[:, -1:], snapshots), final=True)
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
