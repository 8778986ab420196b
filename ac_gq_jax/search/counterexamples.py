"""The hunt for an MDP that breaks anyone's inequality. `docs/falsify.md` is the guide."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.search.climber import Effort, Search, join
from ac_gq_jax.search.finding import Finding
from ac_gq_jax.search.inequality import Inequality, Sizes, name_of
from ac_gq_jax.search.ranges import Instance
from ac_gq_jax.search.rounding import simplify
from ac_gq_jax.search.sides import RELATIVE, ratio
from ac_gq_jax.search.trial import Trial, declared_ranges

EFFORT = Effort(climbers=128, brood=8, draws=32, rounds=10, steps=150, seconds=25)
SHORTLIST = 64  # of each goal's best points, which are checked again
MOST_ENTRIES = 4096  # of a kernel


class Candidate(NamedTuple):
    """The worst instance of one size that stood up to being checked again. `ratio` allows for rounding."""

    trial: Trial
    values: Instance
    ratio: float

    @property
    def fails(self) -> bool:
        return self.ratio > 1 + RELATIVE


def falsify(
    bound: Inequality,
    *,
    states: int = 3,
    actions: int = 2,
    features: int = 1,
    gamma: float | tuple[float, float] = 0.9,
    seed: int = 0,
) -> Finding:
    """Search small MDPs for one on which `bound` fails.

    `bound(x)` returns `left, right`, and claims that left ≤ right. A third value says when its hypotheses hold.
    `gamma=(low, high)` searches the discount too. A refutation comes with as few states and digits as will do.

    >>> falsify(lambda x: (x.reward.sum(), 1.0), states=1).verdict  # two rewards in [0, 1]
    'refuted'
    """
    if not callable(bound):
        raise InputError(f"A bound must be a function of x that returns two sides, but is a {type(bound).__name__}.")
    sizes, seed = checked_sizes(states, actions, features, gamma), whole("seed", seed, 0)
    with on_host():
        first = found = worst_instance(Trial(bound, sizes, EFFORT.batch, seed), EFFORT, seed)
        if found.fails:
            found = rounded(fewest_states(found, EFFORT, seed))
        return _finding(found, first)


def worst_instance(trial: Trial, effort: Effort, seed: int) -> Candidate:
    """Search one size. After a refutation there is one more round, to make it plain."""
    refuted = []

    def unsettled(search: Search) -> NDArray:
        refuted.append(search.peaks.heights[0, 0] > 1 + RELATIVE and _confirmed(trial, search).fails)
        return np.array([] if sum(refuted) > 1 else [0, 0, 1, 0], int)  # most climb the ratio

    return _confirmed(trial, Search(trial.heights, trial.size, effort, seed).run(unsettled))


def _confirmed(trial: Trial, search: Search) -> Candidate:
    # Peaks may be flukes of rounding, so the shortlist also has points from all the way down.
    found = search.found
    spread = found.pick(np.linspace(0, len(found.at) - 1, SHORTLIST).astype(int))
    values = trial.values(join(found.best(0, SHORTLIST), found.best(1, SHORTLIST), spread).at)
    ratios = trial.check(values).ratio
    return Candidate(trial, {name: value[ratios.argmax()] for name, value in values.items()}, float(ratios.max()))


def fewest_states(found: Candidate, effort: Effort, seed: int) -> Candidate:
    """Return a refutation with as few states as a shorter search can manage."""
    bound, sizes = found.trial.bound, found.trial.sizes
    if not _takes(bound, sizes._replace(states=sizes.states + 1)):
        return found  # its size is written into it, and one state would broadcast into another statement
    fewer = [count for count in range(1, sizes.states) if count <= 4 or count.bit_count() == 1]
    shorter = effort._replace(rounds=effort.rounds // 2, seconds=effort.seconds / 2 / max(len(fewer), 1))
    for count in fewer:
        try:
            trial = Trial(bound, sizes._replace(states=count), effort.batch, seed)
        except InputError:  # the statement needs more states
            continue
        if (smaller := worst_instance(trial, shorter, seed)).fails:
            return smaller
    return found


def _takes(bound: Inequality, sizes: Sizes) -> bool:
    try:
        return bool(declared_ranges(bound, sizes))
    except InputError:
        return False


def rounded(found: Candidate) -> Candidate:
    """Return a refutation with simpler numbers."""
    return found._replace(values=simplify(found.values, found.trial.ranges, lambda v: found.trial.check(v).ratio))


def _finding(found: Candidate, first: Candidate) -> Finding:
    trial, name = first.trial, name_of(first.trial.bound)
    among = f"{trial.tried:,} instances with {trial.sizes.states} states and {trial.sizes.actions} actions"
    if not trial.met:
        raise InputError(f"The hypotheses of {name} were never met, in {among}. Build them into the unknowns.")
    if not trial.finite:
        raise InputError(f"A side of {name} was never finite where its hypotheses held, in {among}.")
    if found.ratio == -math.inf:
        raise InputError(f"The hypotheses of {name} held, with finite sides, only by rounding, in {among}.")
    shown, left, right = _shown(found)
    return Finding(
        name=name,
        verdict="refuted" if found.fails else "holds",
        ratio=shown,
        left=left,
        right=right,
        witness=found.trial.witness(found.values),
        searched=tuple(found.trial.ranges),
        largest_ratio=max(shown, _shown(first)[0]),
        instances=trial.finite,
    )


def _shown(found: Candidate) -> tuple[float, float, float]:
    """Return left over right and the sides. The allowance for rounding is left in only where it decides."""
    _, (left,), (right,) = found.trial.check({name: value[None] for name, value in found.values.items()})
    with np.errstate(all="ignore"):
        plain = ratio(left, right, 0.0)
    noise = not found.fails and not -math.inf < plain <= 1 + RELATIVE
    return found.ratio if noise else float(plain), float(left), float(right)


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
