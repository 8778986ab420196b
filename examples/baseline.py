"""Actor-critic with a baseline: the actor follows the advantage Q − V, which keeps its mean step."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import optax

from ac_gq_jax import Task, critic_value, get_rule
from ac_gq_jax.actor_critic import actor_direction, policy

AC = get_rule("ac")


def update(task: Task, params: dict, sample: Any) -> dict:
    actor, theta, (state, action) = task.solved.actor, params["theta"], sample.pair
    q = critic_value(task, params, state, jnp.arange(task.mdp.actions))
    along = actor_direction(actor, theta, sample.pair, q[action] - policy(actor, theta)[state] @ q)
    sign = -1 if task.settings["objective"] == "cost" else 1
    gain = sign * task.tick.completes / (1 - task.gamma)  # the actor waits for the last of any inner steps
    return AC.update(task, params, sample) | {"theta": optax.tree.scale(gain, along)}


BASELINE = replace(AC, update=update)
