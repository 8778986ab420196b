"""Time whole commands, each in a process of its own: start-up, the gain from a second core, and memory.

    python benchmarks/commands.py [start-up] [cores] [memory]

It needs Linux and two idle cores. The contenders take turns, and the least of their repeats counts.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

CORES = sorted(os.sched_getaffinity(0))
# the flags of a sweep, and its long horizon
SWEEPS = {"gq": ("gq --seeds 80", 10_000_000), "ac": ("ac --seeds 16", 1_500_000)}
BASE = {"--mdp-seed": "0,1", "--seeds": "40", "--alpha": "1,2", "--horizons": "10000"}
TENFOLD = {
    "MDPs": {"--mdp-seed": ",".join(map(str, range(20)))},
    "seeds": {"--seeds": "400"},
    "cells": {"--alpha": ",".join(str(tenths / 10) for tenths in range(1, 21))},
    "horizon": {"--horizons": "100000"},
}


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def cost(arguments: list[str], cores: int) -> Cost:
    """Run Python with these arguments in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        began, command = time.monotonic(), [sys.executable, *arguments]
        pinned = ["taskset", "-c", ",".join(map(str, CORES[:cores])), *command]
        process = subprocess.Popen(
            pinned, cwd=folder, stdout=log, stderr=log, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(Path(log.name).read_text())
        return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def sweep(flags: str) -> list[str]:
    return ["-m", "ac_gq_jax", "run", *flags.split(), "--out", "run.nc"]


def least(contenders: list[tuple[list[str], int]], repeats: int) -> list[Cost]:
    """The first turn fills the cache of programs, and so does not win."""
    return [Cost(*one) for one in np.min([[cost(*one) for one in contenders] for _ in range(repeats)], 0)]


def start_up() -> None:
    imports = ["-c", "import jax, xarray, matplotlib.pyplot"]
    bare, tiny = least([(imports, 2), (sweep("gq --horizons 100 --seeds 2"), 2)], 6)
    print(f"A tiny run: {tiny.cpu:.2f} CPU s. The imports: {bare.cpu:.2f}. Ratio {tiny.cpu / bare.cpu:.2f}")


def second_core() -> None:
    for name, (flags, horizon) in SWEEPS.items():
        contenders = [(sweep(f"{flags} --horizons {steps}"), cores) for cores in (1, 2) for steps in (1000, horizon)]
        short_one, one, short_two, two = (each.wall for each in least(contenders, 2))
        alone = (one - short_one) / (two - short_two)
        print(f"{name}: {one:.1f} s on one core, {two:.1f} on two. Ratio {one / two:.2f}; without start-up {alone:.2f}")


def memory() -> None:
    for name in ("base", *TENFOLD):
        flags = " ".join(f"{flag} {value}" for flag, value in (BASE | TENFOLD.get(name, {})).items())
        print(f"{'10 × ' * (name in TENFOLD) + name:14} {least([(sweep(f'gq {flags}'), 2)], 2)[0].megabytes:6.0f} MB")


if __name__ == "__main__":
    PARTS = {"start-up": start_up, "cores": second_core, "memory": memory}
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"Unknown part {unknown.pop()}. The parts are {', '.join(PARTS)}.")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
