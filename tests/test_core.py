"""`bind`: a user's own loop over the pure core gives what `run` gives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT

from ac_gq_jax import InputError, Rule, Setting, algorithms, bind, get_rule, run
from ac_gq_jax.mdp.sampling.alias import split_word

T = 270  # past the first block of random numbers
SMALL = {"mdp": "garnet:4,2,3", "horizons": T}
NEURAL = {"widths": 6, "depth": 1, "beta": 2, "radius": 1}
RULES = {name: NEURAL if name in ("ac", "neural-td", "nac") else {} for name in algorithms.built_in()}
RULES |= {"nac": NEURAL | {"inner_steps": 2}, "sarsa": {"features": "gaussian:2"}}


def last_state(sim, key, **numbers):
    return jax.lax.scan(lambda state, _: (sim.step(state), None), sim.init(key, **numbers), length=sim.horizon)[0]


def last_errors(sim, seeds=2, **numbers):
    return jax.jit(jax.vmap(lambda key: sim.errors(last_state(sim, key, **numbers))))(sim.keys(seeds))


def assert_ends_as(errors, result, rtol=1e-8):
    assert errors
    for name, values in errors.items():
        np.testing.assert_allclose(values, result[f"final_{name}"].squeeze(), rtol=rtol, atol=1e-13, err_msg=name)


@pytest.mark.parametrize(
    "name", [name if name in ("gq", "ac") else pytest.param(name, marks=pytest.mark.slow) for name in RULES]
)
def test_a_scan_of_steps_equals_run(name, x64):
    settings = SMALL | RULES[name] | {"seed": 7}
    assert_ends_as(last_errors(bind(name, **settings)), run(name, **settings, seeds=2, dtype="float64"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gq", {"variant": "minibatch", "batch": 3, "radius": 1}),
        ("gq", {"variant": "nested", "batch": 2, "outer_batch": "inf", "inner_steps": 2}),
        ("tdc", {"variant": "vr", "batch": 7}),
        ("td", {"sampling": "mean", "alpha_decay": 0.7, "average": True}),
        ("td", {"mdp": "random-walk", "episodic": True, "features": "one-hot", "trace": 0.5}),
        ("q-learning", {"sampling": "synchronous"}),
        ("sarsa", {"sampling": "iid", "features": "gaussian:2"}),
        ("ac", NEURAL | {"sampling": "iid", "inner_steps": 2, "objective": "cost", "radius_power": 0.5}),
        ("ac", {"widths": "inf", "actor": "network", "beta": 2}),
        ("ac", NEURAL | {"variant": "minibatch", "batch": 2, "inner_steps": 2}),
    ],
    ids=str,
)
@pytest.mark.parametrize("wide", [True, False], ids=["float64", "float32"])
def test_every_kind_of_run_can_be_scanned(name, options, wide):
    settings = SMALL | options
    with jax.enable_x64(wide):
        errors = last_errors(bind(name, **settings))
    assert {one.dtype.itemsize for one in errors.values()} == {8 if wide else 4}
    assert_ends_as(errors, run(name, **settings, seeds=2, dtype="float64"), 1e-7 if wide else 2e-2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gq", "td"])
def test_one_simulation_follows_the_callers_precision(name):
    sim, result = bind(name, **SMALL), run(name, **SMALL, seeds=2, dtype="float64")
    for wide in (False, True, False):
        with jax.enable_x64(wide), jax.threefry_partitionable(wide):
            errors = last_errors(sim)
        assert {one.dtype.itemsize for one in errors.values()} == {8 if wide else 4}
        assert_ends_as(errors, result, 1e-8 if wide else 1e-2)


def test_a_word_is_split_alike_in_32_bits():
    words, counts = np.random.default_rng(0).integers(2**32, size=(2, 1000), dtype=np.uint32)
    words[0] = counts[0] = 2**32 - 1
    with jax.enable_x64(False):
        found = split_word(jnp.asarray(words), jnp.asarray(counts))
    np.testing.assert_array_equal(found, np.divmod(words.astype(np.uint64) * counts, 2**32))


@pytest.mark.slow
def test_widths_and_seeds_are_mapped_in_one_program(x64):
    settings = SMALL | NEURAL | {"depth": 2, "radius_power": 0.25}
    sim, widths = bind("ac", **settings), [2, 4, 6]

    def error(key, width):
        return sim.errors(last_state(sim, key, width=width))

    errors = jax.jit(jax.vmap(jax.vmap(error, (0, None)), (None, 0)))(sim.keys(2), jnp.array(widths))
    assert_ends_as(errors, run("ac", **settings | {"widths": widths}, seeds=2, dtype="float64"))


@pytest.mark.parametrize("options", [{}, {"variant": "minibatch", "batch": 2, "radius": 0.5}], ids=str)
def test_the_gradient_in_alpha_matches_finite_differences(options, x64):
    sim = bind("td", **SMALL, **options)
    error = jax.jit(lambda alpha: sim.errors(last_state(sim, sim.keys(1)[0], alpha=alpha))["distance_sq"])
    slope = (error(1 + 1e-6) - error(1 - 1e-6)) / 2e-6
    assert abs(slope) > 1e-6 and float(jax.grad(error)(1.0)) == pytest.approx(float(slope), rel=1e-5)


ON_NUMPY = Rule(
    prepare=lambda task: np.float64(np.exp(float(task.settings["shift"]))),
    start=lambda task, key: {"x": 0.0},
    update=lambda task, params, sample: {"x": task.settings["gain"] * (sample.reward + task.solved - params["x"])},
    errors=lambda task, params: {"error": (params["x"] - task.solved) ** 2},
    settings={"shift": 0.0, "gain": 1.0},
    defaults={"beta": lambda cell: 2 * cell["alpha"]},
    fast=("x",),
)


@pytest.mark.slow
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("rule", "numbers"),
    [
        ("gq", {"alpha": 0.5, "beta": 2.0, "radius": 1.5, "sigma": 3.0, "theta0": 0.25, "beta_power": 0.25}),
        ("td", {"trace": 0.7}),
        ("tdrc", {"ridge": 0.25}),
        (ON_NUMPY, {"shift": 0.5, "alpha": 0.25}),
        ("sarsa", {"sigma": 0.25}),
        ("ac", {"floor": 0.5, "width": 5, "beta": 2.0}),
    ],
    ids=["gq", "td", "tdrc", "numpy", "sarsa", "ac"],
)
def test_numbers_given_to_init_are_as_those_given_to_run(rule, numbers, traced, x64):
    """`prepare` reads some of them, and a default may follow from one."""
    sim = bind(rule, **SMALL, features="gaussian:2")
    errors = jax.jit(lambda given: last_errors(sim, **given))(numbers) if traced else last_errors(sim, **numbers)
    settings = {"widths" if name == "width" else name: value for name, value in numbers.items()}
    assert_ends_as(errors, run(rule, **SMALL, **settings, features="gaussian:2", seeds=2, dtype="float64"), 1e-6)


@pytest.mark.slow
def test_a_number_that_prepare_does_not_read_can_be_differentiated():
    sim = bind(ON_NUMPY, horizons=1, alpha=0.25)
    slope = jax.grad(lambda gain: last_state(sim, sim.keys(1)[0], gain=gain).params["x"])(1.0)
    assert slope == pytest.approx(last_state(sim, sim.keys(1)[0]).params["x"]) and slope > 0


@pytest.mark.slow
def test_steps_may_be_taken_eagerly_or_mapped_one_at_a_time(x64):
    sim = bind("td", **SMALL, average=True)
    states, step = jax.vmap(sim.init)(sim.keys(2)), jax.jit(jax.vmap(sim.step))
    one = sim.init(jax.random.key_data(sim.keys(1)[0]))
    for _ in range(T):
        states, one = step(states), sim.step(one)
    expected = run("td", **SMALL, average=True, seeds=2)["final_theta"].squeeze()
    np.testing.assert_allclose(jax.vmap(sim.output)(states)["theta"], expected, rtol=1e-9)
    np.testing.assert_allclose(sim.output(one)["theta"], expected[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("rule", "settings", "numbers", "words"),
    [
        ("td", {"alpha": [1, 2]}, {}, "one value of `alpha`"),
        ("td", {"horizons": [10, 20]}, {}, "one value of `horizons`"),
        ("td", {}, {"gamma": 0.5}, "Give 'gamma' to `bind`"),
        ("td", {}, {"alpha": -1}, "at least 0"),
        ("td", {}, {"alpha": np.ones(2)}, "jax.vmap"),
        ("td", {}, {"alpha": "0.5,1"}, "jax.vmap"),
        ("td", {"sampling": "iid"}, {"trace": 0.5}, 'only with sampling="markov"'),
        ("td", {"horizons": 1e10}, {}, "jax_enable_x64"),
        ("ac", {"widths": 4}, {"width": 5}, "at most 4"),
        ("ac", {"widths": "inf"}, {"width": 5}, "bound as infinite"),
        ("ac", {"critic": "linear"}, {"width": 5}, 'only with critic="network"'),
    ],
)
def test_what_a_simulation_cannot_do_is_refused(rule, settings, numbers, words):
    with pytest.raises(InputError, match=words):
        bind(rule, **settings).init(jax.random.key(0), **numbers)


def test_several_runs_at_once_need_vmap():
    sim = bind("td")
    with pytest.raises(InputError, match="one random key"):
        sim.init(sim.keys(2))
    with pytest.raises(InputError, match="state of one run"):
        sim.step(jax.vmap(sim.init)(sim.keys(2)))


@pytest.mark.slow
@pytest.mark.parametrize("sampling", ["markov", "mean"])
@pytest.mark.parametrize("name", RULES)
def test_a_replaced_update_takes_effect(name, sampling):
    """Twice the direction is twice the step size."""
    rule = get_rule(name)

    def doubled(task, params, sample):
        found = rule.update(task, params, sample)
        return {key: one if key in rule.memory else jax.tree.map(lambda x: 2 * x, one) for key, one in found.items()}

    settings = SMALL | RULES[name] | {"horizons": 40, "seeds": 2, "dtype": "float64", "sampling": sampling}
    steps = {"beta": 0.5} if name == "neural-td" else {"alpha": 0.25, "beta": 0.5}
    changed = run(replace(rule, update=doubled), **settings | steps)
    same, other = (run(name, **settings | {key: by * size for key, size in steps.items()}) for by in (2, 1))
    for error in (key for key in same if f"{key}_curve" in same):
        np.testing.assert_allclose(changed[error], same[error], rtol=1e-7, err_msg=error)
    assert any(not np.allclose(changed[key], other[key], rtol=1e-4) for key in same if f"{key}_curve" in same)


@pytest.mark.slow
def test_a_rule_that_is_only_fetched_is_the_built_in_one():
    assert run(get_rule("td"), horizons=1, seeds=1).attrs["algorithm"] == "td"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"radius": 0.2, "batch": 7, "sigma": 2}, {"radius": "inf", "batch": 1}], ids=str)
def test_the_example_of_greedy_gq_equals_the_built_in(options):
    settings = {"horizons": 100, "seeds": 2} | options
    own, built_in = run(f"{ROOT}/examples/greedy_gq.py:GQ", **settings), run("gq", variant="minibatch", **settings)
    assert (built_in["projected_share"] > 0).all() == (options["radius"] != "inf")
    for name in ("grad_norm_sq_curve", "tracking_error_curve", "final_theta", "final_omega", "projected_share"):
        np.testing.assert_allclose(own[name], built_in[name], rtol=1e-9, err_msg=name)


CONSTANT = Rule(
    start=lambda task, key: {"x": 0.0},
    update=lambda task, params, sample: {"x": 1.0},
    errors=lambda task, params: {"x": params["x"]},
    settings={"c": 0.5},
    defaults={"horizons": 4, "alpha_power": 0},
)


def solving(prepare):
    return bind(replace(CONSTANT, prepare=prepare, errors=lambda task, params: {"x": task.solved.sum()}))


def test_a_callback_has_no_derivative_and_says_so(x64):
    sim = solving(lambda task: np.exp(task.settings["c"]))
    with pytest.raises(InputError, match="prepare calls back to Python"):
        jax.grad(lambda c: sim.errors(sim.init(jax.random.key(0), c=c))["x"])(0.7)

    def update(task, params, sample):
        return {"x": 1 - jax.pure_callback(lambda x: x, params["x"], params["x"])}

    sim = bind(replace(CONSTANT, update=update))
    with pytest.raises(InputError, match="update calls back to Python"):
        jax.grad(lambda alpha: last_errors(sim, 1, alpha=alpha)["x"][0])(0.5)


def in_place(task):
    alias = values = task.mdp.start.copy()
    alias *= task.settings["c"]
    return values


def forgiving(task):
    try:
        return np.linalg.inv(np.eye(1) / task.settings["c"])
    except TypeError:
        return np.zeros((1, 1))


@pytest.mark.parametrize("prepare", [in_place, forgiving])
def test_numpy_code_keeps_its_meaning_when_its_number_is_traced(prepare):
    sim = solving(prepare)
    assert jax.jit(lambda c: sim.errors(sim.init(jax.random.key(0), c=c))["x"])(0.75) == pytest.approx(0.75)


def test_a_global_that_changes_after_bind_reaches_no_other_rule():
    gain = [3.0]
    stale = bind(replace(CONSTANT, update=lambda task, params, sample: {"x": gain[0]}))
    gain[0] = 5.0
    last_errors(stale)
    assert (last_errors(bind(replace(CONSTANT, update=lambda task, params, sample: {"x": 3.0})))["x"] == 12).all()


@pytest.mark.slow
def test_traced_powers_and_decays_are_right_or_nan():
    sim = bind(replace(CONSTANT, defaults={"horizons": 4}))

    def ends(name, values):
        return jax.vmap(lambda value: last_state(sim, jax.random.key(0), **{name: value}).params["x"])(values)

    np.testing.assert_allclose(ends("alpha_power", jnp.array([0, 1, 2, 3])), [4, 1, 0.25, np.nan])
    np.testing.assert_allclose(ends("alpha_decay", jnp.array([0, 1.0, -1])), [2, 25 / 12, np.nan], rtol=1e-6)


def test_a_number_that_a_static_setting_follows_goes_to_bind():
    sim = bind(replace(CONSTANT, settings={"c": 1.0, "d": Setting(lambda cell: 2 * cell["c"], fixed=True)}))
    assert sim.init(jax.random.key(0), c=1, alpha=2).numbers["alpha"] == 2
    with pytest.raises(InputError, match="'d' follows from c"):
        sim.init(jax.random.key(0), c=3)
