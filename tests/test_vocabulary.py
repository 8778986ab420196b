"""The quantities that theorems speak of, against their definitions and against the rules' own samples."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from support import ROOT, assert_close

import ac_gq_jax
from ac_gq_jax import InputError
from ac_gq_jax import mdp as mdps

pytestmark = pytest.mark.usefixtures("x64")
GAMMA = 0.8


def random_mdp(seed, **more):
    rng = np.random.default_rng(seed)
    given = {"features": rng.uniform(-0.7, 0.7, (4, 2, 2)), "behaviour": rng.dirichlet([4, 4], 4)} | more
    return mdps.make_mdp(rng.dirichlet(np.ones(4), (4, 2)), rng.normal(size=(4, 2, 4)), **given)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["concrete", "traced"])
def test_advantages_add_up_to_the_difference_in_value(wrap):
    old, new = (mdp := random_mdp(0)).behaviour, random_mdp(1).behaviour
    change = mdp.start @ (mdps.state_values(mdp, new, GAMMA) - mdps.state_values(mdp, old, GAMMA))
    assert_close((mdps.occupancy(mdp, new, GAMMA) * wrap(mdps.advantage)(mdp, old, GAMMA)).sum(), change)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["concrete", "traced"])
def test_gain_and_bias_are_the_limit_of_discounted_values(wrap):
    mdp, gamma = random_mdp(2), 1 - 1e-6
    expected = wrap(mdps.gain)(mdp, mdp.behaviour) / (1 - gamma) + wrap(mdps.bias)(mdp, mdp.behaviour)
    np.testing.assert_allclose(mdps.state_values(mdp, mdp.behaviour, gamma), expected, atol=1e-4, rtol=0)


def test_the_end_of_an_episode_takes_no_time():
    moves = np.eye(3)[[1, 2, 2]]
    mdp = mdps.make_mdp(moves, np.array([1.0, 3, 0]), terminal=np.array([False, False, True]))
    assert_close(mdps.gain(mdp, mdp.behaviour), 2)
    assert_close(mdps.bias(mdp, mdp.behaviour), [-0.5, 0.5, -0.5])


@pytest.mark.slow
def test_a_rule_with_no_discount_is_run_and_judged():
    result = ac_gq_jax.run(f"{ROOT}/examples/average_reward.py:DIFFERENTIAL_TD", horizons=[1e4, 3e4, 1e5, 3e5, 1e6])
    assert [rate.verdict for rate in ac_gq_jax.fit_rates(result)] == ["tight", "tight"]


def with_random_rewards(mdp):
    rows = [[s, 0, 1, 0.5, mdp.reward[s, 0, 1] + change] for s in range(4) for change in (-6, 6)]
    return replace(mdp, random_rewards=np.array(rows))


TARGET = np.random.default_rng(9).dirichlet([2, 2], 4)
OF_STATES = np.random.default_rng(9).uniform(-0.7, 0.7, (4, 2))
SYSTEMS = {
    "on-policy": lambda: random_mdp(3),
    "off-policy": lambda: random_mdp(3, target=TARGET),
    "state values": lambda: random_mdp(3, target=TARGET, features=OF_STATES),
    "random rewards": lambda: with_random_rewards(random_mdp(3)),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_td_system_is_that_of_the_rules_own_steps(name):
    mdp = SYSTEMS[name]()
    system = mdps.td_system(mdp, GAMMA)
    sim = ac_gq_jax.bind("td", mdp=mdp, gamma=GAMMA, sampling="iid", alpha_power=0)

    @jax.jit
    @jax.vmap
    def direction(key, theta):
        state = sim.init(key)
        return sim.step(state._replace(params=state.params | {"theta": theta})).params["theta"] - theta

    def is_mean(draws, expected):
        return np.all(abs(draws.mean(0) - expected) < 4 * draws.std(0) / len(draws) ** 0.5)

    keys, elsewhere = sim.keys(20_000), np.array([3.0, -2.0])
    assert is_mean(direction(keys, np.tile(elsewhere, (len(keys), 1))), system.b - system.A @ elsewhere)
    assert is_mean((direction(keys, np.tile(system.theta, (len(keys), 1))) ** 2).sum(-1), system.sigma_sq)
    if name == "on-policy":
        law = mdps.stationary_law(mdp, mdp.behaviour)
        assert_close(system.omega, np.linalg.eigvalsh(np.einsum("sa,sai,saj->ij", law, *[mdp.features] * 2))[0])
        assert_close(tuple(jax.jit(mdps.td_system)(mdp, GAMMA)), tuple(system))


@jax.jit
def traced_mixing(mdp, within):
    return mdps.mixing(mdp, mdp.behaviour, within=within)


@pytest.mark.parametrize("within", [0.25, 1e-3])
@pytest.mark.parametrize("stay", [0, 0.3, 0.9, 1 - 1e-7, 1])
def test_the_mixing_time_of_two_states(stay, within):
    mdp, rate = mdps.make_mdp(np.array([[stay, 1 - stay], [1 - stay, stay]]), np.ones(2)), abs(2 * stay - 1)
    time = np.ceil(np.log(2 * within) / np.log(rate)) if rate < 1 else np.inf
    for found in (mdps.mixing(mdp, mdp.behaviour, within=within), traced_mixing(mdp, within)):
        assert tuple(map(float, found)) == pytest.approx((rate, time), rel=1e-6)


@pytest.mark.parametrize("shape", [(4,), (4, 2)])
def test_a_reward_that_is_put_into_an_mdp_is_read_as_make_mdp_reads_it(shape):
    mdp, reward = random_mdp(4), np.random.default_rng(0).normal(size=shape)
    made, changed = mdps.make_mdp(mdp.transition, reward), replace(mdp, reward=reward, features=OF_STATES)
    assert_close(mdps.optimal_values(changed, GAMMA), mdps.optimal_values(made, GAMMA))
    assert_close(changed.features[:, 1], OF_STATES)
    with pytest.raises(InputError, match="reward must have shape"):
        replace(mdp, reward=np.ones((2, 4)))


def test_a_traced_gain_is_undefined_where_it_depends_on_the_start():
    mdp, policy = mdps.make_mdp(np.full((2, 1, 2), 0.5), [[1.0], [0.0]]), np.ones((2, 1))
    traced = jax.jit(lambda chain: mdps.gain(replace(mdp, transition=chain[:, None]), policy))
    assert np.isnan(traced(np.eye(2))) and traced(np.array([[0.5, 0.5], [0, 1]])) == 0


def test_mixing_follows_the_episodes_and_may_take_no_step():
    def both(mdp, within=0.25):
        return jax.jit(lambda w: mdps.mixing(mdp, mdp.behaviour, within=w).time)(within), mdps.mixing(
            mdp, mdp.behaviour
        )

    corridor = mdps.make_mdp(np.eye(3)[[1, 2, 2]][:, None], [[1.0], [0], [0]], terminal=[False, False, True])
    assert both(corridor) == (np.inf, (1, np.inf))  # its episodes all take two steps
    assert both(mdps.make_mdp(np.full((2, 1, 2), 0.5), [[1.0], [0.0]]), 0.6)[0] == 0
