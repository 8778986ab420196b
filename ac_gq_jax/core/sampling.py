"""What a sampler is. `samplers.py` has those that serve any rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.rule import Params, Task
from ac_gq_jax.jax_tools.pytrees import cast
from ac_gq_jax.jax_tools.streams import fold_in

BLOCK = 256  # ticks whose random numbers are drawn at once

PolicyTable = Callable[[Task, Params], Array]  # the probabilities of a rule's own policy, for every pair


class Source(NamedTuple):
    """One independent part of a sample, as a finite distribution.

    Attributes:
        probability, samples: of each outcome.
        link: each outcome's place and next place in a Markov chain, and the count of places, if it follows one.
        field: the one that it gives, if a sample is a named tuple of several such parts.
        moves: the entries of params that it then moves. The core finds them, from what `update` reads.
        last_states: for each outcome, `Sampler.last_state`.
    """

    probability: Array
    samples: Any
    link: tuple[Array, Array, int] | None = None
    field: str | None = None
    moves: tuple[str, ...] | None = None
    last_states: Array | None = None


class Law(ABC):
    """The stationary distribution of a sampler's samples, listed in full. It gives means without drawing."""

    @abstractmethod
    def sources(self, task: Task, params: Params) -> list[Source]:
        """Return the independent parts of a sample."""


class Sampler(ABC):
    """Where a rule's samples come from, for one seed. A `position` is whatever it carries from one tick to the next.

    A subclass is a pytree of its tables, as under `jax.tree_util.register_dataclass`, and defines `first` and `draw`.
    Every sample counts towards T, so it should draw none from a terminal state.
    """

    @abstractmethod
    def first(self, task: Task, params: Params, key: Array, noise: Any) -> Any:
        """Return the first position, given a key of its own and the first tick's random numbers."""

    @abstractmethod
    def draw(self, task: Task, params: Params, position: Any, noise: Any) -> tuple[Any, Any]:
        """Return a sample and the next position. By default, `noise` is a fresh key."""

    def noise(self, key: Array, block: Array) -> Any:
        """Return the random numbers of one block's ticks, along the first axis."""
        return jax.random.split(fold_in(key, block), BLOCK)

    def law(self, task: Task) -> Law | None:
        """Return, on the host, the distribution that `--sampling mean` and the predictor need."""
        return None

    def start_key(self, key: Array) -> Array:
        """Return the key of the rule's `start`, from the one that `first` is given."""
        return fold_in(key, 2**32 - 1)

    def cast(self, dtype: Any) -> "Sampler":
        """Return the sampler for runs of this precision."""
        return cast(self, dtype)

    def may_be_padded(self) -> bool:
        """Say whether its tables may repeat their last entries, which no draw then reaches."""
        return False

    def word(self, noise: Any) -> Any:
        """Return `Tick.word`."""
        return None

    def last_state(self, position: Any) -> Array | None:
        """Return the state that the last transition reached, if `update` is to be called between episodes."""
        return None

    def faulty(self, position: Any) -> Any:
        """Say whether the rule's policy has ever given no probabilities, or return None if it has no policy."""
        return None

    def draws(self) -> float:
        """Return how many transitions one sample holds."""
        return 1

    def solves(self) -> bool:
        """Say whether a draw solves a linear system."""
        return False


def at_tick(noise: Any, tick: Array) -> Any:
    """Return one tick's random numbers, out of its block's."""
    return jax.tree.map(lambda block: block[tick.astype(jnp.uint32) % BLOCK], noise)
