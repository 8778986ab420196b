"""Both headline rates, on many MDPs drawn in advance."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates
from ac_gq_jax.report import COLOURS, Description, panels, span

from ._common import AC_CHOICES, GQ_CHOICES, Cases, half_decades, pick, size

GAP: dict[str, Any] = {"depth": 1, "horizons": 200, "records": 32, "sampling": "mean", "width_gap": True}
# how many MDPs, and the settings of each sweep
PROFILES: dict[str, tuple[int, dict[str, dict[str, Any]]]] = {
    "smoke": (2, {"gq": {"horizons": half_decades(2, 3.5), "seeds": 16}}),
    "quick": (
        6,
        {
            "gq": {"horizons": half_decades(3, 5), "seeds": 16, "records": 64},
            "ac": {"horizons": half_decades(2.5, 4), "records": 64},
        },
    ),
    "full": (
        20,
        {
            "gq": {"horizons": half_decades(4, 6), "seeds": 16, "records": 64},
            "ac": {"horizons": half_decades(4, 6), "records": 64, "depth": 1},
            "ac, by width": GAP | {"widths": (128, 512, 2048, 8192), "seeds": 384},
        },
    ),
}
# sweep: (its axis, its quantities in words)
JUDGED = {
    "gq": ("horizon", {"grad_norm_sq": "‖∇J‖² in T", "tracking_error": "‖ω − ω*‖² in T"}),
    "ac": ("horizon", {"delta_v": "Δ_V in T", "delta_q": "Δ_Q in T"}),
    "ac, by width": ("width", {"delta_v_gap": "Δ_V's gap in m", "delta_q_gap": "Δ_Q's gap in m"}),
}
WORDS = {name: words for _, some in JUDGED.values() for name, words in some.items()}
VERDICTS = ("tight", "slower", "faster", "inconclusive")
FIXED = ("width_gap",)


def run(profile: str) -> Cases:
    """Seed 0 is the other experiments' MDP, so these are the next ones."""
    count, sweeps = PROFILES[profile]
    cases = {label: ac_gq.run(label[:2], mdp_seed=range(1, count + 1), **options) for label, options in sweeps.items()}
    large = ["final_theta", "output_theta", "final_q_star"]  # stacked with the other sweeps', they would take gigabytes
    return {label: case.drop_dims("record").drop_vars(large, errors="ignore") for label, case in cases.items()}


def judge(cases: Cases) -> list[Rate]:
    return [
        rate
        for label, case in cases.items()
        for name in JUDGED[label][1]
        for rate in fit_rates(case, name, along=JUDGED[label][0])
    ]


def _groups(rates: list[Rate]) -> dict[str, list[Rate]]:
    return {words: some for name, words in WORDS.items() if (some := pick(rates, name))}


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    groups = _groups(rates)
    figure, (ax,) = panels(1, 1, height=2.6, width=6.6)
    for place, some in enumerate(groups.values()):
        ordered = sorted(some, key=lambda rate: rate.slope)
        for x, rate in zip(place + np.linspace(-0.38, 0.38, len(some)), ordered, strict=True):
            colour = "grey" if rate.verdict == "inconclusive" else COLOURS[VERDICTS.index(str(rate.verdict))]
            ax.vlines(x, rate.low, rate.high, color=colour, lw=0.7)
            ax.plot(x, rate.slope, "ov^s"[VERDICTS.index(str(rate.verdict))], color=colour, ms=2.5, label=rate.verdict)
    ax.axhline(-0.5, color="black", ls="--", lw=0.7, label="claimed")
    ax.set_xticks(range(len(groups)), [re.sub(r"Δ_\w", r"$\g<0>$", words) for words in groups])
    ax.set(ylabel="slope, with its 95% interval", title="One mark for each MDP")
    marks = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=len(marks))
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    table = []
    for words, some in _groups(rates).items():
        worst = max(some, key=lambda rate: np.nan_to_num(rate.slope, nan=np.inf))
        counts = {verdict: str(sum(rate.verdict == verdict for rate in some)) for verdict in VERDICTS}
        slowest = f"{worst.label}: {span([worst.slope])}, {worst.verdict}"
        table.append({"rate": words, **counts, "slopes": span(rate.slope for rate in some), "the slowest": slowest})
    count = cases["gq"].sizes["mdp_seed"]
    return Description(
        question="Do both papers' rates hold on every one of many random MDPs?",
        claim="Each rate holds on every MDP that meets the assumptions, and not on one instance alone.",
        settings="Each MDP and its features are drawn from one seed. "
        + " ".join(f"{label}: {size(case)}." for label, case in cases.items())
        + f" Any gaps are those of ac-width-gap. "
        f"{GQ_CHOICES} {AC_CHOICES}",
        seen=f"Of {count} MDPs, the number that are tight is "
        + ", ".join(f"{row['tight']} for {row['rate']}" for row in table)
        + f". Fits that are slower than claimed: {sum(int(row['slower']) for row in table)}.",
        table=table,
    )
