"""TD(0) without a discount, on a table:  ac-gq run examples/average_reward.py:DIFFERENTIAL_TD --out td.nc

It is from Tsitsiklis and Van Roy, "Average Cost Temporal-Difference Learning". The rule never reads γ.
"""

import jax.numpy as jnp
from jax import Array

from ac_gq_jax import Rule, Sample, Task
from ac_gq_jax.mdp import bias, gain


def update(task: Task, params: dict, sample: Sample) -> dict:
    h, excess = params["h"], sample.reward - params["gain"]
    return {
        "gain": excess,
        "h": jnp.zeros_like(h).at[sample.state].set(excess + h[sample.next_state] - h[sample.state]),
    }


def residuals(task: Task, params: dict) -> dict[str, Array]:
    """Differential values are fixed only up to a constant, which is left out."""
    shares, wrong = task.law.sum(-1), params["h"] - task.solved["bias"]
    return {
        "gain_error": (params["gain"] - task.solved["gain"])[None],
        "bias_error": jnp.sqrt(shares) * (wrong - shares @ wrong),
    }


DIFFERENTIAL_TD = Rule(
    prepare=lambda task: {"gain": gain(task.mdp, task.mdp.behaviour), "bias": bias(task.mdp, task.mdp.behaviour)},
    start=lambda task, key: {"gain": 0.0, "h": jnp.zeros(task.mdp.states)},
    update=update,
    residuals=residuals,
    rate=-0.5,
)
