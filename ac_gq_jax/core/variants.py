"""Mini-batch, nested and variance-reduced forms of a two-timescale rule, each a wrapper from a rule to a rule.

Each takes one sample a tick, so that batch sizes compile nothing. Its own state is the memory entry `variant`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ac_gq_jax.core.engine import Clock, Every
from ac_gq_jax.core.hooks import Theory
from ac_gq_jax.core.parsers import choice, count, several
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Option, Values
from ac_gq_jax.errors import InputError, NotPredictable
from ac_gq_jax.mdp.sampling.alias import split_word

MAX_BATCH = 10**6
SECTION_V_BATCH = {"minibatch": 30, "nested": 5, "vr": 30}
LEAST_CAPACITY = 2048  # of the variance-reduced store. Each capacity is a compilation

# (task, the stepped entries, the wrapper's state, the sample, the rule's direction as a function of entries and sample)
Update = Callable[[Task, Params, Any, Sample, Callable], tuple[Params, Any]]


def _wrap(rule: Rule, clock: Clock, first: Callable[[Task, Params], Any], step: Update) -> Rule:
    """The rule's own memory moves once for each update."""

    def split(params: Params) -> tuple[Params, Params]:
        memory = {name: params[name] for name in rule.memory}
        return {name: entry for name, entry in params.items() if name not in (*memory, "variant")}, memory

    def start(task: Task, key: Array) -> Params:
        params = rule.start(task, key)
        return params | {"variant": first(task, split(params)[0])}

    def update(task: Task, params: Params, sample: Sample) -> Params:
        weights, memory = split(params)

        def direction(at: Params, given: Sample | None) -> Params:
            return split(_mean(rule, task, at | memory) if given is None else rule.update(task, at | memory, given))[0]

        along, state = step(task, weights, params["variant"], sample, direction)
        later = split(rule.update(task, weights | memory, sample))[1]
        return (
            along
            | optax.tree.where(clock.completes(task.settings, task.tick.number), later, memory)
            | {"variant": state}
        )

    def output(task: Task, params: Params) -> Params:
        inner = {name: entry for name, entry in params.items() if name != "variant"}
        return rule.output(task, inner) if rule.output else inner

    hooks = replace(rule._hooks, clock=clock, mean=None)
    return replace(rule, start=start, update=update, output=output, memory=(*rule.memory, "variant"), _hooks=hooks)


def _mean(rule: Rule, task: Task, params: Params) -> Params:
    """Return the exact mean of the update: in closed form, or over every (s, a, s′, a′)."""
    if rule._hooks.mean:
        return rule._hooks.mean(task, params)
    law = (task.law[..., None] * task.mdp.transition)[..., None] * task.mdp.behaviour
    state, action, next_state, next_action = jnp.indices(law.shape, jnp.int32).reshape(4, -1)
    every = Sample(state, action, task.mdp.reward[state, action, next_state], next_state, next_action)
    updates = jax.vmap(partial(rule.update, task, params))(every)
    return jax.tree.map(lambda values: jnp.tensordot(law.reshape(-1), values, 1), updates)


def _whole(size: Any) -> Any:
    """Return the ticks in a batch. An infinite one is the exact mean, which takes one."""
    return (jnp if isinstance(size, jax.Array) else np).nan_to_num(size, posinf=1).astype(np.int64)


def _scaled(factor: Array, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: factor.astype(leaf.dtype) * leaf, tree)


def minibatch(rule: Rule) -> Rule:
    """Every entry moves by its mean direction over `batch` consecutive samples."""
    clock = Every("batch")

    def step(task: Task, weights: Params, total: Params, sample: Sample, direction: Callable) -> tuple[Params, Params]:
        total, full = (
            optax.tree.add(total, direction(weights, sample)),
            clock.completes(task.settings, task.tick.number),
        )
        return _scaled(full / task.settings["batch"], total), _scaled(~full, total)

    return _wrap(rule, clock, lambda task, weights: optax.tree.zeros_like(weights), step)


class NestedClock(Clock):
    def period(self, settings: Values) -> Any:
        return _whole(settings["batch"]) * _whole(settings["inner_steps"]) + _whole(settings["outer_batch"])

    def samples(self, settings: Values, updates: Any) -> Any:
        return np.where(settings["exact"] & (updates > 0), np.inf, self.ticks(settings, updates))


def nested(rule: Rule) -> Rule:
    """Algorithm 2 of Wang, Zhou and Zou: T_c fast steps on batches of B, then one slow step on a batch of M.

    The slow step uses the fast weights just fitted or, as the paper prints it, those from before the inner loop.
    """
    clock = NestedClock()

    def first(task: Task, weights: Params) -> tuple[Params, Params]:
        return optax.tree.zeros_like(weights), {name: weights[name] for name in rule.fast}

    def step(task: Task, weights: Params, state: Any, sample: Sample, direction: Callable) -> tuple[Params, Any]:
        settings, (total, earlier) = task.settings, state
        batch, done = _whole(settings["batch"]), task.tick.number % clock.period(settings) + 1
        inner = done <= batch * _whole(settings["inner_steps"])
        size = jnp.where(inner, settings["batch"], settings["outer_batch"])
        if settings["nested_omega"] == "printed":
            fast = {name: weights[name] for name in rule.fast}
            earlier = optax.tree.where(done == 1, fast, earlier)
            weights = weights | optax.tree.where(inner, fast, earlier)
        if settings["exact"]:
            along = jax.lax.cond(jnp.isinf(size), lambda: direction(weights, None), lambda: direction(weights, sample))
        else:
            along = direction(weights, sample)
        total, full = optax.tree.add(total, along), jnp.where(inner, done % batch == 0, done == clock.period(settings))
        share = full / _whole(size).astype(size.dtype)
        moves = {name: _scaled(share * (inner == (name in rule.fast)), entry) for name, entry in total.items()}
        return moves, (_scaled(~full, total), earlier)

    return _wrap(rule, clock, first, step)


