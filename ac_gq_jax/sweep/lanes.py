"""A loop over many runs at once, with the runs on the last axis of every array.

`vmap` puts them first, which leaves XLA inner loops over a few features, too short to vectorise. So each operation is
mapped by itself, and whatever is the same at every step is computed before the loop.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.engine import at_tick
from ac_gq_jax.tracing import Operation, trace

MIN_RUNS = 24  # LLVM unrolls a shorter loop over runs, instead of vectorising it. Multiples of 8 fill its vectors
MAX_ENTRIES = 32  # past this, the loops over an array's own entries vectorise, and whole rows are the cheaper look-up
FEW_ROWS, PICKED = 12, 512  # rows and entries of a table that is looked up by a product
SMALL = 1024  # entries of a product or a table, up to which arithmetic on all of them beats a call or a scatter


class Value(NamedTuple):
    array: Any
    by_run: bool
    flat: Any = None  # of a table. Flattening it inside the loop doubles a step's cost
    columns: Any = None  # of a small table


def run_steps(step: Callable, shared: Any, lanes: Any, states: Any, noise: Any, first: Array, end: Array) -> Any:
    """Loop over step(shared, lane, state, noise, tick). As under `vmap`, the runs come and go on the first axis."""
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (lanes, states, noise))
    traced = trace(lambda *given: step(*given), shared, *one[:2], jax.eval_shape(at_tick, one[2], first), first)
    lanes, states, noise = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), (lanes, states, noise))

    def given(place: int, tree: Any, by_run: bool) -> dict[int, Value]:
        pairs = zip(jax.tree.leaves(traced.arguments[place]), jax.tree.leaves(tree), strict=True)
        return {number: Value(leaf, by_run) for number, leaf in pairs}

    fixed = {number: Value(value, False) for number, value in traced.constants.items()}
    fixed |= given(0, shared, False) | given(1, lanes, True)
    varying = _evaluate(traced.operations, fixed)
    for table in {one.inputs[0] for one in varying if one.primitive.name == "dynamic_slice"} & set(fixed):
        array, by_run = fixed[table][:2]
        columns = _as_columns(array) if shared.finite and table in jax.tree.leaves(traced.arguments[0]) else None
        fixed[table] = Value(array, by_run, jnp.ravel(array), columns)

    def body(tick: Array, now: Any) -> Any:
        values = fixed | given(2, now, True) | given(3, at_tick(noise, tick), True) | given(4, tick, False)
        _evaluate(varying, values)
        return jax.tree.map(lambda n, old: jnp.broadcast_to(_widen(values[n]), old.shape), traced.results, now)

    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), jax.lax.fori_loop(first, end, body, states))


def _as_columns(table: Array) -> Array | None:
    """A small table's rows come sooner from a product with one-hot columns than from a gather. It must be finite."""
    if table.ndim < 2 or len(table) > FEW_ROWS or table.size > PICKED or jnp.issubdtype(table.dtype, jnp.integer):
        return None
    return table.reshape(len(table), -1).T.astype(jnp.promote_types(table.dtype, jnp.float32))


def _evaluate(operations: list[Operation], values: dict[int, Value]) -> list[Operation]:
    """Add to `values` all that follows from them, and return the operations that need more."""
    waiting = []
    for operation in operations:
        if all(number in values for number in operation.inputs):
            outputs = _apply(operation, [values[number] for number in operation.inputs])
            values.update(zip(operation.outputs, outputs, strict=True))
        else:
            waiting.append(operation)
    return waiting


def _apply(operation: Operation, inputs: list[Value]) -> list[Value]:
    bind, arrays = partial(operation.primitive.bind, **operation.params), [value.array for value in inputs]
    if not (by_run := any(value.by_run for value in inputs)):
        result = bind(*arrays)
    elif (own := RULES.get(operation.primitive.name)) is None or (result := own(inputs, **operation.params)) is None:
        result = jax.vmap(bind, [-1 if value.by_run else None for value in inputs], -1)(*arrays)
    return [Value(array, by_run) for array in (result if operation.primitive.multiple_results else [result])]


def _widen(value: Value) -> Array:
    """Return an array with an axis of runs, if only of length 1."""
    return value.array if value.by_run else jnp.asarray(value.array)[..., None]


def _shape(value: Value) -> tuple[int, ...]:
    return jnp.shape(value.array)[: -1 if value.by_run else None]


