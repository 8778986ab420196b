"""Locks, checkpoints, result files, and telling our files from others'."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import fields, replace

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from stored.unlike import TABLE
from support import ROOT, untidy

from ac_gq_jax import InputError, Rule, run
from ac_gq_jax.jax_tools.runtime import exact_mode
from ac_gq_jax.mdp import MDP, load_mdp, make_mdp
from ac_gq_jax.mdp.io.read_npz import MAKER
from ac_gq_jax.report.pages import PAGES, write_pages
from ac_gq_jax.runs.commands import plan_of
from ac_gq_jax.store import results
from ac_gq_jax.store.cases import join_cases, split_cases
from ac_gq_jax.store.checkpoints import Checkpoints, checkpointing
from ac_gq_jax.store.locks import locked
from ac_gq_jax.store.mdps import mdp_arrays, stored_mdp, stored_mdps
from ac_gq_jax.store.ownership import METADATA, TITLE, is_ours, refuse_foreign
from ac_gq_jax.store.upgrades import upgrade
from ac_gq_jax.sweep.dataset import check_size, planned_mdps

STORED = ROOT / "tests/stored/version-1/gq.nc"
ARRAYS = {"tick": np.array(7), "error": np.arange(4.0)}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_claim_refuses_a_second_command_until_the_first_is_killed(tmp_path):
    out = tmp_path / "run.nc"
    code = "import sys, pathlib, ac_gq_jax.store.locks as l\nwith l.locked(pathlib.Path(sys.argv[1])): input('held\\n')"
    with subprocess.Popen([sys.executable, "-c", code, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline().strip() == b"held"
        for _ in range(2):  # a refusal must not free the claim
            with pytest.raises(InputError, match="Another command is writing"), locked(out):
                pass
        with locked(tmp_path / "other.nc"):
            pass
        first.kill()
    with locked(out), pytest.raises(InputError), locked(tmp_path / "sub/../run.nc"):
        pass
    assert names(tmp_path) == []


def interrupt(out, *sweeps, error=KeyboardInterrupt):
    with suppress(error), checkpointing(out):
        for sweep in sweeps:
            Checkpoints(*sweep).save("0", ARRAYS, now=False)
        raise error


def held(out, *sweep):
    with checkpointing(out, writes=False):
        return Checkpoints(*sweep).load("0")


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_success_removes_only_the_checkpoints_of_its_own_settings(error, tmp_path):
    out, old, new, other = tmp_path / "run.nc", ("old", "mine"), ("new", "mine"), ("new", "theirs")
    interrupt(out, old, new, other, error=error)
    assert held(out, *old) and not held(out, "newer", "mine")
    with checkpointing(out):
        Checkpoints(*new)
    assert held(out, *other) and not held(out, *old) and not held(out, *new)
    with checkpointing(out, force=True):
        Checkpoints(*new)
    assert names(tmp_path) == []


@pytest.mark.slow
def test_a_checkpoint_damaged_anywhere_is_dropped_or_read_right(tmp_path, caplog):
    out = tmp_path / "run.nc"
    interrupt(out, ["sweep"])
    [path] = tmp_path.glob("*/*.npz")
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            if arrays := held(out, "sweep"):
                np.testing.assert_equal(arrays, ARRAYS)
    assert "is damaged, so its runs start again" in caplog.text


TERMINATED = """
import pathlib, signal, sys, threading, numpy
from ac_gq_jax.store.checkpoints import *

def sweep(then):
    with checkpointing(pathlib.Path(sys.argv[1])):
        Checkpoints("sweep").save("0", {"tick": numpy.array(7)}, now=False)
        then()

if sys.argv[2] == "main":
    sweep(lambda: signal.raise_signal(signal.SIGTERM))
with interruptible():
    ready = threading.Event()
    threading.Thread(target=sweep, args=[lambda: (ready.set(), threading.Event().wait())], daemon=True).start()
    ready.wait()
    signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.parametrize("thread", ["main", "worker"])
