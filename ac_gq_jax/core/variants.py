"""Mini-batch, nested and variance-reduced forms of any rule, each a function from a rule to a rule.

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

from ac_gq_jax.core.bound_rule import like
from ac_gq_jax.core.clock import SINGLE_LOOP, Clock, Every
from ac_gq_jax.core.parsers import count, several
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting, Values, completed, flag
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.core.variant_memory import next_memory
from ac_gq_jax.errors import InputError, NotPredictable
from ac_gq_jax.jax_tools.pytrees import where_changed
from ac_gq_jax.mdp.sampling.alias import split_word

MAX_BATCH = 10**6
SECTION_V_BATCH = {"minibatch": 30, "nested": 5, "vr": 30}
LEAST_CAPACITY = 2048  # of the variance-reduced store. Each capacity is a compilation

# (task, the stepped entries, the wrapper's state, the sample, the rule's direction as a function of entries and sample)
# -> the direction, the next state, and whether this tick takes a step
Update = Callable[[Task, Params, Any, Sample, Callable], tuple[Params, Any, Array]]


class Variant(NamedTuple):
    """All of a cell's variant that a program is compiled for.

    Attributes:
        printed: whether the nested loop moves θ with the earlier ω.
        exact: whether a batch is infinite, and so the exact mean.
        capacity: of the variance-reduced store.
    """

    name: str
    printed: bool
    exact: bool
    capacity: int


class Varied(NamedTuple):
    """A variant's own state, and whether its last tick took a step. Only then does a rule's own projection act."""

    state: Any
    moved: Array | None


class Composed(Clock):
    """The ticks of a variant, whose `calls` counts the calls that the rule's own clock takes for ticks."""

    def __init__(self, calls: Clock, own: Clock) -> None:
        self.calls, self.own = calls, own

    def ticks(self, settings: Values, updates: Any) -> Any:
        return self.calls.ticks(settings, self.own.ticks(settings, updates))

    def updates(self, settings: Values, tick: Array) -> Array:
        return self.own.updates(settings, self.calls.updates(settings, tick))

    def samples(self, settings: Values, updates: Any) -> Any:
        return self.calls.samples(settings, self.own.samples(settings, updates))

    def consumes(self, settings: Values, tick: Array) -> Any:
        return self.calls.consumes(settings, tick) & self.own.consumes(settings, self.calls.updates(settings, tick))

    def moves_fast(self, settings: Values, tick: Array) -> Any:
        calls = self.calls.updates(settings, tick)
        return self.calls.moves_fast(settings, tick) & self.own.moves_fast(settings, calls)


def _wrap(
    rule: Rule, calls: Clock, first: Callable[[Task, Params], Any], step: Update, *, in_order: bool = False
) -> Rule:
    """Return the rule with another update, and no claim: a batch's floor leaves it no exponent of T alone."""

    def own(params: Params) -> Params:
        return {name: entry for name, entry in params.items() if name != "variant"}

    def stepped(params: Params) -> Params:
        return {name: entry for name, entry in own(params).items() if name not in rule.memory}

    def seen(task: Task) -> Task:
        tick = rule.clock.at(task.settings, calls.updates(task.settings, task.tick.number))
        return task._replace(tick=tick._replace(completes=False) if task.between_episodes is True else tick)

    def start(task: Task, key: Array) -> Params:
        params = jax.tree.map(jnp.asarray, rule.start(task, key))
        if "variant" in params:
            raise InputError("A variant keeps its state in the entry 'variant', so rename the rule's own.")
        weights = jax.tree.map(lambda leaf: leaf.astype(task.gamma.dtype), stepped(params))
        return params | {"variant": Varied(first(task, weights), jnp.bool_(True) if rule.project else None)}

    def update(task: Task, params: Params, sample: Sample) -> Params:
        if task.between_episodes is True:  # it is no sample of a batch
            return params | next_memory(rule, seen(task), own(params), sample, task.tick.completes, in_order)

        def direction(at: Params, given: Sample | None) -> Params:
            there = own(params) | at
            found = _mean(rule, seen(task), there) if given is None else rule.update(seen(task), there, given)
            return stepped(like(there, found))

        along, state, moves = step(task, stepped(params), params["variant"].state, sample, direction)
        state = Varied(state, moves if rule.project else None)
        completes = calls.completes(task.settings, task.tick.number)
        return along | next_memory(rule, seen(task), own(params), sample, completes, in_order) | {"variant": state}

    def output(task: Task, params: Params) -> Params:
        return rule.output(task, own(params)) if rule.output else own(params)

    def project(task: Task, params: Params, radius: Array) -> Params:
        assert rule.project is not None
        projected = like(own(params), rule.project(seen(task), own(params), radius))
        return params | where_changed(params["variant"].moved, projected, own(params))

    def policy(task: Task, params: Params, state: Array) -> Array:
        assert rule.policy is not None
        return rule.policy(seen(task), own(params), state)

    return replace(
        rule,
        start=start,
        update=update,
        output=output,
        project=project if rule.project else None,
        policy=policy if rule.policy else None,
        memory=(*rule.memory, "variant"),
        clock=Composed(calls, rule.clock),
        rate=None,
    )


