"""Verdicts that look past the start, past rounding, and at quantiles."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from support import ROOT

from ac_gq_jax import InputError, Rule, fit_rate, fit_rates, run, second_half
from ac_gq_jax.cli import main
from ac_gq_jax.store import results
from ac_gq_jax.verdicts.slopes import quantiles

X = np.logspace(3, 6, 7)
HORIZONS = [1e3, 3e3, 1e4, 3e4, 1e5]
# It estimates the mean reward, from far away, and ends `bias` off. With no `noise` it sees that mean itself.
MEAN = Rule(
    prepare=lambda task: (task.law[..., None] * task.mdp.transition * task.mdp.reward).sum(),
    start=lambda task, key: {"x": task.settings["far"]},
    update=lambda task, params, sample: {
        "x": task.solved + task.settings["noise"] * (sample.reward - task.solved) + task.settings["bias"] - params["x"]
    },
    errors=lambda task, params: {"error": (params["x"] - task.solved) ** 2},
    settings={"far": 100.0, "bias": 0.0, "noise": 1.0},
    rate=-0.5,
)


def noisy(curve, spread=0.05, seeds=40, seed=0):
    noise = np.exp(spread * np.random.default_rng(seed).normal(size=(len(X), seeds)))
    return xr.DataArray(curve[:, None] * noise, {"horizon": X}, ("horizon", "seed"))


def test_the_second_half_is_the_mean_over_the_later_steps():
    counter = Rule(
        start=lambda task, key: {"t": 0.0},
        update=lambda task, params, sample: {"t": 1.0},
        errors=lambda task, params: {"count": params["t"]},
    )
    result = run(counter, horizons=[1, 2, 7, 200, 100_000], alpha_power=0, seeds=1, beside=MEAN).squeeze("seed")
    np.testing.assert_allclose(result["late_count"][:4], [0, 1, 5, 149.5])
    assert result["late_count"][4] == pytest.approx(75_000, rel=1e-3)
    xr.testing.assert_allclose(second_half(result, "count").drop_vars("seed"), result["late_count"].drop_vars("seed"))
    assert result["late_rule_error"][3] < 0.01 * result["rule_error"][3]


@pytest.mark.parametrize("far", [100, 1e6])
def test_a_wrong_limit_is_slower_however_far_the_start(far):
    right, wrong = fit_rates(result := run(MEAN, bias=[0, 0.1], far=far, horizons=HORIZONS))
    assert wrong.slope == pytest.approx(-0.5, abs=0.01) and (right.verdict, wrong.verdict) == ("tight", "slower")
    assert "second half" in wrong.reason and wrong.second_half > right.second_half
    late = fit_rates(result.sel(horizon=slice(3e3, None)), "late_error")
    assert [(rate.claimed, rate.verdict) for rate in late] == [(-0.5, "tight"), (-0.5, "slower")]


def test_a_second_half_at_rounding_is_no_floor():
    exact, biased = fit_rates(run(MEAN, noise=0, bias=[0, 0.01], horizons=np.multiply(10, HORIZONS[:4])))
    assert (exact.verdict, biased.verdict) == ("tight", "slower")


@pytest.mark.parametrize(("dtype", "words"), [("float64", "level of rounding"), ("float32", "run it in float64")])
def test_an_error_at_rounding_is_not_slower(dtype, words):
    rule = replace(MEAN, errors=lambda task, params: {"error": abs(params["x"] - task.solved)})
    [rate] = fit_rates(run(rule, noise=0, judge="last", dtype=dtype, horizons=[1e4, 3e4, 1e5, 3e5]))
    assert rate.verdict == "inconclusive" and words in rate.reason


def test_small_units_are_not_rounding():
    assert "level of rounding" in fit_rate(noisy(1e-16 * X**0.5), claimed=-0.5).reason
    assert [fit_rate(noisy(1e-20 * X**power), claimed=-0.5).verdict for power in (-0.25, -0.5)] == ["slower", "tight"]


@pytest.mark.parametrize(
    ("half", "verdict"),
    [
        (X**-0.5, "tight"),
        (X**-1.0, "tight"),
        (X**-3.0 * 1e12 + X**-0.5 / 10, "tight"),  # it flattens, but only to the claim
        (X**-3.0 * 1e12 + 1e-3, "inconclusive"),  # a floor at the last points alone
        (X**-3.0 * 1e6 + 1e-3, "slower"),
        (0 * X, "tight"),
    ],
)
def test_the_second_half_has_its_say(half, verdict):
    rates = [fit_rate(noisy(X**-0.5), claimed=-0.5, second_half=noisy(half, seed=seed)) for seed in range(10)]
    assert {rate.verdict for rate in rates} == {verdict}


def test_a_result_without_its_second_half_is_not_tight():
    result = run(MEAN, bias=0.1, horizons=HORIZONS).drop_vars("late_error")
    assert [rate.verdict for rate in fit_rates(result)] == ["slower"]
    [rate] = fit_rates(result.drop_dims("record"))
    assert rate.verdict == "inconclusive" and "late_error" in rate.reason


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_result_has_its_second_half_judged(version):
    stored = results.load(ROOT / f"tests/stored/version-{version}/gq.nc")
    rate = fit_rates(stored, "late_grad_norm_sq")[0]
    assert rate.claimed == -0.5 and 0 < rate.mean[-1] < 2 * fit_rates(stored, "grad_norm_sq")[0].mean[-1]


@pytest.mark.slow
def test_planted_bugs_are_not_tight():
    fits = runpy.run_path(str(ROOT / "benchmarks/planted_bugs.py"))["fits"]
    found = fits("td", theta0=30, mdp_seed=[7, 8], horizons=[*HORIZONS, 3e5], seeds=16)
    harmful = [one for one in found if one.harm >= 2]
    assert [one.verdict for one in found if not one.bug] == ["tight", "tight"]
    assert sum(one.alone == "tight" for one in harmful) >= 6 and "tight" not in [one.verdict for one in harmful]


def test_a_slope_far_below_the_claim_is_not_too_noisy():
    rates = [fit_rate(noisy(X**-1.05, spread=1.2, seeds=16, seed=seed), claimed=-0.5) for seed in range(40)]
    assert sum(rate.verdict == "faster" for rate in rates) >= 32
    assert not [rate for rate in rates if rate.high < -0.6 and "too noisy" in rate.reason]


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9, 0.99])
def test_quantiles_are_numpys(quantile):
    errors = np.random.default_rng(0).exponential(size=(3, 101))
    np.testing.assert_allclose(quantiles(errors, quantile)[0], np.quantile(errors, quantile, axis=1))


def test_a_quantile_has_a_rate_of_its_own():
    errors = noisy(X**-1.0, seeds=1000)
    errors[:, :30] = noisy(X**-0.25, seeds=30).values  # 3% of the runs are slow
    errors[:, 30] = np.nan
    verdicts = [fit_rate(errors, claimed=-1, quantile=quantile).verdict for quantile in (0.9, 0.99, None)]
    assert verdicts == ["tight", "slower", "inconclusive"]
    assert "needs 400 seeds" in fit_rate(errors[:, 100:200], claimed=-1, quantile=0.99).reason
    with pytest.raises(InputError, match="between 0 and 1"):
        fit_rate(errors, quantile=99)


def test_a_quantiles_interval_covers_the_truth():
    rates = [fit_rate(noisy(X**-0.5, spread=0.7, seed=seed), quantile=0.9) for seed in range(100)]
    assert np.mean([rate.low <= -0.5 <= rate.high for rate in rates]) >= 0.9


def test_fit_rates_takes_a_quantile():
    result = run(MEAN, judge="last", far=0, seeds=400, horizons=HORIZONS[:4])
    [rate] = fit_rates(result, quantile=0.9)
    np.testing.assert_allclose(rate.mean, result["final_error"].quantile(0.9, "seed"))
    assert rate.label == "quantile 0.9" and rate.low < -0.5 < rate.high


def test_q_learning_claims_a_rate_only_for_a_table():
    shuffled = np.eye(6)[::-1].reshape(3, 2, 6)
    runs = (run("q-learning", features=one, horizons=10, seeds=1) for one in ("one-hot", shuffled, "gaussian:3"))
    assert [fit_rates(result, "final_sup_error")[0].claimed for result in runs] == [-0.25, -0.25, None]


def test_two_errors_may_not_share_the_name_of_a_second_half():
    both = replace(MEAN, errors=lambda task, params: dict.fromkeys(("error", "late_error"), params["x"]))
    with pytest.raises(InputError, match="two things called 'late_error'"):
        run(both, horizons=10)


def test_the_command_prints_the_steps_and_the_note_on_seeds_once(tmp_path, capsys):
    words = "run gq --horizons 1e3,3e3,1e4,3e4 --seeds 16 --alpha 2 --beta 0.02 --beta-power 0 --claimed -0.5 --out"
    assert main([*words.split(), str(tmp_path / "r.nc")]) == 0
    assert "α = 2/√T, which is 0.0632 to 0.0115; β = 0.02\n" in capsys.readouterr().out
    assert main([*words.split()[:6], "--out", str(tmp_path / "s.nc")]) == 0
    printed = capsys.readouterr().out
    assert printed.count("tight") == 2 and printed.count("3/16") == 1


def test_a_floor_beside_large_numbers_is_not_rounding():
    """The params end near 1,000, and a counter near T. The floor is 10⁻⁹ of the first error."""
    rule = Rule(
        start=lambda task, key: {"x": 0.0, "count": 0.0},
        update=lambda task, params, sample: {"x": 1000.02 - params["x"], "count": params["count"] + 1},
        errors=lambda task, params: {"error": (params["x"] - 1000) ** 2},
        memory="count",
        rate=-0.5,
    )
    assert [rate.verdict for rate in fit_rates(run(rule, horizons=HORIZONS, seeds=16))] == ["slower"]
