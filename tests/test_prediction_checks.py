"""A prediction is right or absent, on rules and chains that the predictor was not designed for."""

import itertools
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax import Rule, predict, run
from ac_gq_jax.jax_tools.degrees import degrees
from ac_gq_jax.jax_tools.jaxprs import trace
from ac_gq_jax.prediction import moments, small_steps
from ac_gq_jax.prediction.monomials import lifted, monomials

A = np.array([[2.0, 1], [0, 3]])


def two_states(stay, reward=(1.0, -1.0), features=(1.0, 1.0)):
    moves = np.array([[[stay, 1 - stay]], [[1 - stay, stay]]])
    return {"transition": moves, "reward": np.array(reward), "features": np.reshape(features, (2, 1, 1))}


def scalar(update, error=jnp.square, start=lambda key: 0.0, **fields):
    return Rule(
        start=lambda task, key: {"x": start(key)},
        update=lambda task, params, sample: {"x": update(params["x"], sample.reward, task)},
        errors=lambda task, params: {"e": error(params["x"])},
        **fields,
    )


@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda x: A @ x[::-1] / 3 + jnp.exp(A[0]), 1),
        (lambda x: jnp.where(A[0] > 1, x, 0).at[0].add(jax.lax.stop_gradient(x[1])), 1),
        (lambda x: jnp.linalg.solve(A, jnp.stack([x.sum(), x.mean()])), 1),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: A @ y, x), 1),
        (lambda x: jax.lax.cond(jnp.sum(A) > 1, lambda: x, lambda: x * x), 2),
        (lambda x: jnp.linalg.norm(x) ** 2, 2),
        (lambda x: abs(x[0]) ** 2.0 * x, 3),
        (lambda x: (x @ x) ** 2, 4),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * y, x), math.inf),
        (lambda x: jnp.where(abs(x) > 1e-30, x, 0), math.inf),
        (lambda x: jnp.clip(x, -1e30, 1e30), math.inf),
        (lambda x: jnp.asarray(A[0])[x.astype(int)], math.inf),
        (lambda x: jnp.linalg.solve(jnp.outer(x, x), A[0]), math.inf),
        (lambda x: jnp.sqrt(x) ** 2, math.inf),
        (lambda x: x.astype(jnp.bfloat16), math.inf),
        (lambda x: abs(x) ** 3, math.inf),
        (lambda x: x**2.5, math.inf),
        (lambda x: 1 / x, math.inf),
    ],
)
def test_a_degree_comes_from_the_operations(function, degree):
    traced = trace(function, np.ones(2, np.float32))
    assert degrees(traced, {traced.arguments[0]: 1})[traced.results] == degree


@pytest.mark.parametrize(("size", "degree"), [(1, 5), (2, 2), (3, 4)])
def test_the_lifted_map_moves_the_monomials(size, degree, x64):
    rng = np.random.default_rng(size)
    change, x = np.vstack([rng.normal(size=(size, size + 1)), np.zeros(size + 1)]), rng.normal(size=size)
    after, before = monomials(x + change[:-1] @ np.append(x, 1), degree), monomials(x, degree)
    np.testing.assert_allclose(jax.jit(lifted, static_argnums=1)(change[None], degree)[0] @ before, after - before)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_polynomial_error_is_the_sum_over_all_paths(seed):
    rng, stay, steps = np.random.default_rng(seed), 0.8, 7
    matrices, shifts, first = rng.normal(size=(2, 2, 2)), rng.normal(size=(2, 2)), rng.normal(size=2)

    def errors(x):
        return {"quartic": (x @ x) ** 2, "cubic": 50 + x[0] * x[1] ** 2, "square": x @ x}

    rule = Rule(
        start=lambda task, key: {"x": first},
        update=lambda task, params, sample: {
            "x": jnp.asarray(matrices)[sample.state] @ jax.lax.stop_gradient(params["x"])
            + jnp.asarray(shifts)[sample.next_state]
        },
        errors=lambda task, params: errors(params["x"]),
    )
    truth = dict.fromkeys(errors(first), 0.0)
    for path in itertools.product(range(2), repeat=steps):
        x, chance = first, 1
        for state, following in itertools.pairwise((0, *path)):
            x, chance = (
                x + 0.3 * (matrices[state] @ x + shifts[following]),
                chance * (stay if state == following else 0.2),
            )
        truth = {name: truth[name] + chance * value for name, value in errors(x).items()}
    mdp = two_states(stay) | {"start": np.array([1.0, 0])}
    found = predict(rule, mdp=mdp, alpha=0.3, alpha_power=0, horizons=steps, judge="last")
    assert found.attrs["prediction"] == "exact"
    assert {name: found[f"predicted_final_{name}"].item() for name in truth} == pytest.approx(truth, rel=1e-9)