def _mean(rule: Rule, task: Task, params: Params) -> Params:
    """Return the exact mean of the update: in closed form, or over every (s, a, r, s′, a′)."""
    if rule.mean:
        return rule.mean(task, params)
    mdp = task.mdp
    move = jnp.indices(mdp.transition.shape, jnp.int32).reshape(3, -1)
    share, reward = jnp.ones_like(mdp.reward), mdp.reward.reshape(-1)
    if (rows := mdp.random_rewards) is not None:  # they take the place of their means
        drawn = rows[:, :3].T.astype(jnp.int32)
        share = jnp.append(share.at[*drawn].set(0), rows[:, 3])
        move, reward = jnp.hstack([move, drawn]), jnp.append(reward, rows[:, 4])
    state, action, next_state = move
    law = (task.law[state, action] * mdp.transition[*move] * share.reshape(-1))[:, None] * mdp.behaviour[next_state]
    row, next_action = jnp.indices(law.shape, jnp.int32).reshape(2, -1)
    every = Sample(state[row], action[row], reward[row], next_state[row], next_action)
    updates = jax.vmap(partial(rule.update, task, params))(every)
    return jax.tree.map(lambda values: jnp.tensordot(law.reshape(-1), values, 1), updates)


def _whole(size: Any) -> Any:
    """Return the ticks in a batch. An infinite one is the exact mean, which takes one."""
    return (jnp if isinstance(size, jax.Array) else np).nan_to_num(size, posinf=1).astype(int)


def _scaled(factor: Array, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: factor.astype(leaf.dtype) * leaf, tree)


class BatchClock(Every):
    def moves_fast(self, settings: Values, tick: Array) -> Array:
        return self.completes(settings, tick)


def minibatch(rule: Rule, variant: Variant) -> Rule:
    """Every entry moves by its mean direction over `batch` consecutive samples."""
    clock = BatchClock("batch")

    def step(
        task: Task, weights: Params, total: Params, sample: Sample, direction: Callable
    ) -> tuple[Params, Params, Array]:
        total = optax.tree.add(total, direction(weights, sample))
        full = clock.completes(task.settings, task.tick.number)
        return _scaled(full / task.settings["batch"], total), _scaled(~full, total), full

    return _wrap(rule, clock, lambda task, weights: optax.tree.zeros_like(weights), step, in_order=True)


class NestedClock(Clock):
    def period(self, settings: Values) -> Any:
        return _whole(settings["batch"]) * _whole(settings["inner_steps"]) + _whole(settings["outer_batch"])

    def samples(self, settings: Values, updates: Any) -> Any:
        return np.where(settings["variant"].exact & (updates > 0), np.inf, self.ticks(settings, updates))

    def moves_fast(self, settings: Values, tick: Array) -> Array:
        batch, done = _whole(settings["batch"]), tick % self.period(settings) + 1
        return (done <= batch * _whole(settings["inner_steps"])) & (done % batch == 0)


def nested(rule: Rule, variant: Variant) -> Rule:
    """Algorithm 2 of Wang, Zhou and Zou: T_c fast steps on batches of B, then one slow step on a batch of M.

    The slow step uses the fast weights just fitted or, as the paper prints it, those from before the inner loop.
    """
    clock = NestedClock()

    def first(task: Task, weights: Params) -> tuple[Params, Params]:
        return optax.tree.zeros_like(weights), {name: weights[name] for name in rule.fast}

    def step(task: Task, weights: Params, state: Any, sample: Sample, direction: Callable) -> tuple[Params, Any, Array]:
        settings, (total, earlier) = task.settings, state
        batch, done = _whole(settings["batch"]), task.tick.number % clock.period(settings) + 1
        inner = done <= batch * _whole(settings["inner_steps"])
        size = jnp.where(inner, settings["batch"], settings["outer_batch"])
        if variant.printed:
            fast = {name: weights[name] for name in rule.fast}
            earlier = optax.tree.where(done == 1, fast, earlier)
            weights = weights | optax.tree.where(inner, fast, earlier)
        if variant.exact:
            along = jax.lax.cond(jnp.isinf(size), lambda: direction(weights, None), lambda: direction(weights, sample))
        else:
            along = direction(weights, sample)
        total, full = optax.tree.add(total, along), jnp.where(inner, done % batch == 0, done == clock.period(settings))
        share = full / _whole(size).astype(size.dtype)
        moves = {name: _scaled(share * (inner == (name in rule.fast)), entry) for name, entry in total.items()}
        return moves, (_scaled(~full, total), earlier), full

    return _wrap(rule, clock, first, step)


