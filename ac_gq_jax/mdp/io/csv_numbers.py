"""The numbers of a CSV file, as people and spreadsheets write them."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError

OTHER_MARK = {".": ",", ",": "."}
# Groups of two are the Indian way: 1,25,000.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])(\d{2,3}(?P=mark))*\d{3}((?!(?P=mark))[.,]\d*)?")
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")


def read_numbers(lines: Sequence[int], chances: Sequence[str], payments: Sequence[str]) -> tuple[NDArray, NDArray]:
    """Return the columns of probabilities and rewards. A reward may be −inf."""
    probabilities, rewards = ({text: number(text) for text in set(column)} for column in (chances, payments))
    rewards |= _thousands(lines, chances, payments)
    return _column("probability", lines, chances, probabilities), _column("reward", lines, payments, rewards)


def number(text: str) -> float:
    """Return the value of 0.25, 0,25, 25%, 1/4, 1,250.5, 1.250,5 or (3), and NaN for anything else."""
    plain = _plain(text)
    if mark := _group_mark(plain):
        plain = plain.replace(mark, "")
    plain = plain.replace(",", ".")
    top, slash, bottom = (plain[:-1] + "/100" if plain.endswith("%") else plain).partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        return np.nan


def _plain(text: str) -> str:
    """Return the text with a leading ASCII minus, and without the marks between thousands that are never decimal."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", text).replace("\N{MINUS SIGN}", "-").replace("∞", "inf")
    negative = re.fullmatch(r"\(([\d.,]+)\)|([\d.,]+)-", text)  # as accountants write them
    return f"-{negative[1] or negative[2]}" if negative else text


def _group_mark(plain: str) -> str | None:
    """Return the mark between thousands, if the number alone shows which it is."""
    match = GROUPED.fullmatch(plain)
    return match["mark"] if match and not MAYBE_THOUSANDS.fullmatch(plain) else None


def _thousands(lines: Sequence[int], chances: Sequence[str], payments: Sequence[str]) -> dict[str, float]:
    """Return the rewards such as 1,500 whose mark other numbers show to part thousands. Refuse those left in doubt."""
    doubtful = {text: found for text in dict.fromkeys(payments) if (found := MAYBE_THOUSANDS.fullmatch(_plain(text)))}
    if not doubtful:
        return {}
    grouping, decimal = set(), set()
    for text in {*chances, *(set(payments) - doubtful.keys())}:
        if mark := _group_mark(_plain(text)):
            grouping.add(mark)
        decimal |= {OTHER_MARK[mark]} if mark else set(text) & OTHER_MARK.keys()
    values = {}
    for text, found in doubtful.items():
        whole = found[0].replace(found["mark"], "")
        if found["mark"] in grouping - decimal:
            values[text] = float(whole)
        elif (decimal or {"."}) != {found["mark"]}:
            raise InputError(
                f"Line {lines[payments.index(text)]}: the reward {text} is ambiguous. "
                f"Write {whole} if that is meant, or {found[0]}0 for the decimal."
            )
    return values


def _column(name: str, lines: Sequence[int], texts: Sequence[str], values: dict[str, float]) -> NDArray:
    numbers = np.array([values[text] for text in texts])
    if (wrong := np.isnan(numbers) | np.isposinf(numbers)).any():
        raise InputError(
            f"Line {lines[wrong.argmax()]}: the {name} {texts[wrong.argmax()]!r} is not a finite number. "
            "Write it like 0.25 or -1500, with no unit."
        )
    return numbers
