"""The fields of `Rule` beyond its update, on rules that are no built-in's."""

import ast
import json
from dataclasses import dataclass, fields, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT

from ac_gq_jax import (
    GENERAL_SETTINGS,
    Caveat,
    Diagnostic,
    Every,
    InputError,
    Rule,
    Sample,
    Sampler,
    Setting,
    bind,
    fit_rates,
    get_rule,
    predict,
    run,
)
from ac_gq_jax.mdp import load_mdp, stationary_law

pytestmark = pytest.mark.usefixtures("x64")
CONSTANT = {"alpha": 0.5, "alpha_power": 0, "seeds": 2}
COUNT = Rule(
    start=lambda task, key: {"x": 0.0},
    update=lambda task, params, sample: {"x": 1.0},
    errors=lambda task, params: {"size": params["x"]},
)
NOISE = replace(COUNT, update=lambda task, params, sample: {"x": jax.random.normal(task.key)})
REWARD = replace(COUNT, update=lambda task, params, sample: {"x": sample.reward - params["x"]})


def path(sim, key=None, length=None):
    def step(state, _):
        return (later := sim.step(state)), later.params

    return jax.lax.scan(step, sim.init(sim.keys(1)[0] if key is None else key), length=length or sim.horizon)[1]


def test_only_three_fields_are_private_and_one_module_reads_them():
    private = {field.name for field in fields(Rule) if field.name.startswith("_")}
    readers = {
        str(file.relative_to(ROOT / "ac_gq_jax"))
        for file in ROOT.glob("ac_gq_jax/**/*.py")
        if any(getattr(node, "attr", None) in private for node in ast.walk(ast.parse(file.read_bytes())))
    }
    assert len(private) <= 3 and readers == {"sweep/shortcuts.py"}


@pytest.mark.slow
def test_each_step_and_seed_has_a_fresh_key_whatever_the_batch():
    sim = bind(NOISE, alpha=1, alpha_power=0, horizons=600)
    paths = jax.vmap(lambda key: path(sim, key)["x"])(sim.keys(60))
    draws = np.diff(paths, prepend=0)
    assert len(np.unique(draws.round(11))) == draws.size and draws.std() == pytest.approx(1, abs=0.02)
    for seeds in (1, 60):
        result = run(NOISE, alpha=1, alpha_power=0, horizons=600, seeds=seeds)
        np.testing.assert_allclose(result["final_x"][0], paths[:seeds, -1], rtol=1e-9)


def test_no_exact_mean_is_claimed_of_an_update_that_draws():
    with pytest.raises(InputError, match="draws from task.key"):
        run(NOISE, sampling="mean")
    assert "task.key" in predict(NOISE, horizons=10).attrs["notes"]


def test_a_task_that_is_passed_whole_into_a_branch_draws_nothing():
    def update(task, params, sample):
        return {"x": jax.lax.cond(params["x"] < 9, lambda task: task.gamma, lambda task: 0.0, task)}

    result = run(replace(COUNT, update=update), sampling="mean", gamma=0.5, horizons=4, **CONSTANT)
    assert (result["final_x"] == pytest.approx(1)).all()


def test_a_projection_that_needs_no_radius_acts_and_is_not_predicted():
    capped = replace(COUNT, project=lambda task, params, radius: {"x": jnp.clip(params["x"], 0.25, 2)})
    result = run(capped, horizons=10, predict=True, **CONSTANT)
    np.testing.assert_allclose(result["size_curve"][0, 0], np.minimum(0.25 + 0.5 * np.arange(10), 2))
    assert "predicted_size" not in result and "own projection" in result.attrs["notes"]


