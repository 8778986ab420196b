"""What is measured of a deep critic beside its errors: its distances from theory, and the policy's true values."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ac_gq_jax.actor_critic.actor import policy
from ac_gq_jax.actor_critic.approximation import worst_approximation_error
from ac_gq_jax.actor_critic.critic import q_table
from ac_gq_jax.actor_critic.exact import value
from ac_gq_jax.actor_critic.splitting import residual_from_terms
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural.fast_critics import ball_radius
from ac_gq_jax.algorithms.neural.sampler import split_key
from ac_gq_jax.core.rule import Diagnostic, Diagnostics, Params, Records, Task
from ac_gq_jax.core.settings import Values
from ac_gq_jax.mdp.exact import q_values
from ac_gq_jax.mdp.targets import live_pairs

PAIR = ("state", "action")


def _q_star(task: Task, view: Params) -> Array:
    return q_values(task.mdp, policy(task.solved.actor, view["theta"]), task.gamma)


def kernel_gap(task: Task, view: Params) -> Array:
    """Return the root mean square, over pairs, of the critic's distance from one of infinite width."""
    return jnp.sqrt(jnp.mean((view["q"] - view["shadow"]) ** 2, where=live_pairs(task.mdp).reshape(-1)))


def _splitting_residual(task: Task, view: Params) -> Array:
    table = policy(task.solved.actor, view["theta"])
    return residual_from_terms(task.mdp, table, view["q"].reshape(table.shape), view["curvature"], task.gamma)


def _value(task: Task, view: Params) -> Array:
    return value(task.mdp, task.solved.actor, view["theta"], task.gamma)


def _theta(task: Task, view: Params) -> Array:
    return ravel_pytree(view["theta"])[0] if isinstance(view["theta"], dict) else view["theta"]


def diagnostics(settings: Values) -> Diagnostics:
    found = {
        "q_star_max": Diagnostic(lambda task, view: jnp.abs(_q_star(task, view)).max(), reduce="max"),
        "final_value": Diagnostic(_value, reduce="last"),
        "final_theta": Diagnostic(
            _theta, dims=("parameter",) if settings["actor"] == "network" else PAIR, reduce="last"
        ),
        "final_q_star": Diagnostic(_q_star, dims=PAIR, reduce="last"),
        "final_q": None,
        "final_shadow": None,
        "final_curvature": None,
    }
    if settings["kernel_gap"]:
        found["kernel_gap"] = Diagnostic(kernel_gap, reduce="rms")
    if settings["splitting"]:
        found["splitting_residual"] = Diagnostic(_splitting_residual, reduce="rms")
    if settings["epsilon"]:
        found["epsilon"] = Diagnostic(_q_star, dims=PAIR, reduce=epsilon)
    return found


def epsilon(run: Records) -> float:
    """Return ε: the error of the best critic in a run's ball, at the worst of the policies that it recorded."""
    settings, targets = run.task.settings, run.values.reshape(len(run.values), -1)
    static = ("size", "drawn", "twin", "critic", "in_weights", "depth", "activation", "scaling", "kernel_gap")
    shape = tuple((name, settings[name]) for name in static)
    task = run.task._replace(settings={"width": settings["width"]})
    return float(_epsilon(task, shape, ball_radius(settings, run.radius), run.key, targets))


@partial(jax.jit, static_argnums=1)
def _epsilon(task: Task, shape: tuple, radius: Array, key: Array, targets: Array) -> Array:
    task, basis = task._replace(settings=task.settings | dict(shape)), task.solved.basis
    first = critics.start(task, split_key(key).critic)
    origin, mask = first["origin"], live_pairs(task.mdp).reshape(-1)
    if basis is not None:
        return worst_approximation_error(lambda v: origin["q"] + basis @ v, 0 * origin["q"], radius, targets, mask)
    table = partial(q_table, critics.network(task, first))
    return worst_approximation_error(lambda w: table(w).reshape(-1), origin["network"].initial, radius, targets, mask)
