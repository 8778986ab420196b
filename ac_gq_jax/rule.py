"""A user's own update rule, and its adapters to the driver and the predictor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.algorithm import BLOCK, STATIC, Algorithm, Dynamics, Knobs, Referee, Source
from ac_gq_jax.mdp.alias import AliasSampler, random_words
from ac_gq_jax.mdp.exact import stationary_law
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.moves import Moves
from ac_gq_jax.mdp.sampling import Transition, choose, transition_law
from ac_gq_jax.projection import apply_step, project, squared_norm

PREDICTED_STARTS = 16  # how many draws of a random start the prediction averages


class Task(NamedTuple):
    """What a rule's functions are told.

    Attributes:
        mdp: the MDP that is sampled.
        features: its (S, A, N) features.
        gamma: the discount.
        law: the (S, A) stationary law of its behaviour policy.
        settings: this run's value of each of the rule's own settings.
        step: t, the count of updates so far, as a float. It is 0 in `start` and `residuals`.
    """

    mdp: MDP
    features: Array
    gamma: Array
    law: Array
    settings: dict[str, Array]
    step: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    """An update rule, as pure JAX functions for one seed and one sample. `params` is a dict of arrays.

    Attributes:
        start: (task, key) -> params.
        update: (task, params, sample) -> the direction, shaped like params. Step sizes are applied outside.
        residuals: (task, params) -> {name: vector}. Each vector's squared norm is an exact error.
        rate: the claimed exponent of T, for every error or by name. None gives slopes without verdicts.
        log_power: the power of log T in that claim.
        fast: the entries of params that move by beta. The others move by alpha.
        settings: the rule's own numbers, with their defaults. Each becomes a flag that takes a list.
        policy: (task, params, state) -> probabilities of actions, if the rule chooses its own.
        defaults: other defaults for the settings of `run`, such as an MDP.
    """

    start: Callable[[Task, Array], dict[str, Array]]
    update: Callable[[Task, dict[str, Array], Transition], dict[str, Array]]
    residuals: Callable[[Task, dict[str, Array]], dict[str, Array]]
    rate: float | Mapping[str, float] | None = None
    log_power: float = 0.0
    fast: tuple[str, ...] = ()
    settings: Mapping[str, float] = field(default_factory=dict)
    policy: Callable[[Task, dict[str, Array], Array], Array] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BoundRule:
    """A rule with its task."""

    shared: Task
    rule: Rule = field(metadata=STATIC)

    def task(self, knobs: Knobs, step: Any = 0) -> Task:
        settings = {name: knobs.custom[name] for name in self.rule.settings}
        return self.shared._replace(settings=settings, step=jnp.asarray(step, self.shared.gamma.dtype))

    def floats(self, tree: Any) -> Any:
        return {name: jnp.asarray(leaf, self.shared.gamma.dtype) for name, leaf in tree.items()}

    def start(self, knobs: Knobs, key: Array) -> dict[str, Array]:
        return self.floats(self.rule.start(self.task(knobs), key))

    def step_sizes(self, knobs: Knobs, params: dict[str, Array], step: Any) -> dict[str, Array]:
        elapsed = self.task(knobs, step).step + 1
        alpha, beta = (getattr(knobs, n) * elapsed ** -knobs.custom[f"{n}_decay"] for n in ("alpha", "beta"))
        return {name: jnp.full_like(leaf, beta if name in self.rule.fast else alpha) for name, leaf in params.items()}

    def action_law(self, task: Task, params: dict[str, Array], state: Array) -> Array:
        if self.rule.policy is None:
            return task.mdp.behaviour[state]
        weights = jnp.where(task.mdp.available[state], self.rule.policy(task, params, state), 0)
        return weights / weights.sum()

    def policy(self, task: Task, params: dict[str, Array]) -> Array:
        return jax.vmap(partial(self.action_law, task, params))(jnp.arange(task.mdp.states))


class State(NamedTuple):
    params: dict[str, Array]
    position: Array
    projected: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RuleAlgorithm(Algorithm):
    """Unless the rule chooses its actions, it sees the very samples that Greedy-GQ sees with the same seed."""

    bound: BoundRule
    sampler: AliasSampler
    moves: Moves
    iid: bool = field(metadata=STATIC)

    def start(self, knobs: Knobs, key: Array) -> State:
        params = self.bound.start(knobs, jax.random.fold_in(key, 1))
        return State(params, self.sampler.first_state(key), jnp.int64(0))

    def draw(self, key: Array) -> Array:
        others = jax.random.bits(jax.random.fold_in(key, 1), (BLOCK, 3), jnp.uint32)
        return jnp.column_stack([random_words(key, BLOCK), others])

    def sample(self, task: Task, state: State, words: Array) -> Transition:
        uniforms = (words >> 8).astype(jnp.float32) * 2.0**-24

        def act(where: Array, uniform: Array) -> Array:
            return choose(jnp.cumsum(self.bound.action_law(task, state.params, where)), uniform)

        if self.bound.rule.policy is None:
            here, action, reward, there, _ = self.sampler.transition(self.sampler.pick(state.position, words[0]))
        else:
            here = state.position
            if self.iid:
                law = stationary_law(task.mdp, self.bound.policy(task, state.params))
                here = choose(jnp.cumsum(law.sum(-1)), uniforms[3])
            action = act(here, uniforms[0])
            there, reward = self.moves.draw(here, action, uniforms[2])
        here, action, there = (index.astype(jnp.int32) for index in (here, action, there))
        return Transition(here, action, reward, there, act(there, uniforms[1]))

    def step(self, knobs: Knobs, state: State, noise: Array, tick: Array) -> State:
        task = self.bound.task(knobs, tick)
        sample = self.sample(task, state, noise)
        direction = self.bound.floats(self.bound.rule.update(task, state.params, sample))
        moved = apply_step(state.params, optax.tree.mul(self.bound.step_sizes(knobs, direction, tick), direction))
        outside = squared_norm(moved) > knobs.radius**2
        return State(project(moved, knobs.radius), sample.next_state.astype(jnp.uint32), state.projected + outside)

    def snapshot(self, knobs: Knobs, state: State) -> State:
        return state

    def cpu_batches(self) -> dict[int, float]:
        solves = self.iid and self.bound.rule.policy is not None  # see BATCHED_WORK
        return {1: 1.0} if solves else super().cpu_batches()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RuleReferee(Referee):
    bound: BoundRule

    def errors(self, knobs: Knobs, snapshot: State) -> dict[str, Array]:
        residuals = self.bound.rule.residuals(self.bound.task(knobs), snapshot.params)
        return {name: squared_norm(vector) for name, vector in residuals.items()}

    def outcome(self, knobs: Knobs, snapshot: State) -> dict[str, Array]:
        finals = snapshot.params | self.errors(knobs, snapshot)
        return {f"final_{name}": values for name, values in finals.items()} | {"projected": snapshot.projected}

    def work(self) -> int:
        mdp = self.bound.shared.mdp
        return mdp.states**3 + mdp.transition.size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RuleDynamics(Dynamics):
    """`transitions` includes next actions."""

    bound: BoundRule
    transitions: Transition
    markov: bool = field(metadata=STATIC)
    states: int = field(metadata=STATIC)

    def params(self, knobs: Knobs, x: Array) -> dict[str, Array]:
        return ravel_pytree(self.bound.start(knobs, jax.random.key(0)))[1](x)

    def starts(self, knobs: Knobs) -> NDArray:
        keys = jax.random.split(jax.random.key(0), PREDICTED_STARTS)
        return np.unique(jax.vmap(lambda key: ravel_pytree(self.bound.start(knobs, key))[0])(keys), axis=0)

    def step_sizes(self, knobs: Knobs, time: Array) -> Array:
        # Step t covers the times from t to t + 1, so the time at its middle stands for it.
        return ravel_pytree(self.bound.step_sizes(knobs, self.bound.start(knobs, jax.random.key(0)), time - 0.5))[0]

    def sources(self, knobs: Knobs, x: Array, time: Array) -> list[Source]:
        task, params = self.bound.task(knobs, time), self.params(knobs, x)
        directions = jax.vmap(
            lambda sample: ravel_pytree(self.bound.floats(self.bound.rule.update(task, params, sample)))[0]
        )
        probability = transition_law(task.mdp, self.bound.policy(task, params), self.transitions, next_actions=True)
        link = (self.transitions.state, self.transitions.next_state) if self.markov else None
        return [Source(probability, directions(self.transitions), link)]

    def residuals(self, knobs: Knobs, x: Array) -> dict[str, Array]:
        residuals = self.bound.rule.residuals(self.bound.task(knobs), self.params(knobs, x))
        return {name: jnp.ravel(vector) for name, vector in residuals.items()}
