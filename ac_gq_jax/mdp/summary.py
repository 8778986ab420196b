"""What `ac-gq mdp` reports: sizes, optimal values, and which of the papers' assumptions an MDP meets."""

import textwrap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.chain import closed_classes, moves, period
from ac_gq_jax.mdp.continuing import (
    apply_settings,
    check_chain,
    check_restart,
    join_episodes,
    reached_part,
    reached_states,
)
from ac_gq_jax.mdp.exact import optimal_values
from ac_gq_jax.mdp.ids import action_ids, counted, listing, select, state_ids
from ac_gq_jax.mdp.mixing_time import mixing
from ac_gq_jax.mdp.model import MDP, ROUNDING
from ac_gq_jax.mdp.outcomes import largest_reward, possible_rewards
from ac_gq_jax.mdp.precision import RAREST
from ac_gq_jax.mdp.span import least_eigenvalue, rank
from ac_gq_jax.mdp.stationary import host_law

MIXING_STATES = 1000  # past this, the eigenvalues behind a mixing time would take most of the command's time
VALUES_SHOWN = 25
DEFAULT_FEATURES = 5  # Greedy-GQ's gaussian:5

Finding = tuple[bool, str]


def summarise(mdp: MDP, gamma: float | None = None, *, restart: float = 0.0) -> dict[str, Any]:
    """Return a JSON-ready account of an MDP. `gamma` defaults to the MDP's own.

    Sizes and values are those of the MDP as written. `notes` are those of a run with this `restart`. The papers
    know no episodes, so `assumptions` are about the chain that joins them. Those left out concern the policy or the
    network alone.
    """
    gamma = mdp.gamma if gamma is None else gamma
    if gamma is None:
        raise InputError("The MDP has no discount of its own. Pass one, such as --gamma 0.95.")
    check_restart(restart)
    with np.errstate(over="ignore", invalid="ignore"):
        values = optimal_values(mdp, gamma) + 0.0  # never −0.0
    if not np.isfinite(values).all():
        raise InputError(f"Rewards reach {largest_reward(mdp):g} in size, so the values overflow. Scale them down.")

    ids, paid = state_ids(mdp), possible_rewards(mdp)
    sampled, notes, refusal = _as_sampled(mdp, restart)
    if mdp.features is None:
        notes.append(
            f"The MDP has no features of its own, so runs use the default ones: gaussian:{DEFAULT_FEATURES} for "
            "Greedy-GQ and one-hot for the actor-critic. --features chooses others."
        )
    return {
        "states": mdp.states,
        "actions": mdp.actions,
        "available_pairs": int(mdp.available.sum()),
        "features": None if mdp.features is None else mdp.features.shape[-1],
        "gamma": float(gamma),
        "reward_range": [float(paid.min()), float(paid.max())],
        "state_ids": list(ids),
        "action_ids": list(action_ids(mdp)),
        "start_states": list(select(ids, mdp.start > 0)),
        "terminal_states": list(select(ids, mdp.terminal)),
        "unreachable_states": list(select(ids, ~reached_states(mdp))),
        "optimal_value": values.tolist(),
        "start_value": float(mdp.start @ values),
        "assumptions": _assumptions(reached_part(join_episodes(sampled))),
        "notes": notes,
        "refusal": refusal,
    }


def format_summary(summary: dict[str, Any]) -> str:
    """Return a summary as text for a terminal."""
    low, high = summary["reward_range"]
    lines = [
        f"{counted(summary['states'], 'state')}, {counted(summary['actions'], 'action')}, "
        f"{counted(summary['available_pairs'], 'available pair')}; rewards from {low:g} to {high:g}"
    ]
    for kind in ("start", "terminal", "unreachable"):
        if ids := summary[f"{kind}_states"]:
            lines.append(f"{kind.capitalize()}: {listing(ids)}")

    lines += ["", f"Optimal value from the start, at gamma {summary['gamma']}: {summary['start_value']:.6g}"]
    ids = summary["state_ids"][:VALUES_SHOWN]
    width = max(map(len, [*ids, "state"]))
    lines.append(f"  {'state':>{width}}  optimal value")
    lines += [f"  {name:>{width}}  {value:.6g}" for name, value in zip(ids, summary["optimal_value"], strict=False)]
    if summary["states"] > VALUES_SHOWN:
        lines.append(f"  and {summary['states'] - VALUES_SHOWN:,} more, which --json lists")

    lines += ["", "The papers' assumptions"]
    for row in summary["assumptions"]:
        lines.append(f"  {row['id']:<18} {'holds' if row['holds'] else 'fails'}  {row['name']}: {row['detail']}")
    lines += ["", "In a run"] if summary["notes"] or summary["refusal"] else []
    for note in [*([f"Refused. {summary['refusal']}"] if summary["refusal"] else []), *summary["notes"]]:
        lines.append(textwrap.fill(note, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False))
    return "\n".join(lines)


