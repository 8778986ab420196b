"""Greedy-GQ's objective and its gradient, exactly."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ac_gq_jax.greedy_gq.equations import Moments, Problem, Vector, Weights, soft_value, soft_value_gradient


def _parts(moments: Moments) -> tuple[Array, Vector, Array]:
    count = moments.shape[1]
    return moments[:count], moments[count], moments[count + 1 :]


def _td_moment(problem: Problem, theta: Vector, features: Array, reward: Vector, successor: Array) -> Vector:
    """Return E[δx], from the means of x times the features, the reward and each next state's indicator."""
    values = jax.vmap(partial(soft_value, problem, theta))(jnp.arange(len(problem.features)))
    return reward + problem.gamma * values @ successor - theta @ features


def _soft_value_gradients(problem: Problem, theta: Vector) -> Float[Array, "states features"]:
    return jax.vmap(partial(soft_value_gradient, problem, theta))(jnp.arange(len(problem.features)))


def expected_td(problem: Problem, theta: Vector) -> Vector:
    """Return E[δφ]."""
    return _td_moment(problem, theta, problem.covariance, problem.reward_moment, problem.successor_moment)


def omega_star(problem: Problem, theta: Vector) -> Vector:
    """Return ω*(θ) = C⁻¹E[δφ], the limit of the fast weights at a fixed θ."""
    return _td_moment(problem, theta, *_parts(problem.fitted))


def objective(problem: Problem, theta: Vector) -> Array:
    """Return J(θ) = E[δφ]ᵀC⁻¹E[δφ], the mean squared projected Bellman error (Eq 2)."""
    return jnp.sum(_td_moment(problem, theta, *_parts(problem.whitened)) ** 2)


def mean_direction(problem: Problem, weights: Weights) -> Weights:
    """Return E[G] = E[δφ] − γE[φ̂φᵀ]ω and E[H] = E[δφ] − Cω."""
    theta, omega = weights
    td, phi_hat = expected_td(problem, theta), _soft_value_gradients(problem, theta)
    return Weights(td - problem.gamma * (problem.successor_moment @ omega) @ phi_hat, td - problem.covariance @ omega)


def objective_gradient(problem: Problem, theta: Vector) -> Vector:
    """Return ∇J(θ) = −2E[G(θ, ω*)] (Eq 3)."""
    features, _, successor = parts = _parts(problem.whitened)
    omega = _td_moment(problem, theta, *parts)  # ω* in the orthonormal basis, where its terms do not cancel
    return -2 * (features @ omega - problem.gamma * (successor @ omega) @ _soft_value_gradients(problem, theta))
