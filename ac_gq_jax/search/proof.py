"""Whether an inequality fails on one instance, by exact or interval arithmetic."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import ctx, fmpq
from numpy.typing import NDArray

from ac_gq_jax.search.arithmetic import scalars
from ac_gq_jax.search.arithmetic.arrays import each
from ac_gq_jax.search.arithmetic.scalars import MAYBE, ONE, YES, OutOfReach, Real, Truth, Undecided, nearest_float
from ac_gq_jax.search.ranges import Instance, Ranges
from ac_gq_jax.search.sides import RELATIVE, Sides, ratio

LONGEST_WRITTEN = 100  # in bits
TOO_WIDE = "the intervals around its sides or its hypotheses are too wide, as after a division by a number near 0"


class Judgement(NamedTuple):
    """What exact arithmetic says of the worst entry.

    Attributes:
        fails: whether the hypotheses hold, and left exceeds right by more than the tolerance.
        applies: whether the hypotheses hold.
        obstacle: why `fails` is not known, if it is not.
    """

    fails: Truth
    left: Real = np.nan
    right: Real = np.nan
    applies: Truth = MAYBE
    obstacle: Undecided | None = None

    @property
    def proved(self) -> bool:
        return self.fails == YES

    @property
    def out_of_reach(self) -> bool:
        return isinstance(self.obstacle, OutOfReach)

    @property
    def kind(self) -> str:
        """`exact` if neither side is an interval, and else `interval`."""
        return "exact" if all(isinstance(side, fmpq | float) for side in (self.left, self.right)) else "interval"

    @property
    def sides(self) -> tuple[float, float]:
        return nearest_float(self.left), nearest_float(self.right)

    @property
    def fractions(self) -> tuple[Any, Any]:
        """The sides of an exact judgement. An infinite one stays a float."""
        left, right = (
            Fraction(int(side.p), int(side.q)) if scalars.is_fraction(side) else side
            for side in (self.left, self.right)
        )
        return left, right


@np.errstate(all="ignore")
def judge(sides: Sides, floor: float) -> Judgement:
    """Judge vectors of exact sides. A violation must exceed `floor`, and `RELATIVE` times the right side.

    The tolerance forgives a true statement the small constants that guard its code, as in log(p + 1e-12).
    """
    if obstacles := [one for one in sides if isinstance(one, Undecided)]:
        return Judgement(MAYBE, obstacle=max(obstacles, key=lambda one: isinstance(one, OutOfReach)))
    lefts, rights, when = map(np.asarray, sides)
    least, share = (fmpq(*one.as_integer_ratio()) for one in (floor, RELATIVE))

    def exceeds(left: Real, right: Real) -> Truth:
        finite = not isinstance(right, float)
        return scalars.less(right + share * abs(right) + least if finite else right, left)

    with ctx.workprec(scalars.PRECISION):
        fails = np.minimum(when, each(exceeds, lefts, rights).astype(float))
    ratios = ratio(each(nearest_float, lefts).astype(float), each(nearest_float, rights).astype(float), floor)
    worst = np.lexsort((np.nan_to_num(ratios, nan=-np.inf), when, fails))[-1]
    obstacle = Undecided(TOO_WIDE) if fails[worst] == MAYBE else None
    return Judgement(fails[worst], lefts[worst], rights[worst], float(when[worst]), obstacle)


def as_fractions(values: Instance, ranges: Ranges) -> dict[str, NDArray]:
    """Return simple fractions within rounding of an instance, whose rows lie exactly in their simplex or ball."""
    found = {name: each(_fraction, np.asarray(value, float)) for name, value in values.items()}
    for name, within in ranges.items():
        for row in _rows(found[name]) if within.scale in ("law", "ball") else ():
            largest = np.abs(row).argmax()
            if within.scale == "law":
                row[largest] += ONE - row.sum()
            while within.scale == "ball" and (row * row).sum() > ONE:
                row[largest] -= scalars.sign(row[largest]) / 10**14
    return found


def _rows(array: NDArray) -> Iterable[NDArray]:
    return (array[at] for at in np.ndindex(array.shape[:-1]))


def _fraction(value: float) -> fmpq:
    simple, decimal = scalars.typed(value), Fraction(f"{value:.15g}")
    return fmpq(decimal.numerator, decimal.denominator) if simple is None else simple


def written(number: Real) -> str:
    """Return a fraction in full, if it is short, and any other number to seven digits: after a ≈, or with its ±."""
    near = nearest_float(number)
    if isinstance(number, float):
        return {np.inf: "∞", -np.inf: "−∞"}.get(near, "undefined")
    if not scalars.is_fraction(number):
        if scalars.is_unknown(number):
            return "unknown"
        if (radius := float(number.rad())) > 1e-7 * max(abs(near), 1e-7):
            return f"{near:.7g} ± {radius:.2g}"
        return f"≈{0 if number.contains(0) else near:.7g}"
    if number.height_bits() > LONGEST_WRITTEN:
        return f"≈{near:.7g}"
    decimal = f"{near:.15g}"
    return decimal if number.q > 100 and Fraction(decimal) == Fraction(str(number)) else str(number)
