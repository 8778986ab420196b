"""Actor-critic, Theorem 3.1 in m: the width's own share of Δ_V and Δ_Q falls as 1/√m."""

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
    "quick": {1: ((32, 128, 512, 2048), 64), 2: ((16, 32, 64, 128), 32)},
    "full": {1: ((64, 128, 256, 512, 1024, 2048, 4096), 192), 2: ((64, 128, 256, 512, 1024), 192)},
}
SETTINGS: dict[str, Any] = {"horizons": 200, "records": 32, "sampling": "mean", "width_gap": True}
ERRORS = {"delta_v": "Δ_V", "delta_q": "Δ_Q"}


def run(profile: str) -> Cases:
    return {
        f"depth={depth}": ac_gq.run("ac", depth=depth, widths=widths, seeds=seeds, **SETTINGS)
        for depth, (widths, seeds) in PROFILES[profile].items()
    }


def judge(cases: Cases) -> list[Rate]:
    """The control pairs each run with another seed's twin, which leaves the spread between first tables."""
    rates = []
    for name in ERRORS:
        for label, case in cases.items():
            rates += fit_rates(case, f"{name}_gap", along="width", label=label)
        label, case = next(iter(cases.items()))
        unpaired = abs(case[name] - case[f"limit_{name}"].roll(seed=1)).rename(f"{name}_gap")
        rates.append(fit_rate(unpaired, along="width", claimed=-0.5, label=f"{label}, unpaired", control=True))
    return rates


def _signed(case: xr.Dataset, name: str) -> tuple[Any, Any]:
    """Return the mean over seeds of Δ(m) − Δ(∞), and its standard error."""
    shift = (case[name] - case[f"limit_{name}"]).isel(horizon=0)
    return shift.mean("seed").values, shift.std("seed", ddof=1).values / np.sqrt(case.sizes["seed"])


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(2, 2)
    for name, ax, signed in zip(ERRORS, axes[:2], axes[2:], strict=True):
        plot_rates([rate for rate in rates if rate.quantity == f"{name}_gap"], ax=ax)
        for colour, marker, (label, case) in zip(COLOURS, "os", cases.items(), strict=False):
            (mean, error), root = _signed(case, name), np.sqrt(case["width"].values)
            signed.errorbar(case["width"], root * mean, 2 * root * error, color=colour, marker=marker, label=label)
        signed.axhline(0, color="black", lw=0.6)
        symbol = rf"\Delta_{name[-1].upper()}"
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
        claim="Beside their term in T, Δ_V and Δ_Q have a term Õ(1/√m).",
        settings="The term in T is far larger, so it is taken away: each run is paired with a critic of infinite width "
        "that starts from the same table and drives an actor of its own. The gap is |Δ(m) − Δ(∞)| for each seed. Both "
        f"follow their exact mean updates for T={SETTINGS['horizons']:,}, with "
        f"{span((case.sizes['seed'] for case in cases.values()), 'g')} seeds. {AC_CHOICES}",
        seen=f"{' '.join(seen)} The control has {verdicts([rate for rate in rates if rate.control])}.",
    )
