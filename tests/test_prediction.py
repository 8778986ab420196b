import json
import re
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from ac_gq_jax.experiments.gq_mixing import lazy_chain
from scipy.signal import lfilter
from support import untidy

from ac_gq_jax import Rule, fit_rates, plot, predict, run
from ac_gq_jax.algorithms.neural.infinite_width import _first_tables
from ac_gq_jax.cli import main
from ac_gq_jax.mdp import make_mdp
from ac_gq_jax.prediction import moments
from ac_gq_jax.prediction.small_steps import MAX_SIZE
from ac_gq_jax.prediction.spread import gaussian_nodes


def scalar_recursion(stay, alpha, residual=lambda x: x, **options):
    """x ← x + α(r − x) from 1, with r = ±1 on a chain that stays put with probability p. Its Γ is p/(1 − p)."""
    moves = [[[stay, 1 - stay]], [[1 - stay, stay]]]
    mdp = make_mdp(moves, [[1.0], [-1.0]], features=np.ones((2, 1, 1)), start=[0.5, 0.5])
    rule = Rule(
        start=lambda task, key: {"x": jnp.ones(1), "still": jnp.ones(1)},
        update=lambda task, params, sample: {"x": sample.reward - params["x"], "still": jnp.zeros(1)},
        residuals=lambda task, params: {"error": residual(params["x"])},
    )
    return run(rule, mdp=mdp, alpha=alpha, alpha_power=0, predict=True, **{"seeds": 1} | options)


def exact_variances(correlation, alpha, horizon):
    """Return the recursion's variance at each t < T, when successive rewards have this correlation."""
    lag = correlation * (1 - alpha)
    with_reward = alpha * correlation * (1 - lag ** np.arange(horizon - 1)) / (1 - lag)
    return np.append(0, lfilter([1], [1, -((1 - alpha) ** 2)], alpha**2 + 2 * alpha * (1 - alpha) * with_reward))


@pytest.mark.slow
@pytest.mark.parametrize(("sampling", "correlation"), [("iid", 0), ("markov", 0.8)])
def test_scalar_recursion_under_two_state_noise(sampling, correlation, monkeypatch):
    monkeypatch.setattr(moments, "MAX_MOMENTS", 0)
    alpha, horizon = 0.0002, 10_000
    result = scalar_recursion(0.9, alpha, sampling=sampling, horizons=horizon, seeds=400)
    path = np.mean((1 - alpha) ** (2 * np.arange(horizon)))
    noise = exact_variances(correlation, alpha, horizon).mean()
    assert result["predicted_error_noise"].item() == pytest.approx(noise, rel=2e-3)
    assert result["predicted_error"].item() == pytest.approx(path + noise, rel=2e-3)
    assert result["error"].mean().item() == pytest.approx(path + noise, rel=0.04)


def test_a_chain_as_slow_as_the_recursion(monkeypatch):
    monkeypatch.setattr(moments, "MAX_MOMENTS", 0)
    # White noise of the same Γ would give twice the variance.
    result = scalar_recursion(0.995, 0.01, horizons=2000, judge="last")
    assert result["predicted_final_error"].item() == pytest.approx(exact_variances(0.99, 0.01, 2000)[-1], rel=0.01)


@pytest.mark.slow
def test_a_curved_error_is_averaged_over_the_noise():
    # For a Gaussian x of variance v, E cos(kx) = exp(−k²v/2). Linearising cos would leave the error at 1.
    result = scalar_recursion(0.5, 0.002, lambda x: jnp.cos(30 * x), horizons=20_000, judge="last")
    mean = np.exp(-(30**2) * exact_variances(0, 0.002, 20_000)[-1] / 2)
    assert result["predicted_final_error"].item() == pytest.approx((1 + mean**4) / 2, rel=0.01)
    assert result["predicted_final_error_noise"].item() == pytest.approx((1 + mean**4) / 2 - 1, rel=0.02)


def test_an_error_that_the_noise_leaves_undefined_is_not_predicted():
    result = scalar_recursion(0.5, 0.01, lambda x: jnp.sqrt(x + 0.15), horizons=600)
    assert "predicted_error" not in result and "not finite within the noise" in result.attrs["notes"]


