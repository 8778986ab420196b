"""Greedy-GQ, after Wang, Zhou and Zou, "Finite-Time Error Bounds for Greedy-GQ"."""

from ac_gq_jax.greedy_gq.equations import (
    Weights,
    make_problem,
    omega_direction,
    target_policy,
    td_error,
    theta_direction,
    update,
)
from ac_gq_jax.greedy_gq.exact import objective, objective_gradient, omega_star
from ac_gq_jax.jax_tools.projection import project

__all__ = [
    "Weights",
    "make_problem",
    "objective",
    "objective_gradient",
    "omega_direction",
    "omega_star",
    "project",
    "target_policy",
    "td_error",
    "theta_direction",
    "update",
]
