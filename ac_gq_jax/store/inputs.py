"""Which of the user's files some work has read, so that its result is known to be stale once one of them changes."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import jax

from ac_gq_jax.errors import is_users
from ac_gq_jax.jax_tools.digests import digest

SYSTEM = ("/proc", "/sys", "/dev")  # these change by themselves
_read: ContextVar[set[Path] | None] = ContextVar("files read", default=None)


@cache
def _listen() -> None:
    def hear(event: str, arguments: tuple) -> None:
        if event == "open" and (found := _read.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                found.add(Path(os.fsdecode(path)).absolute())

    sys.addaudithook(hear)


@contextmanager
def noting(found: set[Path]) -> Iterator[None]:
    """Add to `found` every file that Python opens for reading in this thread."""
    _listen()
    token = _read.set(found)
    try:
        yield
    finally:
        _read.reset(token)
        if (outer := _read.get()) is not None:
            outer.update(found)


def contents(paths: Iterable[Path], apart: Iterable[str | Path] = ()) -> dict[str, str]:
    """Return a name for what each of the user's files holds now, unless it is in one of the folders `apart`."""
    compiled = jax.config.values["jax_compilation_cache_dir"]
    folders = [Path(folder).absolute() for folder in (*SYSTEM, *apart, compiled) if folder]
    kept = (path for path in sorted(paths) if is_users(str(path)) and not any(map(path.is_relative_to, folders)))
    return {str(path): digest(path.read_bytes()) for path in kept if path.is_file()}
