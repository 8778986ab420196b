"""Check an accelerator's numbers against the CPU's, and then time it: make bench DEVICE=accelerator"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

import ac_gq_jax

# A draw is a comparison, so over a long run rounding can flip one. These runs are short.
CHECKS: dict[str, dict[str, Any]] = {
    "gq": {"seeds": 32},
    "td": {"seeds": 32, "trace": 0.5},
    "ac": {"seeds": 4, "widths": 128},
}
TOLERANCE = 1e-2  # of an error's median over the seeds, in float32
# name: (rule, settings, long horizon)
CASES: dict[str, tuple[str, dict[str, Any], int]] = {
    **{f"gq, {seeds:,} seeds": ("gq", {"seeds": seeds}, 20_000) for seeds in (64, 4096, 65_536)},
    **{f"ac, 2×{width}": ("ac", {"widths": width, "seeds": 16}, 2_000) for width in (64, 1024, 4096)},
}


def check() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rule, settings in CHECKS.items():
            here, there = Path(folder, f"{rule}.nc"), Path(folder, f"{rule}-cpu.nc")
            ours = ac_gq_jax.run(
                rule, horizons=300, dtype="float32", device=jax.default_backend(), out=here, **settings
            )
            command = [sys.executable, "-m", "ac_gq_jax", "run", rule, "--config", str(here), "--out", str(there)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"JAX_PLATFORMS": "cpu"})
            theirs = xr.load_dataset(there)
            apart = max(
                float(abs(ours[one.quantity] / theirs[one.quantity] - 1).median()) for one in ac_gq_jax.fit_rates(ours)
            )
            print(f"{rule}: the errors differ from the CPU's by {apart:.1e}", flush=True)
            if not apart < TOLERANCE:
                sys.exit("That is more than rounding, so nothing is timed.")


def steps_a_second(rule: str, settings: dict[str, Any], horizon: int) -> float:
    def seconds(steps: int) -> float:
        began = time.perf_counter()
        ac_gq_jax.run(rule, horizons=steps, records=1, dtype="float32", device=jax.default_backend(), **settings)
        return time.perf_counter() - began

    short, long = np.min([[seconds(horizon // 5), seconds(horizon)] for _ in range(2)], 0)
    return settings["seeds"] * (horizon - horizon // 5) / (long - short)


if __name__ == "__main__":
    ac_gq_jax.use_machine()
    if jax.default_backend() == "cpu":
        sys.exit('JAX sees no accelerator. Install its build for yours, as in: .venv/bin/pip install "jax[cuda13]"')
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}")
    check()
    for name, case in CASES.items():
        print(f"{name:20} {steps_a_second(*case):10.3g} steps a second", flush=True)
