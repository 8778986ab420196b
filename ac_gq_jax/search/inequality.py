"""A user's inequality: the `x` that it reads, and the checks on what it returns."""

import inspect
import math
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ac_gq_jax.core.rule import Rule
from ac_gq_jax.errors import TRACED, InputError, Unsupported, is_users
from ac_gq_jax.mdp import MDP
from ac_gq_jax.search.expectations import expected
from ac_gq_jax.search.ranges import Instance, Range, Ranges
from ac_gq_jax.search.sides import Sides, flat
from ac_gq_jax.search.small_mdps import tiny_mdp

PACKAGE = Path(__file__).parents[1]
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

    def __init__(self, sizes: Sizes, values: Instance, declared: Ranges | None = None) -> None:
        """For a proof, `declared` has the ranges of the search, and `values` may hold a γ that it kept fixed."""
        self._values, (self.states, self.actions, features, gamma) = values, sizes
        self._sizes, self._declared = sizes, declared
        self._shown: Instance = {}
        self._sampled = False
        self._possible: Any = True  # whether every array has some value in its range
        self._ranges: dict[str, Range] = {}
        self._stretched: Instance = {}  # arrays whose ends are not numbers: their unknowns are shares of the range
        self.transition = self._unknown("transition", Range(0, 1, (self.states, self.actions, self.states), "law"))
        self.reward = self._unknown("reward", Range(0, 1, (self.states, self.actions)))
        self.features = self._unknown("features", Range(-1, 1, (self.states, self.actions, features), "ball"))
        self.gamma: Any = values.get("gamma", gamma)
        if isinstance(gamma, tuple):
            self.gamma = self._unknown("gamma", Range(*gamma))

    @property
    def mdp(self) -> MDP:
        """The same as an `MDP`, which starts in state 0 and behaves by `policy("behaviour")`."""
        mdp = tiny_mdp(self.transition, self.reward, self.policy("behaviour"), self.features)
        return replace(mdp, gamma=self._sizes.gamma) if isinstance(self._sizes.gamma, float) else mdp

    def other_mdp(self, name: str) -> MDP:
        """Return `mdp` with transitions and rewards of its own, the unknowns NAME_transition and NAME_reward."""
        reward = self._named(f"{name}_reward", self._ranges["reward"])
        return replace(self.mdp, transition=self.kernel(f"{name}_transition"), reward=reward)

    def distribution(self, name: str, size: int) -> Array:
        """Return a probability vector."""
        if np.ndim(size) or size < 1:
            raise InputError(f"the distribution {name!r} needs a size of at least 1, but has {size!r}")
        return self._named(name, Range(0, 1, np.empty(size).shape, "law"))

    def policy(self, name: str) -> Array:
        """Return an (S, A) policy. The same name gives the same array."""
        return self._named(name, Range(0, 1, (self.states, self.actions), "law"))

    def kernel(self, name: str) -> Array:
        """Return another (S, A, S) kernel."""
        return self._named(name, Range(0, 1, (self.states, self.actions, self.states), "law"))

    def array(self, name: str, shape: int | tuple[int, ...], low: ArrayLike, high: ArrayLike) -> Array:
        """Return an array with entries between `low` and `high`, which may be arrays and may depend on `x`.

        An instance on which that range is empty does not count.
        """
        shape = np.empty(shape).shape
        if not math.prod(shape):
            raise InputError(f"the array {name!r} has shape {shape}, and so no entries")
        ends: Any = (low, high)
        if any(isinstance(end, jax.core.Tracer) for end in ends):
            self._possible &= jnp.all(jnp.isfinite(low) & jnp.isfinite(high) & jnp.less_equal(low, high))
        if self._declared and self._declared[name].scale != "share":  # its ends were rounded in the search
            self._stretched[name] = jnp.clip(self._named(name, self._declared[name]), low, high)
            return self._stretched[name]
        if not any(isinstance(end, jax.core.Tracer) for end in ends):
            if not (np.isfinite(ends[0]) & np.isfinite(ends[1]) & np.less_equal(*ends)).all():
                raise InputError(f"the array {name!r} needs finite ends with low ≤ high, but has {low} and {high}")
            if not any(map(np.ndim, ends)):
                return self._named(name, Range(float(ends[0]), float(ends[1]), shape))
        share = self._named(name, Range(0, 1, shape, "share"))
        self._stretched[name] = jnp.broadcast_to(low * (1 - share) + high * share, shape)
        return self._stretched[name]

    def show(self, **quantities: ArrayLike) -> None:
        """Print these quantities with the witness, under their names."""
        for name, value in quantities.items():
            if jnp.iscomplexobj(value := jnp.asarray(value)):
                raise InputError(f"the quantity {name!r} is complex, so show its parts")
            self._shown[name] = value.astype(float)

    def expected(self, rule: str | Rule, error: str | Callable, *, horizon: int, **settings: Any) -> Array:
        """Return the mean of a rule's error after `horizon` steps on this MDP.

        `error` is a name of the rule's, or a function of its output, such as `lambda out: out["theta"].sum() ** 2`.
        It is exact for an affine rule or under `sampling="mean"`, and else sampled. `settings` are those of `run`, so
        a constant step α needs `alpha_power=0`. Steps, radii and the rule's own numbers may depend on `x`.
        `judge="average"` gives the mean over the steps, and `target=` a policy to evaluate.
        """
        mean, sampled = expected(self.mdp, self.gamma, rule, error, horizon, settings)
        self._sampled |= sampled
        return mean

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
    """What a bound made of some values.

    Attributes:
        sides: by row and entry. Row 0 is the bound. Then each of the `terms` has one, which sets it against the left
            side less the other terms.
        sampled: whether a side rests on an estimate.
        arrays, shown: those that the bound saw, and those that it asked to have printed.
    """

    sides: Sides
    terms: tuple[str, ...]
    ranges: dict[str, Range]
    sampled: bool
    arrays: Instance
    shown: Instance


