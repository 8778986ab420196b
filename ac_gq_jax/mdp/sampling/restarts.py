"""Draws of the state in which a new episode starts."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.mdp.episodes import first_states, has_episodes
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling.transitions import choose


class Restarts(NamedTuple):
    """The mask of terminal states, and the first states with their cumulative probabilities."""

    terminal: Array
    states: Array
    cumulative: Array

    def first(self, uniform: Array) -> Array:
        return self.states[choose(self.cumulative, uniform) if len(self.states) > 1 else 0]

    def after(self, state: Array, uniform: Array) -> Array:
        """Return the state from which the next transition leaves: this one, unless it is terminal."""
        return jnp.where(self.terminal[state], self.first(uniform), state)


def list_restarts(mdp: MDP) -> Restarts | None:
    """Return None if no episode ever ends."""
    if not has_episodes(mdp):
        return None
    states = np.flatnonzero(first := first_states(mdp))
    return Restarts._make((mdp.terminal, states.astype(np.int32), first[states].cumsum()))
