"""Greedy-GQ for one transition. Equation numbers are those of Wang, Zhou and Zou."""

from typing import NamedTuple, cast

import chex
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.projection import apply_step, project
from ac_gq_jax.mdp.exact import sampled_law
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.precision import in_float64
from ac_gq_jax.mdp.sampling.transitions import Transition
from ac_gq_jax.mdp.span import least_squares

Vector = Float[Array, " features"]
# For some vector x of each pair, E[φxᵀ], E[rxᵀ] and each state's E[1(S′ = s′) xᵀ], one below the other.
Moments = Float[Array, "features+1+states features"]


class Problem(NamedTuple):
    """What Greedy-GQ is asked to solve. Build it with `make_problem`. Means are under the behaviour's law μ."""

    features: Float[Array, "states actions features"]
    available: Bool[Array, "states actions"] | None  # None spares each step a look-up, if every action is
    gamma: Array
    sigma: Array
    covariance: Float[Array, "features features"]  # C = E[φφᵀ]
    reward_moment: Vector  # E[rφ]
    successor_moment: Float[Array, "states features"]  # row s′ is E[1(S′ = s′) φ]
    # Rounding C loses its small eigenvalues, so what needs its inverse is solved beforehand.
    whitened: Moments  # of the features in an orthonormal basis
    fitted: Moments  # of C⁻¹φ


class Weights(NamedTuple):
    """The slow weights θ and the fast weights ω."""

    theta: Vector
    omega: Vector


@in_float64
def make_problem(mdp: MDP, gamma: ArrayLike, *, sigma: ArrayLike = 1.0, features: ArrayLike | None = None) -> Problem:
    """Return the problem for target policy softmax(σθᵀφ), with the MDP's own features unless others are given."""
    if features is None and mdp.features is None:
        raise InputError("This MDP has no features. Pass some, such as features=make_features(mdp, 'gaussian:5').")
    given = cast(Array, mdp.features if features is None else features)
    given = given if hasattr(given, "shape") else jnp.asarray(given)
    chex.assert_shape(given, (mdp.states, mdp.actions, None))
    phi = jnp.asarray(given := given * ~mdp.terminal[:, None, None])  # a terminal state is worth 0
    numbers = jnp.asarray(gamma, jnp.result_type(phi, float)), jnp.asarray(sigma, jnp.result_type(phi, float))
    # Rounded to float32, dependent features would become independent ones.
    moments = stationary_moments(mdp, sampled_law(mdp), given)
    return Problem(phi, jnp.asarray(mdp.available), *numbers, *moments)


def stationary_moments(mdp: MDP, law: Array, phi: Array) -> tuple[Array, Array, Array, Moments, Moments]:
    """Return the means that a `Problem` holds. If the features are dependent, C⁻¹ is the pseudo-inverse."""
    rows, reward = phi.reshape(law.size, -1), (mdp.transition * mdp.reward).sum(-1).reshape(-1)

    def means(weighted: Float[Array, "pairs features"]) -> tuple[Array, Array, Array]:
        return rows.T @ weighted, reward @ weighted, mdp.transition.reshape(law.size, -1).T @ weighted

    whitened, fitted = (jnp.vstack(means(each.T)) for each in least_squares(phi, law))
    return *means(law.reshape(-1, 1) * rows), whitened, fitted


def _dot(features: Array, weights: Vector) -> Array:
    # At these sizes XLA fuses a product and a sum, and runs them faster than a matrix product.
    return jnp.sum(features * weights, -1)


def _soft_weights(problem: Problem, theta: Vector, state: ArrayLike) -> tuple[Array, Array]:
    """Return each action's θᵀφ, and its weight exp(σθᵀφ) up to a common factor."""
    chex.assert_shape(theta, problem.features.shape[-1:])
    q = _dot(problem.features[state], theta)
    logits = problem.sigma * q
    if problem.available is not None:
        logits = jnp.where(problem.available[state], logits, -jnp.inf)
    return q, jnp.exp(logits - logits.max())


def target_policy(problem: Problem, theta: Vector, state: ArrayLike) -> Float[Array, " actions"]:
    """Return π_θ(·|s), the softmax of σθᵀφ over the available actions (Eq 6)."""
    _, weights = _soft_weights(problem, theta, state)
    return weights / weights.sum()


def soft_value(problem: Problem, theta: Vector, state: ArrayLike) -> Array:
    """Return V̄_s(θ), the mean of θᵀφ under the target policy."""
    q, weights = _soft_weights(problem, theta, state)
    return _dot(weights, q) / weights.sum()


def soft_value_gradient(problem: Problem, theta: Vector, state: ArrayLike) -> Vector:
    """Return φ̂_s(θ) = ∇V̄_s(θ) = Σπ(1 + σ(θᵀφ − V̄))φ."""
    q, weights = _soft_weights(problem, theta, state)
    shares = weights * (1 + problem.sigma * (q - soft_value(problem, theta, state))) / weights.sum()
    return jnp.sum(shares[:, None] * problem.features[state], 0)


def td_error(problem: Problem, theta: Vector, sample: Transition) -> Array:
    """Return δ = r + γV̄_s′(θ) − θᵀφ."""
    phi = problem.features[sample.state, sample.action]
    return sample.reward + problem.gamma * soft_value(problem, theta, sample.next_state) - _dot(phi, theta)


def theta_direction(problem: Problem, weights: Weights, sample: Transition) -> Vector:
    """Return G = δφ − γ(ωᵀφ)φ̂ (Eq 4, with the φ̂ of Algorithm 1)."""
    phi = problem.features[sample.state, sample.action]
    correction = _dot(phi, weights.omega) * soft_value_gradient(problem, weights.theta, sample.next_state)
    return td_error(problem, weights.theta, sample) * phi - problem.gamma * correction


def omega_direction(problem: Problem, weights: Weights, sample: Transition) -> Vector:
    """Return H = (δ − φᵀω)φ (Eq 5)."""
    phi = problem.features[sample.state, sample.action]
    return (td_error(problem, weights.theta, sample) - _dot(phi, weights.omega)) * phi


def direction(problem: Problem, weights: Weights, sample: Transition) -> Weights:
    """Return G and H together."""
    return Weights(theta_direction(problem, weights, sample), omega_direction(problem, weights, sample))


def move(weights: Weights, along: Weights, alpha: ArrayLike, beta: ArrayLike) -> Weights:
    """Return θ + αG and ω + βH."""
    return apply_step(weights, Weights(along.theta * alpha, along.omega * beta))


def update(
    problem: Problem,
    weights: Weights,
    sample: Transition,
    *,
    alpha: ArrayLike,
    beta: ArrayLike,
    radius: ArrayLike = jnp.inf,
) -> Weights:
    """Take one step of Algorithm 1. A finite radius projects θ and ω, each by itself, as Appendix A does."""
    theta, omega = move(weights, direction(problem, weights, sample), alpha, beta)
    return Weights(project(theta, radius), project(omega, radius))
