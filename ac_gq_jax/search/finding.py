"""What a search found, to read, to store and to pass on."""

import math
import textwrap
import zipfile
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from fractions import Fraction
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.mdp.ids import counted
from ac_gq_jax.mdp.io.read_npz import MAKER
from ac_gq_jax.search.arithmetic.estimates import FRESH_SEEDS, STANDARD_ERRORS
from ac_gq_jax.search.witness_tables import PAGES, Rows, as_html, as_text, table
from ac_gq_jax.store.files import atomically

WIDTH = 110  # of printed text
LONGEST_FRACTION = 60  # in characters
PROOFS = {
    "exact": "This is proved in exact fractions.",
    "interval": "This is proved in intervals that hold the true values.",
    "statistical": f"This is confirmed on {FRESH_SEEDS:,} fresh seeds, by over {STANDARD_ERRORS} standard errors.",
}
KEY = "Below, s is a state, a an action and s′ the next state. The MDP starts in state 0."


def plain(value: Any) -> Any:
    """Return a value in JSON's own types, with null for a number that is not finite."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Fraction):
        return str(value)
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
        """Write the witness: as a page to check by hand, if the name ends in .md or .tex, and else as arrays (.npz)."""
        if page := PAGES.get(Path(path).suffix):
            text = page(f"{self.name}: {self._verdict()}", [self._summary(), KEY], self._tables())
            with atomically(Path(path)) as temporary:
                temporary.write_text(text, encoding="utf-8")
            return
        arrays: dict[str, Any] = self.witness
        with atomically(Path(path)) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            with zipfile.ZipFile(temporary, "a") as archive:
                archive.comment = MAKER.encode()  # so that a later search may replace it

    def __str__(self) -> str:
        heading = f"{self.name}: {self._verdict()}\n{textwrap.fill(self._summary(), WIDTH)}"
        return "\n\n".join([heading, *map(as_text, self._tables())])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {self._verdict()}>"

    def _repr_html_(self) -> str:
        heading = f"<p><b>{escape(f'{self.name}: {self._verdict()}')}</b><br/>{escape(self._summary())}</p>"
        return "\n".join([heading, *map(as_html, self._tables())])

    def _tables(self) -> list[Rows]:
        cells = {name: np.char.mod("%.6g", self.witness[name]) for name in self.searched if name != "gamma"}
        return [table(name, each, self.witness["reward"].shape) for name, each in cells.items()]

    def _title(self) -> str:
        return f"{self.name}: {self._verdict()}\n{self._numbers()}, γ = {self.witness['gamma']:.4g}"

    def _sizes(self) -> str:
        states, actions = self.witness["reward"].shape
        return f"{counted(states, 'state')}, {counted(actions, 'action')} and γ = {self.witness['gamma']:.15g}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Finding(Witnessed):
    """The verdict on a bound, and the MDP that broke it or came nearest.

    Attributes:
        verdict: `refuted`, `holds` or `undecided`.
        proof: of a refutation, `exact`, `interval`, or `statistical` where a side is sampled.
        exact: the two sides as fractions, if the proof is exact.
        reason: why the verdict is `undecided`.
        ratio, left, right: on the witness. For a negative right side the ratio is 1 + (left − right)/|right|.
        terms: if the right side is a dict, the least factor that each term was found to need.
        witness, shown: the arrays of `x`, and those given to `x.show`, by name.
        searched: the names of the arrays on which the sides depend.
        printed: as text, the entries of the arrays that matter on the witness, and of those shown.
        largest_ratio: the largest found, before a refutation was made small and simple.
        scope, cut_short: the sizes that were searched, and whether time ran out.
        instances, undefined: how many met the hypotheses with finite sides, and with a side that is not a number.
        dismissed, unclear: how many apparent violations exact arithmetic showed to be rounding, and how many that
            vanish when nudged it could not settle.
    """

    verdict: str
    proof: str | None = None
    exact: tuple[Fraction, Fraction] | None = None
    reason: str = ""
    ratio: float
    left: float
    right: float
    terms: dict[str, float]
    shown: dict[str, NDArray]
    printed: dict[str, NDArray]
    largest_ratio: float
    scope: str
    cut_short: bool
    undefined: int
    dismissed: int
    unclear: int

    def __repr__(self) -> str:
        return f"<Finding {self.name}: {self.verdict}, ratio {self.ratio:.4g}>"

    def _verdict(self) -> str:
        return self.verdict

    def _numbers(self) -> str:
        return f"left = {self.left:.4g}, right = {self.right:.4g}"

    def _tables(self) -> list[Rows]:
        return [table(name, cells, self.witness["reward"].shape) for name, cells in self.printed.items()]

    def _summary(self) -> str:
        sentences = self._search() if self.verdict == "holds" else self._violation()
        if self.terms:
            factors = ", ".join(f"{name} {factor:.3g}" for name, factor in self.terms.items())
            sentences.append(f"With the other terms as they are, each needs at least this factor: {factors}.")
        return " ".join(sentences)

    def _violation(self) -> list[str]:
        left, right = map(_side, (self.left, self.right), self.exact or (None, None))
        ratio = f", a ratio of {self.ratio:.7g}" if self.right > 0 and math.isfinite(self.ratio) else ""
        found = f"With {self._sizes()}, left {left} exceeds right {right}{ratio}."
        if self.proof:
            return [found, PROOFS[self.proof]]
        return [found, f"That is how the search computed it, and is no proof: {self.reason}."]

    def _search(self) -> list[str]:
        nearest = f"left = {self.left:.6g} and right = {self.right:.6g}"
        nearest += "" if "gamma" not in self.searched else f", with γ = {self.witness['gamma']:.6g}"
        if self.right > 0 and self.ratio > 0:
            nearest = f"The largest ratio is {self.ratio:.4g}: {nearest}."
        else:
            nearest = f"The sides are not both positive, so their ratio says little. It is largest at {nearest}."
        remarks = {
            "The search ran out of time, and was cut short.": self.cut_short,
            f"It skipped {counted(self.undefined, 'instance')} on which a side is not a number.": self.undefined,
            f"Exact arithmetic showed {counted(self.dismissed, 'apparent violation')} to be rounding.": self.dismissed,
            f"It could not settle {counted(self.unclear, 'apparent violation')} that a nudge removes.": self.unclear,
        }
        found = f"No violation was found in {self.instances:,} instances with {self.scope}."
        return [found, "This is evidence, not proof.", nearest, *filter(remarks.get, remarks)]


def _side(value: float, exact: Fraction | None) -> str:
    if math.isinf(value) and not isinstance(exact, Fraction):
        return "= ∞" if value > 0 else "= −∞"
    if exact is None or len(str(exact)) > LONGEST_FRACTION:
        return f"≈ {value:.7g}"
    return f"= {exact}"
