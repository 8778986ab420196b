"""What a function's trace says about it: its operations in a row, what it reads, and how much work it is."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, jaxprs_in_params

# Calls that only wrap a function. Nothing here differentiates, so their own rules do not matter.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
# LAPACK's routines, by their cost beside a solve of the same size.
ROUTINES = dict.fromkeys(("lu", "cholesky", "triangular_solve"), 1) | dict.fromkeys(
    ("qr", "geqrf", "householder_product", "eig", "eigh", "svd", "schur"), 32
)
ROUNDS, CALL = 8, 100  # guesses: of a `while` loop, and at the work of calling LAPACK


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Yield every operation, at any depth."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def shapes(variables: Sequence[Any]) -> list[ShapedArray]:
    """Return the shape and dtype of each of a trace's variables."""
    return [one.aval for one in variables]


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


def following(traced: Trace, carried: Any, arguments: Any) -> set[int]:
    """Of a step that returns its `carried` arguments anew, return those that come to depend on some arguments."""
    arrays = list(zip(jax.tree.leaves(carried), jax.tree.leaves(traced.results), strict=True))
    found: set[int] = set()
    while more := {old for old, new in arrays if old not in found and reads(traced, new, (arguments, list(found)))}:
        found |= more
    return found


def solve_work(jaxpr: Jaxpr) -> int:
    """Return the work of a program's largest call to LAPACK, counting a solve of size n as n³."""

    def work(equation: JaxprEqn) -> int:
        sizes = [one.shape for one in shapes(equation.invars)]
        return ROUTINES[equation.primitive.name] * max(map(math.prod, sizes)) * min(sizes[0][-2:])

    return max((work(one) for one in equations(jaxpr) if one.primitive.name in ROUTINES), default=1)


def largest_array(jaxpr: Jaxpr) -> int:
    """Return the size of the largest array that a program makes."""
    made = (one.aval for equation in equations(jaxpr) for one in equation.outvars)
    return max((math.prod(getattr(one, "shape", ())) for one in made), default=1)


def total_work(jaxpr: Jaxpr) -> float:
    """Return a rough count of a program's operations on single numbers. A loop of unknown length counts as `ROUNDS`."""

    def work(equation: JaxprEqn) -> float:
        name, params = equation.primitive.name, equation.params
        sizes = [math.prod(getattr(one, "shape", ())) for one in shapes([*equation.invars, *equation.outvars])]
        if inner := list(jaxprs_in_params(params)):
            return sum(map(total_work, inner)) * (ROUNDS if name == "while" else params.get("length", 1))
        if name == "dot_general":
            return sizes[-1] * math.prod(shapes(equation.invars)[0].shape[i] for i in params["dimension_numbers"][0][0])
        if name in ROUTINES:
            return ROUTINES[name] * (CALL + max(sizes) * shapes(equation.invars)[0].shape[-1])
        return sizes[-1] if equation.outvars else 0

    return sum(map(work, jaxpr.eqns))
