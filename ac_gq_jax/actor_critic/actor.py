"""Softmax policies with an exploration floor, over a table or a network."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ac_gq_jax.mdp.exact import Table
from ac_gq_jax.mdp.model import MDP

Theta = Any  # an (S, A) table of logits, or the parameters of a `PolicyNetwork`


class PolicyNetwork(nn.Module):
    """Logits from a one-hot state, through one tanh layer. The output layer starts at zero."""

    states: int
    actions: int
    width: int

    @nn.compact
    def __call__(self, state: Array) -> Array:
        hidden = self.param("hidden", nn.initializers.normal(1.0), (self.states, self.width), jnp.float32)
        output = self.param("output", nn.initializers.zeros, (self.width, self.actions), jnp.float32)
        return jnp.tanh(hidden[state]) @ output * self.width**-0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Actor:
    """All of a policy that does not learn. Build it with `make_actor`.

    Attributes:
        available: (S, A) mask of actions.
        floor: the probability that is spread evenly over them.
        initial: θ₀, at which the policy is uniform.
    """

    available: Array
    floor: Array
    initial: Theta


def make_actor(mdp: MDP, *, floor: ArrayLike = 0.1, width: int | None = None, key: Array | None = None) -> Actor:
    """Return a tabular actor or, given a `width` and a `key`, a network one."""
    zeros = jnp.zeros(mdp.available.shape)
    initial = zeros if width is None else network_parameters(key, zeros, width)
    return Actor(jnp.asarray(mdp.available), jnp.asarray(floor, zeros.dtype), initial)


def network_parameters(key: Array | None, like: Table, width: int) -> Theta:
    """Draw θ₀ for a network whose table of logits has the shape and dtype of `like`."""
    if key is None:
        raise TypeError("A network actor needs a key for its initial weights.")
    drawn = PolicyNetwork(like.shape[0], like.shape[1], width).init(key, jnp.int32(0))["params"]
    return jax.tree.map(lambda leaf: leaf.astype(like.dtype), drawn)


def logits(theta: Theta, state: ArrayLike) -> Float[Array, " actions"]:
    """Return the logits of one state."""
    if not isinstance(theta, dict):
        return jnp.asarray(theta)[state]
    (states, width), (_, actions) = theta["hidden"].shape, theta["output"].shape
    return jnp.asarray(PolicyNetwork(states, actions, width).apply({"params": theta}, state))


def masked_softmax(row: Array, available: Array) -> Array:
    """Return the softmax of one state's logits over its available actions."""
    row = jnp.where(available, row, -jnp.inf)
    weights = jnp.exp(row - jax.lax.stop_gradient(row.max()))
    return weights / weights.sum()


def with_floor(softmax: Array, available: Array, floor: Array) -> Array:
    """Return (1 − floor)·softmax + floor/|A|."""
    return (1 - floor) * softmax + floor * available / available.sum(dtype=softmax.dtype)


def action_law(actor: Actor, theta: Theta, state: ArrayLike) -> Float[Array, " actions"]:
    """Return π(·|s, θ)."""
    available = actor.available[state]
    return with_floor(masked_softmax(logits(theta, state), available), available, actor.floor)


def policy(actor: Actor, theta: Theta) -> Table:
    """Return π(a|s, θ) for every pair."""
    return jax.vmap(partial(action_law, actor, theta))(jnp.arange(len(actor.available)))


def score(actor: Actor, theta: Theta, state: ArrayLike, action: ArrayLike) -> Theta:
    """Return ∇ ln π(a|s, θ)."""
    return jax.grad(lambda theta: jnp.log(action_law(actor, theta, state)[action]))(theta)
