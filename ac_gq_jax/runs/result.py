"""From a plan to its whole result: the runs, what is derived from them, and what a verdict needs."""

import json
from typing import NamedTuple

import xarray as xr

from ac_gq_jax.core.cells import error_names
from ac_gq_jax.core.general_settings import HELD_UP
from ac_gq_jax.core.index_check import check_indices
from ac_gq_jax.errors import as_typed, explain
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.store.files import versions
from ac_gq_jax.store.identity import Identity
from ac_gq_jax.store.results import FORMAT_VERSION
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.claimed_rates import claimed_rates, claims_by_axis, unheeded_steps
from ac_gq_jax.sweep.dataset import (
    Sweep,
    check_distinct,
    check_size,
    checked_sweep,
    mdp_coordinates,
    mdp_variables,
    record_axes,
    run_sweep,
)
from ac_gq_jax.sweep.late_residuals import late_residual
from ac_gq_jax.sweep.placement import choose_platform
from ac_gq_jax.sweep.plan import Plan, step_sizes, tasks_by_cell
from ac_gq_jax.sweep.progress import say
from ac_gq_jax.sweep.record_schedule import LATE
from ac_gq_jax.verdicts.judge import check_axis, is_bending


class Part(NamedTuple):
    """One sweep of a result, with the exponents and the log power that are claimed for each of its errors."""

    sweep: Sweep
    claims: dict[str, tuple[xr.DataArray, float]]

    def variables(self, prefix: str) -> dict[str, str]:
        """Return what a result keeps of a paired sweep: the sweep's own name for each variable, by its name there."""
        halves = self.sweep.errors if self.sweep.plan.judged else []
        kept = {prefix + name: name for name in (*self.sweep.errors, *self.claims)}
        kept |= {LATE + prefix + name: LATE + name for name in halves}
        residuals = [name for name in halves if late_residual(name) in self.sweep.dims]
        return kept | {late_residual(prefix + name): late_residual(name) for name in residuals}


def checked_parts(plan: Plan, paired: dict[str, Plan], earlier: xr.Dataset | None) -> dict[str, Part]:
    """Return the plan's part, under no prefix, and those of the runs paired with it. Every refusal comes here."""
    theirs = json.loads(earlier.attrs["judging"])["beside"] if earlier else []
    parts = {"": _part(plan, earlier and earlier.drop_vars(theirs))}
    for prefix, other in paired.items():
        own = {name: name.replace(prefix, "", 1) for name in theirs if name.startswith((prefix, LATE + prefix))}
        parts[prefix] = _part(other, earlier and earlier[list(own)].rename(own))
    for checked in (plan, *paired.values()):
        check_indices(checked.cells)
    check_distinct([*parts[""].sweep.dims, *_paired_variables(parts)])
    if along := plan.general["along"]:
        check_axis(along, plan.grid.coords | _coordinates(parts[""].sweep))
    return parts


def compute(parts: dict[str, Part], identity: Identity) -> xr.Dataset:
    """Return the whole result. It needs `on_host`."""
    (sweep, claims), plan = parts[""], parts[""].sweep.plan
    platform = choose_platform([part.sweep.jobs for part in parts.values()], plan.general["device"])
    device = devices.describe(platform)
    say(plan.notes)
    done = sweep.earlier and (sweep.earlier.sizes["seed"], sweep.earlier["horizon"].values.tolist())
    whole, asked = identity.digest(), identity.settings_digest()

    def run(prefix: str) -> xr.Dataset:
        checkpoints = Checkpoints(digest(whole, device, repr(done), prefix), asked, kept=not identity.opaque)
        return run_sweep(parts[prefix].sweep, platform, checkpoints)

    result = run("").assign(record_axes(plan))
    notes = unheeded_steps(plan)
    if plan.general["predict"]:
        from ac_gq_jax.prediction.cells import predict_ahead, predict_cells  # only here: it is slow to import

        predicted, more = predict_cells(plan, result)
        result, notes = result.assign(predicted).assign_attrs(predicted.attrs), notes + more
    for prefix in filter(None, parts):
        other, part = run(prefix), parts[prefix]
        finite = other["diverged"] == 0
        result = result.assign({name: other[own].where(finite) for name, own in part.variables(prefix).items()})
        claims = claims | {prefix + name: claim for name, claim in part.claims.items()}
        notes += part.sweep.plan.notes
    result = result.assign(_stored(claims) | mdp_variables(plan)).assign_coords(_coordinates(sweep))
    result = _stamped(plan, result, claims, notes + _failures(result), _paired_variables(parts))
    used = [*(sweep.earlier.attrs["device"].split(", ") if sweep.earlier else ()), device]
    result = result.assign_attrs(identity.attributes(), device=", ".join(dict.fromkeys(used)))
    if "prediction" in result.attrs and is_bending(result):
        ahead = predict_ahead(plan)
        result = result.assign({name: (one.dims, one.values) for name, one in ahead.items()})
        result = result.assign_coords(ahead=ahead["ahead"].values) if ahead else result
    return result