def test_sigterm_writes_finished_batches_and_then_ends_the_process(thread, tmp_path):
    ended = subprocess.run([sys.executable, "-c", TERMINATED, tmp_path / "run.nc", thread], capture_output=True)
    assert ended.returncode == -signal.SIGTERM and b"Traceback" not in ended.stderr
    assert held(tmp_path / "run.nc", "sweep") == {"tick": 7}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_the_handler_of_sigterm_is_left_as_it_was(handler, tmp_path):
    before = signal.signal(signal.SIGTERM, handler)
    interrupt(tmp_path / "run.nc")
    assert signal.signal(signal.SIGTERM, before) is handler


ATTRS = {"none": None, "yes": True, "list": ["a", "b"], "one": [1], "big": 10**10, "λ": 1, "mode": "r", "map": {"a": 1}}
AWKWARD = {
    "greek": xr.Dataset({"δ": ("λ", [1.0, 2.0]), "x%CE%B4": ("é", [3.0])}, {"λ": [0.5, 0.9]}),
    "slashes": xr.Dataset({"a/b": ("step size", [1.0]), "-c ": 2.0}, {"run time": ("step size", [3.0])}),
    "large": xr.Dataset({"seed": ("T", [2**63 - 1, 1])}, {"T": [10**10, 10], "key": ("T", np.uint32([2**32 - 1, 0]))}),
    "attrs": xr.Dataset({"error": ("T", [1.0], ATTRS | {"scale_factor": 2.0, "data": "x"})}, attrs=ATTRS),
    "text": xr.Dataset({"note": ("mdp", ["", ""])}, {"mdp": ["río", "lake"], "states": ("mdp", [9, 4]), "by": "me"}),
    "empty": xr.Dataset({"error": (("T", "failed"), np.zeros((2, 0)))}, {"failed": np.zeros(0)}),
    "types": xr.Dataset({"root": ("r", [1j, 0.1]), "half": ("r", np.float16([1, 2]))}, {"r": [None, 3.0]}),
    "repeats": xr.Dataset({"ok": (("case", "flag"), np.eye(2) > 0)}, {"case": [1, 1], "flag": [True, False]}),
}


def through_a_file(dataset, folder):
    results.save(dataset, folder / "one.nc")
    assert xr.load_dataset(folder / "one.nc", engine="scipy").attrs["format_version"] == results.FORMAT_VERSION
    loaded = results.load(folder / "one.nc")
    del loaded.attrs["format_version"]
    return loaded


@pytest.mark.parametrize("name", AWKWARD)
def test_what_netcdf3_cannot_hold_survives_a_file(name, tmp_path):
    loaded = through_a_file(AWKWARD[name], tmp_path)
    xr.testing.assert_identical(loaded, AWKWARD[name])
    assert repr(loaded.attrs) == repr({key: AWKWARD[name].attrs[key] for key in loaded.attrs})
    if name == "large":
        assert loaded["T"].dtype == np.int64 and loaded["seed"].values[0] == 2**63 - 1


def test_cases_of_every_shape_survive_together(tmp_path):
    errors = xr.Dataset(
        {"error": (("mdp", "gamma"), [[1.0, 2.0], [3.0, 4.0]])},
        {
            "mdp": ["b", "a"],
            "gamma": [0.9, 0.5],
            "effective_horizon": ("gamma", [10.0, 2.0]),
            "states": ("mdp", [9, 4]),
        },
    )
    cases = AWKWARD | {
        "both": errors,
        "turned": errors.transpose().isel(gamma=[1]),
        "one mdp": errors.sel(mdp="a"),
        "unlabelled": errors.drop_vars("mdp"),
        "stacked": errors.stack(cell=["mdp", "gamma"]),
        "numbered": xr.Dataset({0.5: ("T", [2.0]), 2: 3.0}),
        "not an mdp": xr.Dataset({"start": ("state", [1, 0]), "reward": ("T", [1.0, np.nan])}),
        "words": xr.Dataset({"error": "diverged"}, {"unused": [1, 2]}),
    }
    joined = through_a_file(join_cases(cases), tmp_path)
    split = split_cases(joined)
    assert list(split) == list(cases) and split["both"]["states"].dtype == np.int64
    for label, case in cases.items():
        xr.testing.assert_identical(split[label], case)
        assert list(split[label]) == list(case)


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_cases_that_are_alike_survive_together(name, tmp_path):
    cases = {"a": AWKWARD[name], "b": AWKWARD[name].assign_attrs(other=1)}
    assert_same_cases(split_cases(through_a_file(join_cases(cases), tmp_path)), cases)


