"""Draws of the next state, at a cost that grows with the number of successors and not with S."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.outcomes import in_rows, list_outcomes
from ac_gq_jax.mdp.sampling.transitions import choose


class Moves(NamedTuple):
    """Each pair's possible next states and rewards, with their cumulative probabilities."""

    target: Array
    cumulative: Array
    reward: Array

    def draw(self, state: Array, action: Array, uniform: Array) -> tuple[Array, Array]:
        branch = choose(self.cumulative[state, action], uniform)
        return self.target[state, action, branch], self.reward[state, action, branch]


def list_moves(mdp: MDP) -> Moves:
    outcomes = list_outcomes(mdp)
    place, filled = in_rows(outcomes.state * mdp.actions + outcomes.action, mdp.available.size)
    cumulative = (outcomes.probability[place] * filled).cumsum(-1)
    tables = outcomes.next_state[place].astype(np.int32), cumulative, outcomes.reward[place]
    return Moves._make(table.reshape(*mdp.available.shape, -1) for table in tables)