def name_of(bound: Inequality) -> str:
    """Return what to call a bound in a message."""
    return str(getattr(bound, "__name__", "the bound"))


def read(bound: Inequality, sizes: Sizes, values: Instance, declared: Ranges | None = None) -> Reading:
    """Call a bound, under a trace. An unknown without a value stands at a corner. Mistakes are reported against it."""
    x = Unknowns(sizes, values, declared)
    try:
        sides, terms = _sides(bound(x))
        sides = sides._replace(when=sides.when & x._possible)
        return Reading(sides, terms, x._ranges, x._sampled, x._arrays(), x._shown)
    except Exception as error:
        if limit := _our_limit(error):
            raise Unsupported(f"ac-gq cannot search {name_of(bound)}: {limit}.") from error
        raise InputError(_explain(bound, error)) from error


def _our_limit(error: BaseException | None) -> str | None:
    """Return the limit of this package that an error comes from, if it is one."""
    frames: list[traceback.FrameSummary] = []
    while error is not None:
        if isinstance(error, Unsupported):
            return str(error).rstrip(".")
        frames += traceback.extract_tb(error.__traceback__)
        if isinstance(error, jax.errors.JAXTypeError):
            since = list(takewhile(lambda frame: not is_users(frame.filename), reversed(frames)))
            ours = [frame.name for frame in since if Path(frame.filename).is_relative_to(PACKAGE / "mdp")]
            remedy = "To change x.mdp, use dataclasses.replace. For V*, use optimal_q"
            return f"`{ours[-1]}` takes only arrays that do not depend on x. {remedy}" if ours else None
        error = error.__cause__ or error.__context__
    return None


def _sides(returned: Any) -> tuple[Sides, tuple[str, ...]]:
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        found = f"{len(returned)} values" if isinstance(returned, tuple | list) else "one value"
        found = "nothing" if returned is None else found
        raise InputError(f"it must return (left, right) or (left, right, hypotheses), but returned {found}")
    given = Sides(*returned)
    left, when = _real(given.left), jnp.asarray(given.when)
    terms = {str(name): _real(term) for name, term in given.right.items()} if isinstance(given.right, Mapping) else {}
    right = sum(terms.values(), jnp.zeros(())) if isinstance(given.right, Mapping) else _real(given.right)
    if when.dtype != bool:
        raise InputError(f"its third value must say whether the hypotheses hold, but is {when.dtype} and not bool")
    rows = [flat(Sides(left, right, when))]
    if not np.size(rows[0].left):
        raise InputError("its sides have no entries")
    for name, term in terms.items():
        others = sum(other for key, other in terms.items() if key != name)
        rows.append(flat(Sides(left - others, term, when & (term > 0))))
    return Sides(*map(jnp.stack, zip(*rows, strict=True))), tuple(terms)


def _real(side: Any) -> Array:
    if (side := jnp.asarray(side)).dtype == bool or jnp.iscomplexobj(side):
        raise InputError(f"its two sides must be real numbers, but one is {side.dtype}")
    return side.astype(float)


def _explain(bound: Inequality, error: Exception) -> str:
    """Return a mistake in one line, with the last line of the bound's own file that led to it."""
    code, here = getattr(inspect.unwrap(bound), "__code__", None), Path(__file__).parent
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent != here]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    inside = own and own[0].filename == getattr(code, "co_filename", own[0].filename)
    where = f" ({own[-1].filename} line {own[-1].lineno})" if inside else ""
    what = (str(error).splitlines() or [""])[0].rstrip(".")
    what = what if isinstance(error, InputError) else f"{type(error).__name__}: {what}"
    hint = f" {TRACED}" if isinstance(error, jax.errors.JAXTypeError) else ""
    return f"There is a mistake in {name_of(bound)}{where}: {what}.{hint}"
