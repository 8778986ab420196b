"""From a rule and its settings to cells, each with its MDP, its bound rule and its lane."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ac_gq_jax.core import validation as checks
from ac_gq_jax.core.bound_rule import BoundRule, Program
from ac_gq_jax.core.engine import Numbers
from ac_gq_jax.core.general_settings import FALLBACKS, MAX_RUNS, RUN, YIELDING, worded
from ac_gq_jax.core.models import Model, label, make_model
from ac_gq_jax.core.rule import Rule, Task
from ac_gq_jax.core.settings import Option, Values, as_option, parse_settings
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.mdp.targets import live_pairs
from ac_gq_jax.sweep.grid import Grid


@dataclass(frozen=True, eq=False)
class Cell:
    """One value of every setting. Cells that may share a batch hold the same `bound`, in float64 on the host."""

    settings: Values
    model: Model
    bound: BoundRule
    numbers: Numbers

    def task(self) -> Task:
        """Return the task on the host, as `prepare` sees it."""
        own = self.bound.settings | {name: self.numbers[name] for name in self.bound.program.own_numbers}
        return self.bound.shared._replace(settings=own, horizon=self.numbers["horizon"])


@dataclass(frozen=True, eq=False)
class Plan:
    """One sweep of one rule.

    Attributes:
        code: what stands for a rule of this package, or None for any other.
        general: the values of the settings that every rule takes.
        config: every setting, as a result records it.
        changed: the names of those that are not at their defaults.
    """

    rule: Rule
    name: str
    code: str | None
    options: dict[str, Option]
    general: Values
    config: Values
    changed: tuple[str, ...]
    grid: Grid
    cells: list[Cell]
    notes: list[str]


def own_options(rule: Rule) -> dict[str, Option]:
    checks.check_setting_names(rule.settings)
    options = {}
    for name, declared in rule.settings.items():
        try:
            options[name] = as_option(name, declared)
        except ValueError as error:
            raise InputError(f"The default of the rule's setting {name!r} {error}.") from None
    return options


def options_of(rule: Rule) -> dict[str, Option]:
    """Return every setting that a rule takes, with the rule's defaults."""
    checks.check_among("fallbacks", rule.fallbacks, FALLBACKS)
    own, fallbacks = own_options(rule), FALLBACKS | dict(rule.fallbacks)
    general = {name: one for name, one in (RUN | dict(rule._hooks.general)).items() if one and name not in own}
    options = worded(general, fallbacks) | own
    by_cell = {name: default for name, default in rule.defaults.items() if callable(default)}
    values = parse_settings(options, {name: None if name in by_cell else one for name, one in rule.defaults.items()})
    return {name: replace(option, default=(values | by_cell)[name]) for name, option in options.items()}


def make_plan(rule: Rule, name: str, code: str | None, given: Mapping[str, Any], **replaced: Option) -> Plan:
    """Check the settings, prepare each MDP and bind the rule, in 64-bit mode."""
    options = options_of(rule)
    options |= {key: replace(one, default=options[key].default) for key, one in replaced.items()}
    values = parse_settings(options, given)
    general = dict.fromkeys(YIELDING) | {key: value for key, value in values.items() if key not in rule.settings}
    sources = _by_label(values["mdp"])
    listed = {
        option.dimension: tuple(sources) if key == "mdp" else values[key]
        for key, option in options.items()
        if option.dimension and isinstance(values[key], tuple)
    }
    grid = Grid(listed, [*rule._hooks.axes, "horizon"])
    if (runs := grid.size * values["seeds"]) > MAX_RUNS:
        raise InputError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer --seeds or values.")

    shared = {option.dimension or key: values[key] for key, option in options.items()}
    settings = [shared | cell for cell in grid.cells()]
    models = _make_models(rule, sources, settings)
    cells = bind_cells(rule, code, settings, models)
    config = _config(options, values, cells)
    changed = tuple(key for key, option in options.items() if key == "mdp" or values[key] != option.default)
    return Plan(rule, name, code, options, general, config, changed, grid, cells, _notes(rule, cells))


def at_horizons(plan: Plan, horizons: Sequence[int]) -> Plan:
    """Return the plan with other horizons, which are its last dimension."""
    firsts = [cell for cell in plan.cells[:: len(plan.general["horizons"])] for _ in horizons]
    settings = [cell.settings | {"horizon": horizon} for cell, horizon in zip(firsts, itertools.cycle(horizons))]
    grid = Grid(plan.grid.listed | {"horizon": horizons}, [*plan.rule._hooks.axes, "horizon"])
    return replace(plan, grid=grid, cells=bind_cells(plan.rule, plan.code, settings, [cell.model for cell in firsts]))


