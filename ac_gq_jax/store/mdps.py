"""The MDPs of a result. In memory, each of their arrays is one variable, padded to the size of the largest."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.store.padding import extent, padded

PAIR, MOVE = ("state", "action"), ("state", "action", "next_state")
STORED = {
    "transition": MOVE,
    "reward": MOVE,
    "start": ("state",),
    "behaviour": PAIR,
    "features": (*PAIR, "feature"),
    "terminal": ("state",),
    "target": PAIR,
    "state_name": ("state",),
    "action_name": ("action",),
}

Arrays = dict[str, NDArray]  # one MDP, by the names in STORED


def stored_mdps(result: xr.Dataset) -> list[Arrays]:
    """Return every array of each MDP of a result, unpadded, in the order of the grid.

    There is one MDP for each combination of the settings along which the result stores them, the last varying fastest.
    """
    variables = {name: result.variables[name] for name in STORED if name in result}
    grid = _grid(variables)
    mdps = []
    for index in np.ndindex(*grid.values()):
        place = dict(zip(grid, index, strict=True))
        layers = {name: one.isel(place, missing_dims="ignore") for name, one in variables.items()}
        mdps.append(_unpadded({name: layer.transpose(*STORED[name]).values for name, layer in layers.items()}))
    return mdps


def padded_shapes(mdps: Sequence[Arrays]) -> dict[str, tuple[int, ...]]:
    """Return the shape to which each array is padded, so that all agree on the size of each dimension."""
    sizes = _sizes((name, array.shape) for mdp in mdps for name, array in mdp.items())
    return {name: _shape(name, sizes) for name in STORED if any(name in mdp for mdp in mdps)}


def stacked_mdps(mdps: Sequence[Arrays], grid: Mapping[Hashable, int]) -> dict[str, xr.Variable]:
    """Return a result's variables for MDPs that lie along dimensions of these sizes. It undoes `stored_mdps`."""
    return {name: _stacked(name, shape, mdps, grid) for name, shape in padded_shapes(mdps).items()}


def _stacked(name: str, shape: tuple[int, ...], mdps: Sequence[Arrays], grid: Mapping[Hashable, int]) -> xr.Variable:
    stack = padded([mdp.get(name) for mdp in mdps], shape)
    return xr.Variable((*grid, *STORED[name]), stack.reshape(*grid.values(), *shape))


def _grid(variables: dict[str, xr.Variable]) -> dict[Hashable, int]:
    """Return the sizes of the dimensions along which the MDPs are listed."""
    return {dim: size for name, one in variables.items() for dim, size in one.sizes.items() if dim not in STORED[name]}


def _unpadded(arrays: Arrays) -> Arrays:
    """An array that is all blanks is one that only other MDPs have."""
    extents = {name: extent(array) for name, array in arrays.items()}
    sizes = _sizes(extents.items())
    cut = {name: arrays[name][tuple(map(slice, _shape(name, sizes)))] for name in arrays if any(extents[name])}
    return {name: array.astype(str) if array.dtype == object else array for name, array in cut.items()}


def _sizes(shapes: Iterable[tuple[str, tuple[int, ...]]]) -> dict[str, int]:
    """Return the largest size of each dimension in these named shapes."""
    sizes: dict[str, int] = {}
    for name, shape in shapes:
        for dim, size in zip(STORED[name], shape, strict=True):
            sizes[dim] = max(size, sizes.get(dim, 0))
    return sizes


def _shape(name: str, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(sizes[dim] for dim in STORED[name])
