"""The plans of other runs on the same MDPs and samples: another rule's, under `--beside`, or a rule's own twins."""

from dataclasses import replace

from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.settings import Option, Values, flag
from ac_gq_jax.errors import InputError
from ac_gq_jax.sweep.grid import Grid
from ac_gq_jax.sweep.plan import Cell, Plan, bind_cells, options_of


def plan_beside(plan: Plan, rule: Rule, name: str, code: str | None) -> Plan:
    """Return a plan with only those of the first one's dimensions that change something for this rule."""
    options = options_of(rule)
    try:
        options["sampling"].parse(plan.general["sampling"])
    except ValueError as error:
        raise InputError(f"For --beside {name}, {flag('sampling')} {error}.") from None
    if plan.general["episodic"] and "episodic" not in options:
        raise InputError(f"--beside {name} does not take --episodic.")
    shared = [option.dimension or key for key, option in options.items() if _shares(plan, rule, key, option)]
    defaults = {one.dimension or key: _first(one) for key, one in options.items()}
    settings = [defaults | _taken(cell, shared) for cell in plan.cells]
    first: dict[tuple, int] = {}
    keys = [(cell.model, repr(one)) for cell, one in zip(plan.cells, settings, strict=True)]
    which = plan.grid.varying([first.setdefault(key, index) for index, key in enumerate(keys)], keep=["horizon"])
    chosen = which.values.reshape(-1)
    cells = bind_cells(rule, code, [settings[i] for i in chosen], [plan.cells[i].model for i in chosen])
    grid = Grid({str(dim): plan.grid.listed[str(dim)] for dim in which.dims}, ["horizon"])
    apart = any(one.policy or one._hooks.sampler for one in (rule, plan.rule))
    notes = [f"A rule that chooses its actions has samples of its own, so {name} shares only the MDP."] * bool(apart)
    return replace(plan, rule=rule, name=name, code=code, options=options, grid=grid, cells=cells, notes=notes)


def twins_of(plan: Plan) -> dict[str, Plan]:
    """Return the runs of its own that a rule asks to be paired with."""
    twins, models, plans = plan.rule._hooks.twins, [cell.model for cell in plan.cells], {}
    for prefix, changes in (twins(plan.cells[0].settings) if twins else {}).items():
        cells = bind_cells(plan.rule, plan.code, [cell.settings | changes for cell in plan.cells], models)
        plans[prefix] = replace(plan, cells=cells, notes=[])
    return plans


def _shares(plan: Plan, rule: Rule, name: str, option: Option) -> bool:
    """A rule's own setting is shared if it was given, and both rules describe it in the same words."""
    if name in rule.settings or name in plan.rule.settings:
        return name in plan.changed and plan.options[name].help == option.help
    return name in plan.options


def _first(option: Option) -> object:
    return option.default[0] if option.dimension and isinstance(option.default, tuple) else option.default


def _taken(cell: Cell, shared: list[str]) -> Values:
    """A rule whose steps cannot decay keeps its own in place of those that do."""
    kept = [step for step in ("alpha", "beta") if cell.settings.get(f"{step}_decay") and f"{step}_decay" not in shared]
    return {name: cell.settings[name] for name in shared if name.removesuffix("_power") not in kept}
