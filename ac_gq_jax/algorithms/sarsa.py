"""SARSA with linear features and a softmax policy, from Rummery and Niranjan, "On-Line Q-Learning Using Connectionist
Systems" (1994).

If the policy changes slowly enough with θ, there is one fixed point, and with steps 1/√T the mean of ‖θ − θ*‖² over
T steps falls as 1/√T, up to logarithms (Zou, Xu and Liang, 2019).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.algorithms._linear import THETA0, along, contraction_rate, first_theta, require_covariance
from ac_gq_jax.core.general_settings import half_decades
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.exact import Table, q_values, sampled_law
from ac_gq_jax.mdp.model import MDP, check_gamma
from ac_gq_jax.mdp.precision import RAREST, compiled
from ac_gq_jax.mdp.span import invert, make_basis, rank
from ac_gq_jax.mdp.targets import live_pairs, optimal_q, optimality_gap, solve_td, td_errors, td_fixed_point

STARTS, ROUNDS = 8, 2000  # of the search for fixed points
WHOLE_ROUNDS, DAMPING = 20, 0.2  # whole steps mostly rest within so many rounds. They can cycle, so damped ones follow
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


def _td_values(task: Task, q: Table, visited: Array) -> Table:
    """Return TD's values under q's policy. They only guide the search, so their accuracy is not checked."""
    mdp = _following(task, q)
    basis = make_basis(task.features, jnp.maximum(sampled_law(mdp), RAREST) * visited)
    x, y = td_errors(mdp, task.gamma, 0.0)
    return task.features @ (invert(basis, x).shortest @ (basis.coordinates @ y.reshape(-1)))


def _true_values(task: Task, q: Table, visited: Array) -> Table:
    """Return the values of q's policy. With a table they are TD's, and cost far less."""
    mdp = _following(task, q)
    return q_values(mdp, mdp.behaviour, task.gamma)


@partial(jax.jit, static_argnums=0)
def _settle(
    values: Callable[[Task, Table, Array], Table], task: Task, q: Table, visited: Array, whole: int, rounds: int
) -> tuple[Array, Table, Array]:
    """Move q towards the values of its own policy, by `whole` whole steps and then by damped ones.

    Return the count of rounds, the last q, and the last change of the logits σq, which has no units.
    """

    def step(current: tuple[Array, Table, Array]) -> tuple[Array, Table, Array]:
        count, q, _ = current
        aim, sigma = values(task, q, visited), task.settings["sigma"]
        change = sigma * jnp.abs(aim - q).max() / (1 + sigma * jnp.abs(q).max())
        return count + 1, jnp.where(count < whole, aim, q + DAMPING * (aim - q)), change

    first = jnp.int32(0), q, jnp.full((), jnp.inf, q.dtype)
    return jax.lax.while_loop(lambda current: (current[0] < rounds) & (current[2] > 1e-11), step, first)


def _affordable_rounds(task: Task, tabular: bool) -> int:
    """Return the rounds that each start may take."""
    states, actions, count = task.features.shape
    work = states**3 + 100 * states**2 * actions
    if not tabular:
        work += 100 * count**3 + 100 * states * actions * count**2 + 4 * states**2 * actions * count
    return min(ROUNDS, int(MOST_WORK / STARTS / work))


def _resting_values(task: Task) -> Table:
    """Return the values at which SARSA rests, if a search of bounded cost finds the same ones from every start."""
    uniform, (states, _, count) = _following(task, 0 * task.law), task.features.shape
    visited = (sampled_law(uniform) > 0) & live_pairs(task.mdp)
    tabular = rank(task.features, visited) == visited.sum()
    rounds = _affordable_rounds(task, tabular)
    too_costly = InputError(
        f"SARSA's fixed point would take too long to find with {states:,} states and {count:,} features. Use a smaller "
        "MDP, fewer features or a smaller --sigma."
    )
    if rounds < WHOLE_ROUNDS / 2:
        raise too_costly
    units = np.abs(task.features).max((0, 1))
    thetas = np.random.default_rng(0).normal(size=(STARTS, count)) * np.arange(STARTS)[:, None]
    starts = [task.features @ theta for theta in thetas / np.where(units > 0, units, 1)]
    # Steps that are damped from the first find other fixed points, but take ten times as many rounds.
    wholes, ends = (WHOLE_ROUNDS, 0) if rounds == ROUNDS else (WHOLE_ROUNDS,), []
    for whole, start in product(wholes, starts):
        taken, q, change = _settle(_true_values if tabular else _td_values, task, start, visited, whole, rounds)
        if change <= 1e-7:  # rounding may keep it from the search's own tolerance
            ends.append(q)
        elif taken == rounds < ROUNDS:
            raise too_costly
    logits = task.settings["sigma"] * np.array(ends)
    if not ends or not np.allclose(logits, logits[0], rtol=0, atol=1e-5 * (1 + np.abs(logits).max())):
        td_fixed_point(uniform, task.gamma)  # it refuses if the features are at fault
        raise InputError(
            f"SARSA has no unique fixed point on this MDP at --sigma {task.settings['sigma']:g}: a search from "
            f"{STARTS} starts found {'several' if ends else 'none'}. Use a smaller --sigma."
        )
    return ends[0]


def prepare(task: Task) -> Solved:
    check_gamma(float(task.gamma), task.mdp)
    require_covariance(task)
    mdp = _following(task, _resting_values(task))
    td = solve_td(mdp, task.gamma, 0.0, sampled_law(mdp))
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
