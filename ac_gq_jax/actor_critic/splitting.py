"""TD learning as gradient splitting (Section 4.1)."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from ac_gq_jax.actor_critic.critic import Critic, Layers, q_table
from ac_gq_jax.actor_critic.exact import mixed_norm_sq, next_mean
from ac_gq_jax.mdp.exact import Table, stationary_law
from ac_gq_jax.mdp.model import MDP


def mean_td_errors(mdp: MDP, policy: Table, q: Table, *, q_star: Table, gamma: ArrayLike) -> Table:
    """Return D(γP − I)(Q − Q*): each pair's mean TD error, weighted by its stationary probability."""
    error = q - q_star
    return stationary_law(mdp, policy) * (gamma * next_mean(mdp, policy, error) - error)


def mean_critic_direction(
    mdp: MDP, policy: Table, critic: Critic, weights: Layers, *, q_star: Table, gamma: ArrayLike
) -> Layers:
    """Return f̄ = ∇QᵀD(γP − I)(Q − Q*), the critic's mean step when the true values are `q_star` (Eq 16)."""
    q, pull_back = jax.vjp(partial(q_table, critic), weights)
    return pull_back(mean_td_errors(mdp, policy, q, q_star=q_star, gamma=gamma).astype(q.dtype))[0]


def gradient_splitting(
    mdp: MDP, policy: Table, critic: Critic, weights: Layers, *, target: Layers, gamma: ArrayLike
) -> tuple[Array, Array]:
    """Return the two sides of Eq 14, ½∇Nᵀ(ŵ − w) and f̄ᵀ(w − ŵ), where Q* = Q(ŵ) and ŵ is `target`.

    They are equal for a linear critic.
    """
    q_star, offset = q_table(critic, target), optax.tree.sub(weights, target)
    gradient = jax.grad(lambda w: mixed_norm_sq(mdp, policy, q_table(critic, w) - q_star, gamma))(weights)
    step = mean_critic_direction(mdp, policy, critic, weights, q_star=q_star, gamma=gamma)
    return jnp.asarray(optax.tree.vdot(gradient, offset)) / -2, jnp.asarray(optax.tree.vdot(step, offset))


def splitting_residual(
    mdp: MDP, policy: Table, critic: Critic, weights: Layers, *, target: Layers, gamma: ArrayLike
) -> Array:
    """Return f̄ᵀ(w − ŵ) + N(Q(w) − Q(ŵ)), where ŵ is `target`.

    It is 0 for a linear critic. For a deep one it is the term that the proof of Theorem 3.1 bounds by Õ(1/√m).
    """
    _, progress = gradient_splitting(mdp, policy, critic, weights, target=target, gamma=gamma)
    return progress + mixed_norm_sq(mdp, policy, q_table(critic, weights) - q_table(critic, target), gamma)


def curvature_terms(critic: Critic, weights: Layers) -> tuple[Table, Table]:
    """Return Q(w₀) and ∇Q(w)(w − w₀). With Q(w), they give the residual at ŵ = w₀ for any policy."""
    _, slope = jax.jvp(partial(q_table, critic), (weights,), (optax.tree.sub(weights, critic.initial),))
    return q_table(critic, critic.initial), slope


def residual_from_terms(mdp: MDP, policy: Table, q: Table, terms: tuple[Table, Table], gamma: ArrayLike) -> Array:
    """Return `splitting_residual` from `curvature_terms`, since N(f) = fᵀD(I − γP)f."""
    first, slope = terms
    return jnp.sum(mean_td_errors(mdp, policy, q, q_star=first, gamma=gamma) * (slope - (q - first)))
