"""The plans of other runs on the same MDPs and seeds: another rule's, under `--beside`, or a rule's own twins."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ac_gq_jax.core.cells import Cell, bind_cells, first_default, fixed_values, settings_of
from ac_gq_jax.core.general_settings import CHAIN, MDP
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.settings import Setting, Values, flag, parse_settings
from ac_gq_jax.core.validation import call, check_among, check_name
from ac_gq_jax.errors import InputError
from ac_gq_jax.sweep.grid import Grid
from ac_gq_jax.sweep.plan import Plan

PAIRED_BY = (*MDP, *CHAIN, "episodic", "horizon", "seed", "seeds", "records", "judge")  # a twin cannot change these


def plan_beside(plan: Plan, rule: Rule, name: str, code: str | None) -> Plan:
    """Return a plan with only those of the first one's dimensions that change something for this rule."""
    options = settings_of(rule)
    try:
        options["sampling"].parse(plan.general["sampling"])
    except ValueError as error:
        raise InputError(f"For --beside {name}, {flag('sampling')} {error}.") from None
    shared = _shared_settings(plan, options)
    defaults = fixed_values(rule) | {one.dimension or key: first_default(one) for key, one in options.items()}
    settings = [defaults | _taken(cell, shared) for cell in plan.cells]
    first: dict[tuple, int] = {}
    keys = [(cell.model, repr(one)) for cell, one in zip(plan.cells, settings, strict=True)]
    which = plan.grid.varying([first.setdefault(key, index) for index, key in enumerate(keys)], keep=["horizon"])
    chosen = which.values.reshape(-1)
    on_policy = bool(fixed_values(rule).get("on_policy"))
    models = {model: model.for_rule(on_policy) for model in {cell.model for cell in plan.cells}}
    cells = bind_cells(rule, code, [settings[i] for i in chosen], [models[plan.cells[i].model] for i in chosen])
    grid = Grid({str(dim): plan.grid.listed[str(dim)] for dim in which.dims}, ["horizon"])
    notes = []
    if any(one.policy or one.sampler for one in (rule, plan.rule)):
        notes.append(f"A rule that chooses its actions has samples of its own, so {name} shares only the MDP.")
    return replace(plan, rule=rule, name=name, code=code, options=options, grid=grid, cells=cells, notes=notes)


def plan_twins(plan: Plan) -> dict[str, Plan]:
    """Return the runs of its own that a rule asks to be paired with. Their errors get no verdicts."""
    if not plan.rule.twins:
        return {}
    asked = [call("twins", plan.rule.twins, cell.settings) for cell in plan.cells]
    if not all(isinstance(one, Mapping) and all(isinstance(each, Mapping) for each in one.values()) for one in asked):
        raise InputError("The rule's twins must return changed settings by prefix, as in {'slow_': {'alpha': 0.1}}.")
    if any(one.keys() != asked[0].keys() for one in asked):
        raise InputError("The rule's twins must have the same prefixes in every cell of a sweep.")
    plans = {}
    for prefix in asked[0]:
        check_name("twin", prefix)
        for one in asked:
            check_among("twin", one[prefix], [name for name in plan.cells[0].given if name not in PAIRED_BY])
        given = [cell.given | _parsed(plan, cell, one[prefix]) for cell, one in zip(plan.cells, asked, strict=True)]
        cells = bind_cells(plan.rule, plan.code, given, [cell.model for cell in plan.cells])
        plans[prefix] = replace(plan, name=f"{plan.name}, {prefix}", cells=cells, notes=[], judged=False)
    return plans


def _parsed(plan: Plan, cell: Cell, changes: Values) -> Values:
    """Return a twin's changes, checked as flags are. A fixed setting takes any value."""
    names = {one.dimension or name: name for name, one in plan.options.items()}

    def as_given(value: Any, key: str) -> Any:
        return (value,) if plan.options[names[key]].dimension else value

    now = {name: replace(plan.options[name], default=as_given(cell.settings[key], key)) for key, name in names.items()}
    try:
        values = parse_settings(now, {names[key]: value for key, value in changes.items() if key in names})
    except InputError as error:
        raise InputError(f"In the rule's twins, {error}") from None
    parsed = {key: values[names[key]] for key in changes if key in names}
    for key, value in parsed.items():
        if plan.options[names[key]].dimension:
            if len(value) > 1:
                raise InputError(f"In the rule's twins, {key} takes one value, and not a list.")
            parsed[key] = value[0]
    return dict(changes) | parsed


def _shared_settings(plan: Plan, options: dict[str, Setting]) -> list[str]:
    """Return the general settings, and any other that was given, and whose values this rule takes too."""
    values, shared = {name: one.default for name, one in options.items()}, []
    for name, one in options.items():
        if (first := plan.options.get(name)) is None or (first.dimension or name) != (one.dimension or name):
            continue
        given: Any = tuple(dict.fromkeys(cell.settings[first.dimension or name] for cell in plan.cells))
        if (one.general and first.general) or (name in plan.changed and _takes(one, given, values)):
            values[name] = given if one.dimension else given[0]
            shared.append(one.dimension or name)
    return shared


def _takes(setting: Setting, given: tuple, others: Values) -> bool:
    try:
        for value in given:
            setting.parse(value)
    except ValueError:
        return False
    return setting.refusal(others) is None


def _taken(cell: Cell, shared: list[str]) -> Values:
    """A rule whose steps cannot decay keeps its own in place of those that do."""
    kept = [step for step in ("alpha", "beta") if cell.settings[f"{step}_decay"] and f"{step}_decay" not in shared]
    return {name: cell.settings[name] for name in shared if name.removesuffix("_power") not in kept}
