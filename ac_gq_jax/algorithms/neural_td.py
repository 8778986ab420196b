"""Projected TD(0) with a deep critic, for the behaviour policy, from Tian, Paschalidis and Olshevsky, "On the
Performance of Temporal Difference Learning With Neural Networks" (2023).

With a step proportional to 1/√T, the mean Δ_Q of N(Q − Q*) is O(1/√T) + O(ε) + Õ(1/√m). It is actor-critic's critic.
"""

from dataclasses import replace

import numpy as np

from ac_gq_jax.algorithms.ac import RULE as ACTOR_CRITIC
from ac_gq_jax.algorithms.neural import critics as critics
from ac_gq_jax.algorithms.neural import settings as neural
from ac_gq_jax.algorithms.neural.fast_path import fast_path
from ac_gq_jax.algorithms.neural.infinite_width import theory
from ac_gq_jax.algorithms.neural.review import is_covered
from ac_gq_jax.core.general_settings import GENERAL_SETTINGS
from ac_gq_jax.core.rule import Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.mdp.exact import require_values

STILL_ACTOR = {
    **neural.SOFTMAX_TABLE,
    "alpha": replace(GENERAL_SETTINGS["alpha"], default=0.0, fixed=True),
    "alpha_power": replace(GENERAL_SETTINGS["alpha_power"], default=0.0, fixed=True),
    "inner_steps": Setting(1, fixed=True),
}


def prepare(task: Task) -> critics.Solved:
    """The actor's logits are those of the behaviour policy."""
    require_values(task.mdp, task.mdp.behaviour, task.gamma)
    solved = critics.prepare(task)
    return solved._replace(actor=replace(solved.actor, initial=np.log(np.maximum(task.mdp.behaviour, 1e-30))))


def rate(settings: Values) -> float | None:
    return -0.5 if settings["beta_power"] == 0.5 and settings["sampling"] != "mean" and is_covered(settings) else None


RULE = replace(
    ACTOR_CRITIC,
    prepare=prepare,
    residuals=None,
    rate=rate,
    settings=neural.SETTINGS | STILL_ACTOR,
    _fast_path=fast_path,
    _theory=theory,
)
