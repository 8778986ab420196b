"""Exact errors of many snapshots, in float64 on the host, in batches of one fixed shape."""

from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.algorithm import Knobs, Referee, cast
from ac_gq_jax.runtime import BATCHED_WORK, cpu_options
from ac_gq_jax.sweep.devices import host


def measure(referee: Referee, knobs: Knobs, snapshots: Any, *, final: bool = False) -> dict[str, NDArray]:
    """Return the errors, or the outcome if `final`, of snapshots that are stacked by run and by record."""
    runs, records = jax.tree.leaves(snapshots)[0].shape[:2]
    by_item = (
        jax.tree.map(lambda leaf: np.repeat(leaf, records), knobs),
        jax.tree.map(lambda leaf: leaf.reshape(runs * records, *leaf.shape[2:]), snapshots),
    )
    by_item, batch = cast(by_item, np.float64), int(np.clip(BATCHED_WORK // referee.work(), 1, 1 if final else 512))
    results = []
    with jax.default_device(host()):
        for first in range(0, runs * records, batch):
            items = np.minimum(first + np.arange(batch), runs * records - 1)
            chosen = jax.tree.map(partial(np.take, indices=items, axis=0), by_item)
            results.append(jax.device_get(_measure(referee, *chosen, final)))
    joined = jax.tree.map(lambda *parts: np.concatenate(parts)[: runs * records], *results)
    return {name: values.reshape(runs, records, *values.shape[1:]) for name, values in joined.items()}


@partial(jax.jit, static_argnums=3, compiler_options=cpu_options())
def _measure(referee: Referee, knobs: Knobs, snapshots: Any, final: bool) -> dict[str, jax.Array]:
    return jax.vmap(referee.outcome if final else referee.errors)(knobs, snapshots)
