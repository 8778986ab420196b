"""What the rules that evaluate a policy share: the TD error, and the exact distances from its zero."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithms._linear import require_covariance
from ac_gq_jax.core.rule import Sample, Task
from ac_gq_jax.mdp.exact import q_values, require_values
from ac_gq_jax.mdp.precision import compiled
from ac_gq_jax.mdp.targets import evaluated_policy, solve_td, visit_shares

_q_values = compiled(q_values)  # one program compiles sooner than its many operations


class Evaluation(NamedTuple):
    """What a run reads, and what its errors are measured against."""

    mean_phi: Array | None  # by state, under the target policy
    shares: Array
    q: Array
    a: Array  # the MSPBE is ‖b − Aθ‖²
    b: Array
    fixed_point: Array
    moving: Array  # projects onto the directions that A acts on
    fading: Array | None = None  # of a trace, by pair
    omega_star: tuple[Array, Array] | None = None  # at θ = 0, and its Jacobian in θ


def solve(task: Task, trace: float = 0.0) -> Evaluation:
    """Dependent features are allowed: θ is then measured from the nearest fixed point, and they all have one value."""
    require_covariance(task)
    mdp = task.mdp
    require_values(mdp, evaluated_policy(mdp), task.gamma)
    td = solve_td(mdp, task.gamma, trace, task.law)
    mean_phi = None if mdp.target is None else (mdp.target[..., None] * task.features).sum(1)
    q = _q_values(mdp, evaluated_policy(mdp), task.gamma)
    return Evaluation(mean_phi, visit_shares(mdp, task.law), q, td.a, td.b, td.fixed_point, td.moving)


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
        "value_error": jnp.sqrt(solved.shares) * (task.features @ theta - solved.q),
    }
