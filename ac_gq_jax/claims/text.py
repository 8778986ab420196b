"""Results as text, and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ac_gq_jax.claims.claim import Result
from ac_gq_jax.search.finding import WIDTH

DETAILED = 5  # with at most this many results, each is shown in full
# Users' copies of experiments/claims.py import this name.
RATES_SURVIVE = (
    "Refuted means false as printed. Each such claim has a corrected form, of the same order, in which the search "
    "finds no violation."
)


def number(value: Any) -> str:
    """Return a number, or nested lists of numbers, to four digits."""
    if isinstance(value, list):
        return f"[{', '.join(map(number, value))}]"
    return "undefined" if value is None else f"{value:.4g}"


def evidence(result: Result) -> str:
    """Return, in a phrase, what a verdict rests on."""
    if result["verdict"] == "refuted" and "left" in result:
        relation = "≠" if "worst_error" in result else ">"
        return f"{number(result['left'])} {relation} {number(result['right'])}"
    if "reason" in result:
        return str(result["reason"])
    if "worst_error" in result:
        return f"worst error {result['worst_error']:.0e} on {result['instances']} instances"
    if "worst_ratio" in result:
        return f"worst ratio {result['worst_ratio']:.3g} on {result['instances']} instances"
    trivial = f"true by construction, since {result['by_construction']}: " if "by_construction" in result else ""
    return trivial + _listed(result["constants"])


def tally(results: Sequence[Result]) -> str:
    """Return how many results have each verdict."""
    return ", ".join(f"{count} {verdict}" for verdict, count in Counter(r["verdict"] for r in results).most_common())


def all_repaired(results: Sequence[Result]) -> bool:
    """Say whether something is refuted, and every such claim has a correction that holds."""
    refuted = [result for result in results if result["verdict"] == "refuted"]
    return bool(refuted) and all(result.get("corrected", {}).get("verdict") == "holds" for result in refuted)


def summarise(results: Sequence[Result]) -> str:
    """Return what the results come to, in a few sentences."""
    sentences = [f"{_some(len(results), 'claim')}: {tally(results)}."]
    if trivial := [each["id"] for each in results if each["verdict"] == "holds" and "by_construction" in each]:
        sentences.append(f"True by construction: {', '.join(trivial)}.")
    sentences += _causes([result for result in results if result["verdict"] == "refuted"])
    sentences += [RATES_SURVIVE] * all_repaired(results)
    standings: dict[str, list[str]] = {}
    for result in results:
        if found := result.get("status"):
            standing = f"{found['printed']['verdict']} as printed and {found['amended']['verdict']} as amended"
            standings.setdefault(standing.capitalize(), []).append(result["id"])
    return " ".join(sentences + [f"{standing}: {', '.join(ids)}." for standing, ids in standings.items()])


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _causes(refuted: Sequence[Result]) -> list[str]:
    """Return the sentences that put a count of refutations in proportion."""
    causes = {cause["name"]: cause for result in refuted for cause in result.get("causes", ())}.values()
    if len(refuted) < 2 or not causes:
        return []
    grades = ", ".join(f"{grade}: {count}" for grade, count in Counter(c["grade"] for c in causes).most_common())
    sentences = [f"The refutations have {_some(len(causes), 'known cause')} ({grades})."]
    groups = {
        "Substantive": [cause["name"].lower() for cause in causes if cause["substantive"]],
        "A matter of reading": [result["id"] for result in refuted if "reading" in result],
        "Only a restatement of others": [result["id"] for result in refuted if "restates" in result],
        "No cause is known": [result["id"] for result in refuted if "causes" not in result],
    }
    return sentences + [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]


def format_claims(results: Sequence[Result]) -> str:
    """Return the results of `check_claims` as text for a terminal. A few results are shown in more detail."""
    detailed = len(results) <= DETAILED
    lines = [line for result in results for line in _entry(result, detailed)]
    closing = [summarise(results)]
    if not detailed:
        closing.append("Name a claim to see its hypotheses and its worst instance.")
    closing.append("docs/claims.md has the notation, and docs/errata.md explains each cause.")
    return "\n".join([*lines, textwrap.fill(" ".join(closing), WIDTH)])


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={number(value)}" for name, value in values.items())


def _entry(result: Result, detailed: bool) -> list[str]:
    where = result.get("checked_on", "")
    fields = {"claim": result["statement"], "on": where if detailed else where.partition(": ")[0]}
    fields["found"] = evidence(result) + ", its left and right sides" * (detailed and "left" in result)
    if proof := result.get("proof"):
        where = f", on {_listed(proof['instance'])}" if detailed else ""
        fields["proved"] = f"{number(proof['left'])} > {number(proof['right'])}, in {proof['kind']} arithmetic{where}"
    if result.get("constants") and "reason" in result:
        fields["constants"] = _listed(result["constants"])
    if fix := result.get("corrected"):
        fields["corrected"] = f"{fix['verdict']}, {evidence(fix)}. Change: {fix['statement']}"
    fields["cause"] = "; ".join(f"{cause['name']} ({cause['grade']})" for cause in result.get("causes", ()))
    fields["reading"] = result.get("reading", "")
    for form, found in result.get("status", {}).items():
        statement = f". It claims {found['statement']}" if "statement" in found else ""
        fields[f"as {form}"] = f"{found['verdict']}: {found['reason']}{statement}"
    if detailed:
        fields["rests on"] = ", ".join(result.get("rests_on", ()))
        fields["hypotheses"] = result.get("hypotheses", "")
        fields["ratios"] = (
            _listed(result["parts"]) if len(result.get("parts", ())) > 1 and "worst_ratio" in result else ""
        )
        fields["instance"] = _listed(result.get("instance", {}))
        fields["proof gap"] = result.get("gap", "")
    if detailed or result["verdict"] == "refuted":
        fields["note"] = result.get("note", "")
    rows = [
        textwrap.fill(text, WIDTH, initial_indent=f"  {name:<11}", subsequent_indent=" " * 13, break_on_hyphens=False)
        for name, text in fields.items()
        if text
    ]
    return [f"{result['id']}: {result['verdict']}", *rows, ""]
