"""A traced function, run one operation at a time on exact numbers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from flint import ctx
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from numpy.typing import NDArray

from ac_gq_jax.jax_tools.jaxprs import Operation, Trace, equations, total_work, trace
from ac_gq_jax.mdp.precision import without_rounding
from ac_gq_jax.search.arithmetic import arrays, matrices, moves, scalars
from ac_gq_jax.search.arithmetic.arrays import Complex, each, is_plain, is_real, truths
from ac_gq_jax.search.arithmetic.estimates import ESTIMATE, Estimator
from ac_gq_jax.search.arithmetic.scalars import OutOfReach, Undecided

RULES = arrays.RULES | matrices.RULES
MOST_WORK, OVERHEAD = 2 * 10**7, 20  # in operations on single numbers: of one call, and of one primitive
FLOATS_FOR_ONE = 3000  # compiled operations that take as long as one of those


def exactly(array: Any) -> Any:
    """Return a program's constant. Each distinct float in it becomes one number."""
    if jax.dtypes.issubdtype(getattr(array, "dtype", bool), jax.dtypes.prng_key):
        return array
    array = np.asarray(array)
    if array.dtype.kind == "c":
        return Complex(exactly(array.real), exactly(array.imag))
    if not jax.dtypes.issubdtype(array.dtype, np.floating):
        return array
    return each(cache(scalars.constant), array.astype(str).astype(float))  # a float32 has a shortest decimal of its own


class ExactFunction:
    """A function of arrays of exact numbers. Use it within `on_host`.

    A result that cannot be had is the `Undecided` that says why, so that it does not spoil the others.

    Attributes:
        work: the operations on single numbers, over all calls.
    """

    def __init__(self, function: Callable, *like: Any) -> None:
        with without_rounding(True):
            self._traced = trace(function, *like)
        self._inner: dict[ClosedJaxpr, Trace] = {}
        self._estimator = cache(Estimator)
        self._constants: dict[int, dict[int, Any]] = {}
        self.work = self._allowed = 0

    def __call__(self, *arguments: Any, precision: int = scalars.PRECISION) -> Any:
        self._allowed = self.work + MOST_WORK
        with ctx.workprec(precision):
            return self._run(self._traced, arguments)

    def _run(self, traced: Trace, arguments: Any) -> Any:
        if id(traced) not in self._constants:
            self._constants[id(traced)] = {place: exactly(one) for place, one in traced.constants.items()}
        given = zip(jax.tree.leaves(traced.arguments), jax.tree.leaves(arguments), strict=True)
        values = self._constants[id(traced)] | dict(given)
        for operation in traced.operations:
            if operation.outputs:
                results = self._attempt(operation, [values[place] for place in operation.inputs])
                values.update(zip(operation.outputs, results, strict=True))
        return jax.tree.map(values.__getitem__, traced.results)

    def _attempt(self, operation: Operation, operands: list[Any]) -> list[Any]:
        try:
            _raise_any(operands)
            results = self._apply(operation, operands)
        except Undecided as failure:
            return [failure] * len(operation.outputs)
        return results if isinstance(results, list) else [results]

    def _apply(self, operation: Operation, operands: list[Any]) -> Any:
        name, params = operation.primitive.name, operation.params
        if any(isinstance(one, Complex) for one in operands):
            if name not in arrays.OF_COMPLEX:
                raise OutOfReach(f"exact arithmetic does not cover `{name}` of complex numbers")
            return arrays.OF_COMPLEX[name](*operands, **params)
        self._count(name, params, operands)
        if operation.primitive is ESTIMATE:
            self.work += int(total_work(params["jaxpr"])) // FLOATS_FOR_ONE
            return self._estimator(params["jaxpr"])(operands)
        if name in CONTROL:
            return CONTROL[name](self._call, operands, **params)
        if name in moves.IN_NUMPY and isinstance(operands[0], np.ndarray):
            return moves.IN_NUMPY[name](*operands, **params)
        if all(map(is_plain, operands)):
            with operation.context.manager:
                return list(map(exactly, jax.tree.leaves(operation.primitive.bind(*operands, **params))))
        if name in moves.DATA:
            return [one if is_real(one) else truths(one) for one in moves.move(operation.primitive, params, operands)]
        if name in moves.COMBINING and is_real(operands[0]):
            return moves.combine(name, params, *operands)
        if name not in RULES:
            raise OutOfReach(f"exact arithmetic does not cover its operation `{name}`")
        if not any(map(is_real, operands)) and name not in arrays.OF_BOOLEANS:
            scalars.decided(scalars.MAYBE)
        return RULES[name](*operands, **params)

    def _count(self, name: str, params: dict[str, Any], operands: list[Any]) -> None:
        size = max((one.size for one in operands), default=0)
        if name == "dot_general":
            (summed, _), (batch, _) = params["dimension_numbers"]
            shared = np.prod([operands[0].shape[axis] for axis in (*summed, *batch)])
            size = 2 * operands[0].size * operands[1].size // max(shared, 1)
        elif name in matrices.RULES:
            size *= operands[0].shape[-1] ** 2
        self.work += OVERHEAD + (int(size) if name in RULES else 0)
        if self.work > self._allowed:
            raise OutOfReach(f"it takes over {MOST_WORK:,} operations, which is too many for exact arithmetic")

    def _call(self, jaxpr: ClosedJaxpr, *operands: Any) -> list[Any]:
        if jaxpr not in self._inner:
            self._inner[jaxpr] = trace(jaxpr_as_fun(jaxpr), *jaxpr.in_avals)
        self._count("", {}, [])
        return _raise_any(self._run(self._inner[jaxpr], operands))


