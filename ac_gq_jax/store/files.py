"""Writes that leave either the old file or the new one, and a name for the code that writes."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from ac_gq_jax.jax_tools.digests import digest

PACKAGES = ("ac-gq-jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which then replaces `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def versions() -> dict[str, str]:
    """Return the versions of the packages that the numbers depend on."""
    return {name: version(name) for name in PACKAGES}


@cache
def code_digest() -> str:
    """Return a name for this package's source and its libraries' versions."""
    return digest(str(versions()), *(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))))


def check_writable(path: Path) -> None:
    """Fail now, and not after the work, if a file cannot be written at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    tempfile.TemporaryFile(dir=path.parent).close()
