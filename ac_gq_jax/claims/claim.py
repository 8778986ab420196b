"""What a claim is: a statement, and small functions that give its two sides on an instance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ac_gq_jax.projection import squared_norm

Instance = dict[str, Any]  # named arrays that describe a problem completely
Result = dict[str, Any]


class Sides(NamedTuple):
    """left ≤ right, or left = right for an identity, entry by entry. An entry counts `when` its hypotheses hold."""

    left: ArrayLike
    right: ArrayLike
    when: ArrayLike = True


Parts = dict[str, Sides]
Compare = Callable[[Any, Any], Parts]  # takes a prepared instance, and its constants as printed or as corrected


class Range(NamedTuple):
    """Where the search may put one array. The scale is `linear`, `log` or `logit`."""

    low: float
    high: float
    shape: tuple[int, ...] = ()
    scale: str = "linear"


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """Random instances of one shape. The claims on a family share one compiled program.

    Attributes:
        name: the instances, in words.
        ranges: what is drawn.
        instance: turns a draw into an instance.
        prepare: turns an instance into what the claims read. That has `admissible`, which says whether the paper's
            assumptions hold, and `constants(corrected)`.
        climbers: how many ascents run at once. A batch has one instance for each, and one for each of its slopes.
        draws, steps: how many random batches, and then how many steps in each round of ascent.
        identities: whether the sides should be equal. Rounding has no gradient, so these take no ascent.
    """

    name: str
    ranges: Mapping[str, Range]
    instance: Callable[[Instance], Instance]
    prepare: Callable[[Instance], Any]
    climbers: int = 32
    draws: int = 8
    steps: int = 30
    identities: bool = False


class Check(NamedTuple):
    """One comparison, and the instances to try it on."""

    family: Family
    compare: Compare


@dataclass(frozen=True, eq=False, kw_only=True)
class Claim:
    """One numbered statement of a paper.

    Attributes:
        checks: the searches that decide it, if it is an identity or an inequality.
        inspect: decides an assumption on the problem at hand.
        needs, constants: the assumptions that a rate needs, and its constants on the problem at hand, given theirs.
        experiment, measures: the experiment that measures a rate, and which of its fits count.
        correction: the amended statement. It is searched as well, with the corrected constants.
        errata: the headings of `docs/errata.md` that say why it is false as stated.
        gap: what its proof lacks, whether or not the statement is true.
        note: anything else that a reader should know.
    """

    id: str
    kind: str
    statement: str
    hypotheses: str = ""
    checks: tuple[Check, ...] = ()
    inspect: Callable[[Any], Result] | None = None
    needs: tuple["Claim", ...] = ()
    constants: Callable[[Any, Result], Result] | None = None
    experiment: str = ""
    measures: Callable[[Any], bool] | None = None
    correction: str = ""
    errata: tuple[str, ...] = ()
    gap: str = ""
    note: str = ""

    @property
    def paper(self) -> str:
        """`gq` or `ac`."""
        return self.id.partition(".")[0]


def claim(
    id: str, statement: str, *on: Family, also: tuple[Check, ...] = (), **details: Any
) -> Callable[[Compare], Claim]:
    """Make a function that gives two sides into a claim, to be searched on the families given."""
    kind = "identity" if on[0].identities else "inequality"
    return lambda compare: Claim(
        id=id, kind=kind, statement=statement, checks=(*(Check(family, compare) for family in on), *also), **details
    )


def assumption(id: str, statement: str, **details: Any) -> Callable[[Callable[[Any], Result]], Claim]:
    """Make a function that inspects a problem into an assumption."""
    return lambda inspect: Claim(id=id, kind="assumption", statement=statement, inspect=inspect, **details)


def finding(met: Any, otherwise: str, **constants: Any) -> Result:
    """Return the verdict on an assumption, with the constants that were measured."""
    verdict = {"verdict": "holds"} if met else {"verdict": "not-applicable", "reason": otherwise}
    return {**verdict, "constants": constants}


UNSURE_READING = "This rests on text extracted from the paper: check the reading against the published PDF."


def norm(tree: Any) -> Array:
    """Return the Euclidean norm of an array or a pytree."""
    return jnp.sqrt(squared_norm(tree))
