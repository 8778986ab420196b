import logging

from ac_gq_jax.jax_tools.runtime import use_machine

use_machine()  # before JAX starts, so that tests run the programs that the command runs

import jax  # noqa: E402
import pytest  # noqa: E402


@pytest.fixture(autouse=True)
def usual_logging():
    """The command points the log at the stream of the moment, which pytest closes after the test."""
    yield
    log = logging.getLogger("ac_gq_jax")
    log.handlers, log.propagate = [], True


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