def _raise_any(values: list[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, Undecided):
            raise value.with_traceback(None)
    return values


def _scan(
    call: Callable, operands: list, *, jaxpr: ClosedJaxpr, length: int, reverse: bool, **counts: Any
) -> list[NDArray]:
    first, last = counts["num_consts"], counts["num_consts"] + counts["num_carry"]
    carry, rows = operands[first:last], []
    for at in range(length)[:: -1 if reverse else 1]:
        results = call(jaxpr, *operands[:first], *carry, *(one[at, ...] for one in operands[last:]))
        carry, row = results[: len(carry)], results[len(carry) :]
        if any(isinstance(one, Complex) for one in row):
            raise OutOfReach("exact arithmetic does not cover a loop that gives complex numbers")
        rows.append(row)
    if not rows:
        return carry + [exactly(np.zeros((0, *one.shape), one.dtype)) for one in jaxpr.out_avals[len(carry) :]]
    return carry + [np.stack(parts) for parts in zip(*rows[:: -1 if reverse else 1], strict=True)]


def _while(
    call: Callable, operands: list, *, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, **counts: int
) -> list[NDArray]:
    """Under `vmap` each lane has a condition, and keeps its values once that is false."""
    first, last = counts["cond_nconsts"], counts["cond_nconsts"] + counts["body_nconsts"]
    carry = operands[last:]
    while (going := each(scalars.decided, call(cond_jaxpr, *operands[:first], *carry)[0]).astype(bool)).any():
        moved = call(body_jaxpr, *operands[first:last], *carry)
        pairs = zip(moved, carry, strict=True)
        carry = moved if going.all() else [np.where(going.T, new.T, old.T).T for new, old in pairs]
    return carry


def _cond(call: Callable, operands: list, *, branches: tuple[ClosedJaxpr, ...], **_: Any) -> list[NDArray]:
    return call(branches[int(operands[0])], *operands[1:])


def _linear_solve(call: Callable, operands: list, *, jaxprs: Any, const_lengths: Any) -> list[NDArray]:
    if any(one.primitive.name == "while" for one in equations(jaxprs.solve.jaxpr)):
        raise OutOfReach("it solves a linear system by iteration. Use jnp.linalg.solve")
    first = const_lengths.matvec + const_lengths.vecmat
    return call(jaxprs.solve, *operands[first : first + const_lengths.solve], *operands[sum(const_lengths) :])


CONTROL: dict[str, Callable] = {"scan": _scan, "while": _while, "cond": _cond, "custom_linear_solve": _linear_solve}
