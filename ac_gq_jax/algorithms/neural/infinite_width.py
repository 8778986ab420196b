"""What the predictor follows in a network's place: its limit of infinite width."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.linalg import hadamard, polar

from ac_gq_jax.algorithms.neural import critics
from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.core.settings import Values
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.errors import NotPredictable


def theory(settings: Values) -> Theory:
    """A network is predicted at infinite width."""
    if settings["actor"] != "table" or settings["scaling"] != "ntk" or settings["inner_steps"] != 1:
        raise NotPredictable("it covers a single loop with a tabular actor and the ntk scaling only")
    if settings["in_weights"]:
        raise NotPredictable("it covers the built-in critics under plain steps only")
    return Theory(
        {"width": math.inf, "radius_power": 0.0, "kernel_gap": False, "width_gap": False, "splitting": False},
        starts=_first_tables,
        outside=_outside,
        spent=("depth", "activation"),
    )


def _outside(task: Task, params: Params, radius: Array) -> Array:
    """Bound ‖w − w₀‖ by two lengths. The first tables are followed together, and one stands for them all."""
    inverse = jnp.linalg.pinv(task.solved.kernel.kernel, hermitian=True)
    return sum(jnp.sqrt(q @ inverse @ q) for q in (params["critic"].q, params["origin"]["q"])) > radius


def _first_tables(task: Task) -> Params:
    """Return tables whose first three moments are those of the Gaussian process, so that nothing is sampled."""
    root = task.solved.kernel.root
    signs = hadamard(1 << (root.shape[1] - 1).bit_length())[:, : root.shape[1]]
    # Unturned, the draws would be two-valued at each pair. Principal axes would depend on the machine's rounding.
    turn, _ = polar(np.random.default_rng(0).standard_normal((root.shape[1],) * 2))
    q: Any = np.unique(np.vstack([signs, -signs]) @ (root @ turn).T + 0.0, axis=0)
    theta = jax.tree.map(lambda zeros: np.repeat(zeros[None], len(q), 0), task.solved.actor.initial)
    return {
        "theta": theta,
        "critic": critics.KernelWeights(q, 0 * q),
        "shadow": None,
        "origin": {"network": None, "q": q, "kernel": None},
    }
