"""A legend that writes its keys beside their curves where it can, and puts the rest where there is no data."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import same_color, to_rgb
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.offsetbox import DrawingArea, HPacker, VPacker
from matplotlib.text import Text
from matplotlib.transforms import Bbox, Transform

from ac_gq_jax.report.drawn_points import Ink, Panel
from ac_gq_jax.report.placement import Neighbours, Spot, beside, free_corner, room_for_labels, room_for_legend

WIDEST, TURNS = 2.2, 6  # to make room, the y axis grows by at most this factor, in this many steps
OVERHANG = 14.0  # points by which it grows for the sake of a label


class Keys(Legend):
    """It is arranged when drawn, so later curves, limits and sizes count. Once a user moves it, it is a plain legend.

    Coloured curves are all labelled directly or, as when two share a colour, none is. Black and grey ones are
    references, each judged alone.
    """

    def __init__(self, ax: Axes, handles: Sequence[Any], under: Transform, ncols: int = 1) -> None:
        """`under` has its origin where a legend under the panel has its upper left corner."""
        self.labels: list[Text] = []
        names = [handle.get_label() for handle in handles]
        super().__init__(
            ax, handles, names, loc="lower left", borderaxespad=0, ncols=ncols, frameon=True, fancybox=False
        )
        self.get_frame().set(edgecolor=mpl.rcParams["grid.color"], linewidth=0.6)  # or its marks would pass for data
        self.panel, self.automatic, self.below, self.crowded = ax, True, False, False
        self._under = under
        self._curves = [handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle for handle in handles]
        self._rows = [row for row in self.findobj(HPacker) if isinstance(row.get_children()[0], DrawingArea)]
        self._columns = [box for box in self.findobj(VPacker) if box.get_children()[0] in self._rows]
        self._arranged_for: tuple = ()
        self._widened: tuple = ()  # the y limits before and after
        self.set_in_layout(False)

    def go_below(self) -> None:
        """Keep the keys that are not beside their curves under the panel."""
        super().set_loc("upper left")
        super().set_bbox_to_anchor((0, 0), self._under)
        self.set_frame_on(False)
        self.below, self._arranged_for = True, ()
        self.set_in_layout(True)

    def attach(self) -> None:
        """Make this the panel's legend."""
        self.panel.legend_ = self
        if not any(isinstance(artist, _Arranger) for artist in self.panel.artists):
            self.panel.add_artist(_Arranger())

    def remove(self) -> None:
        self.panel.legend_ = None

    def set_loc(self, loc: Any = None) -> None:
        self._hand_over()
        super().set_loc(loc)

    def set_bbox_to_anchor(self, bbox: Any, transform: Any = None) -> None:
        self._hand_over()
        super().set_bbox_to_anchor(bbox, transform)

    def get_children(self) -> list[Artist]:
        return [*super().get_children(), *self.labels]

    def draw(self, renderer: Any) -> None:
        if len(self.labels) < len(self._rows):
            super().draw(renderer)
        for label in self.labels if self.get_visible() else []:
            label.draw(renderer)

    def arrange(self, renderer: Any = None) -> None:
        """Place every key, and widen the y axis if it is automatic and leaves no room."""
        ax = self.panel
        if not (self.automatic and self.get_visible()) or self._arranged_for == self._state():
            return
        if self._widened[1:] == (ax.get_ylim(),):
            ax.set_ylim(self._widened[0], auto=None)
        before, growth = ax.get_ylim(), 1.0
        # Widening moves the curves and their labels, so it may take a few turns.
        for turns_left in reversed(range(TURNS if _is_elastic(ax) else 1)):
            low, high = self._place(Panel(ax, renderer), renderer, may_widen=turns_left > 0)
            if high - low <= 1 or not turns_left:
                break
            if (growth := growth * (high - low)) > WIDEST:
                self._place(Panel(ax, renderer), renderer, may_widen=False)
                break
            ax.set_ylim(*(ax.transAxes - ax.transData).transform([(0, low), (0, high)])[:, 1], auto=None)
        self._widened, self._arranged_for = (before, ax.get_ylim()), self._state()

    def arrange_or_go_below(self, renderer: Any = None) -> None:
        """For use during layout: later, what goes under the panel would be cut off."""
        self.arrange(renderer)
        if self.crowded:
            self.go_below()
            self.arrange(renderer)

    def _state(self) -> tuple:
        ax = self.panel
        size = [round(side * 72 / ax.figure.dpi, 1) for side in ax.bbox.size]
        words = [(text.get_text(), text.get_fontsize()) for text in self.get_texts()]
        return size, ax.get_xlim(), ax.get_ylim(), ax.get_xscale(), ax.get_yscale(), len(ax.get_children()), words

    def _place(self, panel: Panel, renderer: Any, *, may_widen: bool) -> tuple[float, float]:
        """Return the ends that the y axis needs, in shares of the present one."""
        lines = {at: curve for at, curve in enumerate(self._curves) if isinstance(curve, Line2D)}
        references = [[at] for at, line in lines.items() if _is_reference(line)]
        spots: dict[int, Spot] = {}
        coloured = [at for at in lines if [at] not in references]
        distinct = len({to_rgb(lines[at].get_color()) for at in coloured}) == len(coloured)
        for group in (*references, coloured if distinct else []):
            spots |= self._spots(group, spots, panel, renderer, OVERHANG * may_widen)
        self._show({at: self._written(at, spot, panel) for at, spot in spots.items()})
        self.crowded = False
        if (ends := room_for_labels(list(spots.values()), panel.size)) != (0, 1):
            return ends
        if self.below or len(spots) == len(self._rows):
            return 0, 1
        size = complex(*self.get_window_extent(renderer).size) * panel.scale
        inks = [*panel.inks, *(Ink(self, spot.dots()) for spot in spots.values())]
        corner, free = free_corner(size, inks, panel.size)
        super().set_bbox_to_anchor((corner.real / panel.size.real, corner.imag / panel.size.imag))
        self.crowded = not free or size.real > panel.size.real
        return (0, 1) if free else room_for_legend(size, inks, panel.size)

    def _spots(
        self, group: list[int], taken: dict[int, Spot], panel: Panel, renderer: Any, overhang: float
    ) -> dict[int, Spot]:
        """Return a spot for each of a group's keys, or none at all."""
        spots: dict[int, Spot] = {}
        for at in group:
            curve = self._curves[at]
            if not self._is_a_curve(curve):
                return {}
            rest = [ink for ink in panel.inks if ink.artist is not curve]
            near = Neighbours(
                own=[ink for ink in panel.inks if ink.artist is curve],
                rivals=[ink for ink in rest if ink.artist in self._curves and not ink.pale],
                rest=rest + [Ink(self, spot.dots(), 1.5) for spot in (taken | spots).values()],
            )
            size = complex(*self.get_texts()[at].get_window_extent(renderer).size) * panel.scale
            if (spot := beside(size, panel.course(curve), near, panel.size, overhang)) is None:
                return {}
            spots[at] = spot
        return spots

    def _is_a_curve(self, line: Line2D) -> bool:
        """Bare markers are one only if a line of their colour, such as their prediction, leads the eye along them."""
        return any(
            other.get_linestyle() != "None" and same_color(other.get_color(), line.get_color())
            for other in self.panel.lines
        )

    def _written(self, at: int, spot: Spot, panel: Panel) -> Text:
        label = Text(spot.centre.real / panel.size.real, spot.centre.imag / panel.size.imag)
        label.update_from(self.get_texts()[at])
        label.set(
            text=self.get_texts()[at].get_text(),
            figure=self.figure,
            transform=self.panel.transAxes,
            color=_readable(self._curves[at].get_color(), self.panel.get_facecolor()),
            rotation=np.angle(spot.heading, deg=True),
            rotation_mode="anchor",
            ha="center",
            va="center",
        )
        return label

    def _show(self, labels: dict[int, Text]) -> None:
        self.labels = list(labels.values())
        for at, row in enumerate(self._rows):
            row.set_visible(at not in labels or len(labels) == len(self._rows))  # with no row, it has no extent
        for column in self._columns:
            column.set_visible(any(row.get_visible() for row in column.get_children()))

    def _hand_over(self) -> None:
        if getattr(self, "automatic", False):  # Legend's own constructor moves it too
            self.automatic = self.crowded = False
            self._show({})
            self.set_in_layout(True)
            super().set_bbox_to_anchor(None)


