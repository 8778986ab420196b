"""The primitives that only move entries. JAX runs them on the entries' positions, so their meaning is its own."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from numpy.typing import NDArray

from ac_gq_jax.search.arithmetic import scalars

# Which operands hold entries. The others are indices.
DATA = {
    "gather": (0,),
    "dynamic_slice": (0,),
    "dynamic_update_slice": (0, 1),
    "scatter": (0, 2),
    **dict.fromkeys(("concatenate", "stack", "unstack", "split", "tile", "pad", "rev")),
}
COMBINING = {
    "scatter-add": scalars.add,
    "scatter-sub": scalars.subtract,
    "scatter-mul": scalars.multiply,
    "scatter-min": scalars.minimum,
    "scatter-max": scalars.maximum,
}


def _broadcast(array: NDArray, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any) -> NDArray:
    sizes = dict(zip(broadcast_dimensions, array.shape, strict=True))
    return np.broadcast_to(array.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(array: NDArray, *, start_indices: tuple, limit_indices: tuple, strides: tuple | None) -> NDArray:
    window: Any = (*map(slice, start_indices, limit_indices, strides or [1] * array.ndim), ...)
    return array[window]


# Most of a program is these, and JAX would compile each anew for each shape.
IN_NUMPY: dict[str, Callable] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": lambda array, new_sizes, dimensions, **_: array.transpose(dimensions or range(array.ndim)).reshape(
        new_sizes
    ),
    "squeeze": lambda array, dimensions: array.squeeze(tuple(dimensions)),
    "transpose": lambda array, permutation: array.transpose(permutation),
    **dict.fromkeys(("copy", "stop_gradient", "reduce_precision"), lambda array, **_: array),
}


def _frozen(indices: NDArray) -> tuple:
    return indices.shape, indices.dtype, indices.tobytes()


def _thawed(shape: tuple[int, ...], dtype: np.dtype, content: bytes) -> NDArray:
    return np.frombuffer(content, dtype).reshape(shape)


def move(primitive: Primitive, params: dict[str, Any], operands: list[NDArray]) -> list[NDArray]:
    data = DATA[primitive.name] or range(len(operands))
    described = tuple((one.shape,) if place in data else _frozen(one) for place, one in enumerate(operands))
    entries = np.concatenate([operands[place].ravel() for place in data])
    if "fill_value" in params:  # for an index out of range, which takes the position −1
        fill = math.nan if params["fill_value"] is None else float(params["fill_value"])
        entries = np.append(entries, [scalars.constant(fill) if entries.dtype == object else float(bool(fill))])
        params = params | {"fill_value": -1}
    origins = _origins(primitive, tuple(params.items()), described)
    return [entries[one.ravel()].reshape(one.shape) for one in origins]


@lru_cache(4096)
def _origins(primitive: Primitive, params: tuple, described: tuple) -> list[NDArray]:
    operands, used = [], 0
    for shape, *indices in described:
        size = 0 if indices else math.prod(shape)
        operands.append(_thawed(shape, *indices) if indices else np.arange(used, used + size).reshape(shape))
        used += size
    return jax.tree.leaves(jax.device_get(primitive.bind(*operands, **dict(params))))


def combine(name: str, params: dict[str, Any], array: NDArray, indices: NDArray, updates: NDArray) -> NDArray:
    """Run a scatter that adds to its array, or the like."""
    entries = array.flatten()
    targets = _targets(array.shape, _frozen(indices), updates.shape, params["dimension_numbers"], params["mode"])
    for target, update in zip(targets.flat, updates.flat, strict=True):
        if target >= 0:
            entries[target] = COMBINING[name](entries[target], update)
    return entries.reshape(array.shape)


@lru_cache(4096)
def _targets(shape: tuple[int, ...], indices: tuple, updates: tuple[int, ...], dimensions: Any, mode: Any) -> NDArray:
    """Return where each update goes, or −1. The transpose of adding them reads those places."""

    def scatter(values: jax.Array) -> jax.Array:
        return jax.lax.scatter_add(np.zeros(shape), _thawed(*indices), values, dimensions, mode=mode)

    [places] = jax.vjp(scatter, np.zeros(updates))[1](np.arange(1.0, math.prod(shape) + 1).reshape(shape))
    return np.asarray(places).astype(int) - 1
