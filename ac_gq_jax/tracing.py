"""What a function's trace says about it: its operations in a row, what it reads, and how much work it is."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from ac_gq_jax.rewriting import equations

# Calls that only wrap a function. Nothing here differentiates, so their own rules do not matter.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
CUBIC = {"lu", "cholesky", "qr", "eig", "eigh", "svd", "schur"}


class Operation(NamedTuple):
    """One primitive. Its inputs and outputs are numbered values.

    Attributes:
        context: JAX's settings where it was traced, such as `threefry_partitionable`. Its `manager` restores them.
    """

    primitive: Primitive
    params: dict[str, Any]
    inputs: list[int]
    outputs: list[int]
    has_effects: bool
    context: Any  # JAX does not export its type


class Trace(NamedTuple):
    """A function as one row of operations, without repeats and those whose results are not used.

    Attributes:
        arguments, results: the numbers of their values, as pytrees.
        constants: the values that are known from the start.
    """

    operations: list[Operation]
    arguments: Any
    results: Any
    constants: dict[int, Any]


def trace(function: Callable, *arguments: Any) -> Trace:
    """Trace a function afresh, on arrays or their shapes."""
    closed, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
    leaves, structure = jax.tree.flatten(arguments)
    operations, constants, numbers = [], {}, iter(range(len(leaves), 2**62))
    seen: dict[Any, Any] = {}

    def constant(value: Any) -> int:
        constants[number := next(numbers)] = value
        return number

    def literal(one: Literal) -> int:
        key = one.aval, np.asarray(one.val).tobytes()
        return seen[key] if key in seen else seen.setdefault(key, constant(one.val))

    def operate(equation: Any, inputs: list[int]) -> list[int]:
        outputs = [next(numbers) for _ in equation.outvars]
        key = (equation.primitive, equation.ctx, *inputs, *equation.params.items())
        has_effects = bool(equation.effects)
        if has_effects or seen.setdefault(key, outputs) is outputs:
            operations.append(
                Operation(equation.primitive, equation.params, inputs, outputs, has_effects, equation.ctx)
            )
            return outputs
        return seen[key]

    def inline(closed: Any, inputs: list[int]) -> list[int]:
        jaxpr = closed.jaxpr
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(constant, closed.consts), *inputs], strict=True))

        def read(variables: Any) -> list[int]:
            return [literal(one) if isinstance(one, Literal) else known[one] for one in variables]

        for equation in jaxpr.eqns:
            if equation.primitive.name in CALLS:
                outputs = inline(equation.params[CALLS[equation.primitive.name]], read(equation.invars))
            else:
                outputs = operate(equation, read(equation.invars))
            known.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    results = inline(closed, list(range(len(leaves))))
    live = sources(operations, results)
    return Trace(
        [one for one in operations if one.has_effects or not live.isdisjoint(one.outputs)],
        jax.tree.unflatten(structure, range(len(leaves))),
        jax.tree.unflatten(jax.tree.structure(shapes), results),
        constants,
    )


def sources(operations: list[Operation], results: Any) -> set[int]:
    """Return the values that some results may depend on. An effect, such as a write to a ref, counts too."""
    live = set(jax.tree.leaves(results))
    for operation in reversed(operations):
        if operation.has_effects or not live.isdisjoint(operation.outputs):
            live.update(operation.inputs)
    return live


def reads(traced: Trace, results: Any, arguments: Any) -> bool:
    """Say whether any of these results may depend on any of these arguments."""
    return not sources(traced.operations, results).isdisjoint(jax.tree.leaves(arguments))


def work(jaxpr: Any) -> int:
    """Return the size of the largest array that a jaxpr makes, counting a factorisation of size n as n³."""

    def sizes(equation: Any) -> Iterator[int]:
        yield from (math.prod(getattr(one.aval, "shape", ())) for one in equation.outvars)
        if equation.primitive.name in CUBIC:
            yield math.prod(shape := equation.invars[0].aval.shape) * min(shape[-2:])

    return max((size for equation in equations(jaxpr) for size in sizes(equation)), default=1)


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
