"""A loop over many runs at once, with the runs on the last axis of every array.

`vmap` puts them first, which leaves XLA inner loops over a few features, too short to vectorise. So each operation is
mapped by itself, and whatever is the same at every step is computed before the loop.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.core.sampling import at_tick
from ac_gq_jax.jax_tools.jaxprs import Operation, Trace, trace
from ac_gq_jax.jax_tools.pytrees import Tree
from ac_gq_jax.sweep.lane_shortcuts import Value, as_table, shortcut

MIN_RUNS = 24  # LLVM unrolls a shorter loop over runs, instead of vectorising it. Multiples of 8 fill its vectors
MAX_ENTRIES = 32  # past this, the loops over an array's own entries vectorise, and whole rows are the cheaper look-up
# Primitives that `vmap` is known to map over a last axis. Some others, such as a bitcast, need the runs first.
ANY_AXIS = {
    *("abs", "neg", "sign", "not", "floor", "is_finite", "square", "integer_pow", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "logistic", "tanh", "sin", "cos", "erf"),
    *("rem", "xor", "shift_left", "shift_right_arithmetic", "shift_right_logical", "add_any"),
    *("convert_element_type", "stop_gradient", "reshard"),
    *("reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax", "argmin", "cumsum"),
    *("slice", "squeeze", "reshape", "transpose", "rev", "pad", "concatenate", "stack", "gather", "dynamic_slice"),
}


class Tables(Protocol):
    """A pytree that all the runs share."""

    @property
    def finite(self) -> bool:
        """Say whether it holds no infinity and no NaN."""


Shared = TypeVar("Shared", bound=Tables)


def run_steps(
    step: Callable[[Shared, Numbers, Tree, PyTree, Array], Tree],
    shared: Shared,
    lanes: Numbers,
    states: Tree,
    noise: PyTree,
    first: Array,
    end: Array,
) -> Tree:
    """Loop over step(shared, lane, state, noise, tick). As under `vmap`, the runs come and go on the first axis."""
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (lanes, states, noise))
    traced = trace(step, shared, *one[:2], jax.eval_shape(at_tick, one[2], first), first)

    def alone(numbers: Numbers, state: Tree, noise: PyTree) -> Tree:
        return jax.lax.fori_loop(first, end, lambda t, now: step(shared, numbers, now, at_tick(noise, t), t), state)

    # A print, an io_callback or a write to a ref must happen at every step, and in its order.
    if any(operation.has_effects for operation in traced.operations):
        return jax.vmap(alone)(lanes, states, noise)
    lanes, states, noise = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), (lanes, states, noise))
    states = _loop(traced, shared, lanes, states, noise, first, end)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), states)


def _loop(traced: Trace, shared: Tables, lanes: Numbers, states: Tree, noise: PyTree, first: Array, end: Array) -> Tree:
    """Replay a step's trace at every tick. The runs come and go on the last axis."""

    def given(place: int, tree: PyTree, by_run: bool) -> dict[int, Value]:
        pairs = zip(jax.tree.leaves(traced.arguments[place]), jax.tree.leaves(tree), strict=True)
        return {number: Value(leaf, by_run) for number, leaf in pairs}

    tables = given(0, shared, False)
    fixed = {number: Value(value, False) for number, value in traced.constants.items()} | tables | given(1, lanes, True)
    varying = _evaluate(traced.operations, fixed)
    for number in {one.inputs[0] for one in varying if one.primitive is jax.lax.dynamic_slice_p} & set(fixed):
        fixed[number] = as_table(fixed[number], finite=shared.finite and number in tables)

    def body(tick: Array, now: Tree) -> Tree:
        values = fixed | given(2, now, True) | given(3, at_tick(noise, tick), True) | given(4, tick, False)
        _evaluate(varying, values)
        return jax.tree.map(lambda n, old: jnp.broadcast_to(values[n].widened(), old.shape), traced.results, now)

    return jax.lax.fori_loop(first, end, body, states)


def _evaluate(operations: list[Operation], values: dict[int, Value]) -> list[Operation]:
    """Add to `values` all that follows from them, and return the operations that need more."""
    waiting = []
    for operation in operations:
        if all(number in values for number in operation.inputs):
            with operation.context.manager:
                outputs = _apply(operation, [values[number] for number in operation.inputs])
            values.update(zip(operation.outputs, outputs, strict=True))
        else:
            waiting.append(operation)
    return waiting


def _apply(operation: Operation, inputs: list[Value]) -> list[Value]:
    primitive, arrays = operation.primitive, [value.array for value in inputs]
    bind = partial(primitive.bind, **primitive.get_bind_params(operation.params))
    if not (by_run := any(value.by_run for value in inputs)):
        result = bind(*arrays)
    elif (result := shortcut(primitive, operation.params, inputs)) is None:
        result = _mapped(bind, inputs, -1 if primitive.name in ANY_AXIS else 0)
    return [Value(array, by_run) for array in (result if primitive.multiple_results else [result])]


def _mapped(bind: Callable[..., PyTree], inputs: list[Value], axis: int) -> PyTree:
    """Return the results with the runs last, from a `vmap` that sees them on `axis`."""
    arrays = [jnp.moveaxis(value.array, -1, axis) if value.by_run else value.array for value in inputs]
    return jax.vmap(bind, [axis if value.by_run else None for value in inputs], -1)(*arrays)
