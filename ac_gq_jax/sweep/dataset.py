"""From a plan to its dataset: run the cells, and lay the numbers out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.core.cells import Cell
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.limits import require_memory
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.store.mdps import STORED, Arrays, mdp_arrays, padded_shapes, stacked_mdps
from ac_gq_jax.store.netcdf import require_storable
from ac_gq_jax.store.padding import blank, largest, padded
from ac_gq_jax.sweep.driver import run_jobs
from ac_gq_jax.sweep.grid import Grid
from ac_gq_jax.sweep.jobs import Job, make_jobs, schedule
from ac_gq_jax.sweep.late_residuals import COMPONENT, late_residual
from ac_gq_jax.sweep.measure import measured_shapes
from ac_gq_jax.sweep.placement import placed
from ac_gq_jax.sweep.plan import Plan
from ac_gq_jax.sweep.record_schedule import LATE
from ac_gq_jax.sweep.reductions import stored_dims, summarise
from ac_gq_jax.sweep.rounding import NUDGED

FLAGS = ("diverged", "projected_share", "policy_failed")

Piece = tuple[NDArray, NDArray, NDArray]  # the cells and the seeds of some runs, and one variable's values for them


class Sweep(NamedTuple):
    """A plan's runs, checked and ready.

    Attributes:
        earlier: a result whose runs are not run again.
        errors: the names of the rule's errors.
        dims: those of each variable, after `seed`.
    """

    plan: Plan
    earlier: xr.Dataset | None
    jobs: list[Job]
    errors: list[str]
    dims: dict[str, tuple[str, ...]]


def checked_sweep(plan: Plan, earlier: xr.Dataset | None = None) -> Sweep:
    """Return what is left to run of a plan. Refuse it if its result could not be laid out or stored."""
    done = [] if earlier is None else list(earlier["horizon"].values)
    first = [earlier.sizes["seed"] if earlier and cell.settings["horizon"] in done else 0 for cell in plan.cells]
    jobs = make_jobs(plan.cells, first)
    shapes = [
        measured_shapes(one.referee, one.lanes, one.shapes()[1].view) for one in jobs or make_jobs(plan.cells[:1], [0])
    ]
    if any(set(one["error"]) != set(shapes[0]["error"]) for one in shapes):
        raise InputError("The rule must return the same errors in every cell of a sweep.")
    dims = _dims(plan, shapes)
    check_size(plan, shapes)
    return Sweep(plan, earlier, jobs, list(shapes[0]["error"]), dims)


def run_sweep(sweep: Sweep, platform: str, checkpoints: Checkpoints) -> xr.Dataset:
    """Return every variable that has a value for each run."""
    plan, pieces = sweep.plan, defaultdict(list)
    for job, values in zip(sweep.jobs, run_jobs(placed(sweep.jobs, platform), checkpoints, plan.name), strict=True):
        for name, by_run in summarise(plan.cells, job, values).items():
            pieces[name].append((job.cells, job.names[:, 1], by_run))
    dims = {name: sweep.dims.get(name, ()) for name in pieces}
    for key, variable in (sweep.earlier or {}).items():
        if "seed" in variable.dims:
            dims[str(key)], piece = _earlier_piece(plan.grid, variable)
            pieces[str(key)].append(piece)
    seeds = plan.general["seeds"]
    return xr.Dataset(
        {
            name: plan.grid.array(_assemble(some, len(plan.cells), seeds), "seed", *dims[name])
            for name, some in pieces.items()
        }
    ).assign_coords(seed=np.arange(seeds, dtype=float))


def _dims(plan: Plan, shapes: list[dict[str, dict[str, Any]]]) -> dict[str, tuple[str, ...]]:
    """Return the dimensions, after `seed`, of each variable. Refuse two things of one name."""
    found = {kind: {name: leaf for one in shapes for name, leaf in one[kind].items()} for kind in shapes[0]}
    bounds = {id(cell.bound): cell.bound for cell in plan.cells}.values()
    declared = {name: one for bound in bounds for name, one in bound.diagnostics().items() if one}

    def axes(name: str, leaf: Any) -> tuple[str, ...]:
        if name in declared and (dims := declared[name].dims) is not None:
            return tuple(dims)
        return tuple(f"{name.removeprefix('final_')}_{i}" for i in range(leaf.ndim))

    variables = [(name, axes(name, leaf)) for name, leaf in found["outcome"].items()]
    for name in found["error"]:
        variables += [(f"{name}_curve", ("record",)), *((kind + name, ()) for kind in ("", LATE, "final_", NUDGED))]
    variables += [(late_residual(name), (COMPONENT,)) for name in found["residual"]]
    for name, leaf in found["measure"].items():
        variables += stored_dims(name, declared[name], axes(name, leaf)).items()
    judged = [name if plan.general["judge"] == "average" else f"final_{name}" for name in found["error"]]
    derived = [f"claimed_{name}" for name in judged]
    derived += [f"predicted_{name}{part}" for name in judged for part in ("", "_noise", "_ahead")]
    derived += ["ahead", "mean_square_growth", "mean_square_stable"]
    dims = {dim for _, some in (*variables, *STORED.items()) for dim in some}
    stored = {name for model in {cell.model for cell in plan.cells} for name in mdp_arrays(model.mdp)}
    ours = [*FLAGS, *stored, *dims, "seed", "case", "step", "samples", "weight"]
    check_distinct([*(name for name, _ in variables), *derived, *ours, *plan.grid.coords])
    return dict(variables)


def check_distinct(names: Iterable[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise InputError(
                f"The rule would give its result two things called {name!r}, a name that is already in use. "
                "Rename the error, parameter or setting that it comes from."
            )


def check_size(plan: Plan, shapes: Sequence[dict[str, dict[str, Any]]] = ()) -> None:
    """Refuse a plan whose result would not fit a file or the memory. A prediction has no runs, so no `shapes`."""
    by_run, mdps = _bytes_of_runs(plan, shapes), planned_mdps(plan)
    for name, size in by_run.items():
        require_storable(name, size, "Lower --records or --seeds, or list fewer values.")
    arrays = [item for mdp in mdps for item in mdp.items()]
    for name, array in arrays:
        require_storable(name, array.nbytes, "Use a smaller MDP.")
    in_memory = 8 * len(mdps) * sum(map(math.prod, padded_shapes(mdps).values()))
    in_file = sum(array.nbytes for _, array in arrays)
    # The writer holds all that goes into the file, and copies each variable as it writes it.
    require_memory(3 * sum(by_run.values()) + in_memory + 2 * in_file, "The result")


def _bytes_of_runs(plan: Plan, shapes: Sequence[dict[str, dict[str, Any]]]) -> dict[str, int]:
    """Return the size of each variable, once every run is padded to the largest along each axis."""
    runs = len(plan.cells) * plan.general["seeds"]
    records = max(min(cell.settings["records"], cell.settings["horizon"]) for cell in plan.cells)
    found = defaultdict(list)
    for one in shapes:
        for name, leaf in (one["error"] | one["measure"]).items():
            found[f"{name}_curve"].append((records, *leaf.shape))
        for name, leaf in one["outcome"].items():
            found[name].append(leaf.shape)
        for name, leaf in one["residual"].items():
            found[late_residual(name)].append(leaf.shape)
    return {name: 8 * runs * math.prod(largest(some)) for name, some in found.items()}


def _earlier_piece(grid: Grid, variable: xr.DataArray) -> tuple[tuple[str, ...], Piece]:
    """Return a stored variable's own dimensions, and its values at their places in a grid with more horizons."""
    places = grid.array(np.arange(grid.size)).sel(horizon=variable["horizon"].values)
    own = variable.dims[variable.dims.index("seed") + 1 :]
    values = variable.variable.set_dims({**places.sizes, **variable.sizes}).transpose(*places.dims, "seed", *own).values
    cells, seeds = np.broadcast_arrays(places.values[..., None], np.arange(variable.sizes["seed"]))
    by_run = values.reshape(cells.size, *values.shape[cells.ndim :])
    return tuple(map(str, own)), (cells.reshape(-1), seeds.reshape(-1), by_run)


