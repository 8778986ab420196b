"""A user's bound, run on one instance without rounding."""

from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ac_gq_jax.errors import InputError
from ac_gq_jax.search.arithmetic.estimates import FRESH_SEEDS
from ac_gq_jax.search.arithmetic.interpreter import ExactFunction
from ac_gq_jax.search.arithmetic.scalars import MAYBE, PRECISION, OutOfReach, Undecided
from ac_gq_jax.search.inequality import read
from ac_gq_jax.search.proof import Judgement, as_fractions, judge
from ac_gq_jax.search.ranges import Instance
from ac_gq_jax.search.sides import Sides
from ac_gq_jax.search.trial import Trial


class Examined(NamedTuple):
    """An instance, the judgements on the bound and on its terms, and the exact arrays that it saw or showed."""

    values: Instance
    judgement: Judgement
    terms: list[Judgement]
    arrays: dict[str, Any]
    shown: dict[str, Any]


class Prover:
    """The exact twin of a trial. Use it within `on_host`."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.work = 0

    def __call__(self, values: Instance, precision: int = PRECISION) -> Examined:
        if isinstance(self._program, OutOfReach):
            return Examined(values, Judgement(MAYBE, obstacle=self._program), [], {}, {})
        function, fixed = self._program
        sides, arrays, shown = function(as_fractions(fixed | values, self.trial.ranges), precision=precision)
        self.work = function.work
        judgement, *terms = (judge(row, self.trial.floor) for row in sides)
        if self.trial.sampled and judgement.obstacle and not judgement.out_of_reach:
            judgement = judgement._replace(
                obstacle=Undecided(f"{FRESH_SEEDS:,} fresh seeds cannot tell its sides apart")
            )
        return Examined(values, judgement, terms, arrays, shown)

    @cached_property
    def _program(self) -> tuple[ExactFunction, Instance] | OutOfReach:
        """A fixed γ is an argument, or 1 − γ would be rounded before the trace saw it.

        A bound that needs it as a float gets it so, and what it computes from it becomes intervals.
        """
        trial = self.trial
        blank = {name: np.zeros(each.shape) for name, each in trial.ranges.items()}

        def evaluate(values: Instance) -> tuple:
            reading = read(trial.bound, trial.sizes, values, trial.declared)
            rows = zip(*map(jnp.unstack, reading.sides), strict=True)
            return list(map(Sides._make, rows)), reading.arrays, reading.shown

        is_fixed = isinstance(trial.sizes.gamma, float)
        for fixed in ({"gamma": np.float64(trial.sizes.gamma)} if is_fixed else {}, {}):  # type: ignore[arg-type]
            try:
                return ExactFunction(evaluate, blank | fixed), fixed
            except InputError as error:
                failure = error
        return OutOfReach(f"it could not be traced for exact arithmetic ({failure})")
