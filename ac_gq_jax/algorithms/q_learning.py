"""Q-learning, from Watkins and Dayan, "Q-Learning" (1992), with linear or tabular features.

For a table, ‖Q − Q*‖∞ at T falls as the root of the last step: as 1/√T with the rescaled step (Wainwright, 2019), but
only as T^−(1−γ) with steps 1/t (Szepesvári, 1997). With other features it has a floor, and can diverge.
"""

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.algorithms._linear import THETA0, along, contraction_rate, first_theta
from ac_gq_jax.core.general_settings import half_decades
from ac_gq_jax.core.rule import Params, Rule, Sample, Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.mdp.targets import greedy_policy, optimal_q, optimality_gap


def update(task: Task, params: Params, sample: Sample) -> Params:
    table, theta = task.features, params["theta"]
    phi = table[sample.state, sample.action]
    best = jnp.where(task.mdp.available[sample.next_state], table[sample.next_state] @ theta, -jnp.inf).max(-1)
    delta = sample.reward + task.gamma * best - phi @ theta
    if task.settings["schedule"] == "rescaled":
        delta /= 1 + (1 - task.gamma) * task.step
    return {"theta": along(delta, phi)}


def errors(task: Task, params: Params) -> dict[str, Array]:
    q, q_star = task.features @ params["theta"], task.solved
    gap = optimality_gap(task.mdp, greedy_policy(task.mdp, q), task.gamma, q_star=q_star)
    return {"sup_error": jnp.abs(q - q_star).max(where=task.mdp.available, initial=0), "optimality_gap": gap}


def rate(settings: Values) -> dict[str, float | None]:
    """Steps that fall as 1/t are judged against 1/√T, the best that sampling allows. Only a table can reach Q*."""
    if not settings["tabular"]:
        return {"sup_error": None}
    rescaled, plain = settings["schedule"] == "rescaled", contraction_rate(settings, moment=1)
    harmonic = settings["alpha_power"] == 0 and settings["alpha_decay"] + rescaled == 1
    return {"sup_error": -0.5 if harmonic and settings["sampling"] != "mean" else None if rescaled else plain}


def alpha_power(settings: Values) -> float:
    return 0.0 if settings["schedule"] == "rescaled" else 0.5 * (settings["alpha_decay"] == 0)


RULE = Rule(
    prepare=lambda task: optimal_q(task.mdp, task.gamma),
    start=lambda task, key: {"theta": first_theta(task)},
    update=update,
    errors=errors,
    rate=rate,
    settings={
        "schedule": Setting("power", "power, or rescaled for α/(1 + (1−γ)t)", choices=("power", "rescaled")),
        "theta0": THETA0,
    },
    defaults={"mdp": "garnet:3,2,3", "judge": "last", "alpha_power": alpha_power, "horizons": half_decades(4.5, 6.5)},
    fallbacks={"features": "one-hot", "gamma": 0.7},
)
