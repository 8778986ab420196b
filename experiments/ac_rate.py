"""Actor-critic, Theorem 3.1 in T: Δ_V and Δ_Q fall as 1/√T."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span, verdicts

from ._common import (
    AC_CHOICES,
    Cases,
    half_decades,
    late_rates,
    late_share,
    pick,
    prediction_summary,
    settings,
    value_range,
)

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 4, "depth": 2},
    "quick": {"horizons": half_decades(3, 5.5), "seeds": 24, "depth": 1},
    "full": {"horizons": half_decades(3, 6), "seeds": 32, "depth": (1, 2, 3), "predict": True},
}
SAMPLINGS = {"i.i.d.": "iid", "Markov": "markov"}
CONTROL = "steps ∝ 1/T"
ERRORS = ("delta_v", "delta_q")
FORGOTTEN = 3_000  # the first horizon at which second halves are fitted
FIXED = ("sampling", "alpha_power", "beta_power")


def run(profile: str) -> Cases:
    options = PROFILES[profile]
    cases = {label: ac_gq.run("ac", sampling=sampling, **options) for label, sampling in SAMPLINGS.items()}
    control = {"alpha_power": 1, "beta_power": 1, "horizons": options["horizons"][:-1], "seeds": 16}
    return cases | {CONTROL: ac_gq.run("ac", depth=np.min(options["depth"]), **control)}


def judge(cases: Cases) -> list[Rate]:
    rates = []
    for error in ERRORS:
        for label, case in cases.items():
            rates += fit_rates(case, error, claimed=-0.5, label=label, control=label == CONTROL)
            rates += [] if label == CONTROL else late_rates(case, error, FORGOTTEN, label)
    return rates


def _gap_left(case: xr.Dataset) -> xr.DataArray:
    """Return the share that is left of the gap from the first policy's value to the best that the floor allows."""
    _, uniform, best = value_range(case)
    left = (best - case["final_value"]) / (best - uniform)
    return left if "depth" in left.dims else left.expand_dims(depth=settings(case)["depth"])


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(5, 2, height=2.1)
    for column, (label, kind) in zip(axes.reshape(5, 2).T, SAMPLINGS.items(), strict=True):
        for ax, error in zip(column, [*ERRORS, *(f"late_{error}" for error in ERRORS)], strict=False):
            controls = pick(rates, error, control=True) if kind == "markov" else []
            by_depth = [
                replace(rate, label=rate.label.removeprefix(label).lstrip(", ")) for rate in pick(rates, error, label)
            ]
            plot_rates(by_depth + controls, ax=ax).set_title(f"{label} sampling")
        for marker, left in zip("os^", _gap_left(cases[label]).transpose("depth", ...), strict=False):
            plot_band(left["horizon"], left, ax=column[-1], marker=marker, label=f"depth={left['depth'].item():g}")
        if kind == "markov":
            left = _gap_left(cases[CONTROL])
            plot_band(
                left["horizon"],
                left,
                ax=column[-1],
                color="grey",
                marker="D",
                mfc="white",
                label=f"control ({CONTROL})",
            )
        column[-1].set(xscale="log", yscale="log", xlabel="horizon $T$", ylabel="share of the value gap left")
        column[-1].set_title(f"{label} sampling: the policy reached")
        label_curves(column[-1])
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    left = [share for label in SAMPLINGS for share in _gap_left(cases[label]).isel(horizon=-1).mean("seed").values.flat]
    tested = [cases[label] for label in SAMPLINGS]
    return Description(
        question="How fast does each of actor-critic's errors fall, also over the second half of a run?",
        claim="With both steps proportional to 1/√T, Δ_V and Δ_Q are O(1/√T) + O(ε) + Õ(1/√m), at any depth. Markov "
        "sampling adds a factor log²T to the first term.",
        settings=f"Second halves are fitted from T={FORGOTTEN:,} on, if the runs go far enough past it. Any prediction "
        f"is for infinite width. {AC_CHOICES}",
        seen=f"Δ_V: {verdicts(pick(rates, 'delta_v'))}. Δ_Q: {verdicts(pick(rates, 'delta_q'))}. "
        f"The second half of the longest runs makes up only {late_share(tested, 'delta_v')} of Δ_V and "
        f"{late_share(tested, 'delta_q')} of Δ_Q. It shows the noise's term by itself: "
        f"{verdicts(pick(rates, 'late_delta_v'))} for the actor, and {verdicts(pick(rates, 'late_delta_q'))} for the "
        f"critic. {prediction_summary(rates)} At the largest T, {span(left, '.1%')} is left of the gap to the "
        f"best value that the floor allows. The negative control has {verdicts(pick(rates, control=True))}.",
    )
