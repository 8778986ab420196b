"""`run` and `predict`: settings in, dataset out."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from ac_gq_jax.algorithms import find_rule
from ac_gq_jax.core.general_settings import PREDICT
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.settings import Setting, flag
from ac_gq_jax.errors import InputError, as_typed
from ac_gq_jax.jax_tools.callbacks import failures_reported
from ac_gq_jax.jax_tools.runtime import make_room_for_programs, on_host
from ac_gq_jax.runs.configs import read_config
from ac_gq_jax.runs.identities import planned_identity, require_same_in_every_process, stored_identity
from ac_gq_jax.runs.overrides import overrides
from ac_gq_jax.runs.result import checked_parts, compute, prediction_of
from ac_gq_jax.store import inputs, results
from ac_gq_jax.store.checkpoints import checkpointing, interruptible
from ac_gq_jax.store.files import check_writable
from ac_gq_jax.store.identity import Identity, Standing, standing
from ac_gq_jax.store.locks import locked
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.paired_runs import plan_beside, plan_twins
from ac_gq_jax.sweep.plan import Plan, make_plan, settings_in_effect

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
        algorithm: a built-in rule's name, a `Rule`, or "FILE.py:NAME".
        config: a TOML file of settings, or a stored result to run again. `settings` override it.
        case: which sweep to run again, if `config` is an experiment's result.
        out: a `.nc` file for the result. An interrupted call then goes on from a checkpoint, and a call with more
            seeds or horizons computes only those.
        force: run even if `out` holds a finished result, and overwrite it.
        settings: the flags of `ac-gq run`, with underscores. `mdp` may also be an MDP, arrays or an environment.

    >>> run("gq", horizons=[100, 400], seeds=3)["grad_norm_sq"].sizes["horizon"]
    2
    """
    devices.start()
    make_room_for_programs()
    with on_host(), failures_reported():
        with inputs.noting(read := set[Path]()):
            plan = plan_of(algorithm, config, case, settings)
            paired = _plans_beside(plan) | plan_twins(plan)
        identity = planned_identity("run", [plan, *paired.values()], read)
        require_same_in_every_process(identity)
        if out is None:
            return compute(checked_parts(plan, paired, None), identity)
        path = result_path(out)
        with interruptible(), devices.on_writer(locked(path)):
            earlier, whole = _done_already(path, identity, force=force)
            if earlier is not None and whole:
                log.warning(as_typed("%s already holds this result. Pass --force to run it again."), path)
                return earlier
            parts = checked_parts(plan, paired, earlier)
            if earlier is not None:
                log.warning("Adding to %s. Its runs are kept.", path)
            with checkpointing(path, writes=devices.is_writer(), force=force):
                result = compute(parts, identity)
                if devices.is_writer():
                    results.save(result, path)
        return result


def predict(
    algorithm: str | Rule,
    *,
    config: str | Path | None = None,
    case: str | None = None,
    out: str | Path | None = None,
    force: bool = False,
    **settings: Any,
) -> xr.Dataset:
    """Return the errors that `run` would measure, as `predicted_NAME`, for horizons up to T = 10¹⁵.

    The attribute `prediction` is `exact` for an affine rule with a constant step. Otherwise it is `small-step`, an
    approximation that short sampled runs have confirmed. Where neither applies there is no number, and the attribute
    `notes` says why.

    >>> predict("td", sampling="iid", horizons=1e12).attrs["prediction"]
    'exact'
    """
    devices.start()
    with on_host(), failures_reported():
        with inputs.noting(read := set[Path]()):
            plan = plan_of(algorithm, config, case, settings, **PREDICT)
        if plan.general["beside"]:
            raise InputError("--beside shares samples, and `predict` draws none. Predict each rule by itself.")
        identity = planned_identity("predict", [plan], read)
        if out is None:
            return prediction_of(plan, identity)
        with locked(path := result_path(out)):
            if (earlier := results.finished(path, force=force)) is not None:
                standing(stored_identity(earlier), identity, path)  # if it is not refused, it is quick to make again
            results.save(result := prediction_of(plan, identity), path)
        return result


def _done_already(path: Path, identity: Identity, *, force: bool) -> tuple[xr.Dataset | None, bool]:
    """Return the result at `path` if its runs are among those asked for, and whether it is all that is asked for."""
    earlier = results.finished(path, force=force)
    stored = None if earlier is None else stored_identity(earlier)
    if not devices.all_hold(stored.digest() if stored else ""):
        raise InputError("The processes see different results. Give each the same --force, and --out on a shared disk.")
    if stored is None:
        return None, False
    if (found := standing(stored, identity, path)) is Standing.OUTDATED:
        log.warning("%s was made by another version of the code, so it is run again.", path)
        return None, False
    return earlier, found is Standing.WHOLE


def result_path(out: str | Path) -> Path:
    """Return where a result goes, once it is known that it can."""
    if (path := Path(out)).suffix != ".nc":
        raise InputError(f"--out must end in .nc, and is {str(path)!r}.")
    check_writable(path)
    return path


def plan_of(
    algorithm: str | Rule,
    config: str | Path | None,
    case: str | None,
    settings: Mapping[str, Any],
    **replaced: Setting,
) -> Plan:
    """Return the plan that a call asks for, after any flags of `reproduce`. It needs `on_host`."""
    rule, name, code = find_rule(algorithm)
    if config is None and case is not None:
        raise InputError("--case picks a sweep from the result named by --config, and there is none.")
    given = settings if config is None else read_config(Path(config), case, name, dict(settings))
    given = dict({flag(key): (key, value) for key, value in given.items()}.values())  # the last spelling counts
    if (flags := overrides.get()) is None:
        return make_plan(rule, name, code, given, **replaced)
    plan = make_plan(rule, name, code, flags.applied(rule, name, given, **replaced), **replaced)
    flags.sweeps.append(settings_in_effect(plan))
    return plan


def _plans_beside(plan: Plan) -> dict[str, Plan]:
    plans: dict[str, Plan] = {}
    for other in plan.general["beside"] or ():
        rule, name, code = find_rule(other)
        stem = name.rpartition(":")[2].replace("-", "_")
        prefix = next(one for n in range(len(plans) + 1) if (one := f"{stem}{n + 1 if n else ''}_") not in plans)
        plans[prefix] = plan_beside(plan, rule, name, code)
    return plans
