"""Natural actor-critic with entropy and a deep critic, in the regime of Wang, Cai, Yang and Wang, "Neural Policy
Gradient Methods: Global Optimality and Rates of Convergence" (2019), and of Cayci, He and Srikant, "Finite-Time
Analysis of Entropy-Regularized Neural Natural Actor-Critic Algorithm" (2022).

The critic takes K steps for each natural step of the actor. With actor steps 1/√T, the mean optimality gap over T of
them falls as 1/√T, down to a floor that the critic's error and the entropy set.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.actor_critic.actor import policy
from ac_gq_jax.actor_critic.exact import critic_error
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural import settings as neural
from ac_gq_jax.algorithms.neural.diagnostics import diagnostics
from ac_gq_jax.algorithms.neural.review import AXES, CAVEATS, review
from ac_gq_jax.algorithms.neural.sampler import split_key
from ac_gq_jax.core.general_settings import half_decades
from ac_gq_jax.core.parsers import Function
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.mdp.targets import live_pairs, optimality_gap


def log_policy(task: Task, theta: Array) -> Array:
    """A terminal state has no choice, and so no entropy."""
    return jnp.where(live_pairs(task.mdp), jax.nn.log_softmax(theta, where=task.mdp.available), 0)


def start(task: Task, key: Array) -> Params:
    return {"theta": task.solved.actor.initial} | critics.start(task, split_key(key).critic)


def update(task: Task, params: Params, sample: Sample) -> Params:
    """For a softmax table, the natural gradient is the soft advantage Q − τ ln π, over 1 − γ."""
    logs, entropy = log_policy(task, params["theta"]), task.settings["entropy"]

    def natural() -> Array:
        return (critics.table(task, params) - entropy * logs) / (1 - task.gamma)

    moves = task.tick.completes
    soft = sample._replace(reward=sample.reward - task.gamma * entropy * logs[sample.next_state, sample.next_action])
    return {"theta": jax.lax.cond(moves, natural, lambda: jnp.zeros_like(logs))} | critics.update(task, params, soft)


def errors(task: Task, view: Params) -> dict[str, Array]:
    """The gap is that of the MDP's own rewards. The critic aims at the values with entropy."""
    mdp, table = task.mdp, policy(task.solved.actor, view["theta"])
    bonus = -task.gamma * task.settings["entropy"] * jnp.sum(table * log_policy(task, view["theta"]), -1)
    soft = replace(mdp, reward=mdp.reward + bonus * ~mdp.terminal[:, None, None])
    return {
        "optimality_gap": optimality_gap(mdp, table, task.gamma),
        "delta_q": critic_error(soft, table, view["q"].reshape(table.shape), task.gamma),
    }


def rate(settings: Values) -> dict[str, float | None]:
    covered = settings["alpha_power"] == 0.5 and settings["entropy"] == 0 and settings["sampling"] != "mean"
    return {"optimality_gap": -0.5 if covered and not isinstance(settings["critic"], Function) else None}


RULE = Rule(
    prepare=critics.prepare_with_actor,
    start=start,
    policy=lambda task, params, state: jax.nn.softmax(params["theta"][state], where=task.mdp.available[state]),
    update=update,
    project=critics.project,
    clock=neural.CLOCK,
    output=critics.view,
    errors=errors,
    diagnostics=diagnostics,
    twins=neural.twins,
    review=review,
    rate=rate,
    axes=AXES,
    caveats=CAVEATS,
    fast=("critic", "shadow"),
    memory=("origin",),
    settings={
        **neural.SETTINGS,
        **neural.SOFTMAX_TABLE,
        "inner_steps": replace(neural.SETTINGS["inner_steps"], default=(30,)),
        "entropy": Setting(0.0, "τ, the weight of the policy's entropy", low=0),
    },
    defaults={**neural.DEFAULTS, "depth": 1, "horizons": half_decades(2.5, 4)},
    fallbacks=neural.FALLBACKS,
    _measured_with=("actor", "kernel_gap", "epsilon", "splitting"),
)
