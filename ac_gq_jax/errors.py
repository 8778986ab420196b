"""The errors that the command reports in one line, and the user's own line that led to one."""

import re
import sysconfig
import traceback
from pathlib import Path
from threading import Event

LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parent)
TRACED = "It is traced by JAX: use jax.numpy for numpy and math, and jnp.where, & and | for if, and and or."

on_command_line = Event()  # messages are written with flags, and elsewhere those become Python's keywords
SWITCHES = ("force", "rescale_rewards", "kernel_gap", "width_gap", "splitting")
NUMBER = r"-?\d(?:[\d.e+-]*\d)?(?!\w)|(?:ID|P)\b"
WORD = r"[\w-]+:[\d,]*\d|(?:markov|iid|mean|minibatch|nested|vr|network|ntk|gelu|uniform|sas|ass|ssa|inf|cpu|float32)\b"
QUOTED_OR_FLAG = re.compile(
    rf"`[^`]*`|(?<!\w)'[^']*'|(?<![^\s(])--(?P<name>\w(?:[\w-]*\w)?)(?![\w/-]|\.\w)"
    rf"(?: (?P<number>{NUMBER})| (?P<words>(?:{WORD})(?:(?:, | or )(?:{WORD}))*))?"
)


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return as_typed(super().__str__())


class Unsupported(InputError):
    """A limit of this package, and no mistake of the user's."""


class ProcessLost(Exception):
    """Another process of the same sweep has stopped."""


class NotPredictable(Exception):
    """The predictor does not apply. The message says why."""


def as_typed(message: str) -> str:
    """Return a message with its settings as this user would type them.

    >>> as_typed("Pass --mdp-seed 3, or --force.")
    'Pass mdp_seed=3, or force=True.'
    """

    def keyword(found: re.Match) -> str:
        if not found["name"]:
            return found[0]
        name = found["name"].replace("-", "_")
        if found["words"]:
            return f"{name}=" + re.sub(WORD, r'"\g<0>"', found["words"])
        if found["number"]:
            return f"{name}={found['number']}"
        return f"{name}=True" if name in SWITCHES else f"`{name}`"

    return message if on_command_line.is_set() else QUOTED_OR_FLAG.sub(keyword, message)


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
