"""Greedy-GQ, Theorem 1: the rate for steps α=T^−a and β=T^−b."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, pick, settings, size

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 16},
    "quick": {"horizons": half_decades(3, 5), "seeds": 16},
    "full": {"horizons": half_decades(3, 6), "seeds": 32},
}
LATE: dict[str, Any] = {"horizons": half_decades(5, 7)}  # the term T^−b takes over late
# a: the values of b, which the theorem needs to be at most a
GRID = {0.5: (0.25, 0.5), 0.625: (0.25, 0.5), 0.75: (0.25, 0.5, 0.75), 1.0: (0.25, 0.5, 0.75)}
ERRORS = ("grad_norm_sq", "tracking_error")
FIXED = ("alpha_power", "beta_power")


def run(profile: str) -> Cases:
    options = {b: PROFILES[profile] | (LATE if (profile, b) == ("full", 0.25) else {}) for b in GRID[1.0]}
    return {
        f"a={a:g}, b={b:g}": ac_gq.run("gq", alpha_power=a, beta_power=b, **options[b]) for a in GRID for b in GRID[a]
    }


def judge(cases: Cases) -> list[Rate]:
    return [rate for name in ERRORS for label, case in cases.items() for rate in fit_rates(case, name, label=label)]


def _powers(cases: Cases) -> list[Any]:
    return [np.array([settings(case)[f"{step}_power"][0] for case in cases.values()]) for step in ("alpha", "beta")]


def _plot_slopes(ax: Axes, rates: list[Rate], x: Any, other: Any, name: str) -> None:
    values = np.unique(other)
    for place, (colour, marker, value) in enumerate(zip(COLOURS, "os^D", values, strict=False)):
        slope, low, high = np.array([(rate.slope, rate.low, rate.high) for rate in rates])[other == value].T
        shifted = x[other == value] + 0.01 * (place - (len(values) - 1) / 2)  # so that no mark hides another
        ax.errorbar(shifted, slope, [slope - low, high - slope], color=colour, fmt=marker, label=f"${name}={value:g}$")


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (gradient, tracking) = panels(1, 2)
    a, b = _powers(cases)
    _plot_slopes(gradient, pick(rates, ERRORS[0]), a, b, "b")
    _plot_slopes(tracking, pick(rates, ERRORS[1]), b, a, "a")
    terms: list[tuple] = [(gradient, (0.5, 1), (-0.5, 0), "$T^{a-1}$: the start of θ")]
    terms += [(tracking, (0.2, 0.5), (-0.2, -0.5), "$T^{-b}$: the noise in ω")]
    terms += [(tracking, (0.5, 0.8), (-0.5, -0.2), "$T^{b-1}$: the start of ω")]
    for ax, x, y, words in terms:
        ax.plot(x, y, color="black", dashes=(4, 2) if y[1] > y[0] else (1.5, 1.5), lw=0.7, label=words)
    gradient.set(xlabel="$a$", ylabel="slope in $T$", title=r"$\|\nabla\, J\,\|^2$")
    tracking.set(xlabel="$b$", ylabel="slope in $T$", title="The tracking error, with the other two terms")
    for ax in (gradient, tracking):
        label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    (a, b), (gradient, tracking) = _powers(cases), (pick(rates, name) for name in ERRORS)

    def tally(some: list[Rate], name: str, powers: Any) -> str:
        return "; ".join(
            f"{name}={one:g}: {verdicts([rate for rate, at in zip(some, powers, strict=True) if at == one])}"
            for one in np.unique(powers)
        )

    return Description(
        question="Does Greedy-GQ have the claimed rate for other powers of its step sizes?",
        claim="For ½≤a≤1 and 0<b≤a, the mean of ‖∇J‖² is O(T^(a−1) + T^(b−1) + T^−b), up to log T. At a=1 that "
        "promises no decay. The last two terms enter through the tracking error (Lemma 5).",
        settings=f"At b=0.5 or more: {size(cases['a=0.5, b=0.5'])}. At b=0.25: {size(cases['a=0.5, b=0.25'])}. "
        f"{GQ_CHOICES}",
        seen=f"‖∇J‖² at {tally(gradient, 'a', a)}. Whatever b is, each of these slopes is within "
        f"{max(abs(rate.slope - (at - 1)) for rate, at in zip(gradient, a, strict=True)):.2f} of a−1, the first "
        f"term's. The tracking error at {tally(tracking, 'b', b)}. Below b=½ its claim is −b, and above it b−1.",
    )
