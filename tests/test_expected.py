"""Mean errors inside a bound and of a `Simulation`, against a plain recursion and against runs."""

import math
import runpy
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import ROOT

from ac_gq_jax import InputError, Rule, bind, falsify, get_rule, predict, run
from ac_gq_jax import mdp as mdps
from ac_gq_jax.search import counterexamples, expectations
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.program import quick_jit

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
MDP = mdps.make_mdp(
    RNG.dirichlet(np.ones(3), (3, 2)), RNG.random((3, 2)) * [[1], [5], [0]], features=RNG.uniform(-0.7, 0.7, (3, 2, 2))
)
GAMMA, T = 0.7, 12
PUBLISHED = {
    name: bound
    for file in ("published.py", "td_theorem.py")
    for name, bound in runpy.run_path(str(ROOT / "examples" / file)).items()
    if callable(bound) and (bound.__doc__ or "").startswith(("True", "False"))
}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(counterexamples, "EFFORT", Effort(climbers=32, draws=4, rounds=2, steps=15))


def inside(rule, error, **settings):
    """Return `x.expected` on `MDP`, and whether it sampled. Floats are traced, as they are in a search."""
    numbers = {name: one for name, one in settings.items() if isinstance(one, float)}

    def mean(arrays, gamma, numbers):
        return expectations.expected(replace(MDP, **arrays), gamma, rule, error, T, settings | numbers)

    arrays = {name: getattr(MDP, name) for name in ("transition", "reward", "features", "behaviour")}
    value, sampled = quick_jit(mean)(arrays, GAMMA, numbers)
    return float(value), bool(sampled)


def by_recursion(step, start):
    """Return E‖θ − θ*‖² of Markov TD(0) by time, and that of the running mean. z is (θ, Σθ, 1), by pair."""
    phi, target = MDP.features.reshape(6, 2), np.asarray(mdps.td_fixed_point(MDP, GAMMA))
    moves, reward = (MDP.transition[..., None] * MDP.behaviour).reshape(6, 6), MDP.reward[..., 0].ravel()
    moments = np.einsum("p,i,j->pij", (start[:, None] * MDP.behaviour).ravel(), *[np.eye(5)[4]] * 2)

    def error(rows):
        rows = rows - np.outer(target, np.eye(5)[4])
        return np.trace(rows @ moments.sum(0) @ rows.T)

    errors = []
    for t in range(T):
        errors.append(error(np.eye(5)[:2]))
        later = np.zeros_like(moments)
        for here, there in np.ndindex(6, 6):
            update = np.eye(5) + np.eye(5, k=-2) * [1, 1, 0, 0, 0]
            update[:2] += step(t) * np.outer(phi[here], [*(GAMMA * phi[there] - phi[here]), 0, 0, reward[here]])
            later[there] += moves[here, there] * update @ moments[here] @ update.T
        moments = later
    return {"last": error(np.eye(5)[:2]), "average": np.mean(errors), "polyak": error(np.eye(5)[2:4] / T)}


EXACT = {
    "constant": ({"alpha": 2.0}, lambda t: 2 / T**0.5, "last"),
    "time average": ({"alpha": 2.0, "judge": "average"}, lambda t: 2 / T**0.5, "average"),
    "decay": ({"alpha": 0.8, "alpha_decay": 0.6, "alpha_power": 0}, lambda t: 0.8 / (t + 1) ** 0.6, "last"),
    "schedule": ({"alpha": lambda t: 3 / (4 + t), "judge": "average"}, lambda t: 3 / (4 + t), "average"),
    "running mean": ({"average": True}, lambda t: T**-0.5, "polyak"),
    "running mean, decay": ({"average": True, "alpha_decay": 0.5}, lambda t: (t + 1) ** -0.5, "polyak"),
    "stationary": ({"start": "stationary"}, lambda t: T**-0.5, "last"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name == "running mean, decay" else pytest.mark.slow) for name in EXACT]
)
def test_an_affine_rule_has_its_exact_mean(name):
    settings, step, which = EXACT[name]
    start = np.asarray(mdps.stationary_law(MDP, MDP.behaviour)).sum(-1) if "start" in settings else MDP.start
    truth = pytest.approx(by_recursion(step, start)[which], rel=1e-9)
    assert inside("td", "distance_sq", **settings) == (truth, False)
    sim = bind("td", mdp=MDP, gamma=GAMMA, horizons=T, **settings)
    assert float(quick_jit(lambda: sim.expected("distance_sq", judge=settings.get("judge", "last")))()) == truth


