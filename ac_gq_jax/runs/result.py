"""From a plan to its whole result: the runs, what is derived from them, and what a verdict needs."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from ac_gq_jax.core.index_check import check_indices
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.store.checkpoints import Checkpoints
from ac_gq_jax.store.files import versions
from ac_gq_jax.store.identity import Identity
from ac_gq_jax.store.results import FORMAT_VERSION
from ac_gq_jax.sweep import devices
from ac_gq_jax.sweep.claimed_rates import claimed_rates, unheeded_steps
from ac_gq_jax.sweep.dataset import Sweep, check_distinct, check_size, mdp_coordinates, mdp_variables, record_axes
from ac_gq_jax.sweep.jobs import error_names
from ac_gq_jax.sweep.paired_runs import twins_of
from ac_gq_jax.sweep.plan import Plan
from ac_gq_jax.sweep.progress import say
from ac_gq_jax.verdicts.judge import HELD_UP, check_axis, is_bending


class Computation:
    """A plan, and those beside it by their variables' prefix, once every check has passed. It needs `on_host`."""

    def __init__(self, plan: Plan, beside: dict[str, Plan], identity: Identity, earlier: xr.Dataset | None) -> None:
        self.identity = identity
        theirs = json.loads(earlier.attrs["judging"])["beside"] if earlier else []
        self.plan, self.sweep = plan, Sweep(plan, earlier and earlier.drop_vars(theirs))
        self.claims = claimed_rates(plan, self.sweep.errors)
        self.beside, self.others = {}, []
        twins = twins_of(plan)
        for prefix, other in (beside | twins).items():
            own = {name: name.removeprefix(prefix) for name in theirs if name.startswith(prefix)}
            sweep = Sweep(other, earlier and earlier[list(own)].rename(own))
            claims = {} if prefix in twins else claimed_rates(other, sweep.errors)
            self.beside[prefix] = sweep, claims
            self.others += [prefix + name for name in dict.fromkeys([*sweep.errors, *claims])]
        for checked in (plan, *beside.values()):
            check_indices(checked.cells)
        check_distinct([*self.sweep.dims, *self.others])
        self.coords = {name: one for name, one in mdp_coordinates(plan).items() if name not in self.sweep.dims}
        if along := plan.general["along"]:
            check_axis(along, plan.grid.coords | self.coords)

    def compute(self) -> xr.Dataset:
        plan, device = self.plan, devices.describe()
        say(plan.notes)
        done = self.sweep.earlier and (self.sweep.earlier.sizes["seed"], self.sweep.earlier["horizon"].values.tolist())
        whole, asked = self.identity.digest(), self.identity.settings_digest()

        def run(sweep: Sweep, prefix: str) -> xr.Dataset:
            name = digest(whole, device, repr(done), prefix)
            return sweep.run(Checkpoints(name, asked, kept=not self.identity.opaque))

        result = run(self.sweep, "").assign(record_axes(plan))
        notes = unheeded_steps(plan) + _held_up(plan, result)
        if plan.general["predict"]:
            from ac_gq_jax.prediction.cells import (
                predict_ahead,
                predict_cells,  # only here: it is slow to import
            )

            predicted, more = predict_cells(plan, result)
            result, notes = result.assign(predicted).assign_attrs(predicted.attrs), notes + more
        if diverged := int(result["diverged"].sum()):
            notes.append(f"{diverged} of {result['diverged'].size} runs diverged.")
        if "policy_failed" in result and (failed := int((result["policy_failed"] & ~result["diverged"]).sum())):
            notes.append(
                f"In {failed} runs the rule's policy returned NaN or negative numbers, so their samples are wrong."
            )

        claims = dict(self.claims)
        for prefix, (sweep, theirs) in self.beside.items():
            other, notes = run(sweep, prefix), notes + sweep.plan.notes
            for name in dict.fromkeys([*sweep.errors, *theirs]):
                result[prefix + name] = other[name].where(other.get("diverged", 0) == 0)
            claims |= {prefix + name: claim for name, claim in theirs.items()}
        result = result.assign(_stored(claims) | mdp_variables(plan)).assign_coords(self.coords)
        if finish := plan.rule._hooks.finish:
            result, more = finish(result, _by_cell(plan))
            notes += more
        result = _stamped(plan, result, claims, notes, self.others)
        result = result.assign_attrs(self.identity.attributes(), device=device)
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


def _stamped(plan: Plan, result: xr.Dataset, claims: dict, notes: list[str], beside: list[str]) -> xr.Dataset:
    """Say the notes, and add what a verdict needs and where the result came from."""
    say(notes)
    hooks = plan.rule._hooks
    judging = {"axes": hooks.axes, "caveats": hooks.caveats, "beside": beside}
    return result.assign_attrs(
        format_version=FORMAT_VERSION,
        algorithm=plan.name,
        config=json.dumps(plan.config),
        versions=json.dumps(versions()),
        notes=json.dumps(plan.notes + notes),
        log_powers=json.dumps({name: logs for name, (_, logs) in claims.items()}),
        judging=json.dumps(judging | {name: plan.general[name] for name in ("along", "claimed")}),
    )


def _by_cell(plan: Plan) -> Callable[[Callable], xr.DataArray]:
    return lambda function: plan.grid.array([function(cell.task(), cell.settings) for cell in plan.cells])


def _held_up(plan: Plan, result: xr.Dataset) -> list[str]:
    shares = result["projected_share"].mean("seed")
    if (share := float(shares.max())) <= HELD_UP:
        return []
    advice = "Try --radius inf."
    if own := plan.rule._hooks.radius_advice:
        held = np.flatnonzero(shares.values.reshape(-1) > HELD_UP)
        index = max(held, key=lambda index: plan.cells[index].settings["radius"])
        place: Any = dict(zip(shares.dims, np.unravel_index(index, shares.shape), strict=True))
        advice = own(result.isel(place), plan.cells[index].task(), plan.cells[index].settings)
    return [f"The projection acts on up to {share:.0%} of the updates. {advice}".strip()]
