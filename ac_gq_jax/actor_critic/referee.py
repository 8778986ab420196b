"""Actor-critic's exact errors: measured on a run, and posed to the predictor."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpy.typing import NDArray
from scipy.linalg import hadamard

from ac_gq_jax.actor_critic.actor import Actor, policy
from ac_gq_jax.actor_critic.exact import actor_error, critic_error, value, value_gradient
from ac_gq_jax.actor_critic.fast_critics import KernelCritic
from ac_gq_jax.actor_critic.loop import Snapshot
from ac_gq_jax.actor_critic.updates import actor_direction
from ac_gq_jax.algorithm import STATIC, Dynamics, Knobs, Referee, Source
from ac_gq_jax.mdp.exact import occupancy, q_values
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling import Transition, transition_law


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ACReferee(Referee):
    mdp: MDP
    actor: Actor
    gamma: Array

    def errors(self, knobs: Knobs, snapshot: Snapshot) -> dict[str, Array]:
        table = policy(self.actor, snapshot.theta)
        q_star = q_values(self.mdp, table, self.gamma)
        errors = {
            "delta_v": actor_error(self.mdp, self.actor, snapshot.theta, self.gamma),
            "delta_q": critic_error(self.mdp, table, snapshot.q.reshape(table.shape), self.gamma),
            "q_star": q_star.reshape(-1),
            "q_star_max": jnp.abs(q_star).max(),
        }
        if snapshot.shadow is not None:
            squared = (snapshot.q - snapshot.shadow) ** 2
            errors["kernel_gap"] = jnp.sqrt(jnp.mean(squared, where=self.mdp.available.reshape(-1)))
        return errors

    def outcome(self, knobs: Knobs, snapshot: Snapshot) -> dict[str, Array]:
        theta = snapshot.theta
        return {
            "final_value": value(self.mdp, self.actor, theta, self.gamma),
            "final_theta": ravel_pytree(theta)[0] if isinstance(theta, dict) else theta,
            "final_q_star": q_values(self.mdp, policy(self.actor, theta), self.gamma),
            "final_distance": snapshot.distance,
            "projected": snapshot.projected,
        }

    def work(self) -> int:
        return self.mdp.states**3 + 4 * self.mdp.transition.size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ACDynamics(Dynamics):
    """A tabular actor with a kernel critic, on x = (θ, Q). `transitions` includes next actions."""

    mdp: MDP
    actor: Actor
    gamma: Array
    critic: KernelCritic
    transitions: Transition
    pairs: tuple[Array, Array]  # the available ones
    markov: bool = field(metadata=STATIC)
    states: int = field(metadata=STATIC)

    def starts(self, knobs: Knobs) -> NDArray:
        """Return tables whose first three moments are those of the Gaussian process, so that nothing is sampled."""
        root = np.asarray(self.critic.root)
        signs = hadamard(1 << (root.shape[1] - 1).bit_length())[:, : root.shape[1]]
        # Along its principal axes the draws look Gaussian at each pair; along the pairs they would be two-valued.
        axes, lengths, _ = np.linalg.svd(root, full_matrices=False)
        tables = np.unique(np.vstack([signs, -signs]) @ (axes * lengths).T + 0.0, axis=0)
        return np.hstack([np.zeros_like(tables), tables])

    def step_sizes(self, knobs: Knobs, time: Array) -> Array:
        return jnp.repeat(jnp.array([knobs.alpha / (1 - self.gamma), knobs.beta]), self.mdp.available.size)

    def sources(self, knobs: Knobs, x: Array, time: Array) -> list[Source]:
        theta, q = x.reshape(2, *self.mdp.available.shape)
        table, (state, action, reward, next_state, next_action) = policy(self.actor, theta), self.transitions
        delta = reward + self.gamma * q[next_state, next_action] - q[state, action]
        critic_steps = delta[:, None] * self.critic.kernel[state * self.mdp.actions + action]
        actor_steps = jax.vmap(lambda pair: actor_direction(self.actor, theta, pair, q[pair]).reshape(-1))(self.pairs)
        return [
            Source(
                (1 - self.gamma) * occupancy(self.mdp, table, self.gamma)[self.pairs],
                jnp.hstack([actor_steps, jnp.zeros_like(actor_steps)]),
            ),
            Source(
                transition_law(self.mdp, table, self.transitions, next_actions=True),
                jnp.hstack([jnp.zeros_like(critic_steps), critic_steps]),
                (state, next_state) if self.markov else None,
            ),
        ]

    def residuals(self, knobs: Knobs, x: Array) -> dict[str, Array]:
        theta, q = x.reshape(2, *self.mdp.available.shape)
        table, (state, action, _, next_state, next_action) = policy(self.actor, theta), self.transitions
        error = q - q_values(self.mdp, table, self.gamma)
        root = jnp.sqrt(jnp.maximum(transition_law(self.mdp, table, self.transitions, next_actions=True), 1e-200))
        here, there = root * error[state, action], root * error[next_state, next_action]
        return {
            "delta_v": value_gradient(self.mdp, self.actor, theta, self.gamma).reshape(-1),
            "delta_q": jnp.concatenate([jnp.sqrt(1 - self.gamma) * here, jnp.sqrt(self.gamma / 2) * (there - here)]),
        }
