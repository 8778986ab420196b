"""`x.expected`: a rule's mean error on a traced MDP, exact where it can be, and else sampled."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.algorithms import find_rule
from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.cells import Cell, run_numbers, settings_of
from ac_gq_jax.core.rule import Numbers, Params, Rule, Task
from ac_gq_jax.core.sampler_choice import make_sampler
from ac_gq_jax.core.settings import Setting, Values, Watched
from ac_gq_jax.core.step import State
from ac_gq_jax.core.step_formulas import STEPS
from ac_gq_jax.core.steppers import without_powers
from ac_gq_jax.errors import InputError, NotPredictable, Unsupported
from ac_gq_jax.jax_tools.degrees import degrees
from ac_gq_jax.jax_tools.jaxprs import trace
from ac_gq_jax.jax_tools.streams import fold_in
from ac_gq_jax.mdp import MDP, stationary_law
from ac_gq_jax.mdp.precision import has_tracer, without_rounding
from ac_gq_jax.prediction import expectation
from ac_gq_jax.prediction.expectation import Schedules, Wanted
from ac_gq_jax.search import rules
from ac_gq_jax.search.arithmetic.estimates import estimate
from ac_gq_jax.search.traced_sampler import Tilts, TracedSampler

FEWEST_SEEDS, MOST_SEEDS, SAMPLES = 8, 64, 3200  # of one estimate, while climbing


def expected(
    mdp: MDP, gamma: Any, algorithm: str | Rule, error: str | Callable, horizon: int, settings: Values
) -> tuple[Array, bool]:
    """Return the mean error at step T or, under `judge="average"`, over the steps before it, and if it is sampled."""
    rule, settings = find_rule(algorithm)[0], dict(settings)
    if callable(error):
        algorithm = replace(rule, errors=_whole_output, residuals=None, rate=None, axes=None, caveats=())
    searched, settings = mdp.gamma, _defaults_of_the_model(rule) | settings
    mdp = _model(mdp, settings)
    gamma = settings.pop("gamma", gamma if mdp.gamma in (None, searched) else mdp.gamma)
    settings, schedules = _without_schedules(rule, {"judge": "last"} | settings | {"horizons": horizon})
    traced = {name: value for name, value in settings.items() if has_tracer(value)}
    if arrays := [name for name, value in traced.items() if np.shape(value)]:
        raise InputError(f"{arrays[0]} must be one number. A step that changes is a function of t")
    with jax.core.eval_context(), without_rounding(False):
        known = settings | {name: _typical(name, settings_of(rule).get(name)) for name in traced}
        has = {"target": mdp.target is not None, "theta0": mdp.theta0 is not None}
        cell = rules.stand_in(algorithm, mdp.features.shape, 0.5 if has_tracer(gamma) else gamma, known, **has)
        wanted = expectation.wanted_of(cell, "output" if callable(error) else error, cell.settings["judge"] == "last")
    if callable(error):
        wanted = wanted._replace(measure=error, degree=_degree(error, cell))
    with jax.core.eval_context(), without_rounding(False):
        cell.bound.require_steps_reach(schedules, cell.bound.param_shapes(cell.numbers))
        affine, sampler = None, None
        with suppress(NotPredictable):
            affine = None if cell.bound.rule.sampler else expectation.as_affine(cell, wanted)
        if affine is None and cell.settings["sampling"] == "mean":
            sampler = make_sampler(cell.bound, cell.numbers, "mean")
        one_path = sampler is not None and not expectation.starts_at_random(cell)
    settings = _settings(cell, traced | {"gamma": gamma} if has_tracer(gamma) else traced)
    _, numbers, decays = expectation.held_steps(cell.bound, _numbers(cell, settings))
    own = {name: numbers[name] for name in cell.bound.program.own_numbers if has_tracer(settings[name])}
    schedules = decays | schedules

    def run(key: Array, tilts: Tilts | None) -> tuple[Array, Array]:
        chosen = sampler or TracedSampler(cell.bound.program, cell.settings["sampling"], tilts)
        return _one_run(rules.rebound(cell, mdp, gamma, own), chosen, numbers, wanted, schedules, key)

    if affine is not None:
        dynamics, start = rules.on_mdp(affine.dynamics, rules.rebound(cell, mdp, gamma, own), numbers)
        return expectation.affine_mean(affine._replace(dynamics=dynamics), wanted, start, 0 * start, schedules), False
    if cell.bound.rule.sampler and (sampler is None or sampler.outcomes is not None):  # type: ignore[attr-defined]
        raise Unsupported(
            "a rule's own sampler is made for one MDP, so a search cannot draw from it. Give the rule a `mean`, and "
            'pass sampling="mean"'
        )
    if one_path:
        return run(jax.random.key(0), None)[0], False
    ticks = expectation.count_ticks(cell.bound, wanted.horizon)
    draws = 2 * ticks * (mdp.available.size if cell.settings["sampling"] == "synchronous" else 1)
    return estimate(run, min(max(SAMPLES // ticks, FEWEST_SEEDS), MOST_SEEDS), draws), True


def _without_schedules(rule: Rule, settings: Values) -> tuple[Values, dict[str, Callable]]:
    """Set apart the steps that are functions of t. They may depend on x, so the rule is bound with steps of 1."""
    schedules = {name: settings[name] for name in STEPS if callable(settings.get(name))}
    for name, schedule in schedules.items():
        with jax.ensure_compile_time_eval():
            first = schedule(jnp.zeros(()))
        if not has_tracer(first) and not np.isfinite(first).all():
            raise InputError(f"the function given as {name} must be finite from t = 0 on")
    powers = {name: 0.0 for name in without_powers(rule, settings, list(schedules)) if name in settings_of(rule)}
    return settings | powers | dict.fromkeys(schedules, 1.0), schedules


def _whole_output(task: Task, view: Params) -> dict[str, Array]:
    """Stands for an error that is a function, and may read any of the output."""
    return {"output": jnp.asarray(sum(leaf.sum() for leaf in jax.tree.leaves(view)), float)}


def _degree(error: Callable, cell: Cell) -> float:
    def output(bound: BoundRule, numbers: Numbers) -> Params:
        return bound.view(bound.task(numbers), bound.start(bound.task(numbers), jax.random.key(0)))

    view = jax.eval_shape(output, cell.bound, cell.numbers)
    if getattr(jax.eval_shape(error, view), "shape", None) != ():
        raise Unsupported("x.expected takes the mean of one number. For an array, call it once for each entry")
    traced = trace(error, view)
    return max(degrees(traced, dict.fromkeys(jax.tree.leaves(traced.arguments), 1))[traced.results], 1)


def _defaults_of_the_model(rule: Rule) -> Values:
    """Return the defaults that say how a rule treats any MDP. Those that only choose one give way to the search's."""
    kept = {name: rule.defaults[name] for name in ("start", "restart", "rescale_rewards") if name in rule.defaults}
    features = rule.defaults.get("features")
    return kept | {"features": features} if isinstance(features, str) and features == "one-hot" else kept


