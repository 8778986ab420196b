"""Real numbers without rounding. The arithmetic is FLINT's.

A number is a fraction (`fmpq`), an interval that holds it (`arb`), or a float if it is ±∞ or undefined (NaN). A branch
that is not taken may divide by zero, so those last must be carried along. An interval without ends says nothing, not
even that the number is defined.
"""

import math
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, fmpq

Real = Any  # fmpq | arb | float, whose operators FLINT types only in part
Truth = float  # one of these three, so that `and` is min, `or` is max, and `not` is 1 − x
NO, MAYBE, YES = 0.0, 0.5, 1.0

ZERO, HALF, ONE = fmpq(0), fmpq(1, 2), fmpq(1)
PRECISION, FINE = 512, 4096  # in bits, of an interval's centre. A long loop may lose a bit or two at each step
LONGEST = 2048  # in bits, of a fraction before it becomes an interval
TYPED_DIGITS, TYPED_DENOMINATOR = 12, 10**4
ROUNDED = 1e-13  # the relative doubt in a constant that was computed in floats
TOLERANCES = 2**14  # times the machine epsilon


class Undecided(Exception):
    """Intervals cannot settle a choice that the program makes, on this input."""


class OutOfReach(Undecided):
    """The program cannot be run without rounding, on any input."""


def typed(value: float) -> fmpq | None:
    """Return the short decimal or simple fraction that a float stands for, if there is one."""
    for simple in (Fraction(f"{value:.{TYPED_DIGITS}g}"), Fraction(value).limit_denominator(TYPED_DENOMINATOR)):
        if float(simple) == value:
            return fmpq(simple.numerator, simple.denominator)
    return None


def constant(value: float) -> Real:
    """Return what a program means by a float that is written in it.

    A small multiple of the machine epsilon is a tolerance for rounding, as in `pinv`, and so is 0 here.
    """
    if not math.isfinite(value):
        return value
    if (multiple := abs(value) / sys.float_info.epsilon) <= TOLERANCES and multiple.is_integer():
        return ZERO
    if (simple := typed(value)) is not None:
        return simple
    if abs(math.frexp(value)[0]) == 0.5 or (value.is_integer() and abs(value) <= 2**53):
        return fmpq(*value.as_integer_ratio())
    return arb(value) * arb(1, ROUNDED)


def nearest_float(x: Real) -> float:
    in_range = type(x) is not fmpq or x.height_bits() < sys.float_info.max_exp
    return float(x if in_range else arb(x))


def is_fraction(x: Real) -> bool:
    return type(x) is fmpq


def is_undefined(x: Real) -> bool:
    return type(x) is float and math.isnan(x)


def is_unknown(x: Real) -> bool:
    return type(x) is arb and not x.is_finite()


def is_finite(x: Real) -> Truth:
    return MAYBE if is_unknown(x) else NO if type(x) is float else YES


def _tidy(x: Real) -> Real:
    if type(x) is fmpq:
        return x if x.height_bits() <= LONGEST else arb(x)
    return ZERO if x == 0 else x


def _beside_infinity(operation: Callable, a: Real, b: Real) -> Real:
    """Where a result is ±∞, 0 or undefined, only the signs of the operands matter. NumPy knows the rules."""
    if is_undefined(a) or is_undefined(b):
        return math.nan
    signs = [x if type(x) is float else sign(x) for x in (a, b)]
    if any(type(x) is arb for x in signs):
        return arb.nan()
    with np.errstate(all="ignore"):
        return constant(float(operation(*map(float, signs))))


def add(a: Real, b: Real) -> Real:
    if type(a) is float or type(b) is float:
        return _beside_infinity(np.add, *(ZERO if is_finite(x) == YES else x for x in (a, b)))
    return _tidy(a + b)


def subtract(a: Real, b: Real) -> Real:
    return ZERO if a is b and is_finite(a) == YES else add(a, -b)


def multiply(a: Real, b: Real) -> Real:
    if type(a) is float or type(b) is float:
        return _beside_infinity(np.multiply, a, b)
    return _tidy(a * b)


def divide(a: Real, b: Real) -> Real:
    if type(a) is float or type(b) is float or b == 0:
        return _beside_infinity(np.divide, ONE if is_finite(a) == YES and type(b) is float else a, b)
    return _tidy(a / b)


