"""The judge, on curves whose truth is known."""

import numpy as np
import pytest

from ac_gq_jax import fit_rates, run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options"), [("gq", {}), ("ac", {"widths": np.inf, "horizons": [1e3, 3e3, 1e4, 3e4, 1e5]})]
)
def test_both_papers_rates_are_tight(family, options):
    assert [rate.verdict for rate in fit_rates(run(family, **options))] == ["tight", "tight"]


def test_a_coarse_time_average_gets_no_verdict():
    [rate] = fit_rates(run("gq", horizons=[1e3, 3e3, 1e4, 1e5], records=2), "grad_norm_sq")
    assert rate.verdict == "inconclusive" and "2 records" in rate.reason


def test_the_claim_comes_from_the_step_powers():
    result = run("gq", horizons=[10, 20], seeds=8, alpha_power=[0, 0.5, 0.75], beta_power=0.4)
    assert [rate.claimed for rate in fit_rates(result, "grad_norm_sq")] == [None, -0.4, -0.25]


@pytest.mark.slow
def test_a_run_held_up_by_its_projection_or_by_epsilon_is_inconclusive(caplog):
    horizons = [300, 1000, 3000, 10000]
    [rate] = fit_rates(run("ac", horizons=horizons, widths=np.inf, radius=0.5), "delta_q")
    assert rate.verdict == "inconclusive" and "projection" in rate.reason and "Try radius=" in caplog.text
    [rate] = fit_rates(run("ac", horizons=horizons, critic="linear", features="gaussian:2", epsilon=True), "delta_q")
    assert rate.verdict == "inconclusive" and "ε" in rate.reason


@pytest.mark.slow
@pytest.mark.parametrize(("turn", "named"), [(3e4, True), (3e2, False)])
def test_epsilon_is_named_while_a_steepening_curve_is_still_flat(turn, named):
    result = run("ac", horizons=[300, 1000, 3000, 10000], critic="linear", features="gaussian:2", epsilon=True)
    result["delta_q"] = (1 + 1e-3 * result["delta_q"]) * (1 + result["horizon"] / turn) ** -0.5
    result["late_delta_q"] = result["delta_q"]
    [rate] = fit_rates(result, "delta_q")
    assert rate.verdict == "inconclusive" and ("ε" in rate.reason) == named, rate.reason


@pytest.mark.slow
def test_values_beyond_a_tanh_critic_are_named(caplog):
    result = run("ac", horizons=300, seeds=2, reward_range=(10, 20))
    assert "at any radius" in caplog.text and "Try radius=" not in caplog.text and not result["expressive"].any()
