"""From a list of outcomes, as CSV files and Gymnasium have them, to dense arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Outcomes(NamedTuple):
    """One entry per listed transition. States and actions are indices."""

    state: NDArray
    action: NDArray
    next_state: NDArray
    probability: NDArray
    reward: NDArray


def tabulate(outcomes: Outcomes, states: int, actions: int) -> tuple[NDArray, NDArray]:
    """Return (S, A, S) transitions and rewards.

    Outcomes with the same next state add their probabilities and pay their weighted mean, which keeps every value.
    """
    state, action, next_state, probability, paid = (column[outcomes.probability > 0] for column in outcomes)
    cell = (state, action, next_state)
    transition, reward = np.zeros((2, states, actions, states))
    np.add.at(transition, cell, probability)
    np.add.at(reward, cell, paid * (probability / transition[cell]))
    return transition, reward
