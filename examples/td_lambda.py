"""TD(λ) with a running average:  ac-gq run examples/td_lambda.py:TD --lambda 0,0.9 --out td.nc"""

import jax.numpy as jnp
from jax import Array

from ac_gq_jax import Rule, Sample, Task
from ac_gq_jax.mdp import td_fixed_point


def prepare(task: Task) -> Array:
    return td_fixed_point(task.mdp, task.gamma, trace=task.settings["lambda"])


def start(task: Task, key: Array) -> dict:
    return dict.fromkeys(("theta", "trace", "mean"), jnp.zeros(task.features.shape[-1]))


def update(task: Task, params: dict, sample: Sample) -> dict:
    phi, next_phi = task.features[sample.state, sample.action], task.features[sample.next_state, sample.next_action]
    trace = task.gamma * task.settings["lambda"] * params["trace"] + phi
    delta = sample.reward + (task.gamma * next_phi - phi) @ params["theta"]
    mean = params["mean"] + (params["theta"] - params["mean"]) / (task.step + 1)
    return {
        "theta": delta * trace,
        # The call between two episodes is no step: it clears the trace, and stays out of the average.
        "trace": jnp.where(task.between_episodes, 0, trace),
        "mean": jnp.where(task.between_episodes, params["mean"], mean),
    }


def residuals(task: Task, params: dict) -> dict:
    return {"distance_sq": params["mean"] - task.solved}


TD = Rule(
    prepare=prepare,
    start=start,
    update=update,
    residuals=residuals,
    memory=("trace", "mean"),
    rate=lambda settings: -1 if 0.5 <= settings["alpha_decay"] < 1 and settings["judge"] == "last" else None,
    settings={"lambda": 0.9},
    defaults={"alpha": 0.5, "alpha_decay": 0.6, "judge": "last", "horizons": [1e4, 3e4, 1e5, 3e5, 1e6]},
)
