"""Actor-critic's fast engine: the laws follow the actor by rank-one updates, around any of the fast critics."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.actor_critic.actor import Actor, Theta, masked_softmax, network_parameters, policy, with_floor
from ac_gq_jax.actor_critic.kernel import first_kernel
from ac_gq_jax.actor_critic.splitting import curvature_terms
from ac_gq_jax.actor_critic.updates import update_actor
from ac_gq_jax.algorithms.neural.critics import count_weights
from ac_gq_jax.algorithms.neural.fast_critics import KernelCritic, ball_radius, make_network_critic
from ac_gq_jax.algorithms.neural.fast_modules import ModuleCritic
from ac_gq_jax.algorithms.neural.products import after, put_row
from ac_gq_jax.algorithms.neural.sampler import ActorSampler, Laws, Position, split_key
from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.engine import Engine, Snapshot
from ac_gq_jax.core.parsers import Function
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.core.step import START_STREAM
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.jax_tools.streams import fold_in
from ac_gq_jax.mdp.targets import live_pairs


class State(NamedTuple):
    critic: Any
    shadow: Any  # an infinite-width critic that is fed the same transitions
    theta: Theta
    softmax: Array | None  # of a table
    laws: Laws
    position: Position
    projected: Array  # updates that ended on the sphere, not counting the latest: it may be unsettled


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ActorCritic(Engine):
    """One tick is one step of the critic. The actor moves at the last of every `inner_steps` ticks.

    Attributes:
        origin: the network from whose table a kernel critic starts, if any.
        sign: −1 if the actor descends, or else 1.
        actor_width: of a network actor, or None for a table.
        linearised: whether that kernel critic takes the network's kernel too.
        splitting: whether the terms of the splitting residual are recorded.
    """

    actor: Actor
    critic: Any
    shadow: KernelCritic | None
    origin: Any
    sampler: ActorSampler
    gamma: Array
    inner_steps: Array
    sign: Array
    actor_width: int | None = field(metadata=STATIC)
    linearised: bool = field(metadata=STATIC)
    splitting: bool = field(metadata=STATIC)

    def start(self, numbers: Numbers, key: Array) -> State:
        key = fold_in(key, START_STREAM)
        keys, actor = split_key(key), self.actor
        critic, theta = (self.origin or self.critic).start(keys.critic, numbers["width"]), actor.initial
        if self.origin is not None:
            kernel = first_kernel(replace(critic.critic, inputs=self.origin.inputs)) if self.linearised else None
            critic = self.critic.start_from(self.origin.table(critic), kernel)
        if self.actor_width is not None:
            theta = network_parameters(keys.actor, theta, self.actor_width)
        shadow = self.shadow and self.shadow.start_from(self.critic.table(critic))
        laws = self.sampler.solve_laws(policy(actor, theta))
        softmax = jax.vmap(masked_softmax)(theta, actor.available) if self.actor_width is None else None
        return State(critic, shadow, theta, softmax, laws, self.sampler.first_position(key), jnp.int64(0))

    def noise(self, step_key: Array, block: Array) -> Array:
        return self.sampler.noise(step_key, block)

    def step(self, numbers: Numbers, state: State, noise: Array, tick: Array) -> State:
        actor, gamma = self.actor, self.sampler.gamma
        (sample, pair), position = self.sampler.observe(state.laws, state.position, noise, tick)
        visits = ((sample.state, sample.action), (sample.next_state, sample.next_action), pair)
        pairs = tuple(s * actor.available.shape[1] + a for s, a in visits)

        def td_step(critic: Any, current: Any) -> tuple[Any, Array]:
            (q, following, visited), cache = critic.evaluate(current, pairs)
            push = after(numbers["beta"] * (sample.reward + self.gamma * following - q), visited)
            return critic.learn(current, pairs[0], cache, push, _radius(numbers), tick), visited

        critic, q = td_step(self.critic, state.critic)
        shadow = self.shadow and td_step(self.shadow, state.shadow)[0]
        inner_step = tick % self.inner_steps
        projected = state.projected + (_on_sphere(state) & (inner_step == 0))
        alpha = jnp.where(inner_step == self.inner_steps - 1, self.sign * numbers["alpha"], 0)
        if self.actor_width is None:
            state = self.move_table(state, pair, alpha / (1 - gamma) * q)
        else:
            theta = update_actor(actor, state.theta, pair, q, gamma=gamma, alpha=alpha)
            state = state._replace(theta=theta, laws=self.sampler.solve_laws(policy(actor, theta)))
        return state._replace(critic=critic, shadow=shadow, position=position, projected=projected)

    def move_table(self, state: State, pair: tuple[Array, Array], push: Array) -> State:
        """Return the state at θ + push·∇ ln π(pair), which changes one row."""
        assert state.softmax is not None
        (here, action), actor = pair, self.actor
        softmax, available = state.softmax[here], actor.available[here]
        share = (1 - actor.floor) * softmax[action] / state.laws.policy[here, action]
        row = state.theta[here] + push * share * ((jnp.arange(len(softmax)) == action) - softmax)
        softmax = masked_softmax(row, available)
        return state._replace(
            theta=put_row(state.theta, here, row),
            softmax=put_row(state.softmax, here, softmax),
            laws=self.sampler.change_laws(state.laws, here, with_floor(softmax, available, actor.floor)),
        )

    def is_due(self, state: State) -> Array | None:
        return self.critic.is_due(state.critic)

    def settle(self, numbers: Numbers, state: State) -> State:
        return state._replace(critic=self.critic.settle(state.critic, _radius(numbers)))

    def refresh(self, state: State) -> State:
        return state._replace(laws=self.sampler.solve_laws(state.laws.policy))

    def snapshot(self, numbers: Numbers, state: State) -> Snapshot:
        critic, shadow = state.critic, None if self.shadow is None else state.shadow.q
        view = {"theta": state.theta, "q": self.critic.table(critic), "distance": self.critic.distance(critic)}
        terms = curvature_terms(*self.critic.whole(critic)) if self.splitting else None
        return Snapshot(view | {"shadow": shadow, "curvature": terms}, state.projected + _on_sphere(state))

    def cpu_batches(self) -> dict[int, float]:
        return {1: 1.0}  # a run's own vectors fill the registers, and under vmap its row updates become scatters

    def nanoseconds(self) -> float:
        states = len(self.sampler.first_law)
        laws = self.sampler.iid * states**2 * (0.5 if self.actor_width is None else states / 10)
        return 500 + self.critic.nanoseconds() + laws


def _radius(numbers: Numbers) -> Array:
    return ball_radius(numbers, numbers.get("radius", jnp.inf))


def _on_sphere(state: State) -> Array:
    return state.critic.on_sphere if state.shadow is None else state.critic.on_sphere | state.shadow.on_sphere


def fast_path(bound: BoundRule, sampler: ActorSampler) -> ActorCritic:
    """Return the engine that stands for `ac.update`, its start, its projection and its sampler."""
    settings, kernel = bound.settings, bound.shared.solved.kernel
    shape = {name: settings[name] for name in ("depth", "size", "activation", "scaling")}
    features, live, linearised = bound.shared.features, live_pairs(bound.shared.mdp), settings["twin"] == "linear"
    if isinstance(settings["critic"], Function):
        weights = count_weights(bound.shared._replace(settings=settings), settings["size"])
        mask = None if live.all() else live
        critic: Any = ModuleCritic(features, mask, settings["critic"], settings["size"], weights, linearised)
    else:
        critic = kernel if settings["size"] is None else make_network_critic(features, **shape)
    origin = settings["drawn"] and make_network_critic(features, **shape | {"size": settings["drawn"]})
    shadow = kernel if settings["kernel_gap"] else None
    actor_width = settings["actor_width"] if settings["actor"] == "network" else None
    inner_steps: Any = np.asarray(settings["inner_steps"], np.int64)
    sign: Any = np.asarray(-1 if settings["objective"] == "cost" else 1, bound.shared.gamma.dtype)
    actor, gamma = bound.shared.solved.actor, bound.shared.gamma
    static = actor_width, linearised, settings["splitting"]
    return ActorCritic(actor, critic, shadow, origin, sampler, gamma, inner_steps, sign, *static)
