"""Calls from a compiled function back to Python, such as `jax.pure_callback`.

JAX makes them from threads of its own, where our 64-bit mode is off and numbers would be cut to 32 bits. So 64-bit
numbers cross as pairs of 32-bit words.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import jax
import numpy as np
from jax._src.dispatch import runtime_tokens
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from ac_gq_jax.errors import InputError, explain
from ac_gq_jax.jax_tools.jaxprs import shapes
from ac_gq_jax.jax_tools.rewriting import apply, rewritten

WORD = np.dtype(np.uint32)


def calls_back(equation: JaxprEqn) -> bool:
    """Say whether an operation runs Python, which its trace does not show. A print does."""
    return "callback" in equation.params or equation.primitive.name == "debug_print"


def returns_from_python(equation: JaxprEqn) -> bool:
    """Say whether an operation's numbers come from Python."""
    return calls_back(equation) and bool(equation.outvars)


def with_full_precision(function: Callable, role: str) -> Callable:
    """Return a rule's function with callbacks that take and return 64 bits, in whichever thread they run."""
    return rewritten(function, lambda equation: _in_words(equation, role) if returns_from_python(equation) else None)


@contextmanager
def failures_reported() -> Iterator[None]:
    """Raise a callback's failure again. XLA passes on only its text."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if failure := re.search(f"{InputError.__name__}: (A callback in .*)", str(error)):
            runtime_tokens.clear()  # or JAX would raise it again at exit
            raise InputError(failure[1]) from error
        raise


def without_prints(function: Callable) -> Callable:
    """Return the function without the callbacks that return nothing."""
    return rewritten(
        function, lambda equation: (lambda *_: []) if calls_back(equation) and not equation.outvars else None
    )


def _in_words(equation: JaxprEqn, role: str) -> Callable:
    taken, returned = shapes(equation.invars), shapes(equation.outvars)
    changed: dict[str, Any] = {
        "callback": _callback_on_words(equation.params["callback"], taken, returned, role),
        "result_avals": tuple(
            aval.update(shape=(*aval.shape, 2), dtype=WORD) if _is_wide(aval.dtype) else aval
            for aval in equation.params["result_avals"]
        ),
    }
    if "vmap_method" in equation.params:  # a sweep maps the rule over its runs, which JAX refuses without a method
        changed["vmap_method"] = equation.params["vmap_method"] or "sequential"

    no_derivative = jax.custom_jvp(lambda value: value)

    @no_derivative.defjvp
    def refuse(*_: Any) -> NoReturn:  # as words, the numbers would have a derivative of 0
        raise InputError(f"The rule's {role} calls back to Python, and has no derivative. Write it with jax.numpy.")

    def call(*inputs: jax.Array) -> list[jax.Array]:
        words = (
            jax.lax.bitcast_convert_type(no_derivative(one), WORD) if _is_wide(one.dtype) else one for one in inputs
        )
        outputs = zip(apply(equation, *words, **changed), (one.dtype for one in returned), strict=True)
        return [jax.lax.bitcast_convert_type(one, dtype) if _is_wide(dtype) else one for one, dtype in outputs]

    return call


def _callback_on_words(
    callback: Callable, taken: list[ShapedArray], returned: list[ShapedArray], role: str
) -> Callable:
    def joined(words: jax.Array, like: ShapedArray) -> jax.Array:
        return jax.numpy.asarray(np.array(words).view(like.dtype)[..., 0]) if _is_wide(like.dtype) else words

    def split(output: Any, like: ShapedArray) -> np.ndarray:
        numbers = np.asarray(output).astype(like.dtype, order="C", casting="same_kind")
        if numbers.shape[numbers.ndim - like.ndim :] != like.shape:  # any axes before are those of the runs
            raise ValueError(f"it returned the shape {numbers.shape}, and declared {like.shape}")
        return numbers[..., None].view(WORD) if _is_wide(like.dtype) else numbers

    def on_words(*inputs: jax.Array) -> list[np.ndarray]:
        try:
            with jax.enable_x64(True):
                return list(map(split, callback(*map(joined, inputs, taken)), returned))
        except Exception as error:
            raise InputError(f"A callback in the rule's {role} failed: {explain(error)}") from None

    return on_words


def _is_wide(dtype: np.dtype) -> bool:
    return dtype in (np.float64, np.int64, np.uint64, np.complex128)
