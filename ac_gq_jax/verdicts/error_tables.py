"""Reading errors by x and by run from xarray, pandas, a dict or a plain array.

A table that could be read in two ways is refused, since the wrong way would still give a slope.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from ac_gq_jax.errors import InputError

Errors: TypeAlias = xr.DataArray | pd.DataFrame | pd.Series | Mapping[float, ArrayLike] | ArrayLike


class ErrorTable(NamedTuple):
    """The errors `y` of a quantity, with a row for each `x` and a column for each run."""

    x: Float[np.ndarray, " points"]
    y: Float[np.ndarray, "points seeds"]
    quantity: str = "error"


def read_errors(errors: Errors, along: str, x: ArrayLike | None = None) -> ErrorTable:
    """Return the errors at `x` or, without it, at their own labels for `along`."""
    if isinstance(errors, xr.Dataset):
        raise InputError("Pass one variable, such as result['delta_v']. For a whole result of `run`, use fit_rates.")
    if isinstance(errors, Mapping):
        table = ErrorTable(_points(list(errors)), _one_or_more_runs(_numbers(list(errors.values()), "The errors")))
    elif isinstance(errors, pd.Series | pd.DataFrame):
        table = _read_frame(pd.DataFrame(errors), along, x)
    elif isinstance(errors, xr.DataArray):
        table = _read_data_array(errors, along, x)
    else:
        table = _read_array(errors, along, x)
    if x is not None:
        table = table._replace(x=_points(x))
    if len(table.x) != len(table.y):
        raise InputError(f"x has {len(table.x)} values, and each run has {len(table.y)}. Give one x for each.")
    if not table.y.shape[1]:
        raise InputError("The errors hold no runs.")
    return table


def require_own_labels(errors: Errors, along: str, x: ArrayLike) -> None:
    """Refuse an x that contradicts the errors' own labels."""
    try:
        own = read_errors(errors, along).x
    except InputError:  # they have none
        return
    if not np.array_equal(own, _points(x)):
        raise InputError(
            f"The errors are labelled with other values of {along} than x, or in another order. Leave x out."
        )


def _numbers(values: object, what: str) -> NDArray[np.float64]:
    """Return real numbers as floats, with NaN for those that are masked."""
    with suppress(TypeError, ValueError):
        array: np.ndarray = np.ma.asarray(values)
        if not np.iscomplexobj(array):
            return np.ma.filled(array.astype(float), np.nan)
    raise InputError(f"{what} must be real numbers, with equally many in each row.")


def _points(x: object) -> NDArray[np.float64]:
    points = _numbers(x, "The values of x")
    if points.squeeze().ndim > 1:
        raise InputError(f"x must be one list of values that all runs share, and has the shape {points.shape}.")
    return points.reshape(-1)


def _one_or_more_runs(y: NDArray[np.float64]) -> NDArray[np.float64]:
    if y.ndim not in (1, 2):
        raise InputError(f"The errors must have one or two axes, for x and the runs, and have the shape {y.shape}.")
    return y[:, None] if y.ndim == 1 else y


def _data_array_example(along: str) -> str:
    return f"xarray.DataArray(errors, {{{along!r}: x}}, ({along!r}, 'seed'))"


def _read_array(errors: ArrayLike, along: str, x: ArrayLike | None) -> ErrorTable:
    """The axis that is as long as x runs along it."""
    if x is None:
        raise InputError(
            f"A plain array does not say at which {along} each error was measured. "
            f"Pass those values as x=, or label the array: {_data_array_example(along)}."
        )
    points, y = _points(x), _one_or_more_runs(_numbers(errors, "The errors"))
    if y.shape[0] == y.shape[1] == len(points) > 1:
        raise InputError(
            f"The errors are square, so it is unclear which axis holds the runs. Label them: "
            f"{_data_array_example(along)}."
        )
    return ErrorTable(points, y.T if y.shape[1] == len(points) else y)


def _coordinate(errors: xr.DataArray, along: str) -> xr.DataArray:
    if along not in errors.coords or errors[along].ndim != 1 or "seed" in errors[along].dims:
        raise InputError(
            f"The errors have no coordinate {along!r} to fit along. Their dimensions are {list(errors.dims)}. "
            "Name a coordinate with along=, or pass its values as x=."
        )
    return errors[along]


