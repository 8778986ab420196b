"""Results as netCDF files, which `xarray.open_dataset` reads without this package."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from ac_gq_jax.errors import InputError
from ac_gq_jax.store.files import atomically

FORMAT_VERSION = 1
MAX_BYTES = 2**31 - 2**20  # of one variable in a netCDF 3 file


def save(dataset: xr.Dataset, path: Path) -> None:
    """Write a result, whole or not at all."""
    with atomically(path) as temporary:
        dataset.assign_attrs(format_version=FORMAT_VERSION).to_netcdf(temporary, engine="scipy")


def load(path: Path) -> xr.Dataset:
    """Read a result of this release or an earlier one."""
    try:
        dataset = xr.load_dataset(path, engine="scipy")
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise InputError(f"{path} is not a stored result, or is damaged.") from error
    if "format_version" not in dataset.attrs:
        raise InputError(f"{path} is a netCDF file, but not a result of ac-gq.")
    if dataset.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {dataset.attrs['format_version']}. Upgrade ac-gq-jax to read it.")
    return dataset


def previous_result(path: Path, settings: str, code: str, *, force: bool) -> xr.Dataset | None:
    """Return the result at `path` if these settings and this code made it. Refuse to go on if other settings did."""
    if force or not path.exists():
        return None
    remedy = "Choose another --out, or pass --force to overwrite it."
    try:
        dataset = load(path)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from error
    if dataset.attrs.get("settings_digest") != settings:
        raise InputError(f"{path} holds a finished result of other settings. {remedy}")
    return dataset if dataset.attrs.get("code_digest") == code else None


def join_cases(cases: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Stack several sweeps along `case`. What a case lacks is NaN, and `layout` says what it has."""
    indexed = [
        case.assign_coords({d: np.arange(n) for d, n in case.sizes.items() if d not in case.coords})
        for case in cases.values()
    ]
    shapes: dict[str, dict] = {}
    for case in indexed:
        for name, variable in case.data_vars.items():
            shapes.setdefault(str(name), {}).update(dict.fromkeys(variable.dims))
    _check_size(indexed, shapes)
    aligned = xr.align(*(case.drop_attrs(deep=False) for case in indexed), join="outer")
    sizes = {dim: size for case in aligned for dim, size in case.sizes.items()}
    joined = xr.Dataset(coords={"case": list(cases), **{dim: case[dim] for case in aligned for dim in case.dims}})
    for name, dims in shapes.items():
        shape = {dim: sizes[dim] for dim in dims}
        kind = next(case[name].dtype.kind for case in indexed if name in case)
        blank = {"U": "", "O": "", "b": False}.get(kind, np.nan)
        layers = [
            case[name].fillna(blank).variable.set_dims(shape).values
            if name in case
            else np.full(tuple(shape.values()), blank)
            for case in aligned
        ]
        joined[name] = (("case", *dims), np.stack(layers).astype(type(blank)))
    layouts = [_layout(case, full) for case, full in zip(cases.values(), indexed, strict=True)]
    return joined.assign_attrs(layout=json.dumps(layouts, default=lambda value: value.tolist()))


def split_cases(joined: xr.Dataset) -> dict[str, xr.Dataset]:
    """Undo `join_cases`."""
    cases = {}
    for label, layout in zip(joined["case"].values, json.loads(joined.attrs["layout"]), strict=True):
        whole = joined[list(layout["variables"])].sel(case=label, drop=True).sel(layout["coords"])
        variables = {
            name: whole[name].isel({d: 0 for d in whole[name].dims if d not in dims}, drop=True).transpose(*dims)
            for name, dims in layout["variables"].items()
        }
        cases[str(label)] = xr.Dataset(variables, attrs=layout["attrs"]).drop_vars(layout["unlabelled"])
    return cases


def _check_size(cases: list[xr.Dataset], shapes: dict[str, dict]) -> None:
    """Cases that list different settings multiply: each variable gets every dimension that it has in any."""
    for name, dims in shapes.items():
        sizes = {dim: len({label for case in cases if dim in case.dims for label in case[dim].values}) for dim in dims}
        if 8 * len(cases) * math.prod(sizes.values()) > MAX_BYTES:
            raise InputError(
                f"Stacked over {len(cases)} cases with sizes {sizes}, {name} would pass a result file's 2 GB limit. "
                "Give each value of a setting its own case, or lower records."
            )


def _layout(case: xr.Dataset, indexed: xr.Dataset) -> dict:
    return {
        "variables": {name: variable.dims for name, variable in case.data_vars.items()},
        "coords": {dim: indexed[dim].values for dim in indexed.dims},
        "unlabelled": [dim for dim in case.dims if dim not in case.coords],
        "attrs": case.attrs,
    }
