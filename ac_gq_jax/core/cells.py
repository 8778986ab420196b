"""From a rule and its settings to cells: one value of every setting, with its MDP, its bound rule and its numbers."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ac_gq_jax.core.bound_rule import BoundRule, Program
from ac_gq_jax.core.general_settings import FALLBACKS, GENERAL_SETTINGS, MAX_RUNS, worded
from ac_gq_jax.core.inspection import check_schedules, inspect
from ac_gq_jax.core.models import Model, label, make_models
from ac_gq_jax.core.parsers import IN_MEMORY, Function
from ac_gq_jax.core.preparing import prepare
from ac_gq_jax.core.rule import Numbers, Rule, Task
from ac_gq_jax.core.settings import Setting, Values, completed, flag, parse_settings
from ac_gq_jax.core.step_formulas import STEPS
from ac_gq_jax.core.steppers import optimizer_settings, steppers, without_powers
from ac_gq_jax.core.validation import call, check_among, check_setting_names
from ac_gq_jax.core.variants import variant_settings, vary
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import fingerprint
from ac_gq_jax.mdp.precision import has_tracer
from ac_gq_jax.mdp.targets import live_pairs

Listed = dict[str, Sequence]  # the values along each dimension of a sweep
IDLE = {"alpha_decay": 0, "beta_decay": 0, "radius": math.inf}  # values that a step need not pay for


@dataclass(frozen=True, eq=False)
class Cell:
    """One value of every setting. Cells that may share a batch hold the same `bound`, in float64 on the host.

    Attributes:
        given: the settings before the defaults that are functions of the others were called.
    """

    given: Values
    settings: Values
    model: Model
    bound: BoundRule
    numbers: Numbers

    def task(self) -> Task:
        """Return the task on the host."""
        own = self.bound.settings | {name: self.numbers[name] for name in self.bound.program.own_numbers}
        return self.bound.shared._replace(settings=own, horizon=self.numbers["horizon"])

    def functions(self) -> list[Callable]:
        """Return the user's functions that are among the settings."""
        return [one.call for one in self.settings.values() if isinstance(one, Function)]


def error_names(cell: Cell) -> list[str]:
    """Return the names of a rule's errors."""

    def first(bound: BoundRule, numbers: Numbers) -> dict[str, Any]:
        task = bound.task(numbers)
        return bound.errors(task, bound.view(task, bound.start(task, jax.random.key(0))))

    return list(jax.eval_shape(first, cell.bound, cell.numbers))


def declared_settings(rule: Rule) -> dict[str, Setting]:
    """Return the general settings as a rule has them, and its own. Some may be fixed."""
    check_setting_names(rule.settings)
    check_among("fallbacks", rule.fallbacks, FALLBACKS)
    settings = worded(GENERAL_SETTINGS, FALLBACKS | dict(rule.fallbacks))
    for name, declared in rule.settings.items():
        if declared is None and name in GENERAL_SETTINGS:
            declared = replace(settings[name], fixed=True)
        try:
            settings[name] = completed(name, declared)
        except ValueError as error:
            raise InputError(f"The default of the rule's setting {name!r} {error}.") from None
    return settings


def settings_of(rule: Rule, **replaced: Setting) -> dict[str, Setting]:
    """Return every setting that a rule takes, with the rule's defaults. A command may read some in its own way."""
    taken = {name: one for name, one in declared_settings(rule).items() if not one.fixed}
    taken |= variant_settings(rule) | optimizer_settings(rule)
    taken |= {name: replace(one, default=taken[name].default) for name, one in replaced.items()}
    as_values = {name for name, one in taken.items() if one.takes_functions}
    by_cell = {name: default for name, default in rule.defaults.items() if callable(default) and name not in as_values}
    values = parse_settings(taken, {name: None if name in by_cell else one for name, one in rule.defaults.items()})
    return {name: replace(one, default=(values | by_cell)[name]) for name, one in taken.items()}


def read_settings(rule: Rule, taken: Mapping[str, Setting], given: Mapping[str, Any]) -> Values:
    """Return every setting, checked. A step that is a function of t has no power or decay, whatever the defaults."""
    scheduled = [step for step in STEPS if callable(given.get(step))]
    powers = {name: value for name, value in without_powers(rule, given, scheduled).items() if name in taken}
    return parse_settings(taken, {**given, **powers})


def unused_settings(rule: Rule, taken: Mapping[str, Setting], values: Values) -> set[str]:
    """Return the settings that play no part, given the others."""
    unused = {name for name, one in taken.items() if one.refusal(values)}
    if not rule.fast:
        unused |= {"beta", "beta_power", "beta_decay"}
    if not any(label(source).startswith("garnet") for source in values["mdp"]):
        unused.add("reward_range")
    return unused


def fixed_values(rule: Rule) -> Values:
    """Return the values of the settings that have no flag."""
    fixed = (item for item in declared_settings(rule).items() if item[1].fixed)
    return {one.dimension or name: first_default(one) for name, one in fixed}


def first_default(setting: Setting) -> Any:
    """Return a setting's default in one cell."""
    return setting.default[0] if setting.dimension and isinstance(setting.default, tuple) else setting.default


def listed_values(taken: Mapping[str, Setting], values: Values) -> Listed:
    """Return the values along each dimension."""
    listed = {
        one.dimension: values[name] for name, one in taken.items() if one.dimension and isinstance(values[name], tuple)
    }
    return listed | {"mdp": tuple(_by_label(values["mdp"]))}


