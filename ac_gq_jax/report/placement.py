"""Where a label or a legend covers no ink. Places and sizes are complex numbers, in points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.report.drawn_points import Ink

GAP = 1.5  # between a label and any ink
APART = 3.0  # between a label and another curve, and between curves that can be told apart
FARTHEST = 10.0  # of a label from its curve, on average
STEEPEST = np.radians(55)  # of text that is still easy to read
MARGIN = 3.0  # around a legend


class Spot(NamedTuple):
    """A label's rectangle. `heading` is the direction of its text, of length 1."""

    centre: complex
    size: complex
    heading: complex

    def frame(self, dots: NDArray) -> NDArray:
        return (dots - self.centre) / self.heading

    def distance(self, dots: NDArray) -> NDArray:
        local, half = self.frame(dots), self.size / 2
        return np.hypot(np.maximum(abs(local.real) - half.real, 0), np.maximum(abs(local.imag) - half.imag, 0))

    def bounds(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """Return the lower left and the upper right corner of the upright rectangle around it."""
        cos, sin, half = abs(self.heading.real), abs(self.heading.imag), self.size / 2
        x, y = cos * half.real + sin * half.imag, sin * half.real + cos * half.imag
        return (self.centre.real - x, self.centre.imag - y), (self.centre.real + x, self.centre.imag + y)

    def dots(self) -> NDArray:
        along, across = (
            np.linspace(-side / 2, side / 2, int(side / 2) + 2) for side in (self.size.real, self.size.imag)
        )
        return self.centre + self.heading * np.add.outer(along, 1j * across).ravel()


class Neighbours(NamedTuple):
    """A curve's own ink, that of the other curves with keys, and all that is not its own."""

    own: Sequence[Ink]
    rivals: Sequence[Ink]
    rest: Sequence[Ink]


def beside(size: complex, course: NDArray, near: Neighbours, panel: complex, overhang: float = 0.0) -> Spot | None:
    """Return the best spot along a curve, or None if no free one would be read as that curve's and no rival's.

    It may stick out above or below the panel by `overhang`.
    """
    if len(course) < 2:
        return None
    (mine, my_reach), (theirs, their_reach) = _merged(near.own), _merged(near.rivals)
    (solid, reach), (pale, _) = (_merged([ink for ink in near.rest if ink.pale == wanted]) for wanted in (False, True))
    course = course[np.linspace(0, len(course) - 1, min(len(course), 100)).astype(int)]
    hidden = abs(course[:, None] - theirs).min(1, initial=np.inf) < APART
    if hidden.mean() > 0.9:
        return None
    best, least = None, np.inf
    for spot, cost in _candidates(size, course, np.append(mine, course), np.append(my_reach, np.zeros(len(course)))):
        if cost + GAP >= least:
            break
        (left, bottom), (right, top) = spot.bounds()
        outside = max(0, -bottom, top - panel.imag)
        under = abs(spot.frame(course).real) < size.real / 2
        if left < 1 or right > panel.real or outside > overhang or not under.any() or hidden[under].mean() > 0.4:
            continue
        away = spot.distance(course[under]).mean()
        cost += away + 6 * (outside > 0)
        if away > FARTHEST or cost >= least:
            continue
        clearance = (spot.distance(solid) - reach).min(initial=np.inf)
        if clearance < GAP or (spot.distance(theirs) < their_reach + APART).any():
            continue
        cost += 0.6 * max(0, FARTHEST - clearance) + 2 * (spot.distance(pale) == 0).any()
        if cost < least:
            best, least = spot, cost
    return best


def _candidates(size: complex, course: NDArray, dots: NDArray, reach: NDArray) -> list[tuple[Spot, float]]:
    """Return spots that just clear a curve, level or along it. Above it and near its end cost least."""
    travelled = np.append(0, abs(np.diff(course)).cumsum())
    half, found = min(size.real, travelled[-1]) / 2, []
    for share in np.linspace(1, 0, 9):
        middle = half + share * (travelled[-1] - 2 * half)
        first, anchor, last = np.interp([middle - half, middle, middle + half], travelled, course)
        angle = np.pi / 2 - (np.pi / 2 - np.angle(last - first)) % np.pi  # never upside down
        upright = np.ptp(course.real) < 1
        for turn in [angle] if upright else [0.0, angle] if 0.03 < abs(angle) < STEEPEST else [0.0]:
            heading = complex(np.exp(1j * turn))
            local = (dots - anchor) / heading
            near = abs(local.real) < size.real / 2 + reach + GAP
            for side in (1, -1):
                lift = (side * local.imag + reach)[near].max(initial=0) + GAP + size.imag / 2
                cost = 2 * abs(turn) + 1.5 * (side < 0) + 2 * abs(share - 0.85)
                # The farther one clears a line that hugs the curve, such as its prediction.
                found += [
                    (Spot(anchor + 1j * side * (lift + more) * heading, size, heading), cost + more) for more in (0, 3)
                ]
    return sorted(found, key=lambda candidate: candidate[1])


def free_corner(size: complex, inks: Sequence[Ink], panel: complex) -> tuple[complex, bool]:
    """Return a legend's lower left corner, where it covers least and is nearest an edge, and whether it is free."""
    dots, reach = _merged(inks)
    lefts = _lefts(size, panel)
    bottoms = np.linspace(MARGIN, max(panel.imag - size.imag - MARGIN, MARGIN), 21)
    across = abs(dots.real - lefts[:, None] - size.real / 2) < size.real / 2 + reach + GAP
    up = abs(dots.imag - bottoms[:, None] - size.imag / 2) < size.imag / 2 + reach + GAP
    covered = across.astype(float) @ up.T
    inwards = np.minimum(np.arange(21), np.arange(21)[::-1]) + np.array([0, 0, 5])[:, None]
    column, row = np.unravel_index((100 * covered + inwards).argmin(), covered.shape)
    return complex(lefts[column], bottoms[row]), not covered[column, row] and size.imag < panel.imag


def room_for_labels(spots: Sequence[Spot], panel: complex) -> tuple[float, float]:
    """Return the ends of a y axis that holds labels which stick out, in shares of the old axis."""
    bottom = min((spot.bounds()[0][1] for spot in spots), default=0)
    top = max((spot.bounds()[1][1] for spot in spots), default=0)
    return (bottom - MARGIN) / panel.imag if bottom < 0 else 0, (top + MARGIN) / panel.imag if top > panel.imag else 1


def room_for_legend(size: complex, inks: Sequence[Ink], panel: complex) -> tuple[float, float]:
    """Return the ends of the shortest y axis that leaves room for a legend, in shares of the old axis."""
    dots, reach = _merged(inks)
    left_over = max(panel.imag - size.imag - 2 * MARGIN - GAP - reach.max(initial=0), 1)
    options = []
    for left in _lefts(size, panel):
        heights = dots.imag[abs(dots.real - left - size.real / 2) < size.real / 2 + reach + GAP]
        options.append((1 - (panel.imag - heights.min(initial=panel.imag)) / left_over, 1.0))
        options.append((0.0, heights.max(initial=0) / left_over))
    return min(options, key=lambda ends: ends[1] - ends[0])


def _lefts(size: complex, panel: complex) -> NDArray:
    return MARGIN + max(panel.real - size.real - MARGIN, 0) * np.array([0, 1, 0.5])


def _merged(inks: Sequence[Ink]) -> tuple[NDArray, NDArray]:
    dots = np.concatenate([np.empty(0, complex), *(ink.dots for ink in inks)])
    return dots, np.repeat([ink.radius for ink in inks], [len(ink.dots) for ink in inks]).astype(float)