@pytest.mark.slow
def test_a_fourth_moment_that_grows_is_exact():
    """Srikant and Ying's example: x ← 0.6x − 0.2 or 1.2x + 0.2, by a coin."""
    rule = scalar(lambda x, reward, task: jnp.where(reward > 0, 1, -2) * x + reward, lambda x: x**4)
    found = predict(rule, mdp=two_states(0.5), sampling="iid", alpha=0.2, alpha_power=0, judge="last", horizons=1000)
    maps = [
        [[math.comb(n, k) * a**k * b ** (n - k) for k in range(5)] for n in range(5)]
        for a, b in ((0.6, -0.2), (1.2, 0.2))
    ]
    truth = np.linalg.matrix_power(np.mean(maps, 0), 1000)[4, 0]
    assert truth > 1e40 and found["predicted_final_e"].item() == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize(("sampling", "variance"), [("iid", 1), ("markov", 7 / 3)])
def test_a_running_sum_keeps_its_digits(sampling, variance):
    rule = scalar(lambda x, reward, task: reward)
    found = predict(rule, mdp=two_states(0.7), sampling=sampling, judge="last", horizons=[1e12, 1e15])
    assert found.attrs["prediction"] == "exact"
    np.testing.assert_allclose(found["predicted_final_e"], variance, rtol=1e-7)


def test_an_exact_answer_that_rounding_spoils_is_absent():
    total = scalar(lambda x, reward, task: x + reward, memory="x")
    rule = replace(total, errors=lambda task, params: {"e": (params["x"] / task.horizon - 0.6) ** 2})
    found = predict(rule, mdp=two_states(0.5, (0.1, 1.1)), sampling="iid", judge="last", horizons=[1e4, 1e15])
    np.testing.assert_allclose(found["predicted_final_e"], [0.25e-4, np.nan], rtol=1e-6)


def rare(key):
    return 1 + 300.0 * jax.random.bernoulli(key, 0.002)


