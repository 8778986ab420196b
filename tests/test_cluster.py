"""Two processes on this machine, with different numbers of devices."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import xarray as xr

from ac_gq_jax import run

JOIN = """
import sys, ac_gq_jax
ac_gq_jax.use_machine()
from ac_gq_jax.sweep import cluster, devices
cluster.join_cluster(sys.argv[1], 2, int(sys.argv[2]))
"""


@contextmanager
def pair(code, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", JOIN + code, address, str(number)],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(number + 1), "JAX_PLATFORMS": "cpu"},
            cwd=folder,
            stdout=subprocess.PIPE,
            text=True,
        )
        for number in range(2)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.slow
def test_unequal_processes_give_one_processs_result(tmp_path):
    with pair("ac_gq_jax.run('gq', horizons=300, seeds=7, out='both.nc')", tmp_path) as processes:
        assert [process.wait(300) for process in processes] == [0, 0]
    both = xr.load_dataset(tmp_path / "both.nc")
    assert both.attrs["device"] == "3 × cpu"
    xr.testing.assert_allclose(both, run("gq", horizons=300, seeds=7), rtol=1e-9)


@pytest.mark.slow
def test_the_writers_refusal_stops_every_process(tmp_path):
    code = """
import pathlib
from ac_gq_jax.store.locks import locked
with devices.on_writer(locked(pathlib.Path("run.nc"))):
    try:
        with devices.on_writer(locked(pathlib.Path("run.nc"))):
            pass
    except ac_gq_jax.InputError as error:
        print(error)
"""
    with pair(code, tmp_path) as processes:
        first, second = (process.communicate(timeout=300)[0] for process in processes)
    assert "Another command is writing" in first and "Process 0 cannot write" in second


@pytest.mark.slow
def test_sigterm_ends_a_process(tmp_path):
    code = "import signal\nif sys.argv[2] == '1': signal.raise_signal(signal.SIGTERM)"
    with pair(code, tmp_path) as processes:
        assert processes[1].wait(300) == -signal.SIGTERM


@pytest.mark.slow
def test_processes_that_were_given_different_work_refuse_it(tmp_path):
    code = """
import numpy as np
mine = int(sys.argv[2])
rule = ac_gq_jax.Rule(
    start=lambda t, k: {"x": 0.0}, update=lambda t, p, s: {"x": mine - p["x"]}, errors=lambda t, p: {"e": p["x"]}
)
ac_gq_jax.run("td", horizons=9, seeds=1, out="run.nc")  # one run, on three devices
for algorithm, options in [
    ("td", {"alpha": 1 + mine}),
    ("td", {"mdp": (np.ones((1, 1, 1)), np.full((1, 1), mine))}),
    (rule, {}),
    ("td", {"out": "run.nc", "force": bool(mine)}),
]:
    try:
        ac_gq_jax.run(algorithm, horizons=9, seeds=1, **options)
    except ac_gq_jax.InputError as error:
        print("different", str(error).partition("different ")[2].partition(".")[0])
"""
    with pair(code, tmp_path) as processes:
        for process in processes:
            said = [line for line in process.communicate(timeout=300)[0].splitlines() if line.startswith("different")]
            assert said == [f"different {what}" for what in ("settings", "MDPs", "rules", "results")]
