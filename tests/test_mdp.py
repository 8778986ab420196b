"""Exact solutions against their definitions, and samplers against exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_follows, untidy

from ac_gq_jax import mdp as mdps
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.streams import random_words
from ac_gq_jax.mdp.exact import state_chain
from ac_gq_jax.mdp.io.sources import is_built_in, is_generated
from ac_gq_jax.mdp.model import check_gamma, endless_states
from ac_gq_jax.mdp.sampling import resolvent
from ac_gq_jax.mdp.sampling.alias import make_alias_sampler

pytestmark = pytest.mark.usefixtures("x64")
KEYS = 40_000


@pytest.mark.parametrize("seed", range(3))
def test_exact_solutions_match_their_series(seed):
    mdp, gamma = untidy(seed), 0.7
    chain, reward = np.array(state_chain(mdp, mdp.behaviour)), (mdp.transition * mdp.reward).sum(-1)
    series = sum(gamma**t * np.linalg.matrix_power(chain, t) for t in range(100))
    values = series @ (mdp.behaviour * reward).sum(-1)
    np.testing.assert_allclose(mdps.state_values(mdp, mdp.behaviour, gamma), values)
    np.testing.assert_allclose(mdps.q_values(mdp, mdp.behaviour, gamma), reward + gamma * mdp.transition @ values)
    np.testing.assert_allclose(mdps.occupancy(mdp, mdp.behaviour, gamma).sum(-1), mdp.start @ series)
    np.testing.assert_allclose(mdps.stationary_law(mdp, mdp.behaviour).sum(-1), np.linalg.matrix_power(chain, 500)[0])


@pytest.mark.parametrize("floor", [0.0, 0.3])
def test_optimal_values_match_value_iteration(floor):
    mdp, values = untidy(0), np.zeros(4)
    for _ in range(400):
        q = (mdp.transition * (mdp.reward + 0.9 * values)).sum(-1)
        values = (1 - floor) * q.max(-1, where=mdp.available, initial=-np.inf) + floor * q.mean(-1, where=mdp.available)
    np.testing.assert_allclose(mdps.optimal_values(mdp, 0.9, floor=floor), values)


@pytest.mark.parametrize("penalty", [-1e11, -1e30])
def test_a_huge_penalty_spoils_no_other_value(penalty):
    apart = mdps.make_mdp([[[1, 0], [1, 0]], [[0, 1], [0, 0]]], [[0, 1], [penalty, 0]])
    np.testing.assert_allclose(mdps.optimal_values(apart, 0.9), [10, 10 * penalty], rtol=1e-14)
    upstream = mdps.make_mdp([[[1, 0]], [[1, 0]]], [1 / 3, penalty])
    for values in (mdps.optimal_values(upstream, 0.9), mdps.state_values(upstream, upstream.behaviour, 0.9)):
        np.testing.assert_allclose(values, [10 / 3, penalty + 3], rtol=1e-14)
    forbidden = mdps.make_mdp(np.ones((1, 3, 1)), [[penalty, 1, 1.001]])
    np.testing.assert_allclose(mdps.optimal_values(forbidden, 0.9), [10.01])


@pytest.mark.parametrize("gamma", [1, 1.5, -0.1, np.nan])
def test_optimal_values_need_a_discount(gamma):
    with pytest.raises(InputError, match="gamma must lie"):
        mdps.optimal_values(untidy(0), gamma)


def test_gamma_may_be_one_only_if_every_policy_ends():
    def corridor(second_action):
        moves = np.eye(3)[[[1, 2], [2, second_action], [2, 2]]]
        return mdps.make_mdp(moves, [1, 1, 0], terminal=[0, 0, 1])

    assert mdps.optimal_values(corridor(2), 1).tolist() == [2, 1, 0]
    with pytest.raises(InputError, match="from state 0 some policy goes on for ever"):
        check_gamma(1, corridor(0))
    with pytest.raises(InputError, match="need not be finite"):
        check_gamma(1)


def test_one_policy_may_end_where_another_would_not():
    lake = mdps.load_mdp("gym:FrozenLake-v1")
    always_up = np.eye(4)[np.full(16, 3)]  # never leaves the top row
    assert check_gamma(1, lake, lake.behaviour) == 1
    assert np.flatnonzero(endless_states(lake)).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(endless_states(lake, always_up)).tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="from state 0 the policy goes on for ever"):
        check_gamma(1, lake, always_up)


def test_a_terminal_state_is_occupied_for_ever():
    mdp = mdps.make_mdp([[[0, 1]], [[0, 1]]], [1, 0], terminal=[0, 1])
    np.testing.assert_allclose(mdps.occupancy(mdp, mdp.behaviour, 0.9), [[1], [9]])


@pytest.mark.parametrize(("stay", "rate", "time"), [(0.5, 0, 1), (0.95, 0.9, 7), (0.0, 1, np.inf)])
def test_mixing_of_two_states(stay, rate, time):
    mdp = mdps.make_mdp(np.array([[[stay, 1 - stay]], [[1 - stay, stay]]]), np.zeros((2, 1)))
    assert mdps.mixing(mdp, mdp.behaviour) == pytest.approx((rate, time))


def test_built_in_problems():
    assert ((mdps.garnet(8, 10, 5).transition > 0).sum(-1) == 5).all()
    lake = mdps.frozen_lake()
    assert (lake.transition[[5, 7, 11, 12, 15], :, 0] == 1).all()
    assert mdps.stationary_law(lake, lake.behaviour).min() > 1e-4  # not mere rounding
    for spec in ("gaussian:4", "uniform:4", "one-hot"):
        np.testing.assert_allclose(np.linalg.norm(mdps.make_features(lake, spec, bias=True), axis=-1), 1)


def test_off_policy_td_is_unstable_on_bairds_mdp_and_on_policy_td_is_not():
    mdp = mdps.load_mdp("baird")
    law, phi = np.array(mdps.stationary_law(mdp, mdp.behaviour)), mdp.features
    np.testing.assert_allclose(law, np.tile([6 / 49, 1 / 49], (7, 1)))
    assert phi.shape == (7, 2, 16) and np.linalg.matrix_rank(phi.reshape(14, 16)) == 14 and mdp.gamma == 0.99

    def growth(policy):
        change = mdp.gamma * np.einsum("sat,tb,tbi->sai", mdp.transition, policy, phi) - phi
        return np.linalg.eigvals(np.einsum("sa,sai,saj->ij", law, phi, change)).real.max()

    assert growth(mdp.target) > 0.01 and growth(mdp.behaviour) < 1e-12


@pytest.mark.parametrize("gamma", [None, 0.25, 0.99])
def test_leaky_is_built_for_its_discount(gamma):
    mdp = mdps.load_mdp("leaky", gamma=gamma)
    assert mdp.gamma == (gamma or 0.9)
    np.testing.assert_allclose(mdps.optimal_values(mdp, mdp.gamma), [0.75 / (1 - mdp.gamma), 0])


@pytest.mark.parametrize("gamma", [0, 0.24, 1])
def test_leaky_refuses_a_discount_that_gives_no_probability(gamma):
    with pytest.raises(InputError, match=r"needs a gamma in \[0.25, 1\)"):
        mdps.load_mdp("leaky", gamma=gamma)


def test_the_random_walk_has_the_textbooks_values():
    mdp = mdps.load_mdp("random-walk")
    assert mdp.start[3] == 1
    np.testing.assert_allclose(mdps.state_values(mdp, mdp.behaviour, 1.0), np.array([0, 1, 2, 3, 4, 5, 0]) / 6)


def test_only_garnets_depend_on_the_seed():
    for spec in ("garnet:3,2,2", "frozen-lake", "baird", "leaky", "random-walk"):
        one, other = (mdps.load_mdp(spec, mdp_seed=seed).transition for seed in (0, 1))
        assert is_built_in(spec) and is_generated(spec) == (one != other).any()
    for source in ("baird.npz", "garnet:1.csv", "gym:FrozenLake-v1", {}, mdps.frozen_lake()):
        assert not is_built_in(source) and not is_generated(source)


def joint_law(mdp):
    return np.array(mdps.stationary_law(mdp, mdp.behaviour))[..., None] * mdp.transition


@pytest.mark.slow
def test_plain_samplers_follow_the_exact_laws():
    mdp, keys = untidy(0), jax.random.split(jax.random.key(0), KEYS)
    iid = jax.jit(jax.vmap(lambda key: mdps.sample_iid(key, mdp, mdp.behaviour)))(keys)
    assert_follows((iid.state, iid.action, iid.next_state, iid.next_action), joint_law(mdp)[..., None] * mdp.behaviour)
    np.testing.assert_array_equal(iid.reward, mdp.reward[iid.state, iid.action, iid.next_state])
    pairs = jax.jit(jax.vmap(lambda key: mdps.sample_rollout(key, mdp, mdp.behaviour, 0.6)))(keys)
    assert_follows(pairs, 0.4 * mdps.occupancy(mdp, mdp.behaviour, 0.6))


@pytest.mark.parametrize("sampling", ["iid", "markov"])
def test_alias_sampler_follows_the_exact_law(sampling):
    mdp = untidy(1)
    sampler = jax.tree.map(jnp.asarray, make_alias_sampler(mdp, sampling))
    drawn = jax.vmap(lambda word: sampler.transition(sampler.pick(jnp.uint32(1), word)))(
        random_words(jax.random.key(0), KEYS)
    )
    law = joint_law(mdp) * (1 if sampling == "iid" else np.eye(4)[1][:, None, None])
    assert_follows((drawn.state, drawn.action, drawn.next_state), law / law.sum())


def test_a_changed_row_keeps_both_inverses():
    mdp, row = untidy(0), np.array([0.1, 0.2, 0.3, 0.4])
    before = state_chain(mdp, mdp.behaviour)
    after, change = before.at[2].set(row), row - before[2]
    kept = resolvent.change_row(resolvent.discounted_inverse(before, mdp.start, 0.9), 2, 0.9 * change)
    np.testing.assert_allclose(kept, resolvent.discounted_inverse(after, mdp.start, 0.9))
    kept = resolvent.change_row(resolvent.stationary_inverse(before, mdp.start), 2, change)
    np.testing.assert_allclose(kept[-1], np.linalg.matrix_power(after, 500)[0])
