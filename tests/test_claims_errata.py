"""The smallest counterexample to each refuted claim, and the numbers that docs/errata.md gives for them."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

from ac_gq_jax.claims.ac import analysis, mixing
from ac_gq_jax.claims.ac import instances as ac_instances
from ac_gq_jax.claims.ac import runs as ac_runs
from ac_gq_jax.claims.families import Target, evaluate
from ac_gq_jax.claims.gq import instances, noisy, runs, stalls
from ac_gq_jax.claims.ledger import LEDGER
from ac_gq_jax.search.program import quick_jit
from ac_gq_jax.search.sides import RELATIVE, ratio

ERRATA = Path(__file__).parents[1] / "docs" / "errata.md"


def chain(transition, features, reward, **more):
    """Return a Greedy-GQ instance with one action and one feature."""
    defaults = {"gamma": 0.01, "sigma": 1, "radius": 1, "alpha": 0.001, "beta": 0.001, "T_c": 200, "B": 1e4, "M": 1e4}
    vectors = {"theta": 0, "omega": 0, "other_theta": 0, "z": 0, "other_z": 0, "direction": 1}
    return {
        "transition": np.array(transition)[:, None],
        "features": np.array(features)[:, None, None],
        "reward": np.array(reward)[:, None],
        "behaviour": np.ones((len(reward), 1)),
        **{name: more.get(name, value) for name, value in defaults.items()},
        **{name: [more.get(name, value)] for name, value in vectors.items()},
    }


def single(reward, **more):
    return chain([[1]], [1], [reward], **more)


def sticky(stay, **more):
    return chain([[stay, 1 - stay], [1 - stay, stay]], [1, 1], [1, -1], gamma=0.001, **more)


def coin(first, features, reward, **more):
    return chain([[first, 1 - first]] * 2, features, reward, **more)


def bandit(w, theta=(0, 0), ridge=0):
    return {
        "transition": [[[1], [1]]],
        "reward": [[1, 0]],
        "gamma": 0.5,
        "floor": 0.2,
        "alpha": 1e-4,
        "beta": 1e-6,
        "gain": 10,
        "bias": [[0, 0]],
        "ridge": ridge,
        "ridge_width": 1e-6,
        "w0": [[0.15, 0.05]],
        "radius": 0.3,
        "theta": [theta],
        "other_theta": [theta],
        "w": [w],
        "other_w": [w],
    }


class Example(NamedTuple):
    erratum: str
    id: str
    part: str
    family: object
    instance: dict


def examples(erratum, family, instance, *parts):
    return [Example(erratum, *part.split(" "), family, instance) for part in parts]


OVERSHOOT = single(0, theta=0.5, omega=-0.495, alpha=3)
FAR = coin(0.5, [0.5, 1], [0, 100])
JUMP = coin(0.45, [1, 1], [-1000, 1000], gamma=0.001, theta=1, alpha=0.002, beta=0.05)
TOSS = single(0, gamma=1e-5, alpha=0.1, beta=0.1)
TOSS |= {"transition": [[[1], [1]]], "features": [[[1], [1]]], "reward": [[0.25, -0.25]], "behaviour": [[0.5, 0.5]]}
EXAMPLES = [
    *examples("The dropped term", instances.POINTS, OVERSHOOT, "gq.lemma-2 ∇J", "gq.eq-22 descent"),
    *examples("The dropped term", instances.POINTS, OVERSHOOT, "gq.eq-57 descent"),
    *examples("The dropped term", runs.NESTED_RUNS, single(0, theta=1, alpha=2, beta=0.125), "gq.eq-63 X"),
    *examples("The dropped term", runs.PATHS, sticky(0.9, theta=1), "gq.lemma-4 early"),
    *examples("The dropped term", instances.POINTS, sticky(0.9, theta=0.5, alpha=0.1), "gq.eq-26 ζ"),
    *examples("The dropped term", noisy.NOISY_RUNS, TOSS, "gq.eq-29 X"),
    *examples("The radius", instances.POINTS, single(100, omega=1), "gq.eq-34 step"),
    *examples("The radius", runs.PATHS, FAR, "gq.lemma-8 early", "gq.lemma-9 early", "gq.lemma-10 early"),
    *examples("The radius", instances.BATCHES, FAR, "gq.lemma-13 g₂"),
    *examples("The radius", runs.PATHS, JUMP, "gq.lemma-11 early"),
    *examples("The radius", runs.LONG_RUNS, single(10, alpha=4e-5, beta=0.004), "gq.lemma-5 Z", "gq.eq-54 Z"),
    *examples("The radius", runs.LONG_RUNS, single(10, alpha=0.005, beta=0.005), "gq.eq-29 X"),
    *examples("The radius", runs.NESTED_RUNS, single(10, alpha=0.1, beta=0.125), "gq.eq-61 z", "gq.eq-63 X"),
    *examples("The stale fast weights", runs.NESTED_RUNS, single(0, theta=0.9, alpha=0.4, beta=0.125), "gq.eq-61 z"),
    *examples("The variance of the outer batch", instances.BATCHES, sticky(0.995), "gq.eq-62 Ĝ*"),
    *examples("The variance of the inner batch", instances.BATCHES, coin(1e-4, [1, 0.01], [0, 1]), "gq.lemma-13 f₂"),
    *examples(
        "Rare actions", ac_instances.POINTS, bandit((0.2, 0.01), (-10, 0)), "ac.lemma-c.3 weights", "ac.eq-20 step"
    ),
    *examples(
        "The inverted factor", ac_instances.POINTS, bandit((0.05, 0.15)), "ac.lemma-c.3 values", "ac.lemma-c.4 ḡ"
    ),
    *examples("The inverted factor", ac_runs.PATHS, bandit((0.05, 0.15)), "ac.lemma-d.1 Δ_V"),
    *examples(
        "The norm of a stochastic matrix",
        mixing.CHAINS,
        {"chains": [[[0.75, 0.25], [0.25, 0.75]]] * 2, "starts": np.eye(2)},
        "ac.lemma-c.7 decaying",
    ),
    *examples("The one-sided Hessian bound", ac_runs.PATHS, bandit((0.25, 0.25), ridge=0.01), "ac.lemma-c.18 mean"),
    *examples(
        "The small-gain condition",
        analysis.GAINS,
        {"x": 1, "y": 1, "a1": 1, "a2": 0, "b1": 1, "b2": 1, "b3": 0},
        "ac.lemma-g.1 y",
    ),
]


def comparison(example):
    return next(check.compare for check in LEDGER[example.id].checks if check.family is example.family)


@cache
def program(family):
    """One program for all the examples of a family."""
    compares = dict.fromkeys(comparison(example) for example in EXAMPLES if example.family is family)
    targets = [Target(compare, corrected) for compare in compares for corrected in (False, True)]
    return targets, quick_jit(lambda instance: evaluate(family, targets, instance))


def worst_sides(example, corrected):
    """Return the ratio and the sides of the worst entry whose hypotheses hold, or None if there is none."""
    targets, run = program(example.family)
    with jax.enable_x64(True):
        found = jax.device_get(run({name: np.asarray(value, float) for name, value in example.instance.items()}))
    left, right, when = found[targets.index(Target(comparison(example), corrected))][example.part]
    return max(zip(ratio(left, right)[when], left[when], right[when], strict=True), default=None)


def documented():
    """Return the rows of the errata page, by heading and claim."""
    rows = {}
    for section in ERRATA.read_text(encoding="utf-8").split("\n### ")[1:]:
        for id, *cells in re.findall(r"^\| `([a-z]+\.[^`]+)` \|.*\| (\S+) \| (\S+) \| ([^|]+) \|$", section, re.M):
            rows[section.partition("\n")[0], id] = [cell.replace("−", "-") for cell in cells]
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: f"{example.id}, {example.erratum}")
def test_counterexample_refutes_the_printed_claim_and_not_the_corrected_one(example):
    worst, left, right = worst_sides(example, corrected=False)
    assert worst > 1 + RELATIVE
    fixed = worst_sides(example, corrected=True)
    assert fixed is None or fixed[0] <= 1

    page_left, page_right, page_fixed = documented()[example.erratum, example.id]
    assert [float(page_left), float(page_right)] == pytest.approx([left, right], rel=1e-3)
    if fixed is None:
        assert page_fixed == "excluded"
    else:
        assert [float(side) for side in page_fixed.split(" ≤ ")] == pytest.approx(fixed[1:], rel=1e-3, abs=1e-12)


def test_every_erratum_of_every_claim_has_a_counterexample():
    shown = {(example.erratum, comparison(example)) for example in EXAMPLES}
    for claim in LEDGER.values():
        for erratum in claim.errata:
            assert any((erratum.name, check.compare) in shown for check in claim.checks), (claim.id, erratum)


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


def test_a_step_that_the_printed_theorem_forbids_refutes_nothing(x64):
    assert stalls.large_step(4)["verdict"] == "holds"  # it stalls too, but 1/K is 3.29


def test_the_page_has_no_other_rows():
    assert set(documented()) == {(example.erratum, example.id) for example in EXAMPLES}
