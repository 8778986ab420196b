"""A result comes from the code and files that are there now, and nothing finished or foreign is lost."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import ROOT, untidy

from ac_gq_jax import InputError, fit_rates, plot, reproduce, run
from ac_gq_jax.cli import main
from ac_gq_jax.store import results
from ac_gq_jax.store.locks import locked
from ac_gq_jax.sweep import dataset

RULE = """import ac_gq_jax as a
from helper import GAIN
R = a.Rule(start=lambda t, k: {"x": 0.0}, update=lambda t, p, s: {"x": GAIN * s.reward},
           errors=lambda t, p: {"e": p["x"]})
"""
EXPERIMENT = '''"""Mine."""
import ac_gq_jax as a
from ac_gq_jax.report import Description, panels
def run(profile): return {"only": a.run("rule.py:R", mdp="m.csv", horizons=4, seeds=1)}
def judge(cases): return []
def draw(cases, rates): return panels(1, 1)[0]
def describe(cases, rates): return Description(claim="", settings="", seen=f"{cases['only']['final_e'].item():g}")
'''
CSV = "idstatefrom,idaction,idstateto,probability,reward\n0,0,0,1,{}\n"
SMALL = {"horizons": 40, "seeds": 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"rule.py": RULE, "helper.py": "GAIN = 1", "mine.py": EXPERIMENT, "m.csv": CSV.format(1)}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def seen(**options):
    summary = reproduce("mine", profile="smoke", out="out", **options)
    assert not summary["failed"]
    return summary["experiments"][0]["seen"]


@pytest.mark.slow
def test_an_experiment_follows_the_files_that_it_read(folder):
    assert seen() == "2"
    made = (folder / "out/mine.nc").stat().st_mtime_ns
    assert seen() == "2" and (folder / "out/mine.nc").stat().st_mtime_ns == made
    for name, text, value in [
        ("m.csv", CSV.format(3), "6"),
        ("helper.py", "GAIN = 5", "30"),
        ("rule.py", RULE.replace("0.0", "1.0"), "31"),
    ]:
        (folder / name).write_text(text)
        assert seen() == value


@pytest.mark.slow
def test_reproduce_gives_its_dtype_to_the_sweeps():
    seen(dtype="float32")
    assert json.loads(results.load(Path("out/mine.nc")).attrs["config"])["only"]["dtype"] == "float32"
    assert json.loads(run("gq", **SMALL).attrs["config"])["dtype"] == "float64"
    with pytest.raises(InputError, match="other settings"):
        seen()


@pytest.mark.parametrize("name", ["report.md", "report.html", "summary.json", "mine.png"])
def test_reproduce_keeps_what_is_not_ours(name, folder):
    (folder / "out").mkdir()
    (folder / "out" / name).write_text("my notes")
    with pytest.raises(InputError, match=f"did not write .*{name}"):
        seen()
    assert (folder / "out" / name).read_text() == "my notes" and seen(force=True) == "2"


def test_a_truncated_summary_is_written_again_only_if_forced(folder):
    seen()
    (folder / "out/summary.json").write_text('{"rates": [')
    with pytest.raises(InputError, match="did not write .*summary.json"):
        plot("out", "mine")
    assert not plot("out", "mine", force=True)["failed"]
    assert json.loads((folder / "out/summary.json").read_text())["experiments"]


def test_run_keeps_a_figure_that_is_not_ours(folder, capsys):
    (folder / "r.png").write_text("a photo")
    words = ["run", "gq", "--horizons", "40", "--seeds", "2", "--out", "r.nc"]
    assert main(words) == 2 and "did not write r.png" in capsys.readouterr().err and not (folder / "r.nc").exists()
    assert main([*words, "--force"]) == 0 and main(words) == 0


def test_a_run_in_which_all_diverge_is_drawn(folder):
    steps = "--alpha 10 --beta 10 --alpha-power 0 --beta-power 0"
    assert main(f"run gq --horizons 100,1000 --seeds 2 {steps} --out r.nc".split()) == 0 and (folder / "r.png").exists()


@pytest.mark.slow
def test_one_writer_at_a_time(folder):
    with locked(folder / "r.nc"):
        command = [sys.executable, "-m", "ac_gq_jax", "run", "gq", "--out", "r.nc"]
        other = subprocess.run(command, capture_output=True, text=True)
    assert other.returncode == 2 and "Another command is writing" in other.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "options"),
    [("td", {"beside": "tdc", "trace": [0, 0.5], "judge": "last"}), ("ac", {"widths": 8, "dtype": "float64"})],
    ids=["td", "ac"],
)
def test_a_finished_result_is_extended(rule, options, monkeypatch):
    run(rule, horizons=40, seeds=2, out="r.nc", **options)
    ran, run_jobs = set(), dataset.run_jobs

    def watch(jobs, *rest):
        ran.update((int(job.lanes["horizon"][0]), int(seed)) for job in jobs for seed in job.names[:, 1])
        return run_jobs(jobs, *rest)

    monkeypatch.setattr(dataset, "run_jobs", watch)
    extended = run(rule, horizons=[10, 40, 300], seeds=3, out="r.nc", **options)
    assert ran == {(horizon, seed) for horizon in (10, 40, 300) for seed in range(3)} - {(40, 0), (40, 1)}
    whole = run(rule, horizons=[10, 40, 300], seeds=3, **options)
    xr.testing.assert_allclose(extended, whole, rtol=1e-12)
    assert extended.attrs == whole.attrs
    for fewer in ({"horizons": [10, 40], "seeds": 3}, {"horizons": [10, 40, 300], "seeds": 2}):
        with pytest.raises(InputError, match="other settings"):
            run(rule, out="r.nc", **fewer, **options)


def test_an_edited_rule_or_mdp_does_not_replace_a_result(folder):
    run("rule.py:R", mdp="m.csv", out="r.nc", **SMALL)
    (folder / "m.csv").write_text(CSV.format(2))
    with pytest.raises(InputError, match="another reward"):
        run("rule.py:R", mdp="m.csv", out="r.nc", **SMALL)
    (folder / "m.csv").write_text(CSV.format(1))
    (folder / "helper.py").write_text("GAIN = 2")
    with pytest.raises(InputError, match="the rule has changed"):
        run("rule.py:R", mdp="m.csv", out="r.nc", **SMALL)


@pytest.mark.slow
def test_a_released_result_of_the_same_settings_is_made_again(folder):
    (folder / "r.nc").write_bytes((ROOT / "tests/stored/version-1/gq.nc").read_bytes())
    with pytest.raises(InputError, match="other settings"):
        run("gq", config="r.nc", out="r.nc", alpha=0.123)
    assert run("gq", config="r.nc", out="r.nc").attrs["format_version"] == results.FORMAT_VERSION


@pytest.mark.slow
def test_several_mdps_of_ones_own_run_again_from_the_result():
    first = run("gq", mdp=[untidy(0), "m.csv"], features="gaussian:1", gamma=[0.5, 0.9], out="r.nc", **SMALL)
    xr.testing.assert_allclose(run("gq", config="r.nc"), first)


def test_results_joined_by_xarray_are_judged():
    short, long, other = (
        run("gq", seeds=8, records=10, horizons=horizons, seed=seed)
        for horizons, seed in [([10, 30], 0), ([100, 300], 0), ([10, 30], 1)]
    )
    whole = run("gq", seeds=8, records=10, horizons=[10, 30, 100, 300])
    joined = xr.concat([short, long], "horizon", data_vars="all", join="outer")
    assert [(rate.slope, rate.claimed) for rate in fit_rates(joined)] == [
        (rate.slope, -0.5) for rate in fit_rates(whole)
    ]
    [rate] = fit_rates(xr.concat([short, other], "seed", data_vars="all"), "grad_norm_sq")
    np.testing.assert_allclose(rate.mean, (short + other)["grad_norm_sq"].mean("seed") / 2)
    for spoilt, cause in [
        (xr.concat([short, short], "seed", data_vars="all"), "same run twice"),
        (short.mean("seed"), "seeds"),
        (short.drop_attrs(), "lost its attributes"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit_rates(spoilt)


def test_a_console_without_greek(folder):
    for words in (["list"], ["algorithms"], ["claims", "--help"]):
        command = [sys.executable, "-m", "ac_gq_jax", *words]
        assert subprocess.run(
            command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True
        ).stdout


@pytest.mark.parametrize("quantile", [None, 0.5])
def test_runs_that_a_join_left_out_do_not_count_as_diverged(quantile):
    whole = run("td", horizons=[100, 300, 1000, 3000], seeds=20)
    parts = [whole.isel(horizon=[0, 1]), whole.isel(horizon=[2, 3], seed=slice(16))]
    [rate] = fit_rates(xr.concat(parts, "horizon", data_vars="all", join="outer"), "mspbe", quantile=quantile)
    assert rate.verdict == "inconclusive" and np.isnan(rate.slope)
    assert rate.reason.startswith("4 of 20 seeds were not run at every horizon")


def test_a_cell_keeps_its_fit_when_joined_to_one_with_more_runs():
    whole = run("td", horizons=[100, 300, 1000, 3000, 5000], seeds=20, alpha=[0.5, 1])
    small = whole.isel(alpha=[0], horizon=slice(4), seed=slice(16))
    joined = xr.concat([small, whole.isel(alpha=[1])], "alpha", data_vars="all", join="outer")
    [alone], [first, _] = fit_rates(small, "mspbe"), fit_rates(joined, "mspbe")
    assert (first.slope, first.verdict, first.reason) == (alone.slope, alone.verdict, alone.reason)
