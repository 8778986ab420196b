import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax import Rule, run
from ac_gq_jax.mdp import make_mdp


@pytest.mark.parametrize(("sampling", "inflation"), [("iid", 1), ("markov", 9)])
def test_scalar_recursion_under_two_state_noise(sampling, inflation):
    # x ← x + α(r − x), with r = ±1 on a chain that stays put with p = 0.9. So Γ = p/(1 − p) under Markov sampling.
    mdp = make_mdp([[[0.9, 0.1]], [[0.1, 0.9]]], [[1.0], [-1.0]], features=np.ones((2, 1, 1)), start=[0.5, 0.5])
    rule = Rule(
        start=lambda task, key: {"x": jnp.ones(1)},
        update=lambda task, params, sample: {"x": sample.reward - params["x"]},
        residuals=lambda task, params: {"error": params["x"]},
    )
    alpha, horizon = 0.002, 1000
    result = run(
        rule, mdp=mdp, sampling=sampling, alpha=alpha, alpha_power=0, horizons=horizon, seeds=400, predict=True
    )
    path = -np.expm1(-2 * alpha * horizon) / (2 * alpha * horizon)
    noise = alpha * inflation / 2 * (1 - path)
    assert result["predicted_error_noise"].item() == pytest.approx(noise, rel=2e-3)
    assert result["predicted_error"].item() == pytest.approx(path + noise, rel=2e-3)
    assert result["error"].mean().item() == pytest.approx(path + noise, rel=0.04)


@pytest.mark.parametrize(
    ("family", "options", "tolerance"),
    [
        ("gq", {"horizons": [1e4, 3e4]}, 0.05),
        ("gq", {"horizons": 1e4, "variant": "minibatch", "batch": 4}, 0.05),
        ("ac", {"horizons": 3e4, "widths": np.inf, "seeds": 64}, 0.15),
    ],
)
def test_prediction_matches_the_mean_over_seeds(family, options, tolerance):
    result = run(family, predict=True, **options)
    for name in ("grad_norm_sq", "tracking_error") if family == "gq" else ("delta_v", "delta_q"):
        np.testing.assert_allclose(result[name].mean("seed"), result[f"predicted_{name}"], rtol=tolerance)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"radius": 0.5}, "the projection acts"),
        ({"variant": "nested"}, "vanilla and mini-batch"),
        ({"mdp": "garnet:30,3,3", "features": "one-hot"}, "too large"),
    ],
)
def test_where_it_does_not_apply_it_says_so(options, why):
    result = run("gq", horizons=20, seeds=8, predict=True, **options)
    assert "predicted_grad_norm_sq" not in result and why in result.attrs["notes"]
