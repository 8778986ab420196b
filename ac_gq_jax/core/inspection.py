"""A user's rule is traced before anything runs, one function at a time: to check it, and to know it by its traces."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal
from jaxtyping import Array

from ac_gq_jax.core import validation
from ac_gq_jax.core.bound_rule import BoundRule, Program, like
from ac_gq_jax.core.clock import SINGLE_LOOP
from ac_gq_jax.core.means import mean_update
from ac_gq_jax.core.rule import ROLES, Diagnostics, Numbers, Params
from ac_gq_jax.core.sampler_choice import blank_sample, first_draw, make_law, own_sampler
from ac_gq_jax.core.sampling import Law, Sampler, at_tick
from ac_gq_jax.core.steppers import OPTIMIZER_OF
from ac_gq_jax.core.surrogates import require_faithful, require_linear
from ac_gq_jax.core.validation import call
from ac_gq_jax.errors import InputError, NotPredictable
from ac_gq_jax.jax_tools.callbacks import calls_back, returns_from_python, with_full_precision, without_prints
from ac_gq_jax.jax_tools.digests import digest
from ac_gq_jax.jax_tools.indexing import may_slip
from ac_gq_jax.jax_tools.jaxprs import equations, largest_array, reads, trace
from ac_gq_jax.jax_tools.projection import project
from ac_gq_jax.jax_tools.pytrees import shapes_of
from ac_gq_jax.jax_tools.runtime import cpu_options

MAX_MEAN_ENTRIES = 10**7  # of the sum over all samples to which a closed-form mean is held

Traces = list[tuple[Jaxpr, str]]  # each function's trace, and the text of its program


def inspect(bound: BoundRule, numbers: Numbers, sampling: str, known: dict[Any, Program]) -> BoundRule:
    """Return the rule, checked, and known by what its functions compute now and not by which objects they are.

    `known` holds the programs that this sweep has already met. A built-in rule comes here with a user's function.
    """
    built_in, (leaves, structure) = bool(bound.program.code), jax.tree.flatten(shapes_of(bound))
    if (key := (structure, *leaves)) not in known:
        known[key] = _identified(bound, numbers, sampling)
    bound = replace(bound, program=known[key])
    if bound.rule.policy:
        validation.check_policy(np.asarray(_first_policy(bound, numbers)), bound.shared.mdp.available)
    if bound.rule.project and "radius" not in numbers and _spoils_start(bound, numbers):
        raise InputError(
            "The rule's project returns NaN at an infinite radius, which is the default. Give --radius, or use "
            "ac_gq_jax.greedy_gq.project, which takes any."
        )
    if not built_in:
        require_faithful(bound, numbers, sampling)
    if bound.rule.mean and not built_in:
        _check_mean(bound, numbers)
    return bound


def _identified(bound: BoundRule, numbers: Numbers, sampling: str) -> Program:
    # Until the traces are known, this program must equal no other: JAX would reuse that one's traces.
    bound = replace(bound, program=replace(bound.program, random=True, token=object()))
    rule, (traces, random) = bound.rule, _trace_functions(bound, numbers, sampling)
    operations = [one for jaxpr, _ in traces for one in equations(jaxpr)]
    if opaque := any(map(returns_from_python, operations)):
        widened: Any = {role: with_full_precision(getattr(rule, role), role) for role in ROLES if getattr(rule, role)}
        rule = replace(rule, **widened, diagnostics=_widened(bound.diagnostics()))
    arrays = [array for jaxpr, _ in traces for array in _literal_arrays(jaxpr)]
    return replace(
        bound.program,
        rule=rule,
        code=digest(*(text for _, text in traces), *arrays, repr((rule.fast, rule.memory))),
        random=random,
        indexes=any(may_slip(jaxpr) for jaxpr, _ in traces),
        token=object() if any(calls_back(one) or one.effects for one in operations) else None,
        opaque=opaque,
    )


def _widened(diagnostics: Diagnostics) -> Diagnostics:
    return {
        name: one and replace(one, measure=with_full_precision(one.measure, "diagnostics"))
        for name, one in diagnostics.items()
    }


def _literal_arrays(jaxpr: Jaxpr) -> Iterator[bytes]:
    """Under `jax_use_simplified_jaxpr_constants`, the arrays that a function closes over are not in its text."""
    for one in [*jaxpr.outvars, *(one for equation in equations(jaxpr) for one in equation.invars)]:
        if isinstance(one, Literal):
            is_key = jnp.issubdtype(jax.typeof(one.val).dtype, jax.dtypes.prng_key)
            yield np.asarray(jax.random.key_data(one.val) if is_key else one.val).tobytes()


def _trace_functions(bound: BoundRule, numbers: Numbers, sampling: str) -> tuple[Traces, bool]:
    """Check each function in turn. Return their traces, and whether `update` reads its key."""
    rule, traces, key = bound.rule, Traces(), jax.random.key(0)
    unprepared = " Its prepare returns None." if rule.prepare and bound.shared.solved is None else ""

    def traced(role: str, function: Callable, *arguments: Any, hint: str = "") -> Any:
        # Without its unused inputs, a function of `sample.state` has the text of the same one of `sample.action`.
        whole = jax.jit(lambda *given: function(*given), keep_unused=True)
        found = call(role, whole.trace, bound, numbers, *arguments, hint=hint + unprepared)
        lowered = call(role, found.lower)
        require_linear(role, function, bound, numbers, *arguments)
        traces.append((found.jaxpr.jaxpr, role + lowered.as_text() + str(jax.tree.structure(lowered.out_info))))
        return lowered.out_info

    def returned(role: str, *arguments: Any, hint: str = "") -> Any:
        shapes = traced(role, _on_task(role), np.int64(0), key, *arguments, hint=hint)
        validation.check_numbers(role, shapes)
        if role != "policy" and not (isinstance(shapes, dict) and jax.tree.leaves(shapes)):
            raise InputError(f"The rule's {role} must return a dict of arrays, such as {{'theta': ...}}.")
        return shapes

    if not (rule.residuals or rule.errors):
        raise InputError("The rule has nothing to measure. Give it `residuals`, `errors` or both.")
    if rule.clock is not SINGLE_LOOP:
        validation.check_clock(rule.clock, bound.settings)
        traced("clock", lambda bound, numbers, tick: bound.task(numbers, tick).tick, np.int64(0))
    validation.check_entries(rule, returned("start", key))
    params, actions = bound.param_shapes(numbers), bound.shared.mdp.actions
    if rule.policy and (shape := validation.shapes(returned("policy", params, np.int32(0)))) != (actions,):
        raise InputError(f"The rule's policy returns shape {shape}, and must return ({actions},).")
    if rule.sampler:
        sampler = own_sampler(bound, sampling)
        _, position, later = traced("sampler", first_draw, sampler, np.int64(0))
        validation.check_position(position, later)
        traced("sampler", _later_draw, sampler, np.int64(0), key, params, position)
    sample = blank_sample(bound, numbers, sampling)
    hint = " Under synchronous sampling, the fields of a sample have shape (S, A)." if sampling == "synchronous" else ""
    validation.check_like_start("update", params, returned("update", params, sample, hint=hint), hint)
    if rule.mean:
        validation.check_like_start("mean", params, returned("mean", params))
    for name, stepper in bound.program.steppers:
        if stepper.schedule:
            traced(name, partial(_step_size, name), np.float64(0), hint=" It is given t as a float.")
        if stepper.optimizer:
            traced(OPTIMIZER_OF[name], partial(_optimised, name), params, params, params)
    for radius in (np.float64(1), None) if rule.project else ():
        validation.check_like_start("project", params, returned("project", params, radius))
    if "radius" in numbers and not rule.project:
        require_linear("default projection", project, bound.stepped(params), np.float64(1))
    for name in returned("output", params) if rule.output else ():
        validation.check_name("output", name)

    view = jax.eval_shape(
        lambda bound, numbers, params: bound.view(bound.task(numbers), params), bound, numbers, params
    )
    validation.check_errors(*(returned(role, view) if getattr(rule, role) else {} for role in ("residuals", "errors")))
    if rule.diagnostics is not None:
        declared = call("diagnostics", bound.diagnostics, hint=" It is given only the static settings.")
        validation.check_diagnostics(declared)
        along, last = traced("diagnostics", _diagnose, view)
        validation.check_numbers("diagnostics", (along, last))
        validation.check_dims(declared, along | last)
        traces[-1] = traces[-1][0], traces[-1][1] + repr(list(declared))

    update = trace(_on_task("update"), bound, numbers, np.int64(0), key, params, sample)
    return traces, reads(update, update.results, update.arguments[3])


def _on_task(role: str) -> Callable:
    """Return one of a rule's functions as a run calls it. A radius of None is the infinite one, which is not traced."""

    def function(bound: BoundRule, numbers: Numbers, tick: Array, key: Array, *arguments: Any) -> Any:
        task = bound.task(numbers, tick, tick.astype(jnp.uint32), key if role == "update" else None)
        if role == "update":  # traced, so that one trace stands for both kinds of call
            task = task._replace(between_episodes=tick < 0)
        if role == "project" and arguments[1] is None:
            arguments = (arguments[0], math.inf)
        return getattr(bound.rule, role)(task, *arguments)

    return function


