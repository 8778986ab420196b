"""Published theorems, refereed as they are written: each one's verdict, and how tight each of its terms is."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import runpy
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate
from ac_gq_jax.report import COLOURS, Description, panels

from ._common import Cases, example

# name: (label, what is searched beside the defaults). At γ=0.5 the two horizons are long enough for the noise to show.
STATEMENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "td_averaged": ("Bhandari et al. 2(a): averaged TD", {}),
    "td_decaying": ("Bhandari et al. 2(c): decaying steps", {"gamma": 0.5}),
    "td_projected": ("Bhandari et al. 3(b): projected TD", {"gamma": 0.5}),
    "natural_gradient": ("Agarwal et al. 16: natural gradient", {}),
    "safe_iteration": ("Pirotta et al. 3.5: safe iteration", {}),
    "trust_region_2015": ("Schulman et al. 1, with 2 and max |Ā|", {}),
    "trust_region": ("Schulman et al. 1, with 4 and max |A|", {}),
    "second_moment": ("Srikant and Ying: second moment", {"states": 1}),
    "fourth_moment": ("A small fourth moment, which they deny", {"states": 1}),
    "tdrc_stable": ("Jin et al. 4: TDRC is stable", {}),
}
PROFILES = {
    "smoke": ["trust_region_2015"],
    "quick": ["td_averaged", "natural_gradient", "trust_region_2015"],
    "full": list(STATEMENTS),
}
LOWEST, HIGHEST = 1e-3, 100
LOOKS = {
    "holds": (COLOURS[0], "o"),
    "refuted": (COLOURS[1], "X"),
    "undecided": ("grey", "s"),
    "term": (COLOURS[2], "D"),
}
LEGEND = {
    "holds": "no violation found",
    "refuted": "refuted, with a proof",
    "undecided": "undecided",
    "term": "one term",
}


def _referee(bound: Any, sizes: dict[str, Any]) -> xr.Dataset:
    found = ac_gq.falsify(bound, **sizes)
    facts = {"verdict": found.verdict, "proof": found.proof or "", "searched": found.scope, "finding": str(found)}
    facts["known"] = "holds" if bound.__doc__.startswith("True") else "refuted"
    ratio = found.largest_ratio if found.right > 0 else np.nan
    return xr.Dataset({"ratio": ratio, **{f"term_{name}": one for name, one in found.terms.items()}}, attrs=facts)


def run(profile: str) -> Cases:
    bounds = runpy.run_path(str(example("published.py")))
    return {STATEMENTS[name][0]: _referee(bounds[name], STATEMENTS[name][1]) for name in PROFILES[profile]}


def judge(cases: Cases) -> list[Rate]:
    """A search has no slope."""
    return []


def _terms(case: xr.Dataset) -> dict[str, float]:
    return {str(name).removeprefix("term_"): one.item() for name, one in case.items() if name != "ratio"}


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    rows = []
    for label, case in cases.items():
        rows.append((label, case.attrs["verdict"], case["ratio"].item()))
        rows += [(f"its term “{name}”", "term", factor) for name, factor in _terms(case).items()]
    figure, [ax] = panels(1, 1, height=1.1 + 0.19 * len(rows), width=6.4)
    ax.axvline(1, color="0.4", lw=0.8)
    for row, (_, kind, ratio) in enumerate(rows):
        colour, marker = LOOKS[kind]
        x = LOWEST if np.isnan(ratio) else min(max(ratio, LOWEST), HIGHEST)
        ax.plot(x, row, color=colour, marker=">" if ratio > HIGHEST else marker, ms=3 if kind == "term" else 5)
        text = "no ratio: its right side is 0" if np.isnan(ratio) else f"{ratio:.3g}"
        side, shift = ("right", -6) if LOWEST * 10 < x <= 1.001 or x == HIGHEST else ("left", 6)
        ax.annotate(text, (x, row), (shift, 0), textcoords="offset points", ha=side, va="center", size=7, color=colour)
    ax.set(xscale="log", xlim=(LOWEST / 2, HIGHEST * 2), ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlabel("largest left side / right side found")
    ax.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    kinds = [kind for kind in LOOKS if any(kind == row[1] for row in rows)]
    marks = [Line2D([], [], color=LOOKS[kind][0], marker=LOOKS[kind][1], ls="", label=LEGEND[kind]) for kind in kinds]
    figure.legend(handles=marks, loc="outside lower center", ncols=len(marks))
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def row(label: str, case: xr.Dataset) -> dict[str, str]:
        facts, ratio = case.attrs, case["ratio"].item()
        return {
            "statement": label,
            "searched": facts["searched"],
            "verdict": f"{facts['verdict']} ({facts['proof']})" if facts["proof"] else facts["verdict"],
            "largest ratio": "" if np.isnan(ratio) else f"{ratio:.3g}",
            "least factor of each term": ", ".join(f"{name} {factor:.3g}" for name, factor in _terms(case).items()),
        }

    others = [label for label, case in cases.items() if case.attrs["verdict"] != case.attrs["known"]]
    return Description(
        question="Does the search give published theorems their known answers, and how tight are their terms?",
        claim="The statements of examples/published.py, which cites their papers. We restate them, some from secondary "
        "sources, so a refutation is of our restatement.",
        settings="`falsify`, with its default effort. A term's least factor is the largest (left − the other "
        "terms)/term found: at 0.1, the search could not rule out a term ten times smaller.",
        seen=f"{len(cases) - len(others)} of {len(cases)} got their known answers."
        + (f" These did not: {'; '.join(others)}." if others else "")
        + " A search can miss a violation, so “holds” is no proof, and each ratio is a lower bound on the worst case.",
        table=[row(label, case) for label, case in cases.items()],
    )
