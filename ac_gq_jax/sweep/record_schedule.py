"""Where a run is measured, so that a time average costs the same at any horizon."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

LATE = "late_"  # before an error's name: its mean over the second half of a run


def strata(horizon: int, records: int) -> tuple[NDArray, NDArray]:
    """Return the middle steps and the weights of min(horizon, records) strata of 0..horizon−1.

    They grow geometrically, because errors change fastest early. All but the last have an odd length, so that their
    middles are whole steps.
    """
    count = min(horizon, records)
    index = np.arange(count + 1)
    growth = np.log(horizon / count) + 2
    extra = (horizon - count) * np.expm1(growth * index / count) / np.expm1(growth)
    edges = index + 2 * (extra // 2).astype(np.int64)
    edges[-1] = horizon
    return (edges[:-1] + edges[1:] - 1) // 2, np.diff(edges) / horizon


def late_weights(weights: NDArray, horizon: ArrayLike) -> NDArray:
    """Return the strata's weights in a mean over t ≥ T/2. One that straddles T/2 counts for its later steps."""
    steps = np.asarray(horizon, float)[..., None]
    lengths = np.round(weights * steps)
    later = np.clip(lengths.cumsum(-1) - np.minimum(np.ceil(steps / 2), steps - 1), 0, lengths)
    return later / later.sum(-1, keepdims=True)