class EpochClock(Clock):
    """An epoch stores a batch of samples, and then takes as many steps."""

    def samples(self, settings: Values, updates: Any) -> Any:
        return np.ceil(updates / settings["batch"]) * settings["batch"]

    def ticks(self, settings: Values, updates: Any) -> Any:
        return updates + self.samples(settings, updates)

    def updates(self, settings: Values, tick: Array) -> Array:
        epochs, phase = jnp.divmod(tick, 2 * (batch := _whole(settings["batch"])))
        return epochs * batch + jnp.maximum(phase - batch, 0)

    def consumes(self, settings: Values, tick: Array) -> Array:
        return ~self.completes(settings, tick)


class Epoch(NamedTuple):
    anchor: Params  # the snapshot
    mean: Params  # the batch's mean direction at the anchor
    samples: Sample


def variance_reduced(rule: Rule) -> Rule:
    """Each step is along u(x) − u(anchor) + ū(anchor), for a sample drawn from the epoch's batch."""
    clock = EpochClock()

    def first(task: Task, weights: Params) -> Epoch:
        index = jnp.zeros(task.settings["capacity"], jnp.int32)
        return Epoch(weights, optax.tree.zeros_like(weights), Sample(index, index, index * 0.0, index, index))

    def step(task: Task, weights: Params, epoch: Epoch, sample: Sample, direction: Callable) -> tuple[Params, Epoch]:
        batch, storing = _whole(task.settings["batch"]), clock.consumes(task.settings, task.tick.number)
        phase = task.tick.number % (2 * batch)
        slot, drawn = jnp.minimum(phase, batch), split_word(task.tick.word, batch)[0]  # the slot `batch` is never read
        stored = jax.tree.map(
            lambda all_, one: jax.lax.dynamic_update_index_in_dim(all_, one, slot, 0), epoch.samples, sample
        )
        chosen = optax.tree.where(storing, sample, jax.tree.map(lambda all_: all_[drawn], stored))
        anchor = optax.tree.where(phase == 0, weights, epoch.anchor)
        at_anchor = direction(anchor, chosen)
        mean = optax.tree.add(_scaled(phase > 0, epoch.mean), _scaled(storing / task.settings["batch"], at_anchor))
        corrected = optax.tree.add(optax.tree.sub(direction(weights, chosen), at_anchor), mean)
        return _scaled(~storing, corrected), Epoch(anchor, mean, stored)

    return _wrap(rule, clock, first, step)


WRAPPERS = {"vanilla": lambda rule: rule, "minibatch": minibatch, "nested": nested, "vr": variance_reduced}
_batches, _nested = (
    several(count(1, MAX_BATCH, infinite=True)),
    (lambda s: s["variant"] == "nested", "--variant nested"),
)
SETTINGS = {
    "variant": Option(
        "vanilla",
        choice(*WRAPPERS),
        "vanilla, minibatch, nested or vr",
        needs=(lambda values: values["sampling"] in ("markov", "iid"), "--sampling markov or iid"),
    ),
    "batch": Option(
        lambda cell: SECTION_V_BATCH.get(cell["variant"]),
        _batches,
        "B, or vr's M (default: 30, or 5 if nested)",
        "batch",
        "job",
        (lambda values: values["variant"] != "vanilla", "--variant minibatch, nested or vr"),
    ),
    "outer_batch": Option(
        (30,), _batches, "nested: M; inf, here or for B, is the exact mean", "outer_batch", "job", _nested
    ),
    "inner_steps": Option(
        (10,), several(count(1, MAX_BATCH)), "nested: T_c, the fast steps in between", "inner_steps", "job", _nested
    ),
    "nested_omega": Option(
        "fitted",
        choice("fitted", "printed"),
        "nested: θ moves with the fitted ω, or the earlier one as printed",
        needs=_nested,
    ),
}


def with_variants(rule: Rule) -> Rule:
    """Return the rule with `--variant` and its flags. Their floors leave the batch variants no exponent of T alone."""

    def rate(settings: Values) -> Any:
        claimed = rule.rate(settings) if callable(rule.rate) else rule.rate
        return claimed if settings["variant"] == "vanilla" else None

    hooks = replace(rule._hooks, derive=_derive, theory=_theory, specialise=lambda s: WRAPPERS[s["variant"]](rule))
    return replace(rule, rate=rate, settings={**rule.settings, **SETTINGS}, _hooks=hooks)


def _derive(cells: list[Values]) -> list[Values]:
    if any(cell["batch"] == math.inf and cell["variant"] != "nested" for cell in cells):
        raise InputError("--batch inf applies only with --variant nested.")
    return [
        {
            "exact": math.inf in (cell["batch"], cell["outer_batch"]),
            "capacity": max(1 << cell["batch"].bit_length(), LEAST_CAPACITY) if cell["variant"] == "vr" else 0,
        }
        for cell in cells
    ]


def _theory(settings: Values) -> Theory:
    if settings["variant"] not in ("vanilla", "minibatch"):
        raise NotPredictable("it covers the vanilla and mini-batch variants only")
    return Theory({"variant": "vanilla", "batch": None}, settings["batch"] or 1)
