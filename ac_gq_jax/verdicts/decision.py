"""The verdict on a claimed exponent, and its reason. benchmarks/calibration.py measures how often it is wrong."""

import math

import numpy as np

from ac_gq_jax.verdicts.extrapolation import Outlook
from ac_gq_jax.verdicts.slopes import Curve, Estimate, slope_of

MIN_SEEDS, MIN_POINTS = 16, 4
MIN_BEYOND = 4  # seeds on the far side of a quantile
MIN_RANGE, MIN_HALF_RANGE = 8, 2  # the last x over the first, of the curve and of each half
TOLERANCE = 0.1  # on an exponent
BEND = 0.03  # a smaller change of slope between the halves counts as straight
STRICT = 0.98  # the level of the tests that can each withhold `tight`, so that together they seldom do so wrongly
ALIKE = 1e-6  # seeds that agree this closely differ by rounding alone
REMEMBERED = 0.9  # a correlation over seeds, between the errors at two horizons
FORGETTING = "as when a start is still being forgotten"
ROUNDED = "the error has fallen to the level of rounding, where it has no rate"
UNSEEN = "this much noise could hide a floor or a second term"

Doubt = tuple[str, str]  # what an undecided curve is doing, and what would settle it


def too_little(curve: Curve, along: str) -> str:
    """Return what a curve lacks for a verdict, or nothing."""
    points, span = len(set(curve.x)), _span(curve)
    if points < MIN_POINTS or curve.seeds < MIN_SEEDS:
        return f"a verdict needs {MIN_SEEDS} seeds and {MIN_POINTS} points; there are {curve.seeds} and {points}"
    if span < MIN_RANGE:
        return f"too short a range: {along} spans a factor of {span:.3g}, and a verdict needs {MIN_RANGE}"
    if not has_halves(curve):
        return f"the points are bunched: each half of them must span a factor of {MIN_HALF_RANGE} in {along}"
    return ""


def too_few_beyond(quantile: float, seeds: int) -> str:
    """Return what the seeds lack for a verdict on a quantile, or nothing."""
    needed = math.ceil(round(MIN_BEYOND / min(quantile, 1 - quantile), 6))
    return f"a verdict on this quantile needs {needed} seeds; there are {seeds}" if seeds < needed else ""


def is_rounding(curve: Curve, level: float) -> bool:
    """Return whether a curve ends under the level of rounding, and has stopped falling."""
    return curve.levels[0, -1] <= level and _tails(curve)[0].slope.interval()[1] > -TOLERANCE


def flattening_past(curve: Curve, claimed: float) -> Curve | None:
    """Return the shortest end of a curve whose slope is clearly above the claim, if there is one."""

    def is_past(slope: Estimate) -> bool:
        return slope.value > claimed + TOLERANCE and slope.interval(STRICT)[0] > claimed

    return next((tail for tail in _tails(curve) if is_past(tail.slope)), None)


def _tails(curve: Curve) -> list[Curve]:
    """Return the ends of the late half that span enough for a slope, shortest first."""
    ends = (curve[-points:] for points in range(2, len(curve.late.x) + 1))
    return [tail for tail in ends if _span(tail) >= MIN_HALF_RANGE] or [curve]


def has_halves(curve: Curve) -> bool:
    """Return whether a curve's two halves have slopes worth comparing."""
    return len(curve.x) >= MIN_POINTS and min(_span(curve.early), _span(curve.late)) >= MIN_HALF_RANGE


def decide(curve: Curve, claimed: float, log_power: float, along: str, outlook: Outlook) -> tuple[str, str]:
    """Return the verdict and its reason, for a curve that lacks nothing."""
    if _is_tight(curve, claimed):
        return "tight", "" if _stays(curve, claimed) else UNSEEN
    halves = f"early slope {curve.early.slope.value:z.2f}, late {curve.late.slope.value:z.2f}"
    growth = _growth(curve) if claimed <= 0 else ""
    if not (
        _bending(curve) or _turning(curve, claimed) or (outlook.settles and not _near(claimed, curve.late.slope.value))
    ):
        outlook = Outlook()
    if _is_slower(curve, claimed, log_power):
        return "slower", _join("; ", _join(": ", growth, halves), outlook.words)
    if not _is_steep(curve, claimed, along):
        what, remedy = _doubt(curve, claimed, log_power, along)
    elif transient := _transient(curve, along):
        what, remedy = transient
    else:
        return "faster", "the bound is loose here"
    # A prediction that says where the claim is reached knows better than our extrapolation.
    return "inconclusive", _join("; ", f"{growth or what}: {halves}", "" if outlook.settles else remedy, outlook.words)


