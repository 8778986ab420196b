"""What the driver runs: an engine, with its sampler and its clock. The first two are pytrees, written for one seed."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.jax_tools.pytrees import cast
from ac_gq_jax.jax_tools.streams import fold_in

Numbers = dict[
    str, Any
]  # the numbers in which the runs of one batch differ. They are traced: new values compile nothing

BLOCK = 256  # ticks whose random numbers are drawn at once


class Clock:
    """How ticks, updates and samples count up. A tick is one call of `update`, and T counts the updates of θ."""

    def period(self, settings: dict[str, Any]) -> Any:
        """Return the ticks in one update."""
        return 1

    def ticks(self, settings: dict[str, Any], updates: Any) -> Any:
        """Return how many ticks the first `updates` updates take."""
        return updates * self.period(settings)

    def updates(self, settings: dict[str, Any], tick: Array) -> Array:
        """Return how many updates come before this tick."""
        return tick // jnp.asarray(self.period(settings), tick.dtype)

    def completes(self, settings: dict[str, Any], tick: Array) -> Array:
        """Say whether this tick is the last of an update."""
        return self.updates(settings, tick + 1) > self.updates(settings, tick)

    def samples(self, settings: dict[str, Any], updates: Any) -> Any:
        """Return how many samples those updates draw."""
        return self.ticks(settings, updates)

    def consumes(self, settings: dict[str, Any], tick: Array) -> Any:
        """Say whether this tick uses up its sample."""
        return True


class Every(Clock):
    """One update in as many ticks as a setting says."""

    def __init__(self, setting: str) -> None:
        self.setting = setting

    def period(self, settings: dict[str, Any]) -> Any:
        return settings[self.setting]


class Tick(NamedTuple):
    """Where a run is, in whole numbers, and a random word that is free at a tick that consumes no sample."""

    number: Array
    updates: Array
    word: Any = None


class Source(NamedTuple):
    """One independent source of samples, as a finite law.

    Attributes:
        probability, samples: of each outcome.
        link: each outcome's place and next place in a Markov chain, and the count of places, if it follows one.
        moves: the entries of params that it moves, if not all.
    """

    probability: Array
    samples: Any
    link: tuple[Array, Array, int] | None = None
    moves: tuple[str, ...] | None = None


class Sampler(ABC):
    """Where a rule's samples come from. A `position` is whatever it carries from one tick to the next."""

    def start_key(self, key: Array) -> Array:
        """Return the key of the rule's `start`."""
        return fold_in(key, 1)

    @abstractmethod
    def noise(self, key: Array, block: Array) -> Any:
        """Return the random numbers of one block's ticks, along the first axis."""

    @abstractmethod
    def first(self, task: Any, params: Any, key: Array, noise: Any) -> Any:
        """Return the first position, given the first tick's random numbers."""

    @abstractmethod
    def draw(self, task: Any, params: Any, position: Any, noise: Any, consumes: Any) -> tuple[Any, Any]:
        """Return a sample and the next position."""

    def cast(self, dtype: Any) -> "Sampler":
        """Return the sampler for runs of this precision."""
        return cast(self, dtype)

    def word(self, noise: Any) -> Any:
        """Return `Tick.word`."""
        return None

    def faulty(self, position: Any) -> Any:
        """Say whether the rule's policy has ever been no law, or return None if it has no policy."""
        return None

    def draws(self) -> float:
        """Return how many transitions one sample holds."""
        return 1

    def solves(self) -> bool:
        """Say whether a draw solves a linear system."""
        return False


class Law(ABC):
    """The stationary law of a sampler's samples, listed in full. It gives means and covariances without drawing."""

    @abstractmethod
    def sources(self, task: Any, params: Any) -> list[Source]:
        """Return the independent parts of a sample."""


class Snapshot(NamedTuple):
    """What is kept of a run at a record: the rule's view of its params, and how many updates ended on the sphere."""

    view: Any
    projected: Array
    faulty: Any = None


class Engine(ABC):
    """Takes a rule from one tick to the next."""

    @abstractmethod
    def start(self, numbers: Numbers, key: Array, step_key: Array) -> Any:
        """Return the first state."""

    @abstractmethod
    def noise(self, step_key: Array, block: Array) -> Any:
        """Return the random numbers of one block's ticks, along the first axis."""

    @abstractmethod
    def step(self, numbers: Numbers, state: Any, noise: Any, tick: Array) -> Any:
        """Return the state one tick later."""

    @abstractmethod
    def snapshot(self, numbers: Numbers, state: Any) -> Snapshot:
        """Return the small part of the state that is measured."""

    @abstractmethod
    def cpu_batches(self) -> dict[int, float]:
        """Return the numbers of runs that may go side by side on one core, each with the relative cost of a run."""

    @abstractmethod
    def nanoseconds(self) -> float:
        """Return a rough cost of one tick of one run. It only plans work and weighs the progress bar."""

    def steps(self, numbers: Numbers, state: Any, noise: Any, first: Array, end: Array) -> Any:
        """Return the state after the ticks from `first` to `end` of one block. It serves when nothing falls due."""
        return jax.lax.fori_loop(first, end, lambda t, now: self.step(numbers, now, at_tick(noise, t), t), state)

    def has_long_arrays(self) -> bool:
        """Say whether a step may be a row of operations on long arrays, which XLA does not fuse into one loop."""
        return False

    def is_due(self, state: Any) -> Any:
        """Say whether `settle` must come before the next step, or return None if it never must."""
        return None

    def settle(self, numbers: Numbers, state: Any) -> Any:
        """Do a step's rare, heavy work. Inside the loop of steps, even a branch not taken makes XLA copy the state."""
        return state

    def refresh(self, state: Any) -> Any:
        """Return the state with accumulated rounding removed. The driver calls it after each block."""
        return state


def at_tick(noise: Any, tick: Array) -> Any:
    """Return one tick's random numbers, out of its block's."""
    return jax.tree.map(lambda block: block[tick.astype(jnp.uint32) % BLOCK], noise)
