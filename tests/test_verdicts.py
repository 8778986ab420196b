"""`fit_rate`, on curves whose truth is known."""

import re
import runpy
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
from support import ROOT

from ac_gq_jax import InputError, fit_rate

pytestmark = pytest.mark.filterwarnings("error")
X = np.logspace(3, 6, 7)


def noisy(curve, seed=0, seeds=16, spread=0.3, x=X, along="horizon"):
    rng = np.random.default_rng(seed)
    noise = np.exp(spread * (rng.normal(size=(len(x), seeds)) + rng.normal(size=seeds)))
    return xr.DataArray(curve[:, None] * noise, {along: x}, (along, "seed"))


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
        (X**-0.5 + 1e-3 / 3, 0, "inconclusive"),  # a floor is coming up
        (X**-0.5 + 1e-3 / 2, 0, "inconclusive"),
        (X**-0.5 + 3 / X, 0, "tight"),  # a small start is no obstacle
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


def judged(curve, claimed=-0.5, log_power=0, along="horizon", **options):
    errors = noisy(curve, along=along, **{"spread": 0.01, "seeds": 40} | options)
    return fit_rate(errors, along=along, claimed=claimed, log_power=log_power)


def test_the_rates_of_wrong_verdicts_are_as_documented():
    calibration = runpy.run_path(str(ROOT / "benchmarks/calibration.py"))
    share, noises = calibration["share_tight"], calibration["NOISES"]
    for noise in (noises["15%"], noises["drifting"]):
        assert share(calibration["TRUE"], noise, 100)[0] >= 0.9
    assert max(share(curves, noises["15%"], 20)[0] for curves in calibration["WRONG"].values()) <= 0.05


@pytest.mark.parametrize(
    ("x", "why"),
    [
        (np.geomspace(1000, 1300, 7), "too short a range: horizon spans a factor of 1.3"),
        ([1000, 1001, 1002, 1e6], "bunched"),
        ([10, 10, 1000, 1000], "there are 40 and 2"),
        ([10, 10, 10, 10], "more than one horizon"),
    ],
)
@pytest.mark.parametrize("slope", [0, -0.5, -1])
def test_too_short_a_range_gets_no_verdict(x, why, slope):
    rate = judged(np.array(x, float) ** slope, x=x, spread=1e-4)
    assert rate.verdict == "inconclusive" and why in rate.reason


@pytest.mark.parametrize(("exponent", "verdict"), [(1.5, "tight"), (1, "faster"), (2, "slower")])
def test_a_growing_bound_is_judged_along_any_axis(exponent, verdict):
    x = 1 / (1 - np.array([0.6, 0.8, 0.9, 0.95]))
    rate = judged(x**exponent, 1.5, along="effective_horizon", x=x)
    assert rate.verdict == verdict and "the error grows" not in rate.reason


@pytest.mark.parametrize(
    ("curve", "options", "reason"),
    [
        (1 + X / 1e4, {}, "the error grows"),
        (np.log(X / 100), {}, "the error grows"),
        (1 - np.exp(-X / 1e4), {}, "the error grew, though not at the end"),
        (X + X**2 / 1e5, {"claimed": 2}, "still gaining slope"),
        (X**-0.5 + 1e-3 / 2, {}, "flattening away from the claim"),
        (X**-0.35, {"log_power": 2}, "log factors"),
        (X**-0.6, {"spread": 0.001}, "at the edge"),
        (X * 0, {}, "the error is zero"),
        (1e5 - X, {}, "negative at horizon 316228"),
        (X**0 * 1e307, {}, "overflows"),
    ],
)
def test_the_reason_says_what_is_happening(curve, options, reason):
    assert reason in str(judged(curve, **options))


@pytest.mark.parametrize("curve", [lambda x: 1 / (1 + (x / 1e4) ** 0.5), lambda x: x**-0.5 + 200 / x])
def test_the_range_that_a_reason_asks_for_settles_it(curve):
    rate = judged(curve(X))
    start = float(re.search(r"nears the claim by horizon (\S+), so fit from there on", rate.reason)[1])
    further = np.geomspace(start, 1000 * start, 7)
    assert start < 1e7 and judged(curve(further), x=further).verdict == "tight"


def test_the_seeds_that_a_reason_asks_for_settle_it():
    x = np.logspace(3, 4, 4)
    rates = [judged(x**-0.5, x=x, seeds=16, spread=0.4, seed=seed) for seed in range(40)]
    asked = [int(found[1]) for rate in rates if (found := re.search(r"about (\d+) seeds, or", rate.reason))]
    again = [judged(x**-0.5, x=x, seeds=int(np.median(asked)), spread=0.4, seed=seed) for seed in range(40)]
    assert (
        np.mean([rate.verdict == "tight" for rate in rates])
        < 0.2
        < 0.8
        < np.mean([r.verdict == "tight" for r in again])
    )


def averaged_td(horizons, rng):
    """Return ‖mean V − V*‖² by horizon and seed, on two states that are drawn afresh, with steps 1/t^0.7."""
    reward, gamma, seeds = np.array([0.0, 1.0]), 0.2, np.arange(40)
    exact = reward + gamma * reward.mean() / (1 - gamma)
    values, mean, errors = np.full((40, 2), 100.0), 0, []
    for t, (state, following) in enumerate(rng.integers(2, size=(horizons[-1], 2, 40)), 1):
        values[seeds, state] += t**-0.7 * (reward[state] + gamma * values[seeds, following] - values[seeds, state])
        mean = mean + (values - mean) / t
        if t in horizons:
            errors.append(((mean - exact) ** 2).sum(1))
    return errors


