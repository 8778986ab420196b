"""Any dataset in the few names and types that netCDF 3 has.

What fits is written as it is. The rest gets a stand-in, and the JSON attribute `escapes` says how to undo that.
"""

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError

MAX_BYTES = 2**31 - 2**20  # of one variable: SciPy writes its size in 32 signed bits. A file may be of any size.
ESCAPES = "escapes"
NAME = re.compile(r"\w([ -.0-~]*[!-.0-~])?", re.ASCII)  # printable, with no slash and no space at the end
# Attributes that xarray would act on, that would replace a field of SciPy's writer, or that netCDF keeps for types.
RESERVED = re.compile(
    rf"{ESCAPES}|_.*|scale_factor|add_offset|missing_value|coordinates|dtype"
    r"|mode|fp|filename|variables|dimensions|version_byte|use_mmap|maskandscale|close|flush|sync"
    r"|data|shape|isrec|typecode|itemsize|byte|char|u?short|u?int(64)?|float|real|double|bool|string"
)


def plain(value: Any) -> Any:
    """Return a value in JSON's types. What has none, such as a path, becomes its text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return value if isinstance(value, str | int | float | None) else str(value)


def is_text(values: NDArray) -> bool:
    return values.dtype.kind == "U" or (values.dtype.kind == "O" and all(isinstance(v, str) for v in values.flat))


def fits(integers: NDArray, bits: int) -> bool:
    """Say whether every integer is smaller in size than 2^bits."""
    return -(2**bits) < int(integers.min(initial=0)) and int(integers.max(initial=0)) < 2**bits


def unused(name: str, taken: Iterable[Hashable]) -> str:
    """Return `name`, with a number after it if it is taken."""
    taken = set(taken)
    return next(one for one in (name, *(f"{name}_{n + 2}" for n in range(len(taken)))) if one not in taken)


def require_storable(name: Hashable, size: int, remedy: str) -> None:
    """Refuse a variable of this many bytes if no file can hold it."""
    if size > MAX_BYTES:
        limit = "and a result file holds at most 2 GiB in one"
        raise InputError(f"The variable {name} would take {size / 2**30:,.1f} GiB, {limit}. {remedy}")


def encode(dataset: xr.Dataset) -> xr.Dataset:
    """Return a dataset that SciPy can write, and from which `decode` gets this one."""
    names = _stand_in_names(dataset)
    dataset = dataset.rename(names)
    variables, notes = {}, {}
    for name, variable in dataset.variables.items():
        attrs, note = _split_attrs(variable.attrs)
        if variable.size == 0:  # to netCDF 3, a length of zero means unlimited
            empty = {"dims": variable.dims, "shape": variable.shape, "coordinate": name in dataset.coords}
            note = {"empty": empty, "dtype": variable.dtype.str, "attrs": variable.attrs}
        elif (values := _stand_in_values(variable.values)) is not None:
            variables[name], note["dtype"] = xr.Variable(variable.dims, values, attrs), variable.dtype.str
        else:
            variables[name] = xr.Variable(variable.dims, variable.values, attrs)
        if note:
            notes[name] = note
    for name, variable in variables.items():
        require_storable(name, variable.nbytes, "Store less of it.")
    attrs, escapes = _split_attrs(dataset.attrs)
    escapes |= {"names": {new: old for old, new in names.items()}, "variables": notes}
    if any(escapes.values()):
        attrs[ESCAPES] = json.dumps(plain(escapes))
    return xr.Dataset(variables, attrs=attrs).set_coords([name for name in dataset.coords if name in variables])


def decode(dataset: xr.Dataset) -> xr.Dataset:
    """Undo `encode`, for whatever is left of a dataset that may since have been cut down and saved again."""
    if ESCAPES not in dataset.attrs:
        return dataset
    dataset = dataset.copy()
    escapes = json.loads(dataset.attrs.pop(ESCAPES))
    dataset.attrs |= escapes.get("attrs", {})
    for name, note in escapes["variables"].items():
        if empty := note.get("empty"):
            shape = [dataset.sizes.get(dim, size) for dim, size in zip(empty["dims"], empty["shape"], strict=True)]
            variable = xr.Variable(empty["dims"], np.zeros(shape, note["dtype"]), note["attrs"])
            (dataset.coords if empty["coordinate"] else dataset)[name] = variable
        elif name in dataset.variables:
            stored = dataset.variables[name]
            values = _true_values(stored.values, np.dtype(note["dtype"])) if "dtype" in note else stored.values
            variable = xr.Variable(stored.dims, values, stored.attrs | note.get("attrs", {}))
            (dataset.coords if name in dataset.coords else dataset)[name] = variable
    present = {*dataset.variables, *dataset.dims}
    return dataset.rename({new: old for new, old in escapes["names"].items() if new in present})


def _stand_in_names(dataset: xr.Dataset) -> dict[Hashable, str]:
    """Escape as in a URL, after an x, since a name cannot start with %."""
    every = dict.fromkeys([*dataset.variables, *dataset.dims])
    listed = set(dataset.coords) - set(dataset.dims)  # in one attribute, with spaces between them
    names: dict[Hashable, str] = {}
    for name in every:
        if not isinstance(name, str) or not NAME.fullmatch(name) or (name in listed and " " in name):
            names[name] = unused(f"x{quote(str(name), safe='')}", [*every, *names.values()])
    return names


def _split_attrs(attrs: Mapping[Any, Any]) -> tuple[dict, dict]:
    """Return the attributes that come back from a file as they were, and a note that holds any others."""

    def survives(name: Any, value: Any) -> bool:
        if not isinstance(name, str) or not NAME.fullmatch(name) or RESERVED.fullmatch(name):
            return False
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return abs(int(value)) < 2**31
        return isinstance(value, str | float | np.float32)

    kept = {name: value for name, value in attrs.items() if survives(name, value)}
    others = {name: value for name, value in attrs.items() if name not in kept}
    return kept, {"attrs": others} if others else {}


def _stand_in_values(values: NDArray) -> NDArray | None:
    """Return the values as doubles where that is exact, and otherwise as text. None means that they fit as they are."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind in "iu":
        if fits(values, min(8 * size, 32) - 1):
            return None
        return values.astype(float if fits(values, 53) else str)
    if kind == "O" and not is_text(values):
        return np.array([json.dumps(plain(value)) for value in values.flat]).reshape(values.shape)
    if kind == "c":
        return values.astype(str)
    return values.astype(float) if values.dtype == np.float16 else None


def _true_values(stored: NDArray, dtype: np.dtype) -> NDArray:
    if dtype.kind == "O":
        return np.fromiter(map(json.loads, stored.flat), object).reshape(stored.shape)
    return (stored.astype(str) if is_text(stored) else stored).astype(dtype)
