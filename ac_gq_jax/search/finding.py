"""What a search found, to read, to store and to pass on."""

import math
import textwrap
import zipfile
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from html import escape
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.mdp.io.read_npz import MAKER
from ac_gq_jax.store.files import atomically

Rows = list[list[str]]

WIDTH = 110  # of printed text


def plain(value: Any) -> Any:
    """Return a value in JSON's own types, with null for a number that is not finite."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Witnessed(ABC):
    """What a search says, with the MDP that shows it."""

    name: str
    witness: dict[str, NDArray]
    searched: tuple[str, ...]
    instances: int

    def __post_init__(self) -> None:
        states, actions = self.witness["reward"].shape
        if states == actions > 1:  # the shapes alone leave the order of the axes in doubt
            object.__setattr__(self, "witness", {**self.witness, "layout": np.array("sas")})

    @abstractmethod
    def _verdict(self) -> str: ...

    @abstractmethod
    def _numbers(self) -> str: ...

    @abstractmethod
    def _summary(self) -> str: ...

    def as_dict(self) -> dict[str, Any]:
        """Return the fields in JSON's own types, with null for a number that is not finite."""
        return plain(asdict(self))

    def save(self, path: str | Path) -> None:
        """Write the witness as an .npz file."""
        arrays: dict[str, Any] = self.witness
        with atomically(Path(path)) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            with zipfile.ZipFile(temporary, "a") as archive:
                archive.comment = MAKER.encode()  # so that a later search may replace it

    def __str__(self) -> str:
        heading = f"{self.name}: {self._verdict()}\n{textwrap.fill(self._summary(), WIDTH)}"
        return "\n\n".join([heading, *map(_as_text, self._tables())])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {self._verdict()}>"

    def _repr_html_(self) -> str:
        heading = f"<p><b>{escape(f'{self.name}: {self._verdict()}')}</b><br/>{escape(self._summary())}</p>"
        return "\n".join([heading, *map(_as_html, self._tables())])

    def _tables(self) -> list[Rows]:
        pairs = self.witness["reward"].shape
        return [_rows(name, self.witness[name], pairs) for name in self.searched if name != "gamma"]

    def _title(self) -> str:
        return f"{self.name}: {self._verdict()}\n{self._numbers()}, γ = {self.witness['gamma']:.4g}"

    def _sizes(self) -> str:
        states, actions = self.witness["reward"].shape
        sizes = f"{states} state{'s' * (states > 1)}, {actions} action{'s' * (actions > 1)}"
        return f"{sizes} and γ = {self.witness['gamma']:.6g}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Finding(Witnessed):
    """The verdict on a bound, and the MDP that broke it or came nearest.

    Attributes:
        verdict: `refuted` or `holds`.
        ratio, left, right: on the witness. For a negative right side the ratio is 1 + (left − right)/|right|.
        witness: the arrays of `x`, by name.
        searched: the names of those on which the sides depend.
        largest_ratio: the largest found, before a refutation was made small and simple.
        instances: how many of the size asked for met the hypotheses, with finite sides.
    """

    verdict: str
    ratio: float
    left: float
    right: float
    largest_ratio: float

    def __repr__(self) -> str:
        return f"<Finding {self.name}: {self.verdict}, ratio {self.ratio:.4g}>"

    def _verdict(self) -> str:
        return self.verdict

    def _numbers(self) -> str:
        return f"left = {self.left:.4g}, right = {self.right:.4g}"

    def _summary(self) -> str:
        mdp = self._sizes()
        if self.verdict == "refuted":
            ratio = f", a ratio of {self.ratio:.7g}" if self.right > 0 else ""
            return f"With {mdp}, left = {self.left:.7g} exceeds right = {self.right:.7g}{ratio}."
        nearest = f"left = {self.left:.6g} and right = {self.right:.6g}, with {mdp}"
        if self.right > 0 and self.ratio > 0:
            nearest = f"The largest ratio is {self.ratio:.4g}: {nearest}."
        else:
            nearest = f"The sides are not both positive, so their ratio says little. It is largest at {nearest}."
        return f"No violation was found in {self.instances:,} instances. This is evidence, not proof. {nearest}"


def _rows(name: str, array: NDArray, pairs: tuple[int, ...]) -> Rows:
    """Return an array's cells, with its last axis across. Axes that fit `pairs`, which is (S, A), are named so."""
    if not array.ndim:
        return [[name, f"{array:.6g}"]]
    axes = ["s", "a", "s′"]
    fits = [size == expected for size, expected in zip(array.shape, (*pairs, pairs[0]), strict=False)]
    letters = axes[: [*fits[: 2 if name == "features" else 3], False].index(False)] + [""] * array.ndim
    *down, across = ([f"{letter}{i}" for i in range(size)] for letter, size in zip(letters, array.shape, strict=False))
    labels, values = map(" ".join, product(*down)), array.reshape(-1, len(across))
    return [[name, *across], *([f"  {a}", *(f"{v:.6g}" for v in row)] for a, row in zip(labels, values, strict=True))]


def _as_html(rows: Rows) -> str:
    def line(row: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell.strip())}</{tag}>' for cell in row)}</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


def _as_text(rows: Rows) -> str:
    first, width = max(len(row[0]) for row in rows), max(len(cell) for row in rows for cell in row[1:])
    return "\n".join(row[0].ljust(first) + "".join(cell.rjust(width + 2) for cell in row[1:]) for row in rows)
