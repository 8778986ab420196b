"""A step, and the projection onto a Euclidean ball, as both papers use them."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

Tree = TypeVar("Tree")
SPHERE_ULPS = 64  # a projected point lies a few of them to either side of the sphere, by how the CPU rounds


def squared_norm(tree: Any) -> Array:
    """Return the sum of the squares of every entry of a pytree."""
    return jnp.asarray(sum(jnp.sum(leaf * leaf) for leaf in jax.tree.leaves(tree)))


def apply_step(weights: Tree, step: Tree) -> Tree:
    """Return weights + step, in the weights' dtype."""
    return optax.apply_updates(weights, step)  # type: ignore[arg-type, return-value]


def shrinkage(distance_sq: Array, radius: ArrayLike) -> Array:
    """Return min(1, radius / distance), also at distance 0 and at radius 0 or infinity."""
    outside = distance_sq > radius * radius
    # The inner `where`s keep NaN out of the gradient of the branch that is not taken.
    return jnp.where(outside, jnp.where(outside, radius, 1) / jnp.sqrt(jnp.where(outside, distance_sq, 1)), 1)


def reaches_sphere(distance_sq: Array, radius: ArrayLike) -> Array:
    """Say whether a point is on the sphere, to within rounding, or beyond it."""
    return distance_sq > radius * radius * (1 - SPHERE_ULPS * float(jnp.finfo(distance_sq.dtype).eps))


def is_unbounded(radius: ArrayLike) -> bool:
    """Say whether a radius is known, before anything runs, to be infinite. A step then pays nothing for it."""
    return isinstance(radius, float) and radius == math.inf


def project(weights: Tree, radius: ArrayLike, centre: Tree | None = None) -> Tree:
    """Return the point nearest to `weights` in the ball around `centre` (the origin by default).

    A point inside the ball comes back bit for bit, which `optax.projections` does not promise.
    """
    if is_unbounded(radius):
        return weights
    centre = optax.tree.zeros_like(weights) if centre is None else centre
    offset = optax.tree.sub(weights, centre)
    scale = shrinkage(squared_norm(offset), radius)
    return jax.tree.map(lambda w, c, d: jnp.where(scale < 1, c + scale.astype(w.dtype) * d, w), weights, centre, offset)
