"""A whole finite-time theorem, as a bound:  ac-gq falsify examples/td_theorem.py:constant_step

Bhandari, Russo and Singal (2018) show that i.i.d. TD(0) with a constant step α ≤ ω(1 − γ)/8 has
E‖θ_T − θ*‖² ≤ exp(−α(1 − γ)ωT)‖θ₀ − θ*‖² + 2ασ²/((1 − γ)ω). Here ω is the least eigenvalue of E[φφᵀ], and σ² is the
mean of ‖δφ‖² at θ*.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ac_gq_jax.mdp import td_system

HORIZON = 10_000


def _sides(x: Any, forgetting: Array | float) -> tuple:
    *_, theta, omega, noise = td_system(x.mdp, x.gamma)
    alpha = x.array("share", (), 0.01, 1) * omega * (1 - x.gamma) / 8
    error = x.expected("td", "distance_sq", horizon=HORIZON, sampling="iid", alpha=alpha, alpha_power=0)
    start = jnp.exp(-alpha * forgetting * omega * HORIZON) * theta @ theta
    return error, start + 2 * alpha * noise / ((1 - x.gamma) * omega), omega > 1e-3


def constant_step(x: Any) -> tuple:
    """True."""
    return _sides(x, 1 - x.gamma)


def constant_step_without_factor(x: Any) -> tuple:
    """False: the start is not forgotten as exp(−αωT)."""
    return _sides(x, 1.0)
