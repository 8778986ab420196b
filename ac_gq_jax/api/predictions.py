"""Predictions for the cells of a sweep."""

from collections import defaultdict

import jax
import numpy as np
import xarray as xr

from ac_gq_jax.analysis.prediction import NotPredictable, predict
from ac_gq_jax.api.dataset import Grid
from ac_gq_jax.api.plan import Plan, scalar

PROJECTS = 1e-3  # share of steps above which the unprojected dynamics no longer describe a run
NOT_IN_DYNAMICS: tuple[str, ...] = ("width", "radius", "radius_power")


def add_predictions(plan: Plan, result: xr.Dataset) -> xr.Dataset:
    """Add `predicted_NAME` and the noise's part of it, `predicted_NAME_noise`. Where there is none, say why."""
    grid, groups, reasons = Grid(plan), defaultdict(list), {}
    cells = grid.cells()
    projected = result["projected_share"].mean("seed").values.reshape(-1) > PROJECTS
    diverged = result["diverged"].any("seed").values.reshape(-1)
    for index, cell in enumerate(cells):
        knobs, ignored = plan.knobs(cell), NOT_IN_DYNAMICS
        if shares_solve := plan.autonomous and knobs.beta > 0:
            ignored += ("alpha", "beta", "alpha_power", "beta_power", "horizon")
        others = tuple(value for name, value in cell.items() if name not in ignored)
        if diverged[index]:
            reasons[index] = "a run diverged"
        elif projected[index]:
            reasons[index] = "the projection acts"
        else:
            groups[others, f"{knobs.alpha / knobs.beta:.12g}" if shares_solve else None].append(index)

    last = getattr(plan.settings, "judge", "") == "last"
    found: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(cells), np.nan))
    for (_, ratio), members in groups.items():
        first, horizons = plan.knobs(cells[members[0]]), np.array([cells[i]["horizon"] for i in members])
        scales = np.array([plan.knobs(cells[i]).beta / first.beta if ratio else 1.0 for i in members])
        try:
            shares = predict(plan.dynamics(cells[members[0]]), jax.tree.map(scalar, first), horizons, scales, last=last)
        except NotPredictable as reason:
            reasons |= dict.fromkeys(members, str(reason))
            continue
        for name, (path, noise) in shares.items():
            stored = f"predicted_{'final_' * last}{name}"
            found[stored][members], found[f"{stored}_noise"][members] = path + noise, noise
    for why in dict.fromkeys(reasons.values()):
        count = list(reasons.values()).count(why)
        plan.notes.append(f"No prediction{f' for {count} of {len(cells)} cells' * (count < len(cells))}: {why}.")
    return result.assign({name: grid.array(values) for name, values in found.items()})
