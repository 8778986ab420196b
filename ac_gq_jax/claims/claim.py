"""What a claim is: a statement, and small functions that give its two sides on an instance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.claims.causes import Cause
from ac_gq_jax.jax_tools.projection import squared_norm
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Ranges
from ac_gq_jax.search.sides import Sides

Result = dict[str, Any]
Parts = dict[str, Sides]
Compare = Callable[[Any, Any], Parts]  # takes a prepared instance, and its constants as printed or as corrected


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """Random instances of one shape. The claims on a family share one compiled program.

    Attributes:
        name: the instances, in words.
        ranges: what is drawn.
        instance: turns a draw into an instance.
        prepare: turns an instance into what the claims read. That has `admissible`, which says whether the paper's
            assumptions hold, and `constants(corrected)`.
        effort: how long the search is. It needs a climber for each part of each claim.
        identities: whether the sides should be equal. These are tried on random instances only.
    """

    name: str
    ranges: Ranges
    instance: Callable[[Instance], Instance]
    prepare: Callable[[Instance], Any]
    effort: Effort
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
        rests_on, amended: the claims that a theorem's proof uses, and the theorem that their corrections give.
        counterexample: tries a theorem as printed, on a run made to break it.
        experiment, measures: the experiment that measures a rate, and which of its fits count.
        correction: the amended statement. It is searched as well, with the corrected constants.
        errata: why it is false as stated.
        reading: a fair way to read it, under which it is not.
        restates: the claims that it only collects, so that it is not counted beside them.
        by_construction: why its check cannot fail, if it cannot.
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
    rests_on: tuple[str, ...] = ()
    amended: str = ""
    counterexample: Callable[[], Result] | None = None
    experiment: str = ""
    measures: Callable[[Any], bool] | None = None
    correction: str = ""
    errata: tuple[Cause, ...] = ()
    reading: str = ""
    restates: tuple[str, ...] = ()
    by_construction: str = ""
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
