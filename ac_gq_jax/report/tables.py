"""Verdicts as tables: rows of words, then aligned text or LaTeX. A rate here is its row of a summary."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ac_gq_jax.report.answers import slopes, tally
from ac_gq_jax.report.plots import signed
from ac_gq_jax.store.files import atomically
from ac_gq_jax.store.ownership import TEX_MARK
from ac_gq_jax.store.tex import escaped
from ac_gq_jax.verdicts.rates import Rate

Row = dict[str, str]

# name: (in text, in LaTeX)
SYMBOLS = {
    "horizon": ("T", "$T$"),
    "width": ("m", "$m$"),
    "gamma": ("γ", r"$\gamma$"),
    "effective_horizon": ("1/(1−γ)", r"$1/(1-\gamma)$"),
    "grad_norm_sq": ("‖∇J‖²", r"$\|\nabla J\|^2$"),
    "tracking_error": ("‖ω − ω*‖²", r"$\|\omega-\omega^*\|^2$"),
    "distance_sq": ("‖θ − θ*‖²", r"$\|\theta-\theta^*\|^2$"),
    "sup_error": ("‖Q − Q*‖∞", r"$\|Q-Q^*\|_\infty$"),
    "delta_v": ("Δ_V", r"$\Delta_V$"),
    "delta_q": ("Δ_Q", r"$\Delta_Q$"),
    "delta_v_gap": ("|Δ_V(m) − Δ_V(∞)|", r"$|\Delta_V(m)-\Delta_V(\infty)|$"),
    "delta_q_gap": ("|Δ_Q(m) − Δ_Q(∞)|", r"$|\Delta_Q(m)-\Delta_Q(\infty)|$"),
    "delta_v_curvature_gap": ("Δ_V's gap from curvature", r"$\Delta_V$'s gap from curvature"),
    "delta_q_curvature_gap": ("Δ_Q's gap from curvature", r"$\Delta_Q$'s gap from curvature"),
    "delta_v_linear_gap": ("Δ_V's gap from the random kernel", r"$\Delta_V$'s gap from the random kernel"),
    "delta_q_linear_gap": ("Δ_Q's gap from the random kernel", r"$\Delta_Q$'s gap from the random kernel"),
    "hessian_norm": ("‖∇²Q‖", r"$\|\nabla^2 Q\|$"),
    "gradient_norm": ("‖∇Q‖", r"$\|\nabla Q\|$"),
    "mspbe": ("MSPBE", "MSPBE"),
}
WRAPPED = {"error": (22, "9em"), "along": (10, "5em"), "case": (28, "13em")}  # beyond these letters, to this width
ROWS = 25  # of one `tabular`, inside which no page can break
HEADINGS = {
    "measured / predicted": r"\shortstack[l]{measured /\\predicted}",
    "second half": r"\shortstack[l]{second\\half}",
}


def symbol(name: str) -> str:
    """Return a variable in symbols or words."""
    if name.startswith("final_"):
        return f"{symbol(name.removeprefix('final_'))} at T"
    if name.startswith("late_"):
        return f"{symbol(name.removeprefix('late_'))}, second half"
    return SYMBOLS[name][0] if name in SYMBOLS else name.replace("_", " ") if name.isidentifier() else name


def overview(summary: dict) -> list[Row]:
    """Return one row for each quantity that an experiment judges."""
    groups: dict[tuple[str, str, str], list[dict]] = {}
    for rate in (rate for rate in summary["rates"] if rate["verdict"]):
        groups.setdefault((rate["experiment"], rate["quantity"], rate["along"]), []).append(rate)
    rows = []
    for (experiment, quantity, along), rates in groups.items():
        cases, controls = ([rate for rate in rates if rate["control"] == wanted] for wanted in (False, True))
        names = {"experiment": experiment, "error": symbol(quantity), "along": symbol(along)}
        numbers = {"claimed": slopes(rates, "claimed"), "slopes": slopes(cases or controls)}
        rows.append(names | numbers | {"verdicts": tally(cases), "negative controls": tally(controls)})
    return rows


def rate_rows(rates: Sequence[dict], *, named: bool = False) -> list[Row]:
    """Return one row for each fit, without the columns that are empty. `named` adds each variable's name."""
    rows = []
    for rate in rates:
        slope, low, high, ratio = (rate[key] for key in ("slope", "low", "high", "measured_over_predicted"))
        interval = "" if low is None else f" [{signed(low)}, {signed(high)}]"
        rows.append(
            {
                "error": symbol(rate["quantity"]),
                "variable": rate["quantity"] * named,
                "along": symbol(rate["along"]),
                "case": "control: " * rate["control"] + rate["label"],
                "claimed": "" if rate["claimed"] is None else signed(rate["claimed"]),
                "slope": "" if slope is None else signed(slope) + interval,
                "second half": "" if rate.get("second_half") is None else signed(rate["second_half"]),
                "verdict": rate["verdict"] or "",
                "measured / predicted": "" if ratio is None else f"{ratio:.2f}",
                "note": rate["reason"] or "no rate is claimed" * (rate["claimed"] is None),
            }
        )
    return [{key: text for key, text in row.items() if any(other[key] for other in rows)} for row in rows]