def bind_cells(rule: Rule, code: str | None, settings: list[Values], models: list[Model]) -> list[Cell]:
    """Return cells. A rule that has no `code` is checked, and known by its trace."""
    own = {option.dimension or name: option.role for name, option in own_options(rule).items()}
    settings = [_resolve(one, model) for one, model in zip(settings, models, strict=True)]
    derive = rule._hooks.derive
    derived = derive(settings) if derive else [{}] * len(settings)
    prepared: dict[Any, BoundRule] = {}
    bounds: dict[Any, BoundRule] = {}
    inspector, cells = checks.Inspector(), []
    for given, more, model in zip(settings, derived, models, strict=True):
        one, roles = given | more, own | {name: "static" for name in more if name not in own and name not in RUN}
        by_role = {role: {k: one[k] for k in roles if roles[k] == role} for role in ("lane", "job", "static")}
        numbers = _numbers(one, by_role["lane"])
        if (key := (model, *(one[name] for name in roles))) not in prepared:
            bound = _bind(rule._hooks.specialise(one) if rule._hooks.specialise else rule, code, model, by_role)
            bound = bound if code else inspector.identify(bound, numbers, one["sampling"])
            same = (model, bound.program, *by_role["job"].values(), fingerprint(bound.shared.solved))
            prepared[key] = bounds.setdefault(same, bound)
        cells.append(Cell(more | given, model, prepared[key], numbers))
    return cells


def _by_label(sources: tuple) -> dict[str, Any]:
    labels = [label(source) for source in sources]
    labels = [f"#{i}" if text == "in memory" and len(labels) > 1 else text for i, text in enumerate(labels)]
    if len(set(labels)) < len(labels):
        raise InputError("--mdp needs no MDP twice.")
    return dict(zip(labels, sources, strict=True))


def _make_models(rule: Rule, sources: dict[str, Any], settings: list[Values]) -> list[Model]:
    """Return each cell's model. The discounts of one MDP share its arrays."""
    models: dict[tuple, Model] = {}
    arrays: dict[str, Any] = {}
    keys = [(one["mdp"], one["mdp_seed"], one["gamma"]) for one in settings]
    for key, one in zip(keys, settings, strict=True):
        if key not in models:
            general = {name: value for name, value in one.items() if name not in rule.settings}
            model = make_model(sources[key[0]], general, FALLBACKS | dict(rule.fallbacks), rule._hooks.on_policy)
            same = fingerprint(model.mdp) + repr((model.mdp.state_names, model.mdp.action_names))
            models[key] = replace(model, mdp=arrays.setdefault(same, model.mdp))
    seeds = {seed for _, seed, _ in keys}
    if len(seeds) > 1 and len({(key[0], key[2], model.mdp) for key, model in models.items()}) * len(seeds) == len(
        models
    ):
        raise InputError("--mdp-seed changes nothing here, since neither the MDP nor its features are drawn. Give one.")
    return [models[key] for key in keys]


def _resolve(settings: Values, model: Model) -> Values:
    """Fill in what depends on the MDP, or on the cell's other settings."""
    settings = settings | {"gamma": model.gamma}
    seen = {"states": model.mdp.states} | settings
    return settings | {name: value(seen) for name, value in settings.items() if callable(value)}


def _numbers(settings: Values, own: Values) -> Numbers:
    horizon = settings["horizon"]
    numbers = {step: settings[step] * horizon ** -settings[f"{step}_power"] for step in ("alpha", "beta")}
    # A decay of 0 and an infinite radius are left out, so that the step does not pay for them.
    idle = {"alpha_decay": 0, "beta_decay": 0, "radius": math.inf}
    numbers |= {name: settings[name] for name, nothing in idle.items() if settings.get(name, nothing) != nothing}
    return {name: np.float64(value) for name, value in (numbers | own).items()} | {"horizon": np.int64(horizon)}


def _bind(rule: Rule, code: str | None, model: Model, by_role: dict[str, Values]) -> BoundRule:
    # Names are static in a pytree, and would make two MDPs of one size compile apart.
    mdp = replace(model.mdp, state_names=None, action_names=None)
    job: Any = {name: np.float64(value) for name, value in by_role["job"].items() if value is not None}
    scalars: Any = np.float64(model.gamma), model.law, job, np.float64(0)
    task = Task(mdp, mdp.features * live_pairs(mdp)[..., None] if model.masked else mdp.features, *scalars)
    solved = checks.prepare(rule, task._replace(settings=by_role["static"] | by_role["job"] | by_role["lane"]))
    program = Program(rule, code or "", tuple(by_role["static"].items()), tuple(by_role["lane"]))
    return BoundRule(task._replace(solved=solved), program)


def _notes(rule: Rule, cells: list[Cell]) -> list[str]:
    """A note that is not true of every MDP names its own."""
    found: dict[str, dict[str, None]] = {}
    for cell in {cell.model: cell for cell in cells}.values():
        for note in cell.model.notes + (rule._hooks.notes(cell.task()) if rule._hooks.notes else []):
            found.setdefault(note, {})[cell.settings["mdp"]] = None
    count = len({cell.settings["mdp"] for cell in cells})
    return [note if len(where) == count else f"{', '.join(where)}: {note}" for note, where in found.items()]


def _config(options: dict[str, Option], values: Values, cells: list[Cell]) -> Values:
    """A default that varies by cell is recorded if all agree. The MDP, its seed and γ are lists only if several."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return "rule" if isinstance(value, Rule) else "inf" if value == math.inf else value

    config = {}
    for name, option in options.items():
        value: Any = tuple(map(label, values[name])) if name == "mdp" else values[name]
        if callable(value) or (name == "gamma" and value is None):
            first, *others = {cell.settings[option.dimension or name] for cell in cells}
            value = None if others or first is None else (first,) if option.dimension else first
        single = name in ("mdp", "mdp_seed", "gamma", "beside") and value is not None and len(value) == 1
        config[name] = plain(value[0] if single else value)
    return config
