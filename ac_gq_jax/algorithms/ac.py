"""Actor-critic with a deep critic, as in Tian, Paschalidis and Olshevsky, "Convergence of Actor-Critic Methods with
Multi-Layer Neural Networks".

With one loop and both steps proportional to 1/√T, the means Δ_V of ‖∇V‖² and Δ_Q of N(Q − Q*) are
O(1/√T) + O(ε) + Õ(1/√m) (Theorem 3.1).
"""

import jax.numpy as jnp
import optax
from jaxtyping import Array

from ac_gq_jax.actor_critic.actor import network_parameters, policy
from ac_gq_jax.actor_critic.exact import critic_error, mean_actor_direction, value_gradient
from ac_gq_jax.actor_critic.updates import actor_direction
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural import settings as neural
from ac_gq_jax.algorithms.neural.diagnostics import diagnostics
from ac_gq_jax.algorithms.neural.fast_path import fast_path
from ac_gq_jax.algorithms.neural.infinite_width import theory
from ac_gq_jax.algorithms.neural.review import AXES, CAVEATS, is_covered, review
from ac_gq_jax.algorithms.neural.sampler import Observation, actor_discount, make_sampler, split_key
from ac_gq_jax.core.rule import Params, Rule, Task
from ac_gq_jax.core.settings import Values


def start(task: Task, key: Array) -> Params:
    keys, theta = split_key(key), task.solved.actor.initial
    if task.settings["actor"] == "network":
        theta = network_parameters(keys.actor, theta, task.settings["actor_width"])
    return {"theta": theta} | critics.start(task, keys.critic)


def actor_gain(task: Task) -> Array:
    """The actor moves at the last of every `inner_steps` steps of the critic. It descends if rewards are costs."""
    sign = -1 if task.settings["objective"] == "cost" else 1
    return jnp.where(task.tick.completes, sign / (1 - actor_discount(task.gamma)), 0)


def update(task: Task, params: Params, sample: Observation) -> Params:
    q = critics.critic_value(task, params, *sample.pair)
    along = actor_direction(task.solved.actor, params["theta"], sample.pair, q)
    return {"theta": optax.tree.scale(actor_gain(task), along)} | critics.update(task, params, sample.transition)


def mean(task: Task, params: Params) -> Params:
    actor, theta, gamma = task.solved.actor, params["theta"], actor_discount(task.gamma)
    along = mean_actor_direction(task.mdp, actor, theta, critics.table(task, params), gamma)
    gain = actor_gain(task) * (1 - gamma)  # the occupancy sums to 1/(1 − γ)
    return {"theta": optax.tree.scale(gain, along)} | critics.mean(task, params, policy(actor, theta))


def residuals(task: Task, view: Params) -> dict[str, Array]:
    return {"delta_v": value_gradient(task.mdp, task.solved.actor, view["theta"], task.gamma)}


def errors(task: Task, view: Params) -> dict[str, Array]:
    table = policy(task.solved.actor, view["theta"])
    return {"delta_q": critic_error(task.mdp, table, view["q"].reshape(table.shape), task.gamma)}


def rate(settings: Values) -> dict[str, float | None]:
    single_loop = settings["alpha_power"] == settings["beta_power"] == 0.5 and settings["inner_steps"] == 1
    covered = single_loop and settings["sampling"] != "mean" and is_covered(settings)
    return dict.fromkeys(("delta_v", "delta_q"), -0.5 if covered else None)


RULE = Rule(
    prepare=critics.prepare_with_actor,
    start=start,
    sampler=make_sampler,
    update=update,
    mean=mean,
    project=critics.project,
    clock=neural.CLOCK,
    output=critics.view,
    residuals=residuals,
    errors=errors,
    diagnostics=diagnostics,
    twins=neural.twins,
    review=review,
    rate=rate,
    log_power=lambda settings: 2.0 * (settings["sampling"] == "markov"),
    axes=AXES,
    caveats=CAVEATS,
    fast=("critic", "shadow"),
    memory=("origin",),
    settings=neural.SETTINGS,
    defaults=neural.DEFAULTS,
    fallbacks=neural.FALLBACKS,
    _fast_path=fast_path,
    _theory=theory,
    _measured_with=("actor", "kernel_gap", "epsilon", "splitting"),
)
