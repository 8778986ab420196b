"""A witness, drawn as a graph: states are circles, actions are dots, and arrows carry probabilities."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path as Curve
from numpy.typing import ArrayLike, NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.report.labels import plain
from ac_gq_jax.report.plots import save_figure
from ac_gq_jax.report.style import COLOURS, GREY, WIDTH, panels, style

Arrays = Mapping[str, NDArray]

STATE, ARM = 0.17, 0.62  # a state's radius, and how far its actions lie from it
FAINT = 0.005  # a move less likely than this is left out
SYMBOLS = {"reward": "r", "features": "φ"}


def draw_finding(finding: Any, path: str | Path | None = None) -> Figure:
    """Return a finding's MDP as a graph, with a panel for each kernel, and save it if there is a `path`."""
    arrays, shape = finding.witness, finding.witness["transition"].shape
    shown = {name: arrays[name] for name in finding.searched}
    kernels = [name for name, each in shown.items() if name != "features" and _is_kernel(each, shape)] or ["transition"]
    notes = {name: each for name, each in shown.items() if name not in kernels}
    with style():
        side = min(
            3.4 + 0.3 * shape[0], 6.6
        )  # a larger graph needs more than a column, so kernels go one under another
        width, height = (side, side) if shape[0] > 2 or shape[1] > 2 else (WIDTH * shape[0] ** 0.5, 2.4)
        figure, axes = panels(len(kernels), 1, height=height, width=width)
        for ax, name in zip(axes, kernels, strict=True):
            draw_mdp(ax, arrays[name], notes).set_title(plain(name) if len(kernels) > 1 else "")
        figure.suptitle(plain(finding._title()), wrap=True)
        if path is not None:
            save_figure(figure, Path(path))
    return figure


def draw_mdp(ax: Axes, transition: ArrayLike, notes: Mapping[str, ArrayLike]) -> Axes:
    """Draw an (S, A, S) kernel. Those `notes` that are by state or by pair are written beside each."""
    transition, arrays = np.asarray(transition), {name: np.asarray(each) for name, each in notes.items()}
    if transition.ndim != 3 or transition.shape[0] != transition.shape[2]:
        raise InputError(f"The transitions must have the shape (states, actions, states), and have {transition.shape}.")
    states, actions, _ = transition.shape
    turns = np.pi - 2 * np.pi * np.arange(states) / states
    ring = 0.75 / np.sin(np.pi / states) if states > 1 else 0
    centres = ring * np.exp(1j * turns)  # places are complex numbers
    fan = np.pi * (np.arange(actions) - (actions - 1) / 2) / actions * (2 if states == 1 else 1.2)
    by_state = {name: each for name, each in arrays.items() if each.shape == (states,)}
    by_pair = {name: each for name, each in arrays.items() if each.shape[:2] == (states, actions) and each.ndim <= 3}
    for state, centre in enumerate(centres):
        ax.add_patch(Circle(_xy(centre), STATE, fc="white", ec="black", zorder=3))
        ax.text(*_xy(centre), f"s{state}", ha="center", va="center", zorder=4)
        outward = np.exp(1j * (turns[state] if states > 1 else np.pi / 2))
        _label(ax, centre - STATE * outward, -outward, _lines(by_state, state), "black")
        for action, heading in enumerate(outward * np.exp(1j * fan)):
            dot, colour = centre + ARM * heading, COLOURS[action % len(COLOURS)]
            ax.plot(*_xy(np.array([centre, dot])), color=GREY, lw=1, zorder=1)
            ax.plot(*_xy(dot), "o", color=colour, ms=5, zorder=3)
            _label(ax, dot, heading, [f"a{action}", *_lines(by_pair, (state, action))], colour)
            for target in np.flatnonzero(transition[state, action] >= FAINT):
                _arrow(ax, dot, centres[target], centre, transition[state, action, target], colour)
    ax.update_datalim([_xy(centre + (ARM + 0.55) * corner) for centre in centres for corner in (1 + 1j, -1 - 1j)])
    ax.set_aspect("equal")
    ax.set_axis_off()
    ax.autoscale_view()
    return ax


def _is_kernel(array: NDArray, shape: tuple[int, ...]) -> bool:
    return array.shape == shape and array.min() >= 0 and np.allclose(array.sum(-1), 1)


def _xy(place: Any) -> tuple[Any, Any]:
    return place.real, place.imag


def _lines(notes: Arrays, index: Any) -> list[str]:
    entries = {name: ", ".join(f"{value:.3g}" for value in np.ravel(each[index])) for name, each in notes.items()}
    return [plain(f"{SYMBOLS.get(name, name)} = {text}") for name, text in entries.items()]


def _label(ax: Axes, place: complex, away: complex, lines: list[str], colour: str) -> None:
    ha = "center" if abs(away.real) < 0.35 else "left" if away.real > 0 else "right"
    va = "center" if abs(away.imag) < 0.35 else "bottom" if away.imag > 0 else "top"
    ax.text(*_xy(place + 0.08 * away), "\n".join(lines), ha=ha, va=va, color=colour, fontsize=7)


def _arrow(ax: Axes, dot: complex, target: complex, home: complex, chance: float, colour: str) -> None:
    """Draw one move. It bends away from the state that it leaves, so as not to cross it or hide the action's arm."""
    chord = target - dot
    aside = ((home - dot) / chord).imag * abs(chord)  # how far that state lies to the left of the straight line
    bend = 0.5 if target == home else (-1 if aside > -1e-9 else 1) * (0.35 if abs(aside) < STATE else 0.16)
    control = dot + chord / 2 + 1j * chord * bend
    end = target + STATE * (control - target) / abs(control - target)
    curve = Curve([_xy(dot), _xy(control), _xy(end)], [Curve.MOVETO, Curve.CURVE3, Curve.CURVE3])
    ax.add_patch(FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=8, color=colour, lw=0.5 + 1.3 * chance))
    at, box = 0.5 if target == home else 0.3, {"fc": "white", "ec": "none", "pad": 0.6}
    place = (1 - at) ** 2 * dot + 2 * at * (1 - at) * control + at**2 * end
    ax.text(*_xy(place), f"{chance:.3g}", ha="center", va="center", color=colour, fontsize=7, bbox=box)
