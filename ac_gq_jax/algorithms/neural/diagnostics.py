"""What is measured of a deep critic beside its errors: the kernel gap, ε, and whether it can hold Q* at all."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.actor_critic.actor import policy
from ac_gq_jax.actor_critic.approximation import worst_approximation_error
from ac_gq_jax.actor_critic.critic import q_table
from ac_gq_jax.actor_critic.exact import value
from ac_gq_jax.actor_critic.kernel import matrix_root
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural.sampler import split_key
from ac_gq_jax.core.engine import Numbers
from ac_gq_jax.core.hooks import Caveat
from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.core.settings import Values
from ac_gq_jax.jax_tools.pytrees import cast
from ac_gq_jax.mdp.exact import q_values
from ac_gq_jax.mdp.span import rank

# The term in T hides 1/√m in the errors themselves, so it is claimed of their distances from infinite width.
AXES = {"width": dict.fromkeys(("kernel_gap", "delta_v_gap", "delta_q_gap"), (-0.5, 1.0))}
CAVEATS = (
    Caveat("held_by_epsilon", ("delta_v", "delta_q", "optimality_gap"), "held up by ε: the critic cannot represent Q*"),
)


def _q_star(task: Task, view: Params) -> Array:
    return q_values(task.mdp, policy(task.solved.actor, view["theta"]), task.gamma)


def measures(task: Task, view: Params) -> dict[str, Array]:
    q_star = _q_star(task, view).reshape(-1)
    found = {"q_star_max": jnp.abs(q_star).max()} | ({"q_star": q_star} if task.settings["epsilon"] else {})
    if view["shadow"] is not None:
        found["kernel_gap"] = jnp.sqrt(
            jnp.mean((view["q"] - view["shadow"]) ** 2, where=task.mdp.available.reshape(-1))
        )
    return found


def outcome(task: Task, view: Params) -> dict[str, Array]:
    theta = view["theta"]
    return {
        "final_value": value(task.mdp, task.solved.actor, theta, task.gamma),
        "final_theta": ravel_pytree(theta)[0] if isinstance(theta, dict) else theta,
        "final_q_star": _q_star(task, view),
        "final_distance": view["distance"],
    }


def dims(settings: Values) -> dict[str, tuple[str, ...]]:
    pair = ("state", "action")
    return {"final_theta": ("parameter",) if settings["actor"] == "network" else pair, "final_q_star": pair}


def summarise(bound: Any, lanes: Numbers, keys: Iterable[Array], curves: dict[str, NDArray], weights: NDArray) -> dict:
    stored = {"q_star_max": curves["q_star_max"].max(1)}
    if "kernel_gap" in curves:  # a root mean square, over time as over pairs
        stored |= {
            "kernel_gap_curve": curves["kernel_gap"][:, :-1],
            "kernel_gap": np.sqrt(curves["kernel_gap"][:, :-1] ** 2 @ weights),
        }
    if "q_star" in curves:
        basis = matrix_root(bound.shared.solved.kernel.kernel) if bound.settings["size"] is None else None
        widths, radii = cast((lanes["width"], lanes.get("radius", np.full(len(lanes["width"]), np.inf))), np.float64)
        runs = zip(widths, radii, keys, curves["q_star"], strict=True)
        stored["epsilon"] = np.array([float(_epsilon(bound, basis, *run)) for run in runs])
    return stored


@jax.jit
def _epsilon(bound: Any, basis: Any, width: Array, radius: Array, key: Array, targets: Array) -> Array:
    task = bound.shared._replace(settings=bound.settings | {"width": width})
    origin, mask = critics.start(task, split_key(key).critic)["origin"], task.mdp.available.reshape(-1)
    if basis is not None:
        return worst_approximation_error(lambda v: origin["q"] + basis @ v, 0 * origin["q"], radius, targets, mask)
    table = partial(q_table, replace(origin["network"], inputs=task.features))
    return worst_approximation_error(lambda w: table(w).reshape(-1), origin["network"].initial, radius, targets, mask)


def _has_room(task: Task, settings: Values) -> bool:
    """Say whether the critic could fit any table, in a large enough ball."""
    inputs, width = task.features[task.mdp.available], settings["width"]
    if settings["critic"] == "linear":
        return rank(task.features, task.law) == len(inputs)
    enough = width == math.inf or critics.count_weights(task, settings["depth"], width) >= len(inputs)
    return enough and len(np.unique(inputs, axis=0)) == len(inputs)


def _reach(task: Task, settings: Values) -> float:
    """Return the largest output at any radius."""
    if settings["critic"] == "linear" or settings["activation"] != "tanh":
        return math.inf
    return settings["width"] ** 0.5 if settings["scaling"] == "ntk" else 1.0


def finish(result: xr.Dataset, by_cell: Callable) -> tuple[xr.Dataset, list[str]]:
    """Mark, in `expressive`, the cells whose critic could hold Q* in a large enough ball, and add any gaps."""
    largest, reach, notes = result["q_star_max"].max("seed"), by_cell(_reach), []
    if (beyond := largest > reach).any():
        printed = by_cell(lambda task, settings: settings["scaling"] == "printed").any()
        notes.append(
            f"|Q*| reaches {float(largest.where(beyond).max()):.3g}, and at any radius a tanh critic of width "
            f"{float(result['width'].where(beyond).min()):g} outputs at most {float(reach.where(beyond).min()):.3g}. "
            f"Use {'--scaling ntk' if printed else 'a wider critic'}, --activation gelu, --rescale-rewards or a "
            "smaller --gamma."
        )
    paired = [name for name in ("delta_v", "delta_q") if f"limit_{name}" in result]
    result = result.assign({f"{name}_gap": abs(result[name] - result[f"limit_{name}"]) for name in paired})
    result = mark_epsilon(result.assign(expressive=by_cell(_has_room) & ~beyond))
    if by_cell(lambda task, settings: settings["critic"] == "linear").any():  # its width is its number of features
        result = result.assign_coords(width=[float(by_cell(lambda task, settings: task.features.shape[-1]).max())])
    return result, notes


def mark_epsilon(result: xr.Dataset) -> xr.Dataset:
    """N(e) is at most a few times ‖e‖∞², so a much smaller ε cannot explain the error."""
    floor = "epsilon" in result and result["epsilon"].mean("seed") ** 2 > result["delta_q"].mean("seed") / 4
    return result.assign(held_by_epsilon=~result["expressive"].astype(bool) | floor)


def radius_advice(cell: xr.Dataset, task: Task, settings: Values) -> str:
    """Suggest twice the distance at which a critic of infinite width would hold the final policies' Q*."""
    if cell["q_star_max"].max() > _reach(task, settings):
        return ""
    needed, keep = settings["radius"] * 2, task.mdp.available.reshape(-1)
    if len(keep) <= 1000:
        covariance, tangent = critics.kernels(task)
        inverse = np.linalg.pinv(tangent[keep][:, keep], rcond=1e-6, hermitian=True)
        final = cell["final_q_star"].values[:, : task.mdp.states, : task.mdp.actions]
        targets = np.nan_to_num(final.reshape(-1, len(keep))[:, keep])
        start = 0 if settings["critic"] == "linear" else np.sum(inverse * covariance[keep][:, keep])
        needed = np.sqrt(np.sum(targets @ inverse * targets, -1).max() + start)
    needed *= settings["width"] ** (settings["radius_power"] + 0.5 * (settings["scaling"] == "printed"))
    advised = 2 * max(needed, settings["radius"])
    return f"Try --radius {float(f'{advised:.2g}'):g}."
