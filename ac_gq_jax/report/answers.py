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
        further: the questions that only the full profile answers, each with its experiment.
    """

    name: str
    source: str
    formula: str
    meaning: str
    brief: str
    figure: str
    checks: dict[str, tuple[str, tuple[str, ...], str]]
    further: dict[str, str]


class Answer(NamedTuple):
    theorem: Theorem
    finding: str
    rows: list[dict[str, str]]


FULL_ONLY = "These questions need the full profile, which has longer runs (make reproduce NAMES=all PROFILE=full)"
ERRORS, GAPS = ("delta_v", "delta_q"), ("delta_v_gap", "delta_q_gap")
LINEAR, CURVATURE = (tuple(f"{name}_{part}_gap" for name in ERRORS) for part in ("linear", "curvature"))
THEOREMS = (
    Theorem(
        "Greedy-GQ",
        "Wang, Zhou and Zou, “Finite-Time Error Bounds for Greedy-GQ”, Corollary 1",
        r"\frac{1}{T}\,\sum_{t<T}\,\mathbb{E}\,\|\nabla J(\theta_t)\|^2 = O\left(\frac{\log T}{\sqrt{T}}\right)",
        "Greedy-GQ learns action values off-policy, with linear features and weights θ. J is the mean squared "
        "projected Bellman error. The claim is that ‖∇J‖², averaged over a run of T steps, falls as 1/√T. "
        "By default our features are random vectors from a normal distribution.",
        "Its error is claimed to fall as 1/√T over T steps.",
        "gq-rate",
        {
            "‖∇J‖² in T": ("gq-rate", ("grad_norm_sq",), "horizon"),
            "‖∇J‖² in T, second half of each run": ("gq-rate", ("late_grad_norm_sq",), "horizon"),
            "‖∇J‖² in T, with features from a uniform distribution": ("gq-uniform", ("grad_norm_sq",), "horizon"),
            "‖∇J‖² in T, on random MDPs": ("families", ("grad_norm_sq",), "horizon"),
        },
        {
            "Does Greedy-GQ reach its rate with features from a uniform distribution?": "gq-uniform",
            "Does Greedy-GQ reach its rate on 20 other random MDPs?": "families",
        },
    ),
    Theorem(
        "Actor-critic",
        "Tian, Paschalidis and Olshevsky, “Convergence of Actor-Critic Methods with Multi-Layer Neural Networks”, "
        "Theorem 3.1",
        r"\Delta_V,\ \Delta_Q = \tilde{O}\left(\frac{1}{\sqrt{T}}\right) + O(\epsilon)"
        r" + \tilde{O}\left(\frac{1}{\sqrt{m}}\right)",
        "The critic is a neural network of width m. Δ_V is the squared gradient of the policy's value, and Δ_Q is the "
        "critic's squared error, in a norm that also counts how much the error changes from one step to the next. Each "
        "is averaged over a run of T steps. ε is the smallest error that such a network "
        "could reach, and Õ hides log factors. The 1/√T term is so much larger that changing m barely changes the "
        "errors. So we measure the width gap: the difference between an error at width m and in the limit of infinite "
        "width, both with expected updates. One part of it arises because a finite network's features, the gradients "
        "of its output, depend on its random initial weights. At infinite width that randomness averages out. The "
        "other part arises because its output is not linear in its weights, and that is the part that the proof "
        "bounds. A third run, of the network linearised at its initial weights, separates the two.",
        "Its errors are claimed to fall as 1/√T, plus a term 1/√m for a network of width m.",
        "ac-theorem",
        {
            "Δ_V and Δ_Q in T": ("ac-rate", ERRORS, "horizon"),
            "Δ_V in T, second half of each run": ("ac-rate", ("late_delta_v",), "horizon"),
            "Δ_Q in T, second half of each run": ("ac-rate", ("late_delta_q",), "horizon"),
            "Δ_V and Δ_Q in T, at several widths": ("ac-theorem", ERRORS, "horizon"),
            "Δ_V and Δ_Q in T, on random MDPs": ("families", ERRORS, "horizon"),
            "width gap in m": ("ac-width-gap", GAPS, "width"),
            "width gap in m, part from random initial weights": ("ac-width-gap", LINEAR, "width"),
            "width gap in m, nonlinear part": ("ac-width-gap", CURVATURE, "width"),
            "width gap in m, on random MDPs": ("families", GAPS, "width"),
        },
        {
            "Do actor-critic's errors fall as 1/√T with two and three hidden layers?": "ac-rate",
            "Does the width gap fall as 1/√m with two hidden layers?": "ac-width-gap",
            "Does actor-critic reach both rates on 20 other random MDPs?": "families",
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
    found, own = [], {entry["name"] for entry in summary["experiments"] if not entry.get("built_in")}
    for theorem in THEOREMS:
        groups = {
            words: [
                r
                for r in _judged(summary)
                if r["experiment"] not in own
                and (r["experiment"], r["along"]) == (experiment, along)
                and r["quantity"] in names
            ]
            for words, (experiment, names, along) in theorem.checks.items()
        }
        rows = [
            {"what is fitted": words, "slopes": slopes(some), "verdicts": tally(some)}
            for words, some in groups.items()
            if some
        ]
        if rows:
            found.append(Answer(theorem, _finding([rate for some in groups.values() for rate in some]), rows))
    return found


def questions(summary: dict) -> dict[str, list[str]]:
    """Return what the runs leave open, and what goes against a claim, under the headings that have anything."""
    full = {entry["name"] for entry in summary["experiments"] if entry["profile"] == "full"}
    further = [item for answer in answers(summary) for item in answer.theorem.further.items()]
    found = {
        "Still open": _having(summary, "inconclusive"),
        "Slower than claimed": _having(summary, "slower"),
        FULL_ONLY: [question for question, experiment in further if experiment not in full],
    }
    return {heading: some for heading, some in found.items() if some}


def _having(summary: dict, verdict: str) -> list[str]:
    lines = []
    for entry in summary["experiments"]:
        found = [rate["verdict"] for rate in _judged(summary) if rate["experiment"] == entry["name"]]
        if verdict in found:
            asked, share = entry.get("question") or entry["answers"], f"{found.count(verdict)} of the {len(found)} fits"
            lines.append(f"{asked} ({verdict}: {share} of the experiment {entry['name']})".strip())
    return lines


def figure_rows(summary: dict) -> list[dict[str, str]]:
    """Return a row for each of the papers' own figures: which it is, the command that draws it, and what came out."""
    return [
        {
            "figure": entry["answers"].partition(":")[0],
            "command": f"ac-gq reproduce {entry['name']}",
            "what we saw": entry["finding"],
        }
        for entry in summary["experiments"]
        if entry.get("built_in") and entry.get("finding") and not entry.get("flags")
    ]


def _judged(summary: dict) -> list[dict]:
    return [rate for rate in summary["rates"] if rate["verdict"] and not rate["control"]]


def _finding(rates: list[dict]) -> str:
    counts = Counter(rate["verdict"] for rate in rates)
    if counts["tight"] == len(rates):
        return f"All {len(rates)} fits have the claimed slope."
    if counts["inconclusive"] == len(rates):
        return f"None of the {len(rates)} fits is decided."
    words = {"tight": "with the claimed slope", "faster": "faster than claimed", "inconclusive": "inconclusive"}
    parts = [f"{counts[verdict]} {text}" for verdict, text in words.items() if counts[verdict]]
    return f"Of {len(rates)} fits: {', '.join(parts)}, and {counts['slower'] or 'none'} slower than claimed."
