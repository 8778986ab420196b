"""A step size that is a function of t, as a change to the rule: its direction carries the step."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ac_gq_jax.core.cells import settings_of
from ac_gq_jax.core.rule import Params, Rule, Task
from ac_gq_jax.core.settings import Values, flag
from ac_gq_jax.core.step_formulas import STEPS
from ac_gq_jax.errors import TRACED, InputError, Unsupported, explain

TIMES = np.append(0, 2.0 ** np.arange(40))
SCHEDULED = " with a schedule for "  # in the name of a result's algorithm, before the names of those steps


def split_schedules(rule: Rule, given: Mapping[str, Any]) -> tuple[Values, dict[str, Callable]]:
    """Return the settings with a constant step of 1 in the place of each function of t, and those functions."""
    schedules = {name: given[name] for name in STEPS if callable(given.get(name))}
    if "beta" in schedules and not rule.fast:
        raise InputError("The rule has no fast weights, so it takes no --beta.")
    unit: Values = {}
    for name in schedules:
        others = [key for key in (f"{name}_power", f"{name}_decay") if key in settings_of(rule)]
        if clashing := [key for key in others if np.any(given.get(key))]:
            raise InputError(f"A function of t is the step itself, so it takes no {flag(clashing[0])}.")
        unit |= {name: 1.0, **dict.fromkeys(others, 0.0)}
    return dict(given) | unit, schedules


def scales(schedules: Mapping[str, Callable]) -> dict[str, float]:
    """Return a power of two near each schedule's largest step. It rounds nothing, and tells the predictor the size."""
    found = {}
    for name, size in schedules.items():
        try:
            steps = np.asarray(jax.vmap(size)(TIMES), float)
        except Exception as error:
            raise InputError(f"The function given as {name} fails, on a float t: {explain(error)}. {TRACED}") from error
        if steps.shape != TIMES.shape or not np.isfinite(steps[0]):
            raise InputError(f"The function given as {name} must return one finite number, from t = 0 on.")
        found[name] = math.ldexp(1, math.frexp(np.abs(steps[np.isfinite(steps)]).max())[1])
    return found


def scheduled(rule: Rule, schedules: Mapping[str, Callable], settings: Values) -> Rule:
    """Return the rule that takes these steps, under constant ones of the size in `settings`.

    It has no claim, since a claim is made for steps of a known form.
    """
    if (settings.get("variant") or rule.defaults.get("variant")) == "vr":  # it keeps directions from earlier steps
        raise Unsupported("--variant vr takes no step that is a function of t. Use --alpha-decay.")

    def scaled(task: Task, direction: Params) -> Params:
        sizes = {name: size(task.step) / settings[name] for name, size in schedules.items()}

        def times_step(entry: str) -> Any:
            size = sizes.get("beta" if entry in rule.fast else "alpha", 1)
            return jax.tree.map(lambda along: size * along, direction[entry])

        return direction | {entry: times_step(entry) for entry in direction if entry not in rule.memory}

    mean = rule.mean and (lambda task, params: scaled(task, rule.mean(task, params)))  # type: ignore[misc]
    return replace(
        rule,
        update=lambda task, params, sample: scaled(task, rule.update(task, params, sample)),
        mean=mean,
        rate=None,
        log_power=0.0,
        axes=rule.axes and {name: {} for name in rule.axes},
    )
