"""JAX's process-wide settings: platforms, a late `use_machine`, and random streams."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from ac_gq_jax.actor_critic import make_critic
from ac_gq_jax.jax_tools import control_groups
from ac_gq_jax.jax_tools.runtime import exact_mode, make_room_for_programs, usable_cores


def python(code, **variables):
    """Run code in a process that this one's `use_machine` has not touched."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("XLA_FLAGS", "OPENBLAS_NUM_THREADS")}
    ended = subprocess.run([sys.executable, "-c", code], env=inherited | variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


@pytest.mark.slow
def test_a_late_use_machine_does_what_it_can_and_says_what_it_cannot(tmp_path):
    code = """
import jax, numpy, threadpoolctl, ac_gq_jax
threadpoolctl.threadpool_limits(2)
jax.jit(lambda x: x + 1)(1.0)
ac_gq_jax.use_machine()
ac_gq_jax.use_machine()
jax.jit(lambda x: x * 3)(1.0)
import scipy.linalg
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"} - {1})
"""
    ended = python(code, XDG_CACHE_HOME=str(tmp_path))
    assert ended.stdout.strip() == "set()" and ended.stderr.count("JAX had already started") == 1
    assert any(tmp_path.glob("ac-gq-jax/*"))


# A platform that is not called cpu stands in for an accelerator.
PLATFORM = """
import jax, jax.extend, ac_gq_jax
from jax._src.xla_bridge import make_cpu_client
from ac_gq_jax.sweep import devices
jax.extend.backend.register_backend_factory("other", make_cpu_client)
{}
try:
    print(devices.host().client is jax.devices()[0].client)
except ac_gq_jax.InputError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platforms", "before", "expected"),
    [
        ("other", "", "False"),
        ("other", "ac_gq_jax.use_machine(); jax.devices(); ac_gq_jax.use_machine()", "False"),
        ("other", "jax.devices()", "Set JAX_PLATFORMS=other,cpu"),
        ("absent", "", "JAX cannot start"),
        ("cuda", "", "JAX_PLATFORMS"),
    ],
)
def test_a_list_of_platforms_without_the_cpu_works_or_is_refused(platforms, before, expected):
    ended = python(PLATFORM.format(before), JAX_PLATFORMS=platforms, CUDA_VISIBLE_DEVICES="")
    assert expected in ended.stdout and "already started" not in ended.stderr


OTHER_STREAMS = [lambda: jax.threefry_partitionable(False), lambda: jax.default_prng_impl("rbg")]


@pytest.mark.parametrize("setting", OTHER_STREAMS)
def test_exact_mode_draws_the_default_streams(setting):
    def draw():
        return jax.random.normal(jax.random.split(jax.random.key(0))[1], (3,))

    with jax.enable_x64(True):
        expected = np.array(draw())
    with setting(), exact_mode():
        np.testing.assert_array_equal(draw(), expected, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("setting", OTHER_STREAMS)
def test_a_critic_is_a_corner_of_a_wider_one_whatever_the_streams(setting):
    def draw(width):
        return jax.jit(lambda key: make_critic(key, np.ones((1, 1, 2)), width=width, depth=2))(jax.random.key(3))

    wide = draw(8)
    with setting():
        narrow = draw(3)
    np.testing.assert_array_equal(narrow.head, wide.head[:3])
    for small, large in zip(narrow.initial, wide.initial, strict=True):
        np.testing.assert_array_equal(small, large[:3, :3])


CACHED = "import os, jax, ac_gq_jax; os.umask(0); ac_gq_jax.use_machine(); jax.jit(lambda x: x + 1)(1.0)"


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "kept"), [(None, False), (0o755, True), (0o775, False)])
def test_only_its_owner_can_write_to_the_cache(tmp_path, mode, kept):
    folder = tmp_path / "ac-gq-jax"
    if mode:
        folder.mkdir()
        folder.chmod(mode)
        (folder / "earlier-cache").touch()
    python(CACHED, XDG_CACHE_HOME=str(tmp_path))
    assert folder.stat().st_mode & 0o777 == 0o700 and any(folder.glob("jit_*-cache"))
    assert (folder / "earlier-cache").exists() == kept


@pytest.mark.slow
def test_another_users_cache_is_not_used(tmp_path):
    ended = python("import os; os.geteuid = lambda: -1\n" + CACHED, XDG_CACHE_HOME=str(tmp_path))
    assert "belongs to another user" in ended.stderr and not any(tmp_path.glob("ac-gq-jax/*"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
@pytest.mark.parametrize(
    ("line", "system", "files", "cores"),
    [
        ("0:", "cgroup2", {"cpu.max": "250000 100000"}, 3),
        ("0:", "cgroup2", {"cpu.max": "max 100000"}, 64),
        ("2:cpu,cpuacct", "cgroup", {"cpu.cfs_quota_us": 50000, "cpu.cfs_period_us": 100000}, 1),
        ("2:cpu,cpuacct", "cgroup", {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, line, system, files, cores):
    for name, value in files.items():
        (tmp_path / name).write_text(f"{value}\n")
    (tmp_path / "cgroup").write_text(f"{line}:/job/step\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 /job {tmp_path} rw - {system} cgroup rw\n")
    monkeypatch.setattr(control_groups, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert usable_cores() == cores


@pytest.mark.slow
def test_a_sweep_takes_no_more_cores_than_its_runs_and_the_memory_allow():
    code = """
import types, psutil, ac_gq_jax
from ac_gq_jax.runs.commands import plan_of
from ac_gq_jax.jax_tools.runtime import exact_mode
from ac_gq_jax.sweep import jobs, placement
for seeds, free in [(1, 1e12), (5, 1e12), (100, 1e12), (1, 2e9), (100, 2e9), (1, 1e8)]:
    psutil.virtual_memory = lambda: types.SimpleNamespace(available=int(free))
    with exact_mode():
        [job] = jobs.make_jobs(plan_of("ac", None, None, dict(widths=4096, horizons=9, seeds=seeds)).cells, [0])
        try:
            print(placement.batch_size(job, placement.mesh_for(job)))
        except ac_gq_jax.InputError as error:
            print(str(error)[:7])
"""
    assert python(code, JAX_NUM_CPU_DEVICES="64").stdout.splitlines() == ["1", "5", "64", "1", "3", "One run"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_compiled_programs_are_dropped_only_when_memory_maps_run_short():
    traces = []
    double = jax.jit(lambda x: traces.append(x) or 2 * x)
    for most_maps, count in ((10**9, 1), (10**9, 1), (0, 2)):
        make_room_for_programs(most_maps)
        assert double(1) == 2 and len(traces) == count
