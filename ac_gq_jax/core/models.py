"""From the settings to the MDP that a run samples, and back from a stored result."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax.core.general_settings import FALLBACKS
from ac_gq_jax.core.settings import Values
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.continuing import largest_reward, make_continuing
from ac_gq_jax.mdp.exact import behaviour_law
from ac_gq_jax.mdp.features import feature_count, make_features
from ac_gq_jax.mdp.io.sources import is_built_in, load_mdp
from ac_gq_jax.mdp.limits import require_entries
from ac_gq_jax.mdp.model import MDP, check_gamma
from ac_gq_jax.mdp.precision import widen
from ac_gq_jax.mdp.targets import evaluated_policy
from ac_gq_jax.store.mdps import STORED, stored_mdps


@dataclass(frozen=True, eq=False)
class Model:
    """The MDP as it is sampled, with its features, and notes on what was changed or assumed."""

    mdp: MDP
    gamma: float
    notes: list[str]
    chain: bool
    on_policy: bool

    @property
    def masked(self) -> bool:
        """Say whether pairs are sampled that have nothing to learn."""
        return not self.chain or bool(self.mdp.terminal.any())

    @cached_property
    def law(self) -> NDArray:
        """Return the law of the pairs that are sampled, or an even one where the behaviour plays no part."""
        if self.chain and not self.on_policy:
            return behaviour_law(self.mdp)
        return self.mdp.available / self.mdp.available.sum()

    def variables(self) -> dict[str, NDArray]:
        """Return what a result stores of it."""
        mdp = self.mdp
        arrays = {name: getattr(mdp, name, None) for name in STORED}
        arrays |= {"state_name": mdp.state_names, "action_name": mdp.action_names}
        arrays |= {"terminal": mdp.terminal.astype(float) if mdp.terminal.any() else None}
        return {name: np.asarray(array) for name, array in arrays.items() if array is not None}


@dataclass(frozen=True)
class Stored:
    """One of a stored result's MDPs, as a source."""

    label: str
    result: xr.Dataset

    def arrays(self, settings: Values) -> dict[str, NDArray]:
        varying = {dim for name in STORED if name in self.result for dim in self.result[name].dims}
        try:
            one = self.result.sel({dim: settings[dim] for dim in ("mdp_seed", "gamma") if dim in varying})
        except KeyError:
            raise InputError(f"The stored result has no {self.label} at this --mdp-seed and --gamma.") from None
        # Where several MDPs brought their own, γ is no setting but a coordinate.
        own_gamma = "gamma" in one.coords and one["gamma"].size == 1
        return stored_mdp(one) | ({"gamma": one["gamma"].values} if own_gamma else {})


def label(source: Any) -> str:
    """Return what a result calls an MDP."""
    if isinstance(source, Stored):
        return source.label
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "in memory"


def read_mdp(source: Any, settings: Values, fallbacks: Mapping[str, Any] = FALLBACKS) -> tuple[MDP, float]:
    """Return the MDP as written, and the discount: the setting's, else the MDP's own, else the fallback."""
    options = {name: settings[name] for name in ("mdp_seed", "reward_range", "start", "layout", "gamma")}
    if isinstance(source, Stored):
        source, options["layout"] = source.arrays(settings), "sas"
    mdp = widen(load_mdp(source, **options))
    return mdp, next(gamma for gamma in (settings["gamma"], mdp.gamma, fallbacks["gamma"]) if gamma is not None)


def make_model(
    source: Any, settings: Values, fallbacks: Mapping[str, Any] = FALLBACKS, on_policy: bool = False
) -> Model:
    """Return the MDP that one cell samples: an endless chain, unless every pair is sampled at once."""
    mdp, gamma = read_mdp(source, settings, fallbacks)
    episodic, notes = bool(settings.get("episodic")), list[str]()
    # Where γ is 1, a rule that needs the values of other policies checks that those end too.
    check_gamma(gamma, mdp if episodic else None, evaluated_policy(mdp))
    if episodic and not mdp.terminal.any():
        notes.append("The MDP has no terminal state, so --episodic changes nothing.")
    if chain := settings.get("sampling") != "synchronous":
        options = {name: settings[name] for name in ("restart", "rescale_rewards")}
        mdp, more = make_continuing(mdp, off_policy=not on_policy, episodic=episodic, **options)
        notes += more
    elif settings["rescale_rewards"]:
        mdp = replace(mdp, reward=mdp.reward / (largest_reward(mdp) or 1))
    if settings["features"] is not None or mdp.features is None:
        spec = settings["features"] or fallbacks["features"]
        if settings["features"] is None and not is_built_in(source):
            notes.append(f"The MDP has no features of its own, so {spec} are used. --features chooses others.")
        require_entries(mdp.available.size * feature_count(mdp, spec), f"The array of {spec} features")
        mdp = replace(mdp, features=make_features(mdp, spec, settings["mdp_seed"], bias=on_policy))
    return Model(replace(mdp, gamma=None), gamma, notes, chain, on_policy)


def stored_mdp(result: xr.Dataset) -> dict[str, NDArray]:
    """Return the arrays of the one MDP that a result was run on, by the names that `load_mdp` takes."""
    [arrays] = stored_mdps(result)
    return {f"{name}s" if name.endswith("_name") else name: array for name, array in arrays.items()}
