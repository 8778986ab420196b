"""A bound, compiled for MDPs of one size, with its guard against rounding.

A search is drawn to whatever rounding makes of a reducible chain, a singular matrix or 0/0. Such a value changes when
the instance is nudged towards the interior, and a true value does not. So each instance is tried beside nudged
copies, and a violation must be far larger than the spread among them.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.jaxprs import sources, trace
from ac_gq_jax.search.climber import random_points
from ac_gq_jax.search.inequality import Inequality, Sizes, name_of, read
from ac_gq_jax.search.program import batched, quick_jit
from ac_gq_jax.search.ranges import Instance, Range, decode, dimension
from ac_gq_jax.search.sides import Sides, ratio

NUDGE = 1e-11  # the share of the way to a random instance
SAFETY = 100  # times the spread
COPIES = 64  # of an instance that is checked again. While climbing there are two
FLOOR, LEAST_FLOOR = 1e-7, 1e-12  # the first exceeds the root of a rounding error; smaller sides get a lower floor


class Checked(NamedTuple):
    """The worst entry of each of some instances. `ratio` allows for rounding, and is −∞ if no entry counts."""

    ratio: NDArray
    left: NDArray
    right: NDArray


class Trial:
    """A bound's program. Use it within `on_host`.

    Attributes:
        ranges: the unknowns on which the sides depend.
        tried, met, finite: how many instances were climbed over, met the hypotheses, and had finite sides too.
    """

    def __init__(self, bound: Inequality, sizes: Sizes, batch: int, seed: int) -> None:
        self.bound, self.sizes, self.batch, self.rng = bound, sizes, batch, np.random.default_rng([seed, 1])
        self.tried = self.met = self.finite = 0
        sides = jax.jit(lambda values: read(bound, sizes, values).sides)
        declared = declared_ranges(bound, sizes)
        blank = {name: np.zeros(each.shape) for name, each in declared.items()}
        jaxpr, traced = sides.trace(blank).jaxpr.jaxpr, trace(sides, blank)
        used = sources(traced.operations, traced.results)
        self.ranges = {name: each for name, each in declared.items() if traced.arguments[0][name] in used}
        if not self.ranges:
            raise InputError(f"The sides of {name_of(bound)} do not depend on x, so there is nothing to search.")
        self.size, self._sides = dimension(self.ranges), batched(sides, jaxpr, batch)
        self._decode = quick_jit(jax.vmap(partial(decode, self.ranges)))
        self._interior = self.values(self.rng.random((batch, self.size)))
        self._calibrate()

    def _calibrate(self) -> None:
        """Learn the size of the sides, and whether the hypotheses leave room for a nudge."""
        values = self.values(random_points(self.rng, self.batch, self.size))
        (left, right, when), nudged = self._sides(values), self._sides(self._nudged(values))
        sizes = np.abs(left) + np.abs(right)
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        self.floor = float(np.clip(FLOOR * np.median(sizes), LEAST_FLOOR, FLOOR)) if sizes.size else FLOOR
        # Hypotheses such as "every move is deterministic" hold at corners only, and no nudged copy meets them.
        self.roomy = bool((when & nudged.when).any())

    def values(self, points: NDArray) -> Instance:
        """Return the unknowns at up to a batch of points."""
        values = jax.device_get(self._decode(np.resize(points, (self.batch, self.size))))
        return {name: each[: len(points)] for name, each in values.items()}

    def witness(self, values: Instance) -> dict[str, NDArray]:
        """Return every array that the bound sees on one instance."""
        arrays = jax.device_get(quick_jit(lambda given: read(self.bound, self.sizes, given).arrays)(values))
        return {name: np.array(arrays[name], float) for name in dict.fromkeys([*self.ranges, *arrays])}

    def heights(self, points: NDArray) -> NDArray:
        """Return two goals: left over right, and left less right, which still has a slope where a side is 0."""
        values = self.values(points)
        pair = Sides(*map(np.stack, zip(self._sides(values), self._sides(self._nudged(values)), strict=True)))
        left, right, slack, counts = self._guarded(pair)
        when = np.asarray(pair.when)[0]
        self.tried, self.met = self.tried + len(points), self.met + int(when.any(1).sum())
        self.finite += int((when & np.isfinite(left) & np.isfinite(right)).any(1).sum())
        with np.errstate(all="ignore"):
            goals = np.stack([ratio(left, right, slack), left - right - slack], -1)
        return np.where(counts[..., None] & ~np.isnan(goals), goals, -np.inf).max(1)

    def check(self, values: Instance) -> Checked:
        """Try some instances again, each beside many nudged copies."""
        count, each = len(next(iter(values.values()))), self.batch // COPIES
        found = []
        for first in range(0, count, each):
            rows = np.tile(np.arange(first, first + each) % count, COPIES)
            sides = self._sides(self._nudged({name: value[rows] for name, value in values.items()}, keep=each))
            left, right, slack, counts = self._guarded(Sides(*(side.reshape(COPIES, each, -1) for side in sides)))
            with np.errstate(all="ignore"):
                ratios = np.where(counts, ratio(left, right, slack), -np.inf)
            found.append(np.stack([ratios, left, right])[:, np.arange(each), ratios.argmax(1)])
        return Checked(*np.concatenate(found, 1)[:, :count])

    def _nudged(self, values: Instance, keep: int = 0) -> Instance:
        """Move all but the first `keep` instances. Every range is convex, so they stay within it."""
        towards, share = self.rng.permutation(self.batch), NUDGE * (np.arange(self.batch) >= keep)
        return {name: value + (share * (self._interior[name][towards] - value).T).T for name, value in values.items()}

    def _guarded(self, copies: Any) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Return the first copy's sides, the slack that rounding needs, and whether each entry counts."""
        left, right, when = copies
        with np.errstate(all="ignore"):
            slack = self.floor + SAFETY * (np.ptp(left, 0) + np.ptp(right, 0))
        return left[0], right[0], slack, np.isfinite(slack) & (when.all(0) if self.roomy else when[0])


def declared_ranges(bound: Inequality, sizes: Sizes) -> dict[str, Range]:
    """Return the unknowns that a bound asks for. It is traced, and nothing is computed."""
    ranges: dict[str, Range] = {}
    jax.eval_shape(lambda: ranges.update(read(bound, sizes, {}).ranges))
    return ranges
