"""Faster ways than `vmap` to apply a few primitives to arrays whose last axis is the runs.

A shortcut serves only the forms that it was written for, and returns None for any other. Those go to `vmap`.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, Primitive
from jax.sharding import NamedSharding
from jaxtyping import Array

from ac_gq_jax.jax_tools.runtime import has_avx512

FEW_ROWS, PICKED = 12, 512  # rows and entries of a table that is looked up by a product
LONG_ROW = 12  # entries
SMALL = 1024  # entries of a product or a table, up to which arithmetic on all of them beats a call or a scatter
MAX_SIZE = 2**31 - 1  # entries of any input, so that a place in it fits every index type of DTYPES
FLOATS = tuple(map(np.dtype, ("float32", "float64")))
DTYPES = FLOATS + tuple(map(np.dtype, ("bool", "int32", "int64", "uint32", "uint64")))


class Value(NamedTuple):
    """An array that all runs share, or one whose last axis is the runs."""

    array: Array
    by_run: bool
    flat: Array | None = None  # of a table. Flattening it inside the loop doubles a step's cost
    columns: Array | None = None  # of a small table

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape in one run."""
        return jnp.shape(self.array)[: -1 if self.by_run else None]

    @property
    def dtype(self) -> np.dtype:
        return jax.typeof(self.array).dtype

    def widened(self) -> Array:
        """Return the array with an axis of runs, if only of length 1."""
        return self.array if self.by_run else jnp.asarray(self.array)[..., None]


class Shortcut(NamedTuple):
    """`accepts` names every parameter of the primitive, with a test of the values that `apply` was written for."""

    apply: Callable[..., Array | None]
    accepts: dict[str, Callable[[Any], bool]]


def shortcut(primitive: Primitive, params: dict[str, Any], inputs: list[Value]) -> Array | None:
    """Return a primitive's result with the runs last, or None if no shortcut was written for this form of it."""
    if primitive not in SHORTCUTS or not all(map(_is_ordinary, inputs)):
        return None
    apply, accepts = SHORTCUTS[primitive]
    if params.keys() != accepts.keys() or not all(accepts[name](value) for name, value in params.items()):
        return None
    return apply(inputs, **params)


def as_table(value: Value, finite: bool) -> Value:
    """Return a value with the layouts that speed up a look-up in it."""
    if not _is_ordinary(value):
        return value
    return value._replace(flat=jnp.ravel(value.array), columns=_as_columns(value) if finite else None)


def _is_ordinary(value: Value) -> bool:
    return value.dtype in DTYPES and 0 < math.prod(jnp.shape(value.array)) <= MAX_SIZE


def _as_columns(table: Value) -> Array | None:
    """With AVX-512, a product with one-hot columns finds a small table's rows soonest. The table must be finite."""
    if not has_avx512() or table.by_run or table.dtype not in (*FLOATS, np.dtype(bool)):
        return None
    if len(table.shape) < 2 or table.shape[0] > FEW_ROWS or math.prod(table.shape) > PICKED:
        return None
    return table.array.reshape(table.shape[0], -1).T.astype(jnp.promote_types(table.dtype, jnp.float32))


def _runs(inputs: list[Value]) -> int:
    return next(value.array.shape[-1] for value in inputs if value.by_run)


def _look_up(inputs: list[Value], *, slice_sizes: tuple[int, ...]) -> Array | None:
    """`table[index]`, at a place that differs between the runs. As in `dynamic_slice`, the starts are clipped."""
    table, *starts = inputs
    moving = [axis for axis, size in enumerate(slice_sizes) if size < table.shape[axis]]
    if 0 in slice_sizes or not any(starts[axis].by_run for axis in moving):
        return None
    if table.columns is not None and moving == [0] and slice_sizes[0] == 1:
        return _pick_rows(table.columns, starts[0].array).astype(table.dtype).reshape(*slice_sizes, -1)
    is_row = moving == list(range(len(moving))) and all(slice_sizes[axis] == 1 for axis in moving)
    corner = sum(
        jnp.clip(starts[axis].widened(), 0, table.shape[axis] - slice_sizes[axis]).astype(jnp.uint32)
        * np.uint32(math.prod(table.shape[axis + 1 :]))
        for axis in moving
    )
    if is_row and not table.by_run and math.prod(slice_sizes) >= LONG_ROW:
        return _gather_rows(table, jnp.asarray(corner), slice_sizes)
    return _gather_entries(table, jnp.asarray(corner), slice_sizes)


