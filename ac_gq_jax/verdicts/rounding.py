"""How small an error must be to be rounding. A step α stalls at about ε/α of the params, which grows as α shrinks."""

import numpy as np
import xarray as xr

STALL = {"float64": 1e-9, "float32": 1e-3}  # of an error's scale
UNDERFLOW = 1e-30  # of the first error, where the params shrink to 0 and so give no scale
UNSCALED = 1e-11  # for errors that come with no run


def rounding_level(cell: xr.Dataset, error: str, dtype: str) -> float:
    """Return the size under which an error that has stopped falling may be rounding in this precision.

    The scale is the run's first error. A start may be very far or very near, so that is kept between the size of the
    last params and its square.
    """
    if (curve := cell.get(f"{error}_curve")) is None:
        return UNSCALED
    first = _largest(curve.isel(record=0))
    lasts = [str(name) for name in cell.data_vars if str(name).startswith("final_")]
    entries = [name for name in lasts if name.removeprefix("final_") not in cell]  # an error has a time average too
    size = max((_largest(cell[name]) for name in entries), default=first)
    scale = sorted([first, size, size * size])[1]
    return float(max(STALL[dtype] * scale, UNDERFLOW * first))


def _largest(values: xr.DataArray) -> float:
    return float(np.abs(values.values).max(where=np.isfinite(values.values), initial=0))