@pytest.mark.slow
def test_an_error_may_be_a_function_and_a_weighted_mean_is_not_taken_for_a_plain_one():
    target, td = mdps.td_fixed_point(MDP, GAMMA), get_rule("td")
    found = inside("td", lambda out: jnp.sum((out["theta"] - target) ** 2), average=True)
    assert found == (pytest.approx(by_recursion(lambda t: T**-0.5, MDP.start)["polyak"], rel=1e-9), False)

    def weighted(task, params, sample):
        mean = params["mean"] + (params["theta"] - params["mean"]) * 2 / (task.step + 2)
        return td.update(task, params, sample) | {"mean": mean}

    rule, settings = replace(td, update=weighted), {"average": True, "sampling": "mean"}
    followed = run(rule, mdp=MDP, gamma=GAMMA, horizons=T, seeds=1, **settings)["final_distance_sq"].item()
    assert inside(rule, "distance_sq", **settings) == (pytest.approx(followed, rel=1e-9), False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "error", "settings"),
    [
        ("td", "distance_sq", {"trace": 0.8, "start": "stationary"}),
        ("td", "distance_sq", {"radius": 0.7, "alpha": lambda t: 3 / (4 + t), "judge": "average"}),
        ("tdc", "mspbe", {"variant": "minibatch", "batch": 3, "judge": "average"}),
        ("q-learning", "sup_error", {"features": "one-hot", "sampling": "synchronous"}),
        ("sarsa", "distance_sq", {"sampling": "iid"}),
        ("gq", "grad_norm_sq", {"sampling": "mean"}),
    ],
    ids=["trace", "projection", "batch", "synchronous", "own policy", "mean"],
)
def test_any_other_rule_agrees_with_its_runs(rule, error, settings, monkeypatch):
    monkeypatch.setattr(expectations, "FEWEST_SEEDS", 2000)
    monkeypatch.setattr(expectations, "MOST_SEEDS", 2000)
    exact = settings.get("sampling") == "mean"
    result = run(rule, mdp=MDP, gamma=GAMMA, horizons=T, seeds=1 if exact else 2000, **settings)
    values = result[error if "judge" in settings else f"final_{error}"].values
    doubt = 4 * values.std() * (2 / values.size) ** 0.5 + 1e-9 * values.mean()
    assert inside(rule, error, **settings) == (pytest.approx(values.mean(), abs=doubt), not exact)


MEAN = Rule(
    start=lambda task, key: {"x": 1.0},
    update=lambda task, params, sample: {"x": 2 * sample.action - 1 - params["x"]},
    errors=lambda task, params: {"square": params["x"] ** 2, "size": abs(params["x"])},
    defaults={"sampling": "iid", "alpha_power": 0},
)


def mean_square(alpha, horizon):
    left = (1 - alpha) ** (2 * horizon)
    return left + (1 - left) * alpha / (2 - alpha)


@pytest.mark.parametrize("x64", [False, True])
def test_the_gradient_of_a_mean_error_is_that_of_its_formula(x64):
    sim = bind(MEAN, mdp=MDP, horizons=100)
    with jax.enable_x64(x64):
        found = jax.jit(jax.value_and_grad(lambda alpha: sim.expected("square", alpha=alpha)))(0.02)
    with jax.enable_x64(True):
        np.testing.assert_allclose(found, jax.value_and_grad(mean_square)(0.02, 100), rtol=1e-9 if x64 else 1e-3)
    assert jax.grad(lambda alpha: sim.expected("square", alpha=alpha))(0.0) == pytest.approx(-200, rel=1e-3)
    with pytest.raises(InputError, match="no exact answer here, since the error 'size' is no polynomial"):
        sim.expected("size")


