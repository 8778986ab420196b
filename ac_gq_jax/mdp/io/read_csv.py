"""MDPs from CSV files with one transition a row."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.ids import listing
from ac_gq_jax.mdp.io.csv_numbers import read_numbers
from ac_gq_jax.mdp.io.csv_table import read_rows
from ac_gq_jax.mdp.limits import require_memory, require_size
from ac_gq_jax.mdp.model import MDP, ROUNDING, SLIVER, make_mdp
from ac_gq_jax.mdp.outcomes import Outcomes, tabulate

BATCH = 50_000  # rows read between checks of the size
BYTES_PER_ROW = 600  # as Python strings, and then arrays
NUMERIC_ID = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]\d\d)?")


def read_csv(path: Path) -> MDP:
    """Return the MDP in a file with the columns idstatefrom, idaction, idstateto, probability and reward."""
    lines, (origins, choices, targets, chances, payments) = _columns(path)
    states, (state, next_state) = _index(lines, origins, targets)
    actions, (action,) = _index(lines, choices)
    require_size(len(states), len(actions))
    probability, reward = read_numbers(lines, chances, payments)
    if (wrong := (probability < -SLIVER) | (probability > 1 + ROUNDING)).any():
        row = wrong.argmax()
        raise InputError(f"Line {lines[row]}: the probability {chances[row]} must lie between 0 and 1.")

    outcomes = Outcomes(state, action, next_state, probability, reward)
    _check_outcomes(outcomes, np.array(lines), states, actions)
    return make_mdp(
        **tabulate(outcomes, len(states), len(actions)),
        state_names=_unless_counting(states),
        action_names=_unless_counting(actions),
    )


def _columns(path: Path) -> tuple[list[int], list[list[str]]]:
    """Return the line numbers and the five columns, stopping as soon as the MDP is known to be too large."""
    rows = read_rows(path)
    lines: list[int] = []
    columns: list[list[str]] = [[] for _ in range(5)]
    states: set[str] = set()
    actions: set[str] = set()
    while batch := list(islice(rows, BATCH)):
        if lines:
            try:
                require_size(len(states), len(actions))
            except InputError as error:
                raise InputError(f"Counting only up to line {lines[-1]:,}: {error}") from error
        else:
            row_bytes = sum(len(",".join(cells)) + 1 for _, cells in batch) / len(batch)
            require_memory(BYTES_PER_ROW * path.stat().st_size / row_bytes, "Reading it")
        lines += [line for line, _ in batch]
        for index, column in enumerate(columns):
            column += [cells[index] for _, cells in batch]
        states.update(cells[0] for _, cells in batch)
        actions.update(cells[1] for _, cells in batch)
    if not lines:
        raise InputError("There are no transitions below the header.")
    return lines, columns


def _index(lines: Sequence[int], *columns: Sequence[str]) -> tuple[list[str], list[NDArray]]:
    """Return the ids in ascending order, and each column as indices into them."""
    # An accent typed in either of Unicode's two ways is the same letter.
    names = {text: unicodedata.normalize("NFC", text) for text in set().union(*columns)}
    if all(map(NUMERIC_ID.fullmatch, names)):
        value = {text: Decimal(text.replace(",", ".")) for text in names}
        if all(number == int(number) for number in value.values()):
            names = {text: str(int(number)) for text, number in value.items()}  # 7, 07 and 7.0 are one id
        order = sorted(names, key=lambda text: (value[text], text))
    else:
        order = sorted(names, key=lambda text: (_natural(names[text]), text))
        _check_spellings(list({names[text]: text for text in order}.values()), lines, columns)
    position = {name: index for index, name in enumerate(dict.fromkeys(names[text] for text in order))}
    return list(position), [np.array([position[names[text]] for text in column]) for column in columns]


def _check_spellings(names: Sequence[str], lines: Sequence[int], columns: Sequence[Sequence[str]]) -> None:
    """Refuse names such as wait and Wait, which could be one id or two."""
    seen: dict[str, str] = {}
    for name in names:
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().removesuffix(".").split())
        if (twin := seen.setdefault(folded, name)) != name:
            first = [min(lines[cells.index(text)] for cells in columns if text in cells) for text in (twin, name)]
            raise InputError(
                f"{twin!a} (line {first[0]}) and {name!a} (line {first[1]}) could be one id or two. "
                "Spell them alike, or give them clearly different names."
            )


def _natural(name: str) -> list[str | int]:
    """Return a key that puts s2 before s10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _unless_counting(ids: list[str]) -> list[str] | None:
    return None if ids == [str(index) for index in range(len(ids))] else ids


def _check_outcomes(outcomes: Outcomes, lines: NDArray, states: Sequence[str], actions: Sequence[str]) -> None:
    """Make the checks that `make_mdp` would, in terms of the file's own ids and lines."""
    sums = np.zeros((len(states), len(actions)))
    np.add.at(sums, (outcomes.state, outcomes.action), outcomes.probability)
    if (wrong := (sums != 0) & (np.abs(sums - 1) > ROUNDING)).any():
        state, action = np.argwhere(wrong)[0].tolist()
        where = lines[(outcomes.state == state) & (outcomes.action == action)]
        raise InputError(
            f"The probabilities of state {states[state]} and action {actions[action]} "
            f"(line{'s' * (len(where) > 1)} {listing(list(map(str, where)))}) sum to {sums[state, action]:.7g}, "
            "and must sum to 1. Look for a missing or repeated row, or write more decimals."
        )
    # Calling such a state terminal would hide a mistyped id, or a file cut short.
    if (stuck := ~sums.any(-1)).any():
        state = int(stuck.argmax())
        line = lines[(outcomes.next_state == state) | (outcomes.state == state)][0]
        raise InputError(
            f"State {states[state]} (line {line}) has no transitions of its own. Correct the id or add its rows. "
            "If it ends the episode, add a row from it to itself with probability 1 and reward 0."
        )
