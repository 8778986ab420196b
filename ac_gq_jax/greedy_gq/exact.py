"""Greedy-GQ's objective and its gradient, exactly."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.greedy_gq.equations import Problem, Vector, Weights, soft_value, soft_value_gradient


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


def mean_direction(problem: Problem, weights: Weights) -> Weights:
    """Return E[G] = E[δφ] − γE[φ̂φᵀ]ω and E[H] = E[δφ] − Cω."""
    theta, omega = weights
    phi_hat = jax.vmap(partial(soft_value_gradient, problem, theta))(jnp.arange(len(problem.features)))
    td = expected_td(problem, theta)
    return Weights(td - problem.gamma * (problem.successor_moment @ omega) @ phi_hat, td - problem.covariance @ omega)


def objective_gradient(problem: Problem, theta: Vector) -> Vector:
    """Return ∇J(θ) = −2E[G(θ, ω*)] (Eq 3)."""
    return -2 * mean_direction(problem, Weights(theta, omega_star(problem, theta))).theta
