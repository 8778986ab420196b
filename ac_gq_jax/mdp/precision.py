"""How an exact solver stays exact: it computes in float64 where it can, and refuses what rounding would spoil."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import cpu_options, on_host

TOLERANCE = {"float64": 1e-6, "float32": 0.02}  # the most relative error that rounding may be estimated to cause
RAREST = 1e-300  # stands for any positive probability below it, which would soon underflow to 0

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# True while a function is traced to be run in exact arithmetic. As a context of JAX's, it is part of `jit`'s keys.
without_rounding = jax.make_user_context(default_value=False)


def has_tracer(*trees: PyTree) -> bool:
    """Say whether any array is traced, as under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def widen(tree: Result) -> Result:
    """Return a pytree of concrete arrays in NumPy, with its floats in float64.

    Each is a new object. JAX remembers how it converted an array, and goes on using 32 bits if it once did.
    """

    def wide(leaf: ArrayLike) -> ArrayLike:
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
            return leaf
        return np.asarray(leaf, np.float64 if jnp.issubdtype(leaf.dtype, jnp.floating) else None).view()

    return jax.tree.map(wide, tree)


def in_float64(solver: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a solver compute concrete inputs in float64, and round only its result to the caller's precision."""

    @wraps(solver)
    def solve(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if has_tracer(args, kwargs):
            return solver(*args, **kwargs)
        dtype = jnp.result_type(float, *(leaf for leaf in jax.tree.leaves((args, kwargs)) if hasattr(leaf, "dtype")))
        with on_host():
            args, kwargs = jax.tree.map(_alike, widen((args, kwargs)), (args, kwargs))
            result = widen(solver(*args, **kwargs))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype if leaf.dtype == np.float64 else None), result)

    return solve


def _alike(wide: ArrayLike, given: ArrayLike) -> ArrayLike:
    """A JAX array must stay one, since a traced index cannot read NumPy's."""
    return jnp.asarray(wide) if isinstance(given, jax.Array) else wide


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile one step of a solver. Concrete inputs give NumPy's arrays in float64, and traced ones stay in JAX."""
    function = jax.default_matmul_precision("highest")(function)
    traced, concrete = jax.jit(function), jax.jit(function, compiler_options=cpu_options(brief=True))

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if has_tracer(args, kwargs):
            return traced(*args, **kwargs)
        with on_host():
            return widen(concrete(*widen(args), **widen(kwargs)))

    return call


def defined_as(plain: Callable[..., Result]) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Give a solver its textbook form, for exact arithmetic. Its care over rounding would only be in the way there."""

    def decorate(solver: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(solver)
        def solve(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return (plain if without_rounding.value and has_tracer(args, kwargs) else solver)(*args, **kwargs)

        return solve

    return decorate


def if_accurate(value: Array, error: Array, refusal: str) -> Array:
    """Return the value if the estimate of its relative error is small. Otherwise refuse or, if traced, return NaN."""
    accurate = error <= TOLERANCE[error.dtype.name]
    if has_tracer(error):
        return value * jnp.where(accurate, 1, jnp.nan)  # as a factor, it spoils derivatives too
    if not accurate:
        raise InputError(refusal)
    return value
