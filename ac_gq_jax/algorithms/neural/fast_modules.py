"""A user's flax module inside actor-critic's fast engine. JAX differentiates it."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from ac_gq_jax.actor_critic.critic import Critic, Layers, make_flax_critic, q_table, q_value
from ac_gq_jax.algorithms.neural.fast_critics import NetworkState, projected
from ac_gq_jax.algorithms.neural.products import after, sum_of_squares
from ac_gq_jax.core.parsers import Function
from ac_gq_jax.jax_tools.projection import reaches_sphere
from ac_gq_jax.jax_tools.pytrees import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModuleCritic:
    """The plain step, but for a projection that leaves the loop of steps only when it acts.

    Attributes:
        live: the pairs that can be taken, or None if all can.
        make: takes a width to the module.
        weights: how many it has.
    """

    inputs: Array
    live: Array | None
    make: Function = field(metadata=STATIC)
    width: int = field(metadata=STATIC)
    weights: int = field(metadata=STATIC)
    linearised: bool = field(metadata=STATIC)

    def start(self, key: Array, width: Array) -> NetworkState:
        critic = make_flax_critic(key, self.inputs, self.make.call(self.width), live=self.live)
        drawn, no = replace(critic, inputs=None, apply=None), jnp.bool_(False)  # type: ignore[arg-type]
        return NetworkState(drawn, critic.initial, (), jnp.zeros((), self.inputs.dtype), no, no)

    def whole(self, state: NetworkState) -> tuple[Critic, Layers]:
        shared = {"inputs": self.inputs, "live": self.live, "linearised": self.linearised}
        return replace(state.critic, apply=self.make.call(self.width).apply, **shared), state.weights

    def evaluate(self, state: NetworkState, pairs: tuple[Array, ...]) -> tuple[list[Array], Layers]:
        """Return each pair's Q, and the first pair's gradient."""
        (critic, weights), (first, *others) = self.whole(state), (jnp.divmod(p, self.inputs.shape[1]) for p in pairs)
        q, gradient = jax.value_and_grad(q_value, argnums=1)(critic, weights, *first)
        return [q, *(q_value(critic, weights, *pair) for pair in others)], gradient

    def learn(
        self, state: NetworkState, pair: Array, gradient: Layers, push: Array, radius: Array, tick: Array
    ) -> NetworkState:
        """Return the state after w ← w + push·∇Q(pair). `settle` projects it."""
        for leaf in jax.tree.leaves(gradient):  # the backward pass reads the weights too
            push = after(push, leaf.reshape(-1)[:1].sum())
        weights = optax.tree.add_scale(state.weights, push, gradient)
        distance_sq = sum_of_squares(optax.tree.sub(weights, state.critic.initial))
        due = reaches_sphere(distance_sq, radius)
        return NetworkState(state.critic, weights, (), jnp.sqrt(distance_sq), due, on_sphere=jnp.bool_(False))

    def is_due(self, state: NetworkState) -> Array:
        return state.due

    def settle(self, state: NetworkState, radius: Array) -> NetworkState:
        return projected(state, radius)

    def table(self, state: NetworkState) -> Array:
        return q_table(*self.whole(state)).reshape(-1)

    def distance(self, state: NetworkState) -> Array:
        return optax.tree.norm(optax.tree.sub(state.weights, state.critic.initial))

    def nanoseconds(self) -> float:
        return 0.5 * self.weights * (1 + self.linearised)
