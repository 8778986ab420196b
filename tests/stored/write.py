"""Write the tiny results of the format version of whichever ac_gq_jax is imported: `python tests/stored/write.py`."""

import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from unlike import SWEEPS, TINY

import ac_gq_jax as ac_gq
from ac_gq_jax.store.results import FORMAT_VERSION

HERE = Path(__file__).resolve().parent


def write(folder):
    for label, (rule, settings) in SWEEPS.items():
        ac_gq.run(rule, out=folder / f"{label}.nc", **settings)
    copy = shutil.copy(HERE / "unlike.py", folder)  # a result records its experiment's path
    assert not ac_gq.reproduce(copy, profile="smoke", out=folder)["failed"]
    tiny = ac_gq.run("gq", sigma=[1, 2], features="gaussian:2", **TINY)
    with patch.object(ac_gq, "run", return_value=tiny):
        assert not ac_gq.reproduce("gq-temperature", profile="smoke", out=folder)["failed"]


if __name__ == "__main__":
    stored = HERE / f"version-{FORMAT_VERSION}"
    stored.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        for path in Path(scratch).glob("*.nc"):
            shutil.copy(path, stored)
