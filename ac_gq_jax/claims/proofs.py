"""Proofs that a claim fails, by exact or interval arithmetic."""

from collections.abc import Callable

import jax.numpy as jnp

from ac_gq_jax.claims.claim import Check, Claim, Family, Result
from ac_gq_jax.claims.families import Target, Worst, evaluate
from ac_gq_jax.claims.ledger import LEDGER
from ac_gq_jax.claims.witnesses import EXAMPLES, Example
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.search.arithmetic.interpreter import ExactFunction
from ac_gq_jax.search.arithmetic.scalars import FINE
from ac_gq_jax.search.proof import Judgement, as_fractions, judge
from ac_gq_jax.search.ranges import Instance
from ac_gq_jax.search.sides import ABSOLUTE, Sides


def _judge(family: Family, target: Target, part: str, values: Instance, make: Callable = dict) -> Judgement:
    """`make` turns the values into an instance."""

    def sides(values: Instance) -> Sides:
        left, right, when = map(jnp.asarray, evaluate(family, [target], make(values))[0][part])
        return Sides(abs(left - right), 0 * right, when) if family.identities else Sides(left, right, when)

    with on_host():
        return judge(ExactFunction(sides, values)(as_fractions(values, {}), precision=FINE), ABSOLUTE)


def check_of(example: Example) -> Check:
    return next(check for check in LEDGER[example.id].checks if check.family is example.family)


def judge_example(example: Example, corrected: bool = False) -> Judgement:
    """Return what exact arithmetic says of one of the errata's counterexamples."""
    return _judge(example.family, Target(check_of(example).compare, corrected), example.part, example.instance)


def prove(claim: Claim, worst: Worst) -> Result:
    """Return the verdict on a claim that the search broke. The errata's counterexample is tried first."""
    known = [example for example in EXAMPLES if check_of(example) in claim.checks and not worst.target.corrected]
    if known and (judgement := judge_example(known[0])).proved:
        part, instance = known[0].part, known[0].instance
    else:
        part, instance = worst.part, worst.instance
        judgement = _judge(worst.family, worst.target, part, worst.draw, worst.family.instance)
    if not judgement.proved:
        why = judgement.obstacle or "exact arithmetic shows that to be rounding"
        return {"verdict": "undecided", "reason": f"it fails in floating point, but {why}"}
    left, right = judgement.sides
    proof = {"kind": judgement.kind, "part": part, "left": left, "right": right, "instance": instance}
    return {"verdict": "refuted", "proof": proof}
