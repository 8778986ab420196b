"""Each residual's mean over the second half of a run. It takes out noise, and leaves the bias of a wrong limit."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from numpy.typing import NDArray

from ac_gq_jax.sweep.record_schedule import LATE

COMPONENT, COMPONENTS = "residual_component", 8  # the dimension that is stored, and its size


def late_residual(error: str) -> str:
    """Return the name under which an error's residual is stored."""
    return f"{LATE}{error}_residual"


def components(residual: Any) -> Float[Array, " component"]:
    """Return a short residual as it is, and a long one along fixed orthonormal directions, so its norm cannot grow."""
    flat = ravel_pytree(residual)[0]
    rows = max(math.ceil(flat.size / COMPONENTS), 1)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (rows, COMPONENTS))  # or entries that sum to 0 could cancel
    folded = jnp.pad(flat, (0, rows * COMPONENTS - flat.size)).reshape(rows, COMPONENTS)
    return (folded * signs * signs[0]).sum(0) / math.sqrt(rows)


@np.errstate(over="ignore", invalid="ignore")
def added(total: NDArray, records: Float[NDArray, "run record component"], weights: NDArray) -> NDArray:
    """Add weighted records to each run's total. They go one by one, so that where a run is cut changes no bit."""
    late = np.flatnonzero(weights)
    return np.concatenate([total[:, None], records[:, late] * weights[late, None]], 1).cumsum(1)[:, -1]
