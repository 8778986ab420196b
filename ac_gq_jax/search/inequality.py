"""A user's inequality: the `x` that it reads, and the checks on what it returns."""

import math
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ac_gq_jax.core.rule import Rule
from ac_gq_jax.errors import TRACED, InputError
from ac_gq_jax.mdp import MDP
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.rules import expected
from ac_gq_jax.search.sides import Sides, flat
from ac_gq_jax.search.small_mdps import tiny_mdp

OWN = ("transition", "reward", "features", "gamma")


class Sizes(NamedTuple):
    """The MDPs to search. `gamma` is a number, or the ends of its range."""

    states: int
    actions: int
    features: int
    gamma: float | tuple[float, float]


class Unknowns:
    """The `x` of a bound. Whatever the bound reads from it is searched.

    Attributes:
        transition, reward, features: (S, A, S); (S, A) in [0, 1]; (S, A, N), each of norm at most 1.
        gamma: the discount.
        states, actions: S and A.
    """

    def __init__(self, sizes: Sizes, values: Instance) -> None:
        self._values, (self.states, self.actions, features, gamma) = values, sizes
        self._ranges: dict[str, Range] = {}
        self._stretched: Instance = {}  # arrays whose ends are not numbers: their unknowns are shares of the range
        self.transition = self._unknown("transition", Range(0, 1, (self.states, self.actions, self.states), "law"))
        self.reward = self._unknown("reward", Range(0, 1, (self.states, self.actions)))
        self.features = self._unknown("features", Range(-1, 1, (self.states, self.actions, features), "ball"))
        self.gamma: Any = self._unknown("gamma", Range(*gamma)) if isinstance(gamma, tuple) else gamma

    @property
    def mdp(self) -> MDP:
        """The same as an `MDP`, which starts in state 0 and behaves by `policy("behaviour")`."""
        mdp = tiny_mdp(self.transition, self.reward, self.policy("behaviour"), self.features)
        return replace(mdp, gamma=self.gamma) if isinstance(self.gamma, float) else mdp

    def policy(self, name: str) -> Array:
        """Return an (S, A) policy. The same name gives the same array."""
        return self._named(name, Range(0, 1, (self.states, self.actions), "law"))

    def kernel(self, name: str) -> Array:
        """Return another (S, A, S) kernel."""
        return self._named(name, Range(0, 1, (self.states, self.actions, self.states), "law"))

    def array(self, name: str, shape: int | tuple[int, ...], low: ArrayLike, high: ArrayLike) -> Array:
        """Return an array with entries between `low` and `high`, which may be arrays and may depend on `x`."""
        shape = np.empty(shape).shape
        if not math.prod(shape):
            raise InputError(f"the array {name!r} has shape {shape}, and so no entries")
        ends: Any = (low, high)
        if not any(isinstance(end, jax.core.Tracer) for end in ends):
            if not (np.isfinite(ends[0]) & np.isfinite(ends[1]) & np.less_equal(*ends)).all():
                raise InputError(f"the array {name!r} needs finite ends with low ≤ high, but has {low} and {high}")
            if not any(map(np.ndim, ends)):
                return self._named(name, Range(float(ends[0]), float(ends[1]), shape))
        share = self._named(name, Range(0, 1, shape))
        self._stretched[name] = jnp.broadcast_to(low * (1 - share) + high * share, shape)
        return self._stretched[name]

    def expected(self, rule: str | Rule, error: str, *, horizon: int, **settings: Any) -> Array:
        """Return the exact mean of an affine rule's error after `horizon` steps on this MDP.

        `settings` are those of `run`, so a constant step α needs `alpha_power=0`. The steps and the rule's own numbers
        may depend on `x`. `judge="average"` gives the mean over the steps, and `target=` a policy to evaluate.
        """
        return expected(self.mdp, self.gamma, rule, error, horizon, settings)

    def _named(self, name: str, within: Range) -> Array:
        if not isinstance(name, str) or name in OWN:
            raise InputError(f"an unknown's name must be a string other than {', '.join(OWN)}, but is {name!r}")
        return self._unknown(name, within)

    def _unknown(self, name: str, within: Range) -> Array:
        if self._ranges.setdefault(name, within) != within:
            raise InputError(f"the name {name!r} is given to two different unknowns")
        return self._value(name)

    def _value(self, name: str) -> Array:
        within = self._ranges[name]
        return self._values[name] if name in self._values else within.at(jnp.ones(within.shape))

    def _arrays(self) -> Instance:
        return {name: self._value(name) for name in self._ranges} | {"gamma": self.gamma} | self._stretched


Inequality = Callable[[Unknowns], tuple]


class Reading(NamedTuple):
    """What a bound made of some values: its sides, the ranges of its unknowns, and the arrays that it saw."""

    sides: Sides
    ranges: dict[str, Range]
    arrays: Instance


def name_of(bound: Inequality) -> str:
    """Return what to call a bound in a message."""
    return str(getattr(bound, "__name__", "the bound"))


def read(bound: Inequality, sizes: Sizes, values: Instance) -> Reading:
    """Call a bound, under a trace. An unknown without a value stands at a corner. Mistakes are reported against it."""
    x = Unknowns(sizes, values)
    try:
        return Reading(_sides(bound(x)), x._ranges, x._arrays())
    except Exception as error:
        raise InputError(_explain(bound, error)) from error


def _sides(returned: Any) -> Sides:
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        found = f"{len(returned)} values" if isinstance(returned, tuple | list) else "one value"
        found = "nothing" if returned is None else found
        raise InputError(f"it must return (left, right) or (left, right, hypotheses), but returned {found}")
    left, right, when = map(jnp.asarray, Sides(*returned))
    if wrong := [side.dtype for side in (left, right) if side.dtype == bool or jnp.iscomplexobj(side)]:
        raise InputError(f"its two sides must be real numbers, but one is {wrong[0]}")
    if when.dtype != bool:
        raise InputError(f"its third value must say whether the hypotheses hold, but is {when.dtype} and not bool")
    sides = flat(Sides(left.astype(float), right.astype(float), when))
    if not np.size(sides.left):
        raise InputError("its sides have no entries")
    return sides


def _explain(bound: Inequality, error: Exception) -> str:
    """Return a mistake in one line, with the last line of the bound's own file that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    inside = own and own[0].filename == getattr(getattr(bound, "__code__", None), "co_filename", own[0].filename)
    where = f" ({own[-1].filename} line {own[-1].lineno})" if inside else ""
    what = (str(error).splitlines() or [""])[0].rstrip(".")
    what = what if isinstance(error, InputError) else f"{type(error).__name__}: {what}"
    hint = f" {TRACED}" if isinstance(error, jax.errors.JAXTypeError) else ""
    return f"There is a mistake in {name_of(bound)}{where}: {what}.{hint}"