def _step_size(name: str, bound: BoundRule, numbers: Numbers, time: Array) -> Array:
    if (size := bound.step_size(name, numbers, time)).shape != ():
        raise InputError(f"The function given as {name} must return one number, and returns shape {size.shape}.")
    return size


def _optimised(name: str, bound: BoundRule, numbers: Numbers, first: Params, now: Params, direction: Params) -> Any:
    """Return an optimiser's first state, and a step from it."""
    state = bound.first_optimizers(numbers, first)[name]
    weights, along = bound.timescale(name, now), bound.timescale(name, direction)
    return state, bound.optimizers[name].optimise(numbers[name], weights, along, state)


def check_schedules(bound: BoundRule, numbers: Numbers) -> None:
    """Try each step that is a function of t at some times up to the horizon."""
    for name in (name for name, stepper in bound.program.steppers if stepper.schedule):
        times = np.geomspace(1, numbers["horizon"], 64).round() - 1
        sizes = np.asarray(jax.vmap(partial(bound.step_size, name, numbers))(times))
        if (bad := ~((sizes >= 0) & np.isfinite(sizes))).any():
            raise InputError(
                f"The function given as {name} must be finite and at least 0 from t = 0 on, and is {sizes[bad][0]:.3g} "
                f"at t = {times[bad][0]:,.0f}."
            )


