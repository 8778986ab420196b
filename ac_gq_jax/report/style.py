"""The one look of every figure, which gives way to the user's own rcParams."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ac_gq_jax.report.keys import Layout

# Okabe and Ito's palette, without its yellow. Markers repeat what the colours say.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Large and small take turns, so that a curve still shows under the next.
MARKERS = (("o", 4.8), ("s", 2.4), ("^", 4.4), ("D", 2.1), ("v", 4), ("P", 3), ("X", 3.6), ("*", 4.4))
GREY = "#666666"
WIDTH, HEIGHT = 3.3, 2.4  # of a panel, in inches: one fits a paper's column, and two its text

FONTS: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42}  # journals refuse Type 3
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelpad": 2.5,
    "axes.linewidth": 0.6,
    "axes.titlepad": 4,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,  # left to find its own height, a title measures both axes again
    "figure.constrained_layout.hspace": 0.04,
    "figure.constrained_layout.wspace": 0.04,
    "figure.dpi": 240,  # the same as when saving, so that text is measured once
    "figure.titlesize": "medium",
    "font.size": 7.5,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.5,
    "legend.borderpad": 0.25,
    "legend.columnspacing": 1.2,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.25,
    "lines.linewidth": 1.1,
    "lines.markeredgewidth": 0.7,
    "lines.markersize": 3,
    "savefig.dpi": 240,
    "svg.hashsalt": "ac-gq",
    "text.hinting": "no_hinting",  # text is then as wide in a PNG as in a PDF, so one arrangement serves both
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {"labelsize": 7, "major.pad": 2, "major.size": 2.5, "major.width": 0.6}.items()
    },
}
FONT_SIZES = ("legend.fontsize", "xtick.labelsize", "ytick.labelsize")


class PaperFigure(Figure):
    """A figure that keeps our look and embeds TrueType fonts, whoever saves it."""

    def savefig(self, fname: Any, **options: Any) -> None:
        # PdfPages (slow to import) embeds its fonts on closing, and text encoded for another type would be garbled.
        with mpl.rc_context(_look() | ({} if hasattr(fname, "get_pagecount") else FONTS)):
            super().savefig(fname, **options)


def preferred(key: Any) -> Any:
    """Return the user's value of an rcParam, or ours where theirs is still matplotlib's default."""
    if mpl.rcParams[key] != mpl.rcParamsDefault[key]:
        return mpl.rcParams[key]
    return STYLE[key] * zoom() if key in FONT_SIZES else STYLE[key]


def zoom() -> float:
    """Return the user's font size over ours. Panels grow with it."""
    return preferred("font.size") / STYLE["font.size"]


def _look() -> dict[Any, Any]:
    return {key: preferred(key) for key in STYLE}


def style() -> AbstractContextManager:
    """Return the context in which the commands draw and save their figures."""
    return mpl.rc_context(_look() | FONTS)


def style_of(ax: Axes) -> AbstractContextManager:
    """Return the context in which to add to a panel. A figure that the user made keeps their look."""
    return style() if isinstance(ax.figure, PaperFigure) else nullcontext()


def panels(
    rows: int, columns: int, *, height: float = HEIGHT, width: float = WIDTH, **options: Any
) -> tuple[Figure, Any]:
    """Return a figure and its axes, as a flat array.

    Sizes are inches for each panel, and grow with a `font.size` of your own. One column of panels fits a paper's
    column, and two its full width.
    """
    with style():
        figure = PaperFigure(figsize=(zoom() * width * columns, zoom() * height * rows), layout=Layout())
        FigureCanvasAgg(figure)  # one renderer, which remembers the text that it has measured
        return figure, np.ravel([_pinned(ax) for ax in figure.subplots(rows, columns, squeeze=False, **options).flat])


def new_window() -> Axes:
    """Return the one panel of a figure that pyplot can show."""
    import matplotlib.pyplot as plt  # only here: it chooses a backend, which a headless run must not need

    plt.get_backend()  # a notebook's backend sets rcParams as it loads, and leaving `style` would undo them
    ours = mpl.rcParams["figure.figsize"] == mpl.rcParamsDefault["figure.figsize"]
    size = (zoom() * WIDTH, zoom() * HEIGHT) if ours else None
    with style():
        return _pinned(plt.subplots(figsize=size, layout=Layout(), FigureClass=PaperFigure)[1])


def _pinned(ax: Axes) -> Axes:
    """Return a panel whose ticks keep the present style, though matplotlib makes them only when it first needs them."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_major_ticks(1)
    return ax