def _model(mdp: MDP, settings: Values) -> MDP:
    """Take out the settings that describe the MDP, and apply them."""
    if not isinstance(mdp := settings.pop("mdp", mdp), MDP):
        raise InputError("mdp must be an MDP, such as x.mdp or x.other_mdp(name)")
    if has_tracer(mdp.terminal, mdp.available) or np.any(mdp.terminal) or not np.all(mdp.available):
        raise Unsupported("the MDPs of a search have no terminal states, and every action in every state")
    if mdp.random_rewards is not None:
        raise Unsupported("the MDPs of a search have one reward for each transition")
    settings.pop("episodic", None)
    if isinstance(features := settings.pop("features", "one-hot" if mdp.features is None else mdp.features), str):
        if features != "one-hot":
            raise InputError("features must be an array or one-hot, since the search draws its own")
        features = np.eye(mdp.available.size).reshape(mdp.states, mdp.actions, -1)
    mdp = replace(mdp, features=jnp.asarray(features, float), target=settings.pop("target", mdp.target))
    if jnp.ndim(settings.get("theta0", 0)):
        mdp = replace(mdp, theta0=jnp.asarray(settings.pop("theta0"), float).reshape(mdp.features.shape[-1]))
    mdp = replace(mdp, start=_start(mdp, settings.pop("start", None)))
    if settings.pop("rescale_rewards", False):
        largest = jnp.abs(mdp.reward).max()
        mdp = replace(mdp, reward=mdp.reward / jnp.where(largest > 0, largest, 1))
    if (restart := settings.pop("restart", None)) is not None:
        mean = jnp.sum(mdp.transition * mdp.reward, -1)
        mdp = replace(mdp, transition=(1 - restart) * mdp.transition + restart * mdp.start, reward=mean)
    return mdp


