"""The exponents that a rule claims, by cell. They are stored, so that a verdict needs the result alone."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ac_gq_jax.core.cells import Cell
from ac_gq_jax.core.settings import Values, flag
from ac_gq_jax.core.validation import call, check_among
from ac_gq_jax.errors import InputError
from ac_gq_jax.sweep.plan import Plan


def cell_claims(cell: Cell) -> tuple[float | dict[str, float], float]:
    """Return the exponent of T that the rule claims, for every error or by name, and the power of log T."""
    if cell.bound.program.steppers:  # a claim is made for plain steps
        return math.nan, 0.0
    settings = _without_horizon(cell)
    rate, log_power = (
        call(role, claim, settings) if callable(claim := getattr(cell.bound.rule, role)) else claim
        for role in ("rate", "log_power")
    )
    by_name = isinstance(rate, Mapping)
    exponents = {name: _exponent("rate", one) for name, one in rate.items()} if by_name else _exponent("rate", rate)
    return exponents, _exponent("log_power", log_power or 0)


def _without_horizon(cell: Cell) -> Values:
    return cell.model.facts() | {name: value for name, value in cell.settings.items() if name != "horizon"}


def claims_by_axis(plan: Plan) -> dict[str, dict[str, tuple[float | None, float]]]:
    """Return the (exponent, log power) of each variable along the rule's other axes, where every cell claims it."""

    def of_cell(claims: Any, cell: Cell) -> Mapping[str, Any]:
        found = call("axes", claims, _without_horizon(cell)) if callable(claims) else claims
        return dict.fromkeys(found) if cell.bound.program.steppers else found

    by_axis = {}
    for axis, claims in (plan.rule.axes or {}).items():
        first, *others = (of_cell(claims, cell) for cell in plan.cells)
        agreed = {name: one if all(other.get(name) == one for other in others) else None for name, one in first.items()}
        by_axis[axis] = {name: one or (None, 0.0) for name, one in agreed.items()}
    return by_axis


def claimed_rates(plan: Plan, errors: list[str]) -> dict[str, tuple[xr.DataArray, float]]:
    """Return each judged variable's exponents of T, which are NaN where there is none, and the power of log T."""
    rule, rates, logs = plan.rule, [], []
    for cell in plan.cells:
        rate, log_power = cell_claims(cell)
        rates.append(rate if isinstance(rate, dict) else dict.fromkeys(errors, rate))
        logs.append(log_power)
        check_among("rate", rates[-1], errors)
    order = dict.fromkeys([*rates[0], *errors] if callable(rule.rate) else errors)
    prefix = "final_" if plan.general["judge"] == "last" else ""
    exponents = {name: np.array([rate.get(name, math.nan) for rate in rates]) for name in order}
    return {
        prefix + name: (plan.grid.array(values).isel(horizon=0, drop=True), max(logs))
        for name, values in exponents.items()
    }


def unheeded_steps(plan: Plan) -> list[str]:
    """Return a note if the steps are not those for which the rule's claim was made."""
    if plan.cells[0].bound.program.steppers:
        return _other_steps(plan)
    changed = [flag(name) for name in plan.changed if name.endswith(("_power", "_decay")) and name in plan.general]
    fixed = plan.rule.rate is not None and not callable(plan.rule.rate) and plan.general["claimed"] is None
    remedy = "Make `rate` a function of the settings, or pass --claimed."
    return [f"The rule's rate takes no account of {', '.join(changed)}. {remedy}"] if changed and fixed else []


def _other_steps(plan: Plan) -> list[str]:
    bound, notes = plan.cells[0].bound, []
    if plan.rule.rate is not None and plan.general["claimed"] is None:
        notes.append("The rule's claim is for plain steps, so these get no verdict. Pass --claimed for one.")
    for step, one in bound.optimizers.items():
        if not one.reads_step(bound.timescale(step, bound.param_shapes(plan.cells[0].numbers)))[1]:
            notes.append(f"The optimiser does not use the step that it is given, so {flag(step)} plays no part.")
    return notes


def _exponent(role: str, given: Any) -> float:
    if given is None:
        return math.nan
    number = given.item() if getattr(given, "shape", None) == () else given
    if not isinstance(number, numbers.Real) or isinstance(number, bool) or not math.isfinite(number):
        raise InputError(f"The rule's {role} must be a real number, such as -0.5, and is {given!r}.")
    return float(number)
