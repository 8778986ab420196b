"""JAX's primitives on arrays that hold no rounded numbers.

Reals are in arrays of objects, and integers and booleans in NumPy's own. An array of floats holds booleans too, of
which some may be `MAYBE`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cmp_to_key, partial, reduce
from typing import Any

import jax
import numpy as np
import scipy.special
from flint import arb, fmpq
from numpy.typing import NDArray

from ac_gq_jax.search.arithmetic import scalars
from ac_gq_jax.search.arithmetic.scalars import MAYBE, NO, ONE, YES, ZERO, Real, decided

Rule = Callable[..., Any]


@dataclass(frozen=True)
class Complex:
    """An array of complex numbers, such as eigenvalues. Those are in no fixed order, so none can be picked out."""

    real: NDArray
    imag: NDArray


def each(function: Callable, *arrays: Any) -> NDArray:
    """Apply a function of numbers entry by entry."""
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def truths(array: Any) -> NDArray:
    """Return booleans as such, unless one is `MAYBE`."""
    array = np.asarray(array, float)
    return array if (array == MAYBE).any() else array.astype(bool)


def is_real(array: Any) -> bool:
    return isinstance(array, Complex) or array.dtype == object


def is_plain(array: Any) -> bool:
    """Say whether JAX can work on an array as it is."""
    return not is_real(array) and array.dtype != float


def fold(function: Callable, first: Real, array: NDArray, axes: Any) -> NDArray:
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, 2, 1, identity=first).reduce(array, axis=axes), object)


def matmul(a: NDArray, b: NDArray) -> NDArray:
    return fold(scalars.add, ZERO, each(scalars.multiply, a[..., None], b[..., None, :, :]), -2)


def _dot_general(a: NDArray, b: NDArray, *, dimension_numbers: Any, **_: Any) -> NDArray:
    def grouped(array: NDArray, summed: tuple, batch: tuple) -> tuple[NDArray, list[int]]:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        sizes = [[array.shape[axis] for axis in group] for group in (batch, free, summed)]
        return as_reals(array).transpose(*batch, *free, *summed).reshape([*map(math.prod, sizes)]), sizes[1]

    summed, batch = dimension_numbers
    (left, rows), (right, columns) = grouped(a, summed[0], batch[0]), grouped(b, summed[1], batch[1])
    return matmul(left, right.mT).reshape([*(a.shape[axis] for axis in batch[0]), *rows, *columns])


def as_reals(array: NDArray) -> NDArray:
    if is_real(array):
        return array
    return each(lambda value: arb(0.5, 0.5) if value == MAYBE else fmpq(int(value)), array)


def _convert(array: NDArray, *, new_dtype: np.dtype, **_: Any) -> NDArray | Complex:
    if jax.dtypes.issubdtype(new_dtype, np.floating):
        return as_reals(array)
    if new_dtype == np.bool_:
        return truths(1 - each(scalars.equal, as_reals(array), ZERO))
    if new_dtype.kind == "c":
        return Complex(as_reals(array), np.full(array.shape, ZERO, object))
    return each(scalars.whole, as_reals(array)).astype(new_dtype)


def _select(which: NDArray, *cases: NDArray) -> NDArray:
    if which.dtype != float:
        return np.asarray(np.choose(which.astype(int), cases, mode="clip"), np.result_type(*cases))
    no, yes = cases

    def pick(truth: float, no: Real, yes: Real) -> Real:
        return scalars.either(no, yes) if truth == MAYBE else yes if truth == YES else no

    if is_real(no):
        return each(pick, which, no, yes)
    sure, chosen = (which != MAYBE) | (no == yes), np.where(which == YES, yes, no)
    if no.dtype.kind in "bf":
        return truths(np.where(sure, chosen, MAYBE))
    decided(YES if sure.all() else MAYBE)
    return chosen


def _order(a: Any, b: Any) -> int:
    """Compare as a sort does, which puts NaN last."""
    if scalars.is_undefined(a) or scalars.is_undefined(b):
        return scalars.is_undefined(a) - scalars.is_undefined(b)
    return decided(scalars.less(b, a)) - decided(scalars.less(a, b))


def _argsort(keys: list[NDArray], axis: int, direction: int = 1) -> NDArray:
    def compare(one: NDArray, other: NDArray) -> int:
        return direction * next(filter(None, map(_order, one, other)), 0)

    rows = np.moveaxis(np.stack([*map(as_reals, keys)], -1), axis, -2)
    order = np.empty(rows.shape[:-1], int)
    for at in np.ndindex(rows.shape[:-2]):
        order[at] = [i for _, i in sorted(zip(map(cmp_to_key(compare), rows[at]), range(rows.shape[-2]), strict=True))]
    return np.moveaxis(order, -1, axis)


def _sort(*operands: NDArray, dimension: int, num_keys: int, **_: Any) -> list[NDArray]:
    order = _argsort(list(operands[:num_keys]), dimension)
    return [np.take_along_axis(one, order, dimension) for one in operands]


def _top_k(array: NDArray, *, k: int, axis: int, **_: Any) -> list[NDArray]:
    order = _argsort([array], axis, -1).take(range(k), axis)
    return [np.take_along_axis(array, order, axis), order.astype(np.int32)]


def _arg(best: Callable, array: NDArray, *, axes: tuple[int], index_dtype: np.dtype) -> NDArray:
    def first_best(row: NDArray) -> int:
        top = reduce(best, row)
        return next(i for i, one in enumerate(row) if not _order(one, top))

    return np.apply_along_axis(first_best, axes[0], as_reals(array)).astype(index_dtype)


def _running(function: Callable, array: NDArray, *, axis: int, reverse: bool) -> NDArray:
    turn = partial(np.flip, axis=axis) if reverse else np.asarray
    return turn(np.frompyfunc(function, 2, 1).accumulate(turn(array), axis))


def _modulus(z: Complex) -> NDArray:
    return each(scalars.sqrt, each(scalars.add, *(each(scalars.multiply, part, part) for part in (z.real, z.imag))))


def _by_parts(function: Callable, *operands: Complex, **_: Any) -> Complex:
    return Complex(each(function, *(one.real for one in operands)), each(function, *(one.imag for one in operands)))


def _complex_product(a: Complex, b: Complex, **_: Any) -> Complex:
    times = partial(each, scalars.multiply)
    real = each(scalars.subtract, times(a.real, b.real), times(a.imag, b.imag))
    return Complex(real, each(scalars.add, times(a.real, b.imag), times(a.imag, b.real)))


def _entrywise(function: Callable, *arrays: NDArray, **_: Any) -> NDArray:
    return each(function, *map(as_reals, arrays))


def _comparison(function: Callable, *arrays: NDArray) -> NDArray:
    return truths(each(function, *map(as_reals, arrays)))


def _reduction(function: Callable, first: Real, array: NDArray, *, axes: tuple[int, ...], **_: Any) -> NDArray:
    return fold(function, first, array, tuple(axes))


ELEMENTARY = {
    name: partial(scalars.elementary, getattr(arb, name), getattr(np, name))
    for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    + ("asin", "acos", "atan", "asinh", "acosh", "atanh")
} | {
    "lgamma": partial(scalars.elementary, arb.lgamma, scipy.special.gammaln),
    "erf": partial(scalars.elementary, arb.erf, scipy.special.erf),
    "erfc": partial(scalars.elementary, arb.erfc, scipy.special.erfc),
    "erf_inv": partial(scalars.elementary, arb.erfinv, scipy.special.erfinv),
}
ENTRYWISE: dict[str, Callable] = ELEMENTARY | {
    "add": scalars.add,
    "add_any": scalars.add,
    "sub": scalars.subtract,
    "mul": scalars.multiply,
    "div": scalars.divide,
    "neg": operator.neg,
    "abs": abs,
    "pow": scalars.power,
    "square": lambda x: scalars.multiply(x, x),
    "sqrt": scalars.sqrt,
    "rsqrt": lambda x: scalars.divide(ONE, scalars.sqrt(x)),
    "cbrt": lambda x: scalars.multiply(scalars.sign(x), scalars.power(abs(x), fmpq(1, 3))),
    "exp2": partial(scalars.power, fmpq(2)),
    "logistic": lambda x: scalars.divide(ONE, scalars.add(ONE, ELEMENTARY["exp"](-x))),
    "max": scalars.maximum,
    "min": scalars.minimum,
    "clamp": lambda low, x, high: scalars.minimum(scalars.maximum(x, low), high),
    "sign": scalars.sign,
    "floor": scalars.floor,
    "ceil": lambda x: -scalars.floor(-x),
    "rem": lambda a, b: scalars.subtract(a, scalars.multiply(b, scalars.truncate(scalars.divide(a, b)))),
}
COMPARISONS: dict[str, Callable] = {
    "lt": scalars.less,
    "le": scalars.at_most,
    "gt": lambda a, b: scalars.less(b, a),
    "ge": lambda a, b: scalars.at_most(b, a),
    "eq": scalars.equal,
    "ne": lambda a, b: 1 - scalars.equal(a, b),
    "lt_to": lambda a, b: _order(a, b) < 0,
    "le_to": lambda a, b: _order(a, b) <= 0,
    "is_finite": scalars.is_finite,
}
FOLDS = {
    "sum": (scalars.add, ZERO),
    "prod": (scalars.multiply, ONE),
    "max": (scalars.maximum, -math.inf),
    "min": (scalars.minimum, math.inf),
}
# These serve where an operand is real or undecided.
RULES: dict[str, Rule] = {
    **{name: partial(_entrywise, function) for name, function in ENTRYWISE.items()},
    **{name: partial(_comparison, function) for name, function in COMPARISONS.items()},
    **{f"reduce_{name}": partial(_reduction, *pair) for name, pair in FOLDS.items()},
    **{f"cum{name}": partial(_running, function) for name, (function, _) in FOLDS.items()},
    "integer_pow": lambda array, y: each(partial(scalars.whole_power, power=y), array),
    "round": lambda array, rounding_method: each(partial(scalars.rounded, to_even=bool(rounding_method)), array),
    "convert_element_type": _convert,
    "dot_general": _dot_general,
    "select_n": _select,
    "sort": _sort,
    "top_k": _top_k,
    "argmax": partial(_arg, scalars.maximum),
    "argmin": partial(_arg, scalars.minimum),
    "and": lambda a, b: truths(np.minimum(a, b)),
    "or": lambda a, b: truths(np.maximum(a, b)),
    "not": lambda array: truths(1 - array),
    "reduce_and": lambda array, axes, **_: truths(array.min(tuple(axes), initial=YES)),
    "reduce_or": lambda array, axes, **_: truths(array.max(tuple(axes), initial=NO)),
}
OF_COMPLEX: dict[str, Rule] = {
    **{name: partial(_by_parts, ENTRYWISE[name]) for name in ("add", "sub", "neg")},
    "mul": _complex_product,
    "abs": _modulus,
    "real": operator.attrgetter("real"),
    "imag": operator.attrgetter("imag"),
}
OF_BOOLEANS = ("convert_element_type", "select_n", "and", "or", "not", "reduce_and", "reduce_or")
