"""How the search's programs are compiled and run: quickly, and a batch at a time."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr

from ac_gq_jax.jax_tools.jaxprs import solve_work
from ac_gq_jax.jax_tools.runtime import BATCHED_WORK, cpu_options


def quick_jit(function: Callable) -> Callable:
    """Return `jax.jit` of a function that runs too briefly to repay careful compilation."""
    return jax.jit(function, compiler_options=cpu_options(brief=True))


def batched(function: Callable, jaxpr: Jaxpr, batch: int) -> Callable[[Any], Any]:
    """Return a function of a whole batch, from NumPy to NumPy. `jaxpr` shows what it solves for one instance."""
    safe = max(BATCHED_WORK // solve_work(jaxpr), 1)
    chunk = max(size for size in range(1, min(safe, batch) + 1) if batch % size == 0)  # a remainder compiles again
    whole = jax.vmap(function) if chunk == batch else lambda inputs: jax.lax.map(function, inputs, batch_size=chunk)
    program = quick_jit(whole)
    return lambda inputs: jax.device_get(program(inputs))
