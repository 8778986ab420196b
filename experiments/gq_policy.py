"""Greedy-GQ, what the rate buys: a policy that learns, where the features can hold one."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, plot_band, span, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, value_range

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 16},
    "quick": {"horizons": half_decades(3.5, 5.5), "seeds": 16},
    "full": {"horizons": half_decades(5.5, 7.5), "seeds": 16},
}
TABULAR = {
    "mdp": "garnet:4,3,3",
    "features": "one-hot",
    "gamma": 0.5,
    "sigma": 20,
    "theta0": 0,
    "alpha": 10,
    "beta": 10,
}
INSTANCES: dict[str, dict[str, Any]] = {"a table, σ=20": TABULAR, "5 features, σ=1": {}}
FIXED = ("mdp", "features", "sigma")


def run(profile: str) -> Cases:
    return {label: ac_gq.run("gq", **PROFILES[profile], **options) for label, options in INSTANCES.items()}


def judge(cases: Cases) -> list[Rate]:
    return [rate for label, case in cases.items() for rate in fit_rates(case, "grad_norm_sq", label=label)]


def _gained(case: xr.Dataset) -> xr.DataArray:
    """Return the share of the way from the uniform policy's value to the best."""
    _, uniform, best = value_range(case)
    return (case["final_value"] - uniform) / (best - uniform)


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (errors, values) = panels(1, 2)
    plot_rates(rates, ax=errors).set_title("The rate")
    for colour, marker, (label, case) in zip(COLOURS, "os", cases.items(), strict=False):
        plot_band(case["horizon"], _gained(case), ax=values, color=colour, marker=marker, label=label)
    for level in (0, 1):
        values.axhline(level, color="black", ls=":", lw=0.9)
    values.set(xscale="log", xlabel="horizon $T$", ylabel="value: 0 is uniform, 1 is optimal", title="The policy")
    label_curves(values)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    gains = {label: span([_gained(case).isel(horizon=-1).mean().item()], ".0%") for label, case in cases.items()}
    return Description(
        question="Does Greedy-GQ keep its rate with a table and a nearly greedy policy?",
        claim="The theorem is about ‖∇J‖² alone. It says nothing of the policy that θ gives.",
        settings=f"The table is on a Garnet with 4 states. The other case is our usual one. {GQ_CHOICES}",
        seen=" ".join(
            f"With {rate.label}, ‖∇J‖² has {verdicts([rate])}, and the policy goes {gains[rate.label]} of the way "
            "from uniform to optimal."
            for rate in rates
        ),
    )
