"""The papers' three ways to sample, written plainly. The sweeps' faster samplers are tested against these."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ac_gq_jax.mdp.episodes import stay_at_ends
from ac_gq_jax.mdp.exact import Table, stationary_law
from ac_gq_jax.mdp.model import MDP


class Transition(NamedTuple):
    """One observation. `next_action` follows the same policy as `action`; only on-policy rules need it."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    next_action: Array


def choose(cumulative: Array, uniform: Array) -> Array:
    """Return the index that a uniform in [0, 1) selects from cumulative weights.

    Scaling by the total keeps rounding from ever selecting an index of weight zero.
    """
    return jnp.sum(cumulative[:-1] <= uniform * cumulative[-1], dtype=jnp.int32)


def sample_index(key: Array, weights: ArrayLike) -> Array:
    """Draw an index with probability proportional to `weights`."""
    return choose(jnp.cumsum(weights), jax.random.uniform(key, dtype=jnp.float32))


def sample_reward(key: Array, mdp: MDP, move: tuple[ArrayLike, ArrayLike, ArrayLike]) -> Array:
    """Draw the reward of a transition (s, a, s′)."""
    mean = jnp.asarray(mdp.reward)[move]
    if mdp.random_rewards is None:
        return mean
    rows = jnp.asarray(mdp.random_rewards)
    own = (rows[:, :3] == jnp.array(move)).all(-1)
    return jnp.where(own.any(), rows[sample_index(key, rows[:, 3] * own), 4], mean)


def sample_markov(key: Array, mdp: MDP, policy: Table, state: ArrayLike) -> Transition:
    """Take one step of a trajectory from `state`. Go on from the result's `next_state`."""
    keys, policy = jax.random.split(key, 3), jnp.asarray(policy)
    action = sample_index(keys[0], policy[state])
    next_state = sample_index(keys[1], jnp.asarray(mdp.transition)[state, action])
    reward = sample_reward(jax.random.fold_in(keys[1], 1), mdp, (state, action, next_state))
    next_action = sample_index(keys[2], policy[next_state])
    return Transition(jnp.asarray(state, jnp.int32), action, reward, next_state, next_action)


def sample_iid(key: Array, mdp: MDP, policy: Table) -> Transition:
    """Draw one transition whose state follows the policy's stationary law."""
    state_key, step_key = jax.random.split(key)
    return sample_markov(step_key, mdp, policy, sample_index(state_key, stationary_law(mdp, policy).sum(-1)))


def sample_rollout(key: Array, mdp: MDP, policy: Table, gamma: ArrayLike) -> tuple[Array, Array]:
    """Return (ŝ, â) after a geometric number of steps from the start (actor-critic Section 2.4, step 5)."""
    length_key, start_key, walk_key, action_key = jax.random.split(key, 4)
    mdp = stay_at_ends(mdp)
    length = jax.random.geometric(length_key, 1 - gamma, dtype=jnp.int32) - 1

    def walk(step: Array, state: Array) -> Array:
        return sample_markov(jax.random.fold_in(walk_key, step), mdp, policy, state).next_state

    state = jax.lax.fori_loop(jnp.int32(0), length, walk, sample_index(start_key, mdp.start))
    return state, sample_index(action_key, jnp.asarray(policy)[state])
