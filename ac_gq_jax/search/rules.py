"""A rule inside a search, where its MDP is traced. It is first checked on a random MDP of the same size."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.algorithms import find_rule
from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.cells import Cell, make_cell
from ac_gq_jax.core.general_settings import CHAIN, PREDICT
from ac_gq_jax.core.general_settings import MDP as OF_THE_MDP
from ac_gq_jax.core.index_check import check_indices
from ac_gq_jax.core.preparing import prepare_traced
from ac_gq_jax.core.rule import Rule
from ac_gq_jax.core.settings import flag, parse_settings
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp import MDP, make_mdp, stationary_law
from ac_gq_jax.prediction.dynamics import Dynamics

SEARCHED = (*OF_THE_MDP, *CHAIN, "episodic")  # settings that the search's MDP replaces
STAND_INS = 8  # that are tried. A rule may refuse some, as SARSA does one with several fixed points


def stand_in(
    algorithm: str | Rule,
    shape: tuple[int, ...],
    gamma: float,
    settings: Mapping[str, Any],
    *,
    target: bool,
    theta0: bool = False,
) -> Cell:
    """Return the rule's cell, at its longest horizon, on an MDP with features of this shape and every move possible."""
    rule, _, code = find_rule(algorithm)
    if taken := [key for key in settings if key in SEARCHED]:
        raise InputError(f"{flag(taken[0])} describes an MDP, and the search makes its own.")
    rule = replace(rule, defaults={key: value for key, value in rule.defaults.items() if key not in SEARCHED})
    if settings.get("horizons") is not None:
        settings = {
            **settings,
            "horizons": max(parse_settings(PREDICT, {"horizons": settings["horizons"]})["horizons"]),
        }
    refusals = []
    for seed in range(STAND_INS):
        mdp = _random_mdp(np.random.default_rng(seed), shape, gamma, target=target, theta0=theta0)
        try:
            cell = make_cell(rule, code, {**settings, "mdp": mdp}, **PREDICT)
        except InputError as refusal:
            refusals.append(refusal)
        else:
            check_indices([cell])
            return cell
    raise refusals[0]


def _random_mdp(rng: np.random.Generator, shape: tuple[int, ...], gamma: float, *, target: bool, theta0: bool) -> MDP:
    states, actions, features = shape
    policy = rng.dirichlet(np.full(actions, 9), states)
    return make_mdp(
        rng.dirichlet(np.ones(states), (states, actions)),
        rng.random((states, actions)),
        features=rng.uniform(-1, 1, shape) / np.sqrt(features),
        target=policy if target else None,
        theta0=rng.random(features) if theta0 else None,
        gamma=float(gamma),
    )


def rebound(cell: Cell, mdp: MDP, gamma: Any, own: Mapping[str, Any]) -> BoundRule:
    """Return the cell's rule on a traced MDP. `own` replaces some of the rule's settings."""
    mdp, rule = jax.tree.map(jnp.asarray, replace(mdp, gamma=None)), cell.bound.rule
    uniform = jnp.full(mdp.available.shape, 1 / mdp.available.size)
    law = stationary_law(mdp, mdp.behaviour) if cell.model.chain and not cell.model.on_policy else uniform
    task = cell.bound.shared._replace(
        mdp=mdp, features=mdp.features, gamma=jnp.asarray(gamma, float), law=law, solved=None
    )
    solved = prepare_traced(rule, task._replace(settings=cell.task().settings), dict(own), cell.bound.shared.solved)
    return replace(cell.bound, shared=task._replace(solved=solved))


def with_rewards(law: Any, mdp: MDP) -> Any:
    """Return a stand-in's list of samples with another MDP's rewards."""
    state, action, _, next_state, _ = samples = law.listing.samples
    samples = samples._replace(reward=mdp.reward[state, action, next_state])
    return replace(law, listing=replace(law.listing, samples=samples))


def on_mdp(dynamics: Dynamics, bound: BoundRule, numbers: Mapping[str, Any]) -> tuple[Dynamics, Array]:
    """Return a stand-in's dynamics for a rule that was bound again, and their start."""
    law = with_rewards(dynamics.law, bound.shared.mdp)
    params = bound.start(bound.task(dict(numbers)), jax.random.key(0))
    dynamics = replace(dynamics, bound=bound, law=law, numbers=dict(numbers), params=params)
    return dynamics, dynamics.flatten(params)
