"""One writer at a time for a result or a folder of results."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ac_gq_jax.errors import InputError


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the file `path` for this block, or refuse at once. The system frees the claim of a process that is killed.

    To claim a folder, claim the summary.json in it.
    """
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    marker = real.with_name(f".{real.name}.lock")
    lock = FileLock(marker)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is writing {path}. Wait for it to end, or choose another --out.") from None
    try:
        yield
    finally:
        # While it is still held, so never from under the next holder. Windows refuses, and removes it on release.
        with suppress(OSError):
            marker.unlink()
        lock.release()
