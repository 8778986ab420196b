"""One experiment in one folder: its flags, whether its stored result still stands, and running it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from ac_gq_jax import algorithms
from ac_gq_jax.catalogue import Experiment, built_in
from ac_gq_jax.core.cells import settings_of
from ac_gq_jax.core.settings import Values, flag, hint
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.runs.identities import experiment_identity, stored_flags, stored_identity
from ac_gq_jax.runs.overrides import Overrides, overrides, parse_alone
from ac_gq_jax.store import inputs, results
from ac_gq_jax.store.cases import join_cases
from ac_gq_jax.store.files import code_digest, versions
from ac_gq_jax.store.identity import Standing, standing
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.progress import shows_bars, shows_notes
from ac_gq_jax.user_code import sources


def typed_flags(settings: Values) -> Values:
    """Return settings by their flags, as they would be typed, so that a result and its report can name them."""

    def typed(name: str, value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        items = list(value) if isinstance(value, list | tuple | range) else [value]
        if not all(isinstance(item, str | int | float | Path) for item in items):
            raise InputError(f"Here {flag(name)} takes what can be typed: numbers, words or the name of a file.")
        if isinstance(value, bool):
            return value
        return list(map(str, items)) if name == "mdp" else ",".join(map(str, items))

    return {flag(name): typed(name, value) for name, value in settings.items() if value is not None}


def check_flags(flags: Values, runs: Sequence["ExperimentRun"]) -> None:
    """Refuse the flags that are known to be wrong before anything runs. Your own experiment may have its own rule."""
    rules = map(algorithms.get_rule, algorithms.built_in()) if flags else ()
    known = [item for rule in rules for item in settings_of(rule).items()]
    for name, value in flags.items():
        if not any(name in run.flags for run in runs):
            raise idle_flag(name, runs)
        if not all(run.ours for run in runs):
            continue
        refusals = [_refusal(key, option, value) for key, option in known if flag(key) == name]
        if not refusals:
            typed = name.removeprefix("--")
            raise InputError(f"No rule has the setting {name}. {hint(typed, [key for key, _ in known])}".strip())
        if all(refusals):
            raise InputError(refusals[0])


def _refusal(name: str, option: Any, value: Any) -> str:
    try:
        parse_alone(name, option, value)
    except InputError as error:
        return str(error)
    return ""


def idle_flag(name: str, runs: Sequence["ExperimentRun"]) -> InputError:
    where = runs[0].name if len(runs) == 1 else "these experiments"
    if not any(name in run.flags for run in runs):
        why = "that setting tells its cases apart, or its own calculations rest on it"
    else:
        why = "no sweep uses that setting, or each has a list where the flag has one value, or the reverse"
    return InputError(f"{name} changes nothing in {where}: {why}. Leave it out, or edit a copy of the experiment.")


class ExperimentRun:
    """One experiment, loaded.

    Attributes:
        flags: those that it does not keep `FIXED`.
        finished: whether its stored result still stands.
        taken: the flags that its sweeps took, once that is known.
    """

    def __init__(self, experiment: Experiment, folder: Path, profile: str, flags: Values, force: bool) -> None:
        self.name, self.path = experiment.name, folder / f"{experiment.name}.nc"
        self.ours, self.read = experiment.is_built_in, set[Path]()
        with inputs.noting(self.read):
            self.module = experiment.load()
        self.read |= set(sources(self.module))
        fixed = getattr(self.module, "FIXED", ())
        fixed = set(map(flag, [fixed] if isinstance(fixed, str) else fixed))
        self.flags = {name: value for name, value in flags.items() if name not in fixed}
        home = next(iter(built_in().values())).path.parent
        shared = sorted([*home.glob("_*.py"), *home.parent.glob("examples/*.py")])
        self.stamp: dict[str, Any] = {
            "experiment": self.name,
            "profile": profile,
            "built_in": int(self.ours),
            "settings_digest": digest(profile, experiment.path.read_bytes()),
            "code_digest": digest(code_digest(), *(path.read_bytes() for path in shared)),
        }
        earlier = results.finished(self.path, force=force)
        self.finished = earlier is not None and self._stands(earlier)
        self.taken = set(stored_flags(earlier.attrs)) if earlier is not None and self.finished else set()

    def _stands(self, earlier: xr.Dataset) -> bool:
        """A helper that has appeared beside the file counts as read, and a flag that did nothing as not given."""
        read = set(map(Path, json.loads(earlier.attrs.get("files_read", "{}"))))
        idle = json.loads(earlier.attrs.get("idle_flags", "{}"))
        flags = {name: value for name, value in self.flags.items() if idle.get(name) != value}
        files = self._contents(read | set(sources(self.module)))
        wanted = experiment_identity(self.stamp | {"files_read": json.dumps(files), "flags": json.dumps(flags)})
        return standing(stored_identity(earlier), wanted, self.path) is Standing.WHOLE

    def _contents(self, read: set[Path]) -> dict[str, str]:
        """Our own files are code. An experiment of ours reads a user's only if a flag names it."""
        if self.ours:
            code = [one.rpartition(":")[0] for value in self.flags.values() for one in str(value).split(",")]
            named = [*self.flags.get("--mdp", ()), *(one for one in code if one.endswith(".py"))]
            read = {Path(one).absolute() for one in named}
        return inputs.contents(read, [f"{self.path}.partial"])

    def run(self) -> xr.Dataset:
        """Return the result to store."""
        overrides.set(changes := Overrides(self.flags))
        shows_bars.set(False)
        shows_notes.set(not self.ours or bool(self.flags))
        # Sweeps choose their own devices. The rest of our experiments is float64, which a TPU lacks.
        place = jax.default_device(devices.host() if self.ours else None)
        try:
            with inputs.noting(self.read), place, jax.threefry_partitionable(True):
                cases = self.module.run(self.stamp["profile"])
        finally:
            overrides.set(None)
        self.taken = changes.taken
        configs = {label: json.loads(case.attrs["config"]) for label, case in cases.items() if "config" in case.attrs}
        facts = {
            "config": configs,
            "sweeps": changes.sweeps,
            "flags": {name: value for name, value in self.flags.items() if name in self.taken},
            "idle_flags": {name: value for name, value in self.flags.items() if name not in self.taken},
            "versions": versions(),
            "files_read": self._contents(self.read),
        }
        used = dict.fromkeys(case.attrs["device"] for case in cases.values() if "device" in case.attrs)
        device = ", ".join(used) or devices.describe("cpu" if self.ours else jax.default_backend())
        provenance = {name: json.dumps(value) for name, value in facts.items()} | {"device": device}
        return join_cases(cases).assign_attrs(self.stamp | provenance)
