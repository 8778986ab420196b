"""`falsify`: the search for an MDP that breaks anyone's inequality. `docs/falsify.md` is the guide."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.mdp.ids import counted
from ac_gq_jax.search.arithmetic.arrays import each
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.finding import Finding
from ac_gq_jax.search.hunt import Hunt
from ac_gq_jax.search.inequality import Inequality, Sizes, name_of
from ac_gq_jax.search.proof import written
from ac_gq_jax.search.prover import Examined
from ac_gq_jax.search.ranges import Instance, as_batch
from ac_gq_jax.search.sides import ratio
from ac_gq_jax.search.trial import Trial, outline

EFFORT = Effort(climbers=128, brood=8, draws=32, rounds=10, steps=150, seconds=25)
MOST_ENTRIES = 4096  # of a kernel


def falsify(
    bound: Inequality,
    *,
    states: int = 3,
    actions: int = 2,
    features: int = 2,
    gamma: float | tuple[float, float] = 0.9,
    seed: int = 0,
) -> Finding:
    """Search small MDPs for one on which `bound` fails, and prove that it does.

    `bound(x)` returns `left, right`, and claims that left ≤ right. A third value says when its hypotheses hold.
    `gamma=(low, high)` searches the discount too. A refutation comes with as few states and digits as will do.

    >>> finding = falsify(lambda x: (x.reward.sum(), 1.0), states=1)  # two rewards in [0, 1]
    >>> finding.verdict, finding.proof
    ('refuted', 'exact')
    """
    if not callable(bound):
        raise InputError(f"A bound must be a function of x that returns two sides, but is a {type(bound).__name__}.")
    sizes, seed = checked_sizes(states, actions, features, gamma), whole("seed", seed, 0)
    with on_host():
        first = Hunt(Trial(bound, sizes, EFFORT, seed), seed)
        if first.refutation:
            return _refuted(first, _fewest_states(first, seed))
        if first.undecided:
            found = first.simplest(first.undecided).values
            return _unproved(first, found, "undecided", str(first.undecided.judgement.obstacle))
        require_instances(first.trial)
        if (nearest := first.nearest()) is None:
            raise InputError(
                f"In floating point, {name_of(bound)} failed wherever its hypotheses held, and exact arithmetic "
                "confirmed no failure. Write it in a form that loses fewer digits, or add a tolerance on the right."
            )
        return _on_fresh_seeds(first, nearest) if first.trial.sampled else _unproved(first, nearest, "holds")


def require_instances(trial: Trial) -> None:
    """Refuse a search in which nothing counted."""
    name, among = name_of(trial.bound), f"{trial.tried:,} instances with {scope(trial)}"
    if not trial.met:
        raise InputError(f"The hypotheses of {name} were never met, in {among}. Build them into the unknowns.")
    if not trial.finite:
        raise InputError(f"A side of {name} was never finite where its hypotheses held, in {among}.")


def scope(trial: Trial) -> str:
    """Return the sizes that were searched, in words."""
    states, actions, features, gamma = trial.sizes
    sizes = [counted(states, "state"), counted(actions, "action")]
    if "features" in trial.ranges:
        sizes.append(counted(features, "feature"))
    discount = f"from {gamma[0]:g} to {gamma[1]:g}" if isinstance(gamma, tuple) else f"= {gamma:.12g}"
    return f"{', '.join(sizes)} and γ {discount}"


def _fewest_states(first: Hunt, seed: int) -> Hunt:
    """Return the search that refutes with as few states as a shorter one can manage."""
    bound, sizes = first.trial.bound, first.trial.sizes
    if not _takes(bound, sizes._replace(states=sizes.states + 1)):
        return first  # its size is written into it, and one state would broadcast into another statement
    fewer = [count for count in range(1, sizes.states) if count <= 4 or count.bit_count() == 1]
    shorter = EFFORT._replace(rounds=EFFORT.rounds // 2, seconds=EFFORT.seconds / 2 / max(len(fewer), 1))
    for count in fewer:
        try:
            trial = Trial(bound, sizes._replace(states=count), shorter, seed)
        except InputError:  # the statement needs more states
            continue
        if (smaller := Hunt(trial, seed)).refutation:
            return smaller
    return first


def _takes(bound: Inequality, sizes: Sizes) -> bool:
    try:
        return bool(outline(bound, sizes))
    except InputError:
        return False


def _refuted(first: Hunt, smallest: Hunt) -> Finding:
    assert first.refutation and smallest.refutation
    found = smallest.simplest(smallest.refutation)
    judgement, common = found.judgement, _common(first, smallest.trial, found.values)
    common["printed"] = _written(common["printed"], found)
    proof = "statistical" if smallest.trial.sampled else judgement.kind
    return Finding(
        **common,
        verdict="refuted",
        proof=proof,
        exact=judgement.fractions if proof == "exact" else None,
        left=judgement.sides[0],
        right=judgement.sides[1],
        ratio=_ratio(*judgement.sides),
        largest_ratio=max(_ratio(*one.judgement.sides) for one in (found, first.refutation)),
    )


def _unproved(hunt: Hunt, values: Instance, verdict: str, reason: str = "") -> Finding:
    guarded, left, right, _ = (float(one[0]) for one in hunt.trial.check(as_batch(values)))
    shown = _ratio(left, right) if right or left > 0 else guarded
    common = _common(hunt, hunt.trial, values)
    return Finding(**common, verdict=verdict, reason=reason, left=left, right=right, ratio=shown, largest_ratio=shown)


def _on_fresh_seeds(hunt: Hunt, nearest: Instance) -> Finding:
    """Estimate the sides of the nearest instance again, since the search has sought out what its own seeds favour."""
    examined = hunt.prover(nearest)
    if examined.judgement.proved:
        hunt.refutation = examined
        return _refuted(hunt, hunt)
    left, right = examined.judgement.sides
    left = right if math.isclose(left, right, rel_tol=1e-12) else left  # a tie, which the runs computed in floats
    if not left <= right:
        return _unproved(hunt, nearest, "undecided", str(examined.judgement.obstacle or "its sides are too close"))
    found = _unproved(hunt, nearest, "holds")
    return replace(found, left=left, right=right, ratio=_ratio(left, right), largest_ratio=_ratio(left, right))


def _common(first: Hunt, trial: Trial, values: Instance) -> dict[str, Any]:
    witness, shown = trial.witness(values)
    tables = {name: witness[name] for name in trial.mattering(values) if name != "gamma"}
    tables |= {_title(name, witness): value for name, value in shown.items()}
    return {
        "name": name_of(trial.bound),
        "witness": witness,
        "searched": tuple(trial.ranges),
        "shown": shown,
        "printed": {name: np.asarray(np.char.mod("%.6g", value)) for name, value in tables.items()},
        "terms": first.least_factors(),
        "scope": scope(first.trial),
        "instances": first.trial.finite,
        "undefined": first.trial.undefined,
        "dismissed": first.dismissed,
        "unclear": first.unclear,
        "cut_short": first.search.cut_short,
    }


def _title(name: str, unknowns: Instance) -> str:
    return f"{name} (shown)" if name in unknowns else name


def _written(printed: dict[str, NDArray], found: Examined) -> dict[str, NDArray]:
    """Return the exact entries. A quantity that has none keeps its rounded ones."""
    exact = found.arrays | {_title(name, found.arrays): value for name, value in found.shown.items()}
    return {
        name: (each(written, exact[name]) if isinstance(exact[name], np.ndarray) else np.asarray("≈" + cells))
        for name, cells in printed.items()
    }


@np.errstate(all="ignore")
def _ratio(left: float, right: float) -> float:
    return float(ratio(np.float64(left), np.float64(right), 0.0))


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, but is {value!r}.")
    return int(value)


def checked_sizes(states: Any, actions: Any, features: Any, gamma: Any) -> Sizes:
    counts = whole("states", states, 1), whole("actions", actions, 1), whole("features", features, 1)
    if states * actions * max(states, features) > MOST_ENTRIES:
        raise InputError(f"The search is for small MDPs: S·A·max(S, N) must be at most {MOST_ENTRIES}. Try 3 states.")
    ends = list(gamma) if isinstance(gamma, tuple | list) else [gamma]
    numbers = len(ends) in (1, 2) and all(isinstance(end, Real) for end in ends)
    if not numbers or not 0 <= ends[0] <= ends[-1] < 1:
        raise InputError(f"gamma must be in [0, 1), or be a pair (low, high) within it, but is {gamma!r}.")
    low, high = float(ends[0]), float(ends[-1])
    return Sizes(*counts, low if low == high else (low, high))
