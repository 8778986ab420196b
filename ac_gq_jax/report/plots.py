"""Errors against T or m, with their fits."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatterSciNotation, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from ac_gq_jax.analysis.rates import Rate
from ac_gq_jax.report.style import COLOURS, GREY, MARKERS, panels, plain, style
from ac_gq_jax.store.files import atomically

AXIS_LABELS = {
    "horizon": "horizon $T$",
    "width": "width $m$",
    "grad_norm_sq": r"time average of $\|\nabla\, J\,\|^2$",
    "tracking_error": r"time average of $\|\omega-\omega^*\|^2$",
    "delta_v": r"actor's error $\Delta_V$",
    "delta_q": r"critic's error $\Delta_Q$, against the true $Q^*$",
    "kernel_gap": "kernel gap (our diagnostic)",
}
PLOTTABLE = 1e100  # matplotlib's log axes overflow near the largest floats


def signed(number: float, digits: int = 2) -> str:
    """Return a slope with a true minus sign."""
    return f"{round(number, digits) + 0.0:.{digits}f}".replace("-", "−") if math.isfinite(number) else "n/a"


def plot_rates(rates: Rate | Sequence[Rate], *, ax: Axes | None = None, colours: Sequence[str] = COLOURS) -> Axes:
    """Draw fits on log-log axes: means, 5–95% bands over seeds, any prediction, and the claimed slopes.

    The legend, under the axes, gives each fitted slope and verdict.
    """
    rates = [rates] if isinstance(rates, Rate) else rates
    if ax is None:
        import matplotlib.pyplot as plt  # only here: it chooses a backend, which a headless run must not need

        ax = plt.subplots(layout="constrained")[1]
    quantities = list(dict.fromkeys(rate.quantity for rate in rates))
    for rate, colour, marker in zip(rates, itertools.cycle(colours), itertools.cycle(MARKERS)):
        name = ", ".join(filter(None, [rate.quantity * (len(quantities) > 1), rate.label]))
        _draw_rate(ax, rate, name, GREY if rate.control and not all(one.control for one in rates) else colour, marker)
    claims = list(dict.fromkeys(rate.claimed for rate in rates if rate.claimed is not None))
    for claimed in claims:
        label = f"claimed slope {', '.join(map(signed, claims))}" if claimed == claims[0] else None
        _draw_claim(ax, [rate for rate in rates if rate.claimed == claimed], claimed, label)

    handles = ax.get_legend_handles_labels()[0]
    if any(rate.predicted for rate in rates):
        handles += [
            Line2D([], [], color=GREY, label="predicted without sampling: total"),
            Line2D([], [], color=GREY, ls="-.", lw=0.8, label="the mean path's share"),
            Line2D([], [], color=GREY, ls=":", label="the noise's share"),
        ]
    ylabel = AXIS_LABELS.get(quantities[0], plain(quantities[0])) if len(quantities) == 1 else "error"
    ax.set(xscale="log", xlabel=AXIS_LABELS.get(rates[0].along, plain(rates[0].along)), ylabel=ylabel)
    if any(np.isfinite(_plottable(rate.mean)).any() for rate in rates):
        ax.set_yscale("log")
    legend_below(ax, handles)
    _label_short_log_axes(ax)
    return ax


def legend_below(ax: Axes, handles: Any = None, **options: Any) -> None:
    """Put the legend under the axes, where it hides no data."""
    anchor = ax.transAxes + _points_down(ax, 34)
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    ax.legend(
        handles=handles, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=anchor, borderaxespad=0, **options
    )


def _label_short_log_axes(ax: Axes) -> None:
    """Over less than two decades, label round plain numbers: matplotlib's own labels collide there."""
    for axis in (ax.xaxis, ax.yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and 0 < high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5))
            axis.set_major_formatter(
                "{x:,.6g}" if 1e-3 < high < 1e6 else LogFormatterSciNotation(minor_thresholds=(2, 2))
            )
        axis.set_minor_locator(NullLocator())  # minor ticks would take half the time of drawing