class _Arranger(Artist):
    """A legend is drawn last, too late to change the limits. This is drawn first."""

    zorder = -np.inf

    def __init__(self) -> None:
        super().__init__()
        self.set_clip_on(False)  # or no layout would measure it

    def draw(self, renderer: Any) -> None:
        for keys in _keys(self.axes):
            keys.arrange(renderer)

    def get_tightbbox(self, renderer: Any = None) -> Bbox | None:
        """Someone else's layout is measuring the panel, so now is the time to ask for room under it."""
        for keys in _keys(self.axes):
            if not isinstance(keys.panel.figure.get_layout_engine(), Layout):
                keys.arrange_or_go_below(renderer)
                return keys.get_tightbbox(renderer) if keys.below else None
        return None


class Layout(ConstrainedLayoutEngine):
    """Constrained layout, repeated only if keys must go under their panel, or their room brings longer tick labels."""

    def execute(self, fig: Figure) -> Any:
        grids = super().execute(fig)
        again = False
        for keys in [keys for ax in fig.axes for keys in _keys(ax)]:
            before = _longest_tick(keys.panel)
            keys.panel.apply_aspect()
            keys.arrange_or_go_below()
            again |= keys.below or _longest_tick(keys.panel) > before
        return super().execute(fig) if again else grids


def _keys(ax: Any) -> list[Keys]:
    return [child for child in ax.get_children() if isinstance(child, Keys)]


def _longest_tick(ax: Axes) -> int:
    (low, high), ticks = sorted(ax.get_ylim()), ax.yaxis.get_majorticklocs()
    labels = ax.yaxis.get_major_formatter().format_ticks(list(ticks))
    return max((len(label) for label, tick in zip(labels, ticks, strict=True) if low <= tick <= high), default=0)


def _is_elastic(ax: Axes) -> bool:
    return ax.get_autoscaley_on() and ax.get_aspect() == "auto" and len(ax.get_shared_y_axes().get_siblings(ax)) < 2


def _is_reference(line: Line2D) -> bool:
    """Black is also the last colour of the palette, but then the line has markers."""
    shades = set(to_rgb(line.get_color()))
    return len(shades) == 1 and (shades != {0} or line.get_marker() == "None")


def _readable(colour: Any, paper: Any) -> Any:
    """Return a colour, darkened if small text in it would be too faint on light paper."""
    brightness, behind = (np.dot(to_rgb(one), (0.3, 0.59, 0.11)) for one in (colour, paper))
    return tuple(np.multiply(to_rgb(colour), 0.48 / brightness)) if min(brightness, behind) > 0.5 else colour
