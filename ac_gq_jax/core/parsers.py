"""Parsers for one setting. Each takes what a flag, a TOML file or a Python call may hold, and raises ValueError."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ac_gq_jax.user_code import load_function

Parser = Callable[[Any], Any]
IN_MEMORY = "in memory"  # what a result calls an MDP, features or a function that have no name


@dataclass(frozen=True, eq=False)
class Function:
    """A user's function as a setting's value. Bare, it would be taken for a default that follows from the others."""

    call: Callable = field(repr=False)
    label: str = IN_MEMORY


def number(low: float = -math.inf, high: float = math.inf, *, infinite: bool = False) -> Parser:
    """Accept a number from `low` to `high`."""

    def parse(given: Any) -> float:
        try:
            value = math.nan if isinstance(given, bool) else float(given)
        except (TypeError, ValueError):
            value = math.nan
        if math.isnan(value):
            raise ValueError(f"must be a number, not {given!r}")
        if infinite and value == math.inf:
            return value
        if not low <= value <= high:
            limit = f"at least {low:,.15g}" if value < low else f"at most {high:,.15g}"
            raise ValueError(f"must be {limit}, not {value:,.15g}")
        if math.isinf(value):
            raise ValueError("must be finite")
        return value

    return parse


def count(low: float, high: float, *, infinite: bool = False) -> Parser:
    """Accept a whole number, also written as 1e5."""

    def parse(given: Any) -> float:
        value = number(low, high, infinite=infinite)(given)
        if value != math.inf and not value.is_integer():
            raise ValueError(f"must be a whole number, not {given}")
        return value if value == math.inf else int(value)

    return parse


def choice(*options: str) -> Parser:
    """Accept one of some words."""

    def parse(given: Any) -> str:
        if given not in options:
            raise ValueError(f"must be one of {', '.join(options)}, not {given!r}")
        return given

    return parse


def word_or_function(*words: str, of: str) -> Parser:
    """Accept one of some words, a function, or FILE.py:NAME. `of` says what the function maps."""

    def parse(given: Any) -> str | Function:
        if isinstance(given, Function) or (isinstance(given, str) and given in words):
            return given
        if isinstance(given, str) and ".py:" in given:
            return Function(load_function(given), given)
        # A flax module can be called too, and an Optax transformation is a tuple.
        if callable(given) and (isinstance(given, type) or not hasattr(given, "init")):
            return Function(given)
        shown = repr(given) if isinstance(given, str) else f"a {type(given).__name__}"
        raise ValueError(f"must be {', '.join(words)}, or a function from {of}, also as FILE.py:NAME, not {shown}")

    return parse


def switch(given: Any) -> bool:
    """Accept true or false."""
    if not isinstance(given, bool):
        raise ValueError(f"must be true or false, not {given!r}")
    return given


def several(parse_one: Parser) -> Parser:
    """Accept one value, a list, or values with commas between them."""

    def parse(given: Any) -> tuple:
        values = tuple(map(parse_one, _items(given)))
        if not values or len(set(values)) < len(values):
            raise ValueError("needs at least one value, and no value twice")
        return values

    return parse


def interval(given: Any) -> tuple[float, ...]:
    """Accept LOW,HIGH."""
    values = tuple(map(number(), _items(given)))
    if len(values) != 2 or values[0] > values[1]:
        raise ValueError(f"must be LOW,HIGH with LOW at most HIGH, not {given!r}")
    return values


def _items(given: Any) -> list:
    if isinstance(given, str):
        return given.strip().strip(",").split(",")
    return list(given) if isinstance(given, Iterable) and getattr(given, "shape", None) != () else [given]