def _points_down(ax: Axes, points: float) -> Any:
    return ScaledTranslation(0, -points / 72, ax.figure.dpi_scale_trans)


def _plottable(values: Sequence) -> Any:
    array = np.array(values, float)
    return np.where((array > 0) & (array < PLOTTABLE), array, np.nan)


def _draw_rate(ax: Axes, rate: Rate, name: str, colour: str, marker: tuple[str, float]) -> None:
    words = [f"slope {signed(rate.slope)}" if math.isfinite(rate.slope) else "no fit", rate.verdict]
    if "diverged" in rate.reason:
        words.append(rate.reason)
    text = ": ".join(filter(None, ["control" * rate.control, plain(name), ", ".join(filter(None, words))]))
    line = "none" if rate.predicted else "-"
    face = "white" if rate.control else colour
    label = textwrap.fill(text, 62)
    ax.plot(
        rate.x,
        _plottable(rate.mean),
        color=colour,
        marker=marker[0],
        ms=marker[1],
        mfc=face,
        ls=line,
        label=label,
        zorder=3,
    )
    if rate.x:
        ax.fill_between(rate.x, *_plottable(rate.band), color=colour, alpha=0.15, lw=0)
    if rate.predicted:
        path, noise = np.array(rate.predicted)
        for values, kind, width in ((path + noise, "-", 1.2), (path, "-.", 0.8), (noise, ":", 1.2)):
            ax.plot(rate.x, _plottable(values), color=colour, ls=kind, lw=width)


def _draw_claim(ax: Axes, rates: list[Rate], claimed: float, label: str | None) -> None:
    """Draw the claimed slope a little above the curves that it is claimed for."""
    rates = [rate for rate in rates if not rate.control] or rates
    drawn = [rate for rate in rates if len(rate.x) > 1 and np.isfinite(_plottable(rate.mean)[0])]
    if drawn:
        x = np.array([min(rate.x[0] for rate in drawn), max(rate.x[-1] for rate in drawn)])
        level = 1.6 * max(rate.mean[0] * rate.x[0] ** -claimed for rate in drawn)
        ax.plot(x, level * x**claimed, color="black", ls="--", lw=0.9, label=label)


def sweep_figure(rates: Sequence[Rate], *, together: bool = False) -> Figure:
    """Return one panel for each quantity and axis or, if `together`, for each axis."""
    groups: dict[tuple[str, str], list[Rate]] = {}
    for rate in rates:
        groups.setdefault((rate.along, "" if together else rate.quantity), []).append(rate)
    most = 14  # more curves than this cannot be told apart, so they go on to another panel
    chunks = [group[first : first + most] for group in groups.values() for first in range(0, len(group), most)][:24]
    columns = min(len(chunks), 3)
    height = 3.7 + 0.2 * max(map(len, chunks))
    figure, axes = panels(math.ceil(len(chunks) / columns), columns, height=height, width=4.6)
    for ax, chunk in itertools.zip_longest(axes, chunks):
        plot_rates(chunk, ax=ax) if chunk else ax.remove()
    return figure


def save_figure(figure: Figure, *paths: Path) -> None:
    """Write a figure in the format of each path's suffix, with no date in it."""
    for ax in figure.axes:
        _label_short_log_axes(ax)
    for path in paths:
        metadata = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}.get(path.suffix)
        with style(), atomically(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:], metadata=metadata)
        figure.set_layout_engine("none")  # laying out is most of the time, and once is enough


def plot_band(x: ArrayLike, values: xr.DataArray, *, ax: Axes, median: bool = False, **line: Any) -> None:
    """Draw the mean or the median over `seed`, with a 5–95% band. `line` goes to matplotlib."""
    by_seed = values.transpose("seed", ...).values.reshape(values.sizes["seed"], -1)
    [drawn] = ax.plot(x, np.median(by_seed, 0) if median else by_seed.mean(0), **line)
    ax.fill_between(x, *np.quantile(by_seed, [0.05, 0.95], axis=0), color=drawn.get_color(), alpha=0.15, lw=0)
