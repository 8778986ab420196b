"""The command, as a user meets it."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
from support import ROOT

from ac_gq_jax.catalogue import built_in
from ac_gq_jax.cli import main

COMMAND = [sys.executable, "-m", "ac_gq_jax"]
MOVES = np.full((2, 2, 2), 0.5)
GOOD = {"transition": MOVES, "reward": np.eye(2), "features": np.eye(2)[None].repeat(2, 0)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "arrays", "cause"),
    [
        ("run gq --gamma 1", {}, "gamma must lie in [0, 1)"),
        ("run gq --seeds 2.5", {}, "--seeds must be a whole number"),
        ("run gq --alpha -1", {}, "--alpha must be at least 0"),
        ("run gq --alpha nan", {}, "--alpha must be a number"),
        ("run gq --horizons 10,10", {}, "no value twice"),
        ("run gq --widths 8", {}, "unrecognized arguments: --widths"),
        ("run gq --batch 8", {}, "--batch applies only with"),
        ("run gq --config missing.toml", {}, "missing.toml"),
        ("run gq --processes 2", {}, "go together"),
        ("run ac --widths 60000 --depth 2", {}, "the limit is"),
        ("run ac --seeds 1e6 --alpha 1,2", {}, "the limit is"),
        ("run reinforce", {}, "Unknown algorithm"),
        ("run gq", {"transition": 0.9 * MOVES}, "sum to 0.9"),
        ("run ac", {"reward": np.full((2, 2), np.nan)}, "NaN"),
        ("run ac", {"reward": np.ones(3)}, "reward must have shape"),
        ("run gq", {"features": np.ones((2, 2, 2))}, "linearly dependent"),
        (
            "run gq",
            {"transition": np.eye(2)[:, None].repeat(2, 1), "reward": [1, 1], "start": [0.5, 0.5], "layout": "sas"},
            "--restart",
        ),
        ("reproduce gq-rat", {}, "Did you mean gq-rate?"),
        ("plot .", {}, "no stored results"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(words, arrays, cause, capsys, tmp_path):
    np.savez("mdp.npz", **(GOOD | arrays))
    extra = ["--out", "run.nc", *["--mdp", "mdp.npz"] * bool(arrays)] * words.startswith("run")
    assert main(words.split() + extra) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run.nc").exists()


def test_run_takes_flags_over_a_config_file(tmp_path, capsys):
    (tmp_path / "run.toml").write_text("horizons = [100, 300]\nseeds = 3\nalpha-power = 0.6\n")
    assert main("run gq --config run.toml --seeds 8 --reward-range -1,1 --out run.nc".split()) == 0  # noqa: SIM905
    assert re.search(r"‖∇J‖² +grad_norm_sq +T ", capsys.readouterr().out) and (tmp_path / "run.png").exists()
    result = xr.load_dataset("run.nc")
    assert result["grad_norm_sq"].shape == (2, 8) and result["reward"].min() < 0
    assert json.loads(result.attrs["config"])["alpha_power"] == [0.6]


def test_help_does_not_import_jax():
    code = "import sys, ac_gq_jax.cli as c; c.main(['list']); assert 'jax' not in sys.modules"
    assert "gq-rate" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_the_smoke_profile(tmp_path, capsys):
    assert main(["reproduce", "--profile", "smoke", "--out", "out"]) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [entry["name"] for entry in summary["experiments"]] == list(built_in())
    assert {"experiment", "quantity", "along", "label", "claimed", "slope", "low", "high", "verdict"} < set(
        summary["rates"][0]
    )
    assert {rate["verdict"] == "tight" for rate in summary["rates"] if rate["control"]} == {False}
    for name in built_in():
        assert b"/Type3" not in (tmp_path / f"out/{name}.pdf").read_bytes()
        assert "case" in xr.load_dataset(f"out/{name}.nc").dims
    page, printed = (tmp_path / "out/report.html").read_text(), capsys.readouterr()
    assert page.count("data:image/png") == len(built_in()) + 1 and page.count("data:image/svg") == 2
    assert page.index("data:image/png") < page.index("Greedy-GQ</h2>") < page.index("Actor-critic</h2>")
    assert "\r" not in printed.err and "\x1b" not in printed.err and f"{len(built_in())} experiments" in printed.err
    headings = [line.partition(":")[0] for line in printed.out.split("\n\n")[-1].splitlines() if line[0] != " "]
    assert headings[:3] == ["Greedy-GQ", "Actor-critic", "Still open"] and headings[-1] == "Report"


@pytest.mark.slow
def test_an_edited_copy_of_an_experiment(tmp_path, capsys):
    source = (ROOT / "experiments/gq_temperature.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace("Greedy-GQ, the abstract's", "<i>Mine</i> & the abstract's"))
    (tmp_path / "broken.py").write_text(source.replace("sigma=SIGMAS", "sigma=1 / 0"))
    words = ["--profile", "smoke", "--out", "out"]
    assert main(["reproduce", "broken.py", "mine", *words]) == 1
    assert "broken failed: ZeroDivisionError" in capsys.readouterr().out
    assert "&lt;i&gt;Mine&lt;/i&gt; &amp;" in (tmp_path / "out/report.html").read_text()

    stored = (tmp_path / "out/mine.nc").read_bytes()
    assert main(["reproduce", "mine", *words]) == 0 and "already finished" in capsys.readouterr().err
    assert main(["reproduce", "mine", "--out", "out"]) == 2 and "--force" in capsys.readouterr().err
    shutil.move("mine.py", "mine.txt")
    assert main(["plot", "out"]) == 0 and re.search("mine +‖∇J‖²", capsys.readouterr().out)
    shutil.move("mine.txt", "mine.py")
    assert main(["plot", "out", "mine.py"]) == 0 and (tmp_path / "out/mine.svg").exists()
    assert (tmp_path / "out/mine.nc").read_bytes() == stored

    assert main(["run", "gq", "--config", "out/mine.nc", "--case", "σ", "--out", "again.nc"]) == 0
    again, first = xr.load_dataset("again.nc"), xr.load_dataset("out/mine.nc").sel(case="σ")
    np.testing.assert_array_equal(again["grad_norm_sq"], first["grad_norm_sq"])


@pytest.mark.slow
def test_two_processes_survive_a_kill(tmp_path):
    words = ["run", "gq", "--horizons", "3e6", "--seeds", "13", "--out"]
    # Checkpoints come sooner than a user's, so that the run can be short.
    code = "from ac_gq_jax import cli; import ac_gq_jax.store.checkpoints as c; c.SAVE_SECONDS = 0; exit(cli.main())"

    def pair():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            cluster = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", "2", "--process-id"]
        commands = ([sys.executable, "-c", code, *words, "both.nc", *cluster, str(i)] for i in range(2))
        return [
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for command in commands
        ]

    processes = pair()
    try:
        deadline = time.monotonic() + 300
        while not any(tmp_path.glob("both.nc.partial/*.npz")):
            assert time.monotonic() < deadline and processes[0].poll() is None
            time.sleep(0.02)
        processes[1].kill()
        _, message = processes[0].communicate(timeout=300)
        assert processes[0].returncode != 0 and "same commands" in message and not (tmp_path / "both.nc").exists()
        processes += pair()
        (first, notes), (second, _) = (process.communicate(timeout=300) for process in processes[2:])
    finally:
        for process in processes:
            process.kill()
    assert "Result: both.nc" in first and "Result" not in second and "checkpoint" in notes
    subprocess.run([*COMMAND, *words, "one.nc"], check=True, capture_output=True)
    xr.testing.assert_allclose(xr.load_dataset("both.nc"), xr.load_dataset("one.nc"), rtol=1e-9)
