"""Greedy-GQ, Theorem 1: the rate for steps α=T^−a and β=T^−b."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, legend_below, panels, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, settings, size

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 16},
    "quick": {"horizons": half_decades(3, 5), "seeds": 16},
    "full": {"horizons": half_decades(3, 6), "seeds": 32},
}
# a: the values of b, which the theorem needs to be at most a
GRID = {0.5: (0.25, 0.5), 0.625: (0.25, 0.5), 0.75: (0.25, 0.5, 0.75), 1.0: (0.25, 0.5, 0.75)}


def run(profile: str) -> Cases:
    return {
        f"a={a:g}, b={b:g}": ac_gq.run("gq", alpha_power=a, beta_power=b, **PROFILES[profile])
        for a in GRID
        for b in GRID[a]
    }


def judge(cases: Cases) -> list[Rate]:
    return [rate for label, case in cases.items() for rate in fit_rates(case, "grad_norm_sq", label=label)]


def _powers(cases: Cases) -> tuple[Any, Any]:
    return tuple(
        np.array([settings(case)[f"{step}_power"][0] for case in cases.values()]) for step in ("alpha", "beta")
    )  # type: ignore[return-value]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (slopes, curves) = panels(1, 2, height=5.0, width=4.8)
    a, b = _powers(cases)
    for place, (colour, marker, value) in enumerate(zip(COLOURS, "os^", np.unique(b), strict=False)):
        some = [rate for rate, chosen in zip(rates, b == value, strict=True) if chosen]
        slope, low, high, claimed = np.array([(rate.slope, rate.low, rate.high, rate.claimed) for rate in some]).T
        x = a[b == value] + 0.008 * (place - 1)  # so that the marks do not hide each other
        slopes.errorbar(
            x,
            slope,
            [slope - low, high - slope],
            color=colour,
            marker=marker,
            ls="none",
            label=f"measured, $b={value:g}$",
        )
        slopes.plot(x, claimed, color=colour, ls="--", lw=0.9, marker="_", label=f"the bound, $b={value:g}$")
    slopes.annotate("at $a=1$ the bound promises no decay", (0.97, 0), ha="right", va="center", fontsize=8)
    slopes.set(xlabel="$a$", ylabel="slope in $T$", title="Measured slopes and the bound's")
    handles = dict(sorted(zip(*slopes.get_legend_handles_labels()[::-1], strict=True)))
    legend_below(slopes, list(handles.values()), ncols=2)
    plot_rates([rate for rate, chosen in zip(rates, b == 0.5, strict=True) if chosen], ax=curves).set_title("$b=0.5$")
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    a, _ = _powers(cases)
    tally = "; ".join(
        f"a={one:g}: {verdicts([r for r, at in zip(rates, a, strict=True) if at == one])}" for one in np.unique(a)
    )
    return Description(
        claim="For ½≤a≤1 and 0<b≤a, the mean of ‖∇J‖² is O(T^(a−1) + T^(b−1) + T^−b), up to log T. At a=1 that "
        "promises no decay.",
        settings=f"G(10,5,10,5), Markov sampling, {size(next(iter(cases.values())))}. {GQ_CHOICES}",
        seen=f"{tally}. Whatever b is, every slope is within "
        f"{max(abs(rate.slope - (at - 1)) for rate, at in zip(rates, a, strict=True)):.2f} of a−1, the first term's.",
    )
