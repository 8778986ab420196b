"""The memory check, under each kind of limit."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools import control_groups
from ac_gq_jax.mdp import load_mdp, memory

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
MB = 10**6


def test_the_machines_free_memory_is_a_limit(monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * MB))
    with pytest.raises(InputError, match="0.1 GB is free on this machine"):
        load_mdp("garnet:2000,5,3")


@pytest.mark.slow
@linux
def test_ulimit_is_a_limit():
    program = """
import psutil
from ac_gq_jax.mdp import load_mdp
process = psutil.Process()
process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2 * 10**8,) * 2)
load_mdp("garnet:2000,5,3")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "0.2 GB is free under ulimit -v" in done.stderr


def v1(limit=2**63 - 4096, used=0, cached=0):
    stat = f"inactive_file 0\ntotal_inactive_file {cached}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


def v2(limit="max", used=0, cached=0):
    return {"memory.max": limit, "memory.current": used, "memory.stat": f"anon 5\nactive_file {cached}\n"}


@linux
@pytest.mark.parametrize(("line", "system", "files"), [("4:memory", "cgroup", v1), ("0:", "cgroup2", v2)])
@pytest.mark.parametrize(
    ("own", "root", "tightest", "looser"),
    [
        ("/slurm/job/step", "/", "slurm/job", "slurm/job/step"),
        ("/slurm/job/step", "/", "slurm/job/step", "slurm"),
        ("/docker/abc", "/docker/abc", ".", None),
        ("/", "/", ".", None),
    ],
)
def test_the_tightest_enclosing_group_is_a_limit(
    tmp_path, monkeypatch, line, system, files, own, root, tightest, looser
):
    groups = {
        ".": files(),
        "other": files(1),
        looser or ".": files(90 * MB),
        tightest: files(99 * MB, 70 * MB, 20 * MB),
    }
    for group, content in groups.items():
        (tmp_path / "sys" / group).mkdir(parents=True, exist_ok=True)
        for name, value in content.items():
            (tmp_path / "sys" / group / name).write_text(f"{value}\n".replace("\n\n", "\n"))
    (tmp_path / "cgroup").write_text(f"{line}:{own}\n2:cpu,cpuacct:/other\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 {root} {tmp_path}/sys rw shared:9 - {system} cgroup rw,memory\n")
    monkeypatch.setattr(control_groups, "PROCESS", tmp_path)
    assert memory.free_memory() == (49 * MB, "under the limit of this container or job")


def test_a_system_without_groups_has_only_the_machines_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(control_groups, "PROCESS", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=MB))
    assert memory.free_memory() == (MB, "on this machine")
