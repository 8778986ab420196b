"""Greedy-GQ's objective and its gradient, exactly."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ac_gq_jax.greedy_gq.equations import Moments, Problem, Vector, Weights, soft_value, soft_value_gradient


def _soft_values(problem: Problem, theta: Vector) -> Float[Array, " states"]:
    return jax.vmap(partial(soft_value, problem, theta))(jnp.arange(len(problem.features)))


def _soft_value_gradients(problem: Problem, theta: Vector) -> Float[Array, "states features"]:
    return jax.vmap(partial(soft_value_gradient, problem, theta))(jnp.arange(len(problem.features)))


def expected_td(problem: Problem, theta: Vector) -> Vector:
    """Return E[δφ]."""
    later = problem.gamma * _soft_values(problem, theta) @ problem.successor_moment
    return problem.reward_moment + later - problem.covariance @ theta


def _td_moment(problem: Problem, theta: Vector, moments: Moments) -> Vector:
    """Return E[δx], from the moments of x."""
    return jnp.hstack([-theta, 1, problem.gamma * _soft_values(problem, theta)]) @ moments


def omega_star(problem: Problem, theta: Vector) -> Vector:
    """Return ω*(θ) = C⁻¹E[δφ], the limit of the fast weights at a fixed θ."""
    return _td_moment(problem, theta, problem.fitted)


def objective(problem: Problem, theta: Vector) -> Array:
    """Return J(θ) = E[δφ]ᵀC⁻¹E[δφ], the mean squared projected Bellman error (Eq 2)."""
    return jnp.sum(_td_moment(problem, theta, problem.whitened) ** 2)


def mean_direction(problem: Problem, weights: Weights) -> Weights:
    """Return E[G] = E[δφ] − γE[φ̂φᵀ]ω and E[H] = E[δφ] − Cω."""
    theta, omega = weights
    td, phi_hat = expected_td(problem, theta), _soft_value_gradients(problem, theta)
    return Weights(td - problem.gamma * (problem.successor_moment @ omega) @ phi_hat, td - problem.covariance @ omega)


def objective_gradient(problem: Problem, theta: Vector) -> Vector:
    """Return ∇J(θ) = −2E[G(θ, ω*)] (Eq 3)."""
    omega = _td_moment(problem, theta, problem.whitened)  # ω* in the orthonormal basis, where its terms do not cancel
    td, _, by_successor = jnp.split(problem.whitened @ omega, [len(theta), len(theta) + 1])
    return -2 * (td - problem.gamma * by_successor @ _soft_value_gradients(problem, theta))
