"""How much more memory this process may take: the machine's, less what `ulimit` and control groups withhold."""

from collections.abc import Iterator
from contextlib import suppress

import psutil

from ac_gq_jax.jax_tools.control_groups import groups

# By type of file system: a group's limit, its use, and the prefix of the statistics that include its subgroups.
GROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}

Room = tuple[int, str]  # bytes, and the words that name the limit


def free_memory() -> Room:
    """Return the room under the tightest limit."""
    rooms = [(psutil.virtual_memory().available, "on this machine")]
    if psutil.LINUX:
        rooms += [*_under_ulimit(), *_under_groups()]
    free, where = min(rooms)
    return max(free, 0), where


def _under_ulimit() -> Iterator[Room]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken, f"under ulimit {flag}"


def _under_groups() -> Iterator[Room]:
    for folder, kind in groups("memory"):
        limit_file, use_file, prefix = GROUP_FILES[kind]
        with suppress(OSError, ValueError):  # a group with no limit has no such file, or the word "max"
            limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            # Cached files count as use, but the kernel gives them up on demand.
            cached = sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
            yield limit - used + cached, "under the limit of this container or job"