def test_a_run_takes_a_schedule_as_the_step_itself(tmp_path):
    schedule, settings = optax.linear_schedule(0.5, 0.1, 4), {"mdp": MDP, "horizons": 6, "seeds": 1, "sampling": "mean"}
    result = run(replace(MEAN, rate=-0.5), alpha=schedule, out=tmp_path / "r.nc", **settings)
    assert result["final_size"].item() == pytest.approx(0.5 * 0.6 * 0.7 * 0.8 * 0.9 * 0.9, rel=1e-6)
    assert result.attrs["step_sizes"] == "α = the given function of t"
    for change, cause in (
        ({"alpha": lambda t: 0.3, "out": tmp_path / "r.nc"}, "holds a finished result"),
        ({"config": tmp_path / "r.nc"}, "Give it again"),
        ({"alpha": schedule, "alpha_power": 0.5}, "the step itself"),
        ({"beta": schedule}, "no fast weights"),
        ({"alpha": lambda t: 1 / t}, "from t = 0 on"),
        ({"alpha": lambda t: jnp.ones(3)[t]}, "given t as a float"),
        ({"alpha": lambda t: jnp.ones(3)[t.astype(int)]}, "step size uses"),
        ({"alpha": lambda t: jnp.ones(3)}, "one number"),
    ):
        with pytest.raises(InputError, match=cause):
            run(MEAN, **settings | change)


@pytest.mark.slow
def test_a_schedule_is_predicted_as_the_same_decay_is():
    settings = {"horizons": 10**5, "judge": "last", "sampling": "iid"}
    given = predict("td", alpha=lambda t: 0.05 * (t + 1) ** -0.3, **settings)
    built_in = predict("td", alpha=0.05, alpha_decay=0.3, **settings)
    name = "predicted_final_distance_sq"
    assert given[name].item() == pytest.approx(built_in[name].item(), rel=0.02)


@pytest.mark.slow
def test_a_rules_defaults_and_an_mdps_own_discount_are_heeded():
    drift = Rule(
        start=lambda task, key: {"x": 0.0},
        update=lambda task, params, sample: {"x": 1.0 * task.features.shape[-1]},
        errors=lambda task, params: {"x": params["x"]},
        defaults={"alpha": lambda cell: 1 - cell["gamma"], "alpha_power": 0, "features": "one-hot"},
    )
    assert inside(drift, "x")[0] == pytest.approx(6 * T * (1 - GAMMA))
    assert inside(drift, "x", mdp=replace(MDP, gamma=0.2))[0] == pytest.approx(6 * T * 0.8)


@pytest.mark.slow
def test_an_event_too_rare_to_be_seen_refutes_nothing():
    rare = Rule(
        start=lambda task, key: {"x": 0.0},
        update=lambda task, params, sample: {"x": 1.0 * (jax.random.uniform(task.key) < task.settings["p"])},
        errors=lambda task, params: {"x": params["x"]},
        settings={"p": 0.5},
    )

    def bound(x):
        chance = x.array("chance", (), 0, 1e-5)
        return chance / 2, x.expected(rare, "x", horizon=1, p=chance)

    assert falsify(bound, states=1).verdict == "undecided"


def test_a_stationary_start_is_refused_for_episodes():
    with pytest.raises(InputError, match="without terminal states"):
        mdps.load_mdp("random-walk", start="stationary")


