"""Actor-critic with a target network: the TD error bootstraps from weights that trail the critic's."""

from dataclasses import replace
from typing import Any

import jax
import optax

from ac_gq_jax import Setting, Task, critic_value, get_rule

AC = get_rule("ac")


def start(task: Task, key: jax.Array) -> dict:
    params = AC.start(task, key)
    return params | {"target": params["critic"]}


def update(task: Task, params: dict, sample: Any) -> dict:
    move, trailing = sample.transition, params | {"critic": params["target"]}
    new, old = (critic_value(task, one, move.next_state, move.next_action) for one in (params, trailing))
    move = move._replace(reward=move.reward + task.gamma * (old - new))  # so that δ = r + γQ_target′ − Q
    target = optax.incremental_update(params["critic"], params["target"], task.settings["tau"])
    return AC.update(task, params, sample._replace(transition=move)) | {"target": target}


OWN = {"tau": Setting(0.05, "the share of the critic that the target takes on at each step", low=0, high=1)}
OWN["kernel_gap"] = Setting(False, fixed=True)  # its critic of infinite width would need a target too
TARGET = replace(AC, start=start, update=update, memory=(*AC.memory, "target"), settings={**AC.settings, **OWN})
