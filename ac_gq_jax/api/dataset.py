"""From a plan to its dataset: group the cells into jobs, run them, and lay the numbers out."""

import itertools
import math
from collections import defaultdict
from functools import cache
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.api.plan import Cell, Plan
from ac_gq_jax.api.settings import MAX_HORIZON, MAX_RUNS
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.store.results import MAX_BYTES
from ac_gq_jax.sweep.driver import Job, run_jobs
from ac_gq_jax.sweep.strata import strata

DIVERGED = 1e6  # how many times its first errors a run's last ones may be


class Grid:
    """The combinations of the listed settings. A setting with one value makes no dimension, but for width and T."""

    def __init__(self, plan: Plan) -> None:
        self.values = plan.listed()
        self.coords = {
            name: np.array(values, float)
            for name, values in self.values.items()
            if len(values) > 1 or name in ("width", "horizon")
        }
        self.size = math.prod(map(len, self.values.values()))

    def cells(self) -> list[Cell]:
        return [dict(zip(self.values, values, strict=True)) for values in itertools.product(*self.values.values())]

    def array(self, by_cell: Any, *dims: str) -> xr.DataArray:
        """Return values that are listed by cell, with the cells unfolded."""
        shape = (*map(len, self.coords.values()), *np.shape(by_cell)[1:])
        return xr.DataArray(np.reshape(by_cell, shape), self.coords, (*self.coords, *dims))


def sweep(plan: Plan, identity: str) -> xr.Dataset:
    """Run every cell and seed."""
    settings, grid = plan.settings, Grid(plan)
    records = min(settings.records, max(settings.horizons))
    _check_size(plan, grid.size * settings.seeds, records)
    cells, groups = grid.cells(), defaultdict(list)
    for index, cell in enumerate(cells):
        groups[plan.shape(cell), cell["horizon"]].append(index)
    algorithm, referee = cache(plan.algorithm), plan.referee()

    jobs = []
    for (shape, horizon), members in groups.items():
        if algorithm(shape).ticks(float(horizon)) > MAX_HORIZON:
            raise InputError(f"A run may draw {MAX_HORIZON:.0e} samples. Lower --horizons or the batch sizes.")
        knobs = jax.tree.map(
            lambda *values: np.repeat(values, settings.seeds), *(plan.knobs(cells[i]) for i in members)
        )
        knobs = jax.tree.map(lambda leaf: leaf.astype(settings.dtype), knobs)._replace(horizon=knobs.horizon)
        names = np.array([(settings.seed, index) for index in range(settings.seeds)] * len(members), np.uint32)
        steps = np.append(strata(horizon, records)[0], horizon)
        jobs.append(Job(algorithm(shape), referee, knobs, names, steps, plan.averages + plan.other_curves))

    stored: dict[str, NDArray] = {}
    axes = {name: np.full((len(cells), records), np.nan) for name in ("step", "samples", "weight")}
    for job, members, values in zip(
        jobs, groups.values(), run_jobs(jobs, Checkpoints(identity), plan.name), strict=True
    ):
        steps, weights = strata(int(job.steps[-1]), records)
        for name, row in zip(axes, (steps, job.algorithm.samples(steps), weights), strict=True):
            axes[name][members, : len(row)] = row
        plan.add_outcomes(job, values)
        for name, by_run in _summarise(plan, job, values, weights, records).items():
            by_cell = by_run.reshape(len(members), settings.seeds, *by_run.shape[1:])
            stored.setdefault(name, np.empty((len(cells), *by_cell.shape[1:]), by_cell.dtype))[members] = by_cell

    result = xr.Dataset(
        {
            name: grid.array(values, "seed", *["record"] * name.endswith("_curve"), *plan.dims.get(name, ()))
            for name, values in stored.items()
        }
    ).assign_coords(seed=np.arange(settings.seeds, dtype=float))
    for name, rows in axes.items():
        full = grid.array(np.nan_to_num(rows) if name == "weight" else rows, "record")
        varies = ("horizon", *["batch", "outer_batch", "inner_steps"] * (name == "samples"))
        result[name] = full.isel({dim: 0 for dim in grid.coords if dim not in varies}, drop=True)
    return result.assign(_mdp_variables(plan.mdp))


def stored_mdp(result: xr.Dataset) -> dict[str, NDArray]:
    """Return the arrays of the MDP that a result was run on."""
    arrays = {name: result[name].values for name in ("transition", "reward", "start", "behaviour", "features")}
    return arrays | {f"{name}s": result[name].values for name in ("state_name", "action_name") if name in result}


def _summarise(plan: Plan, job: Job, values: dict[str, NDArray], weights: NDArray, records: int) -> dict[str, NDArray]:
    """Add the time averages and the flags, and pad the curves. Their last entry, at T, is not part of an average."""
    errors = np.array([values[f"{name}_curve"] for name in plan.averages])
    summary = {"projected_share": values.pop("projected") / job.algorithm.ticks(job.steps[-1])}
    with np.errstate(over="ignore", invalid="ignore"):
        for name, curve in zip(plan.averages, errors[..., :-1], strict=True):
            # kernel_gap is a root mean square, over time as over pairs.
            summary[name] = (
                np.sqrt(np.sum(curve**2 * weights, -1)) if name == "kernel_gap" else np.sum(curve * weights, -1)
            )
        grown = errors[..., -1].max(0) > DIVERGED * np.maximum(errors[..., 0].max(0), 1)
    for name, by_run in values.items():
        if name.endswith("_curve"):
            padding = [(0, 0), (0, records - len(weights))] + [(0, 0)] * (by_run.ndim - 2)
            by_run = np.pad(by_run[:, :-1], padding, constant_values=np.nan)
        summary[name] = by_run.astype(float)
    return summary | {"diverged": grown | ~np.isfinite(errors).all((0, 2))}


def _check_size(plan: Plan, runs: int, records: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer --seeds or values.")
    vectors = {"theta": plan.mdp.features.shape[-1], "q_star": plan.mdp.available.size}
    widest = max([1, *(vectors.get(name, 1) for name in plan.other_curves)])
    require_memory(3 * 8 * runs * records * (len(plan.averages) + len(plan.other_curves) * widest), "The result")
    if 8 * runs * records * widest > MAX_BYTES:
        raise InputError("One curve of this sweep would pass a result file's 2 GB limit. Lower --records or --seeds.")


def _mdp_variables(mdp: MDP) -> dict[str, tuple]:
    variables = {
        "transition": (("state", "action", "next_state"), mdp.transition),
        "reward": (("state", "action", "next_state"), mdp.reward),
        "start": ("state", mdp.start),
        "behaviour": (("state", "action"), mdp.behaviour),
        "features": (("state", "action", "feature"), mdp.features),
    }
    names = {"state": mdp.state_names, "action": mdp.action_names}
    return variables | {f"{dim}_name": (dim, list(ids)) for dim, ids in names.items() if ids is not None}