@pytest.mark.slow
@pytest.mark.parametrize(("share", "verdict"), [(0.8, "refuted"), (1.25, "holds")])
def test_a_sampled_side_is_judged_on_fresh_seeds(share, verdict):
    """|x| never exceeds 1, so the clip changes nothing, but it is no polynomial."""
    clipped = replace(MEAN, errors=lambda task, params: {"clipped": jnp.minimum(params["x"] ** 2, 4)})

    def bound(x):
        alpha = x.array("alpha", (), 0.1, 0.9)
        return x.expected(clipped, "clipped", horizon=20, mdp=MDP, alpha=alpha), share * mean_square(alpha, 20)

    found = falsify(bound, states=1)
    assert (found.verdict, found.proof) == (verdict, "statistical" if verdict == "refuted" else None)
    assert found.ratio == pytest.approx(1 / share, rel=0.1)


@pytest.mark.parametrize(
    ("bound", "cause"),
    [
        (lambda x: (x.expected("td", "mspbe", horizon=x.array("T", (), 1, 9)), 1), "cannot depend on x"),
        (lambda x: (mdps.make_mdp(x.transition, x.reward).reward.sum(), 1), "`make_mdp` takes only arrays"),
        (lambda x: (mdps.optimal_values(x.mdp, 0.9).sum(), 1), "`optimal_values` takes only arrays"),
        (lambda x: (x.expected(MEAN, "size", horizon=10**8), 1), "a search takes at most"),
        pytest.param(lambda x: (x.expected("ac", "delta_v", horizon=5), 1), "own sampler", marks=pytest.mark.slow),
    ],
)
def test_a_limit_of_ours_is_not_called_a_mistake(bound, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        falsify(bound)
    assert "mistake" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_statements_get_their_known_answers(name):
    found = falsify(PUBLISHED[name], states=2)
    assert found.verdict == ("holds" if PUBLISHED[name].__doc__.startswith("True") else "refuted")
    if name == "td_averaged":
        assert 0.3 < found.terms["start"] < 0.5 and 0.03 < found.terms["noise"] < 0.15


@pytest.mark.slow
def test_a_mean_that_rare_actions_carry_refutes_nothing():
    def weighted(task, params, sample):
        pair = sample.state, sample.action
        return {"x": task.mdp.target[pair] / task.mdp.behaviour[pair] * sample.reward}

    rule = Rule(start=lambda task, key: {"x": 0.0}, update=weighted, errors=lambda task, params: params)

    def bound(x, factor=1):
        mean = x.expected(rule, "x", horizon=1, target=x.policy("pi"), radius=1e12)
        return factor * x.policy("pi")[0] @ x.reward[0], mean, x.mdp.behaviour.min() > 0

    assert falsify(bound, states=1).verdict != "refuted"
    found = falsify(lambda x: bound(x, 2), states=1)
    assert found.proof == "statistical"
    assert found.right == pytest.approx(found.witness["pi"][0] @ found.witness["reward"][0], rel=0.2)


@pytest.mark.parametrize(
    ("step", "cause"),
    [(lambda x: x.array("steps", 2, 0, 1), "must be one number"), (lambda x: lambda t: 1 / t, "from t = 0 on")],
)
def test_a_step_that_cannot_be_meant_is_refused(step, cause):
    with pytest.raises(InputError, match=cause):
        falsify(lambda x: (x.expected("td", "mspbe", horizon=2, alpha=step(x)), 1.0))


@pytest.mark.slow
def test_pythons_rounding_of_a_horizon_refutes_nothing():
    def bound(x, most):
        return math.ceil(1 / (1 - x.gamma)) * x.reward.max(), most

    assert [falsify(partial(bound, most=most), states=1).verdict for most in (10, 9)] == ["undecided", "refuted"]


@pytest.mark.slow
def test_an_optimiser_inside_a_bound_takes_the_steps_of_a_run():
    settings = {"optimizer": "adam", "alpha": lambda t: 0.3 / (t + 1), "sampling": "mean"}
    ran = run("td", mdp=MDP, gamma=GAMMA, horizons=T, seeds=1, **settings)
    assert inside("td", "mspbe", **settings)[0] == pytest.approx(ran["final_mspbe"].item())
