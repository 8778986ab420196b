"""`fit_rate`: from errors by seed to a `Rate`, which holds their slope and the verdict on it."""

import html
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.verdicts.decision import (
    ROUNDED,
    decide,
    flattening_past,
    has_halves,
    is_rounding,
    too_few_beyond,
    too_little,
)
from ac_gq_jax.verdicts.error_tables import Errors, ErrorTable, read_errors, require_own_labels
from ac_gq_jax.verdicts.extrapolation import Outlook, outlook
from ac_gq_jax.verdicts.slopes import Curve, means, quantiles

UNSCALED = 1e-11  # the level of rounding, for errors that come without their run


@dataclass(frozen=True, kw_only=True)
class Rate:
    """A fitted slope and the verdict on it.

    Attributes:
        quantity, along: what was fitted against what.
        label: the case, in words.
        claimed: the exponent under test, or None where the slope stands alone.
        slope, low, high: the slope and its 95% interval over seeds. NaN where there is no fit.
        early, late: the slopes of the two halves of the points.
        second_half: of a time average, the slope of the mean over the second half of each run.
        quantile: the one over seeds that was fitted, or None for their mean.
        verdict: `tight`, `faster`, `slower`, `inconclusive`, or None without a claim.
        reason: why, and what would settle it.
        control: whether this is a run that must not get `tight`.
        x, mean, band: the points that were fitted, and their 5th and 95th percentiles over seeds.
        predicted: the mean path's and the noise's shares of the prediction at each x, if there is one.
    """

    quantity: str
    along: str
    label: str = ""
    claimed: float | None = None
    slope: float = math.nan
    low: float = math.nan
    high: float = math.nan
    early: float = math.nan
    late: float = math.nan
    second_half: float = math.nan
    quantile: float | None = None
    verdict: str | None = None
    reason: str = ""
    control: bool = False
    x: tuple[float, ...] = field(default=(), repr=False)
    mean: tuple[float, ...] = field(default=(), repr=False)
    band: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    predicted: tuple[tuple[float, ...], ...] = field(default=(), repr=False)

    def undecided(self, reason: str) -> "Rate":
        """Return this fit, with any verdict withdrawn for the reason given."""
        return replace(self, verdict=None if self.claimed is None else "inconclusive", reason=reason)

    def row(self) -> dict[str, Any]:
        """Return the fit for JSON, with None for NaN. `measured_over_predicted` is at the largest x."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        total = sum(share[-1] for share in self.predicted)
        values["measured_over_predicted"] = self.mean[-1] / total if total else None
        return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in values.items()}

    def _name(self) -> str:
        return f"{self.quantity} along {self.along}" + (f" ({self.label})" if self.label else "")

    def _slope(self) -> str:
        return f"{self.slope:.3f} [{self.low:.3f}, {self.high:.3f}]" if math.isfinite(self.slope) else ""

    def _repr_html_(self) -> str:
        """Return the table that a notebook shows."""
        rows = {
            "control" if self.control else "fit": self._name(),
            "slope [95%]": self._slope() or "no fit",
            "early, late": f"{self.early:.3f}, {self.late:.3f}" * math.isfinite(self.late),
            "second half of each run": f"{self.second_half:.3f}" if math.isfinite(self.second_half) else "",
            "claimed": "" if self.claimed is None else f"{self.claimed:g}",
            "verdict": self.verdict,
            "reason": self.reason,
        }
        cells = (f"<tr><th>{key}</th><td>{html.escape(text)}</td></tr>" for key, text in rows.items() if text)
        return f"<table>{''.join(cells)}</table>"

    def __str__(self) -> str:
        fit = f"slope {self._slope()}" if self._slope() else "no fit"
        if math.isfinite(self.second_half):
            fit += f", second half {self.second_half:.2f}"
        claim = "no claim" if self.claimed is None else f"claimed {self.claimed:g}: {self.verdict}"
        return f"{self._name()}: {fit}, {claim}" + (f" ({self.reason})" if self.reason else "")


class Rates(list[Rate]):
    """A list that a notebook shows as one table."""

    def _repr_html_(self) -> str:
        rows = [("fit", "slope [95%]", "claimed", "verdict", "reason")] + [
            (
                one._name(),
                one._slope(),
                "" if one.claimed is None else f"{one.claimed:g}",
                one.verdict or "",
                one.reason,
            )
            for one in self
        ]
        head, *body = ("".join(f"<td>{html.escape(text)}</td>" for text in row) for row in rows)
        return f"<table><tr>{head.replace('td>', 'th>')}</tr>{''.join(f'<tr>{row}</tr>' for row in body)}</table>"


def as_rates(rates: Rate | Iterable[Rate]) -> list[Rate]:
    """Return one fit or several as a list, and refuse anything else."""
    listed = list(rates) if isinstance(rates, Iterable) else [rates]
    if not all(isinstance(rate, Rate) for rate in listed):
        raise InputError("This takes a Rate, or a list of them. Fit the errors first, with fit_rate or fit_rates.")
    return listed


def fit_rate(
    errors: Errors,
    *,
    x: ArrayLike | None = None,
    along: str = "horizon",
    claimed: float | None = None,
    log_power: float = 0.0,
    label: str = "",
    control: bool = False,
    prediction: xr.DataArray | None = None,
    second_half: Errors | None = None,
    quantile: float | None = None,
    rounding: float = UNSCALED,
) -> Rate:
    """Fit log(mean error) on log x, and judge the claim that the error is O(x^claimed · log(x)^log_power).

    `errors` holds an error for each x and seed. It is a DataArray with the dimensions `along` and `seed`, a pandas
    table, a dict from x to the seeds' errors, or a plain array with the values of x in `x`.
    A seed with a NaN or infinite error counts as diverged.
    `prediction` is the predicted error along the same coordinate, best to far beyond the errors. The reason quotes it
    while the curve is still bending, and the verdict never depends on it.
    If the errors are time averages, give their means over the `second_half` of each run, in the same form: the start
    alone can give a whole average the claimed slope.
    `quantile` fits that quantile over the seeds in place of their mean, for a bound that holds with high probability.
    An error that has stopped falling under `rounding` gets no verdict.

    >>> horizons, noise = np.geomspace(1e3, 1e6, 7), np.random.default_rng(0).lognormal(0, 0.1, (7, 40))
    >>> errors = xr.DataArray(noise / horizons[:, None] ** 0.5, {"horizon": horizons}, ("horizon", "seed"))
    >>> fit_rate(errors, claimed=-0.5).verdict, fit_rate(errors, claimed=-1).verdict
    ('tight', 'slower')
    >>> fit_rate(errors.values, x=horizons, claimed=-0.5).verdict
    'tight'
    """
    if quantile is not None and not (isinstance(quantile, numbers.Real) and 0 < quantile < 1):
        raise InputError(f"quantile must lie between 0 and 1, such as 0.99, and is {quantile!r}.")
    table = _read(errors, along, x)
    halves = None if second_half is None else _read(second_half, along, x)
    if halves is not None and not (np.array_equal(halves.x, table.x) and halves.y.shape == table.y.shape):
        raise InputError(f"second_half must have the same values of {along} as the errors, and as many runs.")
    predicted = None if prediction is None else _predicted_points(prediction, along)
    if quantile is not None:
        label, quantile = ", ".join(filter(None, [label, f"quantile {quantile:g}"])), float(quantile)
    blank = Rate(quantity=table.quantity, along=along, label=label, claimed=claimed, control=control, quantile=quantile)
    rate, _ = _judged(blank, table, log_power, rounding, predicted)
    if halves is None:
        return rate
    # In small units a floor may be under any fixed level, but it is not then far under the whole mean.
    rounding = min(rounding, 1e-3 * abs(rate.mean[-1])) if rate.mean else rounding
    return _with_second_half(rate, *_judged(blank, halves, log_power, rounding, None))


def _read(errors: Errors, along: str, x: ArrayLike | None) -> ErrorTable:
    table = read_errors(errors, along, x)
    if x is not None:
        require_own_labels(errors, along, x)
    return ErrorTable(*_ascending(table), table.quantity)


def _judged(
    rate: Rate, table: ErrorTable, log_power: float, rounding: float, predicted: tuple[NDArray, NDArray] | None
) -> tuple[Rate, Curve | None]:
    """Fill in a fit, and return its curve too if that had enough for a verdict."""
    (x, y, _), along, claimed = table, rate.along, rate.claimed
    with np.errstate(invalid="ignore", over="ignore"):
        levels = _levels(y, rate.quantile)
        band = tuple(map(tuple, np.quantile(y, [0.05, 0.95], axis=1).tolist())) if len(x) else ()
    rate = replace(rate, x=tuple(x.tolist()), mean=tuple(levels[0].tolist()), band=band)
    if obstacle := _obstacle(x, y, levels[0], along):
        return rate.undecided(obstacle), None

    curve = Curve(x, y, levels)
    low, high = curve.slope.interval()
    rate = replace(rate, slope=curve.slope.value, low=low, high=high)
    if has_halves(curve):
        rate = replace(rate, early=curve.early.slope.value, late=curve.late.slope.value)
    if claimed is None:
        return rate, None
    if lack := too_little(curve, along) or (rate.quantile and too_few_beyond(rate.quantile, curve.seeds)):
        return rate.undecided(lack), None
    ahead = Outlook() if predicted is None else outlook(curve, *predicted, claimed, along)
    verdict, reason = decide(curve, claimed, log_power, along, ahead)
    if verdict != "tight" and is_rounding(curve, rounding):
        return rate.undecided(ROUNDED), None
    return replace(rate, verdict=verdict, reason=reason), curve


def _levels(y: NDArray, quantile: float | None) -> NDArray:
    if quantile is None or not len(y):
        return means(y)
    return quantiles(np.where(np.isfinite(y), y, np.inf), quantile)


def _with_second_half(whole: Rate, half: Rate, curve: Curve | None) -> Rate:
    """Heed the second half of the runs, where the start is forgotten.

    With steps 1/√T the start alone gives a time average the slope −½, wherever the rule ends. But a mean over T steps
    is at least half of that over the last T/2, so a second half that falls too slowly refutes the claim.
    """
    whole = replace(whole, second_half=half.slope)
    if curve is None or half.claimed is None or whole.verdict == "slower" or not math.isfinite(whole.slope):
        return whole
    if half.verdict == "slower":
        return replace(whole, verdict="slower", reason=f"over the second half of each run: {half.reason}")
    if whole.verdict != "inconclusive" and (tail := flattening_past(curve, half.claimed)):
        return whole.undecided(
            f"over the second half of each run, the error has a slope of {tail.slope.value:z.2f} from {whole.along} "
            f"{tail.x[0]:g} on, as at an error floor; run longer to see where it settles"
        )
    return whole


def _obstacle(x: NDArray, y: NDArray, fitted: NDArray, along: str) -> str:
    """Return why no slope can be fitted, or nothing."""
    if not np.isfinite(fitted).all():
        diverged = int((~np.isfinite(y)).any(0).sum())
        return f"{diverged} of {y.shape[1]} seeds diverged" if diverged else "the mean error overflows"
    if len(set(x)) < 2:
        return f"a fit needs more than one {along}"
    if (fitted < 0).any():
        return f"the mean error is negative at {along} {x[fitted < 0][0]:g}"
    if (fitted == 0).any():
        return f"the error is zero at {along} {x[fitted == 0][0]:g}" if fitted.any() else "the error is zero"
    return ""


def _predicted_points(prediction: xr.DataArray, along: str) -> tuple[NDArray, NDArray]:
    if not isinstance(prediction, xr.DataArray) or along not in prediction.coords:
        raise InputError(f"A prediction must be one labelled variable: xarray.DataArray(values, {{{along!r}: x}}).")
    if prediction[along].ndim != 1 or prediction.size != prediction[along].size:
        raise InputError(f"A prediction must vary along {along!r} alone. Pick one value of the rest with .sel().")
    x, y = _ascending(read_errors(prediction, along))
    return x, y[:, 0]


def _ascending(table: ErrorTable) -> tuple[NDArray, NDArray]:
    """Return the points that a log axis can hold, in order. An infinite width is not among them."""
    order = [i for i in np.argsort(table.x) if 0 < table.x[i] < np.inf]
    return table.x[order], table.y[order]
