"""`run`: settings in, dataset out."""

import json
import logging
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from ac_gq_jax.api.ac_plan import ACPlan
from ac_gq_jax.api.dataset import Grid, stored_mdp, sweep
from ac_gq_jax.api.gq_plan import GQPlan
from ac_gq_jax.api.plan import Plan, is_built_in
from ac_gq_jax.api.predictions import add_predictions
from ac_gq_jax.api.rule_plan import RulePlan, load_rule
from ac_gq_jax.api.settings import ACSettings, GQSettings, Settings, parse_settings
from ac_gq_jax.errors import InputError
from ac_gq_jax.rule import Rule
from ac_gq_jax.store import results
from ac_gq_jax.store.checkpoints import checkpointing
from ac_gq_jax.store.files import check_writable, code_digest, digest, versions
from ac_gq_jax.sweep import devices

log = logging.getLogger("ac_gq_jax")


def run(
    algorithm: str | Rule,
    *,
    config: str | Path | None = None,
    case: str | None = None,
    out: str | Path | None = None,
    force: bool = False,
    **settings: Any,
) -> xr.Dataset:
    """Run one sweep, and return its exact errors.

    Args:
        algorithm: "gq", "ac", a `Rule`, or "FILE.py:NAME".
        config: a TOML file of settings, or a stored result to run again. `settings` override it.
        case: which sweep to run again, if `config` is an experiment's result.
        out: a `.nc` file for the result. An interrupted call then goes on from a checkpoint.
        force: run even if `out` holds a finished result, and overwrite it.
        settings: the flags of `ac-gq run`, with underscores. `mdp` may also be an MDP, arrays or an environment.
    """
    if config is not None:
        settings = _read_config(Path(config), case, algorithm, own_mdp="mdp" not in settings) | settings
    elif case is not None:
        raise InputError("--case picks a sweep from the result named by --config, and there is none.")
    with jax.enable_x64(True):
        with jax.default_device(devices.host()):
            plan = make_plan(algorithm, settings)
        if out is None:
            return _compute(plan)
        path = Path(out)
        if path.suffix != ".nc":
            raise InputError(f"--out must end in .nc, and is {str(path)!r}.")
        if (earlier := results.previous_result(path, _settings_digest(plan), code_digest(), force=force)) is not None:
            log.warning("%s already holds this result. Pass --force to run it again.", path)
            return earlier
        check_writable(path)
        with checkpointing(path, writes=devices.is_writer()):
            result = _compute(plan)
            if devices.is_writer():
                results.save(result, path)
        return result


def make_plan(algorithm: str | Rule, settings: Mapping[str, Any]) -> Plan:
    """Check the settings and prepare the MDP, in 64-bit mode."""
    if isinstance(algorithm, Rule):
        return RulePlan(algorithm, "rule", settings)
    if algorithm == "gq":
        return GQPlan(parse_settings(GQSettings, settings))
    if algorithm == "ac":
        return ACPlan(parse_settings(ACSettings, settings))
    return RulePlan(load_rule(str(algorithm)), Path(algorithm).name, settings)


def _compute(plan: Plan) -> xr.Dataset:
    for note in (said := list(plan.notes)):
        log.warning("%s", note)
    device = devices.describe()
    result = plan.finish(sweep(plan, digest(_settings_digest(plan), code_digest(), device)))
    if plan.settings.predict:
        with jax.default_device(devices.host()):
            result = add_predictions(plan, result)
    if diverged := int(result["diverged"].sum()):
        plan.notes.append(f"{diverged} of {result['diverged'].size} runs diverged.")
    for note in plan.notes[len(said) :]:
        log.warning("%s", note)
    result = result.assign_attrs(
        format_version=results.FORMAT_VERSION,
        algorithm=plan.name,
        config=_config(plan),
        versions=json.dumps(versions()),
        device=device,
        notes=json.dumps(plan.notes),
        settings_digest=_settings_digest(plan),
        code_digest=code_digest(),
    )
    return _add_greedy_gq(plan, _add_claims(plan, result))


def _add_claims(plan: Plan, result: xr.Dataset) -> xr.Dataset:
    """Store the exponents under test, so that a verdict needs the result alone."""
    grid = Grid(plan)
    claims = [plan.claims(cell) for cell in grid.cells()]
    for name in claims[0]:
        result[f"claimed_{name}"] = grid.array(np.array([claim[name][0] for claim in claims], float)).isel(
            horizon=0, drop=True
        )
    return result.assign_attrs(log_powers=json.dumps({name: logs for name, (_, logs) in claims[0].items()}))


def _add_greedy_gq(plan: Plan, result: xr.Dataset) -> xr.Dataset:
    """Under --beside, add Greedy-GQ's errors on the same samples, as `gq_NAME`."""
    if not getattr(plan.settings, "beside", None):
        return result
    shared: dict[str, Any] = {item.name: getattr(plan.settings, item.name) for item in fields(Settings)}
    for step in ("alpha", "beta"):
        if max(getattr(plan.settings, f"{step}_decay")) > 0:  # Greedy-GQ's steps do not decay, so it keeps its own
            shared |= {step: None, f"{step}_power": None}
    prepared: dict[str, Any] = {
        "mdp": plan.mdp,
        "features": None,
        "start": None,
        "layout": None,
        "restart": 0,
        "rescale_rewards": False,
        "predict": False,
    }
    other = run("gq", **(shared | prepared))
    logs = json.loads(other.attrs["log_powers"])
    for name in logs:
        result[f"gq_{name}"], result[f"claimed_gq_{name}"] = (
            other[name].where(~other["diverged"]),
            other[f"claimed_{name}"],
        )
    own = json.loads(result.attrs["log_powers"])
    return result.assign_attrs(log_powers=json.dumps(own | {f"gq_{name}": power for name, power in logs.items()}))


def _config(plan: Plan) -> str:
    def plain(value: Any) -> Any:
        return [plain(item) for item in value] if isinstance(value, tuple) else "inf" if value == np.inf else value

    source = plan.settings.mdp
    values = {
        item.name: plain(getattr(plan.settings, item.name)) for item in fields(plan.settings) if item.name != "mdp"
    }
    return json.dumps({"mdp": str(source) if isinstance(source, str | Path) else "in memory"} | values)


def _settings_digest(plan: Plan) -> str:
    return digest(plan.name, _config(plan), plan.code(), *(leaf.tobytes() for leaf in jax.tree.leaves(plan.mdp)))


def _read_config(path: Path, case: str | None, algorithm: str | Rule, *, own_mdp: bool) -> dict[str, Any]:
    if path.suffix != ".nc":
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from error
        return {name.replace("-", "_"): value for name, value in settings.items()}
    result = results.load(path)
    if "case" in result.dims:
        cases = {label: one for label, one in results.split_cases(result).items() if "config" in one.attrs}
        if case not in cases:
            raise InputError(f"{path} is an experiment's result. Pick one of its sweeps with --case: {list(cases)}.")
        result = cases[case]
    made_by = result.attrs["algorithm"]
    if made_by != algorithm and (made_by in ("gq", "ac") or algorithm in ("gq", "ac")):
        raise InputError(f"{path} is a result of {made_by}, so run that algorithm.")
    settings = json.loads(result.attrs["config"])
    if own_mdp and not is_built_in(settings["mdp"]):
        # The stored MDP is the one that ran, so its start, restarts, rescaling and features are already in it.
        settings |= dict.fromkeys(("start", "layout", "restart", "rescale_rewards", "features"))
        settings["mdp"] = stored_mdp(result)
    return settings
