"""Actor-critic for one sample (Section 2.4 of Tian, Paschalidis and Olshevsky)."""

import jax
import optax
from jaxtyping import Array, ArrayLike

from ac_gq_jax.actor_critic.actor import Actor, Theta, score
from ac_gq_jax.actor_critic.critic import Critic, Layers, q_value
from ac_gq_jax.jax_tools.projection import apply_step, project
from ac_gq_jax.mdp.sampling.transitions import Transition


def td_error(critic: Critic, weights: Layers, sample: Transition, gamma: ArrayLike) -> Array:
    """Return δ = r + γQ(s′, a′, w) − Q(s, a, w) (Eq 8)."""
    following = q_value(critic, weights, sample.next_state, sample.next_action)
    return sample.reward + gamma * following - q_value(critic, weights, sample.state, sample.action)


def critic_direction(critic: Critic, weights: Layers, sample: Transition, gamma: ArrayLike) -> Layers:
    """Return f = δ∇Q(s, a, w) (Eq 15)."""
    gradient = jax.grad(q_value, argnums=1)(critic, weights, sample.state, sample.action)
    return optax.tree.scale(td_error(critic, weights, sample, gamma), gradient)


def actor_direction(actor: Actor, theta: Theta, pair: tuple[Array, Array], q: ArrayLike) -> Theta:
    """Return g = Q(ŝ, â)∇ ln π(â|ŝ, θ) (Eq 15), given the critic's value `q` of the pair (ŝ, â)."""
    return optax.tree.scale(q, score(actor, theta, *pair))


def update_critic(
    critic: Critic, weights: Layers, sample: Transition, *, gamma: ArrayLike, beta: ArrayLike, radius: ArrayLike
) -> Layers:
    """Return Proj(w + βf), on the ball around w₀. The paper calls β α^w, and the radius σ_w."""
    step = optax.tree.scale(beta, critic_direction(critic, weights, sample, gamma))
    return project(apply_step(weights, step), radius, critic.initial)


def update_actor(
    actor: Actor, theta: Theta, pair: tuple[Array, Array], q: ArrayLike, *, gamma: ArrayLike, alpha: ArrayLike
) -> Theta:
    """Return θ + αg/(1 − γ). The paper subtracts, treating r as a cost: a negative α does that."""
    return apply_step(theta, optax.tree.scale(alpha / (1 - gamma), actor_direction(actor, theta, pair, q)))
