"""The errors that the command reports in one line, and the user's own line that led to one."""

import sysconfig
import traceback
from pathlib import Path

LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parent)
TRACED = "It is traced by JAX: use jax.numpy for numpy and math, and jnp.where, & and | for if, and and or."


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class ProcessLost(Exception):
    """Another process of the same sweep has stopped."""


class NotPredictable(Exception):
    """The predictor does not apply. The message says why."""


def explain(error: Exception) -> str:
    """Return an exception in one line, with the last line of the user's own code that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    where = f" (in {frames[-1].name}, {frames[-1].filename} line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {(str(error).splitlines() or [''])[0]}{where}"


def is_users(location: str | None) -> bool:
    """Say whether a file is the user's, and no library's."""
    if not location or location.startswith("<"):
        return False
    path = Path(location)
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, LIBRARIES))
