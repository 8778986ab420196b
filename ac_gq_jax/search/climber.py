"""The one search: many hill-climbers in the unit cube, each with a brood of mutations.

Worst cases sit at corners and behind jumps, where gradients say nothing. So the moves are random, of every size and
sparsity, and are clipped to the cube. The search sees only heights, and knows nothing of MDPs or inequalities.
"""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# From a batch of points to their heights, with a column for each goal. A point that does not count has −∞.
Heights = Callable[[NDArray], NDArray]

SMALLEST_MOVE, LARGEST_MOVE = 1e-4, 2.0
FRESH = 0.25  # the share of climbers that start afresh in a later round


class Effort(NamedTuple):
    """How long a search is. Every batch has `climbers × brood` points.

    Attributes:
        draws: how many random batches come first.
        rounds, steps: the climbers are chosen anew for each round, and then take this many steps.
        seconds: of CPU time, after which a slow program's rounds are cut short.
    """

    climbers: int = 64
    brood: int = 8
    draws: int = 8
    rounds: int = 4
    steps: int = 30
    seconds: float = math.inf

    @property
    def batch(self) -> int:
        return self.climbers * self.brood


class Points(NamedTuple):
    """Points of the cube, and their heights for every goal."""

    at: NDArray
    heights: NDArray

    def pick(self, rows: NDArray) -> "Points":
        return Points(self.at[rows], self.heights[rows])

    def best(self, goal: int, count: int) -> "Points":
        """Return the highest points for a goal. If there are too few, they repeat."""
        return self.pick(np.resize(np.argsort(-self.heights[:, goal], kind="stable"), count))


def join(*groups: Points) -> Points:
    """Return several groups of points as one."""
    return Points(*map(np.concatenate, zip(*groups, strict=True)))


def random_points(rng: np.random.Generator, count: int, size: int) -> NDArray:
    """Return points of the cube. Half are uniform, and the rest have any share of their entries at 0 or 1."""
    points = rng.random((count, size))
    return np.where(rng.random((count, size)) < rng.uniform(-1, 1.1, (count, 1)), points.round(), points)


class Search:
    """A search for the highest points of each goal. Every point is tried on every goal.

    Attributes:
        drawn: the greatest height of each goal among the first random points.
        peaks: for each goal in turn, the highest point seen.
        found: the peaks, and where the climbers of every round ended.
        cut_short: whether a round ran out of time.
    """

    def __init__(self, heights: Heights, size: int, effort: Effort, seed: int) -> None:
        self._heights, self.size, self.effort, self.rng = heights, size, effort, np.random.default_rng(seed)
        self.peaks = self.found = self._draw(1, first=True)
        self._began = time.process_time()  # after compilation
        self._random = join(self.peaks, self._draw(effort.draws - 1)) if effort.draws > 1 else self.peaks
        self.peaks = self.found = self._random.pick(self._random.heights.argmax(0))
        self.drawn, self.cut_short = self.peaks.heights.diagonal(), False

    def run(self, unsettled: Callable[["Search"], NDArray] | None = None) -> "Search":
        """Climb. Before each round, `unsettled` may name the goals that still need it, and none ends the search."""
        for done in range(self.effort.rounds):
            goals = np.arange(len(self.drawn)) if unsettled is None else unsettled(self)
            if not len(goals):
                break
            goals = np.sort(np.resize(goals, self.effort.climbers))
            ends = self._climb(self._starts(goals, done), goals, (done + 1) / self.effort.rounds)
            self.found = join(self.found, ends, self.peaks)
        return self

    def forget(self, goal: int, above: float) -> None:
        """Take it that the points seen so far above this height do not count, so that no climber sets out from them."""

        def lowered(points: Points) -> Points:
            return Points(points.at, np.where(points.heights[:, [goal]] > above, -np.inf, points.heights))

        self._random, self.found = lowered(self._random), lowered(self.found)
        self.peaks = self.found.pick(self.found.heights.argmax(0))

    def _visit(self, points: NDArray) -> Points:
        visited = Points(points, self._heights(points))
        both = join(self.peaks, visited.pick(visited.heights.argmax(0)))
        self.peaks = both.pick(both.heights.argmax(0))
        return visited

    def _draw(self, batches: int, first: bool = False) -> Points:
        drawn = [random_points(self.rng, self.effort.batch, self.size) for _ in range(batches)]
        return Points(drawn[0], self._heights(drawn[0])) if first else join(*map(self._visit, drawn))

    def _starts(self, goals: NDArray, done: int) -> Points:
        """Return the best random points at first. Later, ever more climbers set out from the best ends so far."""
        fresh, starts = self._draw(2) if done else self._random, []
        for goal, count in zip(*np.unique(goals, return_counts=True), strict=True):
            new = math.ceil(FRESH * (count - 1)) if done else count
            elite = self.found.best(goal, math.ceil((count - new) * (1 - done / self.effort.rounds) ** 2))
            starts += [elite.best(goal, count - new), fresh.best(goal, new)]
        return join(*starts)

    def _climb(self, starts: Points, goals: NDArray, share_of_time: float) -> Points:
        (points, heights), rows = starts, np.arange(len(goals))
        trail, spare = points, np.zeros_like(points)
        for _ in range(self.effort.steps):
            children = _mutate(self.rng, points, points - trail, spare, self.effort.brood)
            tried = self._visit(children.reshape(-1, self.size)).heights.reshape(*children.shape[:2], -1)
            aimed, standing = tried[rows, :, goals], heights[rows, goals]
            best = aimed.argmax(1)
            others = aimed > standing[:, None]
            others[rows, best] = False
            spare = np.einsum("cb,cbn->cn", others, children - points[:, None])
            moves = (aimed[rows, best] >= standing)[:, None]  # a level move crosses a plateau
            trail = trail + 0.15 * (points - trail)
            points, heights = np.where(moves, children[rows, best], points), np.where(moves, tried[rows, best], heights)
            if time.process_time() - self._began > share_of_time * self.effort.seconds:
                self.cut_short = True
                break
        return Points(points, heights)


def _mutate(rng: np.random.Generator, points: NDArray, heading: NDArray, spare: NDArray, brood: int) -> NDArray:
    """Return each climber's children. `heading` is its recent progress, and `spare` the gains it last passed over."""
    count, size = points.shape

    def log_uniform(low: float, high: float) -> NDArray:
        return low * (high / low) ** rng.random((count, brood, 1))

    def sometimes(chance: float) -> NDArray:
        return rng.random((count, brood, 1)) < chance

    parents, lots = points[:, None], rng.random((count, brood, size), np.float32)
    # Moving every entry would pull a climber off the faces that it has found, so half the children keep them.
    lots += sometimes(0.5) & ((parents == 0) | (parents == 1))
    chosen = lots <= np.maximum(log_uniform(0.5 / size, 1), lots.min(-1, keepdims=True))
    length = np.where(sometimes(0.4), log_uniform(0.1, LARGEST_MOVE), log_uniform(SMALLEST_MOVE, 0.3))
    moves = chosen * length * rng.standard_normal((count, brood, size), np.float32)
    # Random moves seldom stay on a narrow ridge. The way that the climber came runs along it.
    moves[:, 0] = log_uniform(0.1, 4)[:, 0] * heading + 0.01 * moves[:, 0]
    moves[:, 1] = np.where(spare.any(-1, keepdims=True), spare, moves[:, 1])
    return np.clip(parents + moves, 0, 1)
