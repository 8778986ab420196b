"""Greedy-GQ's objective and its gradient, exactly."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.greedy_gq.equations import Problem, Vector, soft_value, soft_value_gradient


def expected_td(problem: Problem, theta: Vector) -> Vector:
    """Return E[δφ]."""
    values = jax.vmap(partial(soft_value, problem, theta))(jnp.arange(len(problem.features)))
    return problem.reward_moment + problem.gamma * values @ problem.successor_moment - problem.covariance @ theta


def omega_star(problem: Problem, theta: Vector) -> Vector:
    """Return ω*(θ) = C⁻¹E[δφ], the limit of the fast weights at a fixed θ."""
    return jnp.linalg.solve(problem.covariance, expected_td(problem, theta))


def objective(problem: Problem, theta: Vector) -> Array:
    """Return J(θ) = E[δφ]ᵀC⁻¹E[δφ], the mean squared projected Bellman error (Eq 2)."""
    return expected_td(problem, theta) @ omega_star(problem, theta)


def objective_gradient(problem: Problem, theta: Vector) -> Vector:
    """Return ∇J(θ) = 2(γE[φ̂φᵀ]ω* − E[δφ]) (Eq 3)."""
    phi_hat = jax.vmap(partial(soft_value_gradient, problem, theta))(jnp.arange(len(problem.features)))
    correction = (problem.successor_moment @ omega_star(problem, theta)) @ phi_hat
    return 2 * (problem.gamma * correction - expected_td(problem, theta))
