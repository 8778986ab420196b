"""What a deep critic's result means: whether it can hold Q* at all, its gaps in m, and the radius that it needs."""

import math
from collections.abc import Callable

import numpy as np
import xarray as xr

from ac_gq_jax.algorithms.neural import critics
from ac_gq_jax.core.general_settings import HELD_UP
from ac_gq_jax.core.parsers import Function
from ac_gq_jax.core.rule import AxisClaims, Caveat, Task
from ac_gq_jax.core.settings import Values
from ac_gq_jax.mdp.span import rank
from ac_gq_jax.mdp.targets import live_pairs

# The term in T hides 1/√m in the errors themselves, so it is claimed of their distances from two twins'.
GAPS = {
    f"{error}_{gap}": (error, f"{twin}_{error}")
    for gap, twin in (("gap", "limit"), ("curvature_gap", "linear"))
    for error in ("delta_v", "delta_q")
}
CAVEATS = (
    Caveat("held_by_epsilon", ("delta_v", "delta_q", "optimality_gap"), "held up by ε: the critic cannot represent Q*"),
)


def is_covered(settings: Values) -> bool:
    """Say whether the critic is one of the theorem's: linear, or the paper's network with a smooth activation."""
    return not isinstance(settings["critic"], Function) and settings["activation"] != "relu"


def claims_in_width(settings: Values) -> AxisClaims:
    return dict.fromkeys(("kernel_gap", *GAPS, "splitting_residual"), (-0.5, 1.0) if is_covered(settings) else None)


AXES = {"width": claims_in_width}


def review(result: xr.Dataset, tasks: xr.DataArray) -> tuple[xr.Dataset, list[str]]:
    """Add any gaps, and mark in `expressive` the cells whose critic could hold Q* in a large enough ball."""
    gaps = {name: abs(result[own] - result[twin]) for name, (own, twin) in GAPS.items() if twin in result}
    result = result.assign(gaps)
    notes = _unclaimed(tasks.values.flat[0].settings)
    if "q_star_max" not in result:  # a prediction, or other diagnostics
        return result, notes
    first, largest, reach = tasks.values.flat[0], result["q_star_max"].max("seed"), _by_cell(_reach, tasks)
    if (beyond := largest > reach).any():
        notes.append(
            f"|Q*| reaches {float(largest.where(beyond).max()):.3g}, and at any radius a tanh critic of width "
            f"{float(result['width'].where(beyond).min()):g} outputs at most {float(reach.where(beyond).min()):.3g}. "
            f"Use {'--scaling ntk' if first.settings['scaling'] == 'printed' else 'a wider critic'}, --activation "
            "gelu, --rescale-rewards or a smaller --gamma."
        )
    notes += _radius_advice(result, tasks)
    result = mark_epsilon(result.assign(expressive=_by_cell(_has_room, tasks) & ~beyond))
    if first.settings["critic"] == "linear":  # its width is its number of features
        result = result.assign_coords(width=[float(max(task.features.shape[-1] for task in tasks.values.flat))])
    return result, notes


def _unclaimed(settings: Values) -> list[str]:
    notes = []
    if not is_covered(settings):
        notes.append("Theorem 3.1 is for the paper's network with a smooth activation, so it has no claim here.")
    if settings["width_gap"] and settings["in_weights"]:
        notes.append("This critic has no known limit at infinite width, so only its curvature gaps are measured.")
    return notes


def mark_epsilon(result: xr.Dataset) -> xr.Dataset:
    """N(e) is at most a few times ‖e‖∞², so a much smaller ε cannot explain the error."""
    held = ~result["expressive"].astype(bool)
    if "epsilon" in result and "delta_q" in result:
        held |= result["epsilon"].mean("seed") ** 2 > result["delta_q"].mean("seed") / 4
    return result.assign(held_by_epsilon=held)


def _by_cell(function: Callable[[Task], float], tasks: xr.DataArray) -> xr.DataArray:
    return tasks.copy(data=np.reshape(list(map(function, tasks.values.flat)), tasks.shape))


def _has_room(task: Task) -> bool:
    """Say whether the critic could fit any table, in a large enough ball."""
    inputs, settings = task.features[live_pairs(task.mdp)], task.settings
    if settings["critic"] == "linear":
        return rank(task.features, task.law) == len(inputs)
    weights = critics.count_weights(task, settings["width"])
    return (settings["width"] == math.inf or weights >= len(inputs)) and len(np.unique(inputs, axis=0)) == len(inputs)


def _reach(task: Task) -> float:
    """Return the largest output at any radius."""
    settings = task.settings
    if settings["critic"] != "network" or settings["activation"] != "tanh":
        return math.inf
    return settings["width"] ** 0.5 if settings["scaling"] == "ntk" else 1.0


def _radius_advice(result: xr.Dataset, tasks: xr.DataArray) -> list[str]:
    """Suggest twice the distance at which a critic of infinite width would hold the final policies' Q*."""
    held = np.argwhere(result["projected_share"].mean("seed").transpose(*tasks.dims).values > HELD_UP)
    if not len(held) or "final_q_star" not in result:
        return []
    index = max(map(tuple, held), key=lambda index: tasks.values[index].settings["radius"])
    cell, task = result.isel(dict(zip(tasks.dims, index, strict=True))), tasks.values[index]
    if cell["q_star_max"].max() > _reach(task):
        return []
    settings, keep = task.settings, live_pairs(task.mdp).reshape(-1)
    needed = settings["radius"] * 2
    if len(keep) <= 1000 and not isinstance(settings["critic"], Function):
        covariance, tangent = critics.kernels(task)
        inverse = np.linalg.pinv(tangent[keep][:, keep], rcond=1e-6, hermitian=True)
        final = cell["final_q_star"].values[:, : task.mdp.states, : task.mdp.actions]
        targets = np.nan_to_num(final.reshape(-1, len(keep))[:, keep])
        start = 0 if settings["critic"] == "linear" else np.sum(inverse * covariance[keep][:, keep])
        needed = np.sqrt(np.sum(targets @ inverse * targets, -1).max() + start)
    needed *= settings["width"] ** (settings["radius_power"] + 0.5 * (settings["scaling"] == "printed"))
    advised = 2 * max(needed, settings["radius"])
    return [f"Try --radius {float(f'{advised:.2g}'):g}."]
