"""The papers' two families of problems, and three small classics."""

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


def baird() -> MDP:
    """Return Baird's (1995) counterexample, on which off-policy TD diverges, for action values.

    Action 0, the dashed one, leads to one of the six upper states, and action 1, the solid one, to the lower state.
    Each action has its own block of the eight state features, so the 16 features have rank 14. Nothing is paid.
    Each block starts where Sutton and Barto (2018) start their weights.
    """
    moves = np.array([[1 / 6] * 6 + [0], [0] * 6 + [1]])
    of_state = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])
    return make_mdp(
        np.tile(moves, (7, 1, 1)),
        np.zeros(7),
        features=np.einsum("ab,si->sabi", np.eye(2), of_state).reshape(7, 2, 16),
        start=np.full(7, 1 / 7),
        behaviour=np.tile([6 / 7, 1 / 7], (7, 1)),
        target=np.tile([0, 1], (7, 1)),
        theta0=np.tile([1, 1, 1, 1, 1, 1, 10, 1], 2),
        gamma=0.99,
        action_names=("dashed", "solid"),
    )


def leaky(gamma: float) -> MDP:
    """Return the two states on which Q-learning's error grows as a power of 1/(1 − γ) (Wainwright, 2019).

    The first pays 1 and is left with chance (1 − γ)/(3γ), so it is worth 3/(4(1 − γ)). The second absorbs.
    """
    if not 0.25 <= gamma < 1:
        raise InputError(
            f"leaky needs a gamma in [0.25, 1), not {gamma:g}, because its first state is left with chance "
            "(1 - gamma)/(3 gamma). Pass a discount such as --gamma 0.9."
        )
    leak = (1 - gamma) / (3 * gamma)
    return make_mdp(np.array([[[1 - leak, leak]], [[0, 1]]]), [1, 0], gamma=gamma)


def random_walk(length: int = 5) -> MDP:
    """Return Sutton's (1988) fair walk from the middle of states 1 to N. It ends in 0, or in N + 1, which pays 1."""
    states = np.arange(length + 2)
    transition = (np.eye(len(states), k=-1) + np.eye(len(states), k=1)) / 2
    reward = np.zeros_like(transition)
    reward[-2, -1] = 1
    return make_mdp(transition, reward, start=states == (length + 1) // 2, terminal=states % (length + 1) == 0)
