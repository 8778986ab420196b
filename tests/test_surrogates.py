"""A changed actor-critic may add and scale a critic that is held as a table. Anything more is refused."""

import math
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ac_gq_jax import InputError, critic_value, get_rule, run

AC = get_rule("ac")
SHORT = {"horizons": 40, "seeds": 2, "records": 4, "dtype": "float64"}
TABLES = [{"critic": "linear"}, {"widths": math.inf}, {"widths": 8, "depth": 1, "width_gap": True}]


def changed(change):
    def update(task, params, sample):
        direction = AC.update(task, params, sample)
        return direction | {"critic": change(task, params, direction["critic"])}

    return replace(AC, update=update)


def clipped(task, params, along):
    return jax.tree.map(lambda leaf: jnp.clip(leaf, -0.01, 0.01), along)


def normalised(task, params, along):
    return optax.tree.scale(1 / (1 + optax.tree.norm(along)), along)


def noisy(task, params, along):
    return optax.tree.add(along, optax.tree.random_like(task.key, along))


def differentiated(task, params, along):
    return jax.grad(lambda weights: critic_value(task, params | {"critic": weights}, 0, 0))(params["critic"])


def scaled_by_a_value(task, params, along):
    return optax.tree.scale(jnp.cos(critic_value(task, params, 0, 0)), along)


def sometimes(task, params, along):
    return jax.lax.cond(jax.random.bernoulli(task.key), lambda: along, lambda: optax.tree.zeros_like(along))


def decayed(task, params, along):
    return optax.tree.add_scale(along, -0.05, params["critic"])


def by_layer(task, params, along):
    return jax.tree.map(lambda leaf: leaf / leaf.size**0.5, along)


def counted(task, params, along):
    return optax.tree.scale(optax.tree.size(along) ** -0.5, along)


def with_a_stopped_gradient(task, params, along):
    def loss(both):
        return both["gain"] * jax.lax.stop_gradient(critic_value(task, params | {"critic": both["critic"]}, 0, 0))

    return optax.tree.scale(1 + jax.grad(loss)({"gain": 1.0, "critic": params["critic"]})["gain"], along)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_target_network_runs_on_twins_as_on_the_network(dtype):
    target = str(Path(__file__).parents[1] / "examples/target_network.py:TARGET")
    result = run(target, widths=256, depth=1, width_gap=True, **SHORT | {"dtype": dtype})
    np.testing.assert_allclose(result["linear_delta_q"], result["delta_q"], rtol=0.1)


NOT_LINEAR, NOT_FAITHFUL = "may do more with weights", "decays, shifts or counts weights"


@pytest.mark.parametrize(
    ("change", "table", "cause"),
    [
        *((clipped, table, NOT_LINEAR) for table in TABLES),
        *((change, TABLES[0], NOT_LINEAR) for change in (normalised, differentiated)),
        *((change, TABLES[0], NOT_FAITHFUL) for change in (counted, by_layer, noisy)),
        *((decayed, table, NOT_FAITHFUL) for table in TABLES[1:]),
    ],
)
def test_an_update_that_needs_the_weights_is_refused_on_a_table(change, table, cause):
    with pytest.raises(InputError, match=rf"update {cause}.*optax\.sgd"):
        run(changed(change), **table, **SHORT)


def test_other_functions_that_need_the_weights_are_refused_too():
    def output(task, params):
        return AC.output(task, params) | {"size": optax.tree.norm(params["critic"])}

    for role, changes in {"output": {"output": output}, "default projection": {"project": None}}.items():
        with pytest.raises(InputError, match=f"{role} may do more with weights"):
            run(replace(AC, **changes), critic="linear", radius=1, **SHORT)


@pytest.mark.slow
@pytest.mark.parametrize("change", [scaled_by_a_value, sometimes, decayed, with_a_stopped_gradient])
def test_a_table_gives_what_the_weights_do_under_any_update_that_is_let_through(change):
    table, weights = (run(changed(change), critic="linear", fast_optimizer=one, **SHORT) for one in ("sgd", optax.sgd))
    np.testing.assert_allclose(table["delta_q"].squeeze(), weights["delta_q"].squeeze(), rtol=1e-8)


@pytest.mark.slow
def test_the_remedy_clips_the_weights():
    def clip(step):
        return optax.chain(optax.clip(0.01), optax.sgd(step))

    ours = run(changed(clipped), critic="linear", fast_optimizer=optax.sgd, **SHORT)
    by_optax = run("ac", critic="linear", fast_optimizer=clip, **SHORT)
    np.testing.assert_allclose(ours["delta_q"].squeeze(), by_optax["delta_q"].squeeze(), rtol=1e-8)
