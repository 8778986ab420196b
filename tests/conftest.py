from ac_gq_jax.runtime import use_machine

use_machine()  # before JAX starts, so that tests run the programs that the command runs

import jax  # noqa: E402
import pytest  # noqa: E402


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
