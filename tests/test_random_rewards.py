"""Several rewards for one transition are drawn, and their spread reaches every estimate."""

from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from support import assert_follows, recorded

from ac_gq_jax import InputError, Rule, bind, get_rule, predict, run
from ac_gq_jax.mdp import load_mdp, make_mdp, sample_markov
from ac_gq_jax.mdp.continuing import apply_settings, reached_part
from ac_gq_jax.mdp.outcomes import list_outcomes

pytestmark = pytest.mark.usefixtures("x64")
slow = pytest.mark.slow
PRIZES = np.array([-4.0, 0, 1, 3])


def lottery(seed):
    """Return a table P, and its joint chances by state, action, prize and next state."""
    rng = np.random.default_rng(seed)
    joint = rng.random((3, 2, 4, 3)) * (rng.random((3, 2, 4, 3)) < 0.5)
    joint[:, :, 2] += 0.1
    joint /= joint.sum((2, 3), keepdims=True)
    outcomes = list(np.ndindex(4, 3))
    table = {
        s: {a: [(joint[s, a, k, t], t, PRIZES[k], False) for k, t in outcomes] for a in range(2)} for s in range(3)
    }
    return table, joint


def assert_drawn_from(x, joint):
    state, action, reward, next_state = (np.ravel(column) for column in x[:4])
    for s, a in np.ndindex(3, 2):
        own = (state == s) & (action == a)
        assert_follows([np.searchsorted(PRIZES, reward[own]), next_state[own]], joint[s, a])
    assert set(reward.tolist()) == set(PRIZES)


@slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"policy": lambda *_: np.ones(2)},
        {"sampling": "iid"},
        {"sampling": "synchronous"},
    ],
    ids=["markov", "own policy", "iid", "synchronous"],
)
def test_every_sampler_draws_them(settings):
    table, joint = lottery(0)
    assert_drawn_from(recorded(6000, mdp=table, **settings), joint)


def test_the_plain_sampler_draws_them():
    mdp, keys = load_mdp(lottery(1)[0]), jax.random.split(jax.random.key(0), 6000)
    draw = jax.vmap(lambda key, state: sample_markov(key, mdp, mdp.behaviour, state))
    assert_drawn_from(jax.jit(draw)(keys, np.arange(6000) % 3), lottery(1)[1])


@slow
def test_actor_critics_sampler_draws_them():
    ac, (table, joint) = get_rule("ac"), lottery(2)
    rule = replace(
        ac,
        start=lambda task, key: ac.start(task, key) | {"seen": np.zeros(5)},
        update=lambda task, params, sample: params | {"seen": jax.numpy.array(sample.transition)},
        memory=("origin", "seen"),
    )
    sim = bind(rule, mdp=table, critic="linear", alpha=0, beta=0)
    seen = jax.lax.scan(lambda s, _: (s := sim.step(s), s.params["seen"]), sim.init(sim.keys(1)[0]), length=6000)[1]
    assert_drawn_from([column.astype(float if i == 2 else int) for i, column in enumerate(seen.T)], joint)


SQUARES = Rule(
    start=lambda task, key: {"x": 0.0, "y": 0.0},
    update=lambda task, params, sample: {"x": sample.reward**2 - params["x"], "y": sample.reward - params["y"]},
    errors=lambda task, params: {"size": params["y"] ** 2},
    fast=("y",),
    defaults={"alpha_power": 0, "beta_power": 0, "horizons": 1, "seeds": 1},
)
COIN = {0: {0: [(0.25, 0, 3, False), (0.75, 0, -1, False)]}}


@pytest.mark.parametrize(
    "settings",
    [{"sampling": "mean"}, pytest.param({"variant": "nested", "outer_batch": "inf"}, marks=slow)],
    ids=["mean", "nested"],
)
def test_an_exact_mean_sees_their_spread(settings):
    assert run(SQUARES, mdp=COIN, **settings)["final_x"].item() == pytest.approx(3)


def test_a_prediction_sees_their_spread():
    found = predict(SQUARES, mdp=COIN, beta=0.1, horizons=1000, judge="last")["predicted_final_size"]
    assert found.item() == pytest.approx(3 * 0.1 / (2 - 0.1))


def test_a_csv_and_gymnasium_keep_them(tmp_path):
    (path := tmp_path / "coin.csv").write_text(
        "idstatefrom,idaction,idstateto,probability,reward\n0,0,0,0.25,3\n0,0,0,0.75,-1\n0,1,0,0.5,2\n0,1,0,0.5,2\n"
    )
    assert load_mdp(path).random_rewards.tolist() == [[0, 0, 0, 0.25, 3], [0, 0, 0, 0.75, -1]]
    cliff = load_mdp(gymnasium.make("CliffWalking-v1", is_slippery=True))
    assert set(cliff.random_rewards[:, 4]) == {-1, -100} and load_mdp("gym:FrozenLake-v1").random_rewards is None


def moment(mdp, power):
    listed, found = list_outcomes(mdp), np.zeros(mdp.available.shape)
    np.add.at(found, listed[:2], listed.probability * listed.reward**power)
    return found


def test_rescaling_restarts_and_dropped_states_keep_them():
    mdp = load_mdp(lottery(3)[0])
    scaled, _ = apply_settings(mdp, rescale_rewards=True)
    np.testing.assert_allclose(moment(scaled, 2), moment(mdp, 2) / 16)
    restarted = load_mdp(apply_settings(mdp, restart=0.25)[0])
    np.testing.assert_allclose([moment(restarted, 0), moment(restarted, 1)], [moment(mdp, 0), moment(mdp, 1)])
    walled = load_mdp({0: COIN[0], 1: {0: [(0.5, 1, 7, False), (0.5, 1, 9, False)]}}, start=1)
    assert moment(reached_part(walled), 2).item() == 65


@slow
def test_a_stored_result_runs_again_with_them(tmp_path):
    first = run("td", mdp=[lottery(4)[0], "garnet:4,2,2"], horizons=50, seeds=2, out=tmp_path / "one.nc")
    np.testing.assert_array_equal(run("td", config=tmp_path / "one.nc")["mspbe"], first["mspbe"])
    run("td", mdp=COIN, horizons=5, seeds=1, out=tmp_path / "two.nc")
    with pytest.raises(InputError, match="another random_rewards"):
        wider = {0: {0: [(0.25, 0, 6, False), (0.75, 0, -2, False)]}}
        run("td", mdp=wider, horizons=5, seeds=1, out=tmp_path / "two.nc")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([[0, 0, 0, 1]], "Each row"),
        ([[0, 0, 2, 1, 0]], "Each row"),
        ([[0, 0, 0, 0.5, 0], [0, 0, 0, 0.4, 0]], "must sum to 1"),
        ([[0, 0, 0, 0.5, 0], [0, 0, 0, 0.5, 1]], r"reward\[0, 0, 0\] must be the mean.*0.5"),
        ([[1, 0, 1, 0.5, -1], [1, 0, 1, 0.5, 1]], "terminal and has a reward"),
    ],
)
def test_bad_rows_are_refused(rows, words):
    with pytest.raises(InputError, match=words):
        make_mdp([[0.5, 0.5], [0, 1]], [0, 0], terminal=[0, 1], random_rewards=rows)


def test_a_replaced_reward_is_not_overruled_by_them():
    mdp = load_mdp(COIN)
    with pytest.raises(InputError, match="Change both alike"):
        run("td", mdp=replace(mdp, reward=mdp.reward + 1))
