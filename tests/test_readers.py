import pickle
import re
import tracemalloc
import zipfile
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from scipy import sparse

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp import garnet, load_mdp, optimal_values

HEADER = "idstatefrom,idaction,idstateto,probability,reward\n"
ROWS = "0,0,0,1,0.5\n0,1,0,0.25,0\n0,1,1,0.75,-2\n1,0,1,1,1500\n"
CLEAN = HEADER + ROWS
TRANSITION = np.array([[[1, 0], [0.25, 0.75]], [[0, 1], [0, 0]]])
REWARD = np.array([[[0.5, 0], [0, -2]], [[0, 1500], [0, 0]]])
GARNET = garnet(4, 3, 2)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "model.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_mdp(path, **options)

    return read


def per_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def assert_same(mdp, transition, reward):
    np.testing.assert_array_equal(mdp.transition, transition)
    np.testing.assert_array_equal(mdp.reward, reward)


SAVED = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": per_line(CLEAN, lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header case": "Id State From,ID_ACTION,idStateTo,Probability,REWARD\n" + ROWS,
    "column order": per_line(CLEAN, lambda line: ",".join(line.split(",")[::-1])),
    "row order": HEADER + "".join(ROWS.splitlines(keepends=True)[::-1]),
    "empty rows and columns": per_line(CLEAN, lambda line: f"{line},,\n\n,,,,"),
    "title": "sep=,\nMy model; version 2,,,,\n\n" + CLEAN + "# checked\n",
    "row numbers": "," + HEADER + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS.split())),
    "remarks": HEADER.replace("\n", ",Notes\n") + ROWS.replace("\n", ",fine\n", 1),
    "typed numbers": CLEAN.replace("0.25", "1/4").replace("0.75", "75%").replace("-", "−").replace("1500", "1 500"),
    "float ids": CLEAN.replace("1,0,1,1,", "1.0,0.000e+00,01,1,"),
    "thousands commas": CLEAN.replace("1500", '"1,500.0"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1500", "1.500,0"),
    "accountants' minus": CLEAN.replace("-2", "(2)"),
    "trailing minus": CLEAN.replace("-2", "2-"),
    "Markdown table": per_line(HEADER + "---,:--,--:,---,---\n" + ROWS, lambda line: f"|{line}|".replace(",", " | ")),
    "rounding below zero": CLEAN + "0,0,1,-5.5e-17,9\n",
    "forbidden action": CLEAN + "1,1,0,1,-inf\n",
    "listed zeros": CLEAN + "1,1,0,0,9\n0,0,1,0,9\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_csv_as_people_save_it(read, text):
    mdp = read(text)
    assert_same(mdp, TRANSITION, REWARD)
    assert mdp.state_names is None and mdp.available.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("ids", [("1", "2"), ("9", "100"), ("-5", "-1"), ("s2", "s10"), ("NA", "nan")])
def test_csv_ids_are_ordered_and_name_the_start(read, ids):
    mdp = read(HEADER + "{1},go,{0},1,7\n{0},go,{1},1,3\n".format(*ids), start=ids[1])
    assert (mdp.state_names, mdp.action_names) == (ids, ("go",))
    assert mdp.reward.sum((1, 2)).tolist() == [3, 7] and mdp.start.tolist() == [0, 1]


def test_both_ways_to_encode_an_accent_are_one_name(read):
    assert read(HEADER + "caf\u00e9,0,cafe\u0301,1,0\n").state_names == ("caf\u00e9",)


def test_repeated_next_states_keep_the_mean_reward(read):
    assert_same(read(HEADER + "0,0,0,0.25,8\n0,0,0,0.75,-4\n"), [[[1]]], [[[-1]]])


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,250.5", "-12,000", "1.125"], [1250.5, -12000, 1.125]),
        (["1.250,5", "-12.000", "1,125"], [1250.5, -12000, 1.125]),
        (["1,500,000", "(2,000)", "1,25,000"], [1.5e6, -2000, 125000]),
        (["1.500.000", "2.000", "1'250,5"], [1.5e6, 2000, 1250.5]),
        (["1.500", "0.125"], [1.5, 0.125]),
    ],
)
def test_numbers_that_can_mean_only_one_thing(read, texts, values):
    mdp = read(HEADER + "".join(f'0,{action},0,1,"{text}"\n' for action, text in enumerate(texts)))
    assert mdp.reward.ravel().tolist() == values


