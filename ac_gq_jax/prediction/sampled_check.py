"""An approximation is trusted only where sampled runs of the same settings agree with it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.core.cells import Cell, bind_cells
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.prediction.dynamics import Posed, Shares, count_outcomes
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.sweep.driver import run_jobs
from ac_gq_jax.sweep.jobs import make_jobs
from ac_gq_jax.sweep.plan import Plan
from ac_gq_jax.sweep.record_schedule import LATE
from ac_gq_jax.sweep.reductions import summarise

TOLERANCE = 0.1  # on the ratio of predicted to measured
SEEDS = {"average": 256, "last": 1024}  # an error at one step scatters more than its time average
MORE = 4  # times the seeds, where the first leave it open
SEED = 2**32 - 1  # not the runs' own, so that a prediction does not depend on --seed
RECORDS = 64
# The first runs' cost, by an estimate: a clock would make the answer depend on the machine.
NANOSECONDS, SHORTEST, OVERRUN = 2e9, 1000, 10


class Miss(NamedTuple):
    """A prediction's distance from the runs' mean, and that mean's standard error, both as shares of it."""

    distance: float
    error: float


def longest_trial(cell: Cell, posed: Posed) -> int:
    """Return the longest horizon that a second or two can sample, or raise NotPredictable."""
    [job] = make_jobs([replace(cell, settings=cell.settings | {"horizon": 1, "records": 1, "seeds": 1})], [0])
    each = count_outcomes(posed.dynamics, posed.starts[0])[0] if cell.settings["sampling"] == "mean" else 1
    affordable = NANOSECONDS / (job.work() * each * _first_seeds(cell, posed))
    if OVERRUN * affordable < min(SHORTEST, cell.settings["horizon"]):
        raise NotPredictable("the sampled runs that would check it take too long")
    return max(int(float(f"{affordable:.0e}")), SHORTEST)


def trial_cell(plan: Plan, cell: Cell, posed: Posed, horizon: int) -> Cell:
    """Return a cell as it is sampled for the check."""
    records = 1 if cell.settings["judge"] == "last" else RECORDS
    changes = {"horizon": horizon, "seeds": _first_seeds(cell, posed), "seed": SEED, "records": records}
    return bind_cells(plan.rule, plan.code, [cell.given | changes], [cell.model])[0]


def _first_seeds(cell: Cell, posed: Posed) -> int:
    alike = cell.settings["sampling"] == "mean" and len(posed.starts) == 1 and not posed.drawn
    return 1 if alike else SEEDS[cell.settings["judge"]]


def confirmed(trial: Cell, predicted: dict[str, Shares], resting: list[dict[str, Shares]]) -> list[set[str]]:
    """Return the errors that runs of the trial confirm, for each of the predictions that rest on it.

    A time average may be mostly the start's at the trial's horizon, and mostly the noise's at a later one. So the
    trial's second half must agree too, in proportion to the part that the second half plays there.
    """
    last = trial.settings["judge"] == "last"
    for runs, margin in zip(_rounds(trial), (2, 1), strict=False):
        if runs["diverged"].any():
            return [set() for _ in resting]
        lowest, highest = ([_doubts(runs, predicted, one, k, last) for one in resting] for k in (-3, margin))
        if not any(
            low[name] <= TOLERANCE < high[name] for low, high in zip(lowest, highest, strict=True) for name in low
        ):
            break
    return [{name for name, doubt in one.items() if doubt <= TOLERANCE} for one in highest]


def _doubts(
    runs: dict[str, NDArray], predicted: dict[str, Shares], resting: dict[str, Shares], margin: float, last: bool
) -> dict[str, float]:
    """Return how far each error's prediction may be off, with this many standard errors added."""

    def doubt(variable: str, value: NDArray) -> float:
        distance, error = _miss(runs[variable], float(value))
        return distance + margin * error

    def of_error(name: str) -> float:
        here, there = predicted[name], resting[name]
        whole = doubt(f"final_{name}" if last else name, here.total)
        if resting is predicted:
            return whole
        if not there.resolved:  # it rests on a tail, which may have been no tail in the trial
            return math.inf
        part = 0 if last else min(abs(float(there.late / there.total)), 1) if there.total else 1
        return max(whole, part * doubt(LATE + name, here.late)) if part else whole

    return {name: of_error(name) for name in predicted}


def _miss(values: NDArray, predicted: float) -> Miss:
    size = max(abs(mean := float(values.mean())), abs(predicted))
    if size == 0:
        return Miss(0, 0)
    if mean == 0:
        return Miss(math.inf, 0)
    return Miss(abs(predicted / mean - 1), float(np.std(values / mean)) / math.sqrt(len(values)))


def _rounds(trial: Cell) -> Iterator[dict[str, NDArray]]:
    """Yield the first runs, and then those with more."""
    seeds = trial.settings["seeds"]
    yield (first := _sampled(trial, 0))
    more = _sampled(replace(trial, settings=trial.settings | {"seeds": MORE * seeds}), seeds)
    yield {name: np.concatenate([first[name], more[name]]) for name in first}


def _sampled(cell: Cell, first_seed: int) -> dict[str, NDArray]:
    [job] = make_jobs([cell], [first_seed])
    [values] = run_jobs([job], Checkpoints("check", kept=False), "checking the prediction")
    return summarise([cell], job, {key: one for key, one in values.items() if not key.startswith("measure.")})
