"""Actor-critic, Section 4.2: how the actor's and the critic's step sizes interact."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span, verdicts

from ._common import AC_CHOICES, Cases, half_decades, mark_values, pick, size, value_range

# the map's horizon and seeds, and the horizons of the slopes
PROFILES = {
    "smoke": (300, 1, half_decades(2, 3)),
    "quick": (10_000, 4, half_decades(3, 4.5)),
    "full": (100_000, 8, half_decades(4.5, 6.5)),
}
ALPHAS, BETAS = (0.1, 1, 10, 100), (0.3, 1, 3, 10, 30)
PAIRS: dict[str, dict[str, Any]] = {"α=β=1/√T": {"beta": 1}, "α=1/√T, β=10/√T": {"beta": 10}}
MAPS = {
    "delta_v": r"$\Delta_V$",
    "delta_q": r"$\Delta_Q$, against the true $Q^*$",
    "final_value": "Value of the final policy",
}
FIXED = ("alpha", "beta", "alpha_power", "beta_power")


def run(profile: str) -> Cases:
    horizon, seeds, horizons = PROFILES[profile]
    cases = {"map": ac_gq.run("ac", alpha=ALPHAS, beta=BETAS, horizons=horizon, seeds=seeds)}
    return cases | {
        label: ac_gq.run("ac", horizons=horizons, seeds=min(4 * seeds, 16), **steps) for label, steps in PAIRS.items()
    }


def judge(cases: Cases) -> list[Rate]:
    return [rate for label in PAIRS for rate in fit_rates(cases[label], label=label)]


def _mean(cases: Cases, name: str) -> xr.DataArray:
    return cases["map"][name].mean(["seed", "width", "horizon"], skipna=False).transpose("beta", "alpha")


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(3, 2, height=2.2)
    axes = axes.reshape(3, 2).T.ravel()  # the maps go down the left
    for ax, (name, title) in zip(axes, MAPS.items(), strict=False):
        mean = _mean(cases, name)
        image = ax.imshow(
            mean,
            origin="lower",
            aspect="auto",
            cmap="cividis",
            norm=Normalize() if name == "final_value" else LogNorm(),
        )
        for (row, column), number in np.ndenumerate(mean.values):
            colour = "white" if image.norm(number) < 0.55 else "black"
            ax.text(
                column,
                row,
                span([number], ".2f" if name == "final_value" else ".2g"),
                ha="center",
                va="center",
                color=colour,
                size=7,
            )
        ax.set_xticks(range(mean.sizes["alpha"]), [f"{value:g}" for value in mean["alpha"].values])
        ax.set_yticks(range(mean.sizes["beta"]), [f"{value:g}" for value in mean["beta"].values])
        ax.set(xlabel=r"actor's $\alpha\sqrt{T}$", ylabel=r"critic's $\beta\sqrt{T}$", title=title)
        ax.grid(False)
    plot_rates(pick(rates, "delta_v"), ax=axes[3])
    plot_rates(pick(rates, "delta_q"), ax=axes[4])
    for marker, label in zip("os", PAIRS, strict=True):
        plot_band(cases[label]["horizon"], cases[label]["final_value"], ax=axes[5], marker=marker, label=label)
    mark_values(axes[5], cases["map"])
    axes[5].set(xscale="log", xlabel="horizon $T$")
    label_curves(axes[5])
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    value, (_, uniform, best) = _mean(cases, "final_value"), value_range(cases["map"])
    top = value.isel(value.argmax(...))
    slopes = " ".join(
        f"With {label}, Δ_V has {verdicts(pick(rates, 'delta_v', label))} and Δ_Q "
        f"{verdicts(pick(rates, 'delta_q', label))}."
        for label in PAIRS
    )
    return Description(
        question="Does actor-critic keep its rate when both step sizes are equal, as in the proof?",
        claim="The actor's and the critic's errors feed each other, and both fall if the gain around that loop is "
        "small. The proof takes equal steps; its gain is small only if the actor's step is small beside the critic's.",
        settings=f"The maps are means at {size(cases['map'])}. The slopes are over {size(cases[next(iter(PAIRS))])}. "
        f"{AC_CHOICES}",
        seen=f"{slopes} The best mean value on the map is {top.item():.2f}, at α√T={top['alpha'].item():g} and "
        f"β√T={top['beta'].item():g}; the floor allows {best:.2f}, and the uniform policy has {span([uniform])}. The "
        f"fastest actor reaches {span(value.isel(alpha=-1).values)}: a small Δ_V means a flat point, which need not "
        "be a good one.",
    )
