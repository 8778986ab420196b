"""From ids to verdicts."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from ac_gq_jax.claims.claim import Claim, Family, Result
from ac_gq_jax.claims.families import Target, Worst, search_family
from ac_gq_jax.claims.ledger import LEDGER
from ac_gq_jax.claims.proofs import prove
from ac_gq_jax.claims.scenario import Scenario, scenarios
from ac_gq_jax.claims.status import status
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.search.finding import plain

CLAIMS = tuple(LEDGER)  # every id, in the papers' order
THREADS = 2  # one family compiles while another is traced or runs
DETAILS = ("hypotheses", "rests_on", "restates", "reading", "by_construction", "gap", "note")
RATE_VERDICTS = ("slower", "inconclusive", "tight", "faster")  # a rate takes the first that any of its fits has

Found = dict[Family, dict[Target, list[Worst]]]


def check_claims(*ids: str | Sequence[str], **settings: Any) -> list[dict]:
    """Check the papers' numbered claims, or those named, and return what `ac-gq claims --json` prints.

    `settings` are that command's flags, with underscores. Identities and inequalities are searched on random
    instances. Assumptions are checked on `mdp`, or on each algorithm's default problem. Given an `mdp`, the theorems
    also say whether they cover it, and with which constants. Without one they get a status, from their lemmas.

    >>> [claim["verdict"] for claim in check_claims("gq.lemma-2")]
    ['refuted']
    """
    named = [one for given in ids for one in ([given] if isinstance(given, str) else given)]
    claims = [_find(each) for each in dict.fromkeys(named or LEDGER)]
    at_hand, own_mdp = scenarios(settings), settings.get("mdp") is not None

    @cache
    def inspect(claim: Claim) -> Result:
        assert claim.inspect is not None
        return claim.inspect(at_hand[claim.paper])

    def judge_on_problem(claim: Claim) -> Result:
        on = at_hand[claim.paper]
        with on_host(), np.errstate(all="ignore"):  # a constant may be infinite
            if claim.kind == "assumption":
                return inspect(claim) | {"checked_on": on.name}
            if claim.kind == "rate":
                return _rate(claim, on if own_mdp else None, inspect)
        return {"verdict": "not-checked", "reason": "it is a comment, and states nothing that can be computed"}

    theorems = [claim for claim in claims if claim.rests_on and not own_mdp]
    needed = dict.fromkeys([*claims, *(LEDGER[id] for theorem in theorems for id in theorem.rests_on)])
    families = dict.fromkeys(check.family for claim in needed for check in claim.checks)
    pool = ThreadPoolExecutor(THREADS)
    try:
        direct = pool.submit(lambda: {claim.id: judge_on_problem(claim) for claim in claims if not claim.checks})
        # A family is always searched for all its claims, so that a result does not depend on what else was asked.
        searched = pool.map(lambda family: search_family(family, targets(family, LEDGER.values())), families)
        found = dict(zip(families, searched, strict=True))
        verdicts = direct.result() | {claim.id: judge(claim, found) for claim in needed if claim.checks}
    finally:
        pool.shutdown(cancel_futures=True)
    for theorem in theorems:
        with on_host():
            attempt = theorem.counterexample() if theorem.counterexample else None
        verdicts[theorem.id]["status"] = status(theorem, verdicts, attempt)
    return [_result(claim, verdicts[claim.id]) for claim in claims]


def targets(family: Family, claims: Iterable[Claim]) -> list[Target]:
    """Return what these claims ask of a family."""
    asked = (
        Target(check.compare, corrected)
        for claim in claims
        for check in claim.checks
        for corrected in ((False, True) if claim.correction else (False,))
        if check.family is family
    )
    return list(dict.fromkeys(asked))


def judge(claim: Claim, found: Found) -> Result:
    """Return the verdict on an identity or an inequality, and on its correction."""

    def verdict(corrected: bool) -> Result:
        parts = [part for family, compare in claim.checks for part in found[family][Target(compare, corrected)]]
        return _verdict(claim, parts)

    searched = "; ".join(dict.fromkeys(check.family.name for check in claim.checks))
    result = verdict(False) | {"checked_on": f"random instances: {searched}"}
    return result | ({"corrected": {"statement": claim.correction, **verdict(True)}} if claim.correction else {})


def _verdict(claim: Claim, parts: list[Worst]) -> Result:
    worst = max(parts, key=lambda part: part.ratio)
    measure = "worst_error" if worst.family.identities else "worst_ratio"
    names = dict.fromkeys(part.part for part in parts)
    counts = {name: sum(part.instances for part in parts if part.part == name) for name in names}
    result: Result = {"verdict": "holds", measure: worst.ratio, "instances": min(counts.values())}
    if not worst.family.identities:
        result["random_ratio"] = max(part.random_ratio for part in parts)
    result["parts"] = {name: max(part.ratio for part in parts if part.part == name) for name in names}
    if worst.violated:
        sides = {"part": worst.part, "left": worst.left, "right": worst.right, "instance": worst.instance}
        return result | sides | prove(claim, worst)
    if undefined := sum(part.undefined for part in parts):
        return result | {"verdict": "not-checked", "reason": f"a side was not finite on {undefined} instances"}
    if empty := [name for name, count in counts.items() if not count]:
        return result | {"verdict": "not-applicable", "reason": f"no instance met the hypotheses of {', '.join(empty)}"}
    return result


def _rate(claim: Claim, on: Scenario | None, inspect: Callable[[Claim], Result]) -> Result:
    """Name the experiment that measures a rate, and say whether the rate covers the user's problem, if there is one."""
    result = {"verdict": "see-experiment", "experiment": claim.experiment}
    result["reason"] = f"run `ac-gq reproduce {claim.experiment} claims`"
    if on is None:
        return result
    if failed := [
        f"{need.id} ({inspect(need)['reason']})" for need in claim.needs if inspect(need)["verdict"] != "holds"
    ]:
        result |= {"verdict": "not-applicable", "reason": f"it needs {'; '.join(failed)}"}
    assumed = {name: value for need in claim.needs for name, value in inspect(need)["constants"].items()}
    constants = {"constants": claim.constants(on, assumed)} if claim.constants else {}
    return result | constants | {"checked_on": f"{on.name}, for its assumptions only"}


