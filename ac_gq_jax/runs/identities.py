"""The identity of a sweep, a prediction or an experiment: from what is asked for, or from a stored result."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from ac_gq_jax.core.cells import Cell, fixed_values
from ac_gq_jax.core.sampler_choice import own_sampler
from ac_gq_jax.core.settings import Values
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.runs.definitions import definition_digest
from ac_gq_jax.store import inputs
from ac_gq_jax.store.files import code_digest
from ac_gq_jax.store.identity import IN_THE_ARRAYS, Identity, stored_digests
from ac_gq_jax.store.mdps import stored_mdps
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.claimed_rates import cell_claims
from ac_gq_jax.sweep.dataset import mdp_coordinates, planned_mdps
from ac_gq_jax.sweep.plan import Plan

AFTERWARDS = frozenset(("predict", "along", "claimed"))  # settings that change no run


def planned_identity(kind: str, plans: Sequence[Plan], read: Iterable[Path]) -> Identity:
    """`plans` are a plan and those beside it, and `read` the files that making them opened."""
    plan, own = plans[0], [one for one in plans if one.code is None or one.cells[0].functions()]
    written = [thing for one in own for thing in (one.rule, *one.cells[0].functions())]
    data = [path for path in read if path.suffix not in (".py", ".pyc")]
    return Identity(
        name=plan.name,
        kind=kind,
        settings=json.loads(json.dumps(plan.config)),
        defaults=frozenset(plan.config) - set(plan.changed),
        afterwards=AFTERWARDS,
        mdps=planned_mdps(plan),
        discounts=_discounts(mdp_coordinates(plan), plan.config),
        own=_rule_digests(own),
        definition=definition_digest(written, sorted(inputs.contents(data).values())) if own else "",
        opaque=any(cell.bound.program.opaque for one in own for cell in one.cells)
        or not all(_on_host(one.cells[0]) for one in own),
        code=code_digest(),
    )


def experiment_identity(attributes: Mapping[str, Any]) -> Identity:
    """A user's experiment file holds their settings. One of ours is code, and so are the files that either reads."""
    file, ours = attributes.get("settings_digest", ""), attributes.get("built_in")
    return Identity(
        name=attributes["experiment"],
        kind="reproduce",
        settings={"profile": attributes["profile"]} | {name[2:]: one for name, one in stored_flags(attributes).items()},
        own={} if ours else {"file": file},
        code=digest(attributes.get("code_digest", ""), file, attributes.get("files_read", "{}")),
    )


def stored_flags(attributes: Mapping[str, Any]) -> Values:
    """Return the flags that changed an experiment. Before format version 3 there was one, under its own name."""
    if "flags" in attributes:
        return json.loads(attributes["flags"])
    return {"--dtype": attributes["dtype"]} if attributes.get("dtype") else {}


def stored_identity(result: xr.Dataset) -> Identity:
    if "experiment" in result.attrs:
        return experiment_identity(result.attrs)
    settings = json.loads(result.attrs.get("config", "{}")) | _extent(result)
    return Identity(
        name=result.attrs.get("algorithm", "unnamed"),
        kind="run" if "seed" in result.dims else "predict",
        settings=settings,
        mdps=stored_mdps(result),
        discounts=_discounts(result.coords, settings),
        **stored_digests(result),
    )


def require_same_in_every_process(identity: Identity) -> None:
    """Refuse to mix the runs of processes that were given different work. Their CPUs may round differently."""
    if jax.process_count() == 1:
        return
    same_definition = devices.all_hold(identity.definition) and bool(identity.definition)
    same = {
        "settings": devices.all_hold(json.dumps([identity.name, identity.settings], sort_keys=True)),
        "MDPs": devices.all_hold(identity.mdps_digest(np.float32)),
        "versions of ac-gq-jax or its libraries": devices.all_hold(identity.code),
        "rules": devices.all_hold(json.dumps(identity.own)) or same_definition,
    }
    for what in same:
        if not same[what]:
            raise InputError(f"The processes have different {what}. Give each the same command, files and packages.")


def _extent(result: xr.Dataset) -> Values:
    """Return the horizons and seeds that a result holds. A user may have cut it, or joined others to it."""
    extent: Values = {"horizons": np.ravel(result.coords.get("horizon", [])).astype(int).tolist()}
    if "seed" in result.dims:
        seeds = result.sizes["seed"]
        extent["seeds"] = seeds if np.array_equal(result["seed"], range(seeds)) else math.inf  # no run gives those
    return extent


def _discounts(coordinates: Mapping, settings: Mapping) -> list[float]:
    """The settings hold γ, unless it differs between MDPs that bring their own."""
    varies = settings.get("gamma") is None and "gamma" in coordinates
    return coordinates["gamma"].values.reshape(-1).tolist() if varies else []


def _rule_digests(plans: Sequence[Plan]) -> dict[str, str]:
    """Each horizon has a digest of its own, so that more can be added."""
    by_horizon: dict[str, list[str]] = defaultdict(list)
    for plan in plans:
        apart = {"seeds", "beside", "device", *IN_THE_ARRAYS, *AFTERWARDS}
        names = [option.dimension or name for name, option in plan.options.items() if name not in apart]
        names += [name for name in fixed_values(plan.rule) if not callable(plan.cells[0].given[name])]
        twin = [] if plan.judged else [plan.name]  # which holds its prefix
        first = {id(cell.bound): cell for cell in plan.cells}
        computed = {key: _computed(cell) for key, cell in first.items()}
        for cell in plan.cells:
            settings, claims = {name: cell.settings[name] for name in names}, cell_claims(cell)
            by_horizon[str(cell.settings["horizon"])] += [computed[id(cell.bound)], repr(settings), repr(claims), *twin]
    return {horizon: digest(*parts) for horizon, parts in by_horizon.items()}


def _computed(cell: Cell) -> str:
    """Return a name for a rule's traces, for the tables that they read, and for what it does on the host after."""
    bound = cell.bound
    sampler = own_sampler(bound, cell.settings["sampling"]) if bound.rule.sampler else None
    return bound.program.code + fingerprint((bound.shared.solved, sampler)) + _on_host(cell)


def _on_host(cell: Cell) -> str:
    """Return a name for the parts of a rule that are never traced, or no text if they cannot be described."""
    rule = cell.bound.rule
    stored = {name: one and (one.dims, one.reduce) for name, one in cell.bound.diagnostics().items()}
    return definition_digest(stored, rule.review, rule.axes, rule.caveats)