def test_a_state_may_be_called_total(read):
    assert read(HEADER + "total,0,total,1,5\n").state_names == ("total",)


def test_rounded_thirds_pass(read):
    assert read(HEADER + "0,0,0,0.33333334,1\n" * 3).transition.item() == 1


def test_a_missing_action_is_not_a_free_way_out(read):
    mdp = read(HEADER + "1,1,1,1,-2\n2,1,1,1,-2\n2,2,2,1,-3\n")
    np.testing.assert_allclose(optimal_values(mdp, 0.9), [-20, -20])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no transitions"),
        (CLEAN.replace("reward", "cost"), "lacks reward"),
        (CLEAN.replace("reward", "reward,reward"), "reward twice"),
        (HEADER.replace("\n", ",idoutcome\n") + "0,0,0,1,0,4\n", "'idoutcome' ('4' on line 2)"),
        (CLEAN.replace("0.5", "0,5"), "Line 2 has a cell, '5', under no heading"),
        ("Title\n\n" + CLEAN.replace("0.25", "0.24"), "state 0 and action 1 (lines 5, 6) sum to 0.99"),
        (CLEAN.replace("0.25", "-0.25"), "Line 3: the probability -0.25"),
        (CLEAN.replace("-2", "NaN"), "Line 4: the reward 'NaN'"),
        (CLEAN.replace("-2", ""), "Line 4 has no reward"),
        (CLEAN.replace("1500", '"1,500"'), "Line 5: the reward 1,500 is ambiguous"),
        (SAVED["decimal commas"].replace("1500", "1.500"), "the reward 1.500 is ambiguous"),
        (CLEAN.replace("1,0,1,1", "1,0,7,1"), "State 7 (line 5) has no transitions"),
        (HEADER + "0,go,1,1,0\n1,Go,0,1,0\n", "'Go' (line 3) and 'go' (line 2)"),
        ("1,1,0,1,0\n" + CLEAN, "Line 1 looks like a transition"),
        (CLEAN + "#1,1,0,1,0\n", "Line 6 starts with #"),
        (CLEAN + "Total,,,3,1498.5\n", "Line 6 ('Total,,,3,1498.5') looks like a row of totals"),
        (CLEAN + "Sum,1,2,3,1498.5\n", "a row of totals"),
        (HEADER + ",,,%,EUR\n" + ROWS, "Line 2 (',,,%,EUR') looks like a row of units"),
        (HEADER + "-,-,-,-,-\n" + ROWS, "a row of units"),
        (f"```csv\n{CLEAN}```\n", "Line 7 ('```') looks like a code fence"),
        (CLEAN + CLEAN, "the header again"),
        (CLEAN.replace("1500", '"1,50.0"'), "the reward '1,50.0' is not"),
        (CLEAN.replace("1500", "inf"), "the reward 'inf' is not"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_csv_names_the_file_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=r"model\.csv: .*" + re.escape(message)):
        read(text)


def test_arrays_in_every_form_agree(tmp_path):
    moves, pays = GARNET.transition, GARNET.reward
    matrices = [[sparse.csr_matrix(matrix) for matrix in cube.swapaxes(0, 1)] for cube in (moves, pays)]
    np.savez_compressed(tmp_path / "ass.npz", transition=moves.swapaxes(0, 1), reward=pays[..., 0])
    for mdp in (
        load_mdp((moves.tolist(), pays[..., 0])),
        load_mdp({"transition": moves, "reward": pays}),
        load_mdp((moves.swapaxes(0, 1), pays.swapaxes(0, 1)), layout="ass"),
        load_mdp(tuple(matrices)),
        load_mdp((matrices[0], pays[..., 0])),
        load_mdp(tmp_path / "ass.npz", layout="ass"),
    ):
        assert_same(mdp, moves, pays)