AWKWARD = {
    "a dead zone": (scalar(lambda x, r, task: jnp.where(abs(r - x) > 1.2, r - x, 0.0), start=lambda key: 3.0), {}),
    "a sign": (scalar(lambda x, r, task: jnp.sign(r + 0.5 - x)), {"mdp": two_states(0.5, (1.0, 1.0))}),
    "a periodic chain": (scalar(lambda x, r, task: jnp.tanh(r - x)), {"mdp": two_states(0.0), "judge": "last"}),
    "a slow chain": (scalar(lambda x, r, task: jnp.tanh(r - x)), {"mdp": two_states(0.999)}),
    "every other step": (scalar(lambda x, r, task: (r - x) * (task.step % 2), start=lambda key: 1.0), {}),
    "a skewed start": (scalar(lambda x, r, task: r - x, start=lambda key: jax.random.exponential(key) ** 2), {}),
    "a rare start": (scalar(lambda x, r, task: r - x, start=rare), {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AWKWARD)
def test_a_prediction_is_right_or_absent(name):
    rule, settings = AWKWARD[name]
    settings = {"mdp": two_states(0.5), "horizons": 2000} | settings
    variable, found = "final_e" if "judge" in settings else "e", predict(rule, **settings)
    assert found.attrs.get("prediction") != "exact"
    if f"predicted_{variable}" not in found:
        assert "No prediction" in found.attrs["notes"]
        return
    runs = run(rule, seeds=8000, records=64, **settings)[variable]
    assert found[f"predicted_{variable}"].item() == pytest.approx(
        runs.mean().item(), abs=0.1 * runs.mean().item() + 3 * runs.std().item() / 8000**0.5
    )


@pytest.mark.slow
def test_a_far_horizon_rests_on_the_second_half_too(monkeypatch):
    """At the horizon that is sampled the start is nearly all of the error, and far out the noise is."""
    rule = scalar(lambda x, reward, task: reward - x - 1e-9 * x**3, start=lambda key: 30.0)
    settings = {"mdp": two_states(0.5), "alpha": 0.002, "alpha_power": 0, "horizons": [1e4, 1e12]}
    assert predict(rule, **settings)["predicted_e"][1] == pytest.approx(0.001, rel=0.01)
    offsets = small_steps.offsets
    monkeypatch.setattr(small_steps, "offsets", lambda *arguments: 1.5 * offsets(*arguments))
    found = predict(rule, **settings)
    assert found["predicted_e"].notnull().values.tolist() == [True, False] and "do not confirm" in found.attrs["notes"]


@pytest.mark.slow
def test_an_update_that_may_change_past_the_check_is_not_predicted():
    rule = scalar(lambda x, r, task: (r - x) * jnp.where(task.step > 1e7, task.step % 2, 1), start=lambda key: 1.0)
    found = predict(rule, mdp=two_states(0.5), horizons=[1e4, 1e9])
    assert found["predicted_e"].notnull().values.tolist() == [True, False] and "may change" in found.attrs["notes"]


@pytest.mark.slow
def test_the_noise_is_what_sampling_adds_to_the_mean_path(monkeypatch):
    settings = {"mdp": two_states(0.6), "horizons": 1e4}
    line = scalar(lambda x, reward, task: reward - x, start=lambda key: 1.0)
    bent = replace(line, errors=None, residuals=lambda task, params: {"e": params["x"][None] ** 2 + 0.3})
    exact = predict(bent, **settings)
    monkeypatch.setattr(moments, "MAX_MOMENTS", 0)
    rough, path = predict(bent, **settings), run(bent, sampling="mean", seeds=1, records=1e4, **settings)["e"].item()
    assert (exact.attrs["prediction"], rough.attrs["prediction"]) == ("exact", "small-step")
    assert (exact["predicted_e"] - exact["predicted_e_noise"]).item() == pytest.approx(path, rel=1e-9)
    assert rough["predicted_e_noise"].item() == pytest.approx(exact["predicted_e_noise"].item(), rel=0.1)


@pytest.mark.slow
def test_a_mean_path_that_oscillates_is_followed_far():
    found = predict("tdc", horizons=[1e10, 1e12])["predicted_mspbe"]
    assert (found[0] / found[1]).item() == pytest.approx(10, rel=0.01)


@pytest.mark.slow
def test_a_run_long_enough_to_reach_a_second_well_is_not_predicted():
    rule = scalar(lambda x, reward, task: x - x**3 + 2 * reward, lambda x: (x - 1) ** 2, start=lambda key: 1.0)
    found = predict(rule, mdp=two_states(0.5), alpha=[1e-4, 0.0083], alpha_power=0, judge="average", horizons=1e12)
    assert found["predicted_e"].notnull().values.ravel().tolist() == [True, False] and "settle" in found.attrs["notes"]


@pytest.mark.slow
def test_an_error_in_the_tail_of_the_noise_is_not_predicted():
    rule = scalar(lambda x, reward, task: reward - x, lambda x: jnp.maximum(abs(x) - 0.05, 0))
    found = predict(rule, mdp=two_states(0.5), horizons=[1e4, 1e6, 3e6])
    assert found["predicted_e"].notnull().values.tolist() == [True, False, False]
