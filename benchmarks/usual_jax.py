"""Both algorithms in JAX written the usual way: split a key, `categorical` and `grad` at every step."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ac_gq_jax import actor_critic as ac
from ac_gq_jax.mdp import MDP, sample_markov, sample_rollout


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, None))
def greedy_gq(mdp: MDP, key: Any, steps: int) -> Any:
    def soft_value(theta: Any, state: Any) -> Any:
        q = mdp.features[state] @ theta
        return jax.nn.softmax(q) @ q

    def step(_: int, carry: Any) -> Any:
        theta, omega, state, key = carry
        key, action_key, state_key = jax.random.split(key, 3)
        action = jax.random.randint(action_key, (), 0, mdp.actions)
        following = jax.random.categorical(state_key, jnp.log(mdp.transition[state, action]))
        value, phi_hat = jax.value_and_grad(soft_value)(theta, following)
        phi = mdp.features[state, action]
        delta = mdp.reward[state, action, following] + 0.95 * value - phi @ theta
        theta += 0.001 * (delta * phi - 0.95 * (omega @ phi) * phi_hat)
        return theta, omega + 0.001 * (delta - omega @ phi) * phi, following, key

    ones = jnp.ones(mdp.features.shape[-1])
    return jax.lax.fori_loop(0, steps, step, (ones, 0 * ones, 0, key))[0]


@partial(jax.jit, static_argnames=("depth", "max_width"))
def actor_critic(mdp: MDP, keys: Any, steps: int, widths: Any, *, depth: int, max_width: int) -> Any:
    """Return the final logits, by width and seed."""
    actor = ac.make_actor(mdp, floor=0.0)

    def one_run(width: Any, key: Any) -> Any:
        critic = ac.make_critic(key, mdp.features, width=width, depth=depth, max_width=max_width)

        def step(_: int, carry: Any) -> Any:
            weights, theta, state, key = carry
            key, step_key, rollout_key = jax.random.split(key, 3)
            policy = ac.policy(actor, theta)
            sample, pair = sample_markov(step_key, mdp, policy, state), sample_rollout(rollout_key, mdp, policy, 0.9)
            theta = ac.update_actor(actor, theta, pair, ac.q_value(critic, weights, *pair), gamma=0.9, alpha=0.001)
            return (
                ac.update_critic(critic, weights, sample, gamma=0.9, beta=0.01, radius=50.0),
                theta,
                sample.next_state,
                key,
            )

        return jax.lax.fori_loop(0, steps, step, (critic.initial, actor.initial, jnp.int32(0), key))[1]

    return jax.vmap(jax.vmap(one_run, (None, 0)), (0, None))(widths, keys)