def assert_same_cases(actual, expected):
    assert list(actual) == list(expected)
    for label, case in expected.items():
        xr.testing.assert_identical(actual[label], case)


def test_cases_with_their_own_axes_take_no_more_room_than_their_data(tmp_path):
    cases = {dim: xr.Dataset({"error": (dim, np.arange(1000.0))}, {dim: np.arange(1000.0)}) for dim in "abc"}
    joined, data = join_cases(cases), sum(case.nbytes for case in cases.values())
    assert_same_cases(split_cases(through_a_file(joined, tmp_path)), cases)
    assert joined.nbytes < 1.1 * data and (tmp_path / "one.nc").stat().st_size < 1.1 * data
    plain = xr.load_dataset(tmp_path / "one.nc")
    assert plain["case"].values[1] == "b" and plain["case1.error"].sel({"case1.b": 7}) == 7


def test_cases_that_are_alike_are_stacked_if_a_file_can_hold_that(tmp_path, monkeypatch):
    cases = {
        label: xr.Dataset({"error": ("T", [1, last])}, {"T": [10, 20]}) for label, last in {"a": 2, "b": 3}.items()
    }
    split = split_cases(through_a_file(join_cases(cases), tmp_path))
    assert xr.load_dataset(tmp_path / "one.nc")["error"].sel(case="b", T=20) == 3
    assert split["b"]["error"].dtype == np.float64 and split["b"]["T"].dtype == np.int64
    limit_variables_to(16, monkeypatch)
    assert_same_cases(split_cases(through_a_file(join_cases(cases), tmp_path)), cases)


def limit_variables_to(size, monkeypatch):
    for module in ("cases", "mdps", "netcdf"):
        monkeypatch.setattr(f"ac_gq_jax.store.{module}.MAX_BYTES", size)


def with_everything():
    """An MDP with every optional array."""
    plain = untidy(0)
    names = {"state_names": ["río", "b", "c", ""], "action_names": ["left", "right", "stay"]}
    policies = {"behaviour": plain.behaviour, "target": np.eye(3)[[0, 1, 0, 2]]}
    more = {"start": [0.5, 0.5, 0, 0], "terminal": [0, 0, 1, 0], "features": plain.features}
    more |= {"theta0": [1, 2, 3], "random_rewards": [[0, 0, 1, 0.5, 0], [0, 0, 1, 0.5, 2]]}
    return make_mdp(plain.transition, np.ones((4, 3)) * [[1], [2], [0], [3]], **names, **policies, **more)


SMALL = {"horizons": 4, "seeds": 2, "records": 2, "predict": False, "sampling": "synchronous"}
STILL = Rule(
    start=lambda task, key: {"x": 0.0},
    update=lambda task, params, sample: {"x": 0 * params["x"]},
    errors=lambda task, params: {"e": params["x"]},
)
GARNETS = ["garnet:6,2,2", "garnet:3,2,2"]
UNEVEN = SMALL | {"mdp": ["garnet:6,2,2", with_everything()], "mdp_seed": [1, 2], "gamma": [0.5, 0.9]}


@pytest.fixture(scope="module")
def uneven():
    return run("td", **UNEVEN)


def plan(algorithm, **settings):
    with exact_mode():
        return plan_of(algorithm, None, None, settings)


def assert_same_mdps(actual, expected):
    assert [list(mdp) for mdp in actual] == [list(mdp) for mdp in expected]
    for one, other in zip(actual, expected, strict=True):
        for name in one:
            np.testing.assert_array_equal(one[name], other[name], strict=True)


