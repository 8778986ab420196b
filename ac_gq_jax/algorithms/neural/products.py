"""Small products and row updates, in the forms that XLA runs fastest inside a fused loop."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

# A tile of the matrix fits in vector registers, and is wide enough for XLA to vectorise.
TILE_ROWS, TILE_COLUMNS = 4, 32
TILED_FROM_WIDTH = 128


def put_row(matrix: Array, index: Array, row: Array) -> Array:
    """Return the matrix with one row replaced. `.at[].set` is a scatter, which stops XLA from fusing the loop."""
    return jax.lax.dynamic_update_index_in_dim(matrix, row, index, 0)


def inner(a: Array, b: Array) -> Array:
    """Return aᵀb. As a product with a one-row matrix, XLA vectorises it; as a sum, it does not."""
    return (a[None] @ b)[0]


def tiled_size(width: int) -> int:
    """Return the size to pad a hidden layer to, so that `products` can cut it into tiles."""
    return width if width < TILED_FROM_WIDTH else width + -width % TILE_COLUMNS


def products(vectors: list[Array], matrix: Array) -> list[Array]:
    """Return each of a few vectors times one square matrix. A wide matrix is read once for all of them."""
    if len(vectors) == 1 or len(matrix) < TILED_FROM_WIDTH or len(matrix) % TILE_COLUMNS:
        return [vector @ matrix for vector in vectors]
    return list(jax.lax.platform_dependent(jnp.stack(vectors), matrix, cpu=_tiled_product, default=jnp.matmul))


def _tiled_product(thin: Array, matrix: Array) -> Array:
    """Return thin @ matrix, which XLA's own loop for a CPU takes fifty times as long to compute."""
    bands, tiles = len(matrix) // TILE_ROWS, len(matrix) // TILE_COLUMNS
    left = thin.reshape(len(thin), bands, TILE_ROWS)
    right = matrix.reshape(bands, TILE_ROWS, tiles, 1, TILE_COLUMNS)

    def add_band(count: Array, total: Array) -> Array:
        band = bands - 1 - count  # the backward pass goes the other way, so each starts on rows that are still cached
        factors = jax.lax.dynamic_index_in_dim(left, band, 1, keepdims=False)
        rows = jax.lax.dynamic_index_in_dim(right, band, 0, keepdims=False)
        return sum((factors[:, k, None] * rows[k] for k in range(TILE_ROWS)), total)

    total = jnp.zeros((tiles, len(thin), TILE_COLUMNS), thin.dtype)
    return jax.lax.fori_loop(jnp.uint32(0), jnp.uint32(bands), add_band, total).swapaxes(0, 1).reshape(thin.shape)


def after(value: Array, earlier: Array) -> Array:
    """Return a value that waits for another. XLA copies an array unless its update is known to follow every read."""
    return value + 0 * earlier


def sum_of_squares(tree: Any) -> Array:
    """Return a pytree's squared norm. A product adds the rows, since XLA would first add up each, slowly."""
    squares = [
        jnp.atleast_2d(leaf).reshape(-1, leaf.shape[-1] if leaf.ndim else 1) ** 2 for leaf in jax.tree.leaves(tree)
    ]
    return jnp.asarray(sum((jnp.ones(len(one), one.dtype) @ one).sum() for one in squares))