@pytest.mark.parametrize(("starts", "size"), [(1, 1), (1, MAX_SIZE), (3, 10), (32, 30), (200, 5)])
def test_the_nodes_have_the_moments_of_a_standard_gaussian(starts, size):
    nodes = gaussian_nodes(starts, size)
    np.testing.assert_allclose(nodes.mean(-1), 0, atol=1e-12)
    np.testing.assert_allclose((nodes @ nodes.swapaxes(1, 2)).mean(0) / nodes.shape[-1], np.eye(size), atol=1e-12)
    assert np.mean(nodes**4) == pytest.approx(3, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("stay", [0.95, 0.97])
def test_lazy_chains_whose_noise_about_triples_the_error_or_more(stay):
    options = {"mdp": lazy_chain(stay), "features": "gaussian:5", "horizons": 1e4, "seeds": 256}
    markov, iid = run("gq", predict=True, **options), run("gq", sampling="iid", **options)
    measured = markov["grad_norm_sq"].mean().item()
    assert measured > 2.8 * iid["grad_norm_sq"].mean().item()
    assert measured == pytest.approx(markov["predicted_grad_norm_sq"].item(), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options", "tolerance"),
    [
        ("gq", {"horizons": [1e4, 3e4]}, 0.05),
        ("gq", {"horizons": 1e4, "variant": "minibatch", "batch": 4}, 0.05),
        ("gq", {"horizons": 1e4, "variant": "minibatch", "batch": 4, "mdp": lazy_chain(0.99), "seeds": 256}, 0.1),
        ("ac", {"horizons": 3e4, "widths": np.inf, "seeds": 64}, 0.15),
    ],
)
def test_prediction_matches_the_mean_over_seeds(family, options, tolerance):
    result = run(family, predict=True, **options)
    for name in ("grad_norm_sq", "tracking_error") if family == "gq" else ("delta_v", "delta_q"):
        np.testing.assert_allclose(result[name].mean("seed"), result[f"predicted_{name}"], rtol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"radius": 0.5}, "the projection acts"),
        ({"alpha": 1e30, "beta": 1e30}, "a run diverged"),
        ({"variant": "nested"}, "vanilla and mini-batch"),
        ({"mdp": "garnet:30,3,3", "features": "one-hot"}, "too large"),
    ],
)
def test_where_it_does_not_apply_it_says_so(options, why):
    result = run("gq", horizons=20, seeds=8, predict=True, **options)
    assert "predicted_grad_norm_sq" not in result and why in result.attrs["notes"]


TD = {"mdp": untidy(0), "gamma": 0.8, "alpha_power": 0, "beta_power": 0}


