"""Greedy-GQ's objective and its gradient, exactly."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ac_gq_jax.greedy_gq.equations import Moments, Problem, Vector, Weights, soft_value, soft_value_gradient


def _td_moment(problem: Problem, theta: Vector, moments: Moments) -> Vector:
    """Return E[δx], from the moments of x."""
    values = jax.vmap(partial(soft_value, problem, theta))(jnp.arange(len(problem.features)))
    return moments.reward + problem.gamma * values @ moments.successor - theta @ moments.features


def _soft_value_gradients(problem: Problem, theta: Vector) -> Float[Array, "states features"]:
    return jax.vmap(partial(soft_value_gradient, problem, theta))(jnp.arange(len(problem.features)))


def expected_td(problem: Problem, theta: Vector) -> Vector:
    """Return E[δφ]."""
    return _td_moment(problem, theta, Moments(problem.covariance, problem.reward_moment, problem.successor_moment))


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
    basis, phi_hat = problem.whitened, _soft_value_gradients(problem, theta)
    omega = _td_moment(problem, theta, basis)  # ω* in the orthonormal basis, where its terms do not cancel
    return -2 * (basis.features @ omega - problem.gamma * (basis.successor @ omega) @ phi_hat)