def _later_draw(
    bound: BoundRule, numbers: Numbers, sampler: Sampler, tick: Array, key: Array, params: Params, position: Any
) -> tuple[Any, Any]:
    return sampler.draw(bound.task(numbers, tick), params, position, at_tick(sampler.noise(key, tick), tick))


def _diagnose(bound: BoundRule, numbers: Numbers, view: Params) -> list[dict[str, Array]]:
    return [bound.diagnose(bound.task(numbers), view, last=last) for last in (False, True)]


@jax.jit
def _first_policy(bound: BoundRule, numbers: Numbers) -> Array:
    task, policy = bound.task(numbers), bound.rule.policy
    assert policy is not None
    params = bound.start(task, jax.random.key(0))
    return jax.vmap(lambda state: policy(task, params, state))(jnp.arange(task.mdp.states, dtype=jnp.int32))


@jax.jit
@without_prints
def _spoils_start(bound: BoundRule, numbers: Numbers) -> Array:
    def has_nan(params: Params) -> Array:
        return jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(params)]).any()

    key = jax.random.key(0)
    return has_nan(bound.first_params(numbers, key)) & ~has_nan(bound.start(bound.task(numbers), key))


def _check_mean(bound: BoundRule, numbers: Numbers) -> None:
    """Hold a closed form to the sum over all samples, at a random point near the start."""
    try:
        law = make_law(bound, numbers, "iid")
    except NotPredictable:
        return
    if largest_array(_both_means.trace(bound, law, numbers).jaxpr.jaxpr) > MAX_MEAN_ENTRIES:
        return
    closed, summed = jax.device_get(_both_means(bound, law, numbers))
    for name in closed:
        one, other = (np.concatenate([[0.0], *map(np.ravel, jax.tree.leaves(mean[name]))]) for mean in (closed, summed))
        if not np.allclose(one, other, rtol=0, atol=1e-9 + 1e-6 * np.nanmax(abs(other)), equal_nan=True):
            raise InputError(f"The rule's mean is not the mean of its update, for {name!r}. Mend it, or leave it out.")


@partial(jax.jit, compiler_options=cpu_options(brief=True))
@without_prints
def _both_means(bound: BoundRule, law: Law, numbers: Numbers) -> tuple[Params, Params]:
    task, rng = bound.task(numbers), np.random.default_rng(0)
    params = bound.start(task, jax.random.key(0))
    params |= jax.tree.map(lambda leaf: leaf + rng.uniform(0, 0.1, leaf.shape), bound.stepped(params))
    assert bound.rule.mean is not None
    return like(params, bound.rule.mean(task, params)), mean_update(bound, law, task, params)
