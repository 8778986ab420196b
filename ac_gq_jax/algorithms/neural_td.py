"""Projected TD(0) with a deep critic, for the behaviour policy, from Tian, Paschalidis and Olshevsky, "On the
Performance of Temporal Difference Learning With Neural Networks" (2023).

With a step proportional to 1/√T, the mean Δ_Q of N(Q − Q*) is O(1/√T) + O(ε) + Õ(1/√m). It is actor-critic's critic.
"""

from dataclasses import replace

import numpy as np

from ac_gq_jax.algorithms.ac import RULE as ACTOR_CRITIC
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural import settings as neural
from ac_gq_jax.core.rule import Task
from ac_gq_jax.core.settings import Values

STILL_ACTOR = {
    "alpha": 0.0,
    "alpha_power": 0.0,
    "actor": "table",
    "floor": 0.0,
    "objective": "reward",
    "inner_steps": 1,
}


def prepare(task: Task) -> critics.Solved:
    """The actor's logits are those of the behaviour policy."""
    solved = critics.prepare(task)
    return solved._replace(actor=replace(solved.actor, initial=np.log(np.maximum(task.mdp.behaviour, 1e-30))))


def rate(settings: Values) -> float | None:
    return -0.5 if settings["beta_power"] == 0.5 and settings["sampling"] != "mean" else None


RULE = replace(
    ACTOR_CRITIC,
    prepare=prepare,
    residuals=None,
    rate=rate,
    settings=neural.CRITIC,
    _hooks=replace(
        ACTOR_CRITIC._hooks,
        general={**neural.HOOKS.general, "alpha": None, "alpha_power": None},
        derive=lambda cells: [STILL_ACTOR | more for more in neural.derive([STILL_ACTOR | cell for cell in cells])],
    ),
)
