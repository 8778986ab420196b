"""Calls from a compiled function back to Python, such as `jax.pure_callback`.

JAX makes them from threads of its own, where our 64-bit mode is off and numbers would be cut to 32 bits. So 64-bit
numbers cross as pairs of 32-bit words.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from ac_gq_jax.rewriting import apply, rewritten, shapes

WORD = np.dtype(np.uint32)


def calls_back(equation: JaxprEqn) -> bool:
    """Say whether an operation runs Python, which its trace does not show. A print does."""
    return "callback" in equation.params or equation.primitive.name == "debug_print"


def returns_from_python(equation: JaxprEqn) -> bool:
    """Say whether an operation's numbers come from Python."""
    return calls_back(equation) and bool(equation.outvars)


def with_full_precision(function: Callable) -> Callable:
    """Return the function with callbacks that take and return 64 bits, in whichever thread they run."""
    return rewritten(function, lambda equation: _in_words(equation) if returns_from_python(equation) else None)


def without_prints(function: Callable) -> Callable:
    """Return the function without the callbacks that return nothing."""
    return rewritten(
        function, lambda equation: (lambda *_: []) if calls_back(equation) and not equation.outvars else None
    )


def _in_words(equation: JaxprEqn) -> Callable:
    taken, returned = ([one.dtype for one in shapes(side)] for side in (equation.invars, equation.outvars))
    changed: dict[str, Any] = {
        "callback": _callback_on_words(equation.params["callback"], taken, returned),
        "result_avals": tuple(
            aval.update(shape=(*aval.shape, 2), dtype=WORD) if _is_wide(aval.dtype) else aval
            for aval in equation.params["result_avals"]
        ),
    }
    if "vmap_method" in equation.params:  # a sweep maps the rule over its runs, which JAX refuses without a method
        changed["vmap_method"] = equation.params["vmap_method"] or "sequential"

    def call(*inputs: jax.Array) -> list[jax.Array]:
        words = (jax.lax.bitcast_convert_type(one, WORD) if _is_wide(one.dtype) else one for one in inputs)
        outputs = zip(apply(equation, *words, **changed), returned, strict=True)
        return [jax.lax.bitcast_convert_type(one, dtype) if _is_wide(dtype) else one for one, dtype in outputs]

    return call


def _callback_on_words(callback: Callable, taken: Sequence[np.dtype], returned: Sequence[np.dtype]) -> Callable:
    def joined(words: jax.Array, dtype: np.dtype) -> jax.Array:
        return jax.numpy.asarray(np.array(words).view(dtype)[..., 0]) if _is_wide(dtype) else words

    def split(output: Any, dtype: np.dtype) -> np.ndarray:
        numbers = np.asarray(output).astype(dtype, order="C", casting="same_kind")
        return numbers[..., None].view(WORD) if _is_wide(dtype) else numbers

    def on_words(*inputs: jax.Array) -> list[np.ndarray]:
        with jax.enable_x64(True):
            return list(map(split, callback(*map(joined, inputs, taken)), returned))

    return on_words


def _is_wide(dtype: np.dtype) -> bool:
    return dtype in (np.float64, np.int64, np.uint64, np.complex128)
