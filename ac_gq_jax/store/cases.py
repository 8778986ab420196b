"""An experiment's cases as one dataset, with no padding.

Cases that are alike in every axis and variable are stacked along `case`. Otherwise each keeps its own, and their names
start with `case0.`, `case1.` and so on. `xarray.DataTree` holds such groups, but only in netCDF 4, which needs HDF5.
"""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ac_gq_jax.store.mdps import pad_mdps, unpad_mdps
from ac_gq_jax.store.netcdf import MAX_BYTES, fits, plain

Layout = dict[str, Any]  # of one case: what `split_cases` needs besides its arrays


def join_cases(cases: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Return several datasets as one. Its attribute `layout` gives each one's label, prefix, variables and attrs."""
    parts = [case.reset_index(list(_levels(case))) for case in cases.values()]
    if _can_stack(parts):
        prefixes, joined = [""] * len(parts), _stacked(parts)
    else:
        prefixes = [f"case{number}." for number in range(len(parts))]
        joined = _side_by_side(dict(zip(prefixes, map(unpad_mdps, parts), strict=True)))
    layouts = [_layout(label, prefix, case) for (label, case), prefix in zip(cases.items(), prefixes, strict=True)]
    return joined.assign_coords(case=list(map(str, cases))).assign_attrs(layout=json.dumps(plain(layouts)))


def split_cases(joined: xr.Dataset) -> dict[str, xr.Dataset]:
    """Undo `join_cases`. Variables that held numbers come back as float64."""
    cases = {}
    for layout in json.loads(joined.attrs["layout"]):
        label, prefix = layout["label"], layout["prefix"]
        part = pad_mdps(_under(prefix, joined)) if prefix else joined.sel(case=label, drop=True)
        cases[label] = _restored(part, layout)
    return cases


def _levels(case: xr.Dataset) -> dict[Hashable, list[Hashable]]:
    """Return the levels of each MultiIndex, which a file holds as plain coordinates."""
    return {dim: list(index.names) for dim, index in case.indexes.items() if dim in case.dims and index.nlevels > 1}


def _layout(label: str, prefix: str, case: xr.Dataset) -> Layout:
    levels = _levels(case)
    return {
        "label": str(label),
        "prefix": prefix,
        "variables": {name: variable.dims for name, variable in case.data_vars.items()},
        "coords": {name: coord.values.dtype.str for name, coord in case.coords.items() if name not in levels},
        "renamed": {str(name): name for name in case.variables if not isinstance(name, str)},
        "levels": levels,
        "attrs": case.attrs,
    }


def _can_stack(parts: list[xr.Dataset]) -> bool:
    if not parts:
        return False
    first, names = parts[0], {*parts[0].variables, *parts[0].dims}
    if "case" in names or not all(isinstance(name, str) for name in names):
        return False
    too_large = any(len(parts) * variable.nbytes > MAX_BYTES for variable in first.variables.values())
    return not too_large and all(_alike(first, part) for part in parts[1:])


def _alike(one: xr.Dataset, other: xr.Dataset) -> bool:
    def forms(case: xr.Dataset) -> dict[Hashable, tuple]:
        return {name: (v.dims, v.shape, v.dtype, plain(v.attrs)) for name, v in case.variables.items()}

    return forms(one) == forms(other) and one.coords.identical(other.coords)


def _stacked(parts: list[xr.Dataset]) -> xr.Dataset:
    stacks = {
        name: xr.Variable(("case", *first.dims), np.stack([part[name].values for part in parts]), first.attrs)
        for name, first in parts[0].data_vars.items()
    }
    return xr.Dataset(stacks, parts[0].coords)


def _side_by_side(by_prefix: dict[str, xr.Dataset]) -> xr.Dataset:
    variables = {
        f"{prefix}{name}": xr.Variable([f"{prefix}{dim}" for dim in variable.dims], variable.values, variable.attrs)
        for prefix, part in by_prefix.items()
        for name, variable in part.variables.items()
    }
    return xr.Dataset(variables)


def _under(prefix: str, joined: xr.Dataset) -> xr.Dataset:
    """Return the variables whose names have this prefix, without it."""

    def bare(name: Hashable) -> str:
        return str(name).removeprefix(prefix)

    own = {name: variable for name, variable in joined.variables.items() if str(name).startswith(prefix)}
    return xr.Dataset(
        {bare(name): xr.Variable(list(map(bare, one.dims)), one.values, one.attrs) for name, one in own.items()}
    )


def _restored(part: xr.Dataset, layout: Layout) -> xr.Dataset:
    """A file keeps neither the order of the variables nor the width of integers."""
    variables = {name: _in_float64(part.variables[name]) for name in layout["variables"]}
    coords = {name: part.variables[name].to_base_variable().astype(dtype) for name, dtype in layout["coords"].items()}
    case = xr.Dataset(variables, coords, layout["attrs"]).rename(layout["renamed"])
    return case.set_index(layout["levels"]) if layout["levels"] else case


def _in_float64(variable: xr.Variable) -> xr.Variable:
    exact = variable.dtype.kind == "f" or (variable.dtype.kind in "iu" and fits(variable.values, 53))
    return variable.astype(float, copy=False) if exact else variable
