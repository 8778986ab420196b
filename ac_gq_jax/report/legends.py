"""Which keys go on a panel, which under it, and which once under the whole figure."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from ac_gq_jax.report.keys import Keys, Layout
from ac_gq_jax.report.style import style_of

SHARED = "shared-key"  # the id of a key that means the same in every panel, and of the legend of such keys
MOST_LINES = 8  # of keys on a panel
PANEL_SHARE = 0.84  # of a column's width, which a legend may fill. The y axis's labels take the rest


def label_curves(ax: Axes) -> None:
    """Write each labelled curve's name beside it or, where that would be unclear, in a legend where there is no data.

    An automatic y axis is widened if that needs room. Keys that are too many or too long go under the axes.
    """
    with style_of(ax):
        handles = _without_shared(ax, ax.get_legend_handles_labels()[0])
        if not handles:
            return
        keys = Keys(ax, handles, _under(ax))
        lines = sum(text.get_text().count("\n") + 1 for text in keys.get_texts())
        box, room = keys.get_window_extent(), _room(ax)
        if lines > MOST_LINES or box.width > room:
            gap = keys.columnspacing * keys.prop.get_size_in_points() * ax.figure.dpi / 72
            keys = Keys(ax, handles, _under(ax), ncols=max(int((room + gap) / (box.width + gap)), 1))
            keys.go_below()
        keys.attach()


def legend_below(ax: Axes, handles: Any = None, **options: Any) -> None:
    """Put the legend under the axes, where it hides no data."""
    with style_of(ax):
        handles = _without_shared(ax, ax.get_legend_handles_labels()[0]) if handles is None else handles
        ax.legend(
            handles=handles,
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=_under(ax),
            borderaxespad=0,
            **options,
        )


def grow_for_legends(figure: Any) -> None:
    """Make a figure larger by the legends under its panels, so that these keep their size."""
    below: dict[int, float] = {}
    wider = 1.0
    for ax in figure.axes:
        if isinstance(legend := ax.get_legend(), Keys) and legend.below:
            row, box = ax.get_subplotspec().rowspan.start, legend.get_window_extent()
            below[row], wider = max(below.get(row, 0), box.height / figure.dpi), max(wider, box.width / _room(ax))
    figure.set_size_inches(wider * figure.get_figwidth(), figure.get_figheight() + sum(below.values()))


def _under(ax: Axes) -> Transform:
    """Return the axes' coordinates, moved down past the x axis's labels."""
    tick_size = FontProperties(size=mpl.rcParams["xtick.labelsize"]).get_size_in_points()
    points = mpl.rcParams["xtick.major.size"] + mpl.rcParams["xtick.major.pad"] + ax.xaxis.labelpad + 2
    points += 1.25 * (tick_size + ax.xaxis.label.get_fontproperties().get_size_in_points())
    return ax.transAxes + ScaledTranslation(0, -points / 72, ax.figure.dpi_scale_trans)


def _room(ax: Axes) -> float:
    """Return about how wide a panel will be once it is laid out, in pixels."""
    if not (place := ax.get_subplotspec()) or not isinstance(ax.figure.get_layout_engine(), Layout):
        return ax.bbox.width
    return PANEL_SHARE * ax.figure.bbox.width * len(place.colspan) / place.get_gridspec().ncols


def _without_shared(ax: Axes, handles: Sequence[Any]) -> list[Any]:
    """Move shared keys to one line under a figure of ours, and return the others."""
    figure = ax.figure
    shared = [handle for handle in handles if isinstance(handle, Line2D) and handle.get_gid() == SHARED]
    earlier = [legend for legend in figure.legends if legend.get_gid() == SHARED]
    if not shared or not isinstance(figure.get_layout_engine(), Layout) or len(earlier) < len(figure.legends):
        return list(handles)
    for legend in earlier:
        legend.remove()
    every = {line.get_label(): line for one in figure.axes for line in one.lines if line.get_gid() == SHARED}
    figure.legend(handles=list(every.values()), loc="outside lower center", ncols=len(every)).set_gid(SHARED)
    return [handle for handle in handles if handle not in shared]