def _pick_rows(columns: Array, index: Array) -> Array:
    rows = columns.shape[1]
    chosen = np.arange(rows)[:, None] == jnp.clip(index, 0, rows - 1)
    return jnp.matmul(columns, chosen.astype(columns.dtype), precision="highest")


def _gather_rows(table: Value, corner: Array, sizes: tuple[int, ...]) -> Array:
    """A long row is copied whole, and so has one index to check."""
    length = math.prod(sizes)
    rows = jnp.reshape(table.array if table.flat is None else table.flat, (-1, length))
    chosen = rows.at[corner // np.uint32(length)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return chosen.T.reshape(*sizes, -1)


def _gather_entries(table: Value, corner: Array, sizes: tuple[int, ...]) -> Array:
    """For a short slice, a gather of single entries is faster than a gather of rows and a transpose."""
    offsets = np.asarray(np.ravel_multi_index(tuple(np.indices(sizes)), table.shape), np.uint32)[..., None]
    if offsets.size > 1:  # this changes nothing, but XLA would otherwise compute the corner again for each entry
        corner = jnp.minimum(corner, math.prod(table.shape) + np.arange(2, dtype=np.uint32)[:, None]).min(0)
    index = corner + offsets
    if table.by_run:
        runs = table.array.shape[-1]
        index = index * np.uint32(runs) + np.arange(runs, dtype=np.uint32)
    flat = jnp.ravel(table.array) if table.flat is None else table.flat
    return flat.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _write(inputs: list[Value]) -> Array | None:
    """A write at the same place in every run."""
    table, update, *starts = inputs
    if not starts or any(start.by_run for start in starts):
        return None
    whole, part = (jnp.broadcast_to(one.widened(), (*one.shape, _runs(inputs))) for one in (table, update))
    corner = [*(start.array for start in starts), np.zeros((), starts[0].dtype)]
    return lax.dynamic_update_slice_p.bind(whole, part, *corner)  # lax's function would wrap a negative start again


def _scatter(
    combine: Callable[[Array, Array], Array],
    inputs: list[Value],
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    **_: object,
) -> Array | None:
    """`table.at[i, j]` of a small table, as a choice among all its entries. A scatter would loop over the runs."""
    table, index, update = inputs
    axes = tuple(range(len(dimension_numbers.inserted_window_dims)))
    leading = lax.ScatterDimensionNumbers(tuple(range(len(update.shape))), axes, axes)
    if not axes or dimension_numbers != leading or math.prod(table.shape) > SMALL:
        return None
    if index.shape != (len(axes),) or update.shape != table.shape[len(axes) :]:
        return None
    hits = [np.indices(table.shape, index.dtype)[axis, ..., None] == index.widened()[axis] for axis in axes]
    return jnp.where(reduce(jnp.logical_and, hits), combine(table.widened(), update.widened()), table.widened())


def _product(
    inputs: list[Value],
    *,
    dimension_numbers: lax.DotDimensionNumbers,
    preferred_element_type: np.dtype | None,
    **_: object,
) -> Array | None:
    """A small matrix product in one precision, as products and a sum, which XLA fuses with their neighbours."""
    dtype = inputs[0].dtype if preferred_element_type is None else preferred_element_type
    if dtype not in FLOATS or any(value.dtype != dtype for value in inputs):
        return None
    contracted, batch = dimension_numbers
    free = [[i for i in range(len(v.shape)) if i not in (*contracted[k], *batch[k])] for k, v in enumerate(inputs)]
    if math.prod(inputs[0].shape) * math.prod(inputs[1].shape[i] for i in free[1]) > SMALL:
        return None
    left, right = (v.widened().transpose(*batch[k], *free[k], *contracted[k], -1) for k, v in enumerate(inputs))
    middle, kept = len(batch[0]) + len(free[0]), len(batch[0]) + len(free[0]) + len(free[1])
    product = jnp.expand_dims(left, range(middle, kept)) * jnp.expand_dims(right, range(len(batch[0]), middle))
    return product.sum(tuple(range(kept, product.ndim - 1)), dtype=dtype)


def _broadcast(
    inputs: list[Value], *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: object
) -> Array:
    return lax.broadcast_in_dim(inputs[0].array, (*shape, _runs(inputs)), (*broadcast_dimensions, len(shape)))


def _entrywise(primitive: Primitive, inputs: list[Value], **params: object) -> Array:
    shape = (*jnp.broadcast_shapes(*(value.shape for value in inputs)), _runs(inputs))
    return primitive.bind(*(jnp.broadcast_to(value.widened(), shape) for value in inputs), **params)


def _any(value: object) -> bool:
    return True


def _none(value: object) -> bool:
    return value is None


def _unsplit(sharding: NamedSharding | None) -> bool:
    return sharding is None or all(axis is None for axis in sharding.spec)


def _no_algorithm(precision: object) -> bool:
    """A `Precision` only permits rounding. A `DotAlgorithm` prescribes it."""
    return precision is None or (type(precision) is tuple and all(isinstance(one, lax.Precision) for one in precision))


def _drops(mode: lax.GatherScatterMode) -> bool:
    """In these modes, XLA leaves out an update that is out of range."""
    return mode in (lax.GatherScatterMode.FILL_OR_DROP, lax.GatherScatterMode.PROMISE_IN_BOUNDS)


def _adds(update: Jaxpr | None) -> bool:
    return update is not None and [(one.primitive, one.invars) for one in update.eqns] == [(lax.add_p, update.invars)]


_SCATTER: dict[str, Callable[[Any], bool]] = {
    "dimension_numbers": _any,
    "indices_are_sorted": _any,
    "unique_indices": _any,
    "mode": _drops,
    "update_consts": lambda consts: not consts,
}
_ARITHMETIC = (lax.add_p, lax.sub_p, lax.div_p, lax.pow_p, lax.max_p, lax.min_p)
_LOGIC = (lax.lt_p, lax.le_p, lax.gt_p, lax.ge_p, lax.eq_p, lax.ne_p, lax.and_p, lax.or_p, lax.select_n_p)
SHORTCUTS: dict[Primitive, Shortcut] = {
    lax.dynamic_slice_p: Shortcut(_look_up, {"slice_sizes": _any}),
    lax.dynamic_update_slice_p: Shortcut(_write, {}),
    # `.at[].apply` is this primitive too, with its function as the update_jaxpr.
    lax.scatter_p: Shortcut(partial(_scatter, lambda old, new: new), _SCATTER | {"update_jaxpr": _none}),
    lax.scatter_add_p: Shortcut(partial(_scatter, jnp.add), _SCATTER | {"update_jaxpr": _adds}),
    lax.dot_general_p: Shortcut(
        _product,
        {
            "dimension_numbers": _any,
            "precision": _no_algorithm,
            "preferred_element_type": _any,
            "out_sharding": _unsplit,
        },
    ),
    lax.broadcast_in_dim_p: Shortcut(_broadcast, {"shape": _any, "broadcast_dimensions": _any, "sharding": _unsplit}),
    lax.mul_p: Shortcut(partial(_entrywise, lax.mul_p), {"out_dtype": _none}),
    **{primitive: Shortcut(partial(_entrywise, primitive), {}) for primitive in _ARITHMETIC + _LOGIC},
}