def test_an_own_projection_counts_the_updates_on_its_sphere():
    def around_one(task, params, radius):
        offset = params["x"] - 1.1
        return {"x": 1.1 + offset * jnp.minimum(1, radius / abs(offset))}

    result = run(replace(COUNT, project=around_one), horizons=10, radius=[2.2, 100], **CONSTANT)
    np.testing.assert_allclose(result["projected_share"].mean(["seed", "horizon"]), [0.4, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gq", "ac"])
def test_a_built_ins_projection_and_start_can_be_replaced(name):
    rule, settings = get_rule(name), {"horizons": 20, "seeds": 1} | ({"widths": 4} if name == "ac" else {})
    pinned = replace(rule, project=lambda task, params, radius: params | {"theta": 0 * params["theta"] + 2})
    assert (run(pinned, **settings)["final_theta"] == 2).all()
    shifted = replace(
        rule, start=lambda task, key: (params := rule.start(task, key)) | {"theta": 0 * params["theta"] + 3}
    )
    assert (run(shifted, **settings, alpha=0)["final_theta"] == 3).all()


@pytest.mark.slow
def test_actor_critic_follows_a_policy_that_it_is_given():
    first_only = replace(get_rule("ac"), policy=lambda task, params, state: jnp.array([1.0, 0, 0]))
    theta = run(first_only, critic="linear", horizons=30, seeds=1)["final_theta"].values.squeeze()
    assert theta.any() and np.allclose(theta[:, 1], theta[:, 2])


def test_a_closed_form_mean_is_used_checked_and_dropped_with_its_update():
    def mean(task, params):
        return {"x": (task.law[..., None] * task.mdp.transition * task.mdp.reward).sum() - params["x"]}

    closed, settings = replace(REWARD, mean=mean), CONSTANT | {"sampling": "mean", "horizons": 5}
    np.testing.assert_allclose(run(closed, **settings)["final_x"], run(REWARD, **settings)["final_x"])
    assert replace(closed, rate=-1).mean and not replace(closed, update=COUNT.update).mean
    with pytest.raises(InputError, match="not the mean of its update, for 'x'"):
        run(replace(REWARD, mean=lambda task, params: {"x": mean(task, params)["x"] - params["x"]}), **settings)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coin(Sampler):
    """Pays one of two prizes, and counts its draws."""

    prizes: jax.Array

    def first(self, task, params, key, noise):
        return jnp.int32(0)

    def draw(self, task, params, position, noise):
        return Sample(position, position, jax.random.choice(noise, self.prizes), position, position), position + 1


def with_coin(*prizes):
    return replace(REWARD, sampler=lambda task, sampling, policy: Coin(np.array(prizes)))


@pytest.mark.slow
def test_a_rule_may_draw_its_own_samples(tmp_path):
    settings = {"alpha": 1, "alpha_power": 0, "horizons": 300}
    drawn = path(bind(with_coin(3.0, 5.0), **settings))["x"]
    assert set(drawn.tolist()) == {3, 5} and drawn.mean() == pytest.approx(4, abs=0.25)
    result = run(with_coin(3.0, 5.0), **settings, seeds=50, records=300, out=tmp_path / "coin.nc")
    np.testing.assert_array_equal(result["size_curve"][0, 0, 1:], drawn[:-1])
    with pytest.raises(InputError, match="the rule has changed"):
        run(with_coin(3.0, 6.0), **settings, seeds=50, records=300, out=tmp_path / "coin.nc")


@pytest.mark.slow
def test_a_sampler_is_never_left_with_the_tables_of_another_number():
    rule = replace(
        REWARD,
        prepare=lambda task: np.array([task.settings["prize"]]),
        sampler=lambda task, sampling, policy: Coin(task.solved),
        settings={"prize": 1.0},
    )
    assert run(rule, prize=[2, 4], horizons=1, **CONSTANT)["final_x"].values[:, 0, 0].tolist() == [1, 2]
    with pytest.raises(InputError, match="give prize to `bind`"):
        bind(rule).init(jax.random.key(0), prize=2)


def test_a_clock_counts_several_calls_as_one_update():
    double_loop = replace(
        COUNT,
        update=lambda task, params, sample: {"x": task.tick.completes * (task.tick.number + 100 * task.step)},
        clock=Every("inner"),
        settings={"inner": Setting(3, static=True)},
    )
    result = run(double_loop, horizons=2, **CONSTANT)
    assert (result["final_x"] == 0.5 * (2 + 105)).all() and result["samples"].values.tolist() == [[0, 3]]
    assert path(bind(double_loop, horizons=2, **CONSTANT))["x"].tolist() == [1, 53.5]


@pytest.mark.slow
def test_diagnostics_are_stored_by_their_dimensions_and_reductions():
    def both(task, params):
        return params["x"] * jnp.array([1, -1])

    diagnostics = {
        "mean": Diagnostic(lambda task, params: params["x"]),
        "rms": Diagnostic(lambda task, params: params["x"], reduce="rms"),
        "top": Diagnostic(both, dims=("sign",), reduce="max"),
        "pair": Diagnostic(both, dims=("sign",)),
        "end": Diagnostic(both, reduce="last"),
        "own": Diagnostic(both, reduce=lambda one: one.values[-1, 0] + one.weights.sum() + one.radius),
        "final_x": None,
    }
    result = run(replace(COUNT, diagnostics=diagnostics), horizons=4, radius=10, **CONSTANT).isel(horizon=0, seed=0)
    expected = {"mean": 0.75, "rms": (3.5 / 4) ** 0.5, "top": [2, 0], "end": [2, -2], "own": 13}
    for name, value in expected.items():
        np.testing.assert_allclose(result[name], value, err_msg=name)
    assert result["pair_curve"].dims == ("record", "sign") and result["top"].dims == ("sign",)
    assert "final_x" not in result and [rate.quantity for rate in fit_rates(run(COUNT, horizons=4))] == ["size"]


@pytest.mark.slow
def test_twins_a_review_axes_and_caveats_serve_any_rule():
    def review(result, tasks):
        gap = abs(result["size"] - result["half_size"]) / result["horizon"]
        return result.assign(gap=gap, excused=result["gain"] > 1), [
            f"{tasks.size} cells of {tasks.values.flat[0].settings['alpha']}"
        ]

    rule = replace(
        REWARD,
        update=lambda task, params, sample: {"x": task.settings["gain"] * sample.reward},
        settings={"gain": 1.0},
        twins=lambda settings: {"half_": {"gain": settings["gain"] / 2}},
        review=review,
        axes={"gain": {"gap": (1.0, 0.0)}},
        caveats=(Caveat("excused", ("size",), "the gain is large"),),
        rate=-1,
    )
    result = run(rule, gain=[1, 4, 16, 64], horizons=[30, 100, 300, 1000], **CONSTANT | {"seeds": 16})
    np.testing.assert_allclose(result["half_size"], result["size"] / 2)
    assert "16 cells of 0.5" in json.loads(result.attrs["notes"])
    rates = fit_rates(result)
    assert {rate.verdict for rate in rates if rate.quantity == "gap"} == {"tight"}
    assert [rate.reason == "the gain is large" for rate in rates if rate.along == "horizon"] == [False, *[True] * 3]


def test_a_review_that_fails_loses_no_run():
    result = run(replace(COUNT, review=lambda result, tasks: result["nothing"]), horizons=2, **CONSTANT)
    assert (result["final_x"] == 1).all() and "review failed" in result.attrs["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda by: {"project": lambda task, params, radius: {"x": jnp.minimum(params["x"], by)}},
        lambda by: {"diagnostics": {"top": Diagnostic(lambda task, params: by * params["x"])}},
        lambda by: {"diagnostics": {"top": Diagnostic(lambda task, params: params["x"], reduce=lambda one: by)}},
        lambda by: {"review": lambda result, tasks: (result.assign(more=by), [])},
        lambda by: {"twins": lambda settings: {"other_": {"alpha": by}}},
        lambda by: {"settings": {"k": Setting(by, fixed=True)}, "clock": Every("k")},
        lambda by: {"update": lambda task, params, sample: {"x": jax.random.normal(jax.random.fold_in(task.key, by))}},
    ],
    ids=["project", "measure", "reduce", "review", "twins", "clock", "key"],
)
def test_a_stored_result_is_not_reused_once_a_field_has_changed(change, tmp_path, caplog):
    settings = CONSTANT | {"horizons": 4, "out": tmp_path / "run.nc"}
    for _ in range(2):
        run(replace(COUNT, **change(1)), **settings)
    assert "already holds" in caplog.text
    with pytest.raises(InputError, match="the rule has changed"):
        run(replace(COUNT, **change(2)), **settings)


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({"project": lambda task, params, radius: (params, True)}, {}, "project must return a dict"),
        ({"project": lambda task, params, radius: {"x": radius * params["x"] / radius}}, {}, "NaN at an infinite"),
        (
            {"project": lambda task, params, radius: {"x": jnp.ones(2)[params["x"].astype(int)]}},
            {"alpha": 99},
            "project uses index",
        ),
        ({"sampler": lambda task, sampling, policy: 3}, {}, "subclass of Sampler"),
        ({"sampler": with_coin(1.0).sampler}, {"sampling": "mean"}, "no `law`"),
        ({"clock": Every("k"), "settings": {"k": 3}}, {}, "only static settings"),
        ({"clock": Every("k"), "settings": {"k": Setting(0, static=True)}}, {}, "whole number of ticks"),
        ({"diagnostics": {"d": lambda task, params: 0}}, {}, "must be a dict such as"),
        ({"diagnostics": {"d": Diagnostic(COUNT.errors, reduce="sum")}}, {}, "must reduce by"),
        ({"diagnostics": {"d": Diagnostic(lambda task, params: task.law, dims=("a",))}}, {}, "tuple of 2 names"),
        ({"diagnostics": {"size": Diagnostic(lambda task, params: 0.0)}}, {}, "two things called"),
        ({"twins": lambda settings: {"other_": {"gamma": 0.5}}}, {}, "twin names"),
        ({"twins": lambda settings: {"other_": {"sampling": "idd"}}}, {}, "twins, `sampling` must be one of"),
        ({"twins": lambda settings: {"other_": {"batch": 5}}}, {}, "twins, `batch` applies only"),
        ({"twins": lambda settings: {"other_": {"alpha": [1, 2]}}}, {}, "twins, alpha takes one value"),
        ({"twins": lambda settings: None}, {}, "twins must return"),
        ({"axes": {"width": {}}}, {}, "axes names"),
        ({"settings": {"episodic": 1.0}}, {}, "already in use"),
        ({"settings": {"latex": 1.0}}, {}, "already in use"),
        ({"settings": {"alpha_decay": None}}, {"alpha_decay": 1}, "Unknown setting"),
        (
            {"settings": {"sampling": replace(GENERAL_SETTINGS["sampling"], choices=("markov",))}},
            {"sampling": "iid"},
            "must be one of markov",
        ),
    ],
)
def test_a_mistake_in_a_field_is_named(change, settings, words):
    with pytest.raises(InputError, match=words):
        run(replace(COUNT, **change), horizons=3, seeds=1, **settings)


