"""Samples under a fixed behaviour policy, at a cost free of S: Walker's alias method, on one random word."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.mdp.exact import behaviour_law
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.outcomes import in_rows, list_outcomes
from ac_gq_jax.mdp.sampling.transitions import Transition, sample_index

WORD = 2**32


class AliasSampler(NamedTuple):
    """Each cell holds two outcomes (s, a, r, s′) and the threshold between them.

    A Markov sampler has a row of cells for each state. An i.i.d. one reads the same arrays as a single row, so the
    two share a compiled program. An outcome is packed into one word, which saves two look-ups.
    """

    threshold: Array
    outcome: Array
    reward: Array
    state_bits: Array
    row_length: Array
    row_stride: Array
    start: Array

    def first_state(self, key: Array) -> Array:
        return sample_index(key, self.start)

    def pick(self, state: Array, word: Array) -> Array:
        """Return the index of the outcome that a random word selects."""
        cell, fraction = split_word(word, self.row_length)
        cell += state.astype(jnp.uint32) * self.row_stride
        return 2 * cell + (fraction >= self.threshold[cell])

    def transition(self, index: Array) -> Transition:
        """Return an outcome. No next action is drawn: the action stands in for it."""
        packed, bits = self.outcome[index], self.state_bits
        state, action, next_state = packed & ((1 << bits) - 1), packed >> 2 * bits, (packed >> bits) & ((1 << bits) - 1)
        return Transition(state, action, self.reward[index], next_state, action)


def split_word(word: Array, count: Array) -> tuple[Array, Array]:
    """Return a uniform index below `count`, and what is left of the word."""
    if jnp.result_type(int) == np.int64:
        product = word.astype(jnp.uint64) * count.astype(jnp.uint64)
        return (product >> 32).astype(jnp.uint32), product.astype(jnp.uint32)
    # The same product from halves of 16 bits. `lax.mulhi` fails to compile under `shard_map`.
    (word_high, word_low), (count_high, count_low) = (
        jnp.divmod(one.astype(jnp.uint32), 2**16) for one in (word, count)
    )
    middle = word_high * count_low + (word_low * count_low >> 16)
    carry = (word_low * count_high + (middle & 0xFFFF)) >> 16
    return word_high * count_high + (middle >> 16) + carry, word * count.astype(jnp.uint32)


def make_alias_sampler(mdp: MDP, sampling: str) -> AliasSampler:
    """Return the sampler of one trajectory (`markov`), or of independent stationary transitions (`iid`)."""
    outcomes = list_outcomes(mdp)
    joint = mdp.behaviour[outcomes.state, outcomes.action] * outcomes.probability
    outcomes, joint = outcomes.select(joint > 0), joint[joint > 0]
    place, filled = in_rows(outcomes.state, mdp.states)
    weights, length = joint[place] * filled, place.shape[1]
    if sampling == "iid":
        weights = (behaviour_law(mdp).sum(-1, keepdims=True) * weights).reshape(1, -1)
    keep, alias = map(np.array, zip(*map(_alias_row, weights), strict=True))
    own = np.arange(weights.size).reshape(weights.shape)
    cells = np.stack([own, own[:, :1] + alias], -1).reshape(-1)
    state, action, next_state, _, reward = outcomes.select(place.reshape(-1)[cells])
    bits = (mdp.states - 1).bit_length()
    arrays = (
        np.minimum(np.round(keep * WORD), WORD - 1).astype(np.uint32).reshape(-1),
        (state | next_state << bits | action << 2 * bits).astype(np.int32),  # the limit on S²A leaves room
        reward,
        np.array(bits, np.int32),
        np.array(weights.shape[1], np.uint32),
        np.array(0 if sampling == "iid" else length, np.uint32),
        mdp.start,
    )
    return AliasSampler._make(arrays)


def _alias_row(weights: NDArray) -> tuple[NDArray, NDArray]:
    """Return, for each cell, the share that it keeps and the outcome that gets the rest."""
    keep, alias = weights * (len(weights) / weights.sum()), np.arange(len(weights))
    small, large = list(np.flatnonzero(keep < 1)), list(np.flatnonzero(keep >= 1))
    while small and large:
        short = small.pop()
        alias[short] = large[-1]
        keep[large[-1]] -= 1 - keep[short]
        if keep[large[-1]] < 1:
            small.append(large.pop())
    return keep, alias
