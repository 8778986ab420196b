"""The simpler system that the predictor follows in the place of a built-in rule."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Array

from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.core.settings import Values


class Theory(NamedTuple):
    """What the predictor follows in a rule's place.

    Attributes:
        settings: those that differ from the cell's.
        batch: how many samples one update averages.
        starts: (task) -> equally likely params, stacked, in place of draws of `start`.
        outside: (task, params, radius) -> whether the projection would act, from what the errors read alone.
        spent: the static settings that only `prepare` reads, so that their values can share programs.
    """

    settings: Values
    batch: float = 1
    starts: Callable[[Task], Params] | None = None
    outside: Callable[[Task, Params, Array], Array] | None = None
    spent: tuple[str, ...] = ()
