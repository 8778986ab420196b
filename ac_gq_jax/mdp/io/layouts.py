"""The orders in which people keep the axes of transitions and rewards."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.model import ROUNDING

# Where each layout keeps the state, the action and the next state.
AXES = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}
NAMES = ("state", "action", "next_state")


def check_layout(layout: str | None) -> None:
    """Refuse an unknown layout."""
    if layout not in (None, *AXES):
        raise InputError(f"--layout must be sas, ass or ssa, the order of the arrays' axes, not {layout!r}.")


def stated_layout(stated: Any, asked: str | None) -> str | None:
    """Return the order that a model states for itself, or else the one that was asked for."""
    if stated is None:
        return asked
    check_layout(layout := "".join(np.asarray(stated).astype(str).flat))
    if asked not in (None, layout):
        raise InputError(f"The model says that its layout is {layout}, so leave out --layout {asked}.")
    return layout


def named_layout(array: Any) -> str | None:
    """Return the order of an array whose axes have names, as those of a result do."""
    dims = tuple(getattr(array, "dims", ()))
    if set(dims) != set(NAMES):
        return None
    return next((layout for layout, axes in AXES.items() if tuple(dims[axis] for axis in axes) == NAMES), None)


def sizes(shape: tuple[int, ...], layout: str) -> tuple[int, int] | None:
    """Return S and A, if an array of this shape can have this layout."""
    if len(shape) != 3:
        return None
    states, actions, next_states = (shape[axis] for axis in AXES[layout])
    return (states, actions) if states == next_states else None


def spelled(layout: str) -> str:
    """Return "(S, A, S)" for sas."""
    return f"({', '.join(layout.upper())})"


def offer(layouts: list[str]) -> str:
    """Return a sentence on each layout that the user may have meant."""
    return "".join(f" If it is ordered {spelled(layout)}, pass --layout {layout}." for layout in layouts)


def could_be(transition: NDArray, layout: str) -> bool:
    """Say whether, in this layout, each row is a law or all zero."""
    if not sizes(transition.shape, layout) or transition.dtype.kind not in "biuf":
        return False
    sums = transition.sum(AXES[layout][2], dtype=float)
    return bool(np.all((sums == 0) | (np.abs(sums - 1) <= ROUNDING)))


def refuse_rivals(cubes: dict[str, NDArray], layout: str) -> None:
    """Refuse if dense 3-D arrays, read in a layout that the user did not name, make another MDP in another layout."""

    def is_rival(other: str) -> bool:
        if not all(sizes(cube.shape, other) for cube in cubes.values()):
            return False
        if "transition" in cubes and not could_be(cubes["transition"], other):
            return False
        return any(
            not np.array_equal(cube.transpose(AXES[layout]), cube.transpose(AXES[other])) for cube in cubes.values()
        )

    if rivals := [other for other in AXES if other != layout and is_rival(other)]:
        raise InputError(
            f"There are as many states as actions, so the order of the axes of {' and '.join(cubes)} is in doubt, and "
            f"changes the MDP.{offer([layout, *rivals])} A dict or an .npz file may state it, as layout={layout!r}."
        )