class EpochClock(Clock):
    """An epoch stores a batch of samples, and then takes as many steps."""

    def samples(self, settings: Values, updates: Any) -> Any:
        batch = _whole(settings["batch"])
        return -(-updates // batch) * batch

    def ticks(self, settings: Values, updates: Any) -> Any:
        return updates + self.samples(settings, updates)

    def updates(self, settings: Values, tick: Array) -> Array:
        epochs, phase = jnp.divmod(tick, 2 * (batch := _whole(settings["batch"])))
        return epochs * batch + jnp.maximum(phase - batch, 0)

    def consumes(self, settings: Values, tick: Array) -> Array:
        return ~self.completes(settings, tick)

    def moves_fast(self, settings: Values, tick: Array) -> Array:
        return self.completes(settings, tick)


class Epoch(NamedTuple):
    anchor: Params  # the snapshot
    mean: Params  # the batch's mean direction at the anchor
    samples: Sample


def variance_reduced(rule: Rule, variant: Variant) -> Rule:
    """Each step is along u(x) − u(anchor) + ū(anchor), for a sample drawn from the epoch's batch."""
    clock = EpochClock()

    def first(task: Task, weights: Params) -> Epoch:
        index = jnp.zeros(variant.capacity, jnp.int32)
        return Epoch(
            weights, optax.tree.zeros_like(weights), Sample(index, index, index.astype(task.gamma.dtype), index, index)
        )

    def step(
        task: Task, weights: Params, epoch: Epoch, sample: Sample, direction: Callable
    ) -> tuple[Params, Epoch, Array]:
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
        return _scaled(~storing, corrected), Epoch(anchor, mean, stored), ~storing

    return _wrap(rule, clock, first, step)


WRAPPERS = {"minibatch": minibatch, "nested": nested, "vr": variance_reduced}
_batches = several(count(1, MAX_BATCH, infinite=True))
_nested = (lambda values: values["variant"] == "nested", "--variant nested")
BATCH = Setting(
    lambda cell: SECTION_V_BATCH.get(cell["variant"]),
    "B, or vr's M (default: 30, or 5 if nested)",
    parse=_batches,
    dimension="batch",
    role="job",
    needs=(lambda values: values["variant"] != "vanilla", "--variant minibatch, nested or vr"),
)
NESTED = {
    "outer_batch": Setting(
        (30,),
        "nested: M; inf, here or for B, is the exact mean",
        parse=_batches,
        dimension="outer_batch",
        role="job",
        needs=_nested,
    ),
    "inner_steps": Setting(
        (10,),
        "nested: T_c, the fast steps in between",
        parse=several(count(1, MAX_BATCH)),
        dimension="inner_steps",
        role="job",
        needs=_nested,
    ),
    "nested_omega": Setting(
        "fitted",
        "nested: θ moves with the fitted ω, or the earlier one as printed",
        choices=("fitted", "printed"),
        needs=_nested,
    ),
}


def variant_settings(rule: Rule) -> dict[str, Setting]:
    """Return `--variant` and its flags, for the variants that suit a rule and need no name that it has taken."""
    taken = set(map(flag, rule.settings))
    if not taken.isdisjoint(("--variant", "--batch")):
        return {}
    offered, more = ["vanilla", "minibatch"], {}
    if not rule.policy and not rule.sampler and rule.clock is SINGLE_LOOP:  # its samples do not depend on its params
        if rule.fast and taken.isdisjoint(map(flag, NESTED)):
            offered, more = [*offered, "nested"], NESTED
        offered.append("vr")
    words = f"{', '.join(offered[:-1])} or {offered[-1]}"
    variant = Setting("vanilla", words, choices=tuple(offered), samplings=("markov", "iid", "synchronous"))
    return {name: completed(name, one) for name, one in ({"variant": variant, "batch": BATCH} | more).items()}


def vary(rule: Rule, settings: Values) -> tuple[Rule, Values, Values]:
    """Return the rule that a cell runs, and the static and the traced settings that its variant reads."""
    offered = variant_settings(rule)
    if not offered or (name := settings["variant"]) == "vanilla":
        return rule, {}, {}
    sizes = {key: settings[key] for key, one in offered.items() if one.role == "job"}
    if sizes["batch"] == math.inf and name != "nested":
        raise InputError("--batch inf applies only with --variant nested.")
    if settings["sampling"] == "synchronous" and name != "minibatch":
        raise InputError(f"--variant {name} applies only with --sampling markov or iid.")
    capacity = max(1 << sizes["batch"].bit_length(), LEAST_CAPACITY) if name == "vr" else 0
    printed = "nested_omega" in offered and settings["nested_omega"] == "printed"
    variant = Variant(name, printed, math.inf in sizes.values(), capacity)
    return WRAPPERS[name](rule, variant), {"variant": variant}, sizes


def unbatched(rule: Rule, settings: Values) -> Theory:
    """Return a cell as the vanilla rule on averaged samples, or raise NotPredictable."""
    if not variant_settings(rule) or settings["variant"] == "vanilla":
        return Theory({})
    if settings["variant"] != "minibatch":
        raise NotPredictable("it covers the vanilla and mini-batch variants only")
    return Theory({"variant": "vanilla", "batch": None}, settings["batch"])
