"""Greedy-GQ, as in Wang, Zhou and Zou, "Finite-Time Error Bounds for Greedy-GQ".

With steps T^−a and T^−b, the mean of ‖∇J‖² over T steps falls as T^−min(1−a, 1−b, b), which is 1/√T at best
(Theorem 1). The tracking error falls as T^−min(1−b, b) (Lemma 5).
"""

from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from xarray import DataArray, Dataset

from ac_gq_jax.algorithms._linear import first_theta, is_traced, require_covariance, require_full_rank, theta0_setting
from ac_gq_jax.core.general_settings import ONE_SAMPLE_CONSTANT_STEPS, half_decades
from ac_gq_jax.core.parsers import number
from ac_gq_jax.core.rule import Diagnostic, Diagnostics, Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.greedy_gq.equations import Problem, Weights, direction, stationary_moments, target_policy
from ac_gq_jax.greedy_gq.exact import mean_direction, objective, objective_gradient, omega_star
from ac_gq_jax.jax_tools.projection import project
from ac_gq_jax.mdp.exact import state_values


def prepare(task: Task) -> Problem:
    """A feature of terminal states alone plays no part."""
    require_covariance(task)
    phi, unused = task.features, ~task.features.any((0, 1)) & task.mdp.terminal.any()
    if not is_traced(task):
        require_full_rank(phi[..., ~unused], task.law, "so C is singular (Assumption 1)")
    covariance, *moments = stationary_moments(task.mdp, task.law, phi)
    available = task.mdp.available if is_traced(task) or not task.mdp.available.all() else None
    return Problem(phi, available, task.gamma, 0 * task.gamma, covariance + np.eye(len(unused)) * unused, *moments)


def unpack(task: Task, params: Params) -> tuple[Problem, Weights]:
    return task.solved._replace(sigma=task.settings["sigma"]), Weights(params["theta"], params["omega"])


def start(task: Task, key: Array) -> Params:
    """Algorithm 1 returns θ_W, for a uniform W."""
    theta = first_theta(task) * task.features.any((0, 1))
    step = jax.random.randint(key, (), 0, task.horizon, int)
    return {"theta": theta, "omega": jnp.zeros_like(theta), "output": theta, "output_step": step}


def random_output(task: Task, params: Params) -> Params:
    output = jnp.where(task.tick.updates == params["output_step"], params["theta"], params["output"])
    return {"output": output, "output_step": params["output_step"]}


def update(task: Task, params: Params, sample: Sample) -> Params:
    return direction(*unpack(task, params), sample)._asdict() | random_output(task, params)


def mean(task: Task, params: Params) -> Params:
    return mean_direction(*unpack(task, params))._asdict() | random_output(task, params)


def project_each(task: Task, params: Params, radius: Array) -> Params:
    """Appendix A projects θ and ω, each by itself."""
    return params | {name: project(params[name], radius) for name in Weights._fields}


def residuals(task: Task, params: Params) -> dict[str, Array]:
    problem, (theta, omega) = unpack(task, params)
    return {"grad_norm_sq": objective_gradient(problem, theta), "tracking_error": omega - omega_star(problem, theta)}


def target_value(task: Task, params: Params) -> Array:
    """Return the value of the target policy, from the start."""
    problem, (theta, _) = unpack(task, params)
    policy = jax.vmap(lambda state: target_policy(problem, theta, state))(jnp.arange(task.mdp.states))
    return task.mdp.start @ state_values(task.mdp, policy, task.gamma)


def diagnostics(settings: Values) -> Diagnostics:
    def vector(entry: str, reduce: Literal["mean", "last"]) -> Diagnostic:
        return Diagnostic(lambda task, params: params[entry], dims=("feature",), reduce=reduce)

    iterates = {entry: vector(entry, "mean") for entry in Weights._fields} if settings["iterates"] else {}
    return iterates | {
        "objective": Diagnostic(lambda task, params: objective(unpack(task, params)[0], params["theta"])),
        "final_value": Diagnostic(target_value, reduce="last"),
        "final_theta": vector("theta", "last"),
        "final_omega": vector("omega", "last"),
        "output_theta": vector("output", "last"),
        "output_step": Diagnostic(lambda task, params: params["output_step"], reduce="last"),
        "final_output": None,
        "final_output_step": None,
    }


def rate(settings: Values) -> dict[str, float | None]:
    a, b = settings["alpha_power"], settings["beta_power"]
    exponents = {"grad_norm_sq": max(a - 1, b - 1, -b), "tracking_error": max(b - 1, -b)}
    covered = 0.5 <= a <= 1 and 0 < b <= a and settings["sampling"] != "mean"
    return {name: round(exponent, 12) if covered else None for name, exponent in exponents.items()}


def review(result: Dataset, tasks: DataArray) -> tuple[Dataset, list[str]]:
    norm = max(np.linalg.norm(task.features, axis=-1).max() for task in tasks.values.flat)
    if norm > 1 + 1e-6:
        return result, [f"The features' norms reach {norm:.3g}, and Assumption 2 needs at most 1."]
    return result, []


RULE = Rule(
    prepare=prepare,
    start=start,
    update=update,
    mean=mean,
    project=project_each,
    residuals=residuals,
    diagnostics=diagnostics,
    review=review,
    rate=rate,
    log_power=lambda settings: float(settings["sampling"] == "markov"),
    fast=("omega",),
    memory=("output", "output_step"),
    settings={
        **ONE_SAMPLE_CONSTANT_STEPS,
        "sigma": Setting(1.0, "the target policy is softmax(σθᵀφ)", low=0),
        "theta0": replace(theta0_setting(1.0), parse=number(), dimension=None),
        "iterates": Setting(False, "also store θ and ω at each record"),
    },
    defaults={"horizons": half_decades(3, 6)},
    _measured_with=("iterates",),
)
