"""TD(λ) with linear features, from Sutton, "Learning to Predict by the Methods of Temporal Differences" (1988).

On-policy, with steps 1/√T, the mean of ‖θ − θ*‖² over T steps falls as 1/√T (Bhandari, Russo and Singal, 2018). Under
steps 1/t^p, the running mean of θ reaches 1/T (Polyak and Juditsky, 1992). Off-policy it can diverge (Baird, 1995).
"""

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithms._evaluation import (
    Evaluation,
    distances,
    importance_ratios,
    sample_features,
    solve,
    td_error,
    weighted,
)
from ac_gq_jax.algorithms._linear import THETA0, along, contraction_rate, first_theta, start_rate, step_power
from ac_gq_jax.core.general_settings import half_decades
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.mdp.precision import has_tracer
from ac_gq_jax.mdp.targets import live_pairs


def prepare(task: Task) -> Evaluation:
    """A trace fades by γλ times the importance ratio. That is 0 between episodes, after the last reward."""
    mdp, trace = task.mdp, task.settings["trace"]
    if not has_tracer(trace) and trace == 0:
        return solve(task)
    ratio = jnp.where(trace > 0, importance_ratios(task, "--trace must be 0", refuse=not has_tracer(trace)), 0)
    return solve(task, trace)._replace(fading=task.gamma * trace * ratio * live_pairs(mdp))


def start(task: Task, key: Array) -> Params:
    theta = first_theta(task)
    trace = None if task.solved.fading is None else jnp.zeros_like(theta)
    return {"theta": theta, "trace": trace, "mean": theta if task.settings["average"] else None}


def update(task: Task, params: Params, sample: Sample) -> Params:
    """Return θ's direction, which is ρδφ in TD(0), and the new trace and running mean."""
    theta, trace, mean = params["theta"], params["trace"], params["mean"]
    delta, (phi, _) = td_error(task, theta, sample), sample_features(task, sample)
    if trace is not None:
        trace = task.solved.fading[sample.state, sample.action] * trace + weighted(task, sample, phi)
    if mean is not None:
        mean = jnp.where(task.between_episodes, mean, mean + (theta - mean) / (task.step + 1))
    direction = along(weighted(task, sample, delta), phi) if trace is None else along(delta, trace)
    return {"theta": direction, "trace": trace, "mean": mean}


def output(task: Task, params: Params) -> Params:
    return {"theta": params["mean" if task.settings["average"] else "theta"]}


def rate(settings: Values) -> dict[str, float | None]:
    """The running mean's error has three parts: its variance, the start's share, and a Markov chain's bias."""
    exponent = contraction_rate(settings)
    if exponent is not None and settings["average"]:
        bias = -2 * step_power(settings) if settings["sampling"] == "markov" else -1
        exponent = round(max(-1, bias, start_rate(settings) * (2 if settings["judge"] == "last" else 1)), 12)
    return {"distance_sq": exponent, "mspbe": exponent}


RULE = Rule(
    prepare=prepare,
    start=start,
    update=update,
    output=output,
    residuals=lambda task, params: distances(task, params["theta"]),
    rate=rate,
    memory=("trace", "mean"),
    settings={
        "trace": Setting(0.0, "λ", low=0, high=1, samplings=("markov",)),
        "average": Setting(False, "judge the running mean of θ"),
        "theta0": THETA0,
    },
    defaults={"horizons": half_decades(4, 6)},
)
