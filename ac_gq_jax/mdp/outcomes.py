"""An MDP as a list of outcomes, as CSV files and Gymnasium have it, and as samplers draw it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.mdp.limits import require_entries
from ac_gq_jax.mdp.model import MDP


class Outcomes(NamedTuple):
    """One entry for each transition and reward. States and actions are indices, and a pair's probabilities sum to 1."""

    state: NDArray
    action: NDArray
    next_state: NDArray
    probability: NDArray
    reward: NDArray

    def select(self, chosen: NDArray) -> "Outcomes":
        return Outcomes._make(column[chosen] for column in self)


def tabulate(outcomes: Outcomes, states: int, actions: int) -> dict[str, Any]:
    """Return `transition`, `reward` and `random_rewards`, as `make_mdp` takes them."""
    state, action, next_state, probability, paid = outcomes.select(outcomes.probability > 0)
    move = (state, action, next_state)
    transition, reward = np.zeros((2, states, actions, states))
    np.add.at(transition, move, probability)
    share = probability / transition[move]
    np.add.at(reward, move, paid * share)

    _, first, group = np.unique(np.ravel_multi_index(move, reward.shape), return_index=True, return_inverse=True)
    varies = np.isin(group, group[paid != paid[first][group]]) & np.isfinite(reward[move])
    return {"transition": transition, "reward": reward, "random_rewards": np.column_stack([*move, share, paid])[varies]}


def list_outcomes(mdp: MDP) -> Outcomes:
    """Return all that can happen, in the order of states, actions and next states. It undoes `tabulate`."""
    move = np.nonzero(mdp.transition)
    listed = Outcomes._make((*move, mdp.transition[move], mdp.reward[move]))
    if mdp.random_rewards is None:
        return listed
    drawn, (share, paid) = random_moves(mdp), mdp.random_rewards[:, 3:].T
    random = Outcomes._make((*drawn, mdp.transition[drawn] * share, paid))
    fixed = ~np.isin(np.ravel_multi_index(move, mdp.reward.shape), np.ravel_multi_index(drawn, mdp.reward.shape))
    both = Outcomes._make(map(np.append, listed.select(fixed), random.select(random.probability > 0)))
    return both.select(np.lexsort((both.next_state, both.action, both.state)))


def random_moves(mdp: MDP) -> tuple[NDArray, ...]:
    """Return the state, the action and the next state of each of the `random_rewards`."""
    return tuple(mdp.random_rewards[:, :3].T.astype(int))


def in_rows(row: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Lay a list out by its ascending `row` numbers. Return each cell's place in the list, and whether it has one."""
    lengths = np.bincount(row, minlength=count)
    require_entries(count * int(lengths.max()), "The sampler's table of outcomes")
    filled = np.arange(lengths.max()) < lengths[:, None]
    return np.where(filled, (lengths.cumsum() - lengths)[:, None] + np.arange(lengths.max()), 0), filled


def possible_rewards(mdp: MDP, states: NDArray | bool = True) -> NDArray:
    """Return the rewards that can be paid on leaving the masked states, with the means of random ones."""
    possible = (mdp.transition > 0) & np.reshape(states, (-1, 1, 1))
    drawn = [] if mdp.random_rewards is None else mdp.random_rewards[possible[random_moves(mdp)], 4]
    return np.append(mdp.reward[possible], drawn)


def largest_reward(mdp: MDP, states: NDArray | bool = True) -> float:
    """Return r_max, over the transitions that can happen from the masked states."""
    return float(np.abs(possible_rewards(mdp, states)).max())


def divide_rewards(mdp: MDP, divisor: float) -> MDP:
    drawn = None if mdp.random_rewards is None else mdp.random_rewards / [1, 1, 1, 1, divisor]
    return replace(mdp, reward=mdp.reward / divisor, random_rewards=drawn)
