"""What the driver runs: the plain step or a faster form of it, as a pytree, written for one seed."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.core.sampling import at_tick


class Snapshot(NamedTuple):
    """What is kept of a run at a record: the rule's view of its params, and how many updates ended on the sphere."""

    view: Any
    projected: Array
    faulty: Any = None


class Engine(ABC):
    """Takes a rule from one tick to the next."""

    @abstractmethod
    def start(self, numbers: Numbers, key: Array) -> Any:
        """Return the first state of the run that has this key."""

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

    def group(self) -> int:
        """Return how many runs in a row must stay in one batch, on one device."""
        return 1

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
