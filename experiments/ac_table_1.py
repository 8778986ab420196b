"""Actor-critic, Table 1: an algorithm in the regime of every row, by samples."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from dataclasses import replace
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, panels, span, verdicts

from ._common import AC_CHOICES, Cases, half_decades, size, slope_only
from .ac_regimes import LINEAR, REGIMES

# horizons of a single and of a double loop; the widths, and the samples and seeds at which they are compared
PROFILES = {
    "smoke": ((100, 300), (100, 300), (), 0, 0),
    "quick": (half_decades(2.5, 4), half_decades(2, 3.5), (8, 16, 32, 64), 3_000, 16),
    "full": (half_decades(3, 5), half_decades(2.5, 4), (16, 32, 64, 128, 256), 6_000, 64),
}
INNER_STEPS = 30
FIXED = (
    "critic",
    "sampling",
    "inner_steps",
    "radius",
    "radius_power",
    "kernel_gap",
    "alpha",
    "alpha_power",
    "beta_power",
)


class Regime(NamedTuple):
    rows: tuple[str, ...]
    in_horizon: float
    in_width: float | None
    options: dict[str, Any]
    rule: str = "ac"
    error: str = "delta_v"

    @property
    def inner_steps(self) -> int:
        return self.options.get("inner_steps", 1)


def _regime(rows: tuple[str, ...], in_horizon: float, in_width: float | None, options: dict[str, Any]) -> Regime:
    """The double-loop papers take natural steps, and bound the optimality gap."""
    if "inner_steps" not in options:
        return Regime(rows, in_horizon, in_width, options)
    return Regime(rows, in_horizon, in_width, options | {"inner_steps": INNER_STEPS}, "nac", "optimality_gap")


CONTROL, ALONE = "an actor's step of 10/T", "the critic alone"
TABLE = {name: _regime(*regime) for name, regime in REGIMES.items()} | {
    ALONE: Regime(("Tian et al. (2023), not in the table",), -0.5, -0.5, {}, "neural-td", "delta_q"),
    CONTROL: Regime((), -0.5, None, LINEAR | {"alpha": 10, "alpha_power": 1}),
}
SMOKE = ("linear, two timescales", "linear, Markov", CONTROL)  # one program, which ac-regimes compiles too
WORDS = {"delta_v": "Δ_V", "delta_q": "Δ_Q", "optimality_gap": "optimality gap"}


def run(profile: str) -> Cases:
    (single, double, widths, samples, seeds), cases = PROFILES[profile], {}
    for name in SMOKE if profile == "smoke" else TABLE:
        one = TABLE[name]
        # The kernel gap is on in both sweeps, so that they share a program.
        options: dict[str, Any] = one.options | {"seeds": 16, "records": 64, "kernel_gap": bool(one.in_width)}
        cases[name] = ac_gq.run(one.rule, horizons=double if one.rule == "nac" else single, **options)
        if one.in_width:
            options |= {"horizons": samples // one.inner_steps, "widths": widths, "seeds": seeds}
            cases[f"{name}, by width"] = ac_gq.run(one.rule, **options)
    return cases


def judge(cases: Cases) -> list[Rate]:
    """A row is judged on the error that it bounds. Its term in m is judged where it can be seen: in the kernel gap."""
    rates = []
    for name, one in TABLE.items():
        if name not in cases:
            continue
        in_time = fit_rates(cases[name], one.error, claimed=one.in_horizon, label=name, control=name == CONTROL)
        if one.error != "delta_q" and name != CONTROL:
            in_time += slope_only(fit_rates(cases[name], "delta_q", label=name))
        rates += [replace(r, along="samples", x=tuple(one.inner_steps * x for x in r.x)) for r in in_time]
        if (wide := cases.get(f"{name}, by width")) is not None:
            rates += slope_only(fit_rates(wide, one.error, along="width", label=name))
            rates += fit_rates(wide, "kernel_gap", along="width", claimed=one.in_width, label=name)
    return rates


def _fits(rates: list[Rate], along: str, *errors: str, name: str | None = None) -> list[Rate]:
    return [r for r in rates if r.along == along and r.quantity in errors and name in (None, r.label)]


def _draw_slopes(ax: Axes, rates: list[Rate], colours: dict[str, str]) -> None:
    """The rows are named inside the panel: tick labels this long would narrow its whole column."""
    for row, rate in enumerate(rates):
        ax.plot(rate.claimed or 0, row, "k|", ms=8)
        ax.plot([rate.low, rate.slope, rate.high], [row] * 3, color=colours[rate.label], marker="o", markevery=[1])
        name = rate.label + ", in $m$" * (rate.along == "width")
        ax.text(0, row, name, transform=ax.get_yaxis_transform(), va="center", size=7)
    low, high = ax.get_xlim()
    ax.set(xlim=(low - 1.5 * (high - low), high), ylim=(len(rates) - 0.5, -0.5), yticks=[])
    ax.set_xticks([tick for tick in MaxNLocator(3, steps=(1, 2, 5)).tick_values(low, high) if low <= tick <= high])
    ax.set_xlabel("slope, with its 95% interval", loc="right")
    ax.set_title("Claimed (bars) and measured (dots)")
    ax.spines["left"].set_visible(False)
    ax.spines["bottom"].set_bounds(low, high)


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    shown = {
        "Single loops": _fits(rates, "samples", "delta_v"),
        "Double loops, with natural steps": _fits(rates, "samples", "optimality_gap"),
        "Every critic": _fits(rates, "samples", "delta_q"),
        "Each row's error, by width": [replace(r, quantity="error") for r in _fits(rates, "width", *WORDS)],
        "The distance to infinite width": _fits(rates, "width", "kernel_gap"),
    }
    figure, axes = panels(3, 2, height=2.7)
    colours = dict(zip(TABLE, (*COLOURS, "grey"), strict=True))
    for ax, (title, some) in zip(axes, shown.items(), strict=False):
        plot_rates(some, ax=ax, colours=[colours[rate.label] for rate in some]).set_title(title)
    _draw_slopes(axes[-1], [rate for rate in rates if rate.verdict and not rate.control], colours)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def found(along: str, error: str, name: str) -> str:
        return verdicts(some).removeprefix("slope ") if (some := _fits(rates, along, error, name=name)) else "n/a"

    def phrase(words: str, along: str, *errors: str) -> str:
        some = [rate for rate in _fits(rates, along, *errors) if not rate.control and rate.claimed is not None]
        return f"{words} {verdicts(some)}. " * bool(some)

    table = [
        {
            "in the regime of": row,
            "we ran": f"{one.rule}: {name}",
            "error": WORDS[one.error],
            "claimed in T": span([one.in_horizon]),
            "measured in T": found("samples", one.error, name),
            "claimed in m": span([one.in_width] if one.in_width else []),
            "measured in m": found("width", one.error, name),
            "kernel gap in m": found("width", "kernel_gap", name),
        }
        for name, one in TABLE.items()
        for row in one.rows
    ]
    ran = {"Single loops": "linear, Markov", "Double loops": "double loop, i.i.d.", "Widths": f"{ALONE}, by width"}
    sizes = " ".join(f"{words}: {size(cases[name])}." for words, name in ran.items() if name in cases)
    in_width = _fits(rates, "width", *WORDS)
    return Description(
        question="Do the earlier algorithms in the actor-critic paper's Table 1 have their listed rates?",
        claim="Table 1 gives seven analyses' rates in T and in the width m. The critic alone has this paper's rates "
        "too (Tian et al., 2023).",
        settings="We have only the table's description of the six earlier papers. So each run is in the regime of "
        "its row, and its verdict is on our algorithm and not on that paper. Single loops are as in ac-regimes. "
        f"Double loops are nac, with no floor, and {INNER_STEPS} critic steps for each natural "
        "step; the shrinking ball has radius 240/√m. Samples count the critic's transitions, and widths are compared "
        f"at equal samples. {sizes} The negative control has a linear critic. {AC_CHOICES}",
        seen=phrase("By samples, the single loops' Δ_V has", "samples", "delta_v")
        + phrase("The double loops' optimality gap has", "samples", "optimality_gap")
        + phrase("The critic alone has", "samples", "delta_q")
        + f"In m, the rows' own errors have {verdicts(in_width)}: each bound is a sum, and its term in m need not "
        "be the one that shows. "
        * bool(in_width)
        + phrase("The kernel gap, our diagnostic for that term, has", "width", "kernel_gap")
        + f"The negative control has {verdicts([rate for rate in rates if rate.control])}.",
        table=table,
    )