@pytest.mark.slow
def test_a_results_mdps_come_unpadded_in_the_order_of_the_grid(uneven, tmp_path):
    alone = [
        mdp_arrays(plan("td", mdp=source, mdp_seed=seed, **SMALL).cells[0].model.mdp)
        for source in UNEVEN["mdp"]
        for seed in UNEVEN["mdp_seed"]
    ]
    assert [len(mdp["start"]) for mdp in alone] == [6, 6, 4, 4]
    assert_same_mdps(stored_mdps(uneven), alone)
    assert_same_mdps(stored_mdps(through_a_file(uneven, tmp_path)), alone)
    assert_same_mdps(planned_mdps(plan("td", **UNEVEN)), alone)


@pytest.mark.slow
def test_a_result_holds_all_that_defines_an_mdp(uneven):
    given = with_everything()
    rebuilt = load_mdp(stored_mdp(uneven.isel(mdp=1, mdp_seed=0)))
    for name in {field.name for field in fields(MDP)} - {"gamma"}:  # which is a setting
        assert getattr(given, name) is not None, f"Add {name} to with_everything."
        np.testing.assert_array_equal(getattr(rebuilt, name), getattr(given, name), err_msg=name)


@pytest.mark.slow
def test_a_rules_own_target_is_not_taken_for_the_mdps(tmp_path):
    result = run(replace(STILL, errors=lambda task, params: {"target": params["x"]}), **UNEVEN | {"mdp": GARNETS})
    assert ["target" in mdp for mdp in stored_mdps(result)] == [False] * 4
    xr.testing.assert_equal(through_a_file(result, tmp_path), result)
    assert "mdp0.transition" in xr.load_dataset(tmp_path / "one.nc")


@pytest.mark.slow
@pytest.mark.parametrize("part", [{}, {"mdp": 1}, {"mdp": 0}, {"mdp": [1, 0], "mdp_seed": [1]}], ids=str)
def test_mdps_are_padded_in_memory_and_not_in_a_file(part, uneven, tmp_path):
    result = uneven.isel(part)
    xr.testing.assert_equal(through_a_file(result, tmp_path), result)
    plain = xr.load_dataset(tmp_path / "one.nc")
    moves = {name: plain[name].values for name in plain if name.endswith("transition")}
    assert len(moves) == len(stored_mdps(result))
    for number, mdp in enumerate(stored_mdps(result)):
        np.testing.assert_array_equal(moves[f"mdp{number}.transition"], mdp["transition"], strict=True)


@pytest.mark.slow
def test_mdps_stay_with_their_labels_when_xarray_cuts_a_file_down(uneven, tmp_path):
    results.save(uneven, tmp_path / "all.nc")
    part = {"mdp": [1, 0], "mdp_seed": 1}
    xr.load_dataset(tmp_path / "all.nc").isel(part).to_netcdf(tmp_path / "part.nc", engine="scipy")
    xr.testing.assert_equal(results.load(tmp_path / "part.nc"), uneven.isel(part))


@pytest.mark.slow
@pytest.mark.parametrize("other", [{}, {"horizon": 0}], ids=["alike", "unlike"])
def test_an_experiments_mdps_are_not_padded_in_a_file(other, uneven, tmp_path):
    cases = {"a": uneven, "b": uneven.isel(other)}
    assert_same_cases(split_cases(through_a_file(join_cases(cases), tmp_path)), cases)
    plain = xr.load_dataset(tmp_path / "one.nc")
    moves = [plain[name] for name in plain if name.endswith("transition")]
    assert len(moves) == 8 and not any(one.isnull().any() for one in moves)


@pytest.mark.slow
def test_mdps_of_one_size_are_stacked_if_a_file_can_hold_that(tmp_path, monkeypatch):
    settings = SMALL | {"mdp": "garnet:9,2,2", "mdp_seed": [1, 2]}
    result = run(STILL, out=tmp_path / "stacked.nc", **settings)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "stacked.nc"), result)
    limit_variables_to(result["transition"].nbytes // 2, monkeypatch)
    run(STILL, out=tmp_path / "apart.nc", **settings)
    xr.testing.assert_equal(results.load(tmp_path / "apart.nc"), result)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"mdp": "garnet:30,2,2"}, "transition"),
        ({"mdp": "garnet:2,2,2", "features": "gaussian:500"}, "features"),
        ({"horizons": 1000, "records": 1000}, "e_curve"),
    ],
)
def test_a_variable_that_no_file_holds_is_refused_before_any_run(settings, name, monkeypatch):
    limit_variables_to(10_000, monkeypatch)
    monkeypatch.setattr("ac_gq_jax.sweep.dataset.run_jobs", lambda *_: pytest.fail("It ran."))
    with pytest.raises(InputError, match=f"The variable {name} would take"):
        run(STILL, **SMALL | settings)


