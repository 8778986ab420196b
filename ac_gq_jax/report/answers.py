"""What a summary says of the two papers, in a few lines."""

from collections import Counter
from typing import NamedTuple

from ac_gq_jax.report.plots import signed


class Theorem(NamedTuple):
    """A paper's main claim.

    Attributes:
        formula: as matplotlib's mathtext and Markdown both read it.
        figure: the experiment that shows it best.
        checks: by their words, the experiment, quantities and axis of the fits that bear on it.
    """

    name: str
    source: str
    formula: str
    meaning: str
    figure: str
    checks: dict[str, tuple[str, tuple[str, ...], str]]


class Answer(NamedTuple):
    theorem: Theorem
    finding: str
    rows: list[dict[str, str]]


ERRORS, GAPS = ("delta_v", "delta_q"), ("delta_v_gap", "delta_q_gap")
THEOREMS = (
    Theorem(
        "Greedy-GQ",
        "Wang, Zhou and Zou, “Finite-Time Error Bounds for Greedy-GQ”, Corollary 1",
        r"\frac{1}{T}\,\sum_{t<T}\,\mathbb{E}\,\|\nabla J(\theta_t)\|^2 = O\left(\frac{\log T}{\sqrt{T}}\right)",
        "Greedy-GQ learns action values from another policy's samples. J measures how far its weights θ are from "
        "solving Bellman's equation. The claim: over T steps, J's squared gradient shrinks as 1/√T.",
        "gq-rate",
        {
            "in T, Gaussian features": ("gq-rate", ("grad_norm_sq",), "horizon"),
            "in T, the paper's uniform features": ("gq-uniform", ("grad_norm_sq",), "horizon"),
            "in T, on other random MDPs": ("families", ("grad_norm_sq",), "horizon"),
        },
    ),
    Theorem(
        "Actor-critic",
        "Tian, Paschalidis and Olshevsky, “Convergence of Actor-Critic Methods with Multi-Layer Neural Networks”, "
        "Theorem 3.1",
        r"\Delta_V,\ \Delta_Q = \tilde{O}\left(\frac{1}{\sqrt{T}}\right) + O(\epsilon)"
        r" + \tilde{O}\left(\frac{1}{\sqrt{m}}\right)",
        "An actor improves a policy while a neural critic of width m learns its values. The claim: over T steps, the "
        "actor's mean squared gradient Δ_V and the critic's mean squared error Δ_Q shrink as 1/√T and 1/√m, down to "
        "the best critic's error ε.",
        "ac-theorem",
        {
            "in T, depths 1 to 3": ("ac-rate", ERRORS, "horizon"),
            "in T, on other random MDPs": ("families", ERRORS, "horizon"),
            "in m, the width's own share": ("ac-width-gap", GAPS, "width"),
            "in m, on other random MDPs": ("families", GAPS, "width"),
        },
    ),
)


def slopes(rates: list[dict], key: str = "slope") -> str:
    """Return the range of some rows of a summary."""
    values = sorted(rate[key] for rate in rates if rate[key] is not None)
    return " to ".join(dict.fromkeys(map(signed, values[:1] + values[-1:])))


def tally(rates: list[dict]) -> str:
    counts = Counter(rate["verdict"] for rate in rates)
    return ", ".join(f"{count} " * (len(rates) > 1) + verdict for verdict, count in counts.most_common())


def answers(summary: dict) -> list[Answer]:
    """Return the finding on each theorem for which something was run."""
    found = []
    for theorem in THEOREMS:
        groups = {
            words: [
                r
                for r in _judged(summary)
                if (r["experiment"], r["along"]) == (experiment, along) and r["quantity"] in names
            ]
            for words, (experiment, names, along) in theorem.checks.items()
        }
        rows = [
            {"rate": words, "slopes": slopes(some), "verdicts": tally(some)} for words, some in groups.items() if some
        ]
        if rows:
            found.append(Answer(theorem, _finding([rate for some in groups.values() for rate in some]), rows))
    return found


def still_open(summary: dict) -> str:
    """Return a sentence on the fits that have no verdict yet, or nothing."""
    counts = Counter(rate["experiment"] for rate in _judged(summary) if rate["verdict"] == "inconclusive")
    most = ", ".join(name for name, _ in counts.most_common(4)) + f" and {len(counts) - 4} more" * (len(counts) > 4)
    return f"Still open: {counts.total()} of {len(_judged(summary))} fits, in {most}. Each gives its reason." * bool(
        counts
    )


def _judged(summary: dict) -> list[dict]:
    return [rate for rate in summary["rates"] if rate["verdict"] and not rate["control"]]


def _finding(rates: list[dict]) -> str:
    counts = Counter(rate["verdict"] for rate in rates)
    if counts["tight"] == len(rates):
        return f"The claimed rate shows in all {len(rates)} fits."
    if counts["inconclusive"] == len(rates):
        return f"None of the {len(rates)} fits is decided."
    rest = {"faster": "faster", "inconclusive": "undecided", "slower": "slower than claimed"}
    others = [f"{counts[key] or 'none'} {words}" for key, words in rest.items() if counts[key] or key == "slower"]
    return f"The claimed rate shows in {counts['tight']} of {len(rates)} fits; {', '.join(others)}."
