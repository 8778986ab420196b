"""What is drawn on a panel, as dots. A place is a complex number, in points from the panel's lower left corner."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Transform
from numpy.typing import NDArray

STEP, SHADE_STEP = 1.5, 4.0  # between dots along a line, and inside an area
MOST = 400  # dots on one segment, whose end may lie far outside the panel


class Ink(NamedTuple):
    """One artist's dots.

    Attributes:
        radius: how far the ink reaches from each dot.
        pale: whether it is a band, over which text can still be read.
    """

    artist: Artist
    dots: NDArray
    radius: float = 0.5
    pale: bool = False


class Panel:
    """A panel's size and its ink, at its present place and limits."""

    def __init__(self, ax: Axes, renderer: Any) -> None:
        self.scale = 72 / ax.figure.dpi
        self.size = complex(*ax.bbox.size) * self.scale
        self._to_points = Affine2D().translate(*-ax.bbox.p0).scale(self.scale)
        found = (Ink(ink.artist, self.inside(ink.dots), *ink[2:]) for ink in self._read(ax, renderer))
        self.inks = [ink for ink in found if ink.dots.size]

    def inside(self, dots: NDArray) -> NDArray:
        return dots[
            (dots.real > -1) & (dots.imag > -1) & ((self.size - dots).real > -1) & ((self.size - dots).imag > -1)
        ]

    def course(self, line: Line2D) -> NDArray:
        """Return dots along a line in their order, also where only its markers are drawn."""
        return self.inside(_along(self._places(line.get_xydata(), line.get_transform())))

    def _places(self, xy: Any, transform: Transform) -> NDArray:
        with np.errstate(all="ignore"):
            points = self._to_points.transform(transform.transform(np.ma.filled(xy, np.nan).reshape(-1, 2)))
            return points[:, 0] + 1j * points[:, 1]

    def _read(self, ax: Axes, renderer: Any) -> Iterator[Ink]:
        for line in filter(Artist.get_visible, ax.lines):
            places = self._places(line.get_xydata(), line.get_transform())
            if line.get_linestyle() != "None":
                yield Ink(line, _thinned(_along(places)), line.get_linewidth() / 2)
            if line.get_marker() not in ("None", "none", "", " "):
                yield Ink(line, _thinned(places), line.get_markersize() / 2 + 0.4)
        for group in filter(Artist.get_visible, ax.collections):
            if isinstance(group, PathCollection):
                yield Ink(group, _thinned(self._places(group.get_offsets(), group.get_offset_transform())), 3)
                continue
            for path in group.get_paths():
                yield self._shape(group, path, group.get_transform(), filled=len(group.get_facecolor()) > 0)
        for patch in filter(Artist.get_visible, ax.patches):
            yield self._shape(patch, patch.get_path(), patch.get_transform(), filled=patch.get_fill())
        for text in filter(Artist.get_visible, ax.texts):
            corners = text.get_window_extent(renderer).corners()[[0, 1, 3, 2, 0]]
            yield self._shape(text, Path(corners), Affine2D(), filled=True)

    def _shape(self, artist: Artist, path: Path, transform: Transform, *, filled: bool) -> Ink:
        corners = self._places(path.vertices, transform)
        if not filled or len(corners) < 3:
            starts = np.flatnonzero(np.asarray(path.codes) == Path.MOVETO)
            return Ink(artist, _thinned(_along(np.insert(corners, starts, np.nan))))
        grid = np.mgrid[0 : self.size.real : SHADE_STEP, 0 : self.size.imag : SHADE_STEP].reshape(2, -1).T
        within = grid[Path(np.column_stack([corners.real, corners.imag])).contains_points(grid)]
        dots = np.append(_thinned(_along(corners), SHADE_STEP / 2), within[:, 0] + 1j * within[:, 1])
        return Ink(artist, dots, pale=bool(np.max(artist.get_alpha() or 1) < 0.4))


def _along(places: NDArray) -> NDArray:
    """Return dots on the segments between finite places."""
    joined = np.isfinite(places[:-1]) & np.isfinite(places[1:])
    starts, ends = places[:-1][joined], places[1:][joined]
    counts = np.ceil(np.clip(abs(ends - starts) / STEP, 1, MOST)).astype(int)
    shares = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)) / np.repeat(counts, counts)
    return np.append(np.repeat(starts, counts) + shares * np.repeat(ends - starts, counts), ends[-1:])


def _thinned(dots: NDArray, step: float = 0.5) -> NDArray:
    """A curve of a million points has no more dots than the panel has room for."""
    return np.unique(np.round(dots[np.isfinite(dots)] / step)) * step
