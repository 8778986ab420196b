"""Draws from a policy's occupancy or stationary law, while the policy changes one state at a time.

Both laws are νᵀR, where ν is the start and R is the inverse of I − γP or of I − P + 1νᵀ. A change to one row of P
changes R by rank one (Sherman and Morrison), which costs S² in place of a solve's S³.
"""

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.mdp.sampling import choose


def discounted_inverse(chain: Array, gamma: Array) -> Array:
    """Return the R of the discounted occupancy."""
    return jnp.linalg.inv(jnp.eye(len(chain), dtype=chain.dtype) - gamma * chain)


def stationary_inverse(chain: Array, start: Array) -> Array:
    """Return the R of the stationary law."""
    return jnp.linalg.inv(jnp.eye(len(chain), dtype=chain.dtype) - chain + start)


def change_row(inverse: Array, state: Array, change: Array) -> Array:
    """Return R after `change` is added to one row of γP, or of P."""
    row = change @ inverse
    return inverse + jnp.outer(inverse[:, state], row * (1 / (1 - row[state])))


def draw_state(inverse: Array, start: Array, uniform: Array) -> Array:
    """Return the state that a uniform selects from νᵀR."""
    return choose(running_sum(jnp.maximum(start @ inverse, 0)), uniform)


def running_sum(weights: Array) -> Array:
    """Return the cumulative sum. On a short vector, a masked sum is several times faster than `cumsum`."""
    if len(weights) > 32:
        return jnp.cumsum(weights)
    return jnp.sum(jnp.where(jnp.tri(len(weights), dtype=bool), weights, 0), -1)
