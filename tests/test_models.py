"""Models as other libraries keep them: layouts, forbidden actions, QuantEcon and Gymnasium."""

import re
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import xarray as xr
from scipy import sparse

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp import garnet, load_mdp, make_mdp, optimal_values

SQUARE = garnet(3, 3, 3).transition, np.arange(27.0).reshape(3, 3, 3)
OBLONG = garnet(4, 3, 2).transition, np.arange(48.0).reshape(4, 3, 4)
STORED = {"sas": "sat", "ass": "ast", "ssa": "sta"}
# Puterman's two states, as QuantEcon writes them
R, Q = np.array([[5, 10], [-1, -np.inf]]), np.array([[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]])


def stored(cubes, layout):
    return tuple(np.einsum(f"sat->{STORED[layout]}", cube) for cube in cubes)


def boxed(matrices):
    array = np.empty(len(matrices), object)
    array[:] = list(matrices)
    return array


def as_sparse(matrices):
    return [sparse.csr_array(matrix) for matrix in matrices]


def assert_is(mdp, cubes):
    np.testing.assert_array_equal((mdp.transition, mdp.reward), cubes)


@pytest.mark.parametrize("layout", STORED)
@pytest.mark.parametrize("cubes", [SQUARE, OBLONG])
def test_a_named_layout_is_read_without_a_word(cubes, layout, tmp_path, caplog):
    transition, reward = stored(cubes, layout)
    np.savez(tmp_path / "m.npz", transition=transition, reward=reward)
    assert_is(load_mdp(tmp_path / "m.npz", layout=layout), cubes)
    assert not caplog.records


def test_two_valid_readings_are_refused_with_both_remedies():
    with pytest.raises(InputError, match=r"in doubt.*layout=.sas.\. .*layout=.ass.\. A dict"):
        load_mdp(stored(SQUARE, "ass"))


def test_readings_that_agree_need_no_layout():
    assert load_mdp((np.tile([0.2, 0.8], (2, 2, 1)), [[1, 2], [3, 4]])).reward[0, 1, 0] == 2
    assert_is(load_mdp(OBLONG), OBLONG)


@pytest.mark.parametrize("layout", STORED)
@pytest.mark.parametrize("cubes", [SQUARE, OBLONG])
def test_a_model_may_state_its_layout(cubes, layout, tmp_path):
    arrays = dict(zip(("transition", "reward"), stored(cubes, layout), strict=True), layout=layout)
    np.savez(tmp_path / "m.npz", **arrays)
    names = [{"s": "state", "a": "action", "t": "next_state"}[axis] for axis in STORED[layout]]
    for source in (arrays, tmp_path / "m.npz", [xr.DataArray(cube, dims=names) for cube in stored(cubes, layout)]):
        assert_is(load_mdp(source), cubes)
    with pytest.raises(InputError, match=f"says that its layout is {layout}"):
        load_mdp(arrays, layout="ass" if layout == "sas" else "sas")


@pytest.mark.parametrize("cubes", [SQUARE, OBLONG])
def test_the_only_valid_layout_is_offered(cubes):
    with pytest.raises(InputError, match=r"\. If it is ordered \(S, S, A\), pass layout=.ssa.\.$"):
        load_mdp(stored(cubes, "ssa"))


@pytest.mark.parametrize("box", [as_sparse, boxed, lambda cube: boxed(as_sparse(cube))])
@pytest.mark.parametrize("cubes", [SQUARE, OBLONG])
def test_matrices_per_action_set_the_order_of_a_dense_partner(cubes, box):
    transition, reward = stored(cubes, "ass")
    assert_is(load_mdp((box(transition), box(reward))), cubes)
    for mixed in ((box(transition), reward), (transition, box(reward))):
        assert_is(load_mdp(mixed, layout="ass" if cubes is SQUARE else None), cubes)
    with pytest.raises(InputError, match="in doubt"):
        load_mdp((box(stored(SQUARE, "ass")[0]), SQUARE[1]))


def test_a_dense_reward_beside_sparse_matrices_may_still_be_sas():
    assert_is(load_mdp((as_sparse(stored(OBLONG, "ass")[0]), OBLONG[1])), OBLONG)
    assert_is(load_mdp((as_sparse(stored(SQUARE, "ass")[0]), SQUARE[1]), layout="sas"), SQUARE)


def test_a_reward_by_state_is_paid_on_leaving_it():
    assert load_mdp((SQUARE[0], [1, 2, 3]), layout="sas").reward.reshape(3, 9).tolist() == [[1] * 9, [2] * 9, [3] * 9]


