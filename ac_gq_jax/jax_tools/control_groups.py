"""Linux's control groups, which are how containers and Slurm limit a process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")
# By type of file system: the files that hold a group's quota of CPU time, and the period that it is for.
QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}


def groups(controller: str) -> Iterator[tuple[Path, str]]:
    """Yield the folder and type of this process's group, and of each visible group that holds it."""
    with suppress(OSError):  # a system without them
        own = {}
        for line in (PROCESS / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own["cgroup" if controllers else "cgroup2"] = Path(path)
        for line in (PROCESS / "mountinfo").read_text(errors="replace").splitlines():
            mount, _, system = line.partition(" - ")
            (root, folder), kind = mount.split()[3:5], system.split()[0]
            # A container mounts only its own part of the tree.
            if kind in own and own[kind].is_relative_to(root):
                inner = own[kind].relative_to(root)
                yield from ((folder / group, kind) for group in (inner, *inner.parents))


def cpu_quotas() -> Iterator[float]:
    """Yield how many cores' worth of time each group allows."""
    for folder, kind in groups("cpu"):
        with suppress(OSError, ValueError):  # a group with no quota has no such file, the word "max", or −1
            quota, period = (int(word) for name in QUOTA_FILES[kind] for word in (folder / name).read_text().split())
            if quota > 0:
                yield quota / period