def _start(mdp: MDP, start: Any) -> Array:
    if start is None:
        return mdp.start
    if np.shape(start) == (mdp.states,):
        return jnp.asarray(start, float)
    if start == "stationary":
        return stationary_law(mdp, mdp.behaviour).sum(-1)
    if start == "uniform":
        return jnp.ones(mdp.states) / mdp.states
    if str(start) not in map(str, range(mdp.states)):
        raise InputError(f"start must be a state, a distribution, uniform or stationary, and is {start!r}")
    return jnp.eye(mdp.states)[int(start)]


def _typical(name: str, setting: Setting | None) -> Any:
    """Return a value to check the rule with, in the place of a traced one. It must not switch anything off."""
    if setting is None:
        return 1.0  # the name is refused later, with a hint
    if setting.role != "run":
        raise Unsupported(f"{name} shapes the program that is compiled, so it cannot depend on x")
    if math.isfinite(setting.low) and math.isfinite(setting.high):
        return setting.low + (setting.high - setting.low) / 3
    return min(max(0.5, setting.low + 0.5), setting.high - 0.5)


def _settings(cell: Cell, traced: Values) -> Values:
    """Return the cell's settings with the traced ones, and with the defaults that follow from those."""
    settings, taken = cell.settings | traced, settings_of(cell.bound.rule)
    listed = {one.dimension: (cell.settings[one.dimension],) for one in taken.values() if one.dimension}
    for name, default in cell.given.items():
        if callable(default) and name not in traced:
            default(seen := Watched(cell.model.facts() | cell.settings | {"listed": listed}))
            if "listed" not in seen.read and (cause := seen.read & traced.keys()):  # those only pad shapes
                if name not in taken or taken[name].role != "run":
                    raise Unsupported(f"the setting {name} follows from {min(cause)}, which then cannot depend on x")
                settings[name] = default(cell.model.facts() | cell.settings | traced)
    return settings


def _numbers(cell: Cell, settings: Values) -> Numbers:
    own = {name: settings[name] for name in cell.bound.program.own_numbers}
    sizes = run_numbers(settings | {"horizon": jnp.asarray(float(settings["horizon"]))}, own)
    return cell.numbers | {name: jnp.asarray(one, float) for name, one in sizes.items() if one is not None}


def _one_run(
    bound: BoundRule, sampler: Any, numbers: Numbers, wanted: Wanted, schedules: Schedules, key: Array
) -> tuple[Array, Array]:
    """Return a run's error and its weight. `sampler` is the stand-in's `ExactMean`, if the run draws no samples."""
    task, zero, draws = bound.task(numbers), jnp.zeros((), int), isinstance(sampler, TracedSampler)
    params = bound.first_params(numbers, fold_in(key, 0))

    def noise(tick: Array) -> Any:
        return jax.random.uniform(fold_in(fold_in(key, 1), tick + 1), sampler.noise_shape(task)) if draws else None

    if not draws and sampler.outcomes:
        sampler = replace(sampler, outcomes=rules.with_rewards(sampler.outcomes, task.mdp))
    position, optimizers = sampler.first(task, params, key, noise(zero - 1)), bound.first_optimizers(numbers, params)
    first = State(params, position, zero, jax.random.key_data(key), zero, numbers, optimizers)
    error, last = expectation.error_of_run(bound, sampler, first, wanted, schedules, noise)
    return error, last.position.weight() if draws else jnp.ones(())
