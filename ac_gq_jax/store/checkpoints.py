"""The finished and half-finished batches of a sweep, kept beside the result until it is written."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from threading import Event

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.store.files import atomically

SAVE_SECONDS = 10.0


class Folder:
    """One result's checkpoints. They are written together, every SAVE_SECONDS."""

    def __init__(self, path: Path, writes: bool, stop: Event | None) -> None:
        self.path, self.writes, self.stop = path, writes, stop
        self.unsaved: dict[str, dict[str, NDArray]] = {}
        self.saved_at = time.monotonic()

    def flush(self) -> None:
        for name in list(self.unsaved):
            with atomically(self.path / name) as temporary, temporary.open("wb") as file:
                np.savez(file, allow_pickle=False, **self.unsaved.pop(name))
        self.saved_at = time.monotonic()


_current: ContextVar[Folder | None] = ContextVar("checkpoints", default=None)


@contextmanager
def checkpointing(result: Path, *, writes: bool = True, stop: Event | None = None) -> Iterator[None]:
    """Let every sweep inside keep checkpoints for `result`. They are removed if the block succeeds.

    Only the main thread hears Ctrl-C, so sweeps in another are interrupted through `stop`.
    """
    folder = Folder(result.with_name(f"{result.name}.partial"), writes, stop)
    if folder.path.exists():
        logging.getLogger("ac_gq_jax").warning("Going on from any checkpoints of these settings in %s.", folder.path)
    token = _current.set(folder)
    try:
        yield
    except KeyboardInterrupt:
        folder.flush()
        raise
    finally:
        _current.reset(token)
    if writes:
        shutil.rmtree(folder.path, ignore_errors=True)


class Checkpoints:
    """One sweep's view of the current folder, if there is one.

    `identity` names the sweep's settings, code and devices, so that it never finds another sweep's numbers.
    """

    def __init__(self, identity: str) -> None:
        self.folder, self.identity = _current.get(), identity

    def load(self, key: str) -> dict[str, NDArray]:
        if self.folder is None or not (path := self.folder.path / f"{self.identity}-{key}.npz").exists():
            return {}
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)

    def title(self) -> str | None:
        return self.folder.path.name.removesuffix(".nc.partial") if self.folder else None

    def due(self) -> bool:
        if self.folder and self.folder.stop and self.folder.stop.is_set():
            raise KeyboardInterrupt
        return self.folder is not None and time.monotonic() - self.folder.saved_at >= SAVE_SECONDS

    def save(self, key: str, arrays: dict[str, NDArray], *, now: bool) -> None:
        if self.folder is not None and self.folder.writes:
            self.folder.unsaved[f"{self.identity}-{key}.npz"] = arrays
            if now:
                self.folder.flush()
