"""SARSA with linear features and a softmax policy, from Rummery and Niranjan, "On-Line Q-Learning Using Connectionist
Systems" (1994).

If the policy changes slowly enough with θ, there is one fixed point, and with steps 1/√T the mean of ‖θ − θ*‖² over
T steps falls as 1/√T, up to logarithms (Zou, Xu and Liang, 2019).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.algorithms._linear import THETA0, along, contraction_rate, first_theta, require_covariance
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.exact import Table, behaviour_law, q_values
from ac_gq_jax.mdp.model import MDP, check_gamma
from ac_gq_jax.mdp.precision import RAREST, compiled
from ac_gq_jax.mdp.span import rank
from ac_gq_jax.mdp.targets import live_pairs, optimal_q, optimality_gap, solve_td, td_fixed_point
from ac_gq_jax.rule import Params, Rule, Sample, Task
from ac_gq_jax.setting import Setting
from ac_gq_jax.sweep.settings import half_decades

STARTS, ROUNDS, DAMPING = 8, 2000, 0.2  # of the search for fixed points
FEWEST_ROUNDS = 110  # in which damped steps can come to rest
MOST_WORK = 1e12  # of the whole search, in floating-point operations


class Solved(NamedTuple):
    q_star: Array
    fixed_point: Array
    moving: Array  # projects onto the directions of θ that change some visited pair's value


def policy(task: Task, params: Params, state: Array | slice) -> Array:
    q = task.features[state] @ params["theta"]
    return jax.nn.softmax(task.settings["sigma"] * q, where=task.mdp.available[state])


@compiled
def _following(task: Task, q: Table) -> MDP:
    """Return the MDP whose behaviour is the softmax of q. However rare an action is, it still has a value to learn."""
    chances = jax.nn.softmax(task.settings["sigma"] * q, where=task.mdp.available)
    return replace(task.mdp, behaviour=jnp.maximum(chances, RAREST) * task.mdp.available, target=None)


@partial(jax.jit, static_argnames="tabular")
def _settle(task: Task, q: Table, rounds: int, tabular: bool) -> tuple[Array, Table, Array]:
    """Move q towards TD's values under its own policy. Return the count of rounds, the last q, and its last change.

    The change is that of the logits σq, so that the units of neither features nor rewards matter.
    """

    def step(current: tuple[Array, Table, Array]) -> tuple[Array, Table, Array]:
        count, q, _ = current
        mdp, sigma = _following(task, q), task.settings["sigma"]
        # With a table, TD's values are the true ones, which cost far less to solve.
        aim = q_values(mdp, mdp.behaviour, task.gamma) if tabular else task.features @ td_fixed_point(mdp, task.gamma)
        change = sigma * jnp.abs(aim - q).max() / (1 + sigma * jnp.abs(q).max())
        return count + 1, q + DAMPING * (aim - q), change

    first = jnp.int32(0), q, jnp.full((), jnp.inf, q.dtype)
    return jax.lax.while_loop(lambda current: (current[0] < rounds) & (current[2] > 1e-10), step, first)


def _resting_values(task: Task) -> Table:
    """Return the values at which SARSA rests, if a search of bounded cost finds the same ones from every start."""
    (states, actions, count), live = task.features.shape, live_pairs(task.mdp)
    tabular = rank(task.features, live) == live.sum()
    work = states**3 + 100 * states**2 * actions
    if not tabular:
        work += 20 * count**3 + 20 * states * actions * count**2 + 4 * states**2 * actions * count
    left, ends = int(MOST_WORK / work), []
    too_costly = InputError(
        f"SARSA's fixed point would take too long to find with {states:,} states and {count:,} features. Use a smaller "
        "MDP, fewer features or a smaller --sigma."
    )
    if left < STARTS * FEWEST_ROUNDS:
        raise too_costly
    units = np.abs(task.features).max((0, 1))
    starts = np.random.default_rng(0).normal(size=(STARTS, count)) * np.arange(STARTS)[:, None]
    for theta in starts / np.where(units > 0, units, 1):
        rounds, q, change = _settle(task, task.features @ theta, min(left, ROUNDS), tabular)
        if (left := left - int(rounds)) == 0:
            raise too_costly
        if change <= 1e-7:  # rounding may keep it from the search's own tolerance
            ends.append(np.asarray(q))
    logits = task.settings["sigma"] * np.array(ends)
    if not ends or not np.allclose(logits, logits[0], rtol=0, atol=1e-5 * (1 + np.abs(logits).max())):
        td_fixed_point(_following(task, 0 * task.law), task.gamma)  # it refuses if the features are at fault
        raise InputError(
            f"SARSA has no unique fixed point on this MDP at --sigma {task.settings['sigma']:g}: a search from "
            f"{STARTS} starts found {'several' if ends else 'none'}. Use a smaller --sigma."
        )
    return jnp.asarray(ends[0])


def prepare(task: Task) -> Solved:
    check_gamma(float(task.gamma), task.mdp)
    require_covariance(task)
    mdp = _following(task, _resting_values(task))
    td = solve_td(mdp, task.gamma, 0.0, behaviour_law(mdp))
    return Solved(optimal_q(task.mdp, task.gamma), td.fixed_point, td.moving)


def update(task: Task, params: Params, sample: Sample) -> Params:
    phi, next_phi = task.features[sample.state, sample.action], task.features[sample.next_state, sample.next_action]
    return {"theta": along(sample.reward + (task.gamma * next_phi - phi) @ params["theta"], phi)}


def errors(task: Task, params: Params) -> dict[str, Array]:
    table = policy(task, params, slice(None))
    return {"optimality_gap": optimality_gap(task.mdp, table, task.gamma, q_star=task.solved.q_star)}


RULE = Rule(
    prepare=prepare,
    start=lambda task, key: {"theta": first_theta(task)},
    update=update,
    policy=policy,
    residuals=lambda task, params: {"distance_sq": task.solved.moving @ params["theta"] - task.solved.fixed_point},
    errors=errors,
    rate=lambda settings: {"distance_sq": contraction_rate(settings)},
    settings={"sigma": Setting(1.0, "the policy is softmax(σθᵀφ)", low=0), "theta0": THETA0},
    defaults={"horizons": half_decades(4, 6)},
)
