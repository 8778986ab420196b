"""What JAX hides in a user's rule: indices out of range, calls back to Python, and loops."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ac_gq_jax import InputError, Rule, predict, run, worst
from ac_gq_jax.algorithms import get_rule
from ac_gq_jax.jax_tools.indexing import slips

TABLE = np.arange(5.0)
SMALL = {"horizons": 30, "seeds": 2}
DROP = {"mode": "drop"}


def summed_up_to(x, i):
    return jax.lax.while_loop(lambda c: c[0] <= i, lambda c: (c[0] + 1, c[1] + x[c[0]]), (0, 0.0))


SLIPS = {
    "read": lambda x, i: x[i],
    "from the end": lambda x, i: x[-i - 1],
    "constant": lambda x, i: jnp.asarray(TABLE)[i],
    "several": lambda x, i: jnp.outer(x, x)[jnp.array([0, i]), 1],
    "set": lambda x, i: x.at[i].set(1.0),
    "subtract": lambda x, i: jnp.outer(x, x).at[:, i].subtract(1.0),
    "take": lambda x, i: x.take(i),
    "along": lambda x, i: jnp.take_along_axis(x, i[None], 0),
    "window": lambda x, i: jax.lax.dynamic_slice(x, (i - 1,), (2,)),
    "scan": lambda x, i: jax.lax.map(lambda j: x[j], jnp.array([i, 0])),
    "while": summed_up_to,
    "cond": lambda x, i: jax.lax.cond(i > 0, lambda: x[i], lambda: x[0]),
    "vmap": lambda x, i: jax.vmap(lambda j: x[j])(jnp.array([0, i])),
    "grad": lambda x, i: jax.grad(jax.jit(lambda x: x[i]))(x),
    "checkpoint": jax.checkpoint(lambda x, i: x[i]),
}
MEANT = {
    "drop": lambda x, i: x.at[i].set(1.0, mode="drop"),
    "clip": lambda x, i: x.at[i].get(mode="clip"),
    "fill": lambda x, i: jnp.take(x, i, fill_value=0.0),
    "options": lambda x, i: x.at[i].add(1.0, **DROP),
    "partial": partial(jnp.take, mode="fill", fill_value=0.0),
    "guarded": lambda x, i: jax.lax.cond(i < 5, lambda: x[i], lambda: x[0]),
    "routines": lambda x, i: (jnp.bincount(i[None], length=3), jnp.nonzero(x, size=2), jnp.unique(x, size=2)),
}


def slip_at(function, index):
    return slips(lambda: function(jnp.asarray(TABLE) + 1, jnp.asarray(index))).first()


@pytest.mark.slow
@pytest.mark.parametrize("name", SLIPS)
def test_only_an_index_past_the_end_is_a_slip(name):
    assert slip_at(SLIPS[name], 4) is None
    which = "before the start of" if name == "from the end" else "index 5 on"
    assert f"{which} an axis of length 5" in slip_at(SLIPS[name], 5)


@pytest.mark.parametrize("name", MEANT)
def test_a_stated_mode_is_no_slip(name):
    assert slip_at(MEANT[name], 5) is None


def rule_with(**functions):
    plain = {
        "start": lambda t, k: {"v": jnp.zeros(5)},
        "update": lambda t, p, s: {"v": s.reward - p["v"]},
        "errors": lambda t, p: {"e": p["v"].sum() ** 2},
    }
    return Rule(**plain | functions)


def by_state(task, params, sample):
    return {"v": jnp.zeros(5).at[sample.state].set(sample.reward)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "function"),
    [
        ("update", by_state),
        ("start", lambda t, k: {"v": jnp.zeros(5).at[t.mdp.states - 1].set(1)}),
        ("errors", lambda t, p: {"e": p["v"][jnp.arange(t.mdp.states)].sum()}),
        ("policy", lambda t, p, state: jnp.ones((5, t.mdp.actions))[state]),
    ],
)
def test_a_slip_is_reported_against_its_function(role, function):
    with pytest.raises(InputError, match=rf"rule's {role} uses index \d on an axis of length 5 .*test_slips.py line"):
        run(rule_with(**{role: function}), mdp="random-walk", **SMALL)


def test_a_slip_is_neither_predicted_nor_searched():
    with pytest.raises(InputError, match="update uses index"):
        predict(rule_with(update=by_state), mdp="random-walk")
    with pytest.raises(InputError, match="update uses index"):
        worst(rule_with(update=by_state), states=6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampling", "read"),
    [
        ("mean", lambda v, state: v[state]),
        ("markov", jax.jit(lambda v, state: v[state])),
        ("markov", jnp.take),
        ("iid", lambda v, state: jax.lax.fori_loop(0, 2, lambda _, total: total + v[state], 0.0)),
        ("iid", lambda v, state: jax.lax.cond(state > 0, lambda: v[state], v.sum)),
    ],
)
def test_a_slip_in_a_rare_state_is_found(sampling, read):
    transition = np.tile([1 - 5e-7, *[1e-7] * 5], (6, 1, 1))
    rule = rule_with(update=lambda t, p, s: {"v": p["v"] * read(p["v"], s.state)})
    with pytest.raises(InputError, match="update uses index 5"):
        run(rule, mdp=(transition, np.ones((6, 1))), sampling=sampling, **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("length", [20, 1000])
def test_a_schedule_must_last_to_the_horizon(length):
    rule = rule_with(update=lambda t, p, s: {"v": jnp.ones((length, 5))[t.step.astype(int)]})
    assert run(rule, horizons=length, seeds=1, alpha_power=0)["final_v"].max() == length
    with pytest.raises(InputError, match=f"update uses index {length} "):
        run(rule, horizons=[length + 1, 10], seeds=1)


@pytest.mark.slow
def test_an_index_that_follows_the_trajectory_is_tried_only_along_it():
    ring = np.eye(6)[[1, 2, 3, 4, 5, 0]][:, None], np.ones((6, 1))

    def update(task, params, sample):
        moved = jnp.where(task.step > 0, (sample.state - params["last"]) % 6, 1)
        return {"v": jnp.ones((2, 5))[moved], "last": sample.state}

    rule = rule_with(start=lambda t, k: {"v": jnp.zeros(5), "last": 0}, update=update, memory="last")
    assert run(rule, mdp=ring, alpha_power=0, **SMALL)["final_v"].max() == 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("gq", {"variant": "vr", "batch": 4}), ("sarsa", {}), ("q-learning", {"sampling": "synchronous"})],
)
def test_a_copy_of_a_built_in_rule_has_no_slip(name, options):
    copy, built_in = (run(rule, **SMALL, **options) for rule in (replace(get_rule(name)), name))
    np.testing.assert_allclose(copy["final_theta"], built_in["final_theta"], rtol=1e-9)


def through(function, scale=1.0):
    def step(x):
        return function(lambda x: scale * np.tanh(np.asarray(x)) + 1e-12, x)

    return rule_with(
        update=lambda t, p, s: {"v": jax.lax.map(step, s.reward - p["v"][None])[0]},
        errors=lambda t, p: {"e": step(p["v"].sum())},
    )


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "method"), [(3, None), (48, "expand_dims")])
def test_a_callback_has_full_precision_and_a_program_of_its_own(seeds, method):
    for scale in (1.0, 0.5):
        called = through(lambda function, x: jax.pure_callback(function, x, x, vmap_method=method), scale)
        plain = through(lambda _, x, scale=scale: scale * jnp.tanh(x) + 1e-12)
        one, other = (run(rule, horizons=10, seeds=seeds)["final_e"] for rule in (called, plain))
        np.testing.assert_allclose(one, other, rtol=1e-12)


@pytest.mark.slow
def test_a_callback_is_not_predicted():
    called = through(lambda function, x: jax.pure_callback(function, x, x))
    assert "calls back to Python" in predict(called, horizons=1000).attrs["notes"]


@pytest.mark.slow
@pytest.mark.parametrize(("function", "cause"), [(lambda x: x[..., :3], "declared"), (lambda x: {}[0], "KeyError")])
def test_a_callbacks_failure_is_reported_against_its_function(function, cause):
    rule = rule_with(update=lambda t, p, s: {"v": jax.pure_callback(function, p["v"], p["v"])})
    with pytest.raises(InputError, match=f"callback in the rule's update failed.*{cause}"):
        run(rule, **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 8])
def test_a_rule_may_use_a_ref(seeds):
    def update(task, params, sample):
        direction = jax.new_ref(-params["v"])
        direction[0] += sample.reward
        return {"v": direction[...]}

    plain = rule_with(update=lambda t, p, s: {"v": (-p["v"]).at[0].add(s.reward)})
    np.testing.assert_allclose(*(run(one, horizons=9, seeds=seeds)["e"] for one in (rule_with(update=update), plain)))


@pytest.mark.slow
def test_each_rule_records_its_own_steps_once():
    def recording(seen):
        return rule_with(
            update=lambda t, p, s: (jax.debug.callback(seen.append, t.step), {"v": p["v"][::-1] + p["v"][s.action]})[1]
        )

    for seen in ([], []):
        run(recording(seen), horizons=7, seeds=1)
        assert sorted(map(int, seen)) == list(range(7))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"features": "gaussian:40"}, {"seeds": 2}], ids=str)
def test_a_loop_in_a_rule_reads_this_steps_params(options):
    def rule(values):
        def update(task, params, sample):
            phi = task.features[sample.state, sample.action]
            best = values(task.features[sample.next_state], params["theta"]).max()
            return {"omega": best * phi - params["omega"], "theta": (sample.reward - phi @ params["theta"]) * phi}

        return Rule(
            start=lambda task, key: dict.fromkeys(("theta", "omega"), jnp.ones(task.features.shape[-1])),
            update=update,
            residuals=lambda task, params: {"e": params["omega"]},
        )

    product, loop = rule(jnp.matmul), rule(lambda rows, theta: jax.lax.map(lambda row: row @ theta, rows))
    np.testing.assert_allclose(
        *(run(one, horizons=100, **options)["final_omega"] for one in (product, loop)), atol=1e-12
    )
