"""Runs on the devices of one process or of several."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.extend.backend import backends
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ac_gq_jax.errors import InputError, ProcessLost
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.jax_tools.runtime import add_host_platform


@contextmanager
def _others_alive() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:200]
        if not re.match(r"(?!RESOURCE_EXHAUSTED)[A-Z_]+: ", cause):  # a failed exchange starts with XLA's status code
            raise
        raise ProcessLost(
            f"Lost another process ({cause}). The same commands go on from the last checkpoint."
        ) from error


def start() -> None:
    """Start JAX, if it has not started, on the platforms that were asked for and on the CPU."""
    asked = add_host_platform()
    try:
        found = set(backends())
    except RuntimeError as error:
        raise InputError(f"JAX cannot start. {error}") from error
    if "cpu" not in found:
        raise InputError(
            "JAX has started without the CPU, where errors are solved. "
            f"Set JAX_PLATFORMS={','.join(found)},cpu, or call use_machine() before JAX computes anything."
        )
    if asked and found == {"cpu"}:  # JAX passes over CUDA in silence when there is no GPU
        raise InputError(f"JAX_PLATFORMS is {asked}, and JAX sees no such device. Unset it to run on the CPU.")


def all_devices() -> Mesh:
    """Return every core, GPU or TPU core that JAX sees, along one axis."""
    start()
    return Mesh(np.array(jax.devices()), ("runs",))


def accelerator() -> str | None:
    """Return the kind of accelerator that JAX sees, such as gpu, if any."""
    start()
    return None if jax.default_backend() == "cpu" else jax.default_backend()


def devices_for(platform: str, most: int | None = None) -> Mesh:
    """Return a platform's devices, and at most so many of each process."""
    start()
    by_process = defaultdict(list)
    for device in jax.devices(platform):
        by_process[device.process_index].append(device)
    return Mesh(np.array([device for own in by_process.values() for device in own[:most]]), ("runs",))


def describe(platform: str) -> str:
    """Return how many devices a platform has, and of what kind."""
    mesh = devices_for(platform)
    return f"{mesh.size} × {mesh.devices[0].device_kind}"


def host() -> Any:
    """Return this process's CPU, which has float64 whatever the accelerator."""
    start()
    return jax.local_devices(backend="cpu")[0]


def place(tree: Any, mesh: Mesh, *, split: bool) -> Any:
    """Put host arrays on the devices: split along their first axis, or whole on each."""
    sharding = NamedSharding(mesh, PartitionSpec(*mesh.axis_names) if split else PartitionSpec())
    return jax.tree.map(lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__), tree)


def fetch(tree: Any) -> Any:
    """Return split arrays whole, on every process."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    with _others_alive():
        return multihost_utils.process_allgather(tree, tiled=True)


def exchange(*numbers: int) -> list[tuple[int, ...]]:
    """Return every process's numbers, in the order of the processes."""
    if jax.process_count() == 1:
        return [numbers]
    # JAX's own exchanges need every process to have the same number of devices.
    mesh = all_devices()
    owners = [device.process_index for device in mesh.devices]
    with jax.enable_x64(True):
        rows = fetch(place(np.tile(np.array(numbers, np.int64), (mesh.size, 1)), mesh, split=True))
    return [tuple(rows[owners.index(process)].tolist()) for process in range(jax.process_count())]


def agree(*numbers: int) -> tuple[int, ...]:
    """Return the first process's numbers. Clocks and disks differ, but every process must take the same steps."""
    return exchange(*numbers)[0]


def least(number: int) -> int:
    """Return the smallest of the processes' numbers."""
    return min(exchange(number))[0]


def all_hold(text: str) -> bool:
    """Say whether every process has this same text."""
    return len(set(exchange(int(digest(text)[:15], 16)))) == 1


def is_writer() -> bool:
    """Say whether this is the one process that writes files."""
    start()
    return jax.process_index() == 0


@contextmanager
def on_writer(claim: AbstractContextManager) -> Iterator[None]:
    """Enter `claim` in the writer alone. If it is refused there, the others stop too, and do not wait for it."""
    with ExitStack() as stack:
        try:
            if is_writer():
                stack.enter_context(claim)
        except (InputError, OSError):
            agree(True)
            raise
        if agree(False)[0]:
            raise InputError("Process 0 cannot write the result. Its message says why.")
        yield