def test_a_rule_beside_shares_a_given_setting_however_it_is_described():
    def scaled(words):
        update = lambda task, params, sample: {"x": task.settings["gain"]}  # noqa: E731
        return replace(COUNT, update=update, settings={"gain": Setting(1.0, words)})

    result = run(scaled("one way"), beside=scaled("another"), gain=3, horizons=4, **CONSTANT)
    np.testing.assert_array_equal(result["rule_size"], result["size"])


# A trace, a running mean of the iterates, and the samples themselves.
TRACED = Rule(
    start=lambda task, key: dict.fromkeys(("x", "trace", "mean"), 0.0),
    update=lambda task, params, sample: {
        "x": (trace := 0.5 * params["trace"] + sample.reward) - params["x"],
        "trace": trace,
        "mean": params["mean"] + (params["x"] - params["mean"]) / (task.step + 1),
    },
    errors=COUNT.errors,
    memory=("trace", "mean"),
)


@pytest.mark.slow
def test_in_a_mini_batch_a_trace_follows_each_sample_and_an_average_each_update():
    rewards = path(bind(REWARD, alpha=1, alpha_power=0, horizons=15))["x"]
    x, trace, iterates = 0.0, 0.0, []
    for batch in np.reshape(rewards, (5, 3)):
        iterates.append(x)
        x += 0.5 * (np.mean([trace := 0.5 * trace + reward for reward in batch]) - x)
    result = run(TRACED, variant="minibatch", batch=3, horizons=5, **CONSTANT).isel(horizon=0, seed=0)
    np.testing.assert_allclose(
        [result[f"final_{name}"] for name in ("x", "trace", "mean")], [x, trace, np.mean(iterates)]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("td", {"trace": 0.5, "average": True}),
        ("q-learning", {"sampling": "synchronous", "schedule": "rescaled"}),
        ("sarsa", {"mdp": "garnet:4,2,3", "features": "gaussian:2"}),
        ("ac", {"widths": 4, "inner_steps": 2, "radius": 1, "beta": 2}),
        ("neural-td", {"widths": 4, "beta": 2}),
        ("nac", {"widths": 4, "inner_steps": 2, "beta": 2}),
    ],
)
def test_a_mini_batch_of_one_is_the_rule_itself(name, options):
    settings = {"horizons": 30, "seeds": 2, "dtype": "float64"} | options
    plain, batched = run(name, **settings), run(name, **settings, variant="minibatch", batch=[1, 4])
    np.testing.assert_allclose(batched["final_theta"].sel(batch=1), plain["final_theta"], rtol=1e-7, atol=1e-12)
    np.testing.assert_array_equal(batched["samples"].sel(batch=4), 4 * plain["samples"])
    for error in json.loads(plain.attrs["log_powers"]):
        np.testing.assert_allclose(batched[error].sel(batch=1), plain[error], rtol=1e-7)
        assert batched[f"claimed_{error}"].isnull().all()


