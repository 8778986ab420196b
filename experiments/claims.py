"""The numbered claims of both papers: which hold as printed, and how tight each inequality is."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import json
import math

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ac_gq_jax import Rate
from ac_gq_jax.claims import CLAIMS, check_claims, evidence, summarise, with_rates
from ac_gq_jax.report import COLOURS, Description, panels

Cases = dict[str, xr.Dataset]

SMOKE = (  # these share three small programs
    *("gq.lemma-1", "gq.lemma-2", "gq.lemma-3", "gq.lemma-6", "gq.lemma-7"),
    *("ac.lemma-c.1", "ac.lemma-c.7", "ac.lemma-c.8", "ac.lemma-g.1"),
)
GREY = "0.4"
PAPERS = {"gq": "Greedy-GQ", "ac": "Actor-critic"}
LOWEST, HIGHEST = 0.01, 1000
LOOKS = {"holds": (COLOURS[0], "o"), "refuted": (COLOURS[1], "X"), "corrected": (COLOURS[2], "D")}
LEGEND = {"holds": "as printed: no violation found", "refuted": "as printed: refuted", "corrected": "corrected"}


def run(profile: str) -> Cases:
    return _cases(check_claims(SMOKE if profile == "smoke" else ()))


def judge(cases: Cases) -> list[Rate]:
    return []


def conclude(cases: Cases, all_rates: dict[str, list[Rate]]) -> Cases:
    """Give each rate the verdict of its experiment."""
    return _cases([with_rates(result, all_rates) for result in _results(cases)])


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    searched = [result for result in _results(cases) if result.get("worst_ratio") is not None]
    by_paper = {paper: [result for result in searched if result["id"].startswith(paper)] for paper in PAPERS}
    figure, axes = panels(1, len(PAPERS), height=0.9 + 0.135 * max(map(len, by_paper.values())))
    for ax, (paper, results) in zip(axes, by_paper.items(), strict=True):
        _tightness(ax, results)
        ax.set_title(PAPERS[paper])
    marks = [Line2D([], [], color=c, marker=m, ms=4, ls="", label=LEGEND[name]) for name, (c, m) in LOOKS.items()]
    beyond = Line2D([], [], color=LOOKS["refuted"][0], marker=">", ms=4, ls="", label="refuted, beyond the axis")
    figure.legend(handles=[*marks, beyond], loc="outside lower center", ncols=4)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    results = _results(cases)
    kept = [result for result in results if result["verdict"] == "holds" and "worst_ratio" in result]
    sharp, loosest = sum(result["worst_ratio"] > 0.9 for result in kept), min(kept, key=lambda r: r["worst_ratio"])
    subset = f" This profile checks only {len(results)} of the {len(CLAIMS)} claims." * (len(results) < len(CLAIMS))
    return Description(
        claim="The assumptions, identities, inequalities and rates that the two papers number.",
        settings=(
            "Each inequality is tried on random tiny problems that meet its hypotheses, and hill-climbers then "
            "push up the ratio of its left side to its right. Expectations are exact. Assumptions are checked on "
            "each algorithm's default problem, and rates take the verdict of their experiment. A claim with several "
            "parts is drawn at its tightest. How far a refuted one goes above 1 reflects only the ranges searched."
            f"{subset}"
        ),
        seen=(
            f"{summarise(results)} Of the {len(kept)} inequalities that hold, {sharp} come within 10% of equality, and "
            f"the loosest is {loosest['id']}, at {loosest['worst_ratio']:.2g}. A search can miss a violation, so "
            "“holds” is no proof."
        ),
        table=[_row(result) for result in results],
        highlights=_by_cause(results),
    )


def _by_cause(results: list[dict]) -> list[dict[str, str]]:
    causes: dict[tuple[bool, str, str], list[str]] = {}
    for result in (result for result in results if result["verdict"] == "refuted"):
        for cause in result.get("causes", ()):
            causes.setdefault((not cause["substantive"], cause["grade"], cause["name"]), []).append(result["id"])
    return [
        {"cause": name, "grade": grade + ", substantive" * (not minor), "claims that fail as printed": ", ".join(ids)}
        for (minor, grade, name), ids in sorted(causes.items())
    ]


def _cases(results: list[dict]) -> Cases:
    """Store each result whole, as JSON, beside the columns that a reader of the file wants first."""

    def ratio(result: dict) -> float:
        return math.nan if result.get("worst_ratio") is None else result["worst_ratio"]

    columns = {
        "id": [result["id"] for result in results],
        "verdict": [result["verdict"] for result in results],
        "worst_ratio": [ratio(result) for result in results],
        "corrected_ratio": [ratio(result.get("corrected", {})) for result in results],
        "result": [json.dumps(result) for result in results],
    }
    return {"ledger": xr.Dataset({name: ("claim", values) for name, values in columns.items()})}


def _results(cases: Cases) -> list[dict]:
    return [json.loads(text) for text in cases["ledger"]["result"].values]


def _row(result: dict) -> dict[str, str]:
    fix = result.get("corrected")
    status = [f"As {form}, {each['verdict']}: {each['reason']}." for form, each in result.get("status", {}).items()]
    causes = [f"{cause['name']} ({cause['grade']})." for cause in result.get("causes", ())]
    gap = f"Gap in the proof: {result['gap']}" if "gap" in result else ""
    return {
        "claim": result["id"],
        "statement": result["statement"],
        "verdict": result["verdict"],
        "evidence": evidence(result),
        "corrected": f"{fix['verdict']}, {evidence(fix)}. Change: {fix['statement']}" if fix else "",
        "remarks": " ".join(filter(None, [*status, *causes, result.get("reading"), gap, result.get("note")])),
    }


def _tightness(ax: Axes, results: list[dict]) -> None:
    ax.axvspan(1, 10 * HIGHEST, color=LOOKS["refuted"][0], alpha=0.06, lw=0)
    ax.axvline(1, color=GREY, lw=0.8)
    for row, result in enumerate(results):
        points = {"refuted" if result["verdict"] == "refuted" else "holds": result["worst_ratio"]}
        if (corrected := result.get("corrected", {}).get("worst_ratio")) is not None:
            points["corrected"] = corrected
        shown = [min(max(ratio, LOWEST), HIGHEST) for ratio in points.values()]
        ax.plot(shown, [row] * len(shown), color=GREY, lw=0.6)
        for (name, ratio), x in zip(points.items(), shown, strict=True):
            colour, marker = LOOKS[name]
            ax.plot(x, row, color=colour, marker=">" if ratio > HIGHEST else marker, ms=3 if name == "corrected" else 4)
            # A lone mark has its label on the left. Of two, the printed one has it on the right.
            shift, side = (4, "left") if name != "corrected" and len(points) > 1 else (-4, "right")
            text = ax.annotate(_label(ratio), (x, row), (shift, 0), textcoords="offset points")
            text.set(ha=side, va="center", fontsize=6.5, color=colour)
    ax.set(xscale="log", xlim=(LOWEST / 3, 7 * HIGHEST), ylim=(len(results) - 0.4, -0.6))
    ax.set_xlabel("worst left side / right side found")
    ax.set_yticks(range(len(results)), [result["id"].partition(".")[2] for result in results])


def _label(ratio: float) -> str:
    mantissa, exponent = f"{ratio:.0e}".split("e")
    return f"{mantissa}e{int(exponent)}" if ratio > HIGHEST else f"{float(f'{ratio:.2g}'):g}"