def test_npz_keeps_its_optional_arrays(tmp_path):
    extras = {"features": np.ones((2, 2, 3)), "start": [0, 1], "behaviour": [[0.1, 0.9], [1, 0]], "gamma": 0.5}
    extras["target"] = [[0.3, 0.7], [1, 0]]
    np.savez(tmp_path / "m.npz", transition=TRANSITION, reward=REWARD, state_names=["a", "b"], layout="sas", **extras)
    mdp = load_mdp(str(tmp_path / "m.npz"))
    for key, value in extras.items():
        np.testing.assert_array_equal(getattr(mdp, key), value)
    assert load_mdp(mdp, start="a").start.tolist() == [1, 0]
    assert load_mdp(mdp, start="uniform").start.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((GARNET.transition.swapaxes(0, 1), GARNET.reward), {}, 'pass layout="ass"'),
        ((GARNET.transition, np.zeros((3, 4))), {}, "(S, A) = (4, 3)"),
        (([sparse.eye(2), sparse.eye(3)], 0), {}, "(2, 2) and (3, 3)"),
        (([[[1]], [1]], 0), {}, "rectangular"),
        ({"transition": TRANSITION, "reward": REWARD, "discount": 0.5}, {}, "Unknown array 'discount'"),
        ({"transition": TRANSITION}, {}, "no reward"),
        ({"transition": TRANSITION, "reward": REWARD, "terminal": [1, 2]}, {}, "must be a mask"),
        (GARNET, {"start": 4}, "one of the ids 0, 1, 2, 3"),
        (GARNET, {"layout": "aas"}, "`layout` must be"),
        (3, {}, "this int"),
        ("garnet:10,5,10,4", {}, 'mdp="garnet:10,5,10" and features="gaussian:4"'),
        ("garnet:10", {}, "three whole numbers"),
        ("garnet:3,2,2", {"reward_range": (1, 0)}, "`reward_range`"),
        ("model.pkl", {}, "Unknown MDP"),
        ("gym:Nowhere-v0", {}, "cannot make"),
        ("gym:CartPole-v1", {}, "no transition table"),
        ("gym:FrozenLake-v1", {"start": 5}, "is terminal"),
    ],
)
def test_bad_sources_name_the_cause(source, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_mdp(source, **options)


class Touches:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    bait, path = Touches(tmp_path / "unpickled"), tmp_path / "m.npz"
    np.savez(path, transition=TRANSITION, reward=np.array([bait]))
    with pytest.raises(InputError, match="reward holds pickled"):
        load_mdp(path)
    path.write_bytes(pickle.dumps(bait))
    with pytest.raises(InputError, match="not an .npz"):
        load_mdp(path)
    assert not bait.path.exists()


def test_huge_sources_are_refused_before_allocating(tmp_path):
    def headers_only(name, **shapes):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for key, shape in shapes.items():
                with archive.open(f"{key}.npy", "w") as file:
                    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
        return tmp_path / name

    (tmp_path / "m.csv").write_text(HEADER + "".join(f"{s},0,{s},1,0\n" for s in range(5000)))
    sources = [
        "garnet:100000,5,3",
        "garnet:100,1000000,3",
        tmp_path / "m.csv",
        headers_only("a.npz", transition=(5000, 2, 5000), reward=(5000, 2)),
        headers_only("b.npz", transition=(2, 2, 2), reward=(2, 2), features=(2, 2, 10**9)),
        ([sparse.eye(50000)] * 2, np.zeros((50000, 2))),
        SimpleNamespace(P={s: {0: [(1.0, s, 0, False)]} for s in range(5000)}),
    ]
    tracemalloc.start()
    try:
        for source in sources:
            with pytest.raises(InputError, match="too large"):
                load_mdp(source)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_cliff_walking_ends_at_its_goal():
    env = gymnasium.make("CliffWalking-v1")
    for source in ("gym:CliffWalking-v1", env, env.unwrapped):
        mdp = load_mdp(source)
        assert np.flatnonzero(mdp.terminal).tolist() == [47] and mdp.states == 48
        assert mdp.start @ optimal_values(mdp, 0.95) == pytest.approx(-(1 - 0.95**13) / 0.05)


def test_a_state_entered_with_and_without_the_flag_goes_on():
    env = SimpleNamespace(P={0: {0: [(0.5, 0, 1.0, False), (0.5, 0, 3.0, True)]}}, initial_state_distrib=[1.0])
    mdp = load_mdp(env)
    assert mdp.state_names == ("0", "end")
    np.testing.assert_allclose(optimal_values(mdp, 0.9), [2 / (1 - 0.45), 0], atol=1e-12)


def test_wrappers_that_change_the_problem_are_refused():
    env = gymnasium.make("FrozenLake-v1")
    assert load_mdp(gymnasium.wrappers.FlattenObservation(env)).states == 16
    with pytest.raises(InputError, match="TransformReward.*env.unwrapped"):
        load_mdp(gymnasium.wrappers.TransformReward(env, lambda reward: -reward))
