"""The one look of every figure."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, without its yellow. Markers repeat what the colours say.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Large and small take turns, so that a curve still shows under the next.
MARKERS = (("o", 7), ("s", 3.5), ("^", 7), ("D", 3), ("v", 6), ("P", 4), ("X", 5), ("*", 6))
GREY = "#666666"

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.6,
    "font.size": 9,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "savefig.dpi": 150,
    "svg.hashsalt": "ac-gq",
}


def style() -> AbstractContextManager:
    """Return the context in which figures are drawn and saved."""
    return mpl.rc_context(STYLE)


def panels(rows: int, columns: int, *, height: float = 3.6, width: float = 4.0, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its axes, as a flat array. Sizes are inches for each panel."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, np.ravel(figure.subplots(rows, columns, squeeze=False, **options))


def plain(text: str) -> str:
    """Return a user's text, so that matplotlib shows it as typed."""
    return text.replace("$", r"\$")