def test_memory_that_no_variant_can_keep_is_refused():
    def running_mean(task, params, sample):
        return params | {"mean": params["mean"] + (sample.reward - params["mean"]) / (task.step + 1)}

    with pytest.raises(InputError, match="'mean' reads both the sample and the step"):
        run(replace(TRACED, update=running_mean), variant="minibatch")
    with pytest.raises(InputError, match="'trace' follows the samples"):
        run(TRACED, variant="vr")


@pytest.mark.slow
def test_a_rule_with_a_batch_of_its_own_keeps_it():
    own = replace(
        COUNT, update=lambda task, params, sample: {"x": sum(task.settings.values())}, settings={"batch": 1.0}
    )
    assert (run(own, batch=4, horizons=1, **CONSTANT)["final_x"] == 2).all()


@pytest.mark.parametrize("variant", ["minibatch", pytest.param("vr", marks=pytest.mark.slow)])
def test_a_projection_acts_once_a_step_in_a_batch_too(variant):
    proximal = replace(COUNT, project=lambda task, params, radius: {"x": params["x"] - 0.125})
    result = run(proximal, variant=variant, batch=5, horizons=10, **CONSTANT)
    np.testing.assert_allclose(result["final_x"], 10 * 0.5 - 11 * 0.125)


def counting(mean, extra=lambda params: params["of_x"]):
    return Rule(
        start=lambda task, key: dict.fromkeys(("x", "n", "mean", "of_x"), 0.0),
        update=lambda task, params, sample: {
            "x": 1.0,
            "n": params["n"] + 1,
            "mean": mean(params, sample),
            "of_x": extra(params),
        },
        errors=COUNT.errors,
        memory=("n", "mean", "of_x"),
    )


