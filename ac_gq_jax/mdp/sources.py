"""From a user's description of an MDP to the MDP."""

import re
from typing import Any

import numpy as np

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.builtin import frozen_lake, garnet
from ac_gq_jax.mdp.model import MDP, make_mdp


def load_mdp(
    source: Any,
    *,
    mdp_seed: int = 0,
    reward_range: tuple[float, float] = (0.0, 1.0),
    start: str | int | None = None,
    layout: str = "sas",
) -> MDP:
    """Return the MDP that `source` describes."""
    if isinstance(source, MDP):
        return source
    if source == "frozen-lake":
        return frozen_lake()
    if match := re.fullmatch(r"garnet:(\d+),(\d+),(\d+)", str(source)):
        states, actions, branching = map(int, match.groups())
        return garnet(states, actions, branching, seed=mdp_seed, reward_range=reward_range)
    if str(source).endswith(".npz"):
        return make_mdp(**np.load(source))
    raise InputError(f"Unknown MDP {source!r}.")
