"""Greedy-GQ, the abstract's trade-off: a greedier target policy against the speed of convergence."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, mark_values, value_range

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 16},
    "quick": {"horizons": half_decades(3, 5), "seeds": 16},
    "full": {"horizons": half_decades(3, 6), "seeds": 32},
}
SIGMAS = (0.5, 1, 2, 5, 10, 20)


def run(profile: str) -> Cases:
    return {"σ": ac_gq.run("gq", sigma=SIGMAS, **PROFILES[profile])}


def judge(cases: Cases) -> list[Rate]:
    return [replace(rate, label=rate.label.replace("sigma", "σ")) for rate in fit_rates(cases["σ"], "grad_norm_sq")]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (curves, constant, value) = panels(1, 3, width=2.25, height=2.6)
    last = cases["σ"].isel(horizon=-1)
    plot_rates(rates, ax=curves).set_title("The rate")
    plot_band(
        last["sigma"],
        last["grad_norm_sq"] * np.sqrt(last["horizon"]),
        ax=constant,
        marker="o",
        label="at the largest $T$",
    )
    constant.set(ylabel=r"$\sqrt{T}\,\cdot$ time average of $\|\nabla\, J\,\|^2$", title="Its constant")
    plot_band(last["sigma"], last["final_value"], ax=value, marker="o", label="the target policy, at the largest $T$")
    mark_values(value, cases["σ"])
    value.set_title("The policy reached")
    for ax in (constant, value):
        ax.set(xscale="log", xlabel=r"inverse temperature $\sigma$")
        label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    last, (_, uniform, best) = cases["σ"].isel(horizon=-1), value_range(cases["σ"])
    constant = (last["grad_norm_sq"].mean("seed") * np.sqrt(last["horizon"])).values
    value, sigma = last["final_value"].mean("seed").values, last["sigma"].values
    poor = value.max() < (uniform + best) / 2
    reading = " No σ gets half of the way, so this problem shows σ's cost better than its benefit." if poor else ""
    return Description(
        question="Does Greedy-GQ keep its rate as its target policy gets greedier?",
        claim="A larger σ gives a greedier policy and larger constants in the bound: quality trades against speed.",
        settings=GQ_CHOICES,
        seen=f"Over σ={span(sigma, 'g')} we get {verdicts(rates)}. From the least σ to the greatest, √T times the "
        f"error goes from {constant[0]:.2f} to {constant[-1]:.2f}. The value goes from {value[0]:.2f} to "
        f"{value[-1]:.2f}, and is highest at σ={sigma[value.argmax()]:g}, with {value.max():.2f}. The uniform policy "
        f"has {uniform:.2f} and the best has {best:.2f}.{reading}",
    )
