import logging
import os
from pathlib import Path

from ac_gq_jax.jax_tools.runtime import make_room_for_programs, use_machine

# The tests and the commands that they start keep their compiled programs apart from the user's.
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".test-cache")
os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
use_machine()  # before JAX starts, so that tests run the programs that the command runs

import jax  # noqa: E402
import pytest  # noqa: E402


@pytest.fixture(autouse=True)
def usual_logging():
    """The command points the log at the stream of the moment, which pytest closes after the test."""
    yield
    log = logging.getLogger("ac_gq_jax")
    log.handlers, log.propagate = [], True


@pytest.fixture(autouse=True)
def fallbacks():
    """The plain core would hide a fast path's fault from every test. One that means it to run clears this list."""
    log, found = logging.getLogger("ac_gq_jax"), []

    def note(record):
        if record.module == "self_check":
            found.append(record.getMessage())
        return True

    log.addFilter(note)
    yield found
    log.removeFilter(note)
    assert not found


@pytest.fixture(autouse=True)
def room_for_programs():
    """One worker compiles thousands, and not only in `run`."""
    yield
    make_room_for_programs(30_000)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