def prediction_of(plan: Plan, identity: Identity) -> xr.Dataset:
    """Return a plan's predictions as a result of their own."""
    from ac_gq_jax.prediction.cells import predict_cells

    check_size(plan)
    check_indices(plan.cells)
    say(plan.notes)
    predicted, notes = predict_cells(plan)
    result = xr.Dataset(coords=plan.grid.coords).assign(predicted).assign_attrs(predicted.attrs)
    claims = claimed_rates(plan, error_names(plan.cells[0]))
    result = result.assign(_stored(claims) | mdp_variables(plan)).assign_coords(mdp_coordinates(plan))
    return _stamped(plan, result, claims, notes, []).assign_attrs(identity.attributes())


def _stored(claims: dict) -> dict[str, xr.DataArray]:
    return {f"claimed_{name}": exponents for name, (exponents, _) in claims.items()}


def _part(plan: Plan, earlier: xr.Dataset | None) -> Part:
    sweep = checked_sweep(plan, earlier)
    return Part(sweep, claimed_rates(plan, sweep.errors) if plan.judged else {})


def _paired_variables(parts: dict[str, Part]) -> list[str]:
    return [name for prefix, part in parts.items() if prefix for name in part.variables(prefix)]


def _coordinates(sweep: Sweep) -> dict[str, xr.DataArray]:
    return {name: one for name, one in mdp_coordinates(sweep.plan).items() if name not in sweep.dims}


def _failures(result: xr.Dataset) -> list[str]:
    notes = []
    if diverged := int(result["diverged"].sum()):
        notes.append(f"{diverged} of {result['diverged'].size} runs diverged.")
    if "policy_failed" in result and (failed := int((result["policy_failed"] & ~result["diverged"]).sum())):
        notes.append(
            f"In {failed} runs the rule's policy returned NaN or negative numbers, so their samples are wrong."
        )
    if (share := float(result["projected_share"].mean("seed").max())) > HELD_UP:
        notes.append(f"The projection acts on up to {share:.0%} of the updates. It acts less at a larger --radius.")
    return notes


def _stamped(plan: Plan, result: xr.Dataset, claims: dict, notes: list[str], paired: list[str]) -> xr.Dataset:
    """Let the rule review the result, say the notes, and add what a verdict needs and where the result came from."""
    rule, attributes = plan.rule, result.attrs
    if rule.review:
        result, more = _reviewed(plan, result)
        notes = notes + more
    say(notes)
    judging = {"axes": claims_by_axis(plan), "caveats": rule.caveats, "beside": paired}
    return result.assign_attrs(
        attributes,
        format_version=FORMAT_VERSION,
        algorithm=plan.name,
        config=json.dumps(plan.config),
        versions=json.dumps(versions()),
        notes=json.dumps(list(map(as_typed, plan.notes + notes))),
        step_sizes=step_sizes(plan),
        log_powers=json.dumps({name: logs for name, (_, logs) in claims.items()}),
        judging=json.dumps(judging | {name: plan.general[name] for name in ("along", "claimed")}),
    )


def _reviewed(plan: Plan, result: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """The runs are done, so a review that fails costs only itself."""
    assert plan.rule.review is not None
    try:
        reviewed, notes = plan.rule.review(result.copy(), tasks_by_cell(plan))
        if isinstance(notes, str) or not set(result) <= set(reviewed.data_vars):
            raise ValueError("it must return the whole result, and a list of notes")
        return reviewed, list(map(str, notes))
    except Exception as error:
        return result, [f"The rule's review failed, so the result lacks what it adds: {explain(error)}"]