def make_cells(
    rule: Rule, code: str | None, taken: Mapping[str, Setting], values: Values, listed: Listed
) -> list[Cell]:
    """Return a cell for each combination of the listed values, the last varying fastest. It needs `on_host`."""
    if (runs := math.prod(map(len, listed.values())) * values["seeds"]) > MAX_RUNS:
        raise InputError(f"This sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer --seeds or values.")
    shared = fixed_values(rule) | {one.dimension or name: values[name] for name, one in taken.items()}
    given = [shared | dict(zip(listed, one, strict=True)) for one in itertools.product(*listed.values())]
    on_policy = {"on_policy": fixed_values(rule).get("on_policy")}  # a flag of that name means what its rule likes
    models = make_models(_by_label(values["mdp"]), [one | on_policy for one in given], FALLBACKS | dict(rule.fallbacks))
    return bind_cells(rule, code, given, models)


def make_cell(rule: Rule, code: str | None, given: Mapping[str, Any], **replaced: Setting) -> Cell:
    """Return the one cell that some settings ask for. Of several default horizons it takes the longest."""
    taken = settings_of(rule, **replaced)
    values = read_settings(rule, taken, given)
    if given.get("horizons") is None and isinstance(values["horizons"], tuple):
        values["horizons"] = (max(values["horizons"]),)
    for name, one in taken.items():
        if one.dimension and isinstance(values[name], tuple) and len(values[name]) > 1:
            raise InputError(f"This takes one value of {flag(name)}, and not a list.")
    return make_cells(rule, code, taken, values, listed_values(taken, values))[0]


def bind_cells(rule: Rule, code: str | None, given: list[Values], models: list[Model]) -> list[Cell]:
    """Return cells for these settings and models. A rule that has no `code` is checked, and known by its trace.

    So is one with a user's function among its settings.
    """
    known = code and not any(isinstance(value, Function) for one in given for value in one.values())
    declared = declared_settings(rule)
    roles = {one.dimension or name: one.role for name, one in declared.items() if not one.general}
    dimensions = [one.dimension for one in (declared | variant_settings(rule)).values() if one.dimension]
    listed = {name: tuple(dict.fromkeys(one[name] for one in given)) for name in dimensions}
    prepared: dict[Any, BoundRule] = {}
    distinct: dict[Any, BoundRule] = {}
    programs: dict[Any, Program] = {}
    cells = []
    for unresolved, model in zip(given, models, strict=True):
        settings = resolved(unresolved | {"gamma": model.gamma}, model.facts() | {"listed": listed})
        own, job, static = ({k: settings[k] for k in roles if roles[k] == role} for role in ("run", "job", "static"))
        numbers: Any = {name: np.float64(value) for name, value in run_numbers(settings, own).items()}
        numbers["horizon"] = np.int64(settings["horizon"])
        (varied, variant, sizes), stepping = vary(rule, settings), steppers(rule, settings)
        key = (model, stepping, *own.values(), *job.values(), *static.values(), *variant.values(), *sizes.values())
        if key not in prepared:
            task = _task(model, job)
            task = task._replace(solved=prepare(rule, task._replace(settings=static | job | own)))
            bound = BoundRule(task, Program(rule, code or "", tuple(static.items()), tuple(own), stepping))
            if variant:
                if not known:  # first as it was written, so that a mistake is reported in its own terms
                    inspect(bound, numbers, settings["sampling"], programs)
                program = replace(bound.program, rule=varied, static=tuple((static | variant).items()))
                bound = BoundRule(_task(model, job | sizes)._replace(solved=task.solved), program)
            bound = bound if known else inspect(bound, numbers, settings["sampling"], programs)
            same = (model, bound.program, *job.values(), *sizes.values(), fingerprint(task.solved))
            prepared[key] = distinct.setdefault(same, bound)
        check_schedules(prepared[key], numbers)
        cells.append(Cell(unresolved, settings, model, prepared[key], numbers))
    return cells


def resolved(given: Values, facts: Values) -> Values:
    """Call the defaults that are functions. They see the other settings, and some `facts` of the MDP and the sweep."""
    seen = facts | given
    return given | {name: call(f"default of {name}", one, seen) for name, one in given.items() if callable(one)}


def run_numbers(settings: Values, own: Values) -> Numbers:
    """Return the step sizes and the rest of a run's numbers, without those that are idle. Any may be traced."""
    sizes = {step: 1.0 if isinstance(settings[step], Function) else settings[step] for step in STEPS}
    steps = {step: sizes[step] * settings["horizon"] ** -settings[f"{step}_power"] for step in STEPS}
    active = {name: settings[name] for name in IDLE if has_tracer(settings[name]) or settings[name] != IDLE[name]}
    return steps | active | own


def _by_label(sources: tuple) -> dict[str, Any]:
    labels = [label(source) for source in sources]
    labels = [f"#{i}" if text == IN_MEMORY and len(labels) > 1 else text for i, text in enumerate(labels)]
    if len(set(labels)) < len(labels):
        raise InputError("--mdp needs no MDP twice.")
    return dict(zip(labels, sources, strict=True))


def _task(model: Model, traced: Values) -> Task:
    # Names are static in a pytree, and would make two MDPs of one size compile apart.
    mdp = replace(model.sampled, state_names=None, action_names=None)
    settings = {name: np.float64(value) for name, value in traced.items() if value is not None}
    rest: Any = np.float64(model.gamma), model.law, settings, np.float64(0)
    return Task(mdp, mdp.features * live_pairs(mdp)[..., None] if model.masked else mdp.features, *rest)
