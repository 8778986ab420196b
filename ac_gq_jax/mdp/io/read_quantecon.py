"""MDPs from QuantEcon's `DiscreteDP`, which is known by its attributes and never imported."""

from typing import Any

import numpy as np
from scipy import sparse

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.read_arrays import read_arrays
from ac_gq_jax.mdp.limits import require_size
from ac_gq_jax.mdp.model import MDP


def is_discrete_dp(source: Any) -> bool:
    """Say whether this has the attributes of a `DiscreteDP`."""
    return all(hasattr(source, name) for name in ("R", "Q", "beta"))


def read_discrete_dp(problem: Any) -> MDP:
    """Return the MDP of a `DiscreteDP`, whether it has whole arrays or lists its state-action pairs."""
    transition, reward = problem.Q, problem.R
    if getattr(problem, "s_indices", None) is not None:
        pairs = np.asarray(problem.s_indices), np.asarray(problem.a_indices)
        states, actions = np.shape(problem.Q)[1], int(pairs[1].max()) + 1
        require_size(states, actions)
        if len(set(zip(*pairs, strict=True))) < len(pairs[0]):
            raise InputError("s_indices and a_indices list a state-action pair twice. Keep one of its rows.")
        transition, reward = np.zeros((states, actions, states)), np.full((states, actions), -np.inf)
        transition[pairs] = problem.Q.toarray() if sparse.issparse(problem.Q) else problem.Q
        reward[pairs] = problem.R
    return read_arrays({"transition": transition, "reward": reward, "gamma": problem.beta}, "sas")