def _look_up(inputs: list[Value], *, slice_sizes: tuple[int, ...]) -> Array | None:
    """`table[index]`, as a gather of single entries, which is faster than a gather of rows and a transpose."""
    table, *starts = inputs
    shape = _shape(table)
    if not any(start.by_run for start in starts) or table.array.size >= 2**32:
        return None
    index: Any = np.ravel_multi_index(tuple(np.indices(slice_sizes)), shape).astype(np.uint32)[..., None]
    moving = [axis for axis, size in enumerate(slice_sizes) if size < shape[axis]]
    if not moving:
        return None
    if table.columns is not None and moving == [0] and slice_sizes[0] == 1:
        chosen = np.arange(shape[0])[:, None] == jnp.clip(starts[0].array, 0, shape[0] - 1)
        rows = jnp.matmul(table.columns, chosen.astype(table.columns.dtype), precision="highest")
        return rows.astype(table.array.dtype).reshape(*slice_sizes, -1)
    corner = sum(
        jnp.clip(_widen(starts[axis]), 0, shape[axis] - slice_sizes[axis]).astype(jnp.uint32)
        * np.uint32(math.prod(shape[axis + 1 :]))
        for axis in moving
    )
    if index.size > 1:  # this changes nothing, but XLA would otherwise compute the corner again for each entry
        corner = jnp.minimum(corner, math.prod(shape) + np.arange(2, dtype=np.uint32)[:, None]).min(0)
    index = corner + index
    if table.by_run:
        runs = table.array.shape[-1]
        index = index * np.uint32(runs) + np.arange(runs, dtype=np.uint32)
    flat = jnp.ravel(table.array) if table.flat is None else table.flat
    return flat.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _write(inputs: list[Value]) -> Array | None:
    """A write at the same place in every run."""
    table, update, *starts = inputs
    if any(start.by_run for start in starts):
        return None
    runs = (table if table.by_run else update).array.shape[-1]
    whole, part = (jnp.broadcast_to(_widen(one), (*_shape(one), runs)) for one in (table, update))
    return jax.lax.dynamic_update_slice(whole, part, [*(start.array for start in starts), 0 * starts[0].array])


def _scatter(combine: Callable, inputs: list[Value], *, dimension_numbers: Any, mode: Any, **_: Any) -> Array | None:
    """`table.at[i, j]` of a small table, as a choice among all its entries. A scatter would loop over the runs."""
    (table, index, update), shape = inputs, _shape(inputs[0])
    axes = tuple(range(len(dimension_numbers.inserted_window_dims)))
    leading = dimension_numbers.inserted_window_dims == dimension_numbers.scatter_dims_to_operand_dims == axes
    if not leading or _shape(index) != (len(axes),) or _shape(update) != shape[len(axes) :]:
        return None
    if math.prod(shape) > SMALL or mode == jax.lax.GatherScatterMode.CLIP:
        return None
    hits = [np.indices(shape)[axis, ..., None] == _widen(index)[axis] for axis in axes]
    return jnp.where(reduce(jnp.logical_and, hits), combine(_widen(table), _widen(update)), _widen(table))


def _product(inputs: list[Value], *, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Array | None:
    """A small matrix product, as products and a sum, which XLA fuses with their neighbours."""
    contracted, batch = dimension_numbers
    free = [[i for i in range(len(_shape(v))) if i not in (*contracted[k], *batch[k])] for k, v in enumerate(inputs)]
    if math.prod(_shape(inputs[0])) * math.prod(_shape(inputs[1])[i] for i in free[1]) > SMALL:
        return None
    left, right = (
        _widen(v).astype(preferred_element_type).transpose(*batch[k], *free[k], *contracted[k], -1)
        for k, v in enumerate(inputs)
    )
    middle, kept = len(batch[0]) + len(free[0]), len(batch[0]) + len(free[0]) + len(free[1])
    product = jnp.expand_dims(left, range(middle, kept)) * jnp.expand_dims(right, range(len(batch[0]), middle))
    return product.sum(tuple(range(kept, product.ndim - 1)), dtype=product.dtype)


def _broadcast(inputs: list[Value], *, shape: tuple[int, ...], broadcast_dimensions: Any, **_: Any) -> Array:
    array = inputs[0].array
    return jax.lax.broadcast_in_dim(array, (*shape, array.shape[-1]), (*broadcast_dimensions, len(shape)))


def _entrywise(primitive: Any, inputs: list[Value], **params: Any) -> Array:
    shape = jnp.broadcast_shapes(*map(_shape, inputs))
    runs = next(value.array.shape[-1] for value in inputs if value.by_run)
    return primitive.bind(*(jnp.broadcast_to(_widen(value), (*shape, runs)) for value in inputs), **params)


ENTRYWISE = "add sub mul div max min lt le gt ge eq ne and or pow select_n"
RULES: dict[str, Callable[..., Array | None]] = {
    "dynamic_slice": _look_up,
    "dynamic_update_slice": _write,
    "scatter": partial(_scatter, lambda old, new: new),
    "scatter-add": partial(_scatter, jnp.add),
    "dot_general": _product,
    "broadcast_in_dim": _broadcast,
    **{name: partial(_entrywise, getattr(jax.lax, f"{name}_p")) for name in ENTRYWISE.split()},
}
