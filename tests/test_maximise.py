"""`maximise`, on quantities whose worst case is known."""

import json
import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.scipy.special import i0e

from ac_gq_jax import InputError, maximise
from ac_gq_jax.cli import main
from ac_gq_jax.mdp import state_values
from ac_gq_jax.search import maxima
from ac_gq_jax.search.climber import Effort


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(maxima, "EFFORT", Effort(climbers=32, draws=8, rounds=4, steps=25))


@pytest.mark.slow
def test_the_simulation_lemma_has_the_exponent_2():
    def gap(x):
        policy, other = x.policy("pi"), x.kernel("other")
        here, there = (state_values(mdp, policy, x.gamma) for mdp in (x.mdp, replace(x.mdp, transition=other)))
        return jnp.abs(here - there).max() / jnp.abs(x.transition - other).sum(-1).max()

    gamma = np.array([0.9, 0.97, 0.99])
    result = maximise(gap, states=2, actions=1, gamma=gamma[::-1].tolist())
    share = result["value"].values / (gamma / 2 / (1 - gamma) ** 2)
    assert (share > 0.9).all() and (share <= 1).all() and result["proved"].all()
    assert result.attrs["exponent"] == pytest.approx(2, abs=0.1) and "lower bound" in result.attrs["note"]


def test_witnesses_of_several_sizes_attain_their_values():
    result = maximise(lambda x: x.reward.sum() ** 2, states=[1, 3], actions=1)
    assert result["value"].values.tolist() == [1, 9] and result.attrs["exponent"] == pytest.approx(2)
    np.testing.assert_array_equal(result["reward"].sum(["state", "action"]), [1, 3])
    assert result["reward"].sel(states=1).isnull().sum() == 2


@pytest.mark.parametrize(
    ("f", "value", "proved"),
    [
        (lambda x: (x.reward[0, 0] - 2, x.reward[0, 0] <= 0.25), -1.75, True),
        (lambda x: 1 / x.reward[0, 0], math.inf, True),
        (lambda x: i0e(x.reward[0, 0]), 1, False),
        (lambda x: x.reward[0, 0] + 1e18 * (1 - 10 * (1 - x.gamma)) * x.reward[0, 0], 1, True),
    ],
    ids=["hypotheses", "unbounded", "out of reach", "rounding"],
)
def test_the_value_is_the_exact_one_of_its_witness(f, value, proved):
    result = maximise(f, states=1)
    assert (result["value"].item(), result["proved"].item()) == (pytest.approx(value, rel=1e-3), proved)


def test_the_command_sweeps_a_keyword(tmp_path, capsys):
    (tmp_path / "f.py").write_text("def f(x, n):\n    return x.array('v', n, 0, 1).sum() ** 0.5\n")
    command = ["maximise", f"{tmp_path}/f.py:f", "--states", "1", "--set", "n=1,4", "--out", str(tmp_path / "f.nc")]
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["exponent"] == pytest.approx(0.5)
    assert xr.load_dataset(tmp_path / "f.nc")["value"].values.tolist() == [1, 2]
    assert (main(command), main([*command, "--force"])) == (2, 0)
    assert "n to the power 0.5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("f", "settings", "cause"),
    [
        (lambda x: x.reward.sum(), {"states": [1, 2], "gamma": [0.5, 0.9]}, "Only one"),
        (lambda x: x.reward.sum(), {"states": [2, 2]}, "different numbers"),
        (lambda x: x.reward.sum(), {"gamma": [0.5, 1]}, "gamma must be"),
        (lambda x: x.reward.sum(), {"horizon": 3}, "horizon"),
        (lambda x, value: value * x.reward.sum(), {"value": [1, 2]}, "another name"),
        (lambda x: x.reward, {}, "one number"),
        (lambda x: (x.reward.sum(), 1.0), {}, "one number"),
    ],
)
def test_bad_input_is_refused(f, settings, cause):
    with pytest.raises(InputError, match=cause):
        maximise(f, **settings)