def test_a_runs_variable_is_counted_as_padded_along_every_axis(monkeypatch):
    table = replace(STILL, output=lambda task, params: params | {"q": 0.0 * task.mdp.available})
    limit_variables_to(8 * 2 * 100 * 20 * 20 - 1, monkeypatch)
    with pytest.raises(InputError, match="The variable final_q would take"):
        run(table, **SMALL | {"mdp": ["garnet:20,2,2", "garnet:2,20,2"], "seeds": 100})


@pytest.mark.slow
def test_the_padding_of_mdps_is_counted_against_the_memory(monkeypatch):
    one_large = plan("td", mdp=["garnet:100,2,2", *(f"garnet:{states},2,2" for states in range(3, 12))], **SMALL)
    padded = 10 * 2 * (8 * 100 * 2 * 100)  # transitions and rewards
    monkeypatch.setattr("ac_gq_jax.mdp.limits.free_memory", lambda: (2 * padded, "here"))
    check_size(one_large)
    monkeypatch.setattr("ac_gq_jax.mdp.limits.free_memory", lambda: (padded, "here"))
    with pytest.raises(InputError, match="The result needs about"):
        check_size(one_large)


def test_what_no_file_holds_is_not_written(tmp_path, monkeypatch):
    limit_variables_to(16, monkeypatch)
    with pytest.raises(InputError, match="The variable table would take"):
        results.save(xr.Dataset({"table": ("row", np.zeros(3))}), tmp_path / "one.nc")
    assert names(tmp_path) == []


@pytest.mark.parametrize("version", range(1, results.FORMAT_VERSION + 1))
def test_an_experiment_of_every_format_version_opens_whole(version):
    folder = ROOT / f"tests/stored/version-{version}"
    assert xr.load_dataset(folder / "unlike.nc").attrs["format_version"] == version
    experiment = results.load(folder / "unlike.nc")
    alone = {label: results.load(folder / f"{label}.nc") for label in ["gq", "ac", "mdps"][: 2 if version == 1 else 3]}
    assert_same_cases(split_cases(experiment), alone | {"table": TABLE})
    assert (experiment.attrs["experiment"], experiment.attrs["profile"]) == ("unlike", "smoke")


@pytest.mark.parametrize("version", range(2, results.FORMAT_VERSION + 1))
def test_the_mdps_of_every_format_version_open_whole(version):
    smaller, larger = stored_mdps(results.load(ROOT / f"tests/stored/version-{version}/mdps.nc"))
    assert smaller["transition"].shape == (2, 2, 2) and smaller["features"].shape == (2, 2, 4)
    assert larger.keys() - smaller.keys() == {"target", "state_name"}
    assert larger["state_name"].tolist() == ["río", "lake", "sea"]
    np.testing.assert_array_equal(larger["target"], [[1, 0], [0, 1], [1, 0]])


@pytest.mark.parametrize("name", ["gq.nc", "ac.nc"])
def test_version_1_is_judged_as_version_2_stored_it(name):
    first, second = (results.load(ROOT / f"tests/stored/version-{version}" / name) for version in (1, 2))
    upgraded = upgrade(first)
    assert json.loads(upgraded.attrs["judging"]) == json.loads(second.attrs["judging"])
    xr.testing.assert_equal(upgraded[list(first)], first)
    assert ("held_by_epsilon" in upgraded) == ("held_by_epsilon" in second)


