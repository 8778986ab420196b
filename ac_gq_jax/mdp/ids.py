"""The ids by which a user knows the states: showing them, and choosing a start by one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.model import MDP

SHOWN = 8


def state_ids(mdp: MDP) -> tuple[str, ...]:
    """Return the source's id of each state."""
    return mdp.state_names or tuple(map(str, range(mdp.states)))


def action_ids(mdp: MDP) -> tuple[str, ...]:
    """Return the source's id of each action."""
    return mdp.action_names or tuple(map(str, range(mdp.actions)))


def select(ids: Sequence[str], mask: NDArray) -> tuple[str, ...]:
    """Return the ids that the mask marks."""
    return tuple(ids[index] for index in np.flatnonzero(mask).tolist())


def listing(ids: Sequence[str]) -> str:
    """Return the first few ids, for a message."""
    return ", ".join(ids[:SHOWN]) + (f" and {len(ids) - SHOWN:,} more" if len(ids) > SHOWN else "")


def counted(count: int, noun: str) -> str:
    """Return "1 state" or "2 states"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def start_law(start: str | int, ids: Sequence[str], terminal: NDArray) -> NDArray:
    """Return the law that `--start` names: one state by its id, or `uniform` over those that are not terminal."""
    name = str(start).strip()
    if name == "uniform" and name in ids:
        raise InputError("--start uniform is ambiguous, because a state has that name. Rename the state.")
    if name != "uniform" and name not in ids:
        raise InputError(f"--start {name} is not a state. Pass uniform, or one of the ids {listing(ids)}.")
    chosen = ~terminal & (name == "uniform" or np.array(ids) == name)
    if not chosen.any():
        raise InputError(f"--start {name} is terminal, so every episode would be empty. Choose another state.")
    return chosen / chosen.sum()
