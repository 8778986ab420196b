"""A rule bound to one MDP and its settings: the form in which engines, the referee and the predictor call it."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ac_gq_jax.core.engine import Clock, Numbers, Tick
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.jax_tools.projection import project, reaches_sphere, squared_norm
from ac_gq_jax.jax_tools.pytrees import STATIC


@dataclass(frozen=True)
class Program:
    """What a rule is compiled for.

    Attributes:
        code: stands for the rule. Its functions cannot, since they may read globals that have changed.
        static: the static settings.
        by_lane: the names of the settings that the rule reads from a lane.
        indexes: whether a user's rule has an index that may be out of range.
        token: unlike any other, if the rule calls back to Python or has an effect, which its trace does not show.
        opaque: whether its numbers depend on such a call.
    """

    rule: Rule = field(compare=False)
    code: str
    static: tuple[tuple[str, Any], ...]
    own_numbers: tuple[str, ...]
    indexes: bool = False
    token: object = None
    opaque: bool = False


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundRule:
    """`shared` is the part of the task that all the runs of a job have in common."""

    shared: Task
    program: Program = field(metadata=STATIC)

    @property
    def rule(self) -> Rule:
        return self.program.rule

    @property
    def settings(self) -> dict[str, Any]:
        """Return the settings that no lane changes."""
        return dict(self.program.static) | self.shared.settings

    def task(self, numbers: Numbers, index: Any = 0, word: Any = None) -> Task:
        """Return one run's task at a tick."""
        settings = self.settings | {name: numbers[name] for name in self.program.own_numbers}
        index = jnp.asarray(index, jnp.int64)
        tick = Tick(index, self.rule._hooks.clock.updates(settings, index), word)
        step = tick.updates.astype(self.shared.gamma.dtype)
        return self.shared._replace(settings=settings, step=step, horizon=numbers["horizon"], tick=tick)

    def referee(self) -> "BoundRule":
        """Return the rule as it is measured."""
        if (names := self.rule._hooks.measured_with) is None:
            return self
        static = tuple(item for item in self.program.static if item[0] in names)
        rule = replace(self.rule, _hooks=replace(self.rule._hooks, clock=Clock()))
        return BoundRule(self.shared._replace(settings={}), replace(self.program, rule=rule, static=static))

    def stepped(self, params: Params) -> Params:
        return {name: entry for name, entry in params.items() if name not in self.rule.memory}

    def floats(self, tree: Any) -> Any:
        return jax.tree.map(partial(jnp.asarray, dtype=self.shared.gamma.dtype), tree)

    def start(self, task: Task, key: Array) -> Params:
        """Return the first params in the run's precision. Only memory may hold whole numbers."""
        params = _arrays(self.rule.start(task, key))
        whole = jax.tree.map(lambda leaf: leaf if _is_whole(leaf) else self.floats(leaf), params)
        return whole | self.floats(self.stepped(params))

    def param_shapes(self, numbers: Numbers) -> Params:
        """Return the shapes and dtypes of the params, without computing any."""
        return jax.eval_shape(lambda bound, numbers: bound.start(bound.task(numbers), jax.random.key(0)), self, numbers)

    def first_params(self, numbers: Numbers, key: Array) -> Params:
        """Return the start, after any projection of the rule's own."""
        params = self.start(task := self.task(numbers), key)
        return (
            self.project(task, params, numbers["radius"])[0]
            if self.rule._hooks.project and "radius" in numbers
            else params
        )

    def update(self, task: Task, params: Params, sample: Sample) -> Params:
        return like(params, self.rule.update(task, params, sample))

    def step_sizes(self, numbers: Numbers, step: Any, params: Params) -> Params:
        """Return the step size of each stepped entry. A lane holds a decay only if it is not 0."""

        def size(name: str) -> Array:
            return (
                numbers[name] * (step + 1) ** -numbers[f"{name}_decay"] if f"{name}_decay" in numbers else numbers[name]
            )

        return {name: size("beta" if name in self.rule.fast else "alpha") for name in self.stepped(params)}

    def project(self, task: Task, params: Params, radius: Array) -> tuple[Params, Array]:
        """Return the params in their ball, and whether they are on its sphere."""
        if own := self.rule._hooks.project:
            return own(task, params, radius)
        stepped = self.stepped(params)
        return params | project(stepped, radius), reaches_sphere(squared_norm(stepped), radius)

    def view(self, task: Task, params: Params) -> Params:
        return _arrays(self.rule.output(task, params)) if self.rule.output else params

    def residuals(self, task: Task, view: Params) -> dict[str, Any]:
        return _arrays(self.rule.residuals(task, view)) if self.rule.residuals else {}

    def scalar_errors(self, task: Task, view: Params) -> dict[str, Array]:
        return self.floats(self.rule.errors(task, view)) if self.rule.errors else {}

    def errors(self, task: Task, view: Params) -> dict[str, Array]:
        squared = {name: squared_norm(self.floats(vector)) for name, vector in self.residuals(task, view).items()}
        return squared | self.scalar_errors(task, view)

    def record(self, numbers: Numbers, view: Params) -> dict[str, dict[str, Array]]:
        """Return what is solved at each record."""
        task, measures = self.task(numbers), self.rule._hooks.measures
        return {"error": self.errors(task, view), "measure": measures(task, view) if measures else {}}

    def outcome(self, numbers: Numbers, view: Params) -> dict[str, dict[str, Array]]:
        """Return what is stored once, at the end. A pytree becomes one vector."""
        if own := self.rule._hooks.outcome:
            return {"outcome": own(self.task(numbers), view)}
        arrays = {name: one if hasattr(one, "shape") else ravel_pytree(one)[0] for name, one in view.items()}
        return {"outcome": {f"final_{name}": array for name, array in arrays.items() if array.size}}


def like(params: Params, returned: Params) -> Params:
    """Return what `update` returned, in the dtypes of the params."""
    return {
        name: jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), params[name], returned[name])
        for name in params
    }


def _arrays(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: jax.tree.map(jnp.asarray, entry) for name, entry in entries.items()}


def _is_whole(leaf: Array) -> bool:
    return not jnp.issubdtype(leaf.dtype, jnp.inexact)
