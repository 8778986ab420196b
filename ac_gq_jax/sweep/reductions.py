"""From a job's records to what is stored of each run: time averages, last values and flags."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.core import step
from ac_gq_jax.core.cells import Cell
from ac_gq_jax.core.rule import Diagnostic, Records
from ac_gq_jax.core.validation import call
from ac_gq_jax.jax_tools.streams import fold_in
from ac_gq_jax.sweep.jobs import Job, schedule
from ac_gq_jax.sweep.late_residuals import late_residual
from ac_gq_jax.sweep.record_schedule import LATE

DIVERGED = 1e6  # how many times its first errors a run's last ones may be


def stored_dims(name: str, diagnostic: Diagnostic, dims: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Return the variables that `summarise` makes of a recorded diagnostic, with their dimensions after `seed`."""
    if callable(diagnostic.reduce):
        return {name: ()}
    if diagnostic.reduce == "max":
        return {name: dims}
    return {f"{name}_curve": ("record", *dims)} | ({} if dims else {name: ()})


@np.errstate(over="ignore", invalid="ignore")
def summarise(cells: Sequence[Cell], job: Job, values: dict[str, NDArray]) -> dict[str, NDArray]:
    """Return a job's variables by run."""
    cell = cells[job.cells[0]]
    weights, declared = schedule(cell)[1], cell.bound.diagnostics()
    errors, residuals, measures, outcome, counts = (
        {key.partition(".")[2]: array for key, array in values.items() if key.startswith(kind)}
        for kind in ("error.", "residual.", "measure.", "outcome.", "count.")
    )
    summary = outcome | {f"final_{name}": curve[:, -1] for name, curve in errors.items()}
    summary |= {late_residual(name): mean for name, mean in residuals.items()}
    for name, curve in errors.items():
        summary |= _over_time(name, curve, weights)
        summary[LATE + name] = np.sum(curve[:, :-1] * job.late, -1, where=job.late > 0)
    for name, curve in measures.items():
        diagnostic = declared[name]
        assert diagnostic is not None
        if callable(diagnostic.reduce):
            runs = (_records(cells, job, run, curve[run], weights) for run in range(len(curve)))
            summary[name] = np.array([call("diagnostics", _number, diagnostic.reduce, run) for run in runs])
        elif diagnostic.reduce == "max":
            summary[name] = curve.max(1)
        else:
            summary |= _over_time(name, curve, weights, squares=diagnostic.reduce == "rms")
    summary = {name: array.astype(float) for name, array in summary.items()}
    summary["diverged"] = _diverged(np.abs(list(errors.values())))
    summary["projected_share"] = counts["projected"] / cell.settings["horizon"]
    return summary | ({"policy_failed": counts["faulty"]} if "faulty" in counts else {})


def _number(reduce: Callable[[Records], float], run: Records) -> float:
    return float(reduce(run))


def _over_time(name: str, curve: NDArray, weights: NDArray, *, squares: bool = False) -> dict[str, NDArray]:
    """A curve's last entry, at T, is not part of its average."""
    before = curve[:, :-1]
    if curve.ndim > 2:
        return {f"{name}_curve": before}
    return {f"{name}_curve": before, name: np.sqrt(before**2 @ weights) if squares else np.sum(before * weights, -1)}


def _diverged(curves: NDArray) -> NDArray:
    """`curves` are by error, run and record."""
    grown = curves[..., -1].max(0) > DIVERGED * np.maximum(curves[..., 0].max(0), 1)
    return grown | ~np.isfinite(curves).all((0, 2))


def _records(cells: Sequence[Cell], job: Job, run: int, values: NDArray, weights: NDArray) -> Records:
    cell = cells[job.cells[run]]
    key = job.core.sampler.start_key(fold_in(step.run_key(*job.names[run]), step.START_STREAM))
    return Records(values, weights, cell.task(), cell.numbers.get("radius", math.inf), key)
