"""Runs on the devices of one process or of several."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ac_gq_jax.errors import ProcessLost


@contextmanager
def _others_alive() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0][:200]
        raise ProcessLost(
            f"Lost another process ({cause}). The same commands go on from the last checkpoint."
        ) from error


def all_devices() -> Mesh:
    """Return every core, GPU or TPU core that JAX sees, along one axis."""
    return Mesh(np.array(jax.devices()), ("runs",))


def describe() -> str:
    """Return how many devices there are, and of what kind."""
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def host() -> Any:
    """Return this process's CPU, which has float64 whatever the accelerator."""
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


def agree(*numbers: int) -> tuple[int, ...]:
    """Return the first process's numbers. Clocks and disks differ, but every process must take the same steps."""
    if jax.process_count() == 1:
        return numbers
    with jax.enable_x64(True), _others_alive():
        return tuple(multihost_utils.broadcast_one_to_all(np.array(numbers, np.int64)).tolist())


def is_writer() -> bool:
    """Say whether this is the one process that writes files."""
    return jax.process_index() == 0
