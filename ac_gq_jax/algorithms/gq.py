"""Greedy-GQ, as in Wang, Zhou and Zou, "Finite-Time Error Bounds for Greedy-GQ".

With steps T^−a and T^−b, the mean of ‖∇J‖² over T steps falls as T^−min(1−a, 1−b, b), which is 1/√T at best
(Theorem 1). The tracking error falls as T^−min(1−b, b) (Lemma 5).
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ac_gq_jax.algorithms._linear import THETA0, first_theta, is_traced, require_covariance, require_full_rank
from ac_gq_jax.core.general_settings import ONE_SAMPLE_CONSTANT_STEPS, half_decades
from ac_gq_jax.core.hooks import Hooks
from ac_gq_jax.core.parsers import number
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Option, Setting, Values
from ac_gq_jax.core.variants import with_variants
from ac_gq_jax.greedy_gq.equations import Problem, Weights, direction, stationary_moments, target_policy
from ac_gq_jax.greedy_gq.exact import mean_direction, objective, objective_gradient, omega_star
from ac_gq_jax.jax_tools.projection import project, reaches_sphere, squared_norm
from ac_gq_jax.mdp.exact import state_values
from ac_gq_jax.mdp.targets import live_pairs, visit_shares


def prepare(task: Task) -> Problem:
    """In episodes the means are over the pairs that learn, and a feature of terminal states alone plays no part."""
    require_covariance(task)
    phi, unused = task.features, ~task.features.any((0, 1)) & task.mdp.terminal.any()
    if not is_traced(task):
        require_full_rank(phi[..., ~unused], task.law, "so C is singular (Assumption 1)")
    covariance, *moments = stationary_moments(task.mdp, visit_shares(task.mdp, task.law), phi)
    return Problem(
        phi, task.mdp.available, task.gamma, 0 * task.gamma, covariance + np.eye(len(unused)) * unused, *moments
    )


def unpack(task: Task, params: Params) -> tuple[Problem, Weights]:
    return task.solved._replace(sigma=task.settings["sigma"]), Weights(params["theta"], params["omega"])


def start(task: Task, key: Array) -> Params:
    """Algorithm 1 returns θ_W, for a uniform W."""
    theta = first_theta(task) * task.features.any((0, 1))
    step = jax.random.randint(key, (), 0, task.horizon, jnp.int64)
    return {"theta": theta, "omega": jnp.zeros_like(theta), "output": theta, "output_step": step}


def random_output(task: Task, params: Params) -> Params:
    output = jnp.where(task.tick.updates == params["output_step"], params["theta"], params["output"])
    return {"output": output, "output_step": params["output_step"]}


def update(task: Task, params: Params, sample: Sample) -> Params:
    return direction(*unpack(task, params), sample)._asdict() | random_output(task, params)


def mean(task: Task, params: Params) -> Params:
    share = jnp.sum(task.law * live_pairs(task.mdp))
    return optax.tree.scale(share, mean_direction(*unpack(task, params))._asdict()) | random_output(task, params)


def project_each(task: Task, params: Params, radius: Array) -> tuple[Params, Array]:
    """Appendix A projects θ and ω, each by itself."""
    on_sphere = reaches_sphere(jnp.maximum(squared_norm(params["theta"]), squared_norm(params["omega"])), radius)
    return params | {name: project(params[name], radius) for name in Weights._fields}, on_sphere


def residuals(task: Task, params: Params) -> dict[str, Array]:
    problem, (theta, omega) = unpack(task, params)
    return {"grad_norm_sq": objective_gradient(problem, theta), "tracking_error": omega - omega_star(problem, theta)}


def measures(task: Task, params: Params) -> dict[str, Array]:
    problem, weights = unpack(task, params)
    return {"objective": objective(problem, weights.theta)} | (weights._asdict() if task.settings["iterates"] else {})


def outcome(task: Task, params: Params) -> dict[str, Array]:
    problem, (theta, _) = unpack(task, params)
    policy = jax.vmap(lambda state: target_policy(problem, theta, state))(jnp.arange(task.mdp.states))
    value = task.mdp.start @ state_values(task.mdp, policy, task.gamma)
    output = {"output_theta": params["output"], "output_step": params["output_step"]}
    return {"final_value": value, "final_theta": theta} | output


def rate(settings: Values) -> dict[str, float | None]:
    a, b = settings["alpha_power"], settings["beta_power"]
    exponents = {"grad_norm_sq": max(a - 1, b - 1, -b), "tracking_error": max(b - 1, -b)}
    covered = 0.5 <= a <= 1 and 0 < b <= a and settings["sampling"] != "mean"
    return {name: round(exponent, 12) if covered else None for name, exponent in exponents.items()}


def notes(task: Task) -> list[str]:
    norm = np.linalg.norm(task.features, axis=-1).max()
    return [f"The features' norms reach {norm:.3g}, and Assumption 2 needs at most 1."] * bool(norm > 1 + 1e-6)


RULE = with_variants(
    Rule(
        prepare=prepare,
        start=start,
        update=update,
        residuals=residuals,
        rate=rate,
        log_power=lambda settings: float(settings["sampling"] == "markov"),
        fast=("omega",),
        memory=("output", "output_step"),
        settings={
            "sigma": Setting(1.0, "the target policy is softmax(σθᵀφ)", low=0),
            "theta0": Option(1.0, number(), THETA0.help, role="lane"),
            "iterates": Setting(False, "also store θ and ω at each record"),
        },
        defaults={"horizons": half_decades(3, 6)},
        _hooks=Hooks(
            general=ONE_SAMPLE_CONSTANT_STEPS,
            notes=notes,
            project=project_each,
            mean=mean,
            measured_with=("iterates",),
            measures=measures,
            outcome=outcome,
            dims=lambda _: dict.fromkeys(("final_theta", "output_theta", "theta", "omega"), ("feature",)),
        ),
    )
)
