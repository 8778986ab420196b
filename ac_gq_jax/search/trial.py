"""A bound, compiled for MDPs of one size, with its guard against rounding.

A search is drawn to whatever rounding makes of a reducible chain, a singular matrix or 0/0. Such a value changes when
the instance is nudged towards the interior, and a true value does not. So each instance is tried beside nudged
copies, and the climbers are credited only with what is far larger than the spread among them. This only steers the
search: verdicts are the prover's.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError, Unsupported
from ac_gq_jax.jax_tools.indexing import may_slip, slips
from ac_gq_jax.jax_tools.jaxprs import sources, total_work, trace
from ac_gq_jax.search.climber import Effort, random_points
from ac_gq_jax.search.inequality import Inequality, Sizes, name_of, read
from ac_gq_jax.search.program import batched, quick_jit
from ac_gq_jax.search.ranges import Instance, Range, as_batch, decode, dimension, one_of
from ac_gq_jax.search.sides import RELATIVE, Sides, ratio

NUDGE = 1e-11  # the share of the way to a random instance
SAFETY = 100  # times the spread
CHECKED = 16  # instances in a batch that are checked again, with the rest their copies. While climbing there are two
BATCH_WORK, FEWEST_CLIMBERS, MOST_WORK = 2e8, 8, 1e8  # a costly bound gets smaller batches, up to this work for one
FLOOR, LEAST_FLOOR = 1e-7, 1e-12  # the first exceeds the root of a rounding error; smaller sides get a lower floor


class Checked(NamedTuple):
    """The worst entry of each of some instances.

    `ratio` allows for rounding, and is −∞ if no entry counts. `unguarded` is the largest ratio as it was computed.
    """

    ratio: NDArray
    left: NDArray
    right: NDArray
    unguarded: NDArray


class Trial:
    """A bound's program. Use it within `on_host`.

    Attributes:
        effort: the one asked for, or less for a costly bound.
        sampled: whether a side rests on an estimate.
        declared, ranges: the unknowns that the bound asks for, and those on which its sides depend.
        terms, shown: the names of the right side's terms, and of the quantities to print.
        tried, met, finite: how many instances were climbed over, met the hypotheses, and had finite sides too.
        undefined: how many met the hypotheses, and had a side that is not a number.
        suspects: from each batch, an instance that fails as computed, but not beside its nudged copy.
        nearest: the instance of largest ratio on which the bound does not fail at all.
    """

    def __init__(self, bound: Inequality, sizes: Sizes, effort: Effort, seed: int) -> None:
        self.bound, self.sizes, self.rng = bound, sizes, np.random.default_rng([seed, 1])
        self.tried = self.met = self.finite = self.undefined = 0
        self.suspects: list[Instance] = []
        self.nearest: Instance | None = None
        self._nearest_ratio = -np.inf
        sides = jax.jit(lambda values: read(bound, sizes, values).sides)
        self.declared, self.terms, self.shown, self.sampled = outline(bound, sizes)
        blank = {name: np.zeros(each.shape) for name, each in self.declared.items()}
        jaxpr, traced = sides.trace(blank).jaxpr.jaxpr, trace(sides, blank)
        if may_slip(jaxpr) and (slip := quick_jit(partial(slips, sides))(blank).first()):
            raise InputError(f"There is a mistake in {name_of(bound)}: it uses {slip}. Search more states or actions.")
        self.effort = _affordable(effort, total_work(jaxpr), name_of(bound))
        self.batch = batch = self.effort.batch
        used = sources(traced.operations, traced.results)
        self.ranges = {name: each for name, each in self.declared.items() if traced.arguments[0][name] in used}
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
        both, bound = _usual_size(np.abs(left[:, 0]) + np.abs(right[:, 0])), _usual_size(np.abs(right[:, 0]))
        self.floor = float(np.clip(FLOOR * both, min(LEAST_FLOOR, FLOOR * bound), FLOOR))
        # Hypotheses such as "every move is deterministic" hold at corners only, and no nudged copy meets them.
        self.roomy = bool((when & nudged.when).any())

    def values(self, points: NDArray) -> Instance:
        """Return the unknowns at up to a batch of points."""
        values = jax.device_get(self._decode(np.resize(points, (self.batch, self.size))))
        return {name: each[: len(points)] for name, each in values.items()}

    def witness(self, values: Instance) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Return every array that the bound sees on one instance, and those that it shows."""
        arrays, shown = jax.device_get(quick_jit(lambda given: read(self.bound, self.sizes, given)[-2:])(values))
        seen = {name: np.array(arrays[name], float) for name in dict.fromkeys([*self.ranges, *arrays])}
        return seen, {name: np.array(shown[name]) for name in self.shown}

    @np.errstate(all="ignore")
    def heights(self, points: NDArray) -> NDArray:
        """Return the goals: left over right; left less right, which slopes where a side is 0; each term's ratio."""
        values = self.values(points)
        pair = Sides(*map(np.stack, zip(self._sides(values), self._sides(self._nudged(values)), strict=True)))
        left, right, slack, counts = self._guarded(pair)
        ratios = _where_counted(counts, ratio(left, right, slack)).max(-1)
        excess = _where_counted(counts, left - right - slack)[:, 0].max(-1)
        self._keep_record(values, Sides(left[:, 0], right[:, 0], np.asarray(pair.when)[0, :, 0]), ratios[:, 0])
        return np.column_stack([ratios[:, 0], excess, ratios[:, 1:]])

    def _keep_record(self, values: Instance, sides: Any, guarded: NDArray) -> None:
        left, right, when = sides
        self.tried, self.met = self.tried + len(left), self.met + int(when.any(1).sum())
        self.finite += int((when & np.isfinite(left) & np.isfinite(right)).any(1).sum())
        self.undefined += int((when & (np.isnan(left) | np.isnan(right))).any(1).sum())
        unguarded = _where_counted(when, ratio(left, right, self.floor)).max(1)
        if len(rows := np.flatnonzero((unguarded > 1 + RELATIVE) & (guarded <= 1 + RELATIVE))):
            row = self.rng.choice(rows)
            self.suspects.append({name: each[row].copy() for name, each in values.items()})
        obeyed = np.where((when & (left > right)).any(1), -np.inf, guarded)
        if obeyed[row := obeyed.argmax()] > self._nearest_ratio:
            self.nearest, self._nearest_ratio = {name: each[row].copy() for name, each in values.items()}, obeyed[row]

    @np.errstate(all="ignore")
    def check(self, values: Instance, row: int = 0) -> Checked:
        """Try some instances again, each beside many nudged copies. A `row` above 0 is that of a term."""
        count, each, copies = len(next(iter(values.values()))), CHECKED, self.batch // CHECKED
        found = []
        for first in range(0, count, each):
            lanes = np.tile(np.arange(first, first + each) % count, copies)
            sides = self._sides(self._nudged({name: value[lanes] for name, value in values.items()}, keep=each))
            by_copy = Sides(*(side[:, row].reshape(copies, each, -1) for side in sides))
            left, right, slack, counts = self._guarded(by_copy)
            ratios = _where_counted(counts, ratio(left, right, slack))
            unguarded = _where_counted(np.asarray(by_copy.when)[0], ratio(left, right, self.floor)).max(1)
            found.append([*np.stack([ratios, left, right])[:, np.arange(each), ratios.argmax(1)], unguarded])
        return Checked(*np.concatenate(found, 1)[:, :count])

    def mattering(self, values: Instance) -> tuple[str, ...]:
        """Return the unknowns that matter on one instance. Drawing all the others afresh changes nothing."""
        batch = {name: np.repeat(np.asarray(value)[None], self.batch, 0) for name, value in values.items()}
        before, drawn = self._sides(batch), self.values(random_points(self.rng, self.batch, self.size))
        needed = []
        for name in self.ranges:
            pairs = zip(self._sides(batch | {name: drawn[name]}), before, strict=True)
            if all(np.allclose(new[:, 0], old[:, 0], rtol=1e-12, atol=0) for new, old in pairs):
                batch[name] = drawn[name]
            else:
                needed.append(name)
        return tuple(needed)

    def nudged_copy(self, values: Instance) -> Instance:
        return one_of(self._nudged(as_batch(values)), 0)

    def _nudged(self, values: Instance, keep: int = 0) -> Instance:
        """Move all but the first `keep` instances. Every range is convex, so they stay within it."""
        towards, share = self.rng.permutation(self.batch), NUDGE * (np.arange(self.batch) >= keep)
        return {name: value + (share * (self._interior[name][towards] - value).T).T for name, value in values.items()}

    def _guarded(self, copies: Any) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Return the first copy's sides, the slack that rounding needs, and whether each entry counts."""
        left, right, when = copies
        slack = self.floor + SAFETY * (np.ptp(left, 0) + np.ptp(right, 0))
        return left[0], right[0], slack, np.isfinite(slack) & (when.all(0) if self.roomy else when[0])


def _usual_size(sizes: NDArray) -> float:
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 1.0


def _affordable(effort: Effort, work: float, name: str) -> Effort:
    if work > MOST_WORK:
        raise Unsupported(
            f"One instance of {name} takes about {work:.0e} operations, and a search takes at most {MOST_WORK:.0e}. "
            "Use a shorter horizon, or fewer states."
        )
    while effort.climbers > FEWEST_CLIMBERS and effort.batch * work > BATCH_WORK:
        effort = effort._replace(climbers=effort.climbers // 2, draws=min(effort.draws, 8))
    return effort


def _where_counted(counts: NDArray, values: NDArray) -> NDArray:
    return np.where(counts & ~np.isnan(values), values, -np.inf)


def outline(bound: Inequality, sizes: Sizes) -> tuple[dict[str, Range], tuple[str, ...], tuple[str, ...], bool]:
    """Return a bound's unknowns, the names of its terms and of what it shows, and whether it samples."""
    readings = []
    jax.eval_shape(lambda: readings.append(read(bound, sizes, {})))
    return readings[0].ranges, readings[0].terms, tuple(readings[0].shown), readings[0].sampled