def aligned(rows: Sequence[Row]) -> str:
    """Return rows as lines under their headings."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def curve_table(rate: Rate) -> str:
    """Return a curve's values, each with the slope that leads to it."""
    with np.errstate(all="ignore"):
        steps = np.diff(np.log(rate.mean), prepend=np.nan) / np.diff(np.log(rate.x), prepend=np.nan)
    name = rate.quantity + f" ({rate.label})" * bool(rate.label)
    heading = "slope" if rate.claimed is None else f"slope (claimed {rate.claimed:g})"
    return aligned(
        [
            {rate.along: f"{x:.3g}", name: f"{y:.5g}", heading: f"{slope:.3f}" * bool(np.isfinite(slope))}
            for x, y, slope in zip(rate.x, rate.mean, steps, strict=True)
        ]
    )


def write_latex(rates: Sequence[dict], path: Path) -> None:
    """Write the fits as a `tabular`, which needs no package. Each experiment has its own, and a long one several."""
    groups: dict[str, list[dict]] = {}
    for rate in rates:
        groups.setdefault(rate.get("experiment", ""), []).append(rate)
    tables = [
        _tabular(name, rate_rows(some)[first : first + ROWS])
        for name, some in groups.items()
        for first in range(0, len(some), ROWS)
    ]
    with atomically(path) as temporary:
        temporary.write_text(TEX_MARK + "\n" + "\n\\medskip\n".join(tables), encoding="utf-8")


def _tabular(title: str, rows: list[Row]) -> str:
    columns = [key for key in rows[0] if key != "note"]
    wrapped = {key for key in columns if key in WRAPPED and any(len(row[key]) > WRAPPED[key][0] for row in rows)}
    kinds = "".join(f"p{{{WRAPPED[key][1]}}}" if key in wrapped else "l" for key in columns)
    cells = [[HEADINGS.get(key, key) for key in columns], *([_tex(row[key]) for key in columns] for row in rows)]
    starts = [r"\raggedright " * (key in wrapped) for key in columns]
    # In a ragged cell two backslashes would end only the line.
    head, *body = (" & ".join(map(str.__add__, starts, row)) + r" \tabularnewline" for row in cells)
    named = [rf"\multicolumn{{{len(columns)}}}{{l}}{{\textbf{{{escaped(title)}}}}} \\"] * bool(title)
    start = [r"\noindent{\footnotesize\setlength{\tabcolsep}{4pt}%", rf"\begin{{tabular}}{{{kinds}}}"]
    return "\n".join([*start, *named, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}}", ""])


def _tex(text: str) -> str:
    for plain, tex in SYMBOLS.values():
        for ending, in_tex in (("", ""), (" at T", " at $T$"), (", second half", ", second half")):
            if text == plain + ending:
                return tex + in_tex
    return escaped(text)
