"""The judge, on curves whose truth is known."""

import numpy as np
import pytest
import xarray as xr

from ac_gq_jax import InputError, fit_rate, fit_rates, run

X = np.logspace(3, 6, 7)


def noisy(curve, seed=0, seeds=16, spread=0.3):
    rng = np.random.default_rng(seed)
    noise = np.exp(spread * (rng.normal(size=(len(X), seeds)) + rng.normal(size=seeds)))
    return xr.DataArray(curve[:, None] * noise, {"horizon": X}, ("horizon", "seed"))


@pytest.mark.parametrize("spread", [0.1, 0.7])
def test_the_interval_covers_the_truth(spread):
    rates = [fit_rate(noisy(X**-0.5, seed, spread=spread)) for seed in range(300)]
    assert 0.9 <= np.mean([rate.low <= -0.5 <= rate.high for rate in rates]) <= 0.99


@pytest.mark.parametrize(
    ("curve", "log_power", "verdict"),
    [
        (X**-0.5, 0, "tight"),
        (X**-1.0, 0, "faster"),
        (X**-0.25, 0, "slower"),
        (X**-0.5 + 0.02, 0, "slower"),  # a plateau
        (np.log(X) ** 2 * X**-0.5, 2, "inconclusive"),  # the bound's own shape must not be called slower
        (1 / (1 + (X / 1e6) ** 0.5), 0, "inconclusive"),  # still steepening
        (np.maximum(X**-0.9, X**-0.1 * 10**-3.6), 0, "slower"),  # bent, with an overall slope of −0.5
        (np.minimum(X**-0.9, X**-0.1 * 10**-3.6), 0, "inconclusive"),
    ],
)
def test_verdicts(curve, log_power, verdict):
    found = {fit_rate(noisy(curve, seed, spread=0.05), claimed=-0.5, log_power=log_power).verdict for seed in range(20)}
    assert found == {verdict}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_diverged_seed_is_counted_and_never_dropped(bad):
    errors = noisy(X**-0.5, seeds=40)
    errors[3, 5] = bad
    rate = fit_rate(errors, claimed=-0.5)
    assert (rate.verdict, rate.reason) == ("inconclusive", "1 of 40 seeds diverged")


def test_too_little_data_gets_no_verdict():
    errors = noisy(X**-0.5, spread=0.01)
    for few in (errors[:3], errors[:1], errors[:, :15], errors * 0):
        assert fit_rate(few, claimed=-0.5).verdict == "inconclusive"
    assert fit_rate(errors).verdict is None
    with pytest.raises(InputError, match="also vary along"):
        fit_rate(errors.expand_dims(width=2))


def test_the_claim_comes_from_the_step_powers():
    result = run("gq", horizons=[10, 20], seeds=8, alpha_power=[0, 0.5, 0.75], beta_power=0.4)
    assert [rate.claimed for rate in fit_rates(result, "grad_norm_sq")] == [None, -0.4, -0.25]


def test_a_run_held_up_by_its_projection_or_by_epsilon_is_inconclusive(caplog):
    horizons = [300, 1000, 3000, 10000]
    [rate] = fit_rates(run("ac", horizons=horizons, widths=np.inf, radius=0.5), "delta_q")
    assert rate.verdict == "inconclusive" and "projection" in rate.reason and "Try --radius" in caplog.text
    [rate] = fit_rates(run("ac", horizons=horizons, critic="linear", features="gaussian:2", epsilon=True), "delta_q")
    assert rate.verdict == "inconclusive" and "ε" in rate.reason


def test_values_beyond_a_tanh_critic_are_named(caplog):
    result = run("ac", horizons=300, seeds=2, reward_range=(10, 20))
    assert "at any radius" in caplog.text and "Try --radius" not in caplog.text and not result["expressive"].any()
