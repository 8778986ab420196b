"""The search of one size of MDP, in which every violation is put to the prover."""

import time

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.search.arithmetic.scalars import FINE, MAYBE, YES
from ac_gq_jax.search.climber import Search, join
from ac_gq_jax.search.prover import Examined, Prover
from ac_gq_jax.search.ranges import Instance, as_batch, one_of
from ac_gq_jax.search.rounding import simplify
from ac_gq_jax.search.sides import RELATIVE
from ac_gq_jax.search.trial import Trial

TRIES = 4  # of the violations of each kind, after each round
PATIENCE = 4 * 10**6  # the prover's work on doubtful violations, and again on making a witness simple


class Hunt:
    """A finished search. Use it within `on_host`.

    Attributes:
        refutation: the proved violation of largest ratio, if there is one.
        undecided: a violation that stood up to nudges, or could not be examined at all, and is not settled.
        dismissed, unclear: how many violations exact arithmetic showed to be rounding; how many that vanish when
            nudged it could not settle.
    """

    def __init__(self, trial: Trial, seed: int) -> None:
        self.trial, self.prover = trial, Prover(trial)
        self.refutation: Examined | None = None
        self.undecided: Examined | None = None
        self.dismissed = self.unclear = 0
        self._best, self._tried, self._ending = -np.inf, set[bytes](), False
        self.search = Search(trial.heights, trial.size, trial.effort, seed).run(self._unsettled)
        self._examine_violations(self.search)

    def _unsettled(self, search: Search) -> NDArray:
        """After a refutation there is one more round, to make it plain. The terms' factors need them all."""
        terms = np.arange(2, 2 + len(self.trial.terms))
        if self._ending and not len(terms):
            return np.empty(0, int)
        self._examine_violations(search)
        self._ending = bool(self.refutation or (self.undecided and self.undecided.judgement.out_of_reach))
        return np.array([0, 0, 1, 0, *terms, *terms], int)  # most climb the ratio

    def shortlist(self, search: Search, *goals: int) -> Instance:
        """Peaks may be flukes of rounding, so the list also has points from all the way down."""
        found, count = search.found, self.trial.effort.climbers // 2
        spread = found.pick(np.linspace(0, len(found.at) - 1, count).astype(int))
        return self.trial.values(join(*(found.best(goal, count) for goal in goals), spread).at)

    def _examine_violations(self, search: Search) -> None:
        suspects, self.trial.suspects = self.trial.suspects, []
        if not suspects and search.peaks.heights[0, 0] <= 1 + RELATIVE:
            return
        values = self.shortlist(search, 0, 1)
        checked = self.trial.check(values)
        order = np.argsort(-checked.ratio, kind="stable")
        firm = order[checked.ratio[order] > 1 + RELATIVE]
        frail = order[(checked.ratio[order] <= 1 + RELATIVE) & (checked.unguarded[order] > 1 + RELATIVE)]
        for row in _spread(firm):
            if checked.ratio[row] > self._best and self._examine(one_of(values, row), firm=True):
                self._best = checked.ratio[row]
        doubtful = [one_of(values, row) for row in _spread(frail)]
        doubtful += [suspects[place] for place in _spread(np.arange(len(suspects)))]
        for instance in doubtful:
            if not self.refutation and self.prover.work < PATIENCE:
                self._examine(instance, firm=False)
        if len(firm) and not self.refutation:
            search.forget(0, above=1 + RELATIVE)

    def _examine(self, values: Instance, *, firm: bool) -> bool:
        """Say whether a violation is newly proved. A `firm` one stood up to nudges, so a nudge may settle a tie."""
        key = b"".join(value.tobytes() for value in values.values())
        if key in self._tried or (self.undecided and self.undecided.judgement.out_of_reach):
            return False
        self._tried.add(key)
        first = examined = self.prover(values)
        if first.judgement.fails == MAYBE and firm and not first.judgement.out_of_reach:
            examined = self.prover(self.trial.nudged_copy(values) if self.trial.roomy else values, FINE)
        if examined.judgement.proved:
            self.refutation = examined
        elif examined.judgement.fails != MAYBE:
            self.dismissed += 1
        elif firm or examined.judgement.out_of_reach:
            self.undecided = self.undecided or first
        else:
            self.unclear += 1
        return examined.judgement.proved

    def simplest(self, found: Examined) -> Examined:
        """Return a violation with simpler numbers, which is proved if `found` is."""
        firm = self.trial.check(as_batch(found.values)).ratio[0] > 1 + RELATIVE
        allowed, deadline = self.prover.work + PATIENCE, time.process_time() + self.trial.effort.seconds

        def ratios(values: Instance) -> NDArray:
            if time.process_time() > deadline:
                return np.zeros(len(next(iter(values.values()))))
            checked = self.trial.check(values)
            return checked.ratio if firm else checked.unguarded

        def still_proved(values: Instance) -> bool:
            return self.prover.work < allowed and self.prover(values).judgement.proved

        proves = still_proved if found.judgement.proved else None
        simpler = self.prover(simplify(found.values, self.trial.ranges, ratios, proves))
        return simpler if simpler.judgement.fails >= found.judgement.fails else found

    def nearest(self) -> Instance | None:
        """Return the instance of largest ratio among those whose left side does not exceed their right."""
        if self.trial.nearest is None:
            return None
        listed = self.shortlist(self.search, 0, 1)
        values = {name: np.concatenate([each, self.trial.nearest[name][None]]) for name, each in listed.items()}
        checked = self.trial.check(values)
        ratios = np.where(checked.left <= checked.right, checked.ratio, -np.inf)
        return one_of(values, int(ratios.argmax())) if ratios.max() > -np.inf else None

    def least_factors(self) -> dict[str, float]:
        """Return, for each term, the largest (left − the other terms)/term that was found."""
        return {name: self._least_factor(row) for row, name in enumerate(self.trial.terms, 1)}

    def _least_factor(self, row: int) -> float:
        """The best few instances are solved again, since a search is drawn to rounding and to lucky seeds."""
        values = self.shortlist(self.search, 1 + row)
        checked = self.trial.check(values, row)
        order = np.argsort(-checked.ratio, kind="stable")[: (checked.ratio > -np.inf).sum()]
        factors = []
        for place in _spread(order):
            examined = self.prover(one_of(values, place))
            left, right = checked.left[place], checked.right[place]
            if examined.terms and not examined.terms[row - 1].out_of_reach:
                left, right = examined.terms[row - 1].sides
                if examined.terms[row - 1].applies != YES:
                    continue
            factors.append(left / right)
        return max((float(one) for one in factors if not np.isnan(one)), default=np.nan)


def _spread(rows: NDArray) -> NDArray:
    return rows[np.unique(np.linspace(0, len(rows), TRIES, endpoint=False).astype(int))] if len(rows) else rows
