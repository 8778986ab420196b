"""How the search's programs are compiled and run: in float64, on the host's CPU, a batch at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from ac_gq_jax.runtime import BATCHED_WORK, cpu_options

# LAPACK's routines, by their cost beside a solve of the same size.
ROUTINES = dict.fromkeys(("lu", "cholesky", "triangular_solve"), 1) | dict.fromkeys(
    ("qr", "geqrf", "householder_product", "eig", "eigh", "svd", "schur"), 32
)


@contextmanager
def on_host() -> Iterator[None]:
    """Compute in float64 on the CPU, whatever the accelerator. Each thread must enter this for itself."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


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


def solve_work(jaxpr: Jaxpr) -> int:
    """Return the work of a program's largest call to LAPACK, counted as `BATCHED_WORK` is."""
    works = [1]
    for equation in jaxpr.eqns:
        works += map(solve_work, jaxprs_in_params(equation.params))
        if cost := ROUTINES.get(equation.primitive.name):
            shapes = [getattr(each.aval, "shape", ()) for each in equation.invars]
            works.append(cost * max(map(math.prod, shapes)) * min(shapes[0][-2:]))
    return max(works)


def inputs_used(jaxpr: Jaxpr) -> list[bool]:
    """Say, for each input of a program, whether it can affect an output."""
    needed = {each for each in jaxpr.outvars if isinstance(each, Var)}
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(each for each in equation.invars if isinstance(each, Var))
    return [each in needed for each in jaxpr.invars]
