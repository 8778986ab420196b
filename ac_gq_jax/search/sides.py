"""The two sides of a statement, and how far they are from breaking it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

# A search would find rounding errors if it were allowed to: a violation must exceed both of these.
ABSOLUTE, RELATIVE = 1e-10, 1e-6


class Sides(NamedTuple):
    """left ≤ right, or left = right for an identity, entry by entry. An entry counts `when` its hypotheses hold."""

    left: ArrayLike
    right: ArrayLike
    when: ArrayLike = True


def flat(sides: Sides) -> Sides:
    """Return the sides as vectors of one length."""
    return Sides(*map(jnp.ravel, jnp.broadcast_arrays(*sides)))


def ratio(left: Any, right: Any, slack: Any = ABSOLUTE) -> Any:
    """Return left/(right + slack), continued to a negative right side so that it exceeds 1 just when left is larger."""
    return np.where(right == -np.inf, left - right, (left - 2 * np.minimum(right, 0)) / (abs(right) + slack))


def relative_error(left: Any, right: Any) -> Any:
    """Return how far the sides of an identity are apart."""
    return abs(left - right) / (1 + abs(left) + abs(right))
