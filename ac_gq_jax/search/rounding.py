"""Simple numbers for a witness."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.search.ranges import Instance, Range, Ranges, as_batch
from ac_gq_jax.search.sides import RELATIVE

# Ever coarser grids, with the share of the violation that each must keep. Fine ones come first, so that no entry is
# left long because others have used up the margin.
GRIDS = ((10**6, 0.5), (10**4, 0.5), (1000, 0.5), (100, 0.5), (10, 0.3), (2, 0.95), (1, 0.95))
PLENTY = 10  # a larger ratio is not worth another digit
TRIES = 16


def simplify(
    values: Instance,
    ranges: Ranges,
    ratios: Callable[[Instance], NDArray],
    confirms: Callable[[Instance], bool] | None = None,
) -> Instance:
    """Round an instance's entries while it still fails.

    `ratios` scores a batch, with more than 1 for a failure. `confirms` is surer and slower, so it is asked once for
    each grid, and only if it objects is it asked for each entry.
    """
    values, rng = {name: np.array(value) for name, value in values.items()}, np.random.default_rng(0)
    places = [
        (name, index)
        for name, each in ranges.items()
        for index in np.ndindex(each.shape[:-1] if each.scale in ("law", "ball") else each.shape)
    ]

    def round_one(values: Instance, name: str, index: tuple, grid: int, least: float, careful: bool) -> Instance:
        options = _roundings(values[name][index], ranges[name], grid, rng)
        if not len(options):
            return values
        batch = {key: np.repeat(value[None], len(options), 0) for key, value in values.items()}
        batch[name][:, *index] = options
        found = ratios(batch)
        for option in np.argsort(-found, kind="stable")[:2]:
            chosen = {key: value[option, ...] for key, value in batch.items()}
            if found[option] > least and (not careful or (confirms and confirms(chosen))):
                return chosen
        return values

    def round_all(values: Instance, grid: int, least: float, careful: bool) -> Instance:
        before = None
        while values is not before:  # one change may allow another
            before = values
            for name, index in places:
                values = round_one(values, name, index, grid, least, careful)
        return values

    for grid, share in GRIDS:
        now = ratios(as_batch(values))[0]
        least = 1 + max(share * (min(now, PLENTY) - 1), 2 * RELATIVE)
        rounded = round_all(values, grid, least, careful=False)
        stands = rounded is values or not confirms or confirms(rounded)
        values = rounded if stands else round_all(values, grid, least, careful=True)
    return values


def _roundings(value: NDArray, within: Range, grid: int, rng: np.random.Generator) -> NDArray:
    """Return the neighbours on a grid of an entry or a row, or none if it is on the grid.

    Both ways are tried, since a worst case often lies at the edge of a jump.
    """
    unit = 10.0 ** math.ceil(math.log10(max(abs(within.low), abs(within.high)) or 1))
    steps = value / unit * grid

    def at(whole: NDArray) -> NDArray:
        return np.clip(whole * unit / grid, within.low, within.high) + 0.0  # no −0

    if np.all((at(steps.round()) == value) | (value == within.low) | (value == within.high)):
        return np.empty(0)
    shifts = np.linspace(0, 1, TRIES + 2)[1:-1, None]
    if within.scale == "law":  # rounding the running total keeps the sum
        totals = np.minimum(np.floor(np.cumsum(steps) + shifts), grid)
        options = at(np.diff(totals, axis=1, prepend=0))
    else:
        ups = rng.integers(2, size=(TRIES, *value.shape))
        options = at(np.stack([np.trunc(steps), *np.where(ups, np.ceil(steps), np.floor(steps))]))
    if within.scale == "ball":
        options = options[np.sum(options**2, -1) <= 1]
    return np.unique(options, axis=0)
