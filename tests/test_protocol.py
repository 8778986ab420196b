"""What a `Rule` offers: memory, exact targets, samplers and axes. And what it refuses before anything runs."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import ROOT, assert_close, untidy

from ac_gq_jax import InputError, Rule, Setting, fit_rates, run
from ac_gq_jax import mdp as mdps
from ac_gq_jax.cli import main
from ac_gq_jax.verdicts.judge import tally_mdps

TD_LAMBDA, Q_LEARNING = f"{ROOT}/examples/td_lambda.py:TD", f"{ROOT}/examples/q_learning.py:Q"
MEAN = Rule(
    start=lambda task, key: {"x": jnp.zeros(1)},
    update=lambda task, params, sample: {"x": sample.reward - params["x"]},
    residuals=lambda task, params: {"error": params["x"]},
    rate=-0.5,
)
SMALL = {"horizons": 50, "seeds": 2}


@pytest.mark.parametrize("seed", range(3))
def test_exact_targets(seed, x64):
    mdp, gamma = untidy(seed), 0.9
    q = mdps.optimal_q(mdp, gamma)
    assert_close(np.where(mdp.available, q, -np.inf).max(-1), mdps.optimal_values(mdp, gamma))
    gap = mdp.start @ (mdps.optimal_values(mdp, gamma) - mdps.state_values(mdp, mdp.behaviour, gamma))
    assert mdps.optimality_gap(mdp, mdp.behaviour, gamma) == pytest.approx(gap)
    assert mdps.optimality_gap(mdp, mdps.greedy_policy(mdp, q), gamma) == 0
    slope = jax.grad(lambda gamma: mdps.optimal_q(mdp, gamma).sum())(gamma)
    assert slope == pytest.approx(float((mdps.optimal_q(mdp, gamma + 1e-7) - q).sum()) / 1e-7, rel=1e-4)

    law, phi = np.reshape(mdps.stationary_law(mdp, mdp.behaviour), -1), mdp.features.reshape(12, -1)
    chain, reward = (mdp.transition[..., None] * mdp.behaviour).reshape(12, 12), (mdp.transition * mdp.reward).sum(-1)
    for trace in (0, 0.7, 1):
        left = phi.T * law @ np.linalg.inv(np.eye(12) - gamma * trace * chain)
        theta = np.linalg.solve(left @ (phi - gamma * chain @ phi), left @ reward.reshape(-1))
        assert_close(mdps.td_fixed_point(mdp, gamma, trace=trace), theta)


@pytest.mark.slow
def test_td_lambda_reaches_its_own_fixed_point():
    result = run(TD_LAMBDA, mdp=untidy(0), gamma=0.9, horizons=1e5, seeds=20, **{"lambda": [0, 0.9]})
    plain, traced = (np.array(mdps.td_fixed_point(untidy(0), 0.9, trace=trace)) for trace in (0, 0.9))
    reached = result["final_mean"].mean(["seed", "horizon"]).values
    assert np.linalg.norm(reached - [plain, traced], axis=1).max() < np.linalg.norm(plain - traced) / 3


@pytest.mark.slow
def test_the_next_action_is_the_one_taken_next():
    def update(task, params, sample):
        broken = params["broken"] + (task.step > 0) * (sample.action != params["promised"])
        return {"promised": sample.next_action, "broken": broken}

    rule = Rule(
        start=lambda task, key: {"promised": 0, "broken": 0.0},
        update=update,
        errors=lambda task, params: {"error": params["broken"]},
        memory=("promised", "broken"),
    )
    for own in (None, lambda task, params, state: jnp.ones(5)):
        assert not run(replace(rule, policy=own), horizons=700, seeds=2)["final_error"].any()
    assert (run(rule, horizons=700, seeds=2, sampling="iid")["final_error"] > 400).all()


@pytest.mark.slow
def test_synchronous_q_learning_along_the_effective_horizon():
    result = run(Q_LEARNING, gamma=[0.6, 0.8, 0.9, 0.95], horizons=2e4, seeds=100, records=1)
    [rate] = fit_rates(result, along="effective_horizon")
    assert rate.x == pytest.approx((2.5, 5, 10, 20)) and 1.45 < rate.slope < 1.9
    assert result["final_q"].mean("seed")[-1, 0, 0, 0] == pytest.approx(15, rel=0.02)


def test_mean_sampling_follows_the_exact_mean(x64):
    mdp = untidy(0)
    result = run(MEAN, mdp=mdp, sampling="mean", alpha=0.1, alpha_power=0, **SMALL)
    mean = np.sum(mdps.stationary_law(mdp, mdp.behaviour)[..., None] * mdp.transition * mdp.reward)
    np.testing.assert_allclose(result["final_x"], mean * (1 - 0.9**50))


@pytest.mark.slow
def test_an_entry_may_be_a_network_and_memory_its_target():
    network = nn.Dense(1)

    def update(task, params, sample):
        def loss(weights):
            return (network.apply(weights, task.features[sample.state, sample.action])[0] - sample.reward) ** 2

        copies = task.step % task.settings["period"] == 0
        target = jax.tree.map(lambda new, old: jnp.where(copies, new, old), params["net"], params["target"])
        return {"net": jax.tree.map(jnp.negative, jax.grad(loss)(params["net"])), "target": target}

    rule = Rule(
        start=lambda task, key: dict.fromkeys(("net", "target"), network.init(key, task.features[0, 0])),
        update=update,
        residuals=lambda task, params: {"lag": jax.tree.map(jnp.subtract, params["net"], params["target"])},
        memory="target",
        settings={"period": Setting(49, low=1)},
    )
    result = run(rule, period=[1, 1000], radius=0.1, **SMALL)
    lengths = np.sqrt((result[["final_net"]] ** 2).sum("net_0")["final_net"])
    assert (lengths < 0.1 + 1e-9).all() and (result["final_lag"][0] < result["final_lag"][1] / 5).all()


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["gq", "ac", MEAN], ids=["gq", "ac", "own"])
def test_gamma_and_mdps_are_dimensions(rule):
    options = SMALL | {"dtype": "float64"}
    swept = run(rule, gamma=[0.5, 0.75], mdp=["garnet:5,3,3", "garnet:4,3,3"], mdp_seed=[0, 1], **options)
    assert swept["effective_horizon"].values.tolist() == [2, 4] and swept["states"].values.tolist() == [5, 4]
    cell, alone = (
        swept.sel(gamma=0.75, mdp="garnet:4,3,3", mdp_seed=1),
        run(rule, gamma=0.75, mdp="garnet:4,3,3", mdp_seed=1, **options),
    )
    for rate in fit_rates(alone):
        np.testing.assert_allclose(cell[rate.quantity], alone[rate.quantity], rtol=1e-9)
    assert {rate.x for rate in fit_rates(swept, along="states")} == {(4, 5)}
    assert all("over 4 MDPs: 4 inconclusive" in line for line in tally_mdps(swept))


def test_mdps_of_one_shape_share_their_programs(caplog):
    run("gq", mdp_seed=0, **SMALL)
    with jax.log_compiles():
        run("gq", mdp_seed=[1, 2], gamma=[0.5, 0.6], **SMALL)
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_the_worst_mdp_is_named():
    result = run(MEAN, mdp_seed=[3, 4, 5], horizons=[100, 300, 1000, 10000], seeds=16)
    result["error"] = result["error"] * 0 + xr.DataArray([1, 1, 1], dims="mdp_seed") * result[
        "horizon"
    ] ** xr.DataArray([-0.5, -0.1, -0.5], dims="mdp_seed")
    [line] = tally_mdps(result.assign(late_error=result["error"]))
    assert "2 tight, 1 slower" in line and "The worst is mdp_seed=4: slope -0.100" in line


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gq_error", "kernel_gap", "delta_q", "learning_curve", "w_curve", "epsilon"])
def test_a_name_means_nothing(name):
    plain, named = (
        run(replace(MEAN, residuals=lambda task, params, n=n: {n: params["x"]}), **SMALL) for n in ("e", name)
    )
    np.testing.assert_array_equal(plain["e"], named[name])
    assert [rate.quantity for rate in fit_rates(named)] == [name]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lambda", "check", "step-size", "batch", "λ"])
def test_a_setting_may_have_any_name_that_makes_a_flag(name, tmp_path):
    (tmp_path / "rule.py").write_text(
        f"""import ac_gq_jax as a