def test_rounding_below_zero_is_zero():
    row = [0.8, 0.2, 1 - 0.8 - 0.2]
    assert row[2] < 0
    mdp = make_mdp(np.tile(row, (3, 3, 1)), np.zeros(3), start=row, behaviour=[row] * 3, target=[row] * 3)
    table = load_mdp({s: {0: [(p, t, 0, False) for t, p in enumerate(row)]} for s in range(3)})
    for law in (mdp.transition[0, 0], mdp.start, mdp.behaviour[0], mdp.target[0], table.transition[0, 0]):
        assert law.tolist() == [0.8, 0.2, 0]
    with pytest.raises(InputError, match="negative"):
        make_mdp(np.tile([0.8, 0.2001, -0.0001], (3, 1, 1)), np.zeros(3))


def pairs(form):
    return SimpleNamespace(
        R=[-1, 5, 10], Q=form(Q[[1, 0, 0], [0, 0, 1]]), beta=0.95, s_indices=[1, 0, 0], a_indices=[0, 0, 1]
    )


@pytest.mark.parametrize(
    "source",
    [
        {"transition": Q, "reward": R, "gamma": 0.95},
        {"transition": Q, "reward": np.where(Q > 0, R[..., None], -np.inf), "gamma": 0.95, "layout": "sas"},
        SimpleNamespace(R=R, Q=Q, beta=0.95, s_indices=None, a_indices=None),
        pairs(np.array),
        pairs(sparse.csr_matrix),
    ],
)
def test_minus_infinity_takes_an_action_away(source):
    mdp = load_mdp(source)
    assert mdp.available.tolist() == [[True, True], [True, False]] and np.isfinite(mdp.reward).all()
    np.testing.assert_allclose(optimal_values(mdp, mdp.gamma), [-60 / 7, -20])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": [[1, 1], [-np.inf, -np.inf]], "state_names": ["a", "b"]}, "State b has no action"),
        ({"reward": -R}, "reward[1, 1] is NaN or infinite"),
        ({"target": [[1, 0], [0, 1]]}, "target[1, 1] picks an unavailable action"),
        ({"target": [[1, 1], [1, 0]]}, "target[0] sum to 2"),
        ({"target": [1, 0]}, "target must have shape (2, 2)"),
    ],
)
def test_bad_arrays_name_the_cause(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_mdp(**{"transition": Q, "reward": R} | options)


@pytest.mark.parametrize("goal_row", [[0, 1], [0, 0]])
def test_a_terminal_states_own_reward_is_not_lost_in_silence(goal_row):
    make_mdp([[[0, 1]], [goal_row]], [[[0, 7]], [[0, 0]]], terminal=[0, 1])
    with pytest.raises(InputError, match="goal is terminal and has a reward of its own, 7,.*transitions into"):
        make_mdp([[[0, 1]], [goal_row]], [0, 7], terminal=[0, 1], state_names=["here", "goal"])
    with pytest.raises(InputError, match="is terminal and has a reward"):
        load_mdp(replace(make_mdp([[0, 1], [0, 1]], [0, 7]), terminal=np.array([False, True])))


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_a_bare_table_is_its_environment_started_in_state_0(name):
    env = gymnasium.make(name).unwrapped
    whole = load_mdp(env)
    for table in (env.P, list(env.P.values())):
        bare = load_mdp(table)
        assert_is(bare, (whole.transition, whole.reward))
        assert bare.start[0] == 1 and bare.terminal.tolist() == whole.terminal.tolist()


# A lap of two steps pays 1 and then 2, and ends where it began.
LAP = {0: {0: [(1.0, 1, 1.0, False)]}, 1: {0: [(1.0, 0, 2.0, True)]}}


@pytest.mark.parametrize(
    ("source", "start"),
    [
        (LAP, None),
        (SimpleNamespace(P=LAP), 0),
        (SimpleNamespace(P=LAP, initial_state_distrib=[0, 1]), 0),
        (SimpleNamespace(P=LAP, initial_state_distrib=[1, 0]), 1),
    ],
)
def test_a_start_that_the_flag_also_enters_is_not_terminal(source, start):
    np.testing.assert_allclose(optimal_values(load_mdp(source, start=start), 0.5), [2, 2, 0])


@pytest.mark.parametrize(
    ("arguments", "states", "steps"),
    [
        ("is_slippery=False", 16, 6),
        (" map_name=8x8, is_slippery = false", 64, 14),
        ("desc=['SF','HG'],is_slippery=False", 4, 2),
    ],
)
def test_gymnasium_takes_arguments(arguments, states, steps):
    mdp = load_mdp(f"gym:FrozenLake-v1,{arguments}")
    assert mdp.states == states and optimal_values(mdp, 0.9)[0] == pytest.approx(0.9 ** (steps - 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("is_slippery=no", "True or False"),
        ("slip=0", "argument 'slip'"),
        ("map_name=5x5", "KeyError"),
        ("8x8", "NAME="),
    ],
)
def test_bad_gymnasium_arguments_name_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        load_mdp(f"gym:FrozenLake-v1,{arguments}")
