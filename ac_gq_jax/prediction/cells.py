"""Predictions for the cells of a sweep: exact where the rule is affine, and by small steps elsewhere."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ac_gq_jax.core.cells import Cell, bind_cells
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.prediction import moments, small_steps
from ac_gq_jax.prediction.dynamics import Posed, Shares, pose
from ac_gq_jax.sweep import shortcuts
from ac_gq_jax.sweep.plan import Plan, at_horizons

PROJECTS = 1e-3  # share of updates above which the unprojected dynamics no longer describe a run
STANDARD_ERRORS, FEWEST_SEEDS = 4, 8
ALLOWED = {"exact": 0.01, "small-step": 0.1}  # relative: for the strata, and for the approximation
FARTHEST = 12  # the last power of ten to which a bending curve is followed


class Prediction(NamedTuple):
    """`predicted_NAME` and the noise's part of it, `predicted_NAME_noise`. Where there is none, a note says why."""

    variables: xr.Dataset
    notes: list[str]


def predict_cells(plan: Plan, runs: xr.Dataset | None = None) -> Prediction:
    """Predict every cell. The `runs`, if there are any, rule some out and are compared with the rest."""
    reasons: dict[int, str] = {}
    groups: dict[Any, list[tuple[int, Posed, float]]] = defaultdict(list)
    found: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(plan.cells), np.nan))
    last, growth = plan.general["judge"] == "last", np.full(len(plan.cells), np.nan)

    def store(members: Any, shares: dict[str, Shares]) -> None:
        for name, (total, noise) in shares.items():
            stored = f"predicted_{'final_' * last}{name}"
            found[stored][members], found[f"{stored}_noise"][members] = total, noise

    for index, (cell, theory) in _followed(plan, reasons).items():
        try:
            if _is_affine(posed := pose(cell, theory)):
                errors, growth[index] = moments.predict(posed, last=last)
                store(index, errors)
                continue
            _require_small_steps(posed, runs, index)
        except NotPredictable as reason:
            reasons[index] = str(reason)
            continue
        posed, scale = _normalised(posed)
        numbers = tuple(f"{name}={value:.12g}" for name, value in posed.dynamics.numbers.items())
        groups[id(cell.bound), theory.batch, numbers, fingerprint(posed.starts)].append((index, posed, scale))

    for group in groups.values():
        horizons = [plan.cells[index].settings["horizon"] for index, _, _ in group]
        scales, posed = [scale for *_, scale in group], group[0][1]
        for (index, *_), outcome in zip(group, small_steps.predict(posed, horizons, scales, last=last), strict=True):
            reasons.update({index: outcome}) if isinstance(outcome, str) else store(index, outcome)

    cells, exact = len(plan.cells), ~np.isnan(growth)
    notes = [f"No prediction{_some(n, cells)}: {why}." for why, n in Counter(reasons.values()).items()]
    variables = xr.Dataset({name: plan.grid.array(values) for name, values in found.items()})
    if found:
        variables.attrs["prediction"] = "exact" if exact.sum() + len(reasons) == cells else "small-step"
    if exact.any():
        stable = plan.grid.array(np.where(exact, growth <= moments.GROWS, np.nan))
        variables = variables.assign(mean_square_growth=plan.grid.array(growth), mean_square_stable=stable)
    if unstable := int((growth > moments.GROWS).sum()):
        notes.append(
            f"The mean square is unstable{_some(unstable, cells)}: it grows by a factor of up to "
            f"1 + {np.nanmax(growth):.2g} a step. A mean over seeds can miss that, since rare runs carry it."
        )
    allowed = plan.grid.array(np.where(exact, ALLOWED["exact"], ALLOWED["small-step"]))
    return Prediction(variables, notes + ([] if runs is None else _disagreements(runs, variables, allowed)))