R = a.Rule(start=lambda t, k: {{"x": 0.0}}, update=lambda t, p, s: {{"x": t.settings[{name!r}]}},
           errors=lambda t, p: {{"e": p["x"]}}, settings={{{name!r}: 1}})""",
        encoding="utf-8",
    )
    words = f"--{name} 2,3 --horizons 4 --seeds 1 --out {tmp_path}/r.nc".split()
    assert main(["run", f"{tmp_path}/rule.py:R", *words]) == 0
    assert xr.load_dataset(tmp_path / "r.nc")["final_e"].values.ravel().tolist() == [4, 6]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": {"processes": 1}}, "'processes'"),
        ({"settings": {"two words": 1}}, "'two words'"),
        ({"settings": {"gain": "high"}}, "'gain'"),
        ({"rate": "-1/2"}, "rate must be a real number"),
        ({"rate": lambda settings: settings["missing"]}, "rate failed"),
        ({"residuals": lambda task, params: {"error": params["x"] * 1j}}, "complex"),
        ({"residuals": lambda task, params: {"w": params["x"], "w_curve": params["x"]}}, "'w_curve'"),
        ({"errors": lambda task, params: {"sup": params["x"]}}, "must return a scalar"),
        ({"residuals": None}, "nothing to measure"),
        ({"memory": ("trace",)}, "memory names"),
        ({"prepare": lambda task: 1 / 0}, "prepare failed: ZeroDivisionError"),
        ({"policy": lambda task, params, state: jnp.full(5, jnp.nan)}, "must return probabilities"),
        ({"policy": lambda task, params, state: jnp.log(jnp.full(5, 0.2))}, "must return probabilities"),
        ({"policy": lambda task, params, state: jnp.arange(5.0) - 1}, "must return probabilities"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(change, message, monkeypatch):
    monkeypatch.setattr("ac_gq_jax.sweep.dataset.run_jobs", None)
    with pytest.raises(InputError, match=message):
        run(replace(MEAN, **change))


@pytest.mark.slow
def test_a_policy_that_fails_later_withdraws_the_verdict():
    rule = replace(MEAN, policy=lambda task, params, state: jnp.ones(5).at[0].set(50 - task.step))
    [rate] = fit_rates(run(rule, horizons=[100, 300, 1000, 10000], seeds=16))
    assert rate.verdict == "inconclusive" and "no probabilities" in rate.reason


@pytest.mark.slow
def test_a_cell_does_not_depend_on_its_neighbours():
    together, alone = (run(MEAN, alpha_decay=decay, **SMALL) for decay in ([0, 1], 0))
    np.testing.assert_array_equal(together["error"][0], alone["error"])
    together, alone = (run("gq", sigma=sigma, predict=True, horizons=300, seeds=2) for sigma in ([0, 1, 4], 1))
    np.testing.assert_allclose(together["predicted_grad_norm_sq"][1], alone["predicted_grad_norm_sq"], rtol=1e-9)


@pytest.mark.slow
def test_the_claim_follows_the_steps():
    result = run(f"{ROOT}/examples/td0.py:TD0", alpha_power=[0.25, 0.5, 0.9], **SMALL)
    assert [rate.claimed for rate in fit_rates(result)] == pytest.approx([-0.25, -0.5, -0.1])
    assert "takes no account of `alpha_power`" in run(MEAN, alpha_power=0.9, **SMALL).attrs["notes"]


@pytest.mark.slow
def test_a_changed_global_changes_the_numbers():
    gain = 1
    rule = replace(MEAN, residuals=lambda task, params: {"error": gain * params["x"]})
    first = run(rule, **SMALL)["error"]
    gain = 5
    np.testing.assert_allclose(run(rule, **SMALL)["error"], 25 * first)
