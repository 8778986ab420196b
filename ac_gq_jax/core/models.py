"""From the settings to the MDP that a run samples."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ac_gq_jax.core.general_settings import FALLBACKS, FeatureArray
from ac_gq_jax.core.parsers import IN_MEMORY
from ac_gq_jax.core.settings import Values
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.mdp.continuing import apply_settings, as_chain, check_chain
from ac_gq_jax.mdp.exact import behaviour_law
from ac_gq_jax.mdp.features import feature_count, make_features
from ac_gq_jax.mdp.io.sources import is_built_in, load_mdp
from ac_gq_jax.mdp.limits import require_entries
from ac_gq_jax.mdp.model import MDP, check_gamma
from ac_gq_jax.mdp.precision import widen
from ac_gq_jax.mdp.targets import evaluated_policy, live_pairs


@dataclass(frozen=True, eq=False)
class Model:
    """The MDP as the settings ask for it, with its features, and notes on what was changed or assumed.

    Attributes:
        generated: the name of its features, unless they are the MDP's own.
    """

    mdp: MDP
    gamma: float
    notes: list[str]
    chain: bool
    on_policy: bool
    generated: str | None

    @cached_property
    def sampled(self) -> MDP:
        """Return the MDP of a rule's task: an endless chain, unless every pair is sampled at once."""
        return as_chain(self.mdp) if self.chain else self.mdp

    @property
    def masked(self) -> bool:
        """Say whether samples reach pairs that have nothing to learn."""
        return not self.chain or bool(self.sampled.terminal.any())

    def for_rule(self, on_policy: bool) -> "Model":
        """Return the same MDP for another rule, which may sample the behaviour where the first does not."""
        if self.chain and self.on_policy and not on_policy:
            check_chain(self.mdp, off_policy=True)
        return self if on_policy == self.on_policy else replace(self, on_policy=on_policy)

    def facts(self) -> Values:
        """Return what a rule's `rate`, and the defaults that are functions, may know of the MDP."""
        return {"states": self.mdp.states, "has_theta0": self.mdp.theta0 is not None, "tabular": self.tabular}

    @cached_property
    def tabular(self) -> bool:
        """Say whether each pair that is learnt has one feature, which no other has."""
        used = self.sampled.features[live_pairs(self.sampled)] != 0
        return bool((used.sum(1) == 1).all() and (used.sum(0) <= 1).all())

    @cached_property
    def law(self) -> NDArray:
        """Return the law of the pairs that are sampled, or an even one where the behaviour plays no part."""
        if self.chain and not self.on_policy:
            return behaviour_law(self.sampled)
        return self.mdp.available / self.mdp.available.sum()


@dataclass(frozen=True)
class Stored:
    """One of a stored result's MDPs, as a source. `arrays` returns it for a cell's settings."""

    label: str
    arrays: Callable[[Values], dict[str, NDArray]]


def label(source: Any) -> str:
    """Return what a result calls an MDP."""
    if isinstance(source, Stored):
        return source.label
    return os.fspath(source) if isinstance(source, str | os.PathLike) else IN_MEMORY


def read_mdp(source: Any, settings: Values, fallbacks: Mapping[str, Any] = FALLBACKS) -> tuple[MDP, float]:
    """Return the MDP as written, and the discount: the setting's, else the MDP's own, else the fallback."""
    options = {name: settings[name] for name in ("mdp_seed", "reward_range", "start", "layout", "gamma")}
    if isinstance(given := settings.get("features"), FeatureArray):
        options["features"] = given.array
    mdp = widen(load_mdp(source.arrays(settings) if isinstance(source, Stored) else source, **options))
    return mdp, next(gamma for gamma in (settings["gamma"], mdp.gamma, fallbacks["gamma"]) if gamma is not None)


def make_model(
    source: Any, settings: Values, fallbacks: Mapping[str, Any] = FALLBACKS, on_policy: bool = False
) -> Model:
    """Return one cell's model, or refuse one that cannot be sampled."""
    mdp, gamma = read_mdp(source, settings, fallbacks)
    chain = settings.get("sampling") != "synchronous"
    changes = {name: settings[name] for name in ("episodic", "restart", "rescale_rewards")}
    mdp, notes = apply_settings(mdp, chain=chain, **changes)
    # Where γ is 1, a rule that needs the values of other policies checks that those end too.
    check_gamma(gamma, as_chain(mdp) if chain else mdp, evaluated_policy(mdp))
    if chain:
        notes += check_chain(mdp, off_policy=not on_policy)
    spec = None
    if isinstance(settings["features"], str) or mdp.features is None:
        spec = settings["features"] or fallbacks["features"]
        if settings["features"] is None and spec != "one-hot" and not is_built_in(source):
            notes.append(f"The MDP has no features of its own, so {spec} are used. --features chooses others.")
        require_entries(mdp.available.size * feature_count(mdp, spec), f"The array of {spec} features")
        mdp = replace(mdp, features=make_features(mdp, spec, settings["mdp_seed"], bias=on_policy))
    if mdp.theta0 is not None and len(mdp.theta0) != (count := mdp.features.shape[-1]):
        notes.append(
            f"The MDP's theta0 has {len(mdp.theta0)} entries and there are {count} features, so it is not used."
        )
        mdp = replace(mdp, theta0=None)
    return Model(replace(mdp, gamma=None), gamma, notes, chain, on_policy, spec)


def make_models(sources: Mapping[str, Any], settings: list[Values], fallbacks: Mapping[str, Any]) -> list[Model]:
    """Return the model for each cell's general settings. The discounts of one MDP share its arrays."""
    models: dict[tuple, Model] = {}
    arrays: dict[str, MDP] = {}
    keys = [(one["mdp"], one["mdp_seed"], one["gamma"]) for one in settings]
    for key, one in zip(keys, settings, strict=True):
        if key not in models:
            model = make_model(sources[key[0]], one, fallbacks, bool(one.get("on_policy")))
            same = fingerprint(model.mdp) + repr((model.mdp.state_names, model.mdp.action_names))
            models[key] = replace(model, mdp=arrays.setdefault(same, model.mdp))
    seeds = {seed for _, seed, _ in keys}
    distinct = {(source, gamma, model.mdp) for (source, _, gamma), model in models.items()}
    if len(seeds) > 1 and len(distinct) * len(seeds) == len(models):
        raise InputError("--mdp-seed changes nothing here, since neither the MDP nor its features are drawn. Give one.")
    return [models[key] for key in keys]
