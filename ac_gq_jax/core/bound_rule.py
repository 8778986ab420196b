"""A rule bound to one MDP and its settings: its functions, with defaults filled in and types made regular."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ac_gq_jax.core.rule import Diagnostics, Numbers, Params, Rule, Sample, Task
from ac_gq_jax.core.step_formulas import STEPS
from ac_gq_jax.core.steppers import OPTIMIZER_OF, Stepper
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.jaxprs import reads, trace
from ac_gq_jax.jax_tools.projection import project, reaches_sphere, squared_norm
from ac_gq_jax.jax_tools.pytrees import STATIC, by_shapes, where_changed
from ac_gq_jax.jax_tools.streams import counted_key, fold_in


@dataclass(frozen=True)
class Program:
    """What a rule is compiled for.

    Attributes:
        code: stands for the rule. Its functions cannot, since they may read globals that have changed.
        static: the static settings.
        own_numbers: the names of the rule's settings in which runs may differ.
        steppers: those that are not plain, each with the name of its step.
        random: whether `update` reads `task.key`.
        indexes: whether a user's rule has an index that may be out of range.
        token: unlike any other, if the rule calls back to Python or has an effect, which its trace does not show.
        opaque: whether its numbers depend on such a call.
    """

    rule: Rule = field(compare=False)
    code: str
    static: tuple[tuple[str, Any], ...]
    own_numbers: tuple[str, ...]
    steppers: tuple[tuple[str, Stepper], ...] = ()
    random: bool = False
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
        """Return the settings that all its runs share."""
        return dict(self.program.static) | self.shared.settings

    def task(self, numbers: Numbers, tick: Any = 0, word: Any = None, key: Array | None = None) -> Task:
        """Return one run's task at a tick. Only `update` is given the run's `key`."""
        settings = self.settings | {name: numbers[name] for name in self.program.own_numbers}
        now = self.rule.clock.at(settings, jnp.asarray(tick, int), word)
        fresh = counted_key(key, now.number) if key is not None and self.program.random else None
        step = now.updates.astype(self.shared.gamma.dtype)
        return self.shared._replace(
            settings=settings, step=step, horizon=numbers["horizon"], tick=now, key=fresh, between_episodes=False
        )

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
        return self.project(task, params, numbers.get("radius", math.inf)) if self.rule.project else params

    def update(self, task: Task, params: Params, sample: Sample) -> Params:
        return like(params, self.rule.update(task, params, sample))

    def between_episodes(self, task: Task, params: Params, last_state: Array | None, sample: Sample) -> Params:
        """Return the params that a sample meets. If `last_state` ended an episode, `update` renews the memory."""
        if last_state is None or not self.rule.memory:
            return params
        key = None if task.key is None else fold_in(task.key, 1)
        task = task._replace(between_episodes=True, tick=task.tick._replace(completes=False), key=key)
        action = task.mdp.behaviour.argmax(-1).astype(sample.action.dtype)[last_state]
        renewed = self.update(task, params, Sample(last_state, action, jnp.zeros_like(sample.reward), *sample[:2]))
        ended = task.mdp.terminal[last_state]
        return params | {name: where_changed(ended, renewed[name], params[name]) for name in self.rule.memory}

    def timescale(self, step: str, params: Params) -> Params:
        """Return the entries that move by alpha, or by beta."""
        return {name: one for name, one in self.stepped(params).items() if (name in self.rule.fast) == (step == "beta")}

    def varying_steps(self, numbers: Numbers) -> list[str]:
        """Return the steps that change with t. The numbers hold a decay only if it is not 0."""
        scheduled = [step for step, one in self.program.steppers if one.schedule]
        return [step for step in STEPS if step in scheduled or f"{step}_decay" in numbers]

    def step_size(self, step: str, numbers: Numbers, time: Any) -> Array:
        """Return alpha or beta at a time t."""
        if schedule := dict(self.program.steppers).get(step, Stepper()).schedule:
            return numbers[step] * self.floats(schedule.call(time))
        if f"{step}_decay" in numbers:
            return numbers[step] * (time + 1) ** -numbers[f"{step}_decay"]
        return numbers[step]

    def step_sizes(self, numbers: Numbers, time: Any, params: Params) -> Params:
        """Return the step size of each stepped entry."""
        return {name: self.step_size(step, numbers, time) for step in STEPS for name in self.timescale(step, params)}

    @property
    def optimizers(self) -> dict[str, Stepper]:
        """Return the steppers that have an optimiser."""
        return {step: one for step, one in self.program.steppers if one.optimizer}

    def first_optimizers(self, numbers: Numbers, params: Params) -> dict[str, Any]:
        """Return each optimiser's first state."""
        self.require_steps_reach(self.varying_steps(numbers), params)
        return {
            step: one.first_state(self.step_size(step, numbers, self.floats(0)), self.timescale(step, params))
            for step, one in self.optimizers.items()
        }

    def require_steps_reach(self, varying: Collection[str], params: Params) -> None:
        """Refuse an optimiser that keeps its first step size in its state, if that step changes with t."""
        for step, one in self.optimizers.items():
            if step in varying and one.reads_step(self.timescale(step, params))[0]:
                raise InputError(
                    f"The {OPTIMIZER_OF[step]} keeps its first step size in its state, as under "
                    f"optax.inject_hyperparams, so {step} cannot change with t. Leave that wrapper out."
                )

    def project(self, task: Task, params: Params, radius: Any) -> Params:
        """Return the params in their ball."""
        if self.rule.project:
            return like(params, self.rule.project(task, params, radius))
        return params | project(self.stepped(params), radius)

    def reaches_sphere(self, task: Task, params: Params, radius: Array) -> Array:
        """Say whether params are on their ball's sphere or beyond it: whether a slightly smaller ball moves them."""
        if not self.rule.project:
            return reaches_sphere(squared_norm(self.stepped(params)), radius)
        ulp = float(jnp.finfo(self.shared.gamma.dtype).eps)
        nearer = self.project(task, params, radius * (1 - 256 * ulp))

        def moved(before: Array, after: Array) -> Array:
            return jnp.abs(after - before).max(initial=0) > 4 * ulp * jnp.abs(before).max(initial=0)

        return jnp.array(jax.tree.leaves(jax.tree.map(moved, self.stepped(params), self.stepped(nearer)))).any()

    def constrains(self, numbers: Numbers) -> bool:
        """Say whether the rule's own projection may act at an infinite radius, as one onto a simplex does."""

        def unbounded(rule: BoundRule, numbers: Numbers, params: Params) -> Params:
            return rule.project(rule.task(numbers), params, math.inf)

        if not self.rule.project:
            return False
        traced = trace(unbounded, self, numbers, self.param_shapes(numbers))
        return traced.results != traced.arguments[2]

    def view(self, task: Task, params: Params) -> Params:
        return _arrays(self.rule.output(task, params)) if self.rule.output else params

    def residuals(self, task: Task, view: Params) -> dict[str, Any]:
        return _arrays(self.rule.residuals(task, view)) if self.rule.residuals else {}

    def scalar_errors(self, task: Task, view: Params) -> dict[str, Array]:
        return self.floats(self.rule.errors(task, view)) if self.rule.errors else {}

    def errors(self, task: Task, view: Params) -> dict[str, Array]:
        return self._errors(task, view, self.floats(self.residuals(task, view)))

    def _errors(self, task: Task, view: Params, residuals: dict[str, Any]) -> dict[str, Array]:
        return {name: squared_norm(vector) for name, vector in residuals.items()} | self.scalar_errors(task, view)

    def diagnostics(self) -> Diagnostics:
        declared = self.rule.diagnostics
        return declared(dict(self.program.static)) if callable(declared) else declared or {}

    def record(self, numbers: Numbers, view: Params) -> dict[str, dict[str, Array]]:
        """Return what is solved at each record."""
        task = self.task(numbers)
        residuals = self.floats(self.residuals(task, view))
        errors, measures = self._errors(task, view, residuals), self.diagnose(task, view, last=False)
        return {"error": errors, "residual": residuals, "measure": measures}

    def outcome(self, numbers: Numbers, view: Params) -> dict[str, dict[str, Array]]:
        """Return what is stored once, at the end. A pytree becomes one vector."""
        finals = {f"final_{name}": one if hasattr(one, "shape") else ravel_pytree(one)[0] for name, one in view.items()}
        kept = {name: array for name, array in finals.items() if array.size and name not in self.diagnostics()}
        return {"outcome": kept | self.diagnose(self.task(numbers), view, last=True)}

    def diagnose(self, task: Task, view: Params, *, last: bool) -> dict[str, Array]:
        """Return the diagnostics that are measured only at the end, or else the others."""
        chosen = {name: one for name, one in self.diagnostics().items() if one and (one.reduce == "last") == last}
        return {name: jnp.asarray(one.measure(task, view)) for name, one in chosen.items()}


@by_shapes
def random_leaves(bound: BoundRule, numbers: Numbers) -> list[bool]:
    """Say of each leaf of the first params whether it depends on the key."""
    traced = trace(BoundRule.first_params, bound, numbers, jax.random.key(0, impl="threefry2x32"))
    return [reads(traced, leaf, traced.arguments[2]) for leaf in jax.tree.leaves(traced.results)]


def like(params: Params, returned: Params) -> Params:
    """Return what one of the rule's functions returned, in the dtypes of the params."""
    return {
        name: jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), params[name], returned[name])
        for name in params
    }


def _arrays(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: jax.tree.map(jnp.asarray, entry) for name, entry in entries.items()}


def _is_whole(leaf: Array) -> bool:
    return not jnp.issubdtype(leaf.dtype, jnp.inexact)
