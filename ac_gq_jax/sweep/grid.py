"""The combinations of a sweep's listed settings."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr


class Grid:
    """A setting with one value makes no dimension, unless it is one of `kept`. Those come last."""

    def __init__(self, listed: Mapping[str, Sequence], kept: Sequence[str]) -> None:
        self.listed = {name: listed[name] for name in (*(name for name in listed if name not in kept), *kept)}
        self.coords = {
            name: np.array(values, object if isinstance(values[0], str) else float)
            for name, values in self.listed.items()
            if len(values) > 1 or name in kept
        }
        self.size = math.prod(map(len, self.listed.values()))

    def cells(self) -> list[dict[str, Any]]:
        return [dict(zip(self.listed, values, strict=True)) for values in itertools.product(*self.listed.values())]

    def array(self, by_cell: Any, *dims: str) -> xr.DataArray:
        """Return values that are listed by cell, with the cells unfolded."""
        shape = (*map(len, self.coords.values()), *np.shape(by_cell)[1:])
        return xr.DataArray(np.reshape(by_cell, shape), self.coords, (*self.coords, *dims))

    def varying(self, by_cell: Any, *dims: str, keep: Collection[str] = ()) -> xr.DataArray:
        """Like `array`, without the dimensions along which nothing changes."""
        array = self.array(by_cell, *dims)
        for dim in self.coords:
            first = array.isel({dim: 0}, drop=True)
            if dim not in keep and array.variable.broadcast_equals(first.variable):
                array = first
        return array
