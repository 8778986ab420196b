"""Ticks for log axes. Over less than two decades they are round numbers: matplotlib's own labels collide there."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, LogFormatterSciNotation, LogLocator, MaxNLocator, NullFormatter, NullLocator

LETTERS_A_TICK = 5  # digits in the space that matplotlib allows a tick on an x axis


def tidy_log_ticks(ax: Axes) -> None:
    """Give a panel's log axes these ticks, unless someone has chosen others."""
    for axis, minor in (
        (ax.xaxis, mpl.rcParams["xtick.minor.visible"]),
        (ax.yaxis, mpl.rcParams["ytick.minor.visible"]),
    ):
        locator, formatter = axis.get_major_locator(), axis.get_major_formatter()
        if type(locator) is LogLocator and type(formatter) is LogFormatterSciNotation and _base(axis) == 10:
            axis.set(major_locator=_Round(), major_formatter=_Plain(minor_thresholds=(2, 2)))
            axis.set_minor_formatter(NullFormatter())
            if not minor:
                axis.set_minor_locator(NullLocator())  # minor ticks would take half the time of drawing


def _base(axis: Any) -> float | None:
    return getattr(axis.get_transform(), "base", None)


class _Round(LogLocator):
    """It follows the limits, which may still change. Ticks beyond them are left out, since each one takes time."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((vmin, vmax))
        if not 0 < high < 100 * low:
            return _between(super().tick_values(vmin, vmax), low, high)
        choices: list[Locator] = [MaxNLocator(count, steps=(1, 2, 5, 10)) for count in (5, 3, 2)]
        if high > 5 * low:
            choices = [LogLocator(subs=subs, numticks=99) for subs in ((1, 2, 5), (1, 3), (1,))]
        found = [_between(choice.tick_values(low, high), low, high) for choice in choices]
        enough = [ticks for ticks in found if len(ticks) > 1] or found
        return next(filter(self._fit, enough), enough[-1])

    def _fit(self, ticks: list[float]) -> bool:
        """Whether the labels clear each other, side by side on an x axis."""
        axis: Any = self.axis
        if axis.axis_name != "x" or len(ticks) < 2:
            return True
        nearest = np.diff(np.log(ticks)).min() / abs(np.diff(np.log(axis.get_view_interval()))[0])
        return nearest * LETTERS_A_TICK * axis.get_tick_space() > 1 + min(max(len(f"{tick:,.6g}") for tick in ticks), 7)


def _between(ticks: Any, low: float, high: float) -> list[float]:
    return [tick for tick in ticks if low * (1 - 1e-9) <= tick <= high * (1 + 1e-9)]


class _Plain(LogFormatterSciNotation):
    def __call__(self, x: float, pos: int | None = None) -> str:
        low, high = sorted(self.axis.get_view_interval()) if self.axis else (0, 0)
        return f"{x:,.6g}" if low > 5e-5 and 1e-3 < high < min(1e6, 100 * low) else super().__call__(x, pos)
