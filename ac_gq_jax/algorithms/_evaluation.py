"""What the rules that evaluate a policy share: the TD error, and the exact distances from its zero."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithms._linear import is_traced, require_covariance
from ac_gq_jax.core.rule import Sample, Task
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.exact import q_values, require_values
from ac_gq_jax.mdp.precision import compiled
from ac_gq_jax.mdp.targets import evaluated_policy, has_state_features, learning_shares, live_pairs, solve_td

VISITED = 1e-30  # a rarer state's share of visits may have lost the ratios between its actions
_q_values = compiled(q_values)  # one program compiles sooner than its many operations


class Evaluation(NamedTuple):
    """What a run reads, and what its errors are measured against."""

    mean_phi: Array | None  # by state, under the target policy
    shares: Array
    values: Array  # by pair: Q, or V for features of the state alone
    a: Array  # the MSPBE is ‖b − Aθ‖²
    b: Array
    fixed_point: Array
    moving: Array  # projects onto the directions that A acts on
    ratio: Array | None  # ρ by pair, where state values are learnt off-policy
    fading: Array | None = None  # of a trace, by pair
    omega_star: tuple[Array, Array] | None = None  # at θ = 0, and its Jacobian in θ


def solve(task: Task, trace: float = 0.0) -> Evaluation:
    """Dependent features are allowed: θ is then measured from the nearest fixed point, and they all have one value."""
    require_covariance(task)
    mdp = task.mdp
    require_values(mdp, evaluated_policy(mdp), task.gamma)
    td = solve_td(mdp, task.gamma, trace, task.law)
    mean_phi = None if mdp.target is None else (mdp.target[..., None] * task.features).sum(1)
    q, of_states = _q_values(mdp, evaluated_policy(mdp), task.gamma), has_state_features(mdp)
    values = jnp.where(of_states, (evaluated_policy(mdp) * q).sum(-1, keepdims=True), q)
    ratio = None
    if is_traced(task) or of_states:
        ratio = jnp.where(of_states, importance_ratios(task, "its state values cannot be learnt"), 1)
    shares = learning_shares(mdp, task.law)
    return Evaluation(mean_phi, shares, values, td.a, td.b, td.fixed_point, td.moving, ratio)


def importance_ratios(task: Task, consequence: str, *, refuse: bool = True) -> Array:
    """Return ρ, the target's chance of each action over the chance that it is sampled. Traced, a refusal is NaN."""
    mdp, visits = task.mdp, task.law.sum(-1, keepdims=True)
    sampled = jnp.where(visits > VISITED, task.law / jnp.maximum(visits, VISITED), mdp.behaviour)
    missed = (evaluated_policy(mdp) > 0) & (sampled == 0) & live_pairs(mdp)
    if refuse and not is_traced(task) and missed.any():
        raise InputError(
            f"The target policy takes an action that the behaviour never does, so {consequence}. Give that action "
            "some probability in `behaviour`."
        )
    return jnp.where(missed.any(), jnp.nan, evaluated_policy(mdp) / jnp.where(sampled > 0, sampled, 1))


def weighted(task: Task, sample: Sample, size: Array) -> Array:
    """Return ρ·size. For action values ρ is 1: the sampled action is part of what is evaluated."""
    return size if task.solved.ratio is None else task.solved.ratio[sample.state, sample.action] * size


def td_error(task: Task, theta: Array, sample: Sample) -> Array:
    """Return δ = r + γθᵀφ′ − θᵀφ."""
    phi, next_phi = sample_features(task, sample)
    return sample.reward + (task.gamma * next_phi - phi) @ theta


def sample_features(task: Task, sample: Sample) -> tuple[Array, Array]:
    """Return φ and φ′, which is the next action's or, under a target policy, its mean."""
    table, means = task.features, task.solved.mean_phi
    phi = table[sample.state, sample.action]
    next_phi = table[sample.next_state, sample.next_action] if means is None else means[sample.next_state]
    return phi, next_phi


def distances(task: Task, theta: Array) -> dict[str, Array]:
    solved = task.solved
    return {
        "distance_sq": solved.moving @ theta - solved.fixed_point,
        "mspbe": solved.b - solved.a @ theta,
        "value_error": jnp.sqrt(solved.shares) * (task.features @ theta - solved.values),
    }
