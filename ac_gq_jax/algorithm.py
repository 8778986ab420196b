"""What the driver and the predictor need from an algorithm. Implementations are pytrees, written for one seed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpy.typing import NDArray

State = TypeVar("State")

BLOCK = 256  # ticks whose random numbers are drawn at once
STATIC = {"static": True}  # marks a dataclass field that a program is compiled for


class Knobs(NamedTuple):
    """The numbers in which the runs of one batch differ. They are traced, so new values compile nothing."""

    alpha: Any
    beta: Any
    radius: Any
    horizon: Any
    sigma: Any = None
    width: Any = None
    custom: Any = None


class Algorithm(ABC):
    """An update rule with its sampler. A tick takes one sample; an update of θ may take several ticks."""

    @abstractmethod
    def start(self, knobs: Knobs, key: Array) -> Any:
        """Return the first state."""

    @abstractmethod
    def draw(self, key: Array) -> Array:
        """Return the random numbers of BLOCK ticks, along the first axis."""

    @abstractmethod
    def step(self, knobs: Knobs, state: Any, noise: Array, tick: Array) -> Any:
        """Return the state one tick later."""

    @abstractmethod
    def snapshot(self, knobs: Knobs, state: Any) -> Any:
        """Return the small part of the state that the referee measures."""

    def steps(self, knobs: Knobs, state: Any, noise: Array, first: Array, end: Array) -> Any:
        """Return the state after the ticks from `first` to `end` of one block. It serves when nothing falls due."""
        return jax.lax.fori_loop(first, end, lambda t, now: self.step(knobs, now, at_tick(noise, t), t), state)

    def is_due(self, state: Any) -> Any:
        """Say whether `settle` must come before the next step, or return None if it never must."""
        return None

    def settle(self, knobs: Knobs, state: Any) -> Any:
        """Do a step's rare, heavy work. Inside the loop of steps, even a branch not taken makes XLA copy the state."""
        return state

    def refresh(self, state: Any) -> Any:
        """Return the state with accumulated rounding removed. The driver calls it after each block."""
        return state

    def ticks(self, updates: Any) -> Any:
        """Return how many ticks the first `updates` updates of θ take."""
        return updates

    def samples(self, updates: Any) -> Any:
        """Return how many transitions those updates draw."""
        return self.ticks(updates)

    def cpu_batches(self) -> dict[int, float]:
        """Return the numbers of runs that may go side by side on one core, each with the relative cost of a run."""
        return {8: 1.0, 20: 1.0, 4: 1.25, 1: 1.75}

    def nanoseconds(self) -> float:
        """Return a rough cost of one tick of one run. It only plans work and weighs the progress bar."""
        return 100.0


class Referee(ABC):
    """The exact errors of a snapshot. They are solved in float64 on the host, whatever ran the updates."""

    @abstractmethod
    def errors(self, knobs: Knobs, snapshot: Any) -> dict[str, Array]:
        """Return what is recorded along a run."""

    @abstractmethod
    def outcome(self, knobs: Knobs, snapshot: Any) -> dict[str, Array]:
        """Return what is recorded once, at the end."""

    @abstractmethod
    def work(self) -> int:
        """Return about how many numbers one call of `errors` reads, counting a solve of size n as n³."""


class Source(NamedTuple):
    """One independent source of noise in an update, as a finite law.

    Attributes:
        probability, direction: of each outcome. The update is the sum of the sources' directions.
        link: each outcome's state and next state, if the outcomes follow a Markov chain.
        batch: how many outcomes one update averages.
    """

    probability: Array
    direction: Array
    link: tuple[Array, Array] | None = None
    batch: Any = 1


class Dynamics(ABC):
    """An update x ← x + S·u(x, sample) on a flat vector, for the predictor."""

    states: int

    @abstractmethod
    def starts(self, knobs: Knobs) -> NDArray:
        """Return equally likely initial vectors, as rows."""

    @abstractmethod
    def step_sizes(self, knobs: Knobs, time: Array) -> Array:
        """Return the diagonal of S."""

    @abstractmethod
    def sources(self, knobs: Knobs, x: Array, time: Array) -> list[Source]:
        """Return the law of u."""

    @abstractmethod
    def residuals(self, knobs: Knobs, x: Array) -> dict[str, Array]:
        """Return vectors whose squared norms are the errors."""


def at_tick(noise: Array, tick: Array) -> Array:
    """Return one tick's random numbers, out of its block's."""
    return noise[tick.astype(jnp.uint32) % BLOCK]


def when(condition: Array, function: Callable[[State], State], state: State) -> State:
    """Return function(state) if the condition holds, else state.

    Unlike `lax.cond`, a loop of at most one pass works in place, and under `vmap` it is skipped unless a lane needs it.
    """
    return jax.lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), function(c[1])), (condition, state))[1]


def cast(tree: State, dtype: Any) -> State:
    """Return a pytree of host arrays with its floating-point leaves in `dtype`."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, tree)
