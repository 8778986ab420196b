"""A user's bound, run on one instance without rounding."""

from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ac_gq_jax.errors import InputError
from ac_gq_jax.search.arithmetic.estimates import FRESH_SEEDS
from ac_gq_jax.search.arithmetic.interpreter import ExactFunction
from ac_gq_jax.search.arithmetic.scalars import MAYBE, PRECISION, OutOfReach, Undecided
from ac_gq_jax.search.inequality import Sizes, read
from ac_gq_jax.search.proof import Judgement, as_fractions, judge
from ac_gq_jax.search.ranges import Instance
from ac_gq_jax.search.sides import Sides
from ac_gq_jax.search.trial import Trial

ROUNDED_IN_PYTHON = (
    "it turns on how Python rounds what it computes from x.gamma. Use round(1 / (1 - x.gamma)) for int or math.ceil"
)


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
        if judgement.proved and not all(self._fails_too(one, values, precision) for one in self._neighbours):
            judgement = judgement._replace(fails=MAYBE, obstacle=OutOfReach(ROUNDED_IN_PYTHON))
        if self.trial.sampled and judgement.obstacle and not judgement.out_of_reach:
            judgement = judgement._replace(
                obstacle=Undecided(f"{FRESH_SEEDS:,} fresh seeds cannot tell its sides apart")
            )
        return Examined(values, judgement, terms, arrays, shown)

    def _fails_too(self, function: ExactFunction, values: Instance, precision: int) -> bool:
        sides = function(as_fractions(values, self.trial.ranges), precision=precision)[0]
        return judge(sides[0], self.trial.floor).proved

    @cached_property
    def _neighbours(self) -> list[ExactFunction]:
        """Return the bound at a γ a rounding error to either side, if it takes γ as a float. `int` may turn on that."""
        gamma = self.trial.sizes.gamma
        if not isinstance(gamma, float) or isinstance(self._program, OutOfReach) or self._program[1]:
            return []
        return [self._traced(self.trial.sizes._replace(gamma=gamma * (1 + side * 2e-15)), {}) for side in (-1, 1)]

    def _traced(self, sizes: Sizes, fixed: Instance) -> ExactFunction:
        trial = self.trial

        def evaluate(values: Instance) -> tuple:
            reading = read(trial.bound, sizes, values, trial.declared)
            rows = zip(*map(jnp.unstack, reading.sides), strict=True)
            return list(map(Sides._make, rows)), reading.arrays, reading.shown

        return ExactFunction(evaluate, {name: np.zeros(each.shape) for name, each in trial.ranges.items()} | fixed)

    @cached_property
    def _program(self) -> tuple[ExactFunction, Instance] | OutOfReach:
        """A fixed γ is an argument, or 1 − γ would be rounded before the trace saw it.

        A bound that needs it as a float gets it so, and what it computes from it becomes intervals.
        """
        trial = self.trial
        is_fixed = isinstance(trial.sizes.gamma, float)
        for fixed in ({"gamma": np.float64(trial.sizes.gamma)} if is_fixed else {}, {}):  # type: ignore[arg-type]
            try:
                return self._traced(trial.sizes, fixed), fixed
            except InputError as error:
                failure = error
        return OutOfReach(f"it could not be traced for exact arithmetic ({failure})")
