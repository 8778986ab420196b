"""The MDPs of a result.

In memory, each of their arrays is one variable, padded to the size of the largest. A file holds no such padding: there
each MDP has its own variables and dimensions, whose names start with `mdp0.`, `mdp1.` and so on.
"""

import json
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.store.netcdf import MAX_BYTES, is_text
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
    "first_theta": ("feature",),
    "random_rewards": ("random_reward", "random_reward_column"),
    "state_name": ("state",),
    "action_name": ("action",),
}
FIELDS = {"state_name": "state_names", "action_name": "action_names", "first_theta": "theta0"}  # where they differ
TEXT = ("state_name", "action_name")
NUMBER = "mdp.number"  # in a file, which MDP lies where in the grid. It stays true if the grid is cut or reordered.

Arrays = dict[str, NDArray]  # one MDP, by the names in STORED


def stored_mdps(result: xr.Dataset) -> list[Arrays]:
    """Return every array of each MDP of a result, unpadded, in the order of the grid.

    There is one MDP for each combination of the settings along which the result stores them, the last varying fastest.
    """
    variables = _variables(result)
    grid = _grid(variables)
    mdps = []
    for index in np.ndindex(*grid.values()):
        place = dict(zip(grid, index, strict=True))
        layers = {name: one.isel(place, missing_dims="ignore") for name, one in variables.items()}
        mdps.append(_unpadded({name: layer.transpose(*STORED[name]).values for name, layer in layers.items()}))
    return mdps


def stored_mdp(result: xr.Dataset) -> dict[str, NDArray]:
    """Return the arrays of the one MDP that a result was run on, by the names that `load_mdp` takes."""
    [arrays] = stored_mdps(result)
    return {FIELDS.get(name, name): array for name, array in arrays.items()} | {"layout": np.array("sas")}


def mdp_arrays(mdp: MDP) -> Arrays:
    """Return what a result stores of an MDP."""
    arrays = {name: getattr(mdp, FIELDS.get(name, name)) for name in STORED}
    arrays |= {"terminal": mdp.terminal.astype(float) if mdp.terminal.any() else None}
    return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


def padded_shapes(mdps: Sequence[Arrays]) -> dict[str, tuple[int, ...]]:
    """Return the shape to which each array is padded, so that all agree on the size of each dimension."""
    sizes = _sizes((name, array.shape) for mdp in mdps for name, array in mdp.items())
    return {name: _shape(name, sizes) for name in STORED if any(name in mdp for mdp in mdps)}


def stacked_mdps(mdps: Sequence[Arrays], grid: Mapping[Hashable, int]) -> dict[str, xr.Variable]:
    """Return a result's variables for MDPs that lie along dimensions of these sizes. It undoes `stored_mdps`."""
    return {name: _stacked(name, shape, mdps, grid) for name, shape in padded_shapes(mdps).items()}


def unpad_mdps(result: xr.Dataset) -> xr.Dataset:
    """Return a result with its MDPs apart, unless their stacks have no padding and fit a file as they are."""
    stacks = _stacks(result)
    mdps = stored_mdps(xr.Dataset(stacks))
    shapes = {name: stack.shape[-len(STORED[name]) :] for name, stack in stacks.items()}
    even = all({name: array.shape for name, array in mdp.items()} == shapes for mdp in mdps)
    if even and all(stack.nbytes <= MAX_BYTES for stack in stacks.values()):
        return result
    grid = _grid(stacks)
    numbers = np.arange(len(mdps)).reshape(tuple(grid.values()))
    apart = {
        _in_file(number, name): xr.Variable([_in_file(number, dim) for dim in STORED[name]], array)
        for number, mdp in enumerate(mdps)
        for name, array in mdp.items()
    }
    apart[NUMBER] = xr.Variable(list(grid), numbers, {"padded_shapes": json.dumps(shapes)})
    return result.drop_vars(list(stacks)).assign(apart)


def pad_mdps(stored: xr.Dataset) -> xr.Dataset:
    """Undo `unpad_mdps`."""
    if NUMBER not in stored:
        return stored
    numbers, variables = stored.variables[NUMBER], stored.variables
    shapes = json.loads(numbers.attrs["padded_shapes"])
    mdps = [
        {name: variables[_in_file(number, name)].values for name in shapes if _in_file(number, name) in variables}
        for number in numbers.values.flat
    ]
    stacks = {name: _stacked(name, tuple(shape), mdps, numbers.sizes) for name, shape in shapes.items()}
    return stored.drop_vars([NUMBER, *filter(_is_apart, variables)]).assign(stacks)


def _in_file(number: int, name: str) -> str:
    return f"mdp{number}.{name}"


def _is_apart(name: Hashable) -> bool:
    return bool(re.fullmatch(rf"mdp\d+\.({'|'.join(STORED)})", str(name)))


def _variables(result: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the MDPs' variables. Where they have no `target`, say, a rule may use that name for its own ends."""
    named = {name: result.variables[name] for name in STORED if name in result.data_vars}
    return {name: variable for name, variable in named.items() if set(STORED[name]) <= set(variable.dims)}


def _stacks(result: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the MDPs' variables if they are as a sweep leaves them. An experiment may have changed them in any way."""
    stacks = _variables(result)
    grid = _grid(stacks)
    for name, stack in stacks.items():
        typed = is_text(stack.values) if name in TEXT else stack.dtype == np.float64
        if stack.dims != (*grid, *STORED[name]) or not typed or stack.attrs or not stack.size:
            return {}
    return stacks


def _stacked(name: str, shape: tuple[int, ...], mdps: Sequence[Arrays], grid: Mapping[Hashable, int]) -> xr.Variable:
    stack = padded([mdp.get(name) for mdp in mdps], shape, object if name in TEXT else float)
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
