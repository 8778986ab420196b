"""Actor-critic (Algorithm 1) for the driver: the sampling and the actor, around any of the fast critics."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.actor_critic.actor import Actor, Theta, masked_softmax, network_parameters, policy, with_floor
from ac_gq_jax.actor_critic.fast_critics import KernelCritic
from ac_gq_jax.actor_critic.products import put_row
from ac_gq_jax.actor_critic.updates import update_actor
from ac_gq_jax.algorithm import BLOCK, STATIC, Algorithm, Knobs
from ac_gq_jax.mdp.moves import Moves
from ac_gq_jax.mdp.resolvent import change_row, discounted_inverse, draw_state, running_sum, stationary_inverse
from ac_gq_jax.mdp.sampling import Transition, choose, sample_index

# Keeping the occupancy costs S² a step. Past this many states the paper's own rollout is cheaper.
ROLLOUT_FROM_STATES = 33


class Laws(NamedTuple):
    """What sampling needs to know of the current policy. The inverses are those of `mdp.resolvent`."""

    policy: Array
    occupancy: Array | None
    stationary: Array | None


class State(NamedTuple):
    critic: Any
    shadow: Any  # an infinite-width critic that is fed the same transitions
    theta: Theta
    laws: Laws
    position: Array
    rollout_key: Array


class Snapshot(NamedTuple):
    theta: Theta
    q: Array
    shadow: Array | None
    distance: Array
    projected: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ActorCritic(Algorithm):
    """One tick is one step of the critic. The actor moves at the last of every `inner_steps` ticks.

    Attributes:
        transition, first: the MDP's transitions and start, in the dtype in which the laws are kept.
        actor_width: the width of a network actor, or None for a table.
    """

    critic: Any
    shadow: KernelCritic | None
    actor: Actor
    moves: Moves
    transition: Array
    first: Array
    gamma: Array
    inner_steps: Array
    iid: bool = field(metadata=STATIC)
    actor_width: int | None = field(metadata=STATIC)

    @staticmethod
    def keys(key: Array) -> Array:
        """Return the keys of the critic, the actor, the first state and the rollouts."""
        return jax.random.split(key, 4)

    def start(self, knobs: Knobs, key: Array) -> State:
        critic_key, actor_key, position_key, rollout_key = self.keys(key)
        critic, theta = self.critic.start(critic_key, knobs.width), self.actor.initial
        if self.actor_width is not None:
            theta = network_parameters(actor_key, theta, self.actor_width)
        shadow = self.shadow and self.shadow.start_from(self.critic.table(critic))
        position = sample_index(position_key, self.first)
        laws = self.solve_laws(policy(self.actor, theta))
        return State(critic, shadow, theta, laws, position, jax.random.key_data(rollout_key))

    def draw(self, key: Array) -> Array:
        return jax.random.uniform(key, (BLOCK, 6 if self.iid else 5), jnp.float32)

    def sample(self, state: State, noise: Array, tick: Array) -> tuple[Transition, tuple[Array, Array]]:
        """Return the critic's transition and the actor's pair."""
        laws, here = state.laws, state.position
        if laws.stationary is not None:
            here = draw_state(laws.stationary, self.first, noise[5])
        action = _act(laws, here, noise[0])
        there, reward = self.moves.draw(here, action, noise[1])
        if laws.occupancy is None:
            visited = self.roll_out(laws, jax.random.wrap_key_data(state.rollout_key), tick, noise[3])
        else:
            visited = draw_state(laws.occupancy, self.first, noise[3])
        sample = Transition(here, action, reward, there, _act(laws, there, noise[2]))
        return sample, (visited, _act(laws, visited, noise[4]))

    def roll_out(self, laws: Laws, key: Array, tick: Array, uniform: Array) -> Array:
        """Return the state in which a walk from the start stops, if it goes on with probability γ."""
        key = jax.random.fold_in(jax.random.fold_in(key, tick // BLOCK), tick % BLOCK)

        def numbers(step: Array) -> Array:
            return jax.random.uniform(jax.random.fold_in(key, step), (3,), jnp.float32)

        def walk(current: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            step, here, drawn = current
            return step + 1, self.moves.draw(here, _act(laws, here, drawn[1]), drawn[2])[0], numbers(step + 1)

        first = (jnp.int32(0), choose(running_sum(self.first), uniform), numbers(jnp.int32(0)))
        return jax.lax.while_loop(lambda current: current[2][0] < self.gamma, walk, first)[1]

    def step(self, knobs: Knobs, state: State, noise: Array, tick: Array) -> State:
        sample, pair = self.sample(state, noise, tick)
        visits = ((sample.state, sample.action), (sample.next_state, sample.next_action), pair)
        pairs = tuple(s * self.actor.available.shape[1] + a for s, a in visits)

        def td_step(critic: Any, current: Any) -> tuple[Any, Array]:
            (q, following, visited), cache = critic.evaluate(current, pairs)
            push = knobs.beta * (sample.reward + self.gamma * following - q)
            return critic.learn(current, pairs[0], cache, push, knobs.radius, tick), visited

        critic, q = td_step(self.critic, state.critic)
        shadow = self.shadow and td_step(self.shadow, state.shadow)[0]
        alpha = jnp.where((tick + 1) % self.inner_steps == 0, knobs.alpha, 0)
        if self.actor_width is None:
            theta, laws = self.move_table(state.theta, state.laws, pair, alpha / (1 - self.gamma) * q)
        else:
            theta = update_actor(self.actor, state.theta, pair, q, gamma=self.gamma, alpha=alpha)
            laws = self.solve_laws(policy(self.actor, theta))
        return State(critic, shadow, theta, laws, sample.next_state, state.rollout_key)

    def move_table(self, theta: Array, laws: Laws, pair: tuple[Array, Array], push: Array) -> tuple[Array, Laws]:
        """Return θ + push·∇ ln π(pair), which changes one row, and the laws under it."""
        here, action = pair
        available, floor, before = self.actor.available[here], self.actor.floor, laws.policy[here]
        softmax = masked_softmax(theta[here], available)
        share = (1 - floor) * softmax[action] / before[action]
        row = theta[here] + push * share * ((jnp.arange(len(softmax)) == action) - softmax)
        after = with_floor(masked_softmax(row, available), available, floor)
        change = (after.astype(self.first.dtype) - before) @ self.transition[here]
        return put_row(theta, here, row), Laws(
            put_row(laws.policy, here, after),
            None if laws.occupancy is None else change_row(laws.occupancy, here, self.gamma * change),
            None if laws.stationary is None else change_row(laws.stationary, here, change),
        )

    def solve_laws(self, table: Array) -> Laws:
        chain = jnp.einsum("sa,sat->st", table, self.transition)
        rolls_out = self.actor_width is not None or len(chain) >= ROLLOUT_FROM_STATES
        occupancy = None if rolls_out else discounted_inverse(chain, self.gamma)
        return Laws(table, occupancy, stationary_inverse(chain, self.first) if self.iid else None)

    def is_due(self, state: State) -> Array | None:
        return self.critic.is_due(state.critic)

    def settle(self, knobs: Knobs, state: State) -> State:
        return state._replace(critic=self.critic.settle(state.critic, knobs.radius))

    def refresh(self, state: State) -> State:
        return state._replace(laws=self.solve_laws(state.laws.policy))

    def snapshot(self, knobs: Knobs, state: State) -> Snapshot:
        shadow = None if self.shadow is None else state.shadow.q
        critic = state.critic
        return Snapshot(state.theta, self.critic.table(critic), shadow, self.critic.distance(critic), critic.projected)

    def ticks(self, updates: Any) -> Any:
        return updates * self.inner_steps

    def cpu_batches(self) -> dict[int, float]:
        return {1: 1.0}  # a run's own vectors fill the registers, and under vmap its row updates become scatters

    def nanoseconds(self) -> float:
        states = len(self.first)
        return (
            500 + self.critic.nanoseconds() + self.iid * states**2 * (0.5 if self.actor_width is None else states / 10)
        )


def _act(laws: Laws, state: Array, uniform: Array) -> Array:
    return choose(running_sum(laws.policy[state]), uniform)
