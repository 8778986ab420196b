"""The smallest counterexample to each refuted claim, its proof, and the numbers that docs/errata.md gives for them."""

import math
import re
from collections import Counter
from pathlib import Path

import pytest

from ac_gq_jax.claims.gq import stalls
from ac_gq_jax.claims.ledger import LEDGER
from ac_gq_jax.claims.proofs import check_of, judge_example
from ac_gq_jax.claims.witnesses import EXAMPLES
from ac_gq_jax.search.arithmetic.scalars import NO

ERRATA = Path(__file__).parents[1] / "docs" / "errata.md"


def documented():
    """Return the rows of the errata page, by heading and claim."""
    rows = {}
    for section in ERRATA.read_text(encoding="utf-8").split("\n### ")[1:]:
        for id, *cells in re.findall(
            r"^\| `([a-z]+\.[^`]+)` \|.*\| (\S+) \| (\S+) \| (\w+) \| ([^|]+) \|$", section, re.M
        ):
            rows[section.partition("\n")[0], id] = [cell.replace("−", "-") for cell in cells]
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: f"{example.id}, {example.erratum.name}")
def test_counterexample_refutes_the_printed_claim_and_not_the_corrected_one(example):
    printed, fixed = judge_example(example), judge_example(example, corrected=True)
    assert printed.proved and fixed.fails == NO

    page_left, page_right, page_proof, page_fixed = documented()[example.erratum.name, example.id]
    assert [float(page_left), float(page_right)] == pytest.approx(printed.sides, rel=1e-3)
    assert page_proof == printed.kind
    if fixed.applies == NO:
        assert page_fixed == "excluded"
    else:
        assert [float(side) for side in page_fixed.split(" ≤ ")] == pytest.approx(fixed.sides, rel=1e-3, abs=1e-12)


def test_every_erratum_of_every_claim_has_a_counterexample():
    shown = {(example.erratum, check_of(example).compare) for example in EXAMPLES}
    for claim in LEDGER.values():
        for erratum in claim.errata:
            assert any((erratum, check.compare) in shown for check in claim.checks), (claim.id, erratum)


def test_the_page_leads_with_each_cause_its_grade_and_its_claims():
    rows = re.findall(r"^\| \[([^]]+)\]\(#\S+\)[ †]*\| ([^|]+) \| (\d+) \|", ERRATA.read_text(encoding="utf-8"), re.M)
    counts = Counter(cause for claim in LEDGER.values() if not claim.restates for cause in claim.errata)
    assert sorted(rows) == sorted(
        (cause.name, cause.grade + ", substantive" * cause.substantive, str(count)) for cause, count in counts.items()
    )


@pytest.mark.parametrize(("run", "amended"), [(stalls.small_ball, 100), (stalls.large_step, 0.4)])
def test_a_theorem_stalls_as_printed_and_not_once_the_amendment_is_met(run, amended, x64):
    assert (run()["verdict"], run(amended)["verdict"]) == ("refuted", "holds")
    page = " ".join(ERRATA.read_text(encoding="utf-8").split())
    assert all(each["reason"].partition(", X is")[2] in page for each in (run(), run(amended)))
    assert f"at least {math.floor(100 * run()['least']) / 100:g}" in page


def test_a_run_that_is_only_slow_refutes_nothing(x64):
    assert stalls.large_step(1e-7)["verdict"] == "undecided"


def test_a_step_that_the_printed_theorem_forbids_refutes_nothing(x64):
    assert stalls.large_step(4)["verdict"] == "holds"  # it stalls too, but 1/K is 3.29


def test_the_page_has_no_other_rows():
    assert set(documented()) == {(example.erratum.name, example.id) for example in EXAMPLES}