def test_version_1_is_held_by_epsilon_where_that_is_large_or_the_critic_too_narrow():
    by_run = {"epsilon": (("width", "seed"), [[0.1], [0.1], [0.9]]), "delta_q": (("width", "seed"), np.ones((3, 1)))}
    first = xr.Dataset(by_run | {"expressive": ("width", [False, True, True])}, attrs={"algorithm": "ac"})
    assert upgrade(first)["held_by_epsilon"].values.tolist() == [True, False, True]


def test_a_netcdf4_file_is_not_called_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(xr.backends, "list_engines", lambda: {"scipy": None})
    (tmp_path / "again.nc").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with pytest.raises(InputError, match="is a netCDF4 file.*pip install netCDF4"):
        results.load(tmp_path / "again.nc")


def test_a_result_saved_again_as_netcdf4_opens(tmp_path):
    xr.load_dataset(STORED).to_netcdf(tmp_path / "again.nc", engine="netcdf4")
    assert (tmp_path / "again.nc").read_bytes().startswith(b"\x89HDF")
    xr.testing.assert_identical(results.load(tmp_path / "again.nc"), results.load(STORED))


@pytest.mark.parametrize("suffix", METADATA)
def test_a_figure_is_ours_only_by_its_mark(suffix, tmp_path):
    path, figure = tmp_path / f"gq{suffix}", Figure((1, 1))
    shutil.copy(STORED, tmp_path)
    figure.savefig(path, metadata=METADATA[suffix])
    assert is_ours(path)
    undated = {key: None for key in METADATA[suffix] if "Date" in key}
    another_maker = {key: value and f"{value}-plots" for key, value in METADATA[suffix].items()}
    for metadata in ({}, undated, another_maker):
        figure.savefig(path, dpi=150, metadata=metadata)
        assert not is_ours(path), metadata


@pytest.mark.parametrize(("suffix", "place"), [(".svg", b"</svg>"), (".pdf", b"1 0 obj")])
def test_a_document_that_includes_our_figure_is_not_ours(suffix, place, tmp_path):
    path = tmp_path / f"gq{suffix}"
    Figure((1, 1)).savefig(path, metadata=METADATA[suffix])
    included = re.search(rb"<svg.*</svg>|\d+ 0 obj\n<< /Creator.*?endobj\n", path.read_bytes(), re.DOTALL)[0]
    Figure((1, 1)).savefig(path, metadata=dict.fromkeys(METADATA[suffix]))
    path.write_bytes(path.read_bytes().replace(place, included + place, 1))
    assert not is_ours(path)


def test_the_published_figures_and_pages_are_ours():
    assert [path.name for path in (ROOT / "figures").iterdir() if not is_ours(path)] == []


def test_the_pages_that_we_write_are_ours(tmp_path):
    write_pages(tmp_path, {"rates": [], "experiments": [], "failed": {}})
    assert [is_ours(tmp_path / page) for page in PAGES] == [True, True, True]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.md", "# Notes"),
        ("report.md", f"# {TITLE}\n\nMy notes on it."),
        ("report.html", f"<p>{TITLE}</p>"),
        ("report.html", f"<html><head><title>{TITLE}</title></head>My notes on it.</html>"),
        ("summary.json", json.dumps([1])),
        ("summary.json", '{"loss": 1}\n{"loss": 2}'),
        ("summary.json", '{\n "rates": [\n  0.1'),
        ("summary.json", json.dumps({"rates": [0.1], "experiments": ["mine"], "failed": 0})),
        ("summary.json", json.dumps({"rates": [], "experiments": [], "failed": {}, "notes": "mine"}, indent=1)),
        ("gq.png", "?"),
        ("gq.png", ""),
        ("gq.svg", "?"),
        ("mine.npz", f"compared with {MAKER}"),
        ("mine.nc", "?"),
    ],
)
def test_other_files_are_refused_unless_forced(name, text, tmp_path):
    shutil.copy(STORED, tmp_path)
    (tmp_path / name).write_text(text)
    paths = [tmp_path / "gq.nc", tmp_path / name, tmp_path / "absent.png"]
    with pytest.raises(InputError, match=f"did not write {re.escape(str(tmp_path / name))}, and .*force=True"):
        refuse_foreign(paths, force=False)
    refuse_foreign(paths, force=True)
