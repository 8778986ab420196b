"""Errors against T or m, with their fits."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ac_gq_jax.report.labels import axis_label, key_label
from ac_gq_jax.report.legends import SHARED, grow_for_legends, label_curves
from ac_gq_jax.report.style import COLOURS, GREY, MARKERS, STYLE, new_window, panels, preferred, style, style_of
from ac_gq_jax.report.ticks import tidy_log_ticks
from ac_gq_jax.store.files import atomically
from ac_gq_jax.store.ownership import METADATA
from ac_gq_jax.verdicts.error_tables import Errors, read_errors
from ac_gq_jax.verdicts.rates import Rate, as_rates

SMALLEST, LARGEST = 1e-200, 1e100  # beyond these, the margins and ticks of matplotlib's log axes overflow
# The lines of a prediction: label, dashes and relative width.
PREDICTION = (("predicted", "-", 0.8), ("mean path's share", "-.", 0.6), ("noise's share", ":", 0.8))
SLIGHT = 0.2  # a share of the prediction that never reaches this is not drawn
CLAIM_DASHES = ((4, 2), (1.5, 1.5), (8, 2), (6, 1.5, 1.5, 1.5, 1.5, 1.5))
EMPTY = "why-empty"  # the id of the note on a panel with nothing to show


def signed(number: float, digits: int = 2) -> str:
    """Return a slope with a true minus sign."""
    return f"{round(number, digits) + 0.0:.{digits}f}".replace("-", "−") if math.isfinite(number) else "n/a"


def plot_rates(rates: Rate | Sequence[Rate], *, ax: Axes | None = None, colours: Sequence[str] | None = None) -> Axes:
    r"""Draw fits on log-log axes: means, 5–95% bands over seeds, any prediction, and the claimed slopes.

    Each curve is labelled with its slope and verdict: beside it where that is clear, and otherwise in a legend. A label
    may hold mathematics, such as `$\alpha$`. A share of the prediction that stays under a fifth is left out.
    Your rcParams apply. Without `ax`, the figure fits a paper's column, and is saved with TrueType fonts.
    """
    rates = as_rates(rates)
    colours = [colours] if isinstance(colours, str) else colours
    panel = new_window() if ax is None else ax
    with style_of(panel):
        _draw_rates(
            panel, rates, preferred("axes.prop_cycle").by_key().get("color", COLOURS) if colours is None else colours
        )
    if ax is None:
        grow_for_legends(panel.figure)
    return panel


def _draw_rates(ax: Axes, rates: list[Rate], colours: Sequence[str]) -> None:
    quantities = list(dict.fromkeys(rate.quantity for rate in rates))
    for rate, colour, marker in zip(rates, itertools.cycle(colours), itertools.cycle(MARKERS)):
        name = ", ".join(filter(None, [rate.quantity * (len(quantities) > 1), rate.label]))
        _draw_rate(ax, rate, name, GREY if rate.control and not all(one.control for one in rates) else colour, marker)
    _draw_claims(ax, rates)
    _scale_or_explain(ax, rates)
    if rates:
        ax.set(xlabel=axis_label(rates[0].along), ylabel=axis_label(quantities[0]) if len(quantities) == 1 else "error")
        label_curves(ax)
    tidy_log_ticks(ax)


def _scale_or_explain(ax: Axes, rates: list[Rate]) -> None:
    """Make the axes logarithmic or, with no point on them, say why: an empty log axis cannot be drawn."""
    for note in [text for text in ax.texts if text.get_gid() == EMPTY]:
        note.remove()
    if np.isfinite(ax.dataLim.minpos).all():
        ax.set(xscale="log", yscale="log")
        return
    reasons = list(dict.fromkeys(map(_why_empty, rates))) or ["there are no fits"]
    lines = ["Nothing to draw:", *(textwrap.fill(reason, 40) for reason in reasons[:4])]
    ax.text(0.5, 0.5, "\n".join(lines), transform=ax.transAxes, ha="center", va="center", gid=EMPTY, parse_math=False)
    ax.set(xticks=[], yticks=[])


def _why_empty(rate: Rate) -> str:
    mean = np.array(rate.mean)
    if not mean.size:
        return "there are no points"
    if not np.isfinite(mean).all():
        return rate.reason or "the error is not finite"
    if (mean <= 0).all():
        return "the error is negative" if mean.any() else "the error is exactly zero"
    return f"the values are above {LARGEST:g} or below {SMALLEST:g}"


def _plottable(values: ArrayLike) -> Any:
    array = np.array(values, float)
    return np.where((array > SMALLEST) & (array < LARGEST), array, np.nan)


def _line_width(relative: float) -> float:
    return relative * mpl.rcParams["lines.linewidth"]


def _once(ax: Axes, label: str) -> str | None:
    """Return a key's label, unless the legend has it already."""
    return None if label in ax.get_legend_handles_labels()[1] else label


