"""One sweep of one rule: its cells on their grid, and the settings that its result records."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ac_gq_jax.core.cells import (
    Cell,
    bind_cells,
    fixed_values,
    listed_values,
    make_cells,
    read_settings,
    settings_of,
    unused_settings,
)
from ac_gq_jax.core.general_settings import FeatureArray
from ac_gq_jax.core.models import label
from ac_gq_jax.core.parsers import IN_MEMORY, Function
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.core.step_formulas import STEPS, step_formula
from ac_gq_jax.core.steppers import Stepper
from ac_gq_jax.core.validation import check_among
from ac_gq_jax.sweep.grid import Grid


@dataclass(frozen=True, eq=False)
class Plan:
    """One sweep of one rule.

    Attributes:
        code: what stands for a rule of this package, or None for any other.
        general: the values of the settings that every rule takes.
        config: every setting, as a result records it.
        changed: the names of those that are not at their defaults.
        unused: the names of those that play no part.
        judged: whether its errors get verdicts.
    """

    rule: Rule
    name: str
    code: str | None
    options: dict[str, Setting]
    general: Values
    config: Values
    changed: tuple[str, ...]
    unused: set[str]
    grid: Grid
    cells: list[Cell]
    notes: list[str]
    judged: bool = True


def make_plan(rule: Rule, name: str, code: str | None, given: Mapping[str, Any], **replaced: Setting) -> Plan:
    """Check the settings, prepare each MDP and bind the rule. It needs `on_host`."""
    options = settings_of(rule, **replaced)
    values = read_settings(rule, options, given)
    general = fixed_values(rule) | {key: values[key] for key, one in options.items() if one.general}
    listed = listed_values(options, values)
    check_among("axes", rule.axes or (), listed)
    grid = Grid(listed, [*(rule.axes or ()), "horizon"])
    cells = make_cells(rule, code, options, values, grid.listed)
    changed = tuple(key for key, option in options.items() if key == "mdp" or values[key] != option.default)
    config, unused = _config(options, values, cells), unused_settings(rule, options, values)
    return Plan(rule, name, code, options, general, config, changed, unused, grid, cells, _notes(cells))


def settings_in_effect(plan: Plan) -> Values:
    """Return the settings that play a part, with the rule's name and the features that a default chose."""
    used = {name: value for name, value in plan.config.items() if name not in plan.unused}
    generated = [name for name in dict.fromkeys(cell.model.generated for cell in plan.cells) if name]
    return {"algorithm": plan.name} | used | {"features": generated or plan.config["features"]}


def step_sizes(plan: Plan) -> str:
    """Return the steps by which the rule's update is multiplied, as formulas and as numbers."""

    def words(step: str) -> str:
        optimizer = dict(plan.cells[0].bound.program.steppers).get(step, Stepper()).optimizer
        name = "the given optimiser" if isinstance(optimizer, Function) else optimizer
        return sizes(step) + (f", under {name}" if name else "")

    def sizes(step: str) -> str:
        if isinstance(plan.cells[0].settings[step], Function):
            return f"{STEPS[step]} = the given function of t"
        names = (step, f"{step}_power", f"{step}_decay")
        formulas = dict.fromkeys(step_formula(*(cell.settings[name] for name in names)) for cell in plan.cells)
        text, sizes = f"{STEPS[step]} = {' or '.join(formulas)}", [cell.numbers[step] for cell in plan.cells]
        if not any(cell.settings[f"{step}_power"] for cell in plan.cells):
            return text
        ends = " to ".join(dict.fromkeys(f"{size:.3g}" for size in (max(sizes), min(sizes))))
        return f"{text}, which {'starts at' if any(cell.settings[names[2]] for cell in plan.cells) else 'is'} {ends}"

    return "; ".join(words(step) for step in STEPS if step in plan.options and step not in plan.unused)


def at_horizons(plan: Plan, horizons: Sequence[int]) -> Plan:
    """Return the plan with other horizons, which are its last dimension."""
    firsts = [cell for cell in plan.cells[:: len(plan.general["horizons"])] for _ in horizons]
    given = [cell.given | {"horizon": horizon} for cell, horizon in zip(firsts, itertools.cycle(horizons))]
    grid = Grid(plan.grid.listed | {"horizon": horizons}, [*(plan.rule.axes or ()), "horizon"])
    return replace(plan, grid=grid, cells=bind_cells(plan.rule, plan.code, given, [cell.model for cell in firsts]))


def tasks_by_cell(plan: Plan) -> xr.DataArray:
    """Return each cell's task, with all its settings."""
    tasks = (cell.task()._replace(settings=cell.settings) for cell in plan.cells)
    return plan.grid.array(np.fromiter(tasks, object))


def _notes(cells: list[Cell]) -> list[str]:
    """A note that is not true of every MDP names its own."""
    found: dict[str, dict[str, None]] = {}
    for cell in {cell.model: cell for cell in cells}.values():
        for note in cell.model.notes:
            found.setdefault(note, {})[cell.settings["mdp"]] = None
    count = len({cell.settings["mdp"] for cell in cells})
    return [note if len(where) == count else f"{', '.join(where)}: {note}" for note, where in found.items()]


def _config(options: dict[str, Setting], values: Values, cells: list[Cell]) -> Values:
    """A default that varies by cell is recorded if all agree. The MDP, its seed and γ are lists only if several."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, FeatureArray):
            return IN_MEMORY
        if isinstance(value, Function):
            return value.label
        return "rule" if isinstance(value, Rule) else "inf" if value == math.inf else value

    config = {}
    for name, option in options.items():
        if name == "device":  # it changes no run, and the result names the one that was used
            continue
        value: Any = tuple(map(label, values[name])) if name == "mdp" else values[name]
        if callable(value) or (name == "gamma" and value is None):
            first, *others = {cell.settings[option.dimension or name] for cell in cells}
            value = None if others or first is None else (first,) if option.dimension else first
        single = name in ("mdp", "mdp_seed", "gamma", "beside") and value is not None and len(value) == 1
        config[name] = plain(value[0] if single else value)
    return config
