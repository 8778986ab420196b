"""A setting is declared once. Its flag, its help, its checks and its dimension all follow from that."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ac_gq_jax.core.parsers import Parser, choice, count, number, several, switch
from ac_gq_jax.errors import InputError

Values = dict[str, Any]
Condition = tuple[Callable[[Values], bool], str]  # a test of the other settings, and the same in words


@dataclass(frozen=True)
class Setting:
    """One of a rule's own settings, where a bare default does not say enough.

    A number takes a list and is traced, so new values compile nothing. A word or a switch reaches the rule as it is,
    so Python's `if` may read it.

    Attributes:
        default: a number, True or False, or one of `choices`.
        help: what `--help` says.
        low, high: the range of a number.
        static: whether a number is a whole one that shapes may depend on. Each value is then compiled for.
        samplings: the only ones under which it may differ from its default, if not all.
    """

    default: float | bool | str
    help: str = "the rule's own"
    _: KW_ONLY
    choices: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    static: bool = False
    samplings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Option:
    """A setting in full.

    Attributes:
        default: a value, None, or a function of the cell's other settings.
        dimension: if it takes a list, the name of one value, and of the result's dimension.
        role: traced in each `lane`, traced but one for a whole `job`, or `static` and compiled for.
        needs: when it may differ from its default.
    """

    default: Any
    parse: Parser
    help: str
    dimension: str | None = None
    role: Literal["lane", "job", "static"] = "static"
    needs: Condition | None = None


def as_option(name: str, declared: Any) -> Option:
    """Return what an entry of `Rule.settings` declares."""
    if isinstance(declared, Option):
        return declared
    one = declared if isinstance(declared, Setting) else Setting(declared)
    words = f"--sampling {' or '.join(one.samplings)}"
    needs = (lambda values: values["sampling"] in one.samplings, words) if one.samplings else None
    if one.choices or isinstance(one.default, bool):
        parse = choice(*one.choices) if one.choices else switch
        return Option(parse(one.default), parse, one.help, needs=needs)
    parse = several((count if one.static else number)(one.low, one.high))
    return Option(parse(one.default), parse, one.help, name, "static" if one.static else "lane", needs)


def flag(name: str) -> str:
    """Return the flag of a setting."""
    return "--" + name.replace("_", "-")


def shown(default: Any) -> str:
    """Return a default as it would be typed, or nothing if it cannot be."""
    if isinstance(default, tuple):
        return ",".join(map(shown, default))
    return f"{default:.7g}" if isinstance(default, float) else str(default) * isinstance(default, int | str)


def parse_settings(options: Mapping[str, Option], given: Mapping[str, Any]) -> Values:
    """Return every setting, checked. None stands for the default."""
    values, names = {name: option.default for name, option in options.items()}, {flag(name): name for name in options}
    for typed, value in given.items():
        if (name := names.get(flag(typed))) is None:
            close = difflib.get_close_matches(typed, options, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(options)}."
            raise InputError(f"Unknown setting {typed!r}. {hint}")
        try:
            if value is not None:
                values[name] = options[name].parse(value)
        except ValueError as error:
            raise InputError(f"{flag(name)} {error}.") from None
    for name, option in options.items():
        if option.needs and values[name] != option.default and not option.needs[0](values):
            raise InputError(f"{flag(name)} applies only with {option.needs[1]}.")
    return values
