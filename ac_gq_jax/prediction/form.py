"""What the operations of a rule say of its update and its errors, whatever the numbers are."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.clock import Tick
from ac_gq_jax.core.means import every_update
from ac_gq_jax.core.rule import Numbers, Params, Task
from ac_gq_jax.core.sampling import Law
from ac_gq_jax.jax_tools.degrees import LINEAR, POWERS, PRODUCTS, degrees
from ac_gq_jax.jax_tools.jaxprs import Trace, sources, trace
from ac_gq_jax.jax_tools.pytrees import by_shapes

# What a schedule of powers and logarithms of t is made of. Its early course shows its later one.
SCALE_FREE = (*LINEAR, *PRODUCTS, *POWERS, "convert_element_type", "sqrt", "rsqrt", "cbrt", "log", "log1p")


class Form(NamedTuple):
    """A rule's structure.

    Attributes:
        live: the places, among the leaves of params, of the arrays that an error depends on, at any remove.
        affine: whether their update is affine in them.
        degrees: of each error, as a polynomial in them, or infinity.
        timed, sized: whether the update reads t, and whether anything reads T.
        switches: whether the update or a step size may do something new at a late t, as after a comparison with it.
    """

    live: tuple[int, ...]
    affine: bool
    degrees: dict[str, float]
    timed: bool
    sized: bool
    switches: bool


def task_at(bound: BoundRule, numbers: Numbers, time: Any) -> Task:
    """Return the task at a time between two updates, each of which is one tick."""
    step = jnp.asarray(time, float)
    return bound.task(numbers)._replace(step=step, tick=Tick(step.astype(int), step.astype(int), completes=True))


@by_shapes
def form_of(bound: BoundRule, law: Law, numbers: Numbers, params: Params) -> Form:
    def everything(bound: BoundRule, law: Law, numbers: Numbers, params: Params, step: Array) -> tuple:
        task = task_at(bound, numbers, step)
        parts = law.sources(task, params)
        updates = [jax.tree.leaves(every_update(bound, part, task, params)) for part in parts]
        errors = bound.errors(bound.task(numbers), bound.view(bound.task(numbers), params))
        schedules = [bound.step_size(name, numbers, step) for name, one in bound.program.steppers if one.schedule]
        return errors, [part.probability for part in parts], list(zip(*updates, strict=True)), schedules

    traced = trace(everything, bound, law, numbers, params, np.float64(0))
    errors, chances, updates, schedules = traced.results
    places, live = jax.tree.leaves(traced.arguments[3]), list[int]()
    while True:
        wanted = errors, chances, [updates[index] for index in live]
        used = sources(traced.operations, wanted)
        if (found := [index for index, place in enumerate(places) if place in used]) == live:
            break
        live = found
    # A whole number moves by jumps, so nothing is a polynomial in it.
    real = [jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(params)]
    degree = degrees(traced, {places[index]: 1 if real[index] else math.inf for index in live})
    affine = all(degree[one] <= 1 for one in jax.tree.leaves(wanted[2])) and not any(degree[one] for one in chances)
    step, horizon = traced.arguments[4], traced.arguments[2]["horizon"]
    return Form(
        live=tuple(live),
        affine=affine,
        degrees={name: degree[one] for name, one in errors.items()},
        timed=step in used,
        sized=horizon in used,
        switches=_switches(traced, step, used | sources(traced.operations, schedules), degree),
    )


def _switches(traced: Trace, step: int, used: set[int], degree: Mapping[int, float]) -> bool:
    """Follow t until it meets the params."""
    of_time = {step}
    for operation in traced.operations:
        if of_time.isdisjoint(operation.inputs) or used.isdisjoint(operation.outputs):
            continue
        if operation.primitive.name in ("cond", "while", "lt", "le", "gt", "ge"):
            return True
        if not any(degree[one] for one in operation.inputs):
            if operation.primitive.name not in SCALE_FREE:
                return True
            of_time.update(operation.outputs)
    return False
