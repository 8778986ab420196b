"""How calls of `update` count towards T. One call is a tick, and an update of θ may take several."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.settings import Values


class Tick(NamedTuple):
    """Where a run is, in whole numbers.

    Attributes:
        number, updates: how many ticks, and how many whole updates, came before this tick.
        completes: whether it is the last of an update.
        consumes: whether it uses up its sample. If not, a trajectory stays where it is.
        word: a random word that is free at a tick that consumes no sample.
    """

    number: Array
    updates: Array
    completes: Any
    consumes: Any = True
    word: Any = None


class Clock:
    """One tick is one update. A subclass gives its `period`, or else `ticks` and its inverse `updates`."""

    def period(self, settings: Values) -> Any:
        """Return the ticks in one update."""
        return 1

    def ticks(self, settings: Values, updates: Any) -> Any:
        """Return how many ticks the first `updates` updates take."""
        return updates * self.period(settings)

    def updates(self, settings: Values, tick: Array) -> Array:
        """Return how many updates come before this tick."""
        return tick // jnp.asarray(self.period(settings), tick.dtype)

    def completes(self, settings: Values, tick: Array) -> Array:
        """Say whether this tick is the last of an update."""
        return self.updates(settings, tick + 1) > self.updates(settings, tick)

    def samples(self, settings: Values, updates: Any) -> Any:
        """Return how many samples the first `updates` updates draw."""
        return self.ticks(settings, updates)

    def consumes(self, settings: Values, tick: Array) -> Any:
        """Say whether this tick uses up its sample."""
        return True

    def moves_fast(self, settings: Values, tick: Array) -> Any:
        """Say whether this tick is a step of the fast entries. One that completes an update is a step of the others."""
        return True

    def at(self, settings: Values, tick: Array, word: Any = None) -> Tick:
        return Tick(
            tick, self.updates(settings, tick), self.completes(settings, tick), self.consumes(settings, tick), word
        )


class Every(Clock):
    """A clock with as many ticks in one update as the named setting says. That must be a `static` one."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def period(self, settings: Values) -> Any:
        return settings[self.setting]


SINGLE_LOOP = Clock()
