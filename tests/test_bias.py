"""A wrong limit that noise hides in the error still shows in the mean of the residuals."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from ac_gq_jax import Diagnostic, Rule, fit_rates, run
from ac_gq_jax.sweep import recorder
from ac_gq_jax.sweep.late_residuals import COMPONENTS, components
from ac_gq_jax.verdicts.bias import lasting_bias

X = np.logspace(3, 6, 7)
HORIZONS = [1e3, 3e3, 1e4, 3e4, 1e5]
# It estimates the mean reward, and ends `bias` off.
MEAN = Rule(
    prepare=lambda task: (task.law[..., None] * task.mdp.transition * task.mdp.reward).sum(),
    start=lambda task, key: {"x": np.full(1, 10.0)},
    update=lambda task, params, sample: {"x": sample.reward + task.settings["bias"] - params["x"]},
    residuals=lambda task, params: {"error": params["x"] - task.solved},
    settings={"bias": 0.0},
    rate=-0.5,
)


@pytest.fixture(scope="module")
def result():
    """The wrong rule's squared bias is a twentieth of the right one's last error."""
    right = run(MEAN, horizons=HORIZONS)
    return run(MEAN, bias=[0, float(right["late_error"][-1].mean() / 20) ** 0.5], horizons=HORIZONS)


def verdicts(result, *quantity):
    return [rate.verdict for rate in fit_rates(result, *quantity)]


def test_a_floor_under_the_noise_is_not_tight(result):
    assert verdicts(result.drop_vars("late_error_residual")) == ["tight", "tight"]
    assert verdicts(result) == verdicts(result, "late_error") == ["tight", "inconclusive"]
    assert "share a bias" in fit_rates(result)[1].reason


def test_an_error_that_was_replaced_is_not_held_to_the_old_residual(result):
    falling = 0 * result["error"] + 1e-6 / result["horizon"] ** 0.5
    assert verdicts(result.assign(error=falling, late_error=falling)) == ["tight", "tight"]


def test_the_layout_of_a_result_does_not_matter(result):
    assert verdicts(result.isel(horizon=[3, 0, 4, 2, 1]).transpose("seed", ...)) == ["tight", "inconclusive"]
    assert verdicts(result.isel(residual_component=0)) == ["tight", "inconclusive"]
    assert [rate.label for rate in fit_rates(result.drop_vars("bias"))] == ["bias=0", "bias=1"]


def test_an_error_may_be_named_like_a_last_value(result):
    named = replace(MEAN, residuals=lambda task, params: {"final_gap": params["x"] - task.solved})
    assert verdicts(run(named, bias=result["bias"].item(1), horizons=HORIZONS)) == ["inconclusive"]


def test_a_last_value_is_not_held_to_the_second_half():
    """A bias that is gone by 0.7 T leaves the last value right."""

    def annealed(task, params, sample):
        return {"x": sample.reward + 0.05 * (task.step < 0.7 * task.horizon) - params["x"]}

    assert verdicts(run(replace(MEAN, update=annealed), judge="last", seeds=400, horizons=HORIZONS)) == ["tight"]


def test_runs_of_an_earlier_release_have_no_residual(result):
    def without(missing):
        return result.assign(late_error_residual=result["late_error_residual"].where(~missing))

    assert verdicts(without(result["horizon"] < 2e3)) == ["tight", "inconclusive"]
    later = run(MEAN, bias=2 * result["bias"].item(1), horizons=HORIZONS)
    later["late_error_residual"][-1] = np.nan
    assert "share a bias" in fit_rates(later)[0].reason
    assert verdicts(without(result["seed"] < 4)) == ["tight", "inconclusive"]
    assert verdicts(without(result["seed"] >= 0)) == ["tight", "tight"]


def test_a_rule_beside_another_has_its_bias_judged(result):
    wrong = replace(MEAN, settings={"bias": result["bias"].item(1)})
    [rate] = fit_rates(run("td", beside=wrong, horizons=HORIZONS), "rule_error")
    assert "share a bias" in rate.reason


def test_the_stored_residual_is_its_mean_over_the_second_half(monkeypatch):
    seen = replace(MEAN, diagnostics={"off": Diagnostic(lambda task, params: params["x"][0] - task.solved)})
    whole = run(seen, horizons=300, records=300, seeds=3).squeeze("horizon")
    np.testing.assert_allclose(whole["late_error_residual"][:, 0], whole["off_curve"][:, 150:].mean("record"))
    monkeypatch.setattr(recorder, "MEASURED_TOGETHER", 1)
    in_pieces = run(seen, horizons=300, records=300, seeds=3).squeeze("horizon")
    xr.testing.assert_equal(in_pieces["late_error_residual"], whole["late_error_residual"])


@pytest.mark.parametrize("size", [1, 8, 9, 30])
def test_components_never_lengthen_a_residual(size):
    matrix = np.array([components({"a": row[:1], "b": row[1:]}) for row in np.eye(size)])
    assert matrix.shape == (size, COMPONENTS) and 0.7 < np.linalg.norm(matrix, 2) < 1 + 1e-6
    if size <= COMPONENTS:
        np.testing.assert_array_equal(matrix, np.eye(size, COMPONENTS))


def alarms(power, size, trials=200):
    """Count the alarms on skewed noise that falls as claimed, and a bias that ends at `size` times its deviation."""
    rng, shrink = np.random.default_rng(0), (X / X[-1])[:, None, None]
    noises = (rng.exponential(size=(trials, len(X), 16, 3)) - 1) * shrink**-0.25
    return sum(lasting_bias(X, noise + size * shrink**power, -0.5, 0) is not None for noise in noises)


@pytest.mark.parametrize("size", [0, 0.1, 0.3, 1])
def test_a_bias_of_the_order_of_the_step_seldom_raises_an_alarm(size):
    assert alarms(-0.5, size) <= 2


def test_a_constant_bias_raises_one_and_rounding_does_not():
    assert alarms(0, 1, trials=50) >= 48
    still = np.full((len(X), 16, 1), 1e-14)
    assert lasting_bias(X, still, -0.5, rounding=0) and not lasting_bias(X, still, -0.5, rounding=1e-20)


def test_a_start_that_passes_through_zero_raises_none():
    start = np.array([1, 0.3, 0, -0.1, -0.15, -0.1, -0.03])[:, None, None]
    assert not lasting_bias(X, start + 0.001 * np.random.default_rng(0).normal(size=(len(X), 16, 1)), -0.5, 0)
