"""One step of any rule: `take_step` draws a sample, asks the rule's `update` for a direction, moves, and projects.

These functions are pure, and everything else stands on them. A tick is one call of `update`. Most rules count each as
one of their T updates; a mini-batch or an inner loop takes several.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.means import ExactMean
from ac_gq_jax.core.rule import Numbers, Params, Task
from ac_gq_jax.core.sampling import BLOCK, Sampler, at_tick
from ac_gq_jax.jax_tools.projection import squared_norm
from ac_gq_jax.jax_tools.pytrees import when, where_changed
from ac_gq_jax.jax_tools.streams import as_key, fold_in

START_STREAM, SAMPLE_STREAM = 0, 1


class State(NamedTuple):
    """All that one run carries.

    Attributes:
        params: the rule's.
        position: the sampler's, such as the MDP's current state.
        projected: how many updates ended on the projection's sphere.
        key: the two words of the run's key.
        tick: how many times `update` has been called.
        numbers: the step sizes, the radius if it is finite, the rule's own numbers and the horizon.
        optimizers: the state of each Optax optimiser, by the name of its step.
        noise: the sampler's random numbers for the current block of ticks.
        solved: what `prepare` solved, if this run's numbers made it solve again.
    """

    params: Params
    position: Any
    projected: Array
    key: Array
    tick: Array
    numbers: Numbers
    optimizers: dict[str, Any]
    noise: Any = None
    solved: Any = None


def run_key(seed: Any, index: Any) -> Array:
    """Return the key of one run under `--seed`. It does not depend on which others run beside it."""
    return fold_in(jax.random.key(seed, impl="threefry2x32"), index)


def init(rule: BoundRule, sampler: Sampler, numbers: Numbers, key: Array) -> State:
    """Return the first state."""
    start_key, zero = fold_in(key, START_STREAM), jnp.zeros((), int)
    params = rule.first_params(numbers, sampler.start_key(start_key))
    noise = sampler.noise(fold_in(key, SAMPLE_STREAM), zero)
    position = sampler.first(rule.task(numbers), params, start_key, at_tick(noise, zero))
    return State(
        params, position, zero, jax.random.key_data(key), zero, numbers, rule.first_optimizers(numbers, params), noise
    )


def take_step(rule: BoundRule, sampler: Sampler, state: State, noise: Any) -> State:
    """Return the state one tick later, given that tick's random numbers."""
    task, params = rule.task(state.numbers, state.tick), state.params
    if isinstance(sampler, ExactMean):
        direction, position = sampler.mean_update(rule, task, params), None
    else:
        sample, position = sampler.draw(task, params, state.position, noise)
        told = update_task(rule, sampler, state, noise)
        params = rule.between_episodes(told, params, sampler.last_state(state.position), sample)
        direction = rule.update(told, params, sample)

    moved = move(params, direction, rule.step_sizes(state.numbers, task.step, params))
    optimised, optimizers = optimise(rule, task, state, direction)
    moved |= optimised
    params = rule.project(task, moved, state.numbers.get("radius", math.inf))

    projected = state.projected
    if "radius" in state.numbers:
        projected += rule.reaches_sphere(task, moved, state.numbers["radius"]) & task.tick.completes
    return state._replace(
        params=params, position=position, projected=projected, optimizers=optimizers, tick=state.tick + 1
    )


def move(params: Params, direction: Params, step_sizes: Params) -> Params:
    """Return θ + α·direction for each entry that has a step size. The others are memory, and take their new value."""

    def step(size: Array, now: Array, along: Array) -> Array:
        return now + size * along

    stepped = {
        name: jax.tree.map(partial(step, size), params[name], direction[name]) for name, size in step_sizes.items()
    }
    return direction | stepped


def optimise(rule: BoundRule, task: Task, state: State, direction: Params) -> tuple[Params, dict[str, Any]]:
    """Return the entries that an Optax optimiser moves in the place of `move`, and each optimiser's next state."""
    moved, later = Params(), {}
    for step, stepper in rule.optimizers.items():
        before = rule.timescale(step, state.params), state.optimizers[step]
        along, size = rule.timescale(step, direction), rule.step_size(step, state.numbers, task.step)
        after = stepper.optimise(size, before[0], along, before[1])
        # Inside a batch or an inner loop a direction of 0 is no step, and momentum must not move on it.
        due = rule.rule.clock.moves_fast(task.settings, state.tick) if step == "beta" else task.tick.completes
        weights, later[step] = after if due is True else where_changed(due | (squared_norm(along) != 0), after, before)
        moved |= weights
    return moved, later


def update_task(rule: BoundRule, sampler: Sampler, state: State, noise: Any) -> Task:
    """Return the task that `update` is given, which alone has random numbers."""
    return rule.task(state.numbers, state.tick, sampler.word(noise), as_key(state.key))


def advance(rule: BoundRule, sampler: Sampler, state: State) -> State:
    """Draw this tick's random numbers, and take the step. They come a block at a time, which costs far less."""

    def next_block(_: Any) -> Any:
        return sampler.noise(fold_in(as_key(state.key), SAMPLE_STREAM), state.tick // BLOCK)

    state = state._replace(noise=when(state.tick % BLOCK == 0, next_block, state.noise))
    return take_step(rule, sampler, state, at_tick(state.noise, state.tick))


def output(rule: BoundRule, state: State) -> Params:
    """Return what the rule would return if it stopped now."""
    return rule.view(rule.task(state.numbers), state.params)


def errors(rule: BoundRule, state: State) -> dict[str, Array]:
    """Return the exact errors of that output."""
    return rule.errors(rule.task(state.numbers), output(rule, state))
