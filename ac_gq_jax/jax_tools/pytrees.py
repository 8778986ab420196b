"""Small functions on pytrees of arrays."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.jax_tools.digests import digest

Tree = TypeVar("Tree")
STATIC = {"static": True}  # marks a dataclass field that a program is compiled for


def when(condition: Array, function: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Return function(state) if the condition holds, else state.

    Unlike `lax.cond`, a loop of at most one pass works in place, and under `vmap` it is skipped unless a lane needs it.
    """
    return jax.lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), function(c[1])), (condition, state))[1]


def where_changed(condition: Array, new: Tree, old: Tree) -> Tree:
    """Return `new` if the condition holds, else `old`. An array that is the same in both costs no copy."""
    return jax.tree.map(lambda one, other: other if one is other else jnp.where(condition, one, other), new, old)


def cast(tree: Tree, dtype: Any) -> Tree:
    """Return a pytree of host arrays with its floating-point leaves in `dtype`."""
    return jax.tree.map(
        lambda leaf: np.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, tree
    )


def shapes_of(tree: Any) -> Any:
    """Return a pytree with the shape and dtype of each array in its place."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def by_shapes(function: Callable) -> Callable:
    """Remember a function's results by its arguments' structure and shapes, which are all that it is given."""
    known: dict[Any, Any] = {}

    def remembered(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(shapes := shapes_of(arguments))
        if (key := (structure, *leaves)) not in known:
            known[key] = function(*shapes)
        return known[key]

    return remembered


def fingerprint(tree: Any) -> str:
    """Return a name for the contents of a pytree of arrays."""
    leaves = jax.tree.leaves_with_path(tree)
    layout = [(jax.tree_util.keystr(path), leaf.shape, leaf.dtype.str) for path, leaf in leaves]
    return digest(repr(layout), *(leaf.tobytes() for _, leaf in leaves))


def in_precision(tree: Tree, dtype: Any) -> Tree:
    """Return a pytree with its floats in `dtype`, and no type wider than JAX now allows. Host arrays stay there.

    Each is a new object, since JAX remembers how it converted an array, whatever its precision has become.
    """

    def converted(leaf: Any) -> Any:
        leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
        wanted = jax.dtypes.canonicalize_dtype(dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype)
        return leaf.astype(wanted) if isinstance(leaf, jax.Array) else np.asarray(leaf, wanted).view()

    return jax.tree.map(converted, tree)


def tree_bytes(tree: Any) -> int:
    """Return the memory that a pytree's arrays take."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
