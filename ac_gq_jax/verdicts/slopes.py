"""The log-log slopes of a curve and of its parts, each with its uncertainty over seeds."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A statistic of the seeds in `draws[0]`, and of resamples of them in the rest."""

    draws: NDArray
    seeds: int

    @property
    def value(self) -> float:
        return float(self.draws[0])

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.draws - other.draws, self.seeds)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the percentile interval, widened as Student's t is: with few seeds a bootstrap is too narrow."""
        if self.seeds < 2:
            return math.nan, math.nan
        top = (1 + level) / 2
        widen = math.sqrt(self.seeds / (self.seeds - 1)) * stdtrit(self.seeds - 1, top) / ndtri(top)
        low, high = self.value + widen * (np.quantile(self.draws[1:], [1 - top, top]) - self.value)
        return float(low), float(high)

    def differs_from(self, value: float, level: float = 0.95) -> bool:
        low, high = self.interval(level)
        return value < low or high < value


@dataclass(frozen=True)
class Curve:
    """Errors `y` by ascending `x` and by seed.

    Attributes:
        levels: what is fitted at each x, which is positive: of the seeds in row 0, and of resamples of them below.
    """

    x: NDArray
    y: NDArray
    levels: NDArray

    def __getitem__(self, points: slice) -> "Curve":
        return Curve(self.x[points], self.y[points], self.levels[:, points])

    @property
    def seeds(self) -> int:
        return self.y.shape[1]

    @property
    def centre(self) -> float:
        """The mean of log x, which is where the fitted slope is the local one."""
        return float(np.log(self.x).mean())

    @cached_property
    def early(self) -> "Curve":
        return self[: len(self.x) // 2 + 1]

    @cached_property
    def late(self) -> "Curve":
        return self[(len(self.x) - 1) // 2 :]

    @cached_property
    def slope(self) -> Estimate:
        return self._slope_of(self.levels)

    @cached_property
    def bend(self) -> Estimate:
        """The late half's slope minus the early half's. The halves overlap in the middle."""
        return self.late.slope - self.early.slope

    @cached_property
    def pace(self) -> Estimate:
        """The change of the slope for each unit of log x."""
        return Estimate(self.bend.draws / (self.late.centre - self.early.centre), self.seeds)

    @cached_property
    def ahead(self) -> Estimate:
        """The slope that this pace gives a quarter of the range past the last point."""
        first, last = np.log(self.x[[0, -1]])
        distance = last + (last - first) / 4 - self.late.centre
        return Estimate(self.late.slope.draws + distance * self.pace.draws, self.seeds)

    @cached_property
    def scatter(self) -> NDArray:
        """The standard deviation over seeds at each x, as a share of the mean."""
        return self._relative.std(1)

    @cached_property
    def scatter_slope(self) -> Estimate:
        """The log-log slope of `scatter`. It is near 0 once noise has taken over, and positive before."""
        variances = means((self._relative - 1) ** 2) - means(self._relative - 1) ** 2
        return self._slope_of(np.sqrt(np.maximum(variances, 0)) / np.maximum(means(self._relative), 1e-150))

    @property
    def correlation(self) -> float:
        """The correlation over seeds between the first error and the last."""
        return float(np.corrcoef(self._relative[[0, -1]])[0, 1])

    @cached_property
    def _relative(self) -> NDArray:
        """A quantile allows for a few runs that diverge. They say nothing of the others' scatter."""
        finite = self.y[:, np.isfinite(self.y).all(0)]
        return finite / finite.mean(1, keepdims=True)

    def _slope_of(self, values: NDArray) -> Estimate:
        return Estimate(slope_of(self.x, np.log(np.clip(values, 1e-300, 1e300))), self.seeds)


def slope_of(x: NDArray, values: NDArray) -> NDArray:
    """Return the least-squares slope of each row of `values` on log x."""
    centred = np.log(x) - np.log(x).mean()
    return values @ centred / (centred @ centred)


def means(y: NDArray) -> NDArray:
    """Return each point's mean over the seeds, and over each resample."""
    return _counts(y.shape[1]) @ y.T / y.shape[1]


def quantiles(y: NDArray, quantile: float) -> NDArray:
    """Return each point's quantile in the same way, interpolated as `numpy.quantile` does. An error may be infinite."""
    rank, share = divmod((y.shape[1] - 1) * quantile, 1)

    def at_point(errors: NDArray) -> NDArray:
        order = np.argsort(errors)
        reached = np.cumsum(_counts(len(errors))[:, order], 1)
        low, high = (errors[order][(reached <= place).sum(1)] for place in (rank, rank + np.ceil(share)))
        return (1 - share) * low + share * high if share else low

    return np.column_stack(list(map(at_point, y)))


@lru_cache(maxsize=1)
def _counts(seeds: int) -> NDArray:
    """Return how often each seed is in the data and in the resamples. A seed goes whole: its points share a stream."""
    counts = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
    return np.vstack([np.ones(seeds, int), counts])
