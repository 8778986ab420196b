"""Users' critics, and the two changes to `ac` that ship as examples."""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import ROOT, assert_close, episodic, untidy

from ac_gq_jax import InputError, bind, fit_rates, get_rule, run
from ac_gq_jax import actor_critic as ac
from ac_gq_jax.actor_critic.kernel import first_kernel
from ac_gq_jax.actor_critic.splitting import curvature_terms, residual_from_terms
from ac_gq_jax.algorithms.neural.sampler import Observation
from ac_gq_jax.core.rule import Sample
from ac_gq_jax.mdp import make_mdp

MDP, EXAMPLES = untidy(0), ROOT / "examples"
SHORT = {"horizons": 30, "seeds": 2, "dtype": "float64", "beta": 1, "records": 4}


def usual(width):
    """As a flax user writes it: biases, a learnt head, a list and a lambda."""
    return nn.Sequential([nn.Dense(width), nn.LayerNorm(), lambda x: nn.relu(x) - x.mean(), nn.Dense(1)])


def affine(width):
    return nn.Dense(1)


def steps(sim, count, index=0):
    return jax.lax.scan(lambda state, _: (sim.step(state), None), sim.init(sim.keys(index + 1)[index]), length=count)[0]


@pytest.mark.slow
def test_a_module_takes_the_projected_td_step(x64):
    """One pair that leads to itself, so that the samples are known."""
    x, radius, module = np.array([0.6, -0.8]), 0.3, usual(5)
    mdp = {"transition": np.ones((1, 1, 1)), "reward": np.full((1, 1), 9.0), "features": x[None, None], "layout": "sas"}
    sim = bind("neural-td", mdp=mdp, critic=usual, widths=5, beta=0.01, beta_power=0, radius=radius, gamma=0.5)
    weights = first = steps(sim, 0).params["critic"]
    for _ in range(20):
        q, gradient = jax.value_and_grad(lambda w: module.apply({"params": w}, x)[0])(weights)
        offset = optax.tree.sub(optax.tree.add_scale(weights, 0.01 * (9 + 0.5 * q - q), gradient), first)
        weights = optax.tree.add(first, optax.projections.projection_l2_ball(offset, radius))
    assert optax.tree.norm(offset) > radius
    assert_close(steps(sim, 20).params["critic"], weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ac", "nac", "neural-td"])
def test_a_sweep_over_widths_equals_the_core_and_learns_nothing_at_terminal_states(name, x64):
    settings = SHORT | {"mdp": episodic(0), "critic": usual, "radius": 0.2, "inner_steps": 2}
    if name == "neural-td":
        del settings["inner_steps"]
    result = run(name, widths=[3, 6], **settings)
    sim = bind(name, widths=6, **settings)
    state = steps(sim, 30, 1)
    assert result["final_delta_q"].sel(width=6, seed=1).item() == pytest.approx(sim.errors(state)["delta_q"])
    assert (result["projected_share"] > 0).any() and result["final_distance"].max() <= 0.2 + 1e-9
    q = sim.output(state)["q"].reshape(6, 2)
    assert not q[np.array([1, 4])].any() and q[0].all()
    assert {rate.claimed for rate in fit_rates(result)} == {None}
    with pytest.raises(InputError, match="give width to `bind`"):
        sim.init(sim.keys(1)[0], width=3)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_module_has_a_curvature_gap_and_a_residual_only_if_it_is_curved(optimizer):
    settings = SHORT | {"mdp": MDP, "widths": 4, "width_gap": True, "splitting": True, "fast_optimizer": optimizer}
    flat, curved = (run("ac", critic=critic, **settings) for critic in (affine, usual))
    for name in ("delta_q_curvature_gap", "delta_v_curvature_gap", "splitting_residual"):
        assert flat[name].max() < 1e-12 < 1e-7 < curved[name].min(), name
    assert "delta_q_gap" not in curved


@pytest.mark.slow
def test_a_twin_in_weights_equals_the_twin_that_is_a_table():
    settings = SHORT | {"mdp": MDP, "widths": [5, 8], "width_gap": True, "splitting": True, "activation": "relu"}
    table, weights = run("ac", **settings), run("ac", fast_optimizer=optax.sgd, **settings)
    for name in ("linear_delta_q", "linear_delta_v", "splitting_residual"):
        np.testing.assert_allclose(weights[name], table[name], 1e-7)
    assert {rate.claimed for rate in fit_rates(table)} == {None}


@pytest.mark.slow
def test_a_module_never_sees_a_pair_that_cannot_be_taken():
    def normalised(width, least=0):
        return nn.Sequential([nn.Dense(width, use_bias=False), lambda h: h / jnp.sqrt(h @ h + least), nn.Dense(1)])

    ends = episodic(0)
    mdp = make_mdp(ends.transition * (np.arange(12) != 0).reshape(6, 2, 1), ends.reward, terminal=ends.terminal)
    settings = SHORT | {"mdp": mdp, "widths": 4, "epsilon": True, "sampling": "mean"}
    bare, guarded = (run("neural-td", critic=one, **settings) for one in (normalised, partial(normalised, least=1e-30)))
    for name in ("delta_q", "epsilon"):
        np.testing.assert_allclose(bare[name], guarded[name], 1e-3, equal_nan=False)


def test_the_residual_from_its_terms_is_the_splitting_residual(x64):
    critic = ac.make_flax_critic(jax.random.key(0), MDP.features, usual(5))
    weights = jax.tree.map(lambda leaf: leaf + 0.1 * jnp.cos(jnp.arange(leaf.size)).reshape(leaf.shape), critic.initial)

    @jax.jit
    def both(critic):
        whole = ac.splitting_residual(MDP, MDP.behaviour, critic, weights, target=critic.initial, gamma=0.8)
        q, terms = ac.q_table(critic, weights), curvature_terms(critic, weights)
        return whole, residual_from_terms(MDP, MDP.behaviour, q, terms, 0.8)

    whole, from_terms = both(critic)
    assert from_terms == pytest.approx(whole) and abs(whole) > 1e-5
    assert jax.jit(lambda c: ac.worst_splitting_residual(MDP, MDP.behaviour, c, radius=1, gamma=0.8))(critic) > 0


@pytest.mark.slow
def test_a_wide_relu_network_has_nearly_the_kernel_of_infinite_width(x64):
    inputs = np.array([[[1, 0], [0.999, 0.04], [-0.3, 0.5], [0, 0]]])
    make = jax.jit(lambda key: first_kernel(ac.make_critic(key, inputs, width=1024, depth=2, activation="relu")))
    wide = np.mean([make(key) for key in jax.random.split(jax.random.key(0), 64)], 0)
    np.testing.assert_allclose(wide, ac.infinite_width_kernels(inputs, depth=2, activation="relu").tangent, atol=0.012)


@pytest.mark.slow
def test_an_edited_critic_is_another_result(tmp_path):
    file, out = tmp_path / "net.py", tmp_path / "r.nc"
    text = "import flax.linen as nn\nnet = lambda m: nn.Sequential([nn.Dense(m), nn.{}, nn.Dense(1)])"
    file.write_text(text.format("tanh"))
    first = run("neural-td", critic=f"{file}:net", widths=3, out=out, **SHORT)
    assert run("neural-td", config=out)["delta_q"].equals(first["delta_q"])
    file.write_text(text.format("relu"))
    with pytest.raises(InputError, match="has changed"):
        run("neural-td", critic=f"{file}:net", widths=3, out=out, **SHORT)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"critic": nn.Dense(1)}, "a function from a width"),
        ({"critic": nn.Dense}, r"one number for one pair, and not \(64,\)"),
        ({"critic": lambda m: None}, "must be a flax linen module"),
        ({"critic": lambda m: nn.Sequential([jnp.sum])}, "no params"),
        ({"critic": lambda m: nn.Sequential([nn.Dropout(0.5, deterministic=False), nn.Dense(1)])}, "draws nothing"),
        ({"critic": lambda m: nn.Sequential([nn.BatchNorm(False), nn.Dense(1)])}, "changes no variable"),
        ({"critic": usual, "depth": 3}, "applies only with"),
        ({"critic": usual, "widths": "inf"}, "Infinite width"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_critic_that_cannot_run_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        bind("ac", **settings)


def one_update(rule, change, **settings):
    """Return a rule's task and direction for a sample, at params that `change` has moved from the start."""
    cell = bind(rule, mdp=MDP, depth=1, widths=4, gamma=0.7, **settings)._cell
    bound = jax.tree.map(jnp.asarray, cell.bound)
    task, move = bound.task(cell.numbers), Sample(*map(jnp.asarray, (0, 1, 0.5, 2, 0)))
    params = change(bound.start(task, jax.random.key(0)))
    return task, params, bound.update(task, params, Observation(move, (jnp.asarray(1), jnp.asarray(0))))


@pytest.mark.slow
def test_the_target_network_bootstraps_from_the_trailing_weights(x64):
    rule = get_rule(f"{EXAMPLES}/target_network.py:TARGET")
    task, params, along = one_update(rule, lambda p: p | {"target": optax.tree.scale(0.5, p["target"])}, tau=0.2)
    critic = replace(params["origin"]["network"], inputs=task.features)
    q, gradient = jax.value_and_grad(ac.q_value, 1)(critic, params["critic"], 0, 1)
    delta = 0.5 + 0.7 * ac.q_value(critic, params["target"], 2, 0) - q
    assert_close(along["critic"], optax.tree.scale(delta, gradient))
    assert_close(along["target"], optax.tree.scale(0.6, params["critic"]))


@pytest.mark.slow
def test_the_baseline_keeps_the_actors_mean_step_and_changes_its_samples():
    settings = SHORT | {"mdp": MDP, "depth": 1, "widths": 4, "objective": "cost", "inner_steps": 2}
    for sampling, same in (("mean", True), ("markov", False)):
        ours, plain = (run(one, sampling=sampling, **settings) for one in (f"{EXAMPLES}/baseline.py:BASELINE", "ac"))
        assert np.allclose(ours["final_theta"], plain["final_theta"], atol=1e-9) == same
