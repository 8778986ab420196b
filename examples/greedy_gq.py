"""Projected, mini-batched Greedy-GQ, from the public names alone. It equals the built-in `gq`.

ac-gq run examples/greedy_gq.py:GQ --radius 5 --batch 10 --out gq.nc
"""

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax import Rule, Sample, Task
from ac_gq_jax import greedy_gq as gq


def update(task: Task, params: dict, sample: Sample) -> dict:
    weights = gq.Weights(params["theta"], params["omega"])
    return {
        "theta": gq.theta_direction(task.solved, weights, sample),
        "omega": gq.omega_direction(task.solved, weights, sample),
    }


def project(task: Task, params: dict, radius: Array) -> dict:
    """θ and ω each have a ball of their own, as in the paper's Appendix A."""
    return {name: gq.project(vector, radius) for name, vector in params.items()}


def residuals(task: Task, params: dict) -> dict:
    return {
        "grad_norm_sq": gq.objective_gradient(task.solved, params["theta"]),
        "tracking_error": params["omega"] - gq.omega_star(task.solved, params["theta"]),
    }


GQ = Rule(
    prepare=lambda task: gq.make_problem(task.mdp, task.gamma, sigma=task.settings["sigma"]),
    start=lambda task, key: {"theta": jnp.ones(task.features.shape[-1]), "omega": jnp.zeros(task.features.shape[-1])},
    update=update,
    project=project,
    residuals=residuals,
    fast=("omega",),
    settings={"sigma": 1.0},
    defaults={"variant": "minibatch", "batch": 30, "radius": 10},
)
