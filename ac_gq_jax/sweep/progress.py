"""One display of progress: a bar on a terminal, and plain lines anywhere else."""

import logging
import sys
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from ac_gq_jax.errors import as_typed

LINE_SECONDS = 30
shows_bars: ContextVar[bool] = ContextVar("bars", default=True)  # false inside work that has a display of its own
shows_notes: ContextVar[bool] = ContextVar("notes", default=True)  # false where a caption says the same


class Progress(tqdm):
    def __init__(self, total: float, title: str, *, smoothing: float = 0.1, every: float = LINE_SECONDS) -> None:
        self.plain = not sys.stderr.isatty()
        layout = "{desc}: {percentage:3.0f}%" + (", " if self.plain else "|{bar}| ") + "{remaining} left"
        waits = {"delay": every, "mininterval": every} if self.plain else {"delay": 2, "mininterval": 1}
        hidden = {} if shows_bars.get() else {"disable": True}
        super().__init__(
            total=total, desc=title, bar_format=layout, leave=False, miniters=0, smoothing=smoothing, **waits, **hidden
        )

    def display(self, msg: str | None = None, pos: Any = None) -> bool:
        if not self.plain:
            return super().display(msg, pos)
        if msg is None and self.n:
            print(self, file=sys.stderr, flush=True)
        return False


def say(notes: list[str]) -> None:
    """Tell the user what a result's notes hold."""
    for note in notes:
        level = logging.WARNING if shows_notes.get() else logging.DEBUG
        logging.getLogger("ac_gq_jax").log(level, "%s", as_typed(note))
