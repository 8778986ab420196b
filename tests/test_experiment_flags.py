"""Experiments as a user runs them: with flags, as scripts, and as copies."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT

from ac_gq_jax import InputError, reproduce, run
from ac_gq_jax.catalogue import PAPERS, built_in, find
from ac_gq_jax.cli import main
from ac_gq_jax.core.settings import flag
from ac_gq_jax.errors import as_typed
from ac_gq_jax.report.answers import THEOREMS
from ac_gq_jax.store import results

EXPERIMENT = '''"""Mine."""
import ac_gq_jax as a
from ac_gq_jax.report import Description, panels
def run(profile):
    small = {"horizons": 40, "seeds": 2}
    return {"one": a.run("td", alpha=0.3, **small), "list": a.run("td", alpha=[1, 2], sampling="iid", **small)}
def judge(cases): return []
def draw(cases, rates): return panels(1, 1)[0]
def describe(cases, rates): return Description(claim="", settings="", seen="")
'''
SMOKE = ["--profile", "smoke", "--out", "out"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(EXPERIMENT)
    return tmp_path


def stored(folder, name, setting):
    configs = json.loads(results.load(folder / f"out/{name}.nc").attrs["config"])
    return [config[setting] for config in configs.values()]


def caption(folder):
    return json.loads((folder / "out/summary.json").read_bytes())["experiments"][0]["settings"]


@pytest.mark.parametrize(
    ("value", "steps", "words"), [("0.05", [[0.05], [1, 2]], "α=0.05/√T, 1/√T or"), ("5,4", [[0.3], [4, 5]], "or 5/√T")]
)
def test_one_value_replaces_one_and_a_list_a_list(value, steps, words, folder):
    assert main(["reproduce", "mine", "--alpha", value, "--seeds=3", *SMOKE]) == 0
    assert stored(folder, "mine", "alpha") == steps and stored(folder, "mine", "seeds") == [3, 3]
    assert words in caption(folder) and "β" not in caption(folder)
    assert f"mine.py --profile smoke --alpha {value} --seeds 3" in (folder / "out/report.md").read_text()
    assert json.loads(run("td", horizons=40, seeds=2).attrs["config"])["alpha"] == [1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("mine --widths 8", "--widths changes nothing"),
        ("mine --beta 2 --seeds 3", "--beta changes nothing"),
        ("mine --batch 2", "--batch changes nothing"),
        ("mine --horizons 10,20", "--horizons changes nothing"),
        ("gq-rate --sampling iid", "tells its cases apart"),
        ("gq-rate --steps 100", "Did you mean --horizons?"),
        ("papers --seeds 0", "--seeds must be at least 1"),
    ],
)
def test_a_flag_that_changes_nothing_is_refused(words, cause, folder, capsys):
    assert main(["reproduce", *words.split(), *SMOKE]) == 2
    assert cause in capsys.readouterr().err and not list(folder.glob("out/*.nc"))


def test_a_flag_may_not_merge_two_cases(folder):
    (folder / "mine.py").write_text(EXPERIMENT.replace('alpha=[1, 2], sampling="iid"', "alpha=1"))
    assert "two of the experiment's sweeps the same" in reproduce("mine", alpha=0.5, out="out")["failed"]["mine"]


def test_other_flags_do_not_replace_a_result(folder):
    (folder / "other.py").write_text(EXPERIMENT.replace('a.run("td", alpha=0.3', 'a.run("gq", alpha=0.3'))
    reproduce("mine", "other", seeds=3, sigma=2, out="out")
    made = (folder / "out/mine.nc").stat().st_mtime_ns
    reproduce("mine", "other", seeds=3, sigma=2, out="out")
    reproduce("mine", seeds=3, out="out")  # sigma did nothing to it
    for other in ({}, {"seeds": 4}):
        with pytest.raises(InputError, match=r"other settings \(`seeds`\)"):
            reproduce("mine", out="out", **other)
    assert (folder / "out/mine.nc").stat().st_mtime_ns == made


def test_every_experiment_is_a_script_whose_fixed_settings_exist():
    from ac_gq_jax import algorithms
    from ac_gq_jax.core.cells import settings_of

    known = {flag(name) for rule in algorithms.built_in() for name in settings_of(algorithms.get_rule(rule))}
    for name, experiment in built_in().items():
        source = experiment.path.read_text()
        assert 0 < source.find("run_script(__file__)") < source.find("\nfrom "), name
        assert set(map(flag, getattr(experiment.load(), "FIXED", ()))) <= known, name


def test_the_group_papers_has_a_fit_of_each_rate_and_every_figure():
    assert [one.name for one in find(["papers"])] == list(PAPERS) and find(["all"]) == list(built_in().values())
    assert {name for name, one in built_in().items() if "figure" in one.answers.lower()} <= set(PAPERS)
    assert {theorem.figure for theorem in THEOREMS} | {"ac-rate", "ac-width-gap"} <= set(PAPERS)


@pytest.mark.slow
def test_a_script_runs_in_place_and_as_a_copy_with_its_own_helper(folder):
    def script(path, *words):
        done = subprocess.run([sys.executable, path, *words, *SMOKE], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads((folder / "out/summary.json").read_bytes())["experiments"][-1]

    entry = script(ROOT / "experiments/gq_garnet_2.py", "--seeds", "10", "--alpha", "0.05")
    assert entry["built_in"] and (folder / "out/gq-garnet-2.png").exists()
    assert "α=0.05;" in entry["settings"] and "0.1" not in entry["settings"] and "of 10 runs" in entry["settings"]

    shutil.copy(ROOT / "experiments/gq_garnet_2.py", "copy_2.py")
    assert "α=0.1;" in script("copy_2.py")["settings"]
    helper = (ROOT / "experiments/_section_v.py").read_text()
    (folder / "_section_v.py").write_text(helper.replace('"alpha": 0.1', '"alpha": 0.02'))
    assert "α=0.02;" in script("copy_2.py")["settings"]


def test_a_users_helper_wins_also_inside_ours(folder):
    (folder / "mine.py").write_text(f"{EXPERIMENT}from ._section_v import GQ_CHOICES")
    assert "leaves open" in find(["mine"])[0].load().GQ_CHOICES
    (folder / "_common.py").write_text((ROOT / "experiments/_common.py").read_text() + "GQ_CHOICES = 'mine'")
    assert find(["mine"])[0].load().GQ_CHOICES == "mine"
    assert "leaves open" in built_in()["gq-rate"].load().GQ_CHOICES


@pytest.mark.parametrize(
    ("rule", "typed", "advice"),
    [
        ("td", "steps", "Did you mean horizons?"),
        ("td", "lam", "Did you mean trace?"),
        ("td", "lr", "Did you mean alpha?"),
        ("td", "alpha_powr", "Did you mean alpha_power?"),
        ("gq", "lam", "The settings are"),
    ],
)
def test_a_hint_fits_the_slip(rule, typed, advice, capsys):
    with pytest.raises(InputError, match=advice):
        run(rule, **{typed: 1})
    assert main(["run", rule, flag(typed), "1", "--out", "r.nc"]) == 2
    assert ("Did you mean --" in capsys.readouterr().err) == advice.startswith("Did")


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("--alpha-power must be at most 2.", "`alpha_power` must be at most 2."),
        ("Pass --gamma 0.99.", "Pass gamma=0.99."),
        ("only with --sampling markov or iid.", 'only with sampling="markov" or "iid".'),
        ("as in --features gaussian:3.", 'as in features="gaussian:3".'),
        ("Choose another --out, or pass --force.", "Choose another `out`, or pass force=True."),
        ("Run `ac-gq reproduce --out a` on a--b.nc, --x.csv or '--y'.", None),
    ],
)
def test_in_python_a_message_names_keywords(message, in_python):
    assert as_typed(message) == str(InputError(message)) == (in_python or message)