def whole_power(x: Real, power: int) -> Real:
    if power <= 0:
        return divide(ONE, whole_power(x, -power)) if power else ONE
    if power == 1:
        return x
    half = whole_power(multiply(x, x), power // 2)
    return multiply(half, x) if power % 2 else half


def power(x: Real, exponent: Real) -> Real:
    if is_fraction(exponent) and exponent.q <= 2:
        return whole_power(x if exponent.q == 1 else sqrt(x), int(exponent.p))
    if is_fraction(x) and x == ONE:
        return ONE
    if type(exponent) is not fmpq and less(x, ZERO) != NO:  # the exponent may be whole, or it may not
        return arb.nan()
    return elementary(arb.exp, np.exp, multiply(exponent, elementary(arb.log, np.log, x)))


def sqrt(x: Real) -> Real:
    """An interval that reaches below 0, as one around a sum of squares may, is cut off there."""
    if less(x, ZERO) == YES:
        return math.nan
    if is_finite(x) != YES:
        return x
    if is_fraction(x) and x.p.is_square() and x.q.is_square():
        return x.sqrt()
    return arb(x).nonnegative_part().sqrt()


def elementary(enclose: Callable[[arb], arb], in_floats: Callable, x: Real) -> Real:
    """Return a function such as exp. Its value at ±∞, at a pole or outside its domain is taken from `in_floats`."""
    near = nearest_float(x)
    if type(x) is not float:
        if (value := enclose(arb(x))).is_finite():
            return value.fmpq() if value.is_integer() and abs(value) < 2**64 else value
        if not is_fraction(x) or math.isinf(near):
            return arb.nan()
    with np.errstate(all="ignore"):
        found = float(in_floats(near))
    is_exact = type(x) is float or x == fmpq(*near.as_integer_ratio())
    return constant(found) if is_exact or math.isnan(found) else arb.nan()


def less(a: Real, b: Real) -> Truth:
    if is_undefined(a) or is_undefined(b):
        return NO
    if is_unknown(a) or is_unknown(b):
        return MAYBE
    if type(a) is float or type(b) is float:
        a, b = (x if type(x) is float else 0.0 for x in (a, b))
    return NO if a is b or a >= b else YES if a < b else MAYBE


def at_most(a: Real, b: Real) -> Truth:
    return NO if is_undefined(a) or is_undefined(b) else 1 - less(b, a)


def equal(a: Real, b: Real) -> Truth:
    return min(at_most(a, b), at_most(b, a))


def decided(truth: Truth) -> bool:
    if truth == MAYBE:
        raise Undecided("it compares two numbers that are equal, or too close for intervals to tell apart")
    return truth == YES


def either(a: Real, b: Real) -> Real:
    """Return a number that stands for both."""
    if equal(a, b) == YES:
        return a
    return arb(a).union(arb(b)) if is_finite(a) == is_finite(b) == YES else arb.nan()


def maximum(a: Real, b: Real) -> Real:
    if is_undefined(a) or is_undefined(b):
        return math.nan
    return a if at_most(b, a) == YES else b if at_most(a, b) == YES else arb(a).max(arb(b))


def minimum(a: Real, b: Real) -> Real:
    if is_undefined(a) or is_undefined(b):
        return math.nan
    return a if at_most(a, b) == YES else b if at_most(b, a) == YES else arb(a).min(arb(b))


def sign(x: Real) -> Real:
    if is_undefined(x) or is_unknown(x):
        return x
    above, below = less(ZERO, x), less(x, ZERO)
    return arb(0, 1) if MAYBE in (above, below) else fmpq(int(above - below))


def floor(x: Real) -> Real:
    if is_finite(x) != YES:
        return x
    if is_fraction(x):
        return fmpq(x.floor())
    whole = x.floor().unique_fmpz()
    return x.floor() if whole is None else fmpq(whole)


def truncate(x: Real) -> Real:
    size = floor(abs(x))
    return size if equal(size, ZERO) == YES else multiply(sign(x), size)


def rounded(x: Real, to_even: bool) -> Real:
    if is_fraction(x) and to_even:
        return fmpq(x.round())
    return multiply(sign(x), floor(add(abs(x), HALF)))


def whole(x: Real) -> int:
    if not is_fraction(x := truncate(x)) or abs(x) >= 2**63:
        raise Undecided("it makes an integer of a number that is not known well enough, or is too large")
    return int(x.p)
