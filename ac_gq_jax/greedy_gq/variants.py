"""Greedy-GQ's variants, for the driver. Each takes one sample a tick, so that batch sizes compile nothing."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ac_gq_jax.algorithm import BLOCK, STATIC, Algorithm, Knobs, when
from ac_gq_jax.greedy_gq.equations import Problem, Weights, direction, move
from ac_gq_jax.greedy_gq.exact import mean_direction
from ac_gq_jax.mdp.alias import AliasSampler, random_words, split_word
from ac_gq_jax.projection import project, squared_norm


class State(NamedTuple):
    weights: Weights
    position: Array  # the MDP's state
    output: Array  # θ_W, once W updates are done
    output_step: Array  # W
    projected: Array  # ticks at which the projection acted
    memory: Any  # the variant's own


@dataclass(frozen=True)
class GreedyGQ(Algorithm):
    """What the variants share: the start, the sampler, the projection and the random output."""

    problem: Problem
    sampler: AliasSampler
    theta0: Array
    projects: Array  # whether any run has a finite radius

    @abstractmethod
    def learn(
        self, knobs: Knobs, weights: Weights, memory: Any, outcome: Array, word: Array, tick: Array
    ) -> tuple[Weights, Any]:
        """Return the weights and the memory after one tick, before any projection."""

    def empty_memory(self, weights: Weights) -> Any:
        return None

    def consumes(self, tick: Array) -> Array | bool:
        """Say whether this tick takes a new sample."""
        return True

    def direction(self, knobs: Knobs, weights: Weights, outcome: Array) -> Weights:
        return direction(self.problem._replace(sigma=knobs.sigma), weights, self.sampler.transition(outcome))

    def start(self, knobs: Knobs, key: Array) -> State:
        first = project(self.theta0, knobs.radius)
        weights = Weights(first, jnp.zeros_like(first))
        output_step = jax.random.randint(jax.random.fold_in(key, 1), (), 0, knobs.horizon, jnp.int64)
        return State(
            weights, self.sampler.first_state(key), first, output_step, jnp.int64(0), self.empty_memory(weights)
        )

    def draw(self, key: Array) -> Array:
        return random_words(key, BLOCK)

    def step(self, knobs: Knobs, state: State, noise: Array, tick: Array) -> State:
        def keep_in_ball(current: tuple[Weights, Array]) -> tuple[Weights, Array]:
            (theta, omega), count = current
            outside = jnp.maximum(squared_norm(theta), squared_norm(omega)) > knobs.radius**2
            return Weights(project(theta, knobs.radius), project(omega, knobs.radius)), count + outside

        outcome = self.sampler.pick(state.position, noise)
        weights, memory = self.learn(knobs, state.weights, state.memory, outcome, noise, tick)
        weights, projected = when(self.projects, keep_in_ball, (weights, state.projected))
        position = jnp.where(self.consumes(tick), self.sampler.transition(outcome).next_state, state.position)
        output = jnp.where(tick < self.ticks(state.output_step), weights.theta, state.output)
        return State(weights, position, output, state.output_step, projected, memory)

    def snapshot(self, knobs: Knobs, state: State) -> State:
        return state._replace(position=None, memory=None)  # type: ignore[arg-type]

    def nanoseconds(self) -> float:
        return 30.0 + 1.5 * self.problem.features[0].size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Vanilla(GreedyGQ):
    """Algorithm 1."""

    def learn(
        self, knobs: Knobs, weights: Weights, memory: None, outcome: Array, word: Array, tick: Array
    ) -> tuple[Weights, None]:
        return move(weights, self.direction(knobs, weights, outcome), knobs.alpha, knobs.beta), None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MiniBatch(GreedyGQ):
    """θ and ω move by the means of G and H over `batch` consecutive samples."""

    batch: Array

    def ticks(self, updates: Any) -> Any:
        return updates * self.batch

    def empty_memory(self, weights: Weights) -> Weights:
        return optax.tree.zeros_like(weights)

    def learn(
        self, knobs: Knobs, weights: Weights, memory: Weights, outcome: Array, word: Array, tick: Array
    ) -> tuple[Weights, Weights]:
        def apply(current: tuple[Weights, Weights]) -> tuple[Weights, Weights]:
            return move(*current, knobs.alpha / self.batch, knobs.beta / self.batch), self.empty_memory(weights)

        total = optax.tree.add(memory, self.direction(knobs, weights, outcome))
        return when((tick + 1) % self.batch == 0, apply, (weights, total))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nested(GreedyGQ):
    """Algorithm 2: `inner_steps` (T_c) steps of ω on batches of B, then one step of θ on `outer_batch` (M).

    θ moves with the ω just fitted or, if `lagged`, with the ω from before the inner loop, as the paper prints it.
    An infinite batch is the exact mean, which takes one tick.
    """

    batch: Array
    outer_batch: Array
    inner_steps: Array
    lagged: Array
    exact_inner: Array
    exact_outer: Array

    def samples(self, updates: Any) -> Any:
        return np.where((self.exact_inner | self.exact_outer) & (updates > 0), np.inf, self.ticks(updates))

    def ticks(self, updates: Any) -> Any:
        return updates * (self.batch * self.inner_steps + self.outer_batch)

    def empty_memory(self, weights: Weights) -> tuple[Weights, Array]:
        return optax.tree.zeros_like(weights), weights.omega

    def learn(
        self, knobs: Knobs, weights: Weights, memory: tuple[Weights, Array], outcome: Array, word: Array, tick: Array
    ) -> tuple[Weights, tuple[Weights, Array]]:
        done = tick % self.ticks(1) + 1
        inner = done <= self.batch * self.inner_steps
        total, earlier_omega = memory
        used = weights._replace(omega=jnp.where(self.lagged & ~inner, earlier_omega, weights.omega))

        def apply(current: tuple[Weights, Weights, Array]) -> tuple[Weights, Weights, Array]:
            weights, total, earlier_omega = current
            moved = move(weights, total, ~inner * knobs.alpha / self.outer_batch, inner * knobs.beta / self.batch)
            return moved, optax.tree.zeros_like(total), jnp.where(inner, earlier_omega, moved.omega)

        def exact(_: Weights) -> Weights:
            return mean_direction(self.problem._replace(sigma=knobs.sigma), used)

        sampled = self.direction(knobs, used, outcome)
        total = optax.tree.add(total, when(jnp.where(inner, self.exact_inner, self.exact_outer), exact, sampled))
        full = jnp.where(inner, done % self.batch == 0, done == self.ticks(1))
        weights, total, earlier_omega = when(full, apply, (weights, total, earlier_omega))
        return weights, (total, earlier_omega)


class Epoch(NamedTuple):
    anchor: Weights  # the snapshot
    mean: Weights  # Ḡ and H̄ at the anchor
    outcomes: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VarianceReduced(GreedyGQ):
    """Each epoch stores `batch` samples and their mean direction at an anchor, then takes `batch` corrected steps."""

    batch: Array
    capacity: int = field(metadata=STATIC)  # more than `batch`: the last slot takes the writes that are not wanted

    def samples(self, updates: Any) -> Any:
        return (updates + self.batch - 1) // self.batch * self.batch

    def ticks(self, updates: Any) -> Any:
        return updates + self.samples(updates)

    def consumes(self, tick: Array) -> Array:
        return tick % (2 * self.batch) < self.batch

    def empty_memory(self, weights: Weights) -> Epoch:
        return Epoch(weights, optax.tree.zeros_like(weights), jnp.zeros(self.capacity, jnp.uint32))

    def learn(
        self, knobs: Knobs, weights: Weights, memory: Epoch, outcome: Array, word: Array, tick: Array
    ) -> tuple[Weights, Epoch]:
        phase, storing = tick % (2 * self.batch), self.consumes(tick)
        anchor = optax.tree.where(phase == 0, weights, memory.anchor)
        outcomes = jax.lax.dynamic_update_index_in_dim(memory.outcomes, outcome, jnp.minimum(phase, self.batch), 0)
        chosen = jnp.where(storing, outcome, outcomes[split_word(word, self.batch)[0]])
        at_anchor = self.direction(knobs, anchor, chosen)
        mean = jax.tree.map(lambda m, d: jnp.where(phase == 0, 0, m) + storing * d / self.batch, memory.mean, at_anchor)
        corrected = optax.tree.add(optax.tree.sub(self.direction(knobs, weights, chosen), at_anchor), mean)
        return move(weights, corrected, ~storing * knobs.alpha, ~storing * knobs.beta), Epoch(anchor, mean, outcomes)
