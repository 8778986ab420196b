"""Actor-critic, Theorem 3.1 whole: sampled runs over both T and m."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates
from ac_gq_jax.report import Description, label_curves, panels, span, verdicts

from ._common import AC_CHOICES, Cases, half_decades, pick, slope_only

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": (100, 300), "widths": (16, 64), "seeds": 2},
    "quick": {"horizons": half_decades(2.5, 4.5), "widths": (16, 256), "seeds": 16},
    "full": {"horizons": half_decades(3, 5), "widths": (16, 64, 256, 1024, 4096), "seeds": 32},
}
ERRORS = {"delta_v": r"\Delta_V", "delta_q": r"\Delta_Q"}
FIXED = ("width_gap",)


def run(profile: str) -> Cases:
    return {"runs": ac_gq.run("ac", depth=1, width_gap=True, records=128, **PROFILES[profile])}


def judge(cases: Cases) -> list[Rate]:
    """Paired runs draw other samples once their policies part, and the theorem claims nothing of that difference."""
    [case] = cases.values()
    gaps = [rate for name in ERRORS for rate in fit_rates(case, f"{name}_gap", along="width")]
    return [rate for name in ERRORS for rate in fit_rates(case, name, along="horizon")] + slope_only(gaps, -0.5)


def _exponents(case: xr.Dataset, name: str) -> Any:
    """Return the powers of T and of m that fit a mean over the whole grid."""
    mean = case[name].mean("seed")
    columns = [
        np.log(one.transpose(*mean.dims).values.ravel()) for one in xr.broadcast(mean["horizon"], mean["width"], mean)
    ]
    return np.linalg.lstsq(np.column_stack([*columns[:2], np.ones(mean.size)]), columns[2], rcond=None)[0][:2]


def _name_widths(ax: Axes, horizon: float, ends: Any, widths: Any, shades: Any) -> None:
    """Write each width at the end of its curve, or a line above the name below it."""
    line, height = np.divide(*ax.get_ylim()[::-1]) ** 0.055, 0.0
    for at in np.argsort(ends):
        height = max(ends[at], height * line)
        ax.text(1.15 * horizon, height, f"$m$ = {widths[at]:g}", color=0.8 * shades[at, :3], va="center", size=7)


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    [case] = cases.values()
    figure, axes = panels(1, 2, height=2.7)
    horizons, shades = case["horizon"].values, colormaps["viridis"](np.linspace(0.85, 0, case.sizes["width"]))
    for ax, (name, symbol), title in zip(axes, ERRORS.items(), ("The actor", "The critic"), strict=True):
        errors, gaps = (case[one].mean("seed").transpose("width", "horizon").values for one in (name, f"{name}_gap"))
        for shade, error, gap in zip(shades, errors, gaps, strict=True):
            ax.loglog(horizons, error, "o-", color=shade)
            ax.plot(horizons, gap, "s--", color=shade, mfc="white", lw=0.8)
        ax.lines[-2].set_label(f"${symbol}$, at every width")
        claim = 2 * errors[-1, -1] * (horizons / horizons[-1]) ** -0.5
        ax.plot(horizons, claim, color="black", dashes=(4, 2), lw=0.7, label="claimed slope −0.50")
        ax.set(xlabel="horizon $T$", ylabel="error", title=title, xlim=(None, horizons[-1] * 3.5))
        _name_widths(ax, horizons[-1], gaps[:, -1], case["width"].values, shades)
        label_curves(ax)
    share = Line2D([], [], color="grey", marker="s", ls="--", lw=0.8, mfc="white")
    figure.legend(
        [share], [r"the share of the width $m$ in the error, $|\Delta(m)-\Delta(\infty)|$"], loc="outside lower center"
    )
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    [case] = cases.values()
    in_t, in_m = np.transpose([_exponents(case, f"{name}_gap") for name in ERRORS])
    shares = [(case[f"{name}_gap"].mean("seed") / case[name].mean("seed")).max().item() for name in ERRORS]
    return Description(
        question="Do actor-critic's errors fall as 1/√T at every width?",
        claim="Δ_V and Δ_Q are O(1/√T) + O(ε) + Õ(1/√m).",
        settings="Each run is paired with a critic of infinite width that has the same initial Q-values and the same "
        f"random numbers. {AC_CHOICES}",
        seen=f"In T, Δ_V has {verdicts(pick(rates, 'delta_v'))} and Δ_Q {verdicts(pick(rates, 'delta_q'))}. "
        f"The width's share is at most {max(shares):.0%} of either. "
        f"Over the whole grid it goes as T to the power {span(in_t)} "
        f"times m to the power {span(in_m)}. An error floor would have the power 0 in T. Shared random numbers give "
        "the same samples only while the two policies agree, so these gaps hold sampling noise, and get no verdict.",
    )
