"""The engine that runs any rule: draw a sample, step along the update, project."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule, like
from ac_gq_jax.core.engine import Engine, Law, Numbers, Sampler, Snapshot, at_tick
from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.jax_tools.runtime import BATCHED_WORK
from ac_gq_jax.sweep.lanes import MAX_ENTRIES, MIN_RUNS, run_steps

LONG = 1024  # entries. Up to here, the calls to solve or to dispatch cost more than the arithmetic


class State(NamedTuple):
    params: Params
    position: Any
    projected: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plain(Engine):
    """A lane holds a radius only if it is finite.

    Attributes:
        entries: the size of the largest stepped array.
        finite: whether the rule's tables hold no infinity and no NaN.
    """

    bound: BoundRule
    sampler: Sampler
    entries: int = field(metadata=STATIC)
    finite: bool = field(metadata=STATIC)

    def start(self, numbers: Numbers, key: Array, step_key: Array) -> State:
        task, params = self.bound.task(numbers), self.bound.first_params(numbers, self.sampler.start_key(key))
        noise = at_tick(self.noise(step_key, jnp.int64(0)), jnp.int64(0))
        return State(params, self.sampler.first(task, params, key, noise), jnp.int64(0))

    def noise(self, step_key: Array, block: Array) -> Any:
        return self.sampler.noise(step_key, block)

    def update(self, task: Task, state: State, noise: Any) -> tuple[Params, Any]:
        """Return what the rule's update does, and the sampler's next position."""
        consumes = self.bound.rule._hooks.clock.consumes(task.settings, task.tick.number)
        sample, position = self.sampler.draw(task, state.params, state.position, noise, consumes)
        return self.bound.update(task, state.params, sample), position

    def step(self, numbers: Numbers, state: State, noise: Any, tick: Array) -> State:
        task = self.bound.task(numbers, tick, self.sampler.word(noise))
        params, position = self.update(task, state, noise)
        for name, size in self.bound.step_sizes(numbers, task.step, params).items():
            params[name] = jax.tree.map(lambda now, along, by=size: now + by * along, state.params[name], params[name])
        if "radius" not in numbers:
            return State(params, position, state.projected)
        params, on_sphere = self.bound.project(task, params, numbers["radius"])
        completes = self.bound.rule._hooks.clock.completes(task.settings, task.tick.number)
        return State(params, position, state.projected + (on_sphere & completes))

    def steps(self, numbers: Numbers, state: State, noise: Any, first: Array, end: Array) -> State:
        if self.bound.program.token is not None:  # a custom rule for vmap cannot hold every effect
            return super().steps(numbers, state, noise, first, end)
        return _steps(self, numbers, state, noise, first, end)

    def snapshot(self, numbers: Numbers, state: State) -> Snapshot:
        view = self.bound.view(self.bound.task(numbers), state.params)
        return Snapshot(view, state.projected, self.sampler.faulty(state.position))

    def runs_last(self) -> bool:
        return self.entries <= MAX_ENTRIES and not self.sampler.solves()

    def has_long_arrays(self) -> bool:
        return self.entries > LONG

    def cpu_batches(self) -> dict[int, float]:
        if self.sampler.solves():  # see BATCHED_WORK
            small = not self.has_long_arrays() and 16 * self.bound.shared.mdp.states**3 <= BATCHED_WORK
            return {1: 1.0} | ({16: 0.4} if small else {})
        return {8: 1.0, 4: 1.25, 1: 1.75} | ({MIN_RUNS: 0.76, 32: 0.74, 40: 0.75} if self.runs_last() else {20: 1.0})

    def nanoseconds(self) -> float:
        return 30.0 + 7 * max(self.entries, self.sampler.draws())


_steps = jax.custom_batching.custom_vmap(Engine.steps)


@_steps.def_vmap
def _batch_steps(runs: int, mapped: list, engine: Plain, *arguments: Any) -> tuple[State, Any]:
    """Return the runs' states, and that they are mapped. The driver maps the lanes, the states and the noise."""
    if runs >= MIN_RUNS and engine.runs_last():
        return run_steps(type(engine).step, engine, *arguments), mapped[2]
    return jax.vmap(Engine.steps, (None, 0, 0, 0, None, None))(engine, *arguments), mapped[2]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NoDraws(Sampler):
    """Stands in for the rule's sampler where nothing is drawn. It keeps that one's starts."""

    keys: Sampler | None
    solving: bool = field(metadata=STATIC)

    def start_key(self, key: Array) -> Array:
        return super().start_key(key) if self.keys is None else self.keys.start_key(key)

    def noise(self, key: Array, block: Array) -> None:
        return None

    def first(self, task: Task, params: Params, key: Array, noise: None) -> None:
        return None

    def draw(self, task: Task, params: Params, position: None, noise: None, consumes: Any) -> tuple[None, None]:
        return None, None

    def draws(self) -> float:
        return 0

    def solves(self) -> bool:
        return self.solving


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mean(Plain):
    """Follows the exact mean of the i.i.d. update."""

    law: Law

    def update(self, task: Task, state: State, noise: None) -> tuple[Params, None]:
        closed_form = self.bound.rule._hooks.mean
        mean = closed_form(task, state.params) if closed_form else mean_update(self.bound, self.law, task, state.params)
        return like(state.params, mean), None


def mean_update(bound: BoundRule, law: Law, task: Task, params: Params) -> Params:
    """Return the mean of `update` over a law."""

    def mean(probability: Array, values: Array) -> Array:
        if not jnp.issubdtype(values.dtype, jnp.floating):
            return values[probability.argmax()]  # a count has no use for a fraction
        # An outcome that cannot happen may well give NaN, as an importance ratio does.
        possible = jnp.expand_dims(probability != 0, range(1, values.ndim))
        return jnp.tensordot(probability, jnp.where(possible, values, 0), 1)

    result: Params = {}
    for source in law.sources(task, params):
        updates = jax.vmap(partial(bound.update, task, params))(source.samples)
        means = jax.tree.map(partial(mean, source.probability), updates)
        result = means | result | {name: means[name] for name in source.moves or ()}
    return result