@pytest.mark.parametrize(("sampling", "correlation"), [("iid", 0), ("markov", 0.8)])
@pytest.mark.parametrize("alpha", [0.7, 1e-3])
def test_the_exact_prediction_of_a_scalar_recursion(sampling, correlation, alpha):
    result = scalar_recursion(0.9, alpha, sampling=sampling, horizons=1001)
    errors = (1 - alpha) ** (2 * np.arange(1001)) + exact_variances(correlation, alpha, 1001)
    assert result.attrs["prediction"] == "exact" and result["predicted_error"].item() == pytest.approx(
        errors.mean(), rel=1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("sampling", ["iid", "markov"])
@pytest.mark.parametrize("judge", ["average", "last"])
def test_exact_predictions_match_runs_at_large_steps(sampling, judge):
    result = run(
        "tdc", sampling=sampling, alpha=0.3, beta=0.4, horizons=[3, 60], seeds=4000, judge=judge, predict=True, **TD
    )
    assert result.attrs["prediction"] == "exact" and "disagree" not in result.attrs["notes"]
    for name in json.loads(result.attrs["log_powers"]):
        error = result[name].std("seed") / np.sqrt(4000)
        assert (abs(result[name].mean("seed") - result[f"predicted_{name}"]) < 4 * error).all(), name


@pytest.mark.slow
@pytest.mark.parametrize("sampling", ["iid", "markov"])
def test_both_predictors_agree_far_out(sampling, monkeypatch):
    settings = {"mdp": untidy(0), "gamma": 0.8, "sampling": sampling, "horizons": [1e9, 1e15]}
    exact = predict("td", **settings)
    monkeypatch.setattr(moments, "MAX_MOMENTS", 0)
    small = predict("td", **settings)
    assert (exact.attrs["prediction"], small.attrs["prediction"]) == ("exact", "small-step")
    np.testing.assert_allclose(small["predicted_distance_sq"], exact["predicted_distance_sq"], rtol=5e-3)


def test_the_mean_square_can_be_unstable_where_the_mean_is_not():
    """x ← (1 − αφ²)x with φ² = 0 or 2: the mean shrinks up to α = 2, and the mean square up to α = 1."""
    mdp = make_mdp(np.ones((1, 2, 1)), np.ones(1), features=[[[0], [2**0.5]]])
    result = predict("td", mdp=mdp, gamma=0, sampling="iid", alpha=[0.9, 1.1], alpha_power=0, horizons=100)
    np.testing.assert_allclose(result["mean_square_growth"][:, 0], [-0.18, 0.22])
    assert (
        result["mean_square_stable"].values.ravel().tolist() == [1, 0]
        and "unstable for 1 of 2" in result.attrs["notes"]
    )


@pytest.mark.slow
def test_a_projected_start_is_predicted_from_where_it_lands():
    result = run("gq", theta0=10, radius=5, horizons=1e5, seeds=16, predict=True)
    assert result["predicted_grad_norm_sq"].item() == pytest.approx(result["grad_norm_sq"].mean().item(), rel=0.1)
    for rule, settings in [("gq", {"radius": 0.05}), ("td", {"theta0": 10, "radius": 5})]:
        assert "the projection acts" in predict(rule, horizons=1e5, **settings).attrs["notes"]


@pytest.mark.slow
def test_a_trace_is_not_predicted():
    def update(task, params, sample):
        phi, later = task.features[sample.state, sample.action], task.features[sample.next_state, sample.next_action]
        trace = 0.8 * params["trace"] + phi
        delta = sample.reward + (task.gamma * later - phi) @ params["theta"]
        return {"theta": delta * trace, "trace": trace - params["trace"]}

    rule = Rule(
        start=lambda task, key: {"theta": jnp.ones(3), "trace": jnp.zeros(3)},
        update=update,
        residuals=lambda task, params: {"error": params["theta"]},
        fast="trace",
    )
    assert "steps are too large" in predict(rule, mdp=untidy(0), beta_power=0, horizons=1e5).attrs["notes"]
    assert "memory 'trace'" in predict("td", trace=0.5).attrs["notes"]


def test_a_disagreement_is_said(monkeypatch):
    solve = moments.predict
    monkeypatch.setattr(
        moments, "predict", lambda posed, last: solve(posed._replace(starts=2 * posed.starts), last=last)
    )
    assert "disagree beyond their errors" in scalar_recursion(0.5, 0.01, horizons=100, seeds=50).attrs["notes"]


@pytest.mark.slow
def test_a_bending_curve_quotes_the_prediction():
    result = run("gq", features="uniform:5", horizons=[1e3, 1e4, 3e4, 1e5], seeds=16, predict=True)
    [rate] = fit_rates(result, "grad_norm_sq")
    assert rate.verdict != "tight" and "the prediction reaches −0.4" in rate.reason


@pytest.mark.slow
def test_the_command(tmp_path, capsys):
    words = ["predict", "td", "--sampling", "iid", "--horizons", "1e12,1e15", "--out", str(tmp_path / "p.nc")]
    assert main(words) == 0 and re.search(r"1e\+15 +\S+ +-0.500", capsys.readouterr().out)
    assert main(words) == 0 and not plot(tmp_path)["failed"] and (tmp_path / "p.svg").exists()
    assert main(["run", "td", *words[-2:]]) == 2


def test_rounding_does_not_turn_the_first_tables():
    """One-hot inputs give a covariance with equal eigenvalues, whose axes differ from one machine to the next."""

    def tables(root):
        kernel, actor = SimpleNamespace(root=root), SimpleNamespace(initial=np.zeros((5, 3)))
        return _first_tables(SimpleNamespace(solved=SimpleNamespace(kernel=kernel, actor=actor)))["critic"].q

    root, rounding = np.eye(15) + 0.1, 1e-15 * np.random.default_rng(0).standard_normal((15, 15))
    np.testing.assert_allclose(tables(root + rounding), tables(root), atol=1e-12)
    np.testing.assert_allclose(np.cov(tables(root).T, ddof=0), root @ root.T, atol=1e-12)
