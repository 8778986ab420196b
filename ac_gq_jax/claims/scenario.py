"""The problem at hand, on which assumptions are checked: the user's MDP, or the default of `ac-gq run`."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.core.general_settings import CLAIMS
from ac_gq_jax.core.models import make_model
from ac_gq_jax.core.settings import flag, parse_settings
from ac_gq_jax.errors import InputError, as_typed
from ac_gq_jax.mdp import MDP, garnet, make_features
from ac_gq_jax.mdp.chain import closed_classes, moves, period
from ac_gq_jax.mdp.continuing import reached_part
from ac_gq_jax.mdp.model import ROUNDING, check_gamma
from ac_gq_jax.mdp.outcomes import largest_reward

TOO_SLOW = "the chain mixes too slowly to measure"


@dataclass(frozen=True, eq=False, kw_only=True)
class Scenario:
    """An MDP with features, and the settings of a run on it. The last three describe the actor-critic."""

    name: str
    mdp: MDP
    gamma: float
    radius: float | None = None
    sigma: float = 1.0
    width: int = 64
    depth: int = 2
    floor: float = 0.1

    def __post_init__(self) -> None:
        check_gamma(self.gamma)
        if self.mdp.features is None:
            raise InputError("This MDP has no features. Give it some, such as make_features(mdp, 'gaussian:5').")
        if self.radius is not None and not self.radius > 0:
            raise InputError(f"radius must be positive, but is {self.radius:g}. Pass one such as --radius 10.")
        if not 0 < self.sigma < math.inf:
            raise InputError(f"sigma must be positive and finite, but is {self.sigma:g}. Pass one such as --sigma 1.")

    @cached_property
    def r_max(self) -> float:
        """The largest reward that can occur, in size."""
        return largest_reward(self.mdp)

    @cached_property
    def feature_norm(self) -> float:
        """The largest norm of an available pair's features."""
        return float(np.linalg.norm(self.mdp.features[self.mdp.available], axis=-1).max())

    @property
    def unit_features(self) -> bool:
        """Whether no available pair's features are longer than 1, up to a file's rounding."""
        return self.feature_norm <= 1 + ROUNDING

    def long_run(self, policy: NDArray) -> tuple[NDArray | None, str]:
        """Return the mask of recurrent states, if there is just one stationary law, and any obstacle to mixing."""
        graph = moves(self.mdp, policy)
        recurrent, *others = closed_classes(graph)
        if others:
            return None, f"the chain has {len(others) + 1} closed classes, and so no single stationary law"
        return recurrent, f"the chain has period {cycle}" if (cycle := period(graph, recurrent)) > 1 else ""


def scenarios(settings: Mapping[str, Any]) -> dict[str, Scenario]:
    """Return the problem at hand for each paper, from the settings of `ac-gq claims`."""
    parsed = parse_settings(CLAIMS, settings)
    if parsed["mdp"] is None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise InputError(f"{flag(given[0])} describes the MDP of --mdp, and there is none.")
        return _defaults()
    model = make_model(parsed["mdp"], parsed | {"episodic": False})  # neither paper has episodes
    for note in model.notes:
        logging.getLogger("ac_gq_jax").warning("%s", as_typed(note))
    mdp = reached_part(model.mdp)
    own = Scenario(name="your MDP", mdp=mdp, gamma=model.gamma, radius=parsed["radius"], sigma=parsed["sigma"])
    return {"gq": own, "ac": own}


def _defaults() -> dict[str, Scenario]:
    gq, ac = garnet(10, 5, 10), garnet(5, 3, 3, reward_range=(-1, 1))
    gq = replace(gq, features=make_features(gq, "gaussian:5"))
    ac = replace(ac, features=make_features(ac, "one-hot", bias=True))
    return {
        "gq": Scenario(name="the default problem, garnet:10,5,10 with features gaussian:5", mdp=gq, gamma=0.95),
        "ac": Scenario(name="the default problem, garnet:5,3,3 with one-hot inputs", mdp=ac, gamma=0.8),
    }
