"""The norms of Section 2.6, and the two errors whose time averages Theorem 3.1 bounds."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ac_gq_jax.actor_critic.actor import Actor, Theta
from ac_gq_jax.actor_critic.actor import policy as policy_of
from ac_gq_jax.jax_tools.projection import squared_norm
from ac_gq_jax.mdp.episodes import first_states
from ac_gq_jax.mdp.exact import Table, occupancy, q_values, state_values, stationary_law
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.precision import in_float64


def next_mean(mdp: MDP, policy: Table, f: Table) -> Table:
    """Return Pf, the mean of f at the next pair."""
    chex.assert_shape(f, mdp.available.shape)
    return mdp.transition @ jnp.sum(policy * f, -1)


@in_float64
def d_norm_sq(mdp: MDP, policy: Table, f: Table) -> Array:
    """Return ‖f‖²_D, the mean of f² under the stationary law (Eq 10)."""
    return jnp.sum(stationary_law(mdp, policy) * f**2)


@in_float64
def dirichlet_norm_sq(mdp: MDP, policy: Table, f: Table) -> Array:
    """Return ‖f‖²_Dir, half the mean squared change of f over one step (Eq 11).

    In episodes f is 0 at a terminal state, and the jump from there to the next start counts as a change too. That
    keeps N(f) = fᵀD(I − γP)f, on which gradient splitting rests.
    """
    law, f = stationary_law(mdp, policy), f * ~mdp.terminal[:, None]
    ending = jnp.sum(law * jnp.sum(mdp.transition * mdp.terminal, -1))
    jump = ending * first_states(mdp) @ jnp.sum(policy * f**2, -1)
    f = f - jnp.sum(law * f)  # a constant changes nothing, but its square would drown the changes
    squared_change = next_mean(mdp, policy, f**2) - 2 * f * next_mean(mdp, policy, f) + f**2
    return (jnp.sum(law * squared_change) + jump) / 2


@in_float64
def mixed_norm_sq(mdp: MDP, policy: Table, f: Table, gamma: ArrayLike) -> Array:
    """Return N(f) = (1 − γ)‖f‖²_D + γ‖f‖²_Dir (Eq 12)."""
    return (1 - gamma) * d_norm_sq(mdp, policy, f) + gamma * dirichlet_norm_sq(mdp, policy, f)


@in_float64
def value(mdp: MDP, actor: Actor, theta: Theta, gamma: ArrayLike) -> Array:
    """Return V_θ, the policy's value from the start."""
    return mdp.start @ state_values(mdp, policy_of(actor, theta), gamma)


@in_float64
def mean_actor_direction(mdp: MDP, actor: Actor, theta: Theta, q: Table, gamma: ArrayLike) -> Theta:
    """Return ḡ = ∇ln πᵀΦq, the actor's mean step under a critic whose table is q (Eq 16)."""
    policy, pull_back = jax.vjp(partial(policy_of, actor), theta)
    return pull_back((occupancy(mdp, policy, gamma).sum(-1, keepdims=True) * q).astype(policy.dtype))[0]


@in_float64
def value_gradient(mdp: MDP, actor: Actor, theta: Theta, gamma: ArrayLike) -> Theta:
    """Return ∇V_θ, by the policy gradient theorem (Eq 7)."""
    return mean_actor_direction(mdp, actor, theta, q_values(mdp, policy_of(actor, theta), gamma), gamma)


@in_float64
def actor_error(mdp: MDP, actor: Actor, theta: Theta, gamma: ArrayLike) -> Array:
    """Return ‖∇V_θ‖², whose time average is Δ_V (Eq 13)."""
    return squared_norm(value_gradient(mdp, actor, theta, gamma))


@in_float64
def critic_error(mdp: MDP, policy: Table, q: Table, gamma: ArrayLike) -> Array:
    """Return N(q − Q*), whose time average is Δ_Q. Eq 13 has an ε-approximation in place of the true Q*."""
    return mixed_norm_sq(mdp, policy, q - q_values(mdp, policy, gamma), gamma)
