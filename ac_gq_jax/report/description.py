"""What an experiment says beside its figure."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ac_gq_jax.report.plots import signed
from ac_gq_jax.verdicts.rates import Rate, as_rates


@dataclass(frozen=True, kw_only=True)
class Description:
    """An experiment's caption, in plain text.

    Attributes:
        claim: what the paper says.
        settings: how the experiment was made. The report adds the values of the sweeps' stored settings.
        seen: what came out, with numbers taken from the results.
        question: what is still open if a fit is inconclusive, as a question.
        finding: what came out, in a sentence or two, for the report's table of the papers' figures.
        table: optional rows to show, each a mapping from column name to text.
        highlights: rows of the same kind that come before the figure, and are not folded away.
    """

    claim: str
    settings: str
    seen: str
    question: str = ""
    finding: str = ""
    table: list[dict[str, str]] = field(default_factory=list)
    highlights: list[dict[str, str]] = field(default_factory=list)


def span(values: Iterable[float], spec: str = ".2f") -> str:
    """Return "least to greatest" in a format, or one number if they look the same. NaN is left out."""
    if hasattr(values, "__array__"):  # iterating would give a table's rows, or a DataFrame's column names
        values = np.asarray(values).flat
    ordered = sorted(number for number in map(float, values) if not math.isnan(number))
    return " to ".join(dict.fromkeys(format(v, spec).replace("-", "−") for v in ordered[:1] + ordered[-1:])) or "n/a"


def verdicts(rates: Rate | Sequence[Rate]) -> str:
    """Return a phrase such as "slopes −0.52 to −0.49 (3 tight, 1 inconclusive)"."""
    rates = as_rates(rates)
    slopes = sorted(rate.slope for rate in rates)
    counts = Counter(rate.verdict for rate in rates if rate.verdict).most_common()
    tally = ", ".join(f"{count} " * (len(rates) > 1) + str(verdict) for verdict, count in counts)
    ends = " to ".join(dict.fromkeys(map(signed, slopes[:1] + slopes[-1:])))
    return f"slope{'s' * (len(rates) > 1)} {ends}" + f" ({tally})" * bool(tally)
