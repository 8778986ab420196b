"""Actor-critic, Theorem 3.1 in m: the width's own share of Δ_V and Δ_Q, and its two causes."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, span, verdicts

from ._common import AC_CHOICES, Cases, pick

# depth: (widths, seeds)
PROFILES: dict[str, dict[int, tuple[tuple[int, ...], int]]] = {
    "smoke": {1: ((8, 16, 32, 64), 4)},
    "quick": {1: ((32, 128, 512, 2048), 1024)},
    "full": {1: ((64, 128, 256, 512, 1024, 2048, 4096), 1024), 2: ((64, 128, 256, 512, 1024), 192)},
}
SETTINGS: dict[str, Any] = {"horizons": 200, "records": 32, "sampling": "mean", "width_gap": True}
# The rate in m holds at any T, and a verdict takes many seeds. So the quick profile saves on T.
SHORTER: dict[str, dict[str, Any]] = {"quick": {"horizons": 50, "records": 16}}
ERRORS = {"delta_v": "Δ_V", "delta_q": "Δ_Q"}
PARTS = {
    "gap": "The network against infinite width",
    "linear_gap": "Its linearisation against infinite width",
    "curvature_gap": "The network against its linearisation",
}
FIXED = ("depth", "width_gap", "sampling")


def run(profile: str) -> Cases:
    options = SETTINGS | SHORTER.get(profile, {})
    return {
        f"depth={depth}": ac_gq.run("ac", depth=depth, widths=widths, seeds=seeds, **options)
        for depth, (widths, seeds) in PROFILES[profile].items()
    }


def _causes(case: xr.Dataset, name: str, label: str) -> list[Rate]:
    """The linearisation has no curvature. It differs from infinite width only in its random tangent kernel."""
    case = case.assign({f"{name}_linear_gap": abs(case[f"linear_{name}"] - case[f"limit_{name}"])})
    linear = fit_rates(case, f"{name}_linear_gap", along="width", claimed=-0.5, label=label)
    return linear + fit_rates(case, f"{name}_curvature_gap", along="width", label=label)


def judge(cases: Cases) -> list[Rate]:
    """The control pairs each run with another seed's twin, which leaves the spread between initial Q-values."""
    rates = []
    for name in ERRORS:
        for label, case in cases.items():
            rates += fit_rates(case, f"{name}_gap", along="width", label=label)
            rates += _causes(case, name, label) if f"linear_{name}" in case else []
        label, case = next(iter(cases.items()))
        unpaired = abs(case[name] - case[f"limit_{name}"].roll(seed=1)).rename(f"{name}_gap")
        rates.append(fit_rate(unpaired, along="width", claimed=-0.5, label=f"{label}, unpaired", control=True))
    return rates


def _signed(case: xr.Dataset, name: str) -> tuple[Any, Any]:
    """Return the mean over seeds of Δ(m) − Δ(∞), and its standard error."""
    shift = (case[name] - case[f"limit_{name}"]).isel(horizon=0)
    return shift.mean("seed").values, shift.std("seed", ddof=1).values / np.sqrt(case.sizes["seed"])


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(4, 2, height=2.1)
    for name, (*by_part, signed) in zip(ERRORS, axes.reshape(4, 2).T, strict=True):
        symbol = rf"\Delta_{name[-1].upper()}"
        for ax, (part, title) in zip(by_part, PARTS.items(), strict=True):
            plot_rates([rate for rate in rates if rate.quantity == f"{name}_{part}"], ax=ax)
            ax.set(title=title, ylabel=f"gap in ${symbol}$")
        for colour, marker, (label, case) in zip(COLOURS, "os", cases.items(), strict=False):
            (mean, error), root = _signed(case, name), np.sqrt(case["width"].values)
            signed.errorbar(case["width"], root * mean, 2 * root * error, color=colour, marker=marker, label=label)
        signed.axhline(0, color="black", lw=0.6)
        signed.set(
            xscale="log", xlabel="width $m$", ylabel=rf"$\sqrt{{m}}\;\cdot$ mean of ${symbol}(m)-{symbol}(\infty)$"
        )
        signed.set_title("The signed mean, ±2 standard errors")
        label_curves(signed)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def signed(name: str, end: int) -> str:
        shares = (_signed(case, name)[0][end] / case[f"{name}_gap"][end].mean().item() for case in cases.values())
        return span(map(abs, shares), ".0%")

    seen = (
        f"The gap in {symbol} has {verdicts(pick(rates, f'{name}_gap'))}. Its signed mean is {signed(name, 0)} of it "
        f"at the least width, and {signed(name, -1)} at the greatest."
        for name, symbol in ERRORS.items()
    )
    return Description(
        question="How fast does each part of the width gap fall with m?",
        claim="Beside their term in T, Δ_V and Δ_Q have a term Õ(1/√m). In the proof it comes from the critic's "
        "curvature.",
        settings="The term in T is far larger, so it is taken away. Each run is paired with two others that start from "
        "the same Q-values and drive actors of their own: a critic of infinite width, and the network's linearisation "
        "at its first weights. A gap is the absolute difference of two runs' errors, for each seed. All follow their "
        f"exact mean updates. {AC_CHOICES}",
        seen=f"{' '.join(seen)} {_describe_causes(rates)} The negative control has "
        f"{verdicts([rate for rate in rates if rate.control])}.",
        table=_means(rates),
    )


def _part(rates: list[Rate], part: str) -> list[Rate]:
    return [rate for name in ERRORS for rate in pick(rates, f"{name}_{part}")]


def _describe_causes(rates: list[Rate]) -> str:
    whole, linear, curved = (_part(rates, part) for part in PARTS)
    if not linear:  # a result of an earlier release
        return ""

    def over_whole(some: list[Rate]) -> str:
        return span((one.mean[-1] / gap.mean[-1] for one, gap in zip(some, whole, strict=True)), ".0%")

    return (
        f"The linearisation has no curvature, and at the greatest width its gap is {over_whole(linear)} of the "
        f"network's, with {verdicts(linear)}. That part is the sampling error of the first tangent kernel. The gap "
        f"that curvature adds is {over_whole(curved)} of the network's there, with {verdicts(curved)}."
    )


def _means(rates: list[Rate]) -> list[dict[str, str]]:
    return [
        {
            "gap": title,
            "error": ERRORS[rate.quantity.removesuffix(f"_{part}")],
            "case": rate.label,
            "mean, by width": ", ".join(
                f"{mean:.2g} at {width:g}" for width, mean in zip(rate.x, rate.mean, strict=True)
            ),
        }
        for part, title in PARTS.items()
        for rate in _part(rates, part)
    ]
