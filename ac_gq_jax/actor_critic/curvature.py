"""How far a critic is from linear: the source of the 1/√m in Theorem 3.1 (Lemma C.1)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from ac_gq_jax.actor_critic.critic import Critic, Layers, q_value
from ac_gq_jax.actor_critic.splitting import splitting_residual
from ac_gq_jax.mdp.exact import Table, stationary_law
from ac_gq_jax.mdp.model import MDP


def gradient_norm(critic: Critic, weights: Layers, state: ArrayLike, action: ArrayLike) -> Array:
    """Return ‖∇Q(s, a, w)‖."""
    return optax.tree.norm(jax.grad(q_value, argnums=1)(critic, weights, state, action))


def hessian_norm(critic: Critic, weights: Layers, state: ArrayLike, action: ArrayLike, *, steps: int = 60) -> Array:
    """Return the spectral norm of ∇²Q(s, a, w), from below, by power iteration from the gradient."""
    gradient, times_hessian = jax.linearize(jax.grad(lambda w: q_value(critic, w, state, action)), weights)

    def multiply(vector: Layers) -> tuple[Layers, Array]:
        product = times_hessian(vector)
        return _unit(product), optax.tree.norm(product)

    return _highest(multiply, _unit(gradient), steps)


def worst_splitting_residual(
    mdp: MDP, policy: Table, critic: Critic, *, radius: ArrayLike, gamma: ArrayLike, steps: int = 30
) -> Array:
    """Return the largest |splitting residual| that gradient ascent finds at `radius` from ŵ = w₀.

    A random direction would not do: there the residual falls as 1/m or faster.
    """

    def size(direction: Layers) -> Array:
        weights = optax.tree.add_scale(critic.initial, radius, direction)
        return jnp.abs(splitting_residual(mdp, policy, critic, weights, target=critic.initial, gamma=gamma))

    def climb(direction: Layers) -> tuple[Layers, Array]:
        height, gradient = jax.value_and_grad(size)(direction)
        return _unit(optax.tree.add_scale(direction, 2, _unit(gradient))), height

    # The residual weighs pairs by their law, and a climb that starts from a rare pair stalls for dozens of steps.
    likeliest = jnp.unravel_index(stationary_law(mdp, policy).argmax(), mdp.available.shape)
    return _highest(climb, _unit(jax.grad(q_value, argnums=1)(critic, critic.initial, *likeliest)), steps)


def _highest(step: Callable[[Layers], tuple[Layers, Array]], start: Layers, steps: int) -> Array:
    """Iterate `step`, which returns the next point and the height of this one, and return the greatest height."""

    def record(index: Array, carry: tuple[Layers, Array]) -> tuple[Layers, Array]:
        point, height = step(carry[0])
        # A scatter keeps XLA from compiling the loop as one function, in which matrix products are ten times slower.
        return point, carry[1].at[index].max(height.astype(carry[1].dtype))

    return jax.lax.fori_loop(0, steps, record, (start, jnp.zeros(steps, jax.tree.leaves(start)[0].dtype)))[1].max()


def _unit(tree: Layers) -> Layers:
    return optax.tree.scale(1 / jnp.maximum(optax.tree.norm(tree), 1e-30), tree)
