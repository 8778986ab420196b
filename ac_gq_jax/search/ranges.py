"""Named unknowns, and the map to them from the unit cube in which the search moves."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.jax_tools.projection import shrinkage

Instance = dict[str, Any]  # named arrays that describe a problem completely


class Range(NamedTuple):
    """Where the search may put one array.

    The scale is `linear`, `log` or `logit`. Or it is `law`, for rows that sum to 1, or `ball`, for rows of norm at
    most 1. Both keep their corners: a face of the cube gives a probability of exactly 0. A `share` is linear, and says
    how far an array lies between ends that depend on other unknowns.
    """

    low: float
    high: float
    shape: tuple[int, ...] = ()
    scale: str = "linear"

    def at(self, share: Array) -> Array:
        """Return the array whose entries lie at these shares of the range."""
        low, high, _, scale = self
        if scale == "law":
            weights = jnp.where(share.any(-1, keepdims=True), share**2, 1)  # squared, to reach rare moves
            return weights / weights.sum(-1, keepdims=True)
        if scale in ("linear", "ball", "share"):
            value = low * (1 - share) + high * share
            return value * shrinkage(jnp.sum(value**2, -1, keepdims=True), 1.0) if scale == "ball" else value
        if scale == "logit":
            low, high = low / (1 - low), high / (1 - high)
        value = low * jnp.exp(math.log(high / low) * share)
        return value / (1 + value) if scale == "logit" else value


Ranges = Mapping[str, Range]


def one_of(values: Instance, row: int) -> Instance:
    """Return one instance of a batch."""
    return {name: each[row] for name, each in values.items()}


def as_batch(values: Instance) -> Instance:
    return {name: np.asarray(each)[None] for name, each in values.items()}


def dimension(ranges: Ranges) -> int:
    """Return how many numbers a point of the cube has."""
    return sum(math.prod(each.shape) for each in ranges.values())


def decode(ranges: Ranges, point: Array) -> Instance:
    """Return the unknowns at a point of the cube."""
    draw, used = {}, 0
    for name, each in ranges.items():
        draw[name] = each.at(point[used : (used := used + math.prod(each.shape))].reshape(each.shape))
    return draw
