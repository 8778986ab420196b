"""Optax optimisers and schedules, against plain loops."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from support import assert_close, recorded, untidy

from ac_gq_jax import InputError, Rule, Setting, algorithms, bind, fit_rates, get_rule, predict, run, worst
from ac_gq_jax.report.settings_used import settings_used

MDP, T, ALPHA, BETA = untidy(0), 12, 0.2, 0.05
STEPS = {"alpha": ALPHA, "beta": BETA, "alpha_power": 0, "beta_power": 0}
FIRST = {"slow": np.array([1.0, -2.0]), "quick": np.array([0.5, 0.0])}


def direction(params, reward):
    return {"slow": reward + params["quick"] - params["slow"], "quick": jnp.sin(reward * params["slow"])}


TWO = Rule(
    start=lambda task, key: FIRST,
    update=lambda task, params, sample: direction(params, sample.reward),
    residuals=lambda task, params: {"size": params["slow"]},
    fast="quick",
    rate=-0.5,
)


class Loop:
    """Optax, as its own manual uses it."""

    def __init__(self, slow, quick):
        self.params, self.optimizers = dict(FIRST), {"slow": slow, "quick": quick}
        self.states = {name: one.init({name: jnp.asarray(FIRST[name])}) for name, one in self.optimizers.items()}

    def step(self, rewards, names=("slow", "quick")):
        along = jax.tree.map(lambda *each: sum(each) / len(rewards), *(direction(self.params, r) for r in rewards))
        for name in names:
            weights = {name: self.params[name]}
            changes, self.states[name] = self.optimizers[name].update({name: -along[name]}, self.states[name], weights)
            self.params |= optax.apply_updates(weights, changes)


def finals(rule=TWO, **settings):
    result = run(rule, mdp=MDP, horizons=T, seeds=1, **settings)
    return {name: result[f"final_{name}"].values.ravel() for name in FIRST}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "make"),
    [
        *((name, getattr(optax, name)) for name in ("adam", "adagrad", "rmsprop")),
        (None, lambda step: optax.adamw(step, weight_decay=0.3)),
        (None, lambda step: optax.chain(optax.sgd(step, momentum=0.9), optax.clip(0.1))),
        (None, lambda step: optax.noisy_sgd(step, key=3)),
        (None, lambda step: optax.MultiSteps(optax.adam(step), 3)),
        (None, lambda step: optax.inject_hyperparams(optax.lion)(step)),
    ],
    ids=["adam", "adagrad", "rmsprop", "decay", "clipped", "noisy", "accumulated", "injected"],
)
def test_an_optimiser_steps_as_in_a_plain_loop(given, make, x64):
    loop = Loop(make(ALPHA), optax.sgd(BETA))
    for reward in recorded(T, mdp=MDP).reward:
        loop.step([reward])
    assert_close(finals(optimizer=given or make, **STEPS), loop.params, 1e-6)


def test_a_schedule_and_a_decay_set_an_optimisers_step(x64):
    schedule = optax.cosine_decay_schedule(ALPHA, T)
    loop = Loop(optax.adam(schedule), optax.rmsprop(lambda count: BETA / (count + 1.0) ** 0.6))
    for reward in recorded(T, mdp=MDP).reward:
        loop.step([reward])
    found = finals(alpha=schedule, beta=BETA, beta_decay=0.6, optimizer="adam", fast_optimizer="rmsprop")
    assert_close(found, loop.params, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["minibatch", "nested"])
def test_an_optimiser_steps_once_a_batch(variant, x64):
    loop, rewards = Loop(optax.adam(ALPHA), optax.adam(BETA)), iter(recorded(8 * T, mdp=MDP).reward)
    batches = {"minibatch": [(3, ("slow", "quick"))], "nested": [(3, ["quick"]), (3, ["quick"]), (2, ["slow"])]}
    for size, names in batches[variant] * T:
        loop.step([next(rewards) for _ in range(size)], names)
    sizes = {"batch": 3} | ({"inner_steps": 2, "outer_batch": 2} if variant == "nested" else {})
    assert_close(finals(optimizer="adam", fast_optimizer="adam", variant=variant, **sizes, **STEPS), loop.params, 1e-9)


@pytest.mark.slow
def test_a_mean_run_gives_the_optimiser_the_mean_direction(x64):
    noisy = replace(TWO, update=lambda task, params, sample: optax.tree.scale(1 + sample.reward, direction(params, 1)))
    gain = 1 + np.einsum("sa,sat,sat", bind(noisy, mdp=MDP)._cell.model.law, MDP.transition, MDP.reward)
    loop = Loop(*(optax.chain(optax.scale(gain), optax.adagrad(step)) for step in (ALPHA, BETA)))
    for _ in range(T):
        loop.step([1])
    settings = {"optimizer": "adagrad", "fast_optimizer": "adagrad", "sampling": "mean"} | STEPS
    assert_close(finals(noisy, **settings), loop.params, 1e-9)
    exact = bind(noisy, mdp=MDP, horizons=T, **settings).expected("size")
    assert exact == pytest.approx(loop.params["slow"] @ loop.params["slow"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in algorithms.built_in()),
        ("gq", {"variant": "vr", "batch": 3}),
        ("ac", {"inner_steps": 3, "critic": "linear"}),
    ],
    ids=str,
)
def test_optax_sgd_is_the_plain_step_of_every_rule(name, settings):
    settings = {"horizons": 20, "seeds": 1, "dtype": "float64", "records": 2} | settings
    plain, given = run(name, **settings), run(name, optimizer=optax.sgd, fast_optimizer=optax.sgd, **settings)
    for variable in (one for one in plain if one.startswith("final_")):
        np.testing.assert_allclose(given[variable], plain[variable], 1e-7, 1e-9, err_msg=variable)


@pytest.mark.slow
def test_an_actors_optimiser_waits_for_the_inner_steps(x64):
    sim = bind("ac", depth=1, widths=4, inner_steps=5, optimizer="adam", fast_optimizer="adam")
    state = sim.step(sim.step(sim.init(sim.keys(1)[0])))
    assert [optax.tree.get(state.optimizers[step], "count") for step in ("alpha", "beta")] == [2, 10]


@pytest.mark.slow
def test_a_result_knows_its_optimiser_and_has_no_claim(tmp_path):
    settings, out = {"mdp": MDP, "horizons": [10, 30, 100, 300], "seeds": 8}, tmp_path / "r.nc"
    result = run(TWO, optimizer=lambda step: optax.sgd(step, momentum=0.5), out=out, **settings)
    assert [(rate.claimed, rate.verdict) for rate in fit_rates(result)] == [(None, None)]
    xr.testing.assert_identical(run(TWO, optimizer=lambda s: optax.sgd(s, momentum=0.5), out=out, **settings), result)
    with pytest.raises(InputError, match="has changed"):
        run(TWO, optimizer=lambda step: optax.sgd(step, momentum=0.6), out=out, **settings)
    with pytest.raises(InputError, match="Give it again"):
        run(TWO, config=out)
    assert "predicted_distance_sq" not in predict("td", optimizer="adam")


@pytest.mark.slow
def test_rules_beside_share_a_schedule_and_an_optimiser():
    settings = {"alpha": optax.linear_schedule(0.1, 0.01, 9), "optimizer": "adam", "horizons": 20, "seeds": 1}
    np.testing.assert_allclose(run("gtd2", beside="td", **settings)["td_mspbe"], run("td", **settings)["mspbe"])


def test_a_rule_keeps_its_own_setting_of_that_name_and_may_have_an_optimiser_by_default(x64):
    own = replace(TWO, settings={"optimizer": Setting("adam", choices=("adam", "other"))})
    assert not bind(own).init(jax.random.key(0)).optimizers
    assert set(bind(replace(TWO, defaults={"optimizer": optax.lion})).init(jax.random.key(0)).optimizers) == {"alpha"}


@pytest.mark.parametrize(
    ("rule", "settings", "cause"),
    [
        ("td", {"optimizer": optax.adam(0.1)}, "a function from a step size"),
        ("td", {"optimizer": "adamw"}, "must be sgd, adam"),
        ("td", {"optimizer": lambda step: step}, "must return an Optax transformation"),
        ("td", {"optimizer": optax.lbfgs}, "optimizer failed"),
        ("td", {"fast_optimizer": "adam"}, "Use `optimizer`"),
        ("neural-td", {"optimizer": "adam"}, "Use `fast_optimizer`"),
        ("td", {"optimizer": lambda s: optax.inject_hyperparams(optax.adam)(s), "alpha_decay": 1}, "first step size"),
        ("ac", {"fast_optimizer": "adam", "widths": "inf"}, "Infinite width"),
        (replace(TWO, defaults={"beta": lambda cell: 2 * cell["alpha"]}), {"alpha": jnp.cos}, "default of beta"),
        ("td", {"beside": "gq"}, "takes no beside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_wrong_is_refused(rule, settings, cause):
    with pytest.raises(InputError, match=cause):
        bind(rule, **settings)


def test_every_cell_and_every_step_is_checked(x64):
    def injected(step):
        return optax.inject_hyperparams(optax.sgd)(step)

    def whole_sum(step):
        return optax.GradientTransformation(lambda _: 0, lambda g, total, _: (g, total + optax.tree.norm(g)))

    for settings, cause in (
        ({"optimizer": injected, "alpha_decay": [0, 0.5]}, "first step size"),
        ({"optimizer": whole_sum}, "Start it as 0.0"),
        ({"alpha": lambda t: 1 - t / 50, "horizons": [10, 100]}, "at least 0"),
    ):
        with pytest.raises(InputError, match=cause):
            run(TWO, **settings)
    with pytest.raises(InputError, match="first step size"):
        bind(TWO, optimizer=injected).init(jax.random.key(0), alpha_decay=0.5)


@pytest.mark.slow
def test_a_stored_power_goes_with_its_step_and_an_unused_step_is_named(tmp_path):
    settings = {"horizons": 100, "seeds": 1}
    run(TWO, alpha=lambda t: 0.01, out=tmp_path / "scheduled.nc", **settings)
    plain = run(TWO, config=tmp_path / "scheduled.nc", alpha=1, out=tmp_path / "plain.nc")
    assert plain.attrs["step_sizes"].startswith("α = 1/√T")
    again = run(TWO, config=tmp_path / "plain.nc", alpha=lambda t: 0.01, optimizer=lambda step: optax.sgd(0.1))
    assert "plays no part" in again.attrs["notes"]


def test_a_bound_schedule_takes_no_other_step_and_worst_takes_neither():
    with pytest.raises(InputError, match="given to `bind`"):
        bind(TWO, alpha=lambda t: 0.1).init(jax.random.key(0), alpha=0.5)
    with pytest.raises(InputError, match="shrinks plain steps"):
        worst(get_rule("td"), optimizer="adam")


def test_a_caption_names_a_step_that_is_no_number():
    sweeps = [{"algorithm": "ac", "alpha": ["in memory"], "alpha_power": [0.0], "beta": None, "beta_power": [0.5]}]
    assert settings_used(sweeps) == "ac ran with α=a function of t; β=a function of the other settings."