@pytest.mark.slow
def test_in_a_mini_batch_a_counter_keeps_pace_with_the_memory_that_reads_it():
    def of_rewards(params, sample):
        return params["mean"] + (sample.reward - params["mean"]) / (params["n"] + 1)

    def of_x(params):
        return params["of_x"] + (params["x"] - params["of_x"]) / (params["n"] + 1)

    settings = CONSTANT | {"variant": "minibatch", "batch": 5, "horizons": 4}
    rewards = path(bind(REWARD, alpha=1, alpha_power=0, horizons=20))["x"]
    result = run(counting(of_rewards), **settings).isel(horizon=0, seed=0)
    np.testing.assert_allclose([result["final_n"], result["final_mean"]], [20, rewards.mean()])
    result = run(counting(lambda params, sample: sample.reward, of_x), **settings).isel(horizon=0, seed=0)
    np.testing.assert_allclose([result["final_n"], result["final_of_x"]], [4, 0.75])
    with pytest.raises(InputError, match="'n' would have to count both"):
        run(counting(of_rewards, of_x), **settings)


def with_mean_reward(read):
    rule = get_rule("ac")
    return replace(
        rule,
        start=lambda task, key: rule.start(task, key) | {"rate": 0.0},
        update=lambda task, params, sample: rule.update(task, params, sample) | {"rate": read(sample)},
    )


