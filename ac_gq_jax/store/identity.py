"""All that determines a result, and what that makes of one that is already stored."""

import json
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ac_gq_jax.core.settings import Values, flag
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.store.mdps import Arrays
from ac_gq_jax.store.results import in_the_way

# Settings whose whole effect is on the MDP's arrays. `--config OLD.nc` reads arrays that have had them applied.
IN_THE_ARRAYS = ("start", "layout", "episodic", "restart", "rescale_rewards", "features")
ROUNDING = 1e-14  # another CPU may generate the same MDP with other last bits


class Standing(Enum):
    """What a stored result is to the one that is asked for."""

    WHOLE = auto()
    PART = auto()  # its runs are among those asked for
    OUTDATED = auto()  # it is the same work, or a part, done by other code of ours


@dataclass(frozen=True, eq=False, kw_only=True)
class Identity:
    """Of a sweep, a prediction or an experiment.

    Attributes:
        name: of the rule or the experiment.
        kind: the command that makes it.
        settings: every setting's value, given or default.
        defaults: the settings that are at their defaults. A result from before there was one is taken to have had it.
        afterwards: the settings that change no run.
        mdps: every array of every MDP.
        discounts: γ, in each cell where the MDPs bring their own.
        own: digests of the user's own part. For rules: their traces, data, settings and claims, by horizon.
        definition: a digest of those rules' Python. It outlasts a change of our code, which may change a trace.
        opaque: whether a rule calls Python that neither digest covers.
        code: a digest of our code and our libraries' versions.
    """

    name: str
    kind: str
    settings: Values
    defaults: frozenset[str] = frozenset()
    afterwards: frozenset[str] = frozenset()
    mdps: list[Arrays] = field(default_factory=list)
    discounts: list[float] = field(default_factory=list)
    own: dict[str, str]
    definition: str = ""
    opaque: bool = False
    code: str

    def attributes(self) -> dict[str, str]:
        """Return what a result must store for its identity, beside its settings and its MDPs."""
        own = {"own": self.own, "definition": self.definition, "opaque": self.opaque}
        return {"rule_digests": json.dumps(own), "code_digest": self.code}

    def settings_digest(self) -> str:
        """Return a name for the work that was asked for, whatever code does it."""
        given = {name: one for name, one in self.settings.items() if name not in self.defaults | self.afterwards}
        return digest(self.name, json.dumps(given, sort_keys=True), self.mdps_digest())

    def mdps_digest(self, dtype: Any = np.float64) -> str:
        """Return a name for the MDPs, to a precision."""
        arrays = [item for mdp in self.mdps for item in mdp.items()]
        with np.errstate(over="ignore"):
            contents = [(one.astype(dtype) if one.dtype.kind == "f" else one).tobytes() for _, one in arrays]
        return digest(repr([(name, one.shape) for name, one in arrays]), repr(self.discounts), *contents)

    def digest(self) -> str:
        """Return a name for all that the runs depend on."""
        every = {name: value for name, value in self.settings.items() if name not in self.afterwards}
        return digest(self.name, json.dumps([every, self.own], sort_keys=True), self.mdps_digest(), self.code)


def stored_digests(result: xr.Dataset) -> dict[str, Any]:
    """Undo `Identity.attributes`. Before format version 3, a user's rule was not recorded in full."""
    return json.loads(result.attrs.get("rule_digests", '{"own": {}}')) | {"code": result.attrs.get("code_digest", "")}


def standing(stored: Identity, wanted: Identity, path: Path) -> Standing:
    """Say how the result at `path` serves. Refuse if it would be lost, or if that cannot be told."""
    if (stored.name, stored.kind) != (wanted.name, wanted.kind):
        raise in_the_way(path, f"other settings (it is {stored.name}, from `{stored.kind}`)")
    differing = _differing_settings(stored, wanted)
    if lost := [name for name in differing if not _only_adds(name, stored, wanted)]:
        raise in_the_way(path, f"other settings ({', '.join(map(flag, lost))})")
    if array := _differing_array(stored, wanted):
        raise in_the_way(path, f"other settings (its MDP has another {array})")
    if stored.opaque or wanted.opaque:
        raise in_the_way(path, "what may be another rule (there is no telling what a callback computes)")
    same_own = stored.own.items() <= wanted.own.items() and bool(stored.own) == bool(wanted.own)
    if stored.code != wanted.code:
        if same_own or (stored.definition and stored.definition == wanted.definition):
            return Standing.OUTDATED
        raise in_the_way(path, "other settings (as far as can be told, your own code has changed)")
    if not same_own:
        raise in_the_way(path, "other settings (the rule has changed)")
    return Standing.PART if differing else Standing.WHOLE


def _differing_settings(stored: Identity, wanted: Identity) -> list[str]:
    old, new = {name: wanted.settings[name] for name in wanted.defaults} | stored.settings, wanted.settings
    names = (name for name in old | new if name not in IN_THE_ARRAYS)
    return [name for name in names if name not in old or name not in new or old[name] != new[name]]


def _only_adds(name: str, stored: Identity, wanted: Identity) -> bool:
    """Say whether a setting's new value keeps all that the old one gave."""
    old, new = stored.settings.get(name), wanted.settings.get(name)
    if wanted.kind == "reproduce":  # an experiment is never added to
        return False
    if name == "seeds":
        return (old or 0) < (new or 0)
    if name == "horizons":
        return set(old or ()) <= set(new or ())
    return bool(new) if name == "predict" else name in wanted.afterwards


def _differing_array(stored: Identity, wanted: Identity) -> str | None:
    if stored.discounts != wanted.discounts:
        return "gamma"
    if len(stored.mdps) != len(wanted.mdps):
        return "set of arrays"
    pairs = ((name, old, new) for old, new in zip(stored.mdps, wanted.mdps, strict=True) for name in old | new)
    return next((name for name, old, new in pairs if not _same(old.get(name), new.get(name))), None)


def _same(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    if old is None or new is None or old.shape != new.shape:
        return False
    return np.allclose(old, new, rtol=ROUNDING, atol=0) if new.dtype.kind == "f" else np.array_equal(old, new)
