"""The cells of a CSV file of transitions, as people and spreadsheets save it."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.io.csv_numbers import number

COLUMNS = ("idstatefrom", "idaction", "idstateto", "probability", "reward")
REMARKS = ("comment", "comments", "note", "notes", "remark", "remarks", "description")
ROW_LABELS = ("", "unnamed0")  # the heading that pandas and R leave over a first column of row numbers
DELIMITERS = ",;\t| "
HEADER_WITHIN = 100  # lines
TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum)\b.*", re.IGNORECASE)
BLANK = re.compile(r"(:?-{2,}:?)?")  # an empty cell, or one of the line under the header of a Markdown table


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each transition's line number and its cells, in the order of COLUMNS."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _rows(file, *_find_header(file))
    except UnicodeDecodeError as error:
        raise InputError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except csv.Error as error:
        raise InputError(f"The file is not valid CSV ({error}). Look for a quote that is never closed.") from error


def _fold(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _split(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _find_header(file: TextIO) -> tuple[int, list[str], str]:
    """Read past the header, and return its line number, its cells and the delimiter that splits it."""
    above: list[str] = []
    missing = list(COLUMNS)
    while len(above) < HEADER_WITHIN and (line := file.readline()):
        for delimiter in DELIMITERS:
            header = _split(line, delimiter)
            missing = min(missing, [name for name in COLUMNS if name not in map(_fold, header)], key=len)
            if not missing:
                _check_title(above, header, delimiter)
                return len(above) + 1, header, delimiter
        above.append(line)
    problem = "There is no header" if len(missing) == len(COLUMNS) else f"The header lacks {', '.join(missing)}"
    raise InputError(f"{problem}. The file needs the columns {','.join(COLUMNS)}, and one transition a row.")


def _check_title(above: list[str], header: list[str], delimiter: str) -> None:
    """Refuse to skip a transition as if it were a title."""
    for place, line in enumerate(above, 1):
        cells = dict(zip(map(_fold, header), _split(line, delimiter), strict=False))
        if all(map(cells.get, COLUMNS)) and re.fullmatch(r"[\d.,/%eE+-]+", cells["probability"]):
            raise InputError(f"Line {place} looks like a transition, but is above the header. Move the header up.")


def _rows(file: TextIO, header_line: int, header: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    names = [_fold(heading) for heading in header]
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"Line {header_line} has the column {repeated[0]} twice. Keep one.")
    wanted = [names.index(name) for name in COLUMNS]
    harmless = {*wanted, *(index for index, name in enumerate(names) if name in REMARKS)}
    if names[0] in ROW_LABELS:
        harmless.add(0)

    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    first = True
    for row in reader:
        line, cells = header_line + reader.line_num, [cell.strip() for cell in row]
        if all(map(BLANK.fullmatch, cells)):
            continue
        if cells[0].startswith("#"):
            if sum(map(bool, cells)) < len(COLUMNS):
                continue
            raise InputError(f"Line {line} starts with #, as a comment or an id might. Delete the line or the #.")
        cells += [""] * (len(header) - len(cells))
        picked = [cells[index] for index in wanted]
        if kind := _other_row(cells, picked, first):
            raise InputError(f"Line {line} ({delimiter.join(row)!r}) looks like {kind}, not a transition. Delete it.")
        first = False
        for index, cell in enumerate(cells):
            if cell and index not in harmless:
                raise InputError(_stray(line, cell, header[index] if index < len(header) else ""))
        if not all(picked):
            raise InputError(f"Line {line} has no {COLUMNS[picked.index('')]}. Fill it in, or delete the line.")
        yield line, picked


def _other_row(cells: list[str], picked: list[str], first: bool) -> str | None:
    """Return what a row is, if it is one that people leave in a table beside the data."""
    label, (*_, chance, paid) = next(filter(None, cells)), picked
    if label.startswith(("```", "~~~")):
        return "a code fence"
    if TOTAL.fullmatch(label) and (not all(picked) or number(chance) > 1):  # a state may have such a name
        return "a row of totals"
    if chance[:1].isalpha() and tuple(map(_fold, picked)) == COLUMNS:
        return "the header again"
    if first and all(math.isnan(number(cell)) for cell in (chance, paid)):
        return "a row of units or a second row of headings"
    return None


def _stray(line: int, cell: str, heading: str) -> str:
    if heading:
        return (
            f"The column {heading!r} ({cell!r} on line {line}) is unknown, and may change what the rows mean. "
            "Keep the rows of one model and delete the column, or rename it to comment if it is only a remark."
        )
    return (
        f"Line {line} has a cell, {cell!r}, under no heading. Delete it; "
        "or, if a comma split a number, write it like 1250.5."
    )
