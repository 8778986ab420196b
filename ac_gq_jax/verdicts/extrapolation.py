"""What a prediction says of a curve that is still bending, in words. It has no say in the verdict."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.verdicts.slopes import Curve, slope_of

REACHED, MISSED = 0.025, 0.1  # a predicted slope's distance from the claim, and from the measured slope
SYMBOLS = {"horizon": "T", "width": "m"}
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Outlook(NamedTuple):
    """A prediction's words, and whether they say where the claim is reached."""

    words: str = ""
    settles: bool = False


def outlook(curve: Curve, x: NDArray, predicted: NDArray, claimed: float, along: str) -> Outlook:
    """Say from where the prediction's slope stays at the claim, or else what it is at the end. `x` ascends."""
    usable = np.isfinite(predicted) & (predicted > 0) & (np.diff(x, prepend=0) > 0)
    x, log_y = x[usable], np.log(predicted[usable])
    if len(x) < 2 or x[-1] < curve.x[-1]:
        return Outlook()
    if x[0] <= curve.late.x[0]:
        late = float(slope_of(curve.late.x, np.interp(np.log(curve.late.x), np.log(x), log_y)))
        if abs(late - curve.late.slope.value) > MISSED and curve.late.slope.differs_from(late):
            return Outlook(f"the prediction is no guide, since its late slope is {_signed(late)}")

    ends, slopes = x[1:], np.diff(log_y) / np.diff(np.log(x))
    # A slope that only passes through the claim has not reached it.
    stays = np.logical_and.accumulate(abs(slopes - claimed)[::-1] <= REACHED)[::-1] & (ends >= curve.x[-1])
    if not stays.any():
        return Outlook(f"the prediction ends with a slope of {_signed(slopes[-1])} at {_place(along, ends[-1])}")
    first = stays.argmax()
    return Outlook(f"the prediction reaches {_signed(slopes[first])} by {_place(along, ends[first])}", settles=True)


def _signed(slope: float) -> str:
    return f"{slope:z.2f}".replace("-", "−")


def _place(along: str, x: float) -> str:
    """Return an x to one digit, as T=3·10⁷."""
    digit, power = f"{x:.0e}".split("e")
    large = f"{digit}·" * (digit != "1") + "10" + str(int(power)).translate(SUPERSCRIPTS)
    return f"{SYMBOLS.get(along, along)}={large if abs(math.log10(x)) >= 3 else f'{x:.3g}'}"