def _draw_rate(ax: Axes, rate: Rate, name: str, colour: str, marker: tuple[str, float]) -> None:
    slope = "slope " * (not (name and rate.verdict)) + signed(rate.slope)
    words = [slope if math.isfinite(rate.slope) else "no fit", rate.verdict]
    if "diverged" in rate.reason or not math.isfinite(rate.slope):
        words.append(rate.reason)
    if rate.control:
        name = f"control ({name})" if name else "control"
    x = _plottable(rate.x)
    ax.plot(
        x,
        _plottable(rate.mean),
        color=colour,
        marker=marker[0],
        ms=marker[1] * preferred("lines.markersize") / STYLE["lines.markersize"],
        mfc=ax.get_facecolor() if rate.control else colour,
        ls="none" if rate.predicted else "-",
        label=key_label(name, ", ".join(filter(None, words))),
        zorder=3,
    )
    if rate.band and np.isfinite(_plottable(rate.mean)).any():
        ax.fill_between(x, *_plottable(rate.band), color=colour, alpha=0.15, lw=0)
    if rate.predicted:
        _draw_prediction(ax, x, np.array(rate.predicted), colour)


def _draw_prediction(ax: Axes, x: Any, shares: Any, colour: str) -> None:
    path, noise = shares
    total = _plottable(path + noise)
    for values, (label, dashes, width) in zip((total, path, noise), PREDICTION, strict=True):
        if not (values >= SLIGHT * total).any():
            continue
        line = Line2D(x, _plottable(values), color=colour, ls=dashes, lw=_line_width(width))
        (ax.add_line if values is total else ax.add_artist)(line)  # the shares do not set the range
        if _once(ax, label):
            ax.plot([], [], color=GREY, ls=dashes, lw=_line_width(width), label=label, gid=SHARED)


def _draw_claims(ax: Axes, rates: list[Rate]) -> None:
    claims = dict.fromkeys(rate.claimed for rate in rates if rate.claimed is not None)
    for claim, dashes in zip(claims, itertools.cycle(CLAIM_DASHES)):
        if line := _claim_line(rates, claim):
            label = _once(ax, f"claimed slope {signed(claim)}")
            ax.plot(*line, color=mpl.rcParams["text.color"], dashes=dashes, lw=_line_width(0.65), label=label)


def _claim_line(rates: list[Rate], claimed: float) -> tuple[Any, Any] | None:
    """Return the ends of a claimed slope: a little above its curves' starts, or below if it would lie on another."""
    its = [rate for rate in rates if rate.claimed == claimed]
    its = [rate for rate in its if not rate.control] or its
    drawn = [rate for rate in its if len(rate.x) > 1 and np.isfinite(_plottable(rate.mean)[0])]
    if not drawn:
        return None
    x = _plottable([min(rate.x[0] for rate in drawn), max(rate.x[-1] for rate in drawn)])
    with np.errstate(all="ignore"):
        through = np.array([rate.mean[0] * (x / rate.x[0]) ** claimed for rate in drawn])
        above, below = _plottable(1.6 * through.max(0)), _plottable(through.min(0) / 1.6)
        offsets = (
            np.log(_plottable(rate.mean) / (above[0] * (_plottable(rate.x) / x[0]) ** claimed))
            for rate in rates
            if rate.claimed != claimed
        )
        hidden = any((abs(offset) < 0.25).sum() > len(offset) / 2 for offset in offsets)
    return x, below if hidden else above


def sweep_figure(rates: Sequence[Rate], *, together: bool = False) -> Figure:
    """Return one panel for each quantity and axis or, if `together`, for each axis."""
    groups: dict[tuple[str, str], list[Rate]] = {}
    for rate in rates:
        groups.setdefault((rate.along, "" if together else rate.quantity), []).append(rate)
    most = 14  # more curves than this cannot be told apart, so they go on to another panel
    chunks = [group[first : first + most] for group in groups.values() for first in range(0, len(group), most)][:24]
    chunks = chunks or [[]]
    columns = min(len(chunks), 2)
    figure, axes = panels(math.ceil(len(chunks) / columns), columns)
    for ax, chunk in itertools.zip_longest(axes, chunks):
        ax.remove() if chunk is None else plot_rates(chunk, ax=ax)
    grow_for_legends(figure)
    return figure


def save_figure(figure: Figure, *paths: Path) -> None:
    """Write a figure in the format of each path's suffix, with no date in it."""
    for ax in figure.axes:
        tidy_log_ticks(ax)
    with style():
        _lay_out_once(figure)
        for path in paths:
            with atomically(path) as temporary:
                figure.savefig(temporary, format=path.suffix[1:], metadata=METADATA.get(path.suffix))


def _lay_out_once(figure: Figure) -> None:
    """While a figure has any layout engine, even an idle one, `savefig` draws it twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)


def plot_band(x: ArrayLike, values: Errors, *, ax: Axes, median: bool = False, **line: Any) -> None:
    """Draw the mean or the median over seeds, with a 5–95% band.

    `values` has one for each x and seed, in any form that `fit_rate` takes. `line` goes to matplotlib.
    """
    along = getattr(x, "name", None) or "horizon"
    y = read_errors(values, along, np.arange(np.size(x))).y  # x itself may be words or dates
    [drawn] = ax.plot(x, np.median(y, 1) if median else y.mean(1), **line)
    ax.fill_between(x, *np.quantile(y, [0.05, 0.95], axis=1), color=drawn.get_color(), alpha=0.15, lw=0)
