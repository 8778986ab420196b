"""What a summary says of the two papers, in a few lines."""

from collections import Counter
from typing import NamedTuple

from ac_gq_jax.report.plots import signed


class Theorem(NamedTuple):
    """A paper's main claim.

    Attributes:
        formula: as matplotlib's mathtext and Markdown both read it.
        brief: the claim in a few words.
        figure: the experiment that shows it best.
        checks: by their words, the experiment, quantities and axis of the fits that bear on it.
    """

    name: str
    source: str
    formula: str
    meaning: str
    brief: str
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
        "solving Bellman's equation. The claim: over T steps, J's squared gradient shrinks as 1/√T, up to a log "
        "factor.",
        "Its error is claimed to fall as 1/√T over T steps.",
        "gq-rate",
        {
            "in T, Gaussian features": ("gq-rate", ("grad_norm_sq",), "horizon"),
            "in T, the paper's uniform features": ("gq-uniform", ("grad_norm_sq",), "horizon"),
            "in T, on random MDPs": ("families", ("grad_norm_sq",), "horizon"),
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
        "the best critic's error ε. Õ hides log factors. The term in T masks the term in m, so we measure that as the "
        "gap to an infinitely wide critic, with no sampling noise.",
        "Its errors are claimed to fall as 1/√T, plus a term 1/√m for a network of width m.",
        "ac-theorem",
        {
            "in T, 1 to 3 hidden layers": ("ac-rate", ERRORS, "horizon"),
            "in T, on random MDPs": ("families", ERRORS, "horizon"),
            "the gap in m, 1 and 2 layers": ("ac-width-gap", GAPS, "width"),
            "the gap in m, on random MDPs": ("families", GAPS, "width"),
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
    """Return a sentence on the fits of all experiments that have no verdict yet, or nothing."""
    count, where = _having(summary, "inconclusive")
    fits = f"{count} of the {len(_judged(summary))} fits of all experiments"
    return f"Still open: {fits} (in {where}). Each gives its reason." * bool(count)


def too_slow(summary: dict) -> str:
    """Return a sentence on the fits that go against their claim, or nothing."""
    count, where = _having(summary, "slower")
    return f"Slower than claimed: {count} (in {where})." * bool(count)


def _having(summary: dict, verdict: str) -> tuple[int, str]:
    counts = Counter(rate["experiment"] for rate in _judged(summary) if rate["verdict"] == verdict)
    most = ", ".join(f"“{name}”" for name, _ in counts.most_common(4))
    return counts.total(), most + f" and {len(counts) - 4} more" * (len(counts) > 4)


def _judged(summary: dict) -> list[dict]:
    return [rate for rate in summary["rates"] if rate["verdict"] and not rate["control"]]


def _finding(rates: list[dict]) -> str:
    counts = Counter(rate["verdict"] for rate in rates)
    if counts["tight"] == len(rates):
        return f"The claimed rate shows in all {len(rates)} fits."
    if counts["inconclusive"] == len(rates):
        return f"None of the {len(rates)} fits is decided."
    others = [f"{counts[verdict]} {verdict}" for verdict in ("faster", "inconclusive") if counts[verdict]]
    others.append(f"{counts['slower'] or 'none'} slower than claimed")
    return f"The claimed rate shows in {counts['tight']} of {len(rates)} fits; {', '.join(others)}."
