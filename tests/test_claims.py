"""The ledger: its verdicts, the search's power to find faults, a user's MDP, and the experiment."""

import ast
import importlib.util
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax.claims import check_claims, format_claims, summarise
from ac_gq_jax.claims.ac import analysis, mixing, preliminaries
from ac_gq_jax.claims.ac.assumptions import assumption_2_7
from ac_gq_jax.claims.check import judge, targets
from ac_gq_jax.claims.claim import Check
from ac_gq_jax.claims.families import search_family
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.claims.ledger import LEDGER
from ac_gq_jax.claims.scenario import Scenario
from ac_gq_jax.claims.status import status
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp import garnet, make_features, make_mdp
from ac_gq_jax.search.sides import Sides
from ac_gq_jax.store.cases import join_cases, split_cases
from ac_gq_jax.store.results import load, save
from ac_gq_jax.verdicts.rates import Rate

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def results():
    return {result["id"]: result for result in check_claims()}


def verdicts(*claims):
    """Search some claims of one family, as `check_claims` does."""
    family = claims[0].checks[0].family
    found = {family: search_family(family, targets(family, claims))}
    return [judge(claim, found) for claim in claims]


def altered(claim, change):
    """Return the claim with a change made to each of its parts."""
    (family, compare), *_ = claim.checks
    return replace(claim, checks=(Check(family, lambda x, k: {n: change(s) for n, s in compare(x, k).items()}),))


@pytest.mark.slow
def test_all_claims_answer_in_json(results):
    assert len(results) == 85
    assert json.loads(json.dumps(results, allow_nan=False)) == results
    assert [id for id, result in results.items() if result["verdict"] == "not-checked"] == ["gq.remark-1"]
    for result in results.values():
        if result["kind"] in ("identity", "inequality"):
            assert result["instances"] >= 200, result["id"]
            assert result["checked_on"].startswith("random instances")


@pytest.mark.slow
def test_the_search_refutes_just_the_claims_that_have_errata(results):
    refuted = {id for id, result in results.items() if result["verdict"] == "refuted"}
    assert {"gq.lemma-2", "ac.lemma-g.1"} <= refuted
    assert refuted == {id for id, claim in LEDGER.items() if claim.errata}
    for id in refuted:
        assert results[id]["left"] > results[id]["right"]
        assert results[id]["proof"]["left"] > results[id]["proof"]["right"]
        assert results[id]["corrected"]["verdict"] == "holds"
        assert results[id]["corrected"]["instances"] >= 200


@pytest.mark.slow
def test_a_reported_instance_gives_the_reported_sides(results):
    found = results["ac.lemma-g.1"]
    x, y, a1, a2, b1, b2, b3 = (found["instance"][name] for name in ("x", "y", "a1", "a2", "b1", "b2", "b3"))
    assert x <= a1 * y + a2 and y <= b1 * x + b2 + b3 * y**0.5
    assert (found["left"], found["right"]) == pytest.approx((y, (2 * b2 + b3**2 + 2 * a2 * b1) / (1 - 2 * a1 * b1)))


@pytest.mark.slow
def test_a_result_does_not_depend_on_what_else_is_asked(results):
    assert check_claims(["ac.lemma-c.8"]) == [results["ac.lemma-c.8"]]


@pytest.mark.slow
def test_shrinking_a_constant_below_its_worst_ratio_flips_the_verdict(results):
    worst = results["ac.lemma-c.8"]["worst_ratio"]
    shrunk, roomy = verdicts(
        altered(mixing.lemma_c_8, lambda sides: sides._replace(right=0.95 * worst * sides.right)),
        altered(mixing.lemma_c_8, lambda sides: sides._replace(right=2 * worst * sides.right)),
    )
    assert (shrunk["verdict"], roomy["verdict"]) == ("refuted", "holds")


@pytest.mark.slow
def test_climbing_finds_what_random_instances_miss(results):
    assert any(r["verdict"] == "refuted" and r["random_ratio"] < 1 for r in results.values())
    assert results["gq.lemma-6"]["parts"]["g₂"] == pytest.approx(1, abs=1e-3)  # attained when z lies along a unit φ


def test_breaking_an_identity_flips_the_verdict():
    broken = altered(preliminaries.lemma_c_2, lambda sides: sides._replace(right=sides.right * (1 + 1e-6)))
    assert [result["verdict"] for result in verdicts(preliminaries.lemma_c_2, broken)] == ["holds", "refuted"]


def test_rounding_refutes_no_claim():
    [magnified] = verdicts(
        altered(analysis.lemma_g_1, lambda sides: Sides(1e20 * abs(jnp.sqrt(sides.left) ** 2 - sides.left), 0.0))
    )
    assert magnified["verdict"] == "undecided" and "rounding" in magnified["reason"]


def test_a_claim_that_was_never_tried_does_not_hold():
    vacuous, undefined = verdicts(
        altered(analysis.lemma_g_1, lambda sides: sides._replace(when=False)),
        altered(analysis.lemma_g_1, lambda sides: Sides(jnp.where(sides.left > 1, jnp.nan, 0), 1.0)),
    )
    assert (vacuous["verdict"], undefined["verdict"]) == ("not-applicable", "not-checked")


