"""Pieces of the tiny instances that are searched. All of them can be traced."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ac_gq_jax.jax_tools.projection import shrinkage
from ac_gq_jax.mdp.model import MDP

# Both papers want mixing constants above 0, even for a chain that mixes in one step.
SMALLEST_MIXING = 1e-6
NEAREST = 1e-6


class Reading(NamedTuple):
    """Stands in for the constants, for claims that have none."""

    corrected: bool


class Plain:
    """A prepared instance that meets the assumptions by its form, and has no constants."""

    admissible: ArrayLike = True

    def constants(self, corrected: bool) -> Reading:
        return Reading(corrected)


def tiny_mdp(transition: Array, reward: Array, behaviour: Array | None = None, features: Array | None = None) -> MDP:
    """Return the MDP with (S, A) rewards that has every action and starts in state 0. `make_mdp` cannot be traced."""
    states, actions, _ = transition.shape
    return MDP(
        transition=transition,
        reward=jnp.broadcast_to(reward[..., None], transition.shape),
        available=np.ones((states, actions), bool),
        start=np.eye(states)[0],
        terminal=np.zeros(states, bool),
        behaviour=behaviour,
        features=features,
    )


def in_ball(vectors: Array, radius: ArrayLike = 1.0) -> Array:
    """Map vectors of the cube [−1, 1]ᵈ onto the ball of this radius."""
    return radius * vectors * shrinkage(jnp.sum(vectors**2, -1, keepdims=True), 1.0)


def distance(one: Array, other: Array, scale: ArrayLike = 1.0) -> Array:
    """Return the distance that a slope multiplies. It has a floor, since equal points may be rounded differently."""
    return jnp.maximum(jnp.linalg.norm((one - other).ravel()), NEAREST * scale)


def laws(logits: Array) -> Array:
    """Return rows of probabilities, from logits that are too small to overflow."""
    return jnp.exp(logits) / jnp.exp(logits).sum(-1, keepdims=True)


def contraction(chain: Array) -> Array:
    """Return Dobrushin's coefficient: the factor by which one step shrinks any distance in total variation."""
    return jnp.abs(chain[..., :, None, :] - chain[..., None, :, :]).sum(-1).max() / 2


def mixing_constants(chain: Array, law: Array) -> tuple[Array, Array]:
    """Return (m, ρ) such that d_TV(Pᵗ(s, ·), μ) ≤ mρᵗ for all s and t, for every chain in a stack.

    With two states they are the best such constants.
    """
    return jnp.maximum(1 - law.min(), SMALLEST_MIXING), jnp.maximum(contraction(chain), SMALLEST_MIXING)
