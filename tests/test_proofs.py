"""A refutation is a proof, a true statement is never refuted by rounding, and a false one does not hide behind it."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import i0e, rel_entr

from ac_gq_jax import InputError, falsify
from ac_gq_jax.cli import main
from ac_gq_jax.mdp import advantage, occupancy, q_values, state_values, stationary_law, td_fixed_point
from ac_gq_jax.search import counterexamples
from ac_gq_jax.search.climber import Effort

BRIEF = Effort(climbers=32, draws=8, rounds=4, steps=25)


@pytest.fixture(autouse=True, scope="module")
def brief():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counterexamples, "EFFORT", BRIEF)
        yield


def words(finding):
    return " ".join(str(finding).split())


def trust_region(x):
    """Schulman et al., Theorem 1 in the ICML 2015 printing."""
    old, new = x.policy("old"), x.policy("new")
    mean_advantage = jnp.sum(new * advantage(x.mdp, old, x.gamma), -1)
    change = (state_values(x.mdp, new, x.gamma) - state_values(x.mdp, old, x.gamma))[0]
    alpha, epsilon = jnp.abs(new - old).sum(-1).max() / 2, jnp.abs(mean_advantage).max()
    x.show(**{"α": alpha, "a|b_c": mean_advantage, "root": jnp.sqrt(2 + 0 * alpha), "bessel": i0e(alpha)})
    first_order = occupancy(x.mdp, old, x.gamma).sum(-1) @ mean_advantage
    return change - first_order, 2 * epsilon * x.gamma * alpha**2 / (1 - x.gamma) ** 2


@pytest.fixture(scope="module")
def refuted(brief):
    return falsify(trust_region, states=2)


def test_the_printed_fractions_give_the_exact_sides_by_hand(refuted):
    x = {name: np.vectorize(Fraction)(refuted.printed[name]) for name in ("transition", "reward", "old", "new")}
    gamma = Fraction(9, 10)

    def inverse(policy):
        (a, b), (c, d) = np.eye(2, dtype=int) - gamma * (policy[..., None] * x["transition"]).sum(1)
        return np.array([[d, -b], [-c, a]]) / (a * d - b * c)

    old, new = (inverse(x[name]) @ (x[name] * x["reward"]).sum(1) for name in ("old", "new"))
    gains = (x["new"] * (x["reward"] + gamma * x["transition"] @ old)).sum(1) - old
    alpha = abs(x["new"] - x["old"]).sum(1).max() / 2
    sides = new[0] - old[0] - inverse(x["old"])[0] @ gains, 2 * abs(gains).max() * gamma * alpha**2 / (1 - gamma) ** 2
    assert (refuted.verdict, refuted.proof, refuted.exact) == ("refuted", "exact", sides) and sides[0] > sides[1]
    assert f"left = {sides[0]} exceeds right = {sides[1]}" in words(refuted)
    assert Fraction(refuted.printed["α"].item()) == alpha and refuted.shown["α"] == pytest.approx(float(alpha))
    assert refuted.printed["root"] == "≈1.414214" and refuted.printed["bessel"].item().startswith("≈0.")
    assert json.loads(json.dumps(refuted.as_dict(), allow_nan=False))["exact"] == [str(side) for side in sides]


def test_a_witness_is_saved_for_a_review(refuted, tmp_path):
    for name, label, divider in (("w.md", r"a\|b\_c", " | "), ("w.tex", r"a$|$b\_c", " & ")):
        refuted.save(tmp_path / name)
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert label in page and str(refuted.exact[0]) in page
        assert divider.join(["s1 a1", *refuted.printed["transition"][1, 1]]) in page
    assert page.isascii()


def test_the_command_replaces_its_own_page_and_no_other(tmp_path):
    (tmp_path / "b.py").write_text("def bound(x):\n    return x.reward.sum(), 1.0\n")
    (tmp_path / "notes.md").write_text("mine")
    command = ["falsify", f"{tmp_path}/b.py:bound", "--states", "1", "--out"]
    assert [main([*command, str(tmp_path / name)]) for name in ("w.md", "w.md", "notes.md")] == [0, 0, 2]
    assert (tmp_path / "notes.md").read_text() == "mine"


def empty_range(x):
    return x.array("alpha", (), 0.1, 1 - x.gamma), 1 - x.gamma


def absorbed(x):
    return x.reward[0, 0], (1e17 + x.reward[0, 0] * x.gamma) - 1e17 + (1 - x.gamma)


def cut_off(x):
    """A projection keeps what is in its span, however small."""
    columns = jnp.diag(jnp.array([1, 1e-17 + x.reward[0, 0]]))
    return jnp.abs(jnp.eye(2) - columns @ jnp.linalg.pinv(columns)).max(), 0.5


def own_rewards(x):
    values = [state_values(mdp, x.policy("pi"), x.gamma) for mdp in (x.mdp, replace(x.mdp, reward=x.reward))]
    return jnp.abs(values[0] - values[1]).max(), 1e-3


def rounded_before(x):
    return 1e18 * x.reward[0, 0] * ((1 - x.gamma) * 10 - 1) ** 2 * 1e18, 1.0


@pytest.mark.parametrize(
    ("bound", "sizes"),
    [
        (empty_range, {"gamma": (0.5, 0.99)}),
        (absorbed, {"gamma": (0.5, 0.9)}),
        (cut_off, {}),
        (own_rewards, {}),
        (rounded_before, {}),
    ],
)
def test_a_true_statement_holds(bound, sizes):
    found = falsify(bound, states=2, **sizes)
    assert (found.verdict, found.proof, found.exact) == ("holds", None, None) and found.left <= found.right


def test_a_bound_that_floats_always_get_wrong_is_an_error():
    with pytest.raises(InputError, match="exact arithmetic confirmed no failure"):
        falsify(lambda x: (1 + rounded_before(x)[0] + 1e18 * (1 - 10 * (1 - x.gamma)), 2.0), states=1)


@pytest.mark.slow
def test_our_own_solver_refutes_nothing_on_nearly_dependent_features():
    def approximation(x):
        policy = x.policy("behaviour")
        root, q = jnp.sqrt(stationary_law(x.mdp, policy)).ravel(), q_values(x.mdp, policy, x.gamma).ravel()
        mdp = replace(x.mdp, features=x.features.at[..., 1].set(x.features[..., 0] + 1e-16 * x.features[..., 1]))
        learnt = mdp.features.reshape(root.size, -1) @ td_fixed_point(mdp, x.gamma)
        return jnp.linalg.norm(root * (learnt - q)), 1e-3, jnp.abs(jnp.linalg.det(x.features[0])) > 0.1

    found = falsify(approximation, states=1)
    assert found.verdict == "holds" and found.dismissed


def test_a_true_violation_is_found_among_false_ones():
    def bound(x):
        first, second = x.reward[0]
        return first - ((1e17 + first * x.gamma) - 1e17) / x.gamma + second / 10, 0.08

    found = falsify(bound, states=1, gamma=(0.5, 0.9))
    assert found.verdict == "refuted" and found.exact == (Fraction(1, 10), Fraction(2, 25))


def test_an_infinite_left_side_refutes():
    found = falsify(lambda x: (rel_entr(x.distribution("p", 3), x.distribution("q", 3)).sum(), 5000.0), states=1)
    assert (found.verdict, found.left) == ("refuted", math.inf) and "left = ∞" in words(found)
    assert ((found.witness["p"] > 0) & (found.witness["q"] == 0)).any()


def test_an_ill_conditioned_violation_refutes():
    def hitting(x):
        chain = jnp.einsum("sa,sat->st", x.policy("pi"), x.transition)
        return jnp.linalg.solve(jnp.eye(x.states - 1) - chain[1:, 1:], jnp.ones(x.states - 1)).max(), 1e9

    found = falsify(hitting, states=2)
    assert found.proof == "exact" and found.exact[0] > 10**9 and math.isfinite(found.left)


def test_a_bound_that_is_tiny_everywhere_is_judged_on_its_own_scale():
    found = falsify(lambda x: (x.gamma**300 * x.reward.sum(), x.gamma**300), states=1)
    assert (found.verdict, found.ratio) == ("refuted", 2)


def test_a_witness_keeps_the_states_that_a_bound_names():
    def bound(x):
        return x.reward[2, 0] + x.transition[2, 0, 1], 1.5

    assert len(falsify(bound, states=3).witness["reward"]) == 3
    with pytest.raises(InputError, match="index 2 on an axis of length 2"):
        falsify(bound, states=2)


def test_what_exact_arithmetic_cannot_run_is_undecided():
    found = falsify(lambda x: (i0e(x.reward[0, 0]), 0.5), states=1)
    assert (found.verdict, found.proof) == ("undecided", None) and "bessel_i0e" in found.reason in words(found)


def test_a_bound_that_needs_gamma_as_a_float_is_proved_in_intervals():
    found = falsify(lambda x: (x.reward[0, 0], math.sqrt(1 - x.gamma)), states=1)
    assert (found.proof, found.exact, found.right) == ("interval", None, pytest.approx(0.1**0.5))


def test_an_end_that_depends_on_gamma_is_exact():
    found = falsify(lambda x: (x.array("v", (), 0, 1 / (1 - x.gamma)), 9.99), states=1)
    assert found.exact == (10, Fraction(999, 100))


def test_only_the_unknowns_that_matter_are_printed():
    def bound(x):
        first, second = (x.array(name, (), 0, 1) for name in ("first", "second"))
        return x.other_mdp("other").reward[0, 0, 0] * x.policy("pi")[0, 0] + 0 * first * second, 0.5

    assert list(falsify(bound, states=1, actions=1).printed) == ["other_reward"]


def test_holds_says_what_was_searched_and_whether_time_ran_out(monkeypatch):
    def bound(x):
        return x.features[0, 0, 0], 1.0

    whole = falsify(bound, gamma=(0.5, 0.9))
    assert "3 states, 2 actions, 2 features and γ from 0.5 to 0.9" in words(whole) and "cut short" not in words(whole)
    monkeypatch.setattr(counterexamples, "EFFORT", BRIEF._replace(seconds=-1))
    assert "cut short" in words(falsify(bound))


@pytest.mark.parametrize(("weight", "verdict"), [(1, "holds"), (0.05, "refuted")])
def test_each_term_gets_the_least_factor_that_it_needs(weight, verdict):
    def bound(x):
        start, noise = x.reward[0]
        return 0.4 * start + 0.1 * noise, {"start": start, "noise": weight * noise}

    found = falsify(bound, states=1)
    assert found.verdict == verdict and found.terms["noise"] == pytest.approx(0.1 / weight, rel=1e-3)
    if verdict == "holds":
        assert found.terms["start"] == pytest.approx(0.4, rel=1e-3) and "start 0.4, noise 0.1" in words(found)
