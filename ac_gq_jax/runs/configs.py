"""The settings that `--config` reads, from a TOML file or a stored result."""

import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax import algorithms
from ac_gq_jax.core.general_settings import GENERAL_SETTINGS
from ac_gq_jax.core.models import Stored
from ac_gq_jax.core.parsers import IN_MEMORY
from ac_gq_jax.core.settings import Values, flag, parse_settings
from ac_gq_jax.core.step_formulas import STEPS
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.sources import is_built_in
from ac_gq_jax.store import results
from ac_gq_jax.store.cases import split_cases
from ac_gq_jax.store.identity import IN_THE_ARRAYS
from ac_gq_jax.store.mdps import STORED, stored_mdp
from ac_gq_jax.store.upgrades import is_built_otherwise, upgraded_config

LASTING = {"restart": 0, "episodic": True, "rescale_rewards": False}  # at other values, arrays cannot be changed back


def read_config(path: Path, case: str | None, algorithm: str, given: Values) -> Values:
    """Return the settings in a TOML file or a stored result, and after them those that are `given` in their place."""
    if path.suffix != ".nc":
        try:
            return tomllib.loads(path.read_text(encoding="utf-8-sig")) | given
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from error
    result = results.load(path)
    if "case" in result.dims:
        cases = {label: one for label, one in split_cases(result).items() if "config" in one.attrs}
        if case not in cases:
            raise InputError(f"{path} is an experiment's result. Pick one of its sweeps with --case: {list(cases)}.")
        result = cases[case]
    made_by = result.attrs["algorithm"]
    if made_by != algorithm and {made_by, algorithm} & set(algorithms.built_in()):
        raise InputError(f"{path} is a result of {made_by}, so run that algorithm.")
    settings = upgraded_config(result)
    for name, value in settings.items():
        if value in (IN_MEMORY, [IN_MEMORY]) and name not in ("mdp", "features") and given.get(name) is None:
            raise InputError(f"{path} was run with a function as {flag(name)}, which it does not hold. Give it again.")
    for step in STEPS:
        if settings.get(step) == [IN_MEMORY] or callable(given.get(step)):  # a function of t has neither
            settings = {name: one for name, one in settings.items() if name not in (f"{step}_power", f"{step}_decay")}
    labels = result["mdp"].values.tolist() if "mdp" in result.dims else [settings["mdp"]]
    if given_features := settings.get("features") == IN_MEMORY:
        settings["features"] = None
    rebuilt = not given_features and all(is_built_in(one) and not is_built_otherwise(result, one) for one in labels)
    if rebuilt or "mdp" in given:
        return settings | given
    given = _not_yet_applied(given, settings, path)
    settings |= {name: None for name in IN_THE_ARRAYS if name in settings}
    return settings | {"mdp": [Stored(one, partial(_arrays, result, one)) for one in labels]} | given


def _not_yet_applied(given: Values, stored: Values, path: Path) -> Values:
    """Leave out a setting that has already changed the stored MDP, and refuse another value for it."""
    applied = {name for name, idle in LASTING.items() if stored.get(name, idle) != idle}
    if "restart" in applied:
        applied.add("start")
    for name in applied & given.keys():
        setting = replace(GENERAL_SETTINGS[name], needs=None)
        if parse_settings({name: setting}, {name: given[name]})[name] != stored[name]:
            raise InputError(f"The MDP in {path} was stored after {flag(name)} had changed it. Pass --mdp again too.")
    return {name: value for name, value in given.items() if name not in applied}


def _arrays(result: xr.Dataset, label: str, settings: Values) -> dict[str, NDArray]:
    """Return the stored MDP of one cell."""
    result = result.sel(mdp=label) if "mdp" in result.dims else result
    varying = {dim for name in STORED if name in result for dim in result[name].dims}
    try:
        one = result.sel({dim: settings[dim] for dim in ("mdp_seed", "gamma") if dim in varying})
    except KeyError:
        raise InputError(f"The stored result has no {label} at this --mdp-seed and --gamma.") from None
    # Where several MDPs brought their own, γ is no setting but a coordinate.
    own_gamma = "gamma" in one.coords and one["gamma"].size == 1
    return stored_mdp(one) | ({"gamma": one["gamma"].values} if own_gamma else {})
