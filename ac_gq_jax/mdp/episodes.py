"""Where episodes end, and how the next one starts."""

from dataclasses import replace
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from ac_gq_jax.mdp.chain import absorbing, moves
from ac_gq_jax.mdp.model import MDP, checked_features
from ac_gq_jax.mdp.outcomes import random_moves
from ac_gq_jax.mdp.precision import has_tracer


def idle_states(mdp: MDP) -> NDArray:
    """Return the mask of the states in which every action stays and pays 0."""
    states = np.arange(mdp.states)
    pays = np.any((mdp.reward[states, :, states] != 0) & mdp.available, -1)
    if mdp.random_rewards is not None:
        pays[random_moves(mdp)[0]] = True
    return absorbing(moves(mdp, mdp.available)) & ~pays


def with_ends(mdp: MDP, valued: NDArray | None = None) -> MDP:
    """Return the MDP with its idle states marked as terminal, but for those whose value is to be learnt.

    By default these are the ones with features: an error there spreads, as in Tsitsiklis and Van Roy's counterexample.
    """
    if valued is None:
        valued = np.zeros(mdp.states, bool) if mdp.features is None else np.asarray(_used_features(mdp).any(-1))
    ends = idle_states(mdp) & ~valued & ~mdp.terminal
    if mdp.states == 1 or not ends.any():
        return mdp
    # As in `make_mdp`, a terminal state has every action, and no reward even for a move that it cannot make.
    marked = replace(mdp, terminal=mdp.terminal | ends, available=mdp.available | ends[:, None])
    return stay_at_ends(replace(marked, reward=np.where(ends[:, None, None], 0, mdp.reward)))


def with_features(mdp: MDP, features: ArrayLike) -> MDP:
    """Return `with_ends` of the MDP with other features, which may leave out the terminal states, or a last one.

    An idle state whose features no other state uses, as in a table, is worth 0 either way, and so is terminal.
    """
    bare = with_ends(replace(mdp, features=None))
    for listed in (~bare.terminal, np.append(np.ones(mdp.states - 1, bool), ~bare.terminal[-1])):
        if np.shape(features)[:1] == (listed.sum(),) and not listed.all():
            given = checked_features(features, int(listed.sum()), mdp.actions)
            table = np.zeros((mdp.states, *given.shape[1:]))
            table[listed] = given
            return replace(bare, features=table)
    mdp = replace(mdp, features=checked_features(features, mdp.states, mdp.actions))
    used = _used_features(mdp)
    return with_ends(mdp, np.any(used & used[~bare.terminal].any(0), -1))


def _used_features(mdp: MDP) -> NDArray:
    """Return, by state and feature, whether some available action has it."""
    return np.any((mdp.features != 0) & mdp.available[..., None], 1)


def has_episodes(mdp: MDP) -> bool:
    """Say whether a run can meet a terminal state."""
    ends = mdp.terminal
    return bool(mdp.start[ends].any() or mdp.transition[..., ends][~ends].any())


def first_states(mdp: MDP) -> Float[Array, " states"]:
    """Return the distribution of an episode's first state. One that would start at its end has no transition."""
    weights = mdp.start * ~mdp.terminal
    return weights / _library(weights).where(weights.any(), weights.sum(), 1)


def lead_back(mdp: MDP) -> MDP:
    """Return the MDP in which a terminal state leads to a new episode. Its values still stop there."""
    return _ending_in(mdp, first_states(mdp))


def stay_at_ends(mdp: MDP) -> MDP:
    """Undo `lead_back`."""
    return _ending_in(mdp, np.eye(mdp.states, dtype=mdp.transition.dtype)[:, None])


def _ending_in(mdp: MDP, rows: Array | NDArray) -> MDP:
    if not has_tracer(mdp.terminal) and not mdp.terminal.any():
        return mdp
    ends = (mdp.terminal[:, None] & mdp.available)[..., None]
    return replace(mdp, transition=_library(ends, rows, mdp.transition).where(ends, rows, mdp.transition))


def _library(*arrays: ArrayLike) -> ModuleType:
    """NumPy keeps concrete arrays in float64, whatever JAX's precision is."""
    return jnp if has_tracer(arrays) else np