@pytest.mark.parametrize(
    ("typed", "hint"), [("gq.lemma2", "gq.lemma-2"), ("Lemma-G.1", "ac.lemma-g.1"), ("?", "look like")]
)
def test_an_unknown_id_gets_near_matches(typed, hint):
    with pytest.raises(InputError, match=hint):
        check_claims([typed])


@pytest.mark.parametrize("bad", [{"gamma": 1.0}, {"radius": 0.0}, {"sigma": np.nan}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError):
        check_claims("gq.assumption-2", mdp=garnet(2, 2, 2), **bad)


@pytest.mark.slow
def test_text_shows_the_counterexample_and_is_fair(results):
    text = " ".join(format_claims([results["gq.lemma-2"], results["gq.eq-62"]]).split())
    for phrase in (
        "gq.lemma-2: refuted",
        "transition=",
        "K = 2k₃",
        "published PDF",
        "has a corrected form",
        "(misprint)",
    ):
        assert phrase in text
    unrepaired = results["gq.lemma-2"] | {"corrected": results["ac.lemma-g.1"]}
    assert "has a corrected form" not in summarise([unrepaired])
    assert "1 known cause " in summarise([results["gq.lemma-2"], results["gq.eq-26"]])
    whole = summarise(list(results.values()))
    for phrase in ("construction: ac.assumption-2.1, ac.assumption-2.5", "reading: gq.eq-34", "others: gq.lemma-12"):
        assert phrase in whole
    assert all(f"{id}: " in format_claims(list(results.values())) for id in results)


@pytest.mark.slow
def test_a_theorems_status_follows_from_its_lemmas(results):
    def standing(found):
        return found["printed"]["verdict"], found["amended"]["verdict"]

    page = (ROOT / "docs" / "errata.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\S+)`(?:, `(\S+)`)? \|.*\| `(\w+)` \| `(\w+)` \|$", page, re.M)
    documented = {id: tuple(row[2:]) for row in rows for id in row[:2] if id}
    assert documented == {id: standing(result["status"]) for id, result in results.items() if "status" in result}
    unrepaired = results | {"gq.eq-61": results["gq.eq-61"] | {"corrected": {"verdict": "refuted"}}}
    one, two = (status(LEDGER[id], unrepaired, None) for id in ("gq.theorem-1", "gq.theorem-2"))
    assert (standing(one), standing(two)) == (("unsupported", "supported"), ("unsupported", "unsupported"))
    assert "gq.eq-61" in two["amended"]["reason"]
    used = {id for claim in LEDGER.values() for id in claim.rests_on}
    assert not [id for id, claim in LEDGER.items() if claim.errata and not claim.restates and id not in used]


@pytest.mark.slow
def test_the_norm_of_lemma_c_6_is_attained_and_is_not_that_of_the_columns(results):
    (family, compare), *_ = mixing.lemma_c_6.checks

    def by_columns(x, k):
        return {"": compare(x, k)["matrix"]._replace(right=jnp.linalg.norm(x.matrix, 1) * jnp.abs(x.vector).sum())}

    assert results["ac.lemma-c.6"]["worst_ratio"] == pytest.approx(1)
    assert verdicts(replace(mixing.lemma_c_6, checks=(Check(family, by_columns),)))[0]["verdict"] == "refuted"


def test_the_proof_of_eq_61_has_one_more_factor_of_lambda():
    k = Constants(gamma=0.1, sigma=1, actions=1, R=1, r_max=1, lam=0.5, m=1, rho=0.5, corrected=False)
    beta, error = 0.1, 0.0
    for _ in range(5000):  # the recursion below Eq 66, to its limit
        error = (1 + 4 * beta**2 - beta * k.lam) * error + (4 * beta**2 + 2 * beta / k.lam) * (k.k_l + k.k_h) / 7
    assert k.inner_noise(beta, 7) == pytest.approx(error)


@pytest.mark.slow
def test_the_docs_count_the_verdicts(results):
    page = (ROOT / "docs" / "claims.md").read_text(encoding="utf-8")
    counts = {verdict: int(count) for verdict, count in re.findall(r"^\| `([a-z-]+)` \| (\d+) \|", page, re.M)}
    assert counts == Counter(result["verdict"] for result in results.values())


def test_constants_of_a_users_mdp_by_hand():
    # One state and the first of two actions: λ = 1, L = γ(1 + 2) = 0.03, h = 12 and D = 2 + 1.01.
    mdp = make_mdp([[[1], [0]]], [[2, 100]], features=[[[1], [50]]])
    (result,) = check_claims(["gq.theorem-2"], mdp=mdp, gamma=0.01, radius=1)
    K = 2 * (0.03 * 1.03 + 0.01 * 12 * 3.01)
    expected = {"lambda": 1, "K_printed": K, "K_corrected": K + 2.06, "alpha_below_corrected": 1 / (K + 2.06)}
    assert result["verdict"] == "see-experiment" and "your MDP" in result["checked_on"]
    assert {name: result["constants"][name] for name in expected} == pytest.approx(expected)
    assert "beta_below=0.25" in format_claims([result])


SWAP, SINK, APART = [[[0, 1]], [[1, 0]]], [[[0, 1]], [[0, 1]]], [[[1, 0]], [[0, 1]]]
FAIR = [[[0.5, 0.5]]] * 2


@pytest.mark.parametrize(
    ("transition", "features", "failing"),
    [
        (FAIR, [[1, 0], [0, 1]], set()),
        (FAIR, [[2, 0], [0, 1]], {"gq.assumption-2"}),
        (FAIR, [[1, 0], [0.5, 0]], {"gq.assumption-1"}),
        (SWAP, [[1, 0], [0, 1]], {"gq.assumption-4", "ac.assumption-2.8"}),
        (SINK, [[1, 0], [0, 1]], {"gq.assumption-1", "ac.assumption-2.9"}),
        (APART, [[1, 0], [0, 1]], {"gq.assumption-1", "gq.assumption-4", "ac.assumption-2.8", "ac.assumption-2.9"}),
    ],
)
def test_assumptions_fail_on_the_mdps_that_break_them(transition, features, failing, monkeypatch):
    mdp = make_mdp(transition, [[1], [0]], features=np.array(features)[:, None])
    as_written = Scenario(name="your MDP", mdp=mdp, gamma=0.9)  # a run would mend or refuse the last two
    monkeypatch.setattr("ac_gq_jax.claims.check.scenarios", lambda settings: {"gq": as_written, "ac": as_written})
    ids = ["gq.theorem-1", "gq.assumption-1", "gq.assumption-2", "gq.assumption-4"]
    theorem, *found = check_claims([*ids, "ac.assumption-2.8", "ac.assumption-2.9"], mdp=mdp, gamma=0.9)
    assert {result["id"] for result in found if result["verdict"] == "not-applicable"} == failing
    assert (theorem["verdict"] == "not-applicable") == bool(failing)
    assert all(id in theorem["reason"] for id in failing if id.startswith("gq"))
    assert (theorem["constants"]["K_printed"] is None) == ("gq.assumption-1" in failing)
    assert "K_printed" in format_claims([theorem, *found])


@pytest.mark.slow
def test_regularity_needs_more_pairs_than_weights(results):
    assert results["ac.assumption-2.7"]["verdict"] == "not-applicable"
    mdp = garnet(10, 3, 3)
    inputs = make_features(mdp, "gaussian:2")
    with jax.enable_x64(True):
        found = [
            assumption_2_7.inspect(Scenario(name="", mdp=replace(mdp, features=x), gamma=0.9, width=2, depth=1))
            for x in (inputs, inputs * [1, 0])
        ]
    assert [each["verdict"] for each in found] == ["holds", "not-applicable"]


def test_the_experiment_imports_public_names_and_older_copies_find_theirs():
    for node in ast.parse((ROOT / "experiments" / "claims.py").read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ac_gq_jax"):
            assert {each.name for each in node.names} <= set(importlib.import_module(node.module).__all__)
    older = {
        "ac.analysis": "GAINS",
        "ac.mixing": "CHAINS",
        "check": "with_rates",
        "gq.instances": "POINTS",
        "ledger": "LEDGER",
        "text": "RATES_SURVIVE all_repaired evidence tally",
    }
    for module, names in older.items():
        assert set(names.split()) <= set(vars(importlib.import_module(f"ac_gq_jax.claims.{module}")))


@pytest.mark.slow
def test_the_experiment_takes_each_rate_from_its_experiment(results, tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("claims_experiment", ROOT / "experiments" / "claims.py")
    experiment = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(experiment)
    monkeypatch.setattr(experiment, "check_claims", lambda ids: [results[id] for id in ids or results])
    save(join_cases(experiment.run("quick")), tmp_path / "claims.nc")

    def fit(quantity, verdict, **more):
        return Rate(quantity=quantity, along="horizon", verdict=verdict, **more)

    ignored = [fit("grad_norm_sq", "slower", control=True), fit("grad_norm_sq", "slower", label="uniform features")]
    rates = {
        "gq-rate": [fit("grad_norm_sq", "tight"), *ignored],
        "ac-rate": [fit("delta_v", "tight"), fit("delta_q", "slower")],
    }
    cases = experiment.conclude(split_cases(load(tmp_path / "claims.nc")), rates)
    rows = {row["claim"]: row for row in experiment.describe(cases, []).table}
    assert len(rows) == 85
    assert [rows[id]["verdict"] for id in ("gq.corollary-1", "ac.theorem-3.1")] == ["tight", "slower"]
    assert rows["gq.theorem-2"]["verdict"] == "see-experiment" and "gq-nested" in rows["gq.theorem-2"]["evidence"]
    drawn = sum(len(ax.get_yticklabels()) for ax in experiment.draw(cases, []).axes)
    assert drawn == sum(result["kind"] == "inequality" for result in results.values())
    assert "checks only" in experiment.describe(experiment.run("smoke"), []).settings
