"""Predictions for the cells of a sweep: exact where the rule is affine, and by small steps elsewhere."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xarray as xr

from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.prediction import moments
from ac_gq_jax.prediction.approximate import Outcome, approximate, problems
from ac_gq_jax.prediction.sampled_check import TOLERANCE
from ac_gq_jax.sweep.plan import Plan, at_horizons

PROJECTS = 1e-3  # share of updates above which the unprojected dynamics no longer describe a run
STANDARD_ERRORS, FEWEST_SEEDS = 4, 8
STRATA = 0.01  # by which a run's time average may differ from the exact one
FARTHEST = 12  # the last power of ten to which a bending curve is followed


class Prediction(NamedTuple):
    """`predicted_NAME` and the noise's part of it, `predicted_NAME_noise`. Where there is none, a note says why."""

    variables: xr.Dataset
    notes: list[str]


def predict_cells(plan: Plan, runs: xr.Dataset | None = None) -> Prediction:
    """Predict every cell. The `runs`, if there are any, rule some out and are compared with the rest."""
    cells, prefix = len(plan.cells), "final_" if plan.general["judge"] == "last" else ""
    outcomes, rough, growth = {}, {}, np.full(cells, np.nan)
    for index, posed in enumerate(problems(plan, plan.cells)):
        if isinstance(posed, str):
            outcomes[index] = Outcome({}, posed)
            continue
        with suppress(NotPredictable):
            errors, growth[index] = moments.predict(posed, last=bool(prefix))
            outcomes[index] = Outcome(errors)
            continue
        if runs is not None and (reason := _ruled_out(runs, index)):
            outcomes[index] = Outcome({}, reason)
        else:
            rough[index] = posed
    for index, outcome in approximate(plan, rough).items():
        outcomes[index] = outcome if runs is None else _not_contradicted(outcome, runs, index, prefix)

    found: dict[str, np.ndarray] = defaultdict(lambda: np.full(cells, np.nan))
    for index, outcome in outcomes.items():
        for name, shares in outcome.errors.items():
            stored = f"predicted_{prefix}{name}"
            found[stored][index], found[f"{stored}_noise"][index] = shares.total, shares.noise
    variables = xr.Dataset({name: plan.grid.array(values) for name, values in found.items()})
    if found:
        variables.attrs["prediction"] = "small-step" if any(outcomes[index].errors for index in rough) else "exact"
    reasons = Counter(outcomes[index].reason for index in range(cells))
    notes = [f"No prediction{_some(count, cells)}: {why}." for why, count in reasons.items() if why]
    if exact := np.flatnonzero(~np.isnan(growth)).tolist():
        stable = plan.grid.array(np.where(np.isnan(growth), np.nan, growth <= moments.GROWS))
        variables = variables.assign(mean_square_growth=plan.grid.array(growth), mean_square_stable=stable)
        notes += _instability(growth)
        if runs is not None:
            notes += _disagreements({index: outcomes[index] for index in exact}, runs, prefix, cells)
    return Prediction(variables, notes)


def predict_ahead(plan: Plan) -> xr.Dataset:
    """Return `predicted_NAME_ahead`, at the powers of ten past the last horizon, which lie along `ahead`."""
    horizons = [10**power for power in range(FARTHEST + 1) if 10**power > max(plan.general["horizons"])]
    found = predict_cells(at_horizons(plan, horizons)).variables if horizons else xr.Dataset()
    names = {name: f"{name}_ahead" for name in found if f"{name}_noise" in found}
    return found[list(names)].rename(names | {"horizon": "ahead"}) if names else xr.Dataset()


def _some(count: int, cells: int) -> str:
    return f" for {count} of {cells} cells" if count < cells else ""


def _by_seed(runs: xr.Dataset, variable: str, index: int) -> np.ndarray:
    return runs[variable].values.reshape(-1, runs.sizes["seed"])[index]


def _ruled_out(runs: xr.Dataset, index: int) -> str:
    if _by_seed(runs, "diverged", index).any():
        return "a run diverged"
    return "the projection acts" if _by_seed(runs, "projected_share", index).mean() > PROJECTS else ""


@np.errstate(all="ignore")
def _contradicted(outcome: Outcome, runs: xr.Dataset, index: int, prefix: str, allowed: float) -> dict[str, float]:
    """Return measured over predicted, for each error whose runs differ by more than chance and this share allow."""
    found, seeds = {}, runs.sizes["seed"]
    for name, shares in outcome.errors.items() if seeds >= FEWEST_SEEDS else ():
        values = _by_seed(runs, prefix + name, index)
        doubt = STANDARD_ERRORS * values.std(ddof=1) / np.sqrt(seeds) + allowed * abs(shares.total)
        if abs(values.mean() - shares.total) > doubt + 1e-20:
            found[name] = values.mean() / shares.total
    return found


def _not_contradicted(outcome: Outcome, runs: xr.Dataset, index: int, prefix: str) -> Outcome:
    if not (wrong := _contradicted(outcome, runs, index, prefix, TOLERANCE)):
        return outcome
    kept = {name: shares for name, shares in outcome.errors.items() if name not in wrong}
    why = f"the runs contradict the approximation of {', '.join(wrong)}"
    return Outcome(kept, "; ".join(filter(None, [outcome.reason, why])))


def _instability(growth: np.ndarray) -> list[str]:
    if not (unstable := int((growth > moments.GROWS).sum())):
        return []
    return [
        f"The mean square is unstable{_some(unstable, len(growth))}: it grows by a factor of up to "
        f"1 + {np.nanmax(growth):.2g} a step. A mean over seeds can miss that, since rare runs carry it."
    ]


def _disagreements(exact: dict[int, Outcome], runs: xr.Dataset, prefix: str, cells: int) -> list[str]:
    """An exact mean stands: the seeds may have missed the rare runs that carry it."""
    ratios = defaultdict(list)
    for index, outcome in exact.items():
        for name, ratio in _contradicted(outcome, runs, index, prefix, STRATA).items():
            ratios[prefix + name].append(ratio)
    return [
        f"Measured and predicted {name} disagree beyond their errors{_some(len(some), cells)}: measured over predicted "
        f"is {' to '.join(dict.fromkeys(f'{ratio:.3g}' for ratio in (min(some), max(some))))}."
        for name, some in ratios.items()
    ]