@pytest.mark.slow
def test_the_exact_mean_of_a_changed_actor_critic_follows_what_each_entry_reads():
    settings = {"sampling": "mean", "critic": "linear", "horizons": 1, "alpha": 1, "beta": 0}
    sim = bind(with_mean_reward(lambda sample: sample.transition.reward), **settings)
    mdp = load_mdp("garnet:5,3,3", reward_range=(-1, 1))
    expected = np.sum(stationary_law(mdp, mdp.behaviour)[..., None] * mdp.transition * mdp.reward)
    assert path(sim)["rate"].item() == pytest.approx(expected)
    with pytest.raises(InputError, match="'rate' reads both the sample's pair and its transition"):
        bind(with_mean_reward(lambda sample: sample.transition.reward * sample.pair[0]), **settings)


@pytest.mark.slow
def test_a_setting_that_actor_critic_is_given_takes_effect():
    rule = get_rule("ac")
    rule = replace(rule, settings=rule.settings | {"alpha_decay": GENERAL_SETTINGS["alpha_decay"]})
    settings = {"alpha_decay": 0.6, "horizons": 30, "critic": "linear", "beta": 1}
    found = run(rule, **settings, alpha=[0, 1], seeds=1, dtype="float64")["final_theta"].sel(alpha=1).squeeze()
    np.testing.assert_allclose(found, path(bind(rule, **settings))["theta"][-1], rtol=1e-7)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cycle(Coin):
    """Its table holds the logarithms of the chances of each next position."""

    def draw(self, task, params, position, noise):
        later = jax.random.categorical(noise, self.prizes[position]).astype(jnp.int32)
        return Sample(position, position, 1.0 * later, later, position), later


@pytest.mark.slow
def test_a_samplers_table_may_hold_infinities():
    logs = np.where(np.roll(np.eye(3), 1, 1), 0, -np.inf)
    rule = replace(COUNT, update=lambda task, params, sample: {"x": sample.reward}, sampler=lambda *_: Cycle(logs))
    assert (run(rule, horizons=30, **CONSTANT | {"seeds": 96})["final_x"] == 15).all()


def test_a_renamed_twin_is_another_result(tmp_path):
    def paired(prefix):
        return replace(COUNT, twins=lambda settings: {prefix: {"alpha": 2}})

    run(paired("one_"), horizons=4, out=tmp_path / "run.nc", **CONSTANT)
    with pytest.raises(InputError, match="the rule has changed"):
        run(paired("other_"), horizons=4, out=tmp_path / "run.nc", **CONSTANT)