def with_rates(result: Result, all_rates: dict[str, list]) -> Result:
    """Return a rate claim's result with the verdict of its experiment, if that is among those that were run."""
    claim = LEDGER.get(result["id"])
    if claim is None or claim.measures is None:
        return result
    fits = [rate for rate in all_rates.get(claim.experiment, ()) if not rate.control and claim.measures(rate)]
    counts = Counter(rate.verdict for rate in fits if rate.verdict)
    seen = [verdict for verdict in RATE_VERDICTS if counts[verdict]]
    if not seen:
        return result
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in seen)
    return result | {"verdict": seen[0], "reason": f"the fits of {claim.experiment}: {tally}"}


def _find(id: str) -> Claim:
    if id in LEDGER:
        return LEDGER[id]
    near = [each for each in LEDGER if each.endswith(f".{id.lower()}")] or difflib.get_close_matches(id.lower(), LEDGER)
    hint = f"Did you mean {', '.join(near)}?" if near else "Ids look like gq.lemma-2 and ac.lemma-c.3."
    raise InputError(f"Unknown claim {id!r}. {hint} `ac-gq claims` shows them all.")


def _result(claim: Claim, verdict: Result) -> Result:
    texts = {name: getattr(claim, name) for name in DETAILS}
    texts |= {"errata": [cause.name for cause in claim.errata], "causes": [cause._asdict() for cause in claim.errata]}
    heading = {"id": claim.id, "verdict": verdict["verdict"], "kind": claim.kind, "statement": claim.statement}
    return plain(heading | verdict | {name: text for name, text in texts.items() if text})
