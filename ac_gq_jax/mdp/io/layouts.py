"""The orders in which people keep the axes of transitions and rewards."""

import logging

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.model import ROUNDING

# Where each layout keeps the state, the action and the next state.
AXES = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}


def check_layout(layout: str | None) -> None:
    """Refuse an unknown layout."""
    if layout not in (None, *AXES):
        raise InputError(f"--layout must be sas, ass or ssa, the order of the arrays' axes, not {layout!r}.")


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


def warn_of_rivals(cubes: dict[str, NDArray], layout: str) -> None:
    """Warn if dense 3-D arrays, read in a layout that the user did not name, make another MDP in another layout."""

    def is_rival(other: str) -> bool:
        if not all(sizes(cube.shape, other) for cube in cubes.values()):
            return False
        if "transition" in cubes and not could_be(cubes["transition"], other):
            return False
        return any(
            not np.array_equal(cube.transpose(AXES[layout]), cube.transpose(AXES[other])) for cube in cubes.values()
        )

    if rivals := [other for other in AXES if other != layout and is_rival(other)]:
        logging.getLogger("ac_gq_jax").warning(
            "There are as many states as actions, so the order of the axes of %s is in doubt. It is read as %s: "
            "pass --layout %s to confirm that.%s",
            *(" and ".join(cubes), spelled(layout), layout, offer(rivals)),
        )
