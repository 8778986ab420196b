"""The settings that `--config` reads, from a TOML file or a stored result."""

import json
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
from numpy.typing import NDArray

from ac_gq_jax import algorithms
from ac_gq_jax.core.models import Stored
from ac_gq_jax.core.settings import Values
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.sources import is_built_in
from ac_gq_jax.store import results
from ac_gq_jax.store.cases import split_cases
from ac_gq_jax.store.identity import IN_THE_ARRAYS
from ac_gq_jax.store.mdps import STORED, stored_mdp


def read_config(path: Path, case: str | None, algorithm: str, *, own_mdp: bool) -> dict[str, Any]:
    """Return the settings in a TOML file or a stored result."""
    if path.suffix != ".nc":
        try:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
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
    settings = json.loads(result.attrs["config"])
    labels = result["mdp"].values.tolist() if "mdp" in result.dims else [settings["mdp"]]
    if own_mdp and not all(map(is_built_in, labels)):
        settings |= dict.fromkeys(IN_THE_ARRAYS)
        settings["mdp"] = [Stored(one, partial(_arrays, result, one)) for one in labels]
    return settings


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
