"""Draws of the next state, at a cost that grows with the number of successors and not with S."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling.transitions import choose


class Moves(NamedTuple):
    """Each pair's possible next states, with their cumulative probabilities and rewards."""

    target: Array
    cumulative: Array
    reward: Array

    def draw(self, state: Array, action: Array, uniform: Array) -> tuple[Array, Array]:
        branch = choose(self.cumulative[state, action], uniform)
        return self.target[state, action, branch], self.reward[state, action, branch]


def list_moves(mdp: MDP) -> Moves:
    branches = (mdp.transition > 0).sum(-1).max()
    target = np.argsort(mdp.transition == 0, axis=-1, kind="stable")[..., :branches].astype(np.int32)
    cumulative = np.take_along_axis(mdp.transition, target, -1).cumsum(-1)
    return Moves._make((target, cumulative, np.take_along_axis(mdp.reward, target, -1)))
