"""The papers' two families of problems."""

import numpy as np

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.model import MDP, make_mdp

LAKE_SIDE, LAKE_HOLES, LAKE_GOAL = 4, (5, 7, 11, 12), 15
LEFT_DOWN_RIGHT_UP = ((0, -1), (1, 0), (0, 1), (-1, 0))


def garnet(
    states: int, actions: int, branching: int, *, seed: int = 0, reward_range: tuple[float, float] = (0.0, 1.0)
) -> MDP:
    """Return a Garnet: each pair has `branching` random successors, with uniform weights, and a uniform reward."""
    if min(states, actions, branching) < 1 or branching > states:
        raise InputError(f"garnet:{states},{actions},{branching} needs positive sizes, and branching at most states.")
    rng = np.random.default_rng(seed)
    successors = rng.random((states, actions, states)).argsort(-1)[..., :branching]
    weights = rng.random((states, actions, branching))
    transition = np.zeros((states, actions, states))
    np.put_along_axis(transition, successors, weights / weights.sum(-1, keepdims=True), axis=-1)
    return make_mdp(transition, rng.uniform(*reward_range, (states, actions)))


def frozen_lake() -> MDP:
    """Return the slippery 4×4 FrozenLake, in which the holes and the goal lead back to the start.

    A move goes the chosen way or to either side of it, each with probability 1/3. Reaching the goal pays 1.
    """
    states = LAKE_SIDE**2
    transition, reward = np.zeros((2, states, 4, states))
    for state, action, slip in np.ndindex(states, 4, 3):
        moved = np.add(divmod(state, LAKE_SIDE), LEFT_DOWN_RIGHT_UP[(action + slip - 1) % 4])
        row, column = np.clip(moved, 0, LAKE_SIDE - 1)
        transition[state, action, 0 if state in (*LAKE_HOLES, LAKE_GOAL) else row * LAKE_SIDE + column] += 1 / 3
    reward[..., LAKE_GOAL] = 1
    return make_mdp(transition, reward)
