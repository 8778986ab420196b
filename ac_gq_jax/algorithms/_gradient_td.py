"""What the gradient-TD rules share. Their fast weights ω track (C + ridge·I)⁻¹E[ρδφ]."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithms._evaluation import Evaluation, distances, sample_features, solve, td_error, weighted
from ac_gq_jax.algorithms._linear import THETA0, along, contraction_rate, first_theta
from ac_gq_jax.core.general_settings import half_decades
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.mdp.span import least_squares
from ac_gq_jax.mdp.targets import live_pairs, td_errors

# (ρδ, ρωᵀφ, φ, γφ′) -> the direction of θ
Direction = Callable[[Array, Array, Array, Array], Array]


def prepare(task: Task) -> Evaluation:
    """ω* fits the TD errors y − Xθ by least squares. A ridge is one more row for each feature, with a target of 0."""
    solved, (x, y), count = solve(task), td_errors(task.mdp, task.gamma, 0.0), task.features.shape[-1]
    rows, weights = task.features.reshape(-1, count), solved.shares.reshape(-1)
    if "ridge" in task.settings:
        rows = jnp.vstack([rows, jnp.eye(count)])
        weights = jnp.append(weights, jnp.full(count, task.settings["ridge"]))
    fit = least_squares(rows, weights)[1][:, : y.size]
    return solved._replace(omega_star=(fit @ y.reshape(-1), -fit @ x.reshape(-1, count)))


def start(task: Task, key: Array) -> Params:
    return {"theta": first_theta(task), "omega": jnp.zeros_like(first_theta(task))}


def residuals(task: Task, params: Params) -> dict[str, Array]:
    theta, (at_zero, jacobian) = params["theta"], task.solved.omega_star
    return distances(task, theta) | {"tracking_error": params["omega"] - (at_zero + jacobian @ theta)}


def rate(settings: Values) -> dict[str, float | None]:
    """The claim is for one timescale, where θ and ω are one stable linear system."""
    alike = all(settings[f"alpha_{part}"] == settings[f"beta_{part}"] for part in ("power", "decay"))
    return dict.fromkeys(("distance_sq", "mspbe", "tracking_error"), contraction_rate(settings) if alike else None)


def gradient_td(direction: Direction, **settings: Setting) -> Rule:
    """Return the rule whose θ moves in this direction."""

    def update(task: Task, params: Params, sample: Sample) -> Params:
        delta, (phi, next_phi) = td_error(task, params["theta"], sample), sample_features(task, sample)
        delta, tracked = weighted(task, sample, delta), phi @ params["omega"]
        omega = along(delta - tracked, phi)
        if "ridge" in task.settings:
            omega -= task.settings["ridge"] * live_pairs(task.mdp)[sample.state, sample.action].sum() * params["omega"]
        return {"theta": direction(delta, weighted(task, sample, tracked), phi, task.gamma * next_phi), "omega": omega}

    return Rule(
        prepare=prepare,
        start=start,
        update=update,
        residuals=residuals,
        rate=rate,
        fast=("omega",),
        settings={"theta0": THETA0, **settings},
        defaults={"horizons": half_decades(4, 6)},
    )
