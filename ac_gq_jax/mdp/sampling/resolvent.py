"""Draws from a policy's occupancy or stationary law, while the policy changes one state at a time.

Both laws are νᵀR, where ν is the start and R is the inverse of I − γP or of I − P + 1νᵀ. A change to one row of P
changes R by rank one (Sherman and Morrison), which costs S² in place of a solve's S³. The law changes as a
row of R does, so it is kept as one more row.
"""

from functools import reduce
from itertools import accumulate
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from ac_gq_jax.mdp.sampling.transitions import choose
from ac_gq_jax.mdp.stationary import chain_law

LAW_ERROR = 1e-3  # the most that rounding may cost, by a bound that is seldom reached
FEW = 12  # terms, up to which a sum is written out


def discounted_inverse(chain: Array, start: Array, gamma: Array) -> Array:
    """Return the R of the discounted occupancy, over that law."""
    return _over_its_law(jnp.eye(len(chain), dtype=chain.dtype) - gamma * chain, start)


def stationary_inverse(chain: Array, start: Array) -> Array:
    """Return the R of the stationary law, over that law."""
    return _over_its_law(jnp.eye(len(chain), dtype=chain.dtype) - chain + start, start)


def _over_its_law(matrix: Array, start: Array) -> Array:
    inverse = jnp.linalg.inv(matrix)
    return jnp.vstack([inverse, start @ inverse])


def is_fragile(transition: ArrayLike, start: ArrayLike, dtype: Any) -> bool:
    """Say whether, under uniform actions, parts of the chain meet too seldom for `stationary_inverse` in this dtype."""
    chain = np.sum(np.asarray(transition, np.float64), 1)
    matrix = np.eye(len(chain)) - chain / chain.sum(-1, keepdims=True) + np.asarray(start)
    return bool(np.linalg.cond(matrix, np.inf) * jnp.finfo(dtype).eps > LAW_ERROR)


def stationary_rows(chain: Array) -> Array:
    """Return the last row alone, for a fragile chain. After a change it must be solved anew."""
    return chain_law(chain)[None]


def change_row(inverse: Array, state: Array, change: Array) -> Array:
    """Return R after `change` is added to one row of γP, or of P."""
    row = _combine(change, inverse)
    return inverse + jnp.outer(inverse[:, state], row * (1 / (1 - row[state])))


def _combine(weights: Array, rows: Array) -> Array:
    """Return the weighted sum of a matrix's first rows. A few short ones cost less than a call to a product."""
    if max(len(weights), rows.shape[1]) > FEW:
        return jnp.pad(weights, (0, len(rows) - len(weights))) @ rows  # a slice would be a copy
    return reduce(jnp.add, (weights[i] * rows[i] for i in range(len(weights))))


def draw_state(inverse: Array, uniform: Array) -> Array:
    """Return the state that a uniform selects from νᵀR."""
    return choose(running_sum(jnp.maximum(inverse[-1], 0)), uniform)


def running_sum(weights: Array) -> Array:
    """Return the cumulative sum. On a short vector, these forms are several times faster than `cumsum`."""
    if len(weights) > 32:
        return jnp.cumsum(weights)
    if len(weights) <= FEW:
        return jnp.stack(list(accumulate(weights)))
    return jnp.sum(jnp.where(jnp.tri(len(weights), dtype=bool), weights, 0), -1)
