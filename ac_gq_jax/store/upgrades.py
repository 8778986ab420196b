"""From a result of an earlier format version to today's. Nothing stored is changed or dropped.

The constants here say what those versions meant, so they must not follow later changes to the rules.
"""

import json
from typing import Any

import xarray as xr

from ac_gq_jax.store.cases import join_cases

AC_AXES = {"width": dict.fromkeys(("kernel_gap", "delta_v_gap", "delta_q_gap"), (-0.5, 1.0))}
AC_CAVEATS = [
    ("held_by_epsilon", ("delta_v", "delta_q", "optimality_gap"), "held up by ε: the critic cannot represent Q*")
]
GQ_BESIDE = ["gq_grad_norm_sq", "gq_tracking_error"]


def upgrade(result: xr.Dataset) -> xr.Dataset:
    """Return a result of `run` in the current format. In memory, those of versions 2 and 3 are the same."""
    return result if "judging" in result.attrs else _from_version_1(result)


def upgraded_config(result: xr.Dataset) -> dict[str, Any]:
    """Return the settings that would repeat a run today."""
    config = json.loads(result.attrs["config"])
    if result.attrs.get("format_version", 1) > 2:
        return config
    # Versions 1 and 2 joined episodes unless they were told not to, or sampled every pair at once.
    return config | {"episodic": bool(config.get("episodic")) or config.get("sampling") == "synchronous"}


def is_built_otherwise(result: xr.Dataset, label: str) -> bool:
    """Say whether a built-in MDP would be another today. Versions 1 and 2 dropped states, and named those they kept."""
    dropped = "state_name" in result
    return result.attrs.get("format_version", 1) <= 2 and (dropped or label == "leaky")  # it had no terminal state


def upgrade_experiment(stored: xr.Dataset) -> xr.Dataset:
    """Versions 1 and 2 stacked all cases along `case`, padded with NaN to the union of their axes."""
    if stored.attrs["format_version"] > 2 or "layout" not in stored.attrs or "case" not in stored.dims:
        return stored
    layouts = zip(stored["case"].values, json.loads(stored.attrs["layout"]), strict=True)
    joined = join_cases({label: _cut_out(stored.isel(case=at), layout) for at, (label, layout) in enumerate(layouts)})
    return joined.assign_attrs(stored.attrs | joined.attrs, format_version=3)


def _from_version_1(result: xr.Dataset) -> xr.Dataset:
    """Version 1 told by names what later ones say in the attribute `judging`."""
    neural, config = result.attrs.get("algorithm") == "ac", json.loads(result.attrs.get("config", "{}"))
    judging = {
        "axes": AC_AXES if neural else {},
        "caveats": AC_CAVEATS if neural else [],
        "beside": GQ_BESIDE if config.get("beside") else [],
        "along": None,
        "claimed": None,
    }
    if neural and "expressive" in result:
        result = result.assign(held_by_epsilon=_held_by_epsilon(result))
    return result.assign_attrs(judging=json.dumps(judging))


def _held_by_epsilon(result: xr.Dataset) -> xr.DataArray:
    held = ~result["expressive"].astype(bool)
    if "epsilon" in result:
        return held | (result["epsilon"].mean("seed") ** 2 > result["delta_q"].mean("seed") / 4)
    return held


def _cut_out(layer: xr.Dataset, layout: dict[str, Any]) -> xr.Dataset:
    """Return one case from its layer of the stack, where a variable is repeated along dimensions that it lacks."""
    places = {dim: layer.indexes[dim].get_indexer(labels) for dim, labels in layout["coords"].items()}
    renamed, other_coords = layout.get("renamed", {}), layout.get("other_coords", {})

    def cut(name: str, dims: list[str]) -> xr.Variable:
        whole = layer.variables[name]
        part = whole.isel({dim: places[dim] if dim in dims else 0 for dim in whole.dims}).transpose(*dims)
        return xr.Variable(
            [renamed.get(dim, dim) for dim in dims], part.values.astype(other_coords.get(name, part.dtype))
        )

    axes = {dim: [dim] for dim in places if dim not in layout["unlabelled"]}
    variables = {renamed.get(name, name): cut(name, dims) for name, dims in (layout["variables"] | axes).items()}
    case = xr.Dataset(variables, attrs=layout["attrs"]).set_coords([renamed.get(name, name) for name in other_coords])
    for name, coord in layer.reset_coords("case", drop=True).coords.items():
        if name not in layer.dims and set(coord.dims) <= set(places):  # version 1 kept these out of the layout
            case.coords[name] = cut(str(name), list(map(str, coord.dims)))
    for name, attrs in layout.get("variable_attrs", {}).items():
        case.variables[name].attrs = attrs
    return case.set_index(layout["levels"]) if "levels" in layout else case
