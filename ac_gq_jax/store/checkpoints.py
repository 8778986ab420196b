"""The finished and half-finished batches of a sweep, kept beside the result until it is written."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Event, Lock, current_thread, main_thread
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.store.files import atomically

SAVE_SECONDS = 10.0
FIRST_SAVE_SECONDS = 3.0  # a short run can be interrupted too

log = logging.getLogger("ac_gq_jax")


class Folder:
    """One result's checkpoints. They are written together, every SAVE_SECONDS."""

    def __init__(self, path: Path, writes: bool, stop: Event | None) -> None:
        self.path, self.writes, self.stop = path, writes, stop
        self.unsaved: dict[str, dict[str, NDArray]] = {}
        self.due_at = time.monotonic() + min(FIRST_SAVE_SECONDS, SAVE_SECONDS)
        self.settings: set[str] = set()  # of the sweeps that have used it
        self.resumed = False
        self._writing = Lock()  # after a signal, the main thread flushes too

    def read(self, name: str) -> dict[str, NDArray]:
        """Return a checkpoint's arrays, or none if it is missing or damaged."""
        if not (path := self.path / name).exists():
            return {}
        try:
            arrays = _read_whole(path)
        except (PermissionError, MemoryError):
            raise
        except Exception:  # zipfile and NumPy raise a dozen kinds, by where the damage is
            log.warning("The checkpoint %s is damaged, so its runs start again.", path)
            if self.writes:
                path.unlink()
            return {}
        if not self.resumed:
            log.warning("Going on from the checkpoints in %s.", self.path)
        self.resumed = True
        return arrays

    def flush(self) -> None:
        with self._writing:
            for name, arrays in list(self.unsaved.items()):
                with atomically(self.path / name) as temporary, temporary.open("wb") as file:
                    np.savez(file, allow_pickle=False, **arrays, _count=len(arrays))
                del self.unsaved[name]
        self.due_at = time.monotonic() + SAVE_SECONDS

    def clear(self, *, everything: bool) -> None:
        """Remove the checkpoints of the settings that ran, with any that a kill left half written."""
        for prefix in ["*"] if everything else self.settings:
            for path in [*self.path.glob(f"{prefix}-*.npz"), *self.path.glob(f".{prefix}-*.tmp")]:
                path.unlink()
        if any(self.path.glob("*.npz")):
            log.warning("%s keeps the checkpoints of other settings. Delete it if you will not go on.", self.path)
        with suppress(OSError):
            self.path.rmdir()


def _read_whole(path: Path) -> dict[str, NDArray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        # Checksums cover the arrays, and the count covers the list of them.
        if archive.zip.testzip() is not None or archive["_count"] != len(archive.files) - 1:
            raise ValueError("damaged")
        return {name: archive[name] for name in archive.files if name != "_count"}


_current: ContextVar[Folder | None] = ContextVar("checkpoints", default=None)
_open: set[Folder] = set()  # in every thread


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which is how a scheduler stops a job."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextmanager
def interruptible() -> Iterator[None]:
    """On Ctrl-C or SIGTERM, write every thread's finished batches. The signal then has its usual effect.

    It does nothing outside the main thread, and it leaves a program's own handler of SIGTERM in place.
    """
    listens = current_thread() is main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if listens:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except KeyboardInterrupt as interrupt:
        for folder in list(_open):
            with suppress(OSError):
                folder.flush()
        if listens and isinstance(interrupt, _Terminated):
            log.warning("Stopped by SIGTERM. The same command goes on from the last checkpoint.")
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        if listens:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def checkpointing(
    result: Path, *, writes: bool = True, stop: Event | None = None, force: bool = False
) -> Iterator[None]:
    """Let every sweep inside keep checkpoints for `result`.

    If the block succeeds, those of its sweeps' settings are removed, and under `force` those of other settings too.
    Only the main thread hears Ctrl-C, so sweeps in another are interrupted through `stop`.
    """
    folder = Folder(result.with_name(f"{result.name}.partial"), writes, stop)
    token = _current.set(folder)
    _open.add(folder)
    with interruptible():
        try:
            yield
        except BaseException:
            with suppress(OSError):  # a full disk must not hide the first error
                folder.flush()
            raise
        finally:
            _open.discard(folder)
            _current.reset(token)
    if writes:
        folder.clear(everything=force)


class Checkpoints:
    """One sweep's view of the current folder, if there is one.

    `identity` is a digest of the sweep's settings, code and devices, so that it never finds another sweep's numbers.
    `settings` is a digest of the first alone, so that what other code or devices left of this sweep is removed with it.
    None are `kept` of a sweep whose identity leaves something out.
    """

    def __init__(self, identity: str, settings: str = "", *, kept: bool = True) -> None:
        self.folder, self.prefix = _current.get(), f"{settings}-{identity}" if settings else identity
        self.kept = kept
        if self.folder is not None:
            self.folder.settings.add(settings or identity)

    def load(self, key: str) -> dict[str, NDArray]:
        return self.folder.read(f"{self.prefix}-{key}.npz") if self.folder and self.kept else {}

    def title(self) -> str | None:
        return self.folder.path.name.removesuffix(".nc.partial") if self.folder else None

    def due(self) -> bool:
        if self.folder and self.folder.stop and self.folder.stop.is_set():
            raise KeyboardInterrupt
        return self.kept and self.folder is not None and time.monotonic() >= self.folder.due_at

    def save(self, key: str, arrays: dict[str, NDArray], *, now: bool) -> None:
        if self.kept and self.folder is not None and self.folder.writes:
            self.folder.unsaved[f"{self.prefix}-{key}.npz"] = arrays
            if now:
                self.folder.flush()
