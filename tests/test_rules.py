"""Users' own rules."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, untidy

from ac_gq_jax import InputError, Rule, fit_rates, run
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax.mdp import stationary_law

MEAN = Rule(
    start=lambda task, key: {"x": jnp.zeros(1)},
    update=lambda task, params, sample: {"x": sample.reward - params["x"]},
    residuals=lambda task, params: {"error": params["x"]},
)


@pytest.mark.slow
def test_td0_has_its_rate_and_its_prediction():
    [rate] = fit_rates(run(f"{ROOT}/examples/td0.py:TD0", horizons=[1e3, 3e3, 1e4, 3e4], predict=True))
    assert rate.verdict == "tight"
    np.testing.assert_allclose(rate.mean, np.sum(rate.predicted, 0), rtol=0.05)


@pytest.mark.slow
def test_last_iterate_under_decaying_steps():
    """Steps of 1/(t+1) make x the sample mean, whose squared error is the variance over T."""
    coin = {"transition": np.ones((1, 2, 1)), "reward": [[-2.0, 2.0]]}
    options = {"alpha_decay": 1, "judge": "last", "predict": True}
    [rate] = fit_rates(run(MEAN, mdp=coin, horizons=[30, 100, 300, 1000], seeds=400, records=1, **options), claimed=-1)
    assert (rate.quantity, rate.verdict) == ("final_error", "tight")
    np.testing.assert_allclose(rate.mean, 4 / np.array(rate.x), rtol=0.25)
    np.testing.assert_allclose(np.sum(rate.predicted, 0), 4 / np.array(rate.x), rtol=0.05)


@pytest.mark.slow
def test_td_diverges_on_baird_and_tdc_does_not():
    td, tdc = (run(f"{ROOT}/examples/baird.py:{name}", seeds=16) for name in ("TD", "TDC"))
    [rate] = fit_rates(td)
    assert (rate.verdict, rate.reason) == ("inconclusive", "16 of 16 seeds diverged")
    assert not tdc["diverged"].any() and (tdc["final_bellman_error"] < tdc["bellman_error_curve"][..., 0] / 100).all()


@pytest.mark.slow
def test_a_rule_sees_the_samples_of_greedy_gq():
    def update(task, params, sample):
        problem, weights = gq.make_problem(task.mdp, task.gamma), gq.Weights(**params)
        return {
            "theta": gq.theta_direction(problem, weights, sample),
            "omega": gq.omega_direction(problem, weights, sample),
        }

    rule = Rule(
        start=lambda task, key: {"theta": jnp.ones(5), "omega": jnp.zeros(5)},
        update=update,
        residuals=lambda task, params: {
            "own": gq.objective_gradient(gq.make_problem(task.mdp, task.gamma), params["theta"])
        },
        fast=("omega",),
    )
    result = run(rule, horizons=[300, 600], seeds=8, beta=3, beside="gq")
    np.testing.assert_allclose(result["own"], result["gq_grad_norm_sq"], rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("sampling", ["markov", "iid"])
def test_own_settings_steps_and_actions(sampling):
    rule = Rule(
        start=lambda task, key: {"steps": jnp.zeros(()), "taken": jnp.zeros(3)},
        update=lambda task, params, sample: {
            "steps": task.settings["gain"] * task.step,
            "taken": jax.nn.one_hot(sample.action, 3),
        },
        residuals=lambda task, params: {"size": params["taken"]},
        policy=lambda task, params, state: jnp.array([0.0, 1.0, 3.0]),
        settings={"gain": 1},
    )
    result = run(rule, mdp=untidy(0), sampling=sampling, horizons=1000, seeds=8, alpha_power=0, gain=[1, 2])
    np.testing.assert_allclose(result["final_steps"].mean(["seed", "horizon"]), [499_500, 999_000])
    policy = untidy(0).available * np.array([0.0, 1.0, 3.0])
    shares = stationary_law(untidy(0), policy / policy.sum(-1, keepdims=True)).sum(0)
    taken = result["final_taken"].mean(["gain", "seed", "horizon"]).values / 1000
    assert taken[0] == 0 and taken == pytest.approx(np.array(shares), abs=0.025)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"update": lambda task, params, sample: {"x": jnp.zeros(2)}}, r"update returns shapes \{'x': \(2,\)\}"),
        (
            {"update": lambda task, params, sample: {"x": jnp.ones(2) @ jnp.ones(3)}},
            r"update failed.*test_rules.py line",
        ),
        ({"start": lambda task, key: jnp.zeros(1)}, "start must return a dict"),
        ({"residuals": lambda task, params: {"error": params["x"][0] ** 2}}, "returns a scalar"),
        ({"residuals": lambda task, params: {"weight": params["x"]}}, "already in use"),
        ({"policy": lambda task, params, state: jnp.ones(2)}, "policy returns shape"),
        ({"fast": ("omega",)}, "fast names"),
        ({"update": lambda task, params, sample: {"x": max(params["x"], 0)}}, "jnp.where"),
        ({"update": lambda task, params, sample: {"x": np.exp(params["x"])}}, "use jax.numpy"),
        ({"prepare": lambda task: None, "start": lambda task, key: {"x": task.solved + 1}}, "prepare returns None"),
        ({"settings": {"alpha": 1}}, "already in use"),
    ],
)
def test_mistakes_name_the_users_function(change, message):
    with pytest.raises(InputError, match=message):
        run(dataclasses.replace(MEAN, **change))
