"""`worst`: the search for an MDP on which a rule diverges."""

import json

import numpy as np
import pytest

from ac_gq_jax import InputError, Rule, worst
from ac_gq_jax import mdp as mdps
from ac_gq_jax.cli import main
from ac_gq_jax.search import divergence
from ac_gq_jax.search.climber import Effort

SHORT = {"horizons": 10_000, "seeds": 2, "records": 2}


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    effort = Effort(32, 8, 8, 2, 30)
    monkeypatch.setattr(
        divergence, "EFFORTS", dict.fromkeys(divergence.EFFORTS, effort) | {"sampled": Effort(8, 8, 8, 2, 8)}
    )


@pytest.mark.slow
def test_the_witness_of_off_policy_td_runs_as_it_is(tmp_path, capsys, x64):
    out = str(tmp_path / "w.npz")
    assert main(["worst", "td", "--horizons", "1e4", "--out", out, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    x = {name: np.array(values) for name, values in found["witness"].items()}
    law = mdps.stationary_law(mdps.load_mdp(out), x["behaviour"])
    later = np.einsum("sat,tb,tbi->sai", x["transition"], x["target"], x["features"])
    drift = np.einsum("sa,sai,saj->ij", law, x["features"], x["gamma"] * later - x["features"])
    assert found["diverges"] and found["growth"] == pytest.approx(np.linalg.eigvals(drift).real.max(), rel=1e-4)
    assert main(["run", "td", "--mdp", out, "--horizons", str(found["horizon"]), "--out", str(tmp_path / "r.nc")]) == 0
    assert "40 of 40 seeds diverged" in capsys.readouterr().out and (tmp_path / "w.png").exists()


def test_a_witness_with_as_many_states_as_actions_is_read_in_no_doubt(tmp_path):
    rng = np.random.default_rng(0)
    witness = {"transition": rng.dirichlet([1, 1], (2, 2)), "reward": np.ones((2, 2))}
    found = divergence.Divergence(
        name="", witness=witness, searched=(), instances=1, diverges=False, growth=0.0, horizon=None
    )
    found.save(tmp_path / "w.npz")
    for source in (tmp_path / "w.npz", found.witness, found.as_dict()["witness"]):
        np.testing.assert_allclose(mdps.load_mdp(source).transition, witness["transition"])
    with pytest.raises(InputError, match="attribute `witness`"):
        mdps.load_mdp(found)


@pytest.mark.slow
def test_on_policy_td_is_stable():
    found = worst("td", on_policy=True, **SHORT)
    assert not found.diverges and found.growth < 0 and "target" not in found.witness and "not proof" in str(found)


@pytest.mark.slow
def test_the_size_of_the_users_step_changes_nothing():
    usual, small = (worst("td", states=1, alpha=alpha, **SHORT) for alpha in (1, 0.001))
    assert small.diverges and small.growth == usual.growth
    large = worst("td", on_policy=True, trace=0.9, alpha=1.0, alpha_power=0, **SHORT)
    assert not large.diverges and large.growth < 1e-3


@pytest.mark.slow
def test_linear_q_learning_diverges():
    assert worst("q-learning", **SHORT).diverges


@pytest.mark.slow
def test_a_rule_with_memory_and_a_numpy_prepare():
    """x grows at the rate γφ − ½, through its own last value."""

    def update(task, params, sample):
        phi = task.features[sample.state, sample.action, 0]
        return {"x": task.solved * phi * params["lagged"] - params["x"] / 2 + sample.reward, "lagged": params["x"]}

    rule = Rule(
        prepare=lambda task: np.float64(np.asarray(task.gamma)),
        start=lambda task, key: {"x": 0.0, "lagged": 0.0},
        update=update,
        errors=lambda task, params: {"size": params["x"] ** 2},
        memory="lagged",
    )
    assert worst(rule, states=1, actions=1, features=1, **SHORT).growth == pytest.approx(0.45, rel=0.35)
    assert not worst(rule, states=1, actions=1, features=1, gamma=0.4, **SHORT).diverges


@pytest.mark.parametrize(
    ("rule", "settings", "cause"),
    [
        ("td", {"radius": 1}, "bounded"),
        ("td", {"alpha": [1, 2]}, "one value of `alpha`"),
        ("td", {"mdp": "baird"}, "makes its own"),
    ],
)
def test_what_cannot_be_searched_is_refused(rule, settings, cause):
    with pytest.raises(InputError, match=cause):
        worst(rule, **settings)


@pytest.mark.slow
def test_a_rule_may_refuse_the_first_mdp_on_which_it_is_checked():
    """At the default sizes, SARSA has several fixed points on that one."""
    assert worst("sarsa", **SHORT).instances > 0


def test_a_rule_that_refuses_every_mdp_is_heard():
    def prepare(task):
        raise InputError("Not this one.")

    picky = Rule(
        prepare=prepare,
        start=lambda task, key: {"x": 1.0},
        update=lambda task, params, sample: params,
        errors=lambda task, params: {"error": params["x"] ** 2},
    )
    with pytest.raises(InputError, match="Not this one"):
        worst(picky)