def _is_tight(curve: Curve, claimed: float) -> bool:
    """Return whether the slope is near the claim throughout, and nothing says that it will not stay there."""
    early_low, early_high = curve.early.slope.interval()
    nearest_early = min(max(claimed, early_low), early_high)
    if not _near(claimed, *curve.slope.interval(), curve.late.slope.value, nearest_early) or _leaving(curve, claimed):
        return False
    # A small floor shows first as a slope slightly above the claim. Then the curve must be shown to stay near it.
    return not _is_above(curve, claimed) or _stays(curve, claimed)


def _stays(curve: Curve, claimed: float) -> bool:
    """Return whether the slope that the curve is heading for is shown to be near the claim."""
    return _near(claimed, *curve.ahead.interval(0.8))


def _is_above(curve: Curve, claimed: float) -> bool:
    """Return whether the slope is clearly above the claim, by however little, weighting the late half more."""
    return Estimate((curve.slope.draws + curve.late.slope.draws) / 2, curve.seeds).interval(STRICT)[0] > claimed


def _leaving(curve: Curve, claimed: float) -> Estimate | None:
    """Return the slope that the late half, or else the whole, is heading for, if it is clearly not the claim."""
    headings = (part.ahead for part in (curve.late, curve) if has_halves(part))
    return next((to for to in headings if not _near(claimed, to.value) and to.differs_from(claimed, STRICT)), None)


def _turning(curve: Curve, claimed: float) -> Estimate | None:
    """Return where a curve is heading, if it is near the claim now and leaving it."""
    return _leaving(curve, claimed) if _near(claimed, curve.late.slope.value) else None


def _is_slower(curve: Curve, claimed: float, log_power: float) -> bool:
    return curve.late.slope.interval()[0] - _logs(curve.late, log_power) > claimed + TOLERANCE and _bending(curve) >= 0


def _is_steep(curve: Curve, claimed: float, along: str) -> bool:
    """Return whether the curve is below the claim throughout, and no bend says that it will not stay there."""
    if max(curve.early.slope.value, curve.late.slope.value) >= claimed - TOLERANCE:
        return False
    highest = curve.slope.interval()[1]
    if not _bending(curve):
        return highest < (claimed if abs(curve.bend.value) < TOLERANCE else claimed - TOLERANCE)
    # Along the horizon, a bend may be a start that is being forgotten, and say nothing of what follows it.
    return along != "horizon" and max(highest, curve.ahead.interval()[1]) < claimed - TOLERANCE


def _transient(curve: Curve, along: str) -> Doubt | None:
    """Return why a straight, steep curve may not stay so. Its mean cannot tell, but its seeds can."""
    if remedy := _takeover(curve, along):
        return f"below the claim, but the seeds' spread is gaining on their mean, {FORGETTING}", remedy
    if along != "horizon" or curve.scatter.min() < ALIKE or curve.late.correlation < REMEMBERED:
        return None
    if curve.scatter_slope.interval()[1] < 0:  # noise is losing ground, so it will not take over
        return None
    middle = _round(curve.late.x[0], 3)
    what = f"below the claim, but a seed's last error follows from its error at horizon {middle:g}"
    return f"{what}, {FORGETTING}", "run longer, until the slope turns, or start nearer"


def _takeover(curve: Curve, along: str) -> str:
    """Say where noise takes over from the start, if the seeds' spread is clearly gaining on their mean."""
    if curve.scatter.min() < ALIKE:
        return ""
    gain = curve.scatter_slope
    if gain.value < TOLERANCE or not gain.differs_from(0, STRICT):
        return ""
    log_x = math.log(curve.x[-1]) + max(0, math.log(0.5 / curve.scatter[-1]) / gain.value)
    return f"at this pace the spread is half the mean by {_place(along, log_x)}, so fit from there on"


def _doubt(curve: Curve, claimed: float, log_power: float, along: str) -> Doubt:
    """Describe a curve that is neither tight, slower nor steep."""
    gap = curve.late.slope.value - claimed
    if _bending(curve):
        return _bend(curve, claimed, along)
    if heading := _turning(curve, claimed):
        return f"turning at the end, towards a slope of {heading.value:.2f}", _further(curve, along)
    if gap > TOLERANCE >= gap - _logs(curve.late, log_power):
        remedy = f"they add under {TOLERANCE} to a slope only from {_place(along, log_power / TOLERANCE)}"
        return "above the claim, but the bound's log factors could explain it", remedy
    return _noise(curve, claimed, log_power, along)