def _read_data_array(errors: xr.DataArray, along: str, x: ArrayLike | None) -> ErrorTable:
    points = _points(_coordinate(errors, along) if x is None else x)
    varying = [dim for dim in errors.dims if dim != "seed" and errors.sizes[dim] != 1]
    if x is None:
        others = [dim for dim in varying if dim not in errors[along].dims]
    else:  # all but the first that is as long as x
        others = sorted(varying, key=lambda dim: errors.sizes[dim] != len(points))[1:]
    if others:
        raise InputError(
            f"The errors also vary along {others}. Pick one value of each with .sel() or, if one holds the runs, "
            f"call it 'seed': .rename({{{others[0]!r}: 'seed'}})."
        )
    shape = (errors.sizes[varying[0]] if varying else 1, errors.sizes.get("seed", 1))
    y = _numbers(errors.transpose(*varying, ...).values, "The errors").reshape(shape)
    return ErrorTable(points, y, str(errors.name or "error"))


def _read_frame(frame: pd.DataFrame, along: str, x: ArrayLike | None) -> ErrorTable:
    """A long frame has a row for each x and seed. A wide one has x along one axis and the runs along the other."""
    labels = [name for name in (along, "seed") if name in frame.columns]
    if labels:
        frame = frame.set_index(labels, append=any(frame.index.names))
    quantity = str(frame.columns[0] or "error") if len(frame.columns) == 1 else "error"
    if {along, "seed"} <= set(frame.index.names):
        frame = _widened(frame, along)
    readings = [one for one in (frame, frame.T) if _holds_x(one.index, along, x) and _holds_runs(one.columns, along)]
    if len(readings) != 1:
        raise InputError(
            f"It is unclear where the table has its {along} and its runs. Give it a row for each {along} and a column "
            f"for each run, and say so: .rename_axis(index={along!r}, columns='seed'). Or give it the columns "
            f"{along!r}, 'seed' and one of errors, or pass {_data_array_example(along)}. "
            f"If its name for {along} is another, pass that as along=."
        )
    [wide] = readings
    return ErrorTable(_points(wide.index if x is None else x), _numbers(wide.to_numpy(), "The errors"), quantity)


def _widened(long: pd.DataFrame, along: str) -> pd.DataFrame:
    if len(long.columns) != 1:
        raise InputError(f"Keep one column of errors beside {along!r} and 'seed'. There are {list(long.columns)}.")
    xs, seeds = (long.index.get_level_values(name) for name in (along, "seed"))
    pairs = pd.MultiIndex.from_arrays([xs, seeds])
    if pairs.has_duplicates or len(pairs) != xs.nunique() * seeds.nunique():
        raise InputError(
            f"The table must have exactly one row for each {along} and seed. Pick one value of any other setting, "
            "and give a run that diverged the error NaN."
        )
    return long.iloc[:, 0].set_axis(pairs).unstack("seed").reindex(xs.unique())  # in their own order


def _holds_x(labels: pd.Index, along: str, x: ArrayLike | None) -> bool:
    if labels.nlevels > 1 or labels.has_duplicates or labels.name == "seed":
        return False
    if x is not None:
        return len(labels) == len(_points(x))
    if labels.name is not None:
        return labels.name == along
    return pd.to_numeric(labels, errors="coerce").notna().all() and not _are_numbered(labels)


def _holds_runs(labels: pd.Index, along: str) -> bool:
    if labels.name in ("seed", along):
        return labels.name == "seed"
    return len(labels) == 1 or _are_numbered(labels)


def _are_numbered(labels: pd.Index) -> bool:
    """Say whether labels only count from 0 or 1, as 0, 1, 2 or run_1, run_2, run_3 do."""
    stem = re.sub(r"\d+$", "", str(labels[0])) if len(labels) else ""
    names = set(map(str, labels))
    return any(names == {f"{stem}{first + i}" for i in range(len(labels))} for first in (0, 1))
