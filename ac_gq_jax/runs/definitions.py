"""A name for what the user's Python says: its bytecode, and the values that it reads.

What comes from a library, this one included, counts by its name alone, so the name outlasts an upgrade.
"""

import dataclasses
import dis
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from ac_gq_jax.errors import is_users
from ac_gq_jax.jax_tools.digests import digest

MAX_WORDS = 10**5
# What Python itself puts in a module or a class.
PLUMBING = {
    f"__{name}__"
    for name in ["builtins", "cached", "dict", "doc", "file", "loader", "module", "path", "spec", "weakref"]
}


def definition_digest(*things: Any) -> str:
    """Return the name, or no text if something is too long or cannot be described, such as an open file."""
    try:
        words = list(islice(_words(things, {}), MAX_WORDS))
    except Exception:  # an object may refuse to be pickled in any way
        return ""
    return digest(*words) if len(words) < MAX_WORDS else ""


def _words(thing: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    if thing is None or isinstance(thing, int | float | complex | str | bytes):
        yield repr(thing)
    elif id(thing) in seen:
        yield f"as number {seen[id(thing)][0]}"
    else:
        seen[id(thing)] = len(seen), thing  # kept alive, so that no other object takes its id
        parts = _parts(thing)
        yield f"{type(thing).__name__} of {len(parts)}"
        for part in parts:
            yield from _words(part, seen)


def _parts(thing: Any) -> list:
    if isinstance(thing, np.ndarray | np.generic | jax.Array):
        array = np.asarray(thing)
        contents = array.tolist() if array.dtype == object else digest(array.tobytes())
        return [str(array.dtype), repr(array.shape), contents]
    if isinstance(thing, Mapping):
        return [part for item in thing.items() for part in item]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(repr, thing))
    if isinstance(thing, CodeType):
        _require_library_imports(thing)
        return [thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames]
    if isinstance(thing, FunctionType):
        return _function_parts(thing)
    if isinstance(thing, ModuleType | type):
        return _namespace_parts(thing)
    if dataclasses.is_dataclass(thing):  # a later release may give it more fields
        values = ((field, getattr(thing, field.name)) for field in dataclasses.fields(thing))
        return [type(thing), {field.name: value for field, value in values if value is not field.default}]
    if hasattr(thing, "__wrapped__"):  # such as a function under `jax.jit`
        return [thing.__wrapped__]
    reduced = thing.__reduce_ex__(4)  # what pickle would write
    return [reduced] if isinstance(reduced, str) else [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _function_parts(function: FunctionType) -> list:
    held = [[cell.cell_contents for cell in function.__closure__ or ()], function.__defaults__, function.__kwdefaults__]
    if _is_library(function.__globals__.get("__file__")):
        return [function.__qualname__, held[0]]
    read = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    return [function.__code__, read, *held]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _require_library_imports(code: CodeType) -> None:
    """What a function imports when it runs is in no namespace that we can read."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" and not _is_library_module(instruction.argval):
            raise LookupError(instruction.argval)


def _namespace_parts(space: ModuleType | type) -> list:
    if _is_library_module(space.__name__ if isinstance(space, ModuleType) else space.__module__):
        return [space.__name__]
    return [{name: one for name, one in vars(space).items() if name not in PLUMBING}, getattr(space, "__bases__", ())]


def _is_library_module(name: str) -> bool:
    return name in sys.builtin_module_names or _is_library(getattr(sys.modules.get(name), "__file__", None))


def _is_library(file: str | None) -> bool:
    """A notebook's code has no file."""
    return file is not None and not file.startswith("<") and not is_users(file)
