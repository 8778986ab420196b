"""How much of an error rounding could explain: the error is solved once more, at last params that are nudged."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

NUDGED = "nudged_"  # before an error's name
STALL = {"float64": 1e-10, "float32": 1e-3}  # a step α stalls at about ε/α of the params, and later if they move slowly


def nudged(views: Any, dtype: np.dtype) -> Any:
    """Return views, which are stacked by run and record, with each entry moved by as much as its steps could stall."""
    rng, share = np.random.default_rng(0), STALL[dtype.name]

    def nudge(leaf: NDArray) -> NDArray:
        if leaf.dtype.kind != "f":
            return leaf
        size = rng.choice([-share, share], leaf.shape[2:]) * rng.uniform(0.5, 1.5, leaf.shape[2:])
        with np.errstate(all="ignore"):
            return (leaf * (1 + size) + np.finfo(dtype).tiny / size**2).astype(leaf.dtype)  # a step can underflow too

    return jax.tree.map(nudge, views)


def set_apart(measured: dict[str, NDArray]) -> dict[str, NDArray]:
    """Take the last record, which is the nudged one, out of the curves, and keep its errors as `nudged_NAME`."""
    errors = {key.removeprefix("error."): curve for key, curve in measured.items() if key.startswith("error.")}
    last = {f"outcome.{NUDGED}{name}": curve[:, -1] for name, curve in errors.items()}
    return {key: curve[:, :-1] for key, curve in measured.items()} | last