def predict_ahead(plan: Plan) -> xr.Dataset:
    """Return `predicted_NAME_ahead`, at the powers of ten past the last horizon, which lie along `ahead`."""
    horizons = [10**power for power in range(FARTHEST + 1) if 10**power > max(plan.general["horizons"])]
    found = predict_cells(at_horizons(plan, horizons)).variables if horizons else xr.Dataset()
    names = {name: f"{name}_ahead" for name in found if f"{name}_noise" in found}
    return found[list(names)].rename(names | {"horizon": "ahead"}) if names else xr.Dataset()


def _some(count: int, cells: int) -> str:
    return f" for {count} of {cells} cells" * (count < cells)


def _followed(plan: Plan, reasons: dict[int, str]) -> dict[int, tuple[Cell, Theory]]:
    """Return what the predictor follows for each cell, and add the reason where there is nothing."""
    theories = {}
    for index, cell in enumerate(plan.cells):
        try:
            theories[index] = shortcuts.theory(plan.rule, cell.settings)
        except NotPredictable as reason:
            reasons[index] = str(reason)
    cells = [plan.cells[index] for index in theories]
    if any(theory.settings for theory in theories.values()):
        given = [cell.given | theory.settings for cell, theory in zip(cells, theories.values(), strict=True)]
        cells = bind_cells(plan.rule, plan.code, given, [cell.model for cell in cells])
    return {index: (cell, theories[index]) for index, cell in zip(theories, cells, strict=True)}


def _is_affine(posed: Posed) -> bool:
    try:
        moments.require_affine(posed)
    except NotPredictable:
        return False
    return True


def _require_small_steps(posed: Posed, runs: xr.Dataset | None, index: int) -> None:
    if posed.dynamics.bound.program.opaque:
        raise NotPredictable("the rule calls back to Python, which has no derivatives")
    if posed.memory:
        raise NotPredictable(f"the errors depend on the memory {posed.memory[0]!r}, which does not move by small steps")
    if runs is not None and runs["diverged"].any("seed").values.flat[index]:
        raise NotPredictable("a run diverged")
    if runs is not None and runs["projected_share"].mean("seed").values.flat[index] > PROJECTS:
        raise NotPredictable("the projection acts")


def _normalised(posed: Posed) -> tuple[Posed, float]:
    """Return the problem without what it does not depend on, and the factor taken out of its step sizes."""
    numbers = dict(posed.dynamics.numbers)
    numbers |= {} if posed.dynamics.bound.rule.fast else {"beta": np.float64(0)}
    numbers |= {} if posed.sized else {"horizon": np.int64(1)}
    decays = "alpha_decay" in numbers or "beta_decay" in numbers
    scale = 1.0 if posed.timed or decays else max(abs(numbers["alpha"]), numbers["beta"]) or 1.0
    numbers |= {step: numbers[step] / scale for step in ("alpha", "beta")}
    return posed._replace(dynamics=replace(posed.dynamics, numbers=numbers)), scale


def _disagreements(runs: xr.Dataset, predicted: xr.Dataset, allowed: xr.DataArray) -> list[str]:
    notes, seeds = [], runs.sizes["seed"]
    for name in (name for name in runs if f"predicted_{name}" in predicted and seeds >= FEWEST_SEEDS):
        with np.errstate(all="ignore"):
            mean, value = runs[name].mean("seed"), predicted[f"predicted_{name}"]
            doubt = STANDARD_ERRORS * runs[name].std("seed", ddof=1) / np.sqrt(seeds) + allowed * abs(value)
            ratios = (mean / value).values[(abs(mean - value) > doubt + 1e-20).values]
        if len(ratios):
            ends = " to ".join(dict.fromkeys(f"{ratio:.3g}" for ratio in (ratios.min(), ratios.max())))
            notes.append(
                f"Measured and predicted {name} disagree beyond their errors{_some(len(ratios), mean.size)}: "
                f"measured over predicted is {ends}."
            )
    return notes