def q_learning(horizons, rng):
    """Return ‖Q − Q*‖∞ of synchronous Q-learning at γ=0.95 with the rescaled step, where every move is uniform."""
    reward, gamma = rng.random((5, 3)), 0.95
    exact = reward + gamma * reward.max(1).mean() / (1 - gamma)
    q, errors = np.zeros((40, 5, 3)), []
    for t in range(1, horizons[-1] + 1):
        following = q.max(2)[np.arange(40)[:, None, None], rng.integers(5, size=q.shape)]
        q += (reward + gamma * following - q) / (1 + (1 - gamma) * t)
        if t in horizons:
            errors.append(abs(q - exact).max((1, 2)))
    return errors


@pytest.mark.parametrize(
    ("algorithm", "claimed", "horizons", "sign"),
    [
        (averaged_td, -1, [30, 100, 300, 1000], "still steepening, past the claim"),
        (averaged_td, -1, [1000, 2000, 4000, 8000], "follows from its error at horizon 2000"),
        (q_learning, -0.5, [200, 500, 1000, 3000], "spread is gaining on their mean"),
    ],
)
def test_a_start_that_is_still_being_forgotten_is_not_faster(algorithm, claimed, horizons, sign):
    errors = xr.DataArray(algorithm(horizons, np.random.default_rng(0)), {"horizon": horizons}, ("horizon", "seed"))
    rate = fit_rate(errors, claimed=claimed)
    assert max(rate.early, rate.late) < claimed - 0.1
    assert rate.verdict == "inconclusive" and sign in rate.reason and "forgotten" in rate.reason


def test_a_steep_curve_that_noise_will_not_take_over_is_faster():
    luck = np.random.default_rng(0).normal(size=40)
    for scatter in (0 * X, X**-0.25):
        errors = xr.DataArray((1 + np.outer(scatter, luck)) / X[:, None], {"horizon": X}, ("horizon", "seed"))
        assert fit_rate(errors, claimed=-0.5).verdict == "faster"


def test_tight_warns_when_noise_could_hide_a_floor():
    quiet, loud = ([judged(X**-0.5, spread=spread, seed=seed) for seed in range(20)] for spread in (0.05, 1))
    assert not any("could hide" in rate.reason for rate in quiet)
    assert {"could hide a floor" in rate.reason for rate in loud if rate.verdict == "tight"} == {True}


FAR = np.logspace(3, 15, 13)


def slow_start(x):
    return 1 / (1 + (x / 1e5) ** 0.5)


def with_prediction(measured, predicted, x=FAR):
    prediction = xr.DataArray(predicted(x), {"horizon": x}, "horizon")
    errors = noisy(measured(X), spread=0.01)
    plain, rate = (fit_rate(errors, claimed=-0.5, prediction=one) for one in (None, prediction))
    assert replace(rate, reason="") == replace(plain, reason="")
    return rate.reason


@pytest.mark.parametrize(
    ("predicted", "x", "ending"),
    [
        # By hand, from 10⁷ to 10⁸ the slope is log₁₀(11/32.6) = −0.472, and over the next decade −0.491.
        (slow_start, FAR, "; the prediction reaches −0.49 by T=10⁹"),
        (slow_start, FAR[::-1], "; the prediction reaches −0.49 by T=10⁹"),
        (slow_start, 3 * FAR, "; the prediction reaches −0.48 by T=3·10⁸"),
        (slow_start, FAR[:4], "from there on; the prediction ends with a slope of −0.32 at T=10⁶"),
        (lambda x: np.where(x < 1e9, slow_start(x), np.nan), FAR, "ends with a slope of −0.47 at T=10⁸"),
        (lambda x: slow_start(x) + 1e-4, FAR, "ends with a slope of −0.08 at T=10¹⁵"),  # passes through
        (lambda x: x**-0.5, FAR, "the prediction is no guide, since its late slope is −0.50"),
        (lambda x: x * np.nan, FAR, "so fit from there on"),
        (slow_start, FAR[:3], "so fit from there on"),
    ],
)
def test_a_bending_curve_quotes_its_prediction_and_keeps_its_verdict(predicted, x, ending):
    reason = with_prediction(slow_start, predicted, x)
    assert reason.startswith("still steepening") and reason.endswith(ending)


@pytest.mark.parametrize("slope", [-0.25, -0.5, -1])
def test_a_straight_curve_needs_no_prediction(slope):
    assert "prediction" not in with_prediction(lambda x: x**slope, lambda x: x**slope)


def test_a_prediction_of_another_shape_is_refused():
    errors = noisy(X**-0.5)
    for prediction in (X, errors, errors[:, 0].rename(horizon="width"), errors[0, 0]):
        with pytest.raises(InputError, match="A prediction must"):
            fit_rate(errors, claimed=-0.5, prediction=prediction)


def test_a_notebook_shows_a_table_with_the_text_escaped():
    def table(rate):
        return {row[0].text: row[1].text for row in ElementTree.fromstring(rate._repr_html_())}

    rate = replace(judged(X**-0.5, spread=0), quantity="a<b", label="<i>x</i> & y", reason="</td>")
    assert table(rate) == {
        "fit": "a<b along horizon (<i>x</i> & y)",
        "slope [95%]": "-0.500 [-0.500, -0.500]",
        "early, late": "-0.500, -0.500",
        "claimed": "-0.5",
        "verdict": "tight",
        "reason": "</td>",
    }
    assert list(table(fit_rate(noisy(X * 0), control=True))) == ["control", "slope [95%]", "reason"]
