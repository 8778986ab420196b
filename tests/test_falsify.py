"""`falsify`: its verdicts on textbook statements, its witnesses, its guard against rounding, and its errors."""

import json
import runpy
from dataclasses import replace
from fractions import Fraction
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools import runtime
from ac_gq_jax.jax_tools.jaxprs import solve_work
from ac_gq_jax.mdp import stationary_law
from ac_gq_jax.report.witness import draw_finding
from ac_gq_jax.search import counterexamples as hunt
from ac_gq_jax.search.climber import Effort, Search
from ac_gq_jax.search.counterexamples import falsify
from ac_gq_jax.search.program import quick_jit

EXAMPLES = {
    name: bound
    for name, bound in runpy.run_path(str(ROOT / "examples" / "bounds.py")).items()
    if callable(bound) and (bound.__doc__ or "").startswith(("True", "False"))
}
ATTAINED = ("td_approximation", "simulation", "bellman_contraction", "greedy_loss", "occupancy_shift")


@pytest.fixture(autouse=True, scope="module")
def brief():
    """A sixtieth of the usual search, which is also a test that the usual one has room to spare."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hunt, "EFFORT", Effort(climbers=32, draws=8, rounds=4, steps=25))
        yield


@pytest.fixture(scope="module")
def one_factor(brief):
    return falsify(EXAMPLES["simulation_one_factor"])


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - {"simulation_one_factor"}))
def test_textbook_statements(name):
    true = EXAMPLES[name].__doc__.startswith("True")
    found = falsify(EXAMPLES[name], states=2)
    assert found.verdict == ("holds" if true else "refuted")
    assert (found.ratio > 1 + 1e-6) != true
    if name in ATTAINED:
        assert found.ratio > 0.97 and "evidence, not proof" in " ".join(str(found).split())


def test_a_witness_is_small_and_simple_and_fails_in_numpy(one_factor):
    w = one_factor.witness

    def values(kernel):
        chain = np.einsum("sa,sat->st", w["pi"], kernel)
        return np.linalg.solve(np.eye(len(chain)) - w["gamma"] * chain, np.sum(w["pi"] * w["reward"], -1))

    left = np.abs(values(w["transition"]) - values(w["other"])).max()
    right = 9 * np.abs(w["transition"] - w["other"]).sum(-1).max()
    assert (one_factor.left, one_factor.right, one_factor.ratio) == pytest.approx((left, right, left / right))
    assert left > right and w["transition"].shape == (2, 2, 2)
    assert one_factor.searched == ("transition", "reward", "pi", "other")
    for name in one_factor.searched:
        np.testing.assert_allclose(w[name], w[name].round(2), atol=1e-15)
    for name in ("transition", "pi", "other"):
        np.testing.assert_allclose(w[name].sum(-1), 1)


def test_a_finding_is_printed_stored_and_drawn(one_factor, tmp_path):
    lines = [line.split() for line in str(one_factor).splitlines()]
    at = lines.index(["other", "s′0", "s′1"])
    assert [float(Fraction(cell)) for cell in lines[at + 3][2:]] == list(one_factor.witness["other"][1, 0])
    assert json.loads(json.dumps(one_factor.as_dict(), allow_nan=False))["witness"]["gamma"] == 0.9
    one_factor.save(tmp_path / "found.npz")
    np.testing.assert_equal(dict(np.load(tmp_path / "found.npz")), one_factor.witness)
    for ax, name in zip(draw_finding(one_factor, tmp_path / "found.svg").axes, ("transition", "other"), strict=True):
        assert len(ax.patches) == 2 + np.count_nonzero(one_factor.witness[name])  # the states, and the moves


def test_a_notebook_gets_tables_with_the_text_escaped(one_factor):
    printed = {"pi": one_factor.printed["pi"], "<i>": np.array("1/4")}
    page = replace(one_factor, name="<lambda>", printed=printed)._repr_html_()
    root = ElementTree.fromstring(f"<div>{page}</div>")
    policy, scalar = ([[cell.text for cell in row] for row in table] for table in root.iter("table"))
    assert root.find("p/b").text == "<lambda>: refuted" and scalar == [["<i>", "1/4"]]
    assert [row[1:] for row in policy[1:]] == printed["pi"].tolist()


def test_a_jaxlib_without_one_option_keeps_the_others(monkeypatch):
    monkeypatch.setattr(jax, "jit", lambda function, compiler_options: compiler_options)
    monkeypatch.setattr(runtime, "version", lambda name: "0.10.2")
    older = quick_jit(abs)
    monkeypatch.setattr(runtime, "version", lambda name: "0.11.1")
    assert set(older) - set(quick_jit(abs)) == {"xla_cpu_use_fusion_emitters"}


def test_the_search_runs_on_the_host_in_float64_whatever_the_default():
    seen = set()

    def bound(x):
        seen.add((jax.config.jax_default_device, x.reward.dtype))
        return x.reward[0, 0], 0.5

    with jax.default_device(jax.devices()[-1]):
        falsify(bound, states=1)
    assert seen == {(jax.local_devices(backend="cpu")[0], np.dtype("float64"))}


def test_gamma_and_ends_that_depend_on_it_are_searched():
    found = falsify(lambda x: (x.array("v", (), 0, 1 / (1 - x.gamma)), 8), states=1, gamma=(0.5, 0.9))
    assert (found.verdict, found.witness["v"], found.witness["gamma"]) == ("refuted", pytest.approx(10), 0.9)


def test_hypotheses_that_hold_only_at_corners_count():
    found = falsify(lambda x: (x.transition[0, 0, 0], 0.5, jnp.all(x.transition.max(-1) == 1)), states=2, actions=1)
    assert (found.verdict, found.ratio) == ("refuted", 2)


def test_a_size_written_into_a_bound_is_kept():
    found = falsify(lambda x: (jnp.sum(jnp.ones(2) * x.reward[:, 0]), 1.5), states=2)
    assert (found.verdict, len(found.witness["reward"])) == ("refuted", 2)


def reducible(x):
    return stationary_law(x.mdp, x.policy("pi")).sum(), 1


def singular(x):
    gram = x.features[:, 0].T @ x.features[:, 0]
    return jnp.trace(jnp.linalg.inv(gram) @ gram), 2


def cancelling(x):
    a, b = x.reward[0]
    return 1e6 * jnp.sqrt(jnp.abs((a + b) ** 2 - a**2 - 2 * a * b - b**2)), 0


@pytest.mark.parametrize("bound", [reducible, singular, cancelling])
def test_rounding_refutes_nothing(bound):
    found = falsify(bound, features=2)
    assert found.verdict == "holds" and found.ratio <= 1 + 1e-6


@pytest.mark.parametrize(("right", "verdict"), [(-1.01, "refuted"), (-1.0, "holds")])
def test_negative_sides(right, verdict):
    assert falsify(lambda x: (x.reward[0, 0] - 2, right), states=1).verdict == verdict


def branching(x):
    return (x.gamma if x.reward[0, 0] > 0 else 0), 1


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        (branching, r"mistake in branching \(.*test_falsify.py line \d+\).*jnp.where"),
        (lambda x: (x.rewards, 1), "no attribute 'rewards'"),
        (lambda x: x.reward.max() <= 1, "returned one value"),
        (lambda x: (x.reward + 0j, 1), "real numbers"),
        (lambda x: (x.reward, 1, x.reward), "not bool"),
        (lambda x: (x.policy("p").sum(), x.kernel("p").sum()), "two different unknowns"),
        (lambda x: (x.array("v", 2, 1, 0), 1), "low ≤ high"),
        (lambda x: (x.gamma, 1), "nothing to search"),
        (lambda x: (x.reward, 1, x.reward > 1), "never met"),
        (lambda x: (jnp.log(x.reward - 2), 1), "never finite"),
    ],
)
def test_a_bound_that_cannot_be_judged_is_an_error(bound, message):
    with pytest.raises(InputError, match=message):
        falsify(bound)


@pytest.mark.parametrize(
    "bad", [{"states": 0}, {"actions": 2.5}, {"states": 1000}, {"gamma": 1}, {"gamma": (0.9, 0.5)}, {"seed": -1}]
)
def test_bad_sizes_are_refused(bad):
    with pytest.raises(InputError):
        falsify(reducible, **bad)


def test_the_search_climbs_to_each_goal_and_repeats_itself():
    def heights(points):
        return -np.abs(points[:, None] - np.array([[0.3], [0.8]])).max(-1)

    first, again = (Search(heights, 6, Effort(climbers=16), seed=3).run() for _ in range(2))
    assert first.drawn.max() < -0.05 < first.peaks.heights.diagonal().min()
    np.testing.assert_equal(first.peaks, again.peaks)


def test_solves_are_counted_inside_loops():
    def loop(matrices):
        return jax.lax.fori_loop(0, 2, lambda _, each: jnp.linalg.inv(each), matrices)

    assert solve_work(jax.make_jaxpr(loop)(np.ones((5, 4, 4), np.float32)).jaxpr) == 5 * 4**3
