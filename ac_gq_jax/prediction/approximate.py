"""Small-step predictions for some cells, each kept only where sampled runs confirm it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ac_gq_jax.core.cells import Cell, bind_cells
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.prediction import small_steps
from ac_gq_jax.prediction.dynamics import Posed, Shares, pose, typical_starts
from ac_gq_jax.prediction.sampled_check import TOLERANCE, confirmed, longest_trial, trial_cell
from ac_gq_jax.sweep import shortcuts
from ac_gq_jax.sweep.plan import Plan

Trial = tuple[int, int]  # the cells that differ in their horizon alone, and the horizon at which they are sampled


class Outcome(NamedTuple):
    """The errors of one cell that have a prediction, and why any other has none."""

    errors: dict[str, Shares]
    reason: str = ""


def problems(plan: Plan, cells: Sequence[Cell]) -> list[Posed | str]:
    """Return what the predictor follows for each cell, or why there is nothing."""
    found: dict[int, Posed | str] = {}
    theories = {}
    for index, cell in enumerate(cells):
        try:
            theories[index] = shortcuts.theory(plan.rule, cell.settings)
        except NotPredictable as reason:
            found[index] = str(reason)
    followed = [cells[index] for index in theories]
    if any(theory.settings for theory in theories.values()):
        given = [cell.given | theory.settings for cell, theory in zip(followed, theories.values(), strict=True)]
        followed = bind_cells(plan.rule, plan.code, given, [cell.model for cell in followed])
    for (index, theory), cell in zip(theories.items(), followed, strict=True):
        try:
            found[index] = pose(cell, theory)
        except NotPredictable as reason:
            found[index] = str(reason)
    return [found[index] for index in range(len(cells))]


def approximate(plan: Plan, posed: dict[int, Posed]) -> dict[int, Outcome]:
    """Predict these cells. Each is checked at its own horizon or, past the longest that is quick to sample, at that."""
    outcomes: dict[int, Outcome] = {}
    resting: dict[Trial, list[int]] = defaultdict(list)
    for index, one in posed.items():
        try:
            resting[_trial_of(plan, index, one)].append(index)
        except NotPredictable as reason:
            outcomes[index] = Outcome({}, str(reason))

    cells = {trial: trial_cell(plan, plan.cells[some[0]], posed[some[0]], trial[1]) for trial, some in resting.items()}
    wanted: dict[Any, tuple[Cell, Posed | str]] = {i: (plan.cells[i], posed[i]) for s in resting.values() for i in s}
    own = {(_row(plan, index), cell.settings["horizon"]): index for index, (cell, _) in wanted.items()}
    extra = {trial: cell for trial, cell in cells.items() if trial not in own}
    wanted |= dict(zip(extra, zip(extra.values(), problems(plan, list(extra.values())), strict=True), strict=True))
    far = {index for trial, some in resting.items() for index in some if own.get(trial) != index}
    found = _unchecked(
        wanted, {index for index in far if _is_steady(plan, plan.cells[index])}, last=plan.general["judge"] == "last"
    )

    for trial, some in resting.items():
        checked = _checked(cells[trial], found[own.get(trial, trial)], [found[index] for index in some])
        outcomes |= dict(zip(some, checked, strict=True))
    return outcomes


def _row(plan: Plan, index: int) -> int:
    return index // len(plan.grid.listed["horizon"])  # it is the last dimension


def _is_steady(plan: Plan, cell: Cell) -> bool:
    """Say whether a step shrinks too slowly with T for a longer run's noise to stay within a shorter one's."""
    steps = ("alpha", "beta") if plan.rule.fast else ("alpha",)
    return any(cell.settings[f"{step}_power"] + cell.settings[f"{step}_decay"] < 0.25 for step in steps)


def _trial_of(plan: Plan, index: int, posed: Posed) -> Trial:
    cell = plan.cells[index]
    if posed.dynamics.bound.program.opaque:
        raise NotPredictable("the rule calls back to Python, which has no derivatives")
    if posed.memory:
        raise NotPredictable(f"the errors depend on the memory {posed.memory[0]!r}, which does not move by small steps")
    small_steps.check_size(posed.dynamics, posed.starts)
    longest = longest_trial(cell, posed)
    if cell.settings["horizon"] > longest and posed.form.switches:
        raise NotPredictable(f"the update may change after T={longest:,}, the longest that is sampled to check it")
    return _row(plan, index), min(cell.settings["horizon"], longest)


def _checked(trial: Cell, there: Outcome, resting: list[Outcome]) -> list[Outcome]:
    """Keep the predictions that runs of the trial confirm. `there` is the prediction for those runs."""
    horizon, made = trial.settings["horizon"], [one.errors for one in resting if one.errors]
    if not made or not there.errors:
        unchecked = Outcome({}, f"at T={horizon:,}, the longest that is sampled to check it, {there.reason}")
        return [unchecked if one.errors else one for one in resting]
    verdicts = iter(confirmed(trial, there.errors, made))

    def kept(errors: dict[str, Shares]) -> Outcome:
        good = next(verdicts)
        bad = ", ".join(name for name in errors if name not in good)
        why = f"sampled runs at T={horizon:,} do not confirm the approximation of {bad} to within {TOLERANCE:.0%}"
        return Outcome({name: one for name, one in errors.items() if name in good}, why if bad else "")

    return [kept(one.errors) if one.errors else one for one in resting]


def _unchecked(wanted: dict[Any, tuple[Cell, Posed | str]], steady: set[int], *, last: bool) -> dict[Any, Outcome]:
    """Cells that differ only in their horizon and the scale of their steps share one solve."""
    found: dict[Any, Outcome] = {}
    groups: dict[Any, list[tuple[Any, Posed, float]]] = defaultdict(list)
    for key, (cell, posed) in wanted.items():
        if isinstance(posed, str):
            found[key] = Outcome({}, posed)
            continue
        posed, scale = _normalised(posed)
        dynamics, task = posed.dynamics, posed.dynamics.bound.shared
        numbers = tuple(f"{name}={value:.12g}" for name, value in dynamics.numbers.items())
        arrays = fingerprint((task.solved, task.settings, dynamics.batch, posed.starts))
        groups[cell.model, dynamics.bound.program, numbers, arrays].append((key, posed, scale))
    for group in groups.values():
        keys, (posed, *_), scales = zip(*group, strict=True)
        try:
            horizons = [wanted[key][0].settings["horizon"] for key in keys]
            outcomes = small_steps.predict(
                typical_starts(posed), horizons, scales, [key in steady for key in keys], last=last
            )
        except NotPredictable as reason:
            outcomes = [str(reason)] * len(keys)
        for key, one in zip(keys, outcomes, strict=True):
            found[key] = Outcome({}, one) if isinstance(one, str) else Outcome(one)
    return found


def _normalised(posed: Posed) -> tuple[Posed, float]:
    """Return the problem without what it does not depend on, and the factor taken out of its step sizes."""
    numbers = dict(posed.dynamics.numbers)
    numbers |= {} if posed.dynamics.bound.rule.fast else {"beta": np.float64(0)}
    numbers |= {} if posed.form.sized else {"horizon": np.int64(1)}
    varies = posed.form.timed or posed.dynamics.bound.varying_steps(numbers)
    scale = 1.0 if varies else max(abs(numbers["alpha"]), numbers["beta"]) or 1.0
    numbers |= {step: numbers[step] / scale for step in ("alpha", "beta")}
    return posed._replace(dynamics=replace(posed.dynamics, numbers=numbers)), scale