def _as_sampled(mdp: MDP, restart: float) -> tuple[MDP, list[str], str | None]:
    """Return the MDP to judge, a run's notes, and why a run of either algorithm would refuse it."""
    try:
        mdp, notes = apply_settings(mdp, restart=restart)
        notes += check_chain(mdp)
    except InputError as error:
        return mdp, [], str(error)
    if mdp.behaviour[mdp.available].all():
        return mdp, notes, None
    try:
        return mdp, notes + [note for note in check_chain(mdp, off_policy=True) if note not in notes], None
    except InputError as error:
        return mdp, notes, f"For Greedy-GQ: {error}"


def _assumptions(mdp: MDP) -> list[dict[str, Any]]:
    # A floored policy has the uniform one's graph, so what holds for that one holds for every θ.
    uniform = mdp.available / mdp.available.sum(-1, keepdims=True)
    law, mixes = _long_run(mdp, uniform)
    behaviour_law, behaviour_mixes = (
        (law, mixes) if np.allclose(mdp.behaviour, uniform, atol=0) else _long_run(mdp, mdp.behaviour)
    )
    bounded = _bounded_features(mdp)
    findings = [
        ("gq.assumption-1", "independent features", _independent_features(mdp, behaviour_law)),
        ("gq.assumption-2", "features of norm at most 1", bounded),
        ("gq.assumption-4", "the behaviour policy's chain mixes", behaviour_mixes),
        ("ac.assumption-2.1", "bounded rewards", (True, f"r_max = {largest_reward(mdp):g}")),
        ("ac.assumption-2.2", "inputs of norm at most 1", bounded),
        ("ac.assumption-2.8", "a floored policy's chain mixes", mixes),
        ("ac.assumption-2.9", "every state is visited", _explores(mdp, law)),
    ]
    return [{"id": id_, "name": name, "holds": holds, "detail": detail} for id_, name, (holds, detail) in findings]


def _long_run(mdp: MDP, policy: NDArray) -> tuple[NDArray | None, Finding]:
    """Return the stationary law of states, positive just on the recurrent ones, and whether the chain mixes."""
    graph = moves(mdp, policy)
    classes = closed_classes(graph)
    if len(classes) > 1:
        return None, (False, f"{len(classes)} closed classes")
    try:
        law = host_law(np.einsum("sa,sat->st", policy, mdp.transition))
    except InputError:
        return None, (False, f"its parts are linked only by probabilities under {RAREST:g}")
    if (cycle := period(graph, classes[0])) > 1:
        return law, (False, f"period {cycle}")
    if mdp.states > MIXING_STATES:
        return law, (True, "one aperiodic closed class")
    time = mixing(mdp, policy).time
    return law, (True, f"mixing time {time:,.0f}" if np.isfinite(time) else "too slowly to measure")


def _explores(mdp: MDP, law: NDArray | None) -> Finding:
    if law is None:
        return False, "no unique stationary law"
    if not law.all():
        return False, counted(int(np.sum(law == 0)), "transient state")
    least = f"{law.min():.3g}" if law.min() > RAREST else f"under {RAREST:g}"
    return True, f"least stationary probability {least}, with uniform actions"


def _bounded_features(mdp: MDP) -> Finding:
    if mdp.features is None:
        return True, "the default ones have norm 1"
    largest = float(np.linalg.norm(mdp.features[mdp.available], axis=-1).max())
    return largest <= 1 + ROUNDING, f"largest norm {largest:.6g}"


def _independent_features(mdp: MDP, law: NDArray | None) -> Finding:
    if law is None:
        return False, "no unique stationary law"
    visited = (law > 0)[:, None] & (mdp.behaviour > 0)
    pairs = int(visited.sum())
    if mdp.features is None:  # random features are independent whenever there are enough pairs
        remedy = "" if pairs >= DEFAULT_FEATURES else "; pass --features with fewer"
        return not remedy, f"{DEFAULT_FEATURES} random ones on {counted(pairs, 'visited pair')}{remedy}"
    features, weights = mdp.features[visited], np.maximum(law[:, None] * mdp.behaviour, RAREST)[visited]
    if (found := rank(features, weights)) < features.shape[-1]:
        return False, f"rank {found} of {features.shape[-1]} on {counted(pairs, 'visited pair')}"
    try:
        least = least_eigenvalue(features, weights)
    except InputError:
        return False, "too nearly dependent for float64"
    return True, f"least eigenvalue of C {least:.3g}" if least > RAREST else f"least eigenvalue of C under {RAREST:g}"