def _bend(curve: Curve, claimed: float, along: str) -> Doubt:
    """Describe a bend: towards the claim, past it, through it or away from it."""
    gap, rising = curve.late.slope.value - claimed, curve.bend.value > 0
    if claimed > 0 or curve.late.slope.value > 0:
        trend = "gaining slope" if rising else "losing slope"
    else:
        trend = "flattening" if rising else "steepening"
    if gap * curve.bend.value < 0:
        log_x = curve.late.centre + max(abs(gap) - TOLERANCE / 2, 0) / abs(curve.pace.value)
        return (
            f"still {trend}",
            f"at this pace the slope nears the claim by {_place(along, log_x)}, so fit from there on",
        )
    if gap < -TOLERANCE and trend == "steepening":
        remedy = _takeover(curve, along) or f"go on to larger {along}, until the slope turns"
        return f"still steepening, past the claim, {FORGETTING}", remedy
    if abs(gap) < abs(curve.early.slope.value - claimed):
        return f"still {trend}, through the claim", _further(curve, along)
    return f"{trend} away from the claim, as when another term takes over", _further(curve, along)


def _growth(curve: Curve) -> str:
    for part, words in ((curve.late, "the error grows"), (curve, "the error grew, though not at the end")):
        if part.slope.value > BEND and part.slope.differs_from(0):
            return words
    return ""


def _further(curve: Curve, along: str) -> str:
    first, last = _round(curve.late.x[0], 3), _round(curve.x[-1] * _span(curve), 2)
    return f"fit from {along} {first:g} to {last:g} to see where it settles"


def _noise(curve: Curve, claimed: float, log_power: float, along: str) -> Doubt:
    """Say how many seeds would decide a straight curve, if its slopes stay. An interval shrinks as 1/√seeds."""
    late = curve.late.slope
    if _near(claimed, late.value):
        deciding = [curve.slope, *[curve.ahead] * _is_above(curve, claimed)]
    elif late.value > claimed:
        deciding = [Estimate(late.draws - _logs(curve.late, log_power), curve.seeds)]
    else:
        deciding = [curve.early.slope, late]
    margins = np.array([abs(abs(one.value - claimed) - TOLERANCE) for one in deciding])
    reaches = np.array([np.ptp(one.interval()) / 2 for one in deciding])
    if margins.min() < TOLERANCE / 20 or (reaches < margins / 2).all():
        return "at the edge of the tolerance", _further(curve, along)
    times = max((reaches / margins).max() ** 2, 2)
    what = _what_noise_hides(curve, claimed, log_power)
    if times > 100:
        return what, "a wider range may settle it; this one would need over 100 times the seeds"
    return what, f"about {_round(curve.seeds * times, 2):.0f} seeds, or a wider range, should settle it"


def _what_noise_hides(curve: Curve, claimed: float, log_power: float) -> str:
    low, high = curve.slope.interval()
    if high < claimed - TOLERANCE:
        return "below the claim as a whole, but not shown to be so in both halves"
    if low - _logs(curve, log_power) > claimed + TOLERANCE:
        return "above the claim as a whole, but not shown to be so in the late half"
    return "too noisy to tell"


def _bending(curve: Curve) -> int:
    """Return 1 if the slope is clearly rising, −1 if it is clearly falling, and otherwise 0."""
    return int(np.sign(curve.bend.value)) if abs(curve.bend.value) > BEND and curve.bend.differs_from(0) else 0


def _logs(curve: Curve, log_power: float) -> float:
    """Return what the bound's log factors add to a curve's slope."""
    return log_power * float(slope_of(curve.x, np.log(np.log(np.maximum(curve.x, np.e)))))


def _join(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))


def _near(claimed: float, *slopes: float) -> bool:
    return all(abs(slope - claimed) <= TOLERANCE for slope in slopes)


def _span(curve: Curve) -> float:
    return round(float(curve.x[-1] / curve.x[0]), 4)  # 1/(1−γ) is seldom a whole number exactly


def _place(along: str, log_x: float) -> str:
    """Return an extrapolated x, to one digit."""
    return f"{along} {_round(math.exp(log_x), 1):g}" if log_x < math.log(1e15) else f"{along} 1e+15 or more"


def _round(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
