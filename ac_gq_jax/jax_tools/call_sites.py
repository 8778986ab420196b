"""The line of code that made an indexing operation, and whether it says what an index out of range should do.

A trace does not tell `mode="drop"` from the default, nor a user's indexing from the inner workings of JAX's routines.
"""

import dis
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from ac_gq_jax.errors import is_users
from ac_gq_jax.jax_tools.jaxprs import shapes

JAX = Path(jax.__file__).parent
ARRAY_FUNCTIONS = tuple(str(JAX / "_src" / folder) for folder in ("numpy", "lax", "ops"))
SUBSCRIPTS = {"op", "rewriting_take"}  # what x[i] calls, for a traced x and for a known one
# JAX's other functions that index just as their caller says.
INDEXERS = {
    *("take", "_take", "put", "put_along_axis", "take_along_axis", "segment_sum"),
    *("get", "set", "add", "subtract", "multiply", "divide", "power", "min", "max", "apply"),
    *(f"dynamic_{name}" for name in ("slice", "slice_in_dim", "index_in_dim")),
    *(f"dynamic_update_{name}" for name in ("slice", "slice_in_dim", "index_in_dim")),
}
KEYWORDS = ("mode", "fill_value")


class Site(NamedTuple):
    """A call of one of JAX's array functions, at an offset into the caller's bytecode."""

    called: str
    code: CodeType
    offset: int
    traceback: Any

    def __str__(self) -> str:
        """Name the user's own line, also where the caller is a library such as flax."""
        frames = zip(*self.traceback.raw_frames(), strict=True)
        code, offset = next((one for one in frames if is_users(one[0].co_filename)), (self.code, self.offset))
        line = next(line for first, end, line in code.co_lines() if first <= offset < end)
        return f"in {code.co_name}, {code.co_filename} line {line}"

    def indexes_with_no_mode(self, equation: JaxprEqn) -> bool:
        """Say whether the caller indexes, and leaves an index out of range to JAX's default."""
        if self.called in SUBSCRIPTS:
            return True
        return self.called in INDEXERS and not _differs_from_default(equation) and not self.may_name_a_mode()

    def may_name_a_mode(self) -> bool:
        """The names of a call's keywords are loaded just before it. A call with ** may pass any."""
        *before, call = (one for one in dis.get_instructions(self.code) if one.offset <= self.offset)
        loaded = [self.code.co_consts[one.arg or 0] for one in before[-2:] if one.opcode in dis.hasconst]
        named = any(keyword in names for names in loaded if isinstance(names, tuple) for keyword in KEYWORDS)
        return named or call.opname == "CALL_FUNCTION_EX"


def _differs_from_default(equation: JaxprEqn) -> bool:
    """By default nothing is clipped, and a missing float is filled with NaN."""
    fill, floats = equation.params.get("fill_value"), shapes(equation.outvars)[0].dtype in (np.float32, np.float64)
    clips = equation.params.get("mode") == jax.lax.GatherScatterMode.CLIP
    return clips or (floats and fill is not None and not np.isnan(fill))


def site_of(equation: JaxprEqn, enclosing: Site | None) -> Site | None:
    """Return where an operation was asked for. Inside a routine that JAX compiles, that is where the routine was."""
    called = equation.params.get("name", "")  # of such a routine
    if traceback := equation.source_info.traceback:
        for code, offset in zip(*traceback.raw_frames(), strict=True):
            if not Path(code.co_filename).is_relative_to(JAX):
                return Site(called, code, offset, traceback)
            if code.co_filename.startswith(ARRAY_FUNCTIONS) and code.co_name != "meth":
                called = code.co_name
    return enclosing