def _assemble(pieces: list[Piece], cells: int, seeds: int) -> NDArray:
    whole: Any = blank(
        (cells, seeds, *np.max([piece[2].shape[1:] for piece in pieces], 0).astype(int)), pieces[0][2].dtype
    )
    for members, indices, values in pieces:
        whole[(members, indices, *map(slice, values.shape[1:]))] = values
    return whole


def record_axes(plan: Plan) -> dict[str, xr.DataArray]:
    """Return where each record lies, and its weight in a time average."""

    def samples(cell: Cell, steps: NDArray) -> NDArray:
        drawn = {"synchronous": cell.model.mdp.available.sum(), "mean": 0}.get(cell.settings["sampling"], 1)
        return drawn * cell.bound.rule.clock.samples(cell.bound.settings, steps.astype(float))

    steps, weights = zip(*map(schedule, plan.cells), strict=True)
    counting = [option.dimension or name for name, option in plan.options.items() if option.role == "job"]
    return {
        "step": plan.grid.varying(padded(steps), "record", keep=["horizon"]),
        "samples": plan.grid.varying(
            padded(list(map(samples, plan.cells, steps))), "record", keep=["horizon", *counting]
        ),
        "weight": plan.grid.varying(np.nan_to_num(padded(weights)), "record", keep=["horizon"]),
    }


def planned_mdps(plan: Plan) -> list[Arrays]:
    """Return what `stored_mdps` gives for the plan's result."""
    return [mdp_arrays(plan.cells[cell].model.mdp) for cell in _first_cells(plan).values.flat]


def _first_cells(plan: Plan) -> xr.DataArray:
    """Return the first cell that has each MDP, along the dimensions on which they differ."""
    first: dict[MDP, int] = {}
    cells = [first.setdefault(cell.model.mdp, index) for index, cell in enumerate(plan.cells)]
    return plan.grid.varying(cells, keep=["mdp"])


def mdp_variables(plan: Plan) -> dict[str, xr.DataArray]:
    """Return the MDPs that were sampled, along the dimensions on which they differ."""
    grid = _first_cells(plan)
    return {name: xr.DataArray(one, grid.coords) for name, one in stacked_mdps(planned_mdps(plan), grid.sizes).items()}


def mdp_coordinates(plan: Plan) -> dict[str, xr.DataArray]:
    """Return what an error may be fitted along besides the settings, where it varies."""
    gamma = np.array([cell.model.gamma for cell in plan.cells])
    with np.errstate(divide="ignore"):
        found = {"gamma": plan.grid.varying(gamma), "effective_horizon": plan.grid.varying(1 / (1 - gamma))}
    found["states"] = plan.grid.varying([float(cell.model.mdp.states) for cell in plan.cells], keep=["mdp"])
    return {name: values for name, values in found.items() if values.dims and name not in plan.grid.coords}
