"""Every sample that can be drawn, with its probability: the exact twin of drawing them."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.mdp.episodes import first_states, has_episodes
from ac_gq_jax.mdp.exact import Table
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.outcomes import list_outcomes
from ac_gq_jax.mdp.sampling.transitions import Transition

MAX_OPENINGS = 10**7  # pairs of an episode's last state and the next one's first sample


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Listing:
    """A trajectory is a Markov chain whose steps are these samples. Its places are states, or else pairs.

    Attributes:
        samples: none leaves a terminal state. Without `next_actions`, the action stands in for the next.
        shares: the probability of each one's reward, given its next state.
        last_states: along a trajectory of episodes, the state that the sample before each one reached. An episode's
            first samples are listed once more for each terminal state.
    """

    samples: Transition
    shares: Array
    last_states: Array | None
    next_actions: bool = field(metadata=STATIC)
    by_pair: bool = field(metadata=STATIC)

    def link(self, mdp: MDP) -> tuple[Array, Array, int]:
        """Return each sample's place and next place, and the count of places. A terminal state is one place."""
        state, action, _, next_state, next_action = self.samples
        if self.last_states is not None:
            state, ends = self.last_states, jnp.asarray(mdp.terminal)
            action, next_action = action * ~ends[state], next_action * ~ends[next_state]
        if self.by_pair:
            return state * mdp.actions + action, next_state * mdp.actions + next_action, mdp.available.size
        return state, next_state, mdp.states

    def first_places(self, mdp: MDP, policy: Table) -> Float[Array, " places"]:
        return (first_states(mdp)[:, None] * policy).reshape(-1) if self.by_pair else first_states(mdp)

    def chances(self, mdp: MDP, policy: Table) -> Float[Array, " samples"]:
        """Return each sample's probability, given its place."""
        state, action = self.samples[:2]
        pair = 1 if self.by_pair else policy[state, action]
        if self.last_states is not None:
            opens = jnp.asarray(mdp.terminal)[self.last_states]
            pair = jnp.where(opens, first_states(mdp)[state] * policy[state, action], pair)
        return pair * self._given_pair(mdp, policy)

    def probabilities(self, mdp: MDP, policy: Table, pairs: Table) -> Float[Array, " samples"]:
        """Return each sample's stationary probability, given that of the `pairs`."""
        law = pairs[self.samples.state, self.samples.action] * self._given_pair(mdp, policy)
        if self.last_states is None:
            return law
        place, next_place, places = self.link(mdp)
        arrivals = jax.ops.segment_sum(law * (self.last_states == self.samples.state), next_place, places)
        return arrivals[place] * self.chances(mdp, policy)

    def _given_pair(self, mdp: MDP, policy: Table) -> Array:
        state, action, _, next_state, next_action = self.samples
        chance = mdp.transition[state, action, next_state] * self.shares
        return chance * policy[next_state, next_action] if self.next_actions else chance


def list_samples(mdp: MDP, *, next_actions: bool, markov: bool = False, redraws: bool = False) -> Listing:
    """List on the host. A trajectory that `redraws` does not take a sample's next action, so its places are states."""
    outcomes = list_outcomes(mdp)
    outcomes = outcomes.select(~mdp.terminal[outcomes.state])
    next_action, last_states = outcomes.action, None
    if next_actions:
        row, next_action = np.nonzero(mdp.available[outcomes.next_state])
        outcomes = outcomes.select(row)
    if markov and has_episodes(mdp):
        row, last_states = _with_openings(mdp, outcomes.state, outcomes.next_state)
        outcomes, next_action = outcomes.select(row), next_action[row]
    state, action, next_state, next_action = np.array([*outcomes[:3], next_action], np.int32)
    samples = Transition._make((state, action, outcomes.reward, next_state, next_action))
    arrays: Any = outcomes.probability / mdp.transition[state, action, next_state], last_states
    return Listing(samples, *arrays, next_actions=next_actions, by_pair=next_actions and not redraws)  # type: ignore[misc]


def _with_openings(mdp: MDP, state: NDArray, next_state: NDArray) -> tuple[NDArray, NDArray]:
    """Return rows of the samples, and the last state before each."""
    openings, ends = np.flatnonzero(mdp.start[state]), np.unique(next_state[mdp.terminal[next_state]])
    if len(openings) * len(ends) > MAX_OPENINGS:
        raise NotPredictable("the problem is too large: episodes can start and end in too many ways")
    rows = np.append(np.arange(len(state)), np.tile(openings, len(ends)))
    return rows, np.append(state, np.repeat(ends, len(openings))).astype(np.int32)
