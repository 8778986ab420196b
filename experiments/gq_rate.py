"""Greedy-GQ, Corollary 1 and Lemma 5: the errors fall as 1/√T."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from functools import partial
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import Description, panels, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, late_rates, late_share, pick, prediction_summary, settings

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 16},
    "quick": {"horizons": half_decades(3, 5.5), "seeds": 40},
    "full": {"horizons": half_decades(3, 6), "seeds": 128},
}
GARNETS = {"G(10,5,10,5)": ("garnet:10,5,10", 5), "G(8,10,5,4)": ("garnet:8,10,5", 4)}
CONTROL = "constant steps"
FORGOTTEN = 10_000  # the first horizon at which second halves are fitted
ERRORS = ("grad_norm_sq", "tracking_error")
FIXED = ("mdp", "features", "sampling", "alpha_power", "beta_power")


def run(profile: str) -> Cases:
    sweep, cases = partial(ac_gq.run, "gq", **PROFILES[profile]), {}
    for name, (mdp, features) in GARNETS.items():
        predicted = partial(sweep, mdp=mdp, predict=profile == "full")
        cases[f"{name}, i.i.d."] = predicted(features=f"gaussian:{features}", sampling="iid")
        cases[f"{name}, Markov"] = predicted(features=f"gaussian:{features}")
    return cases | {CONTROL: sweep(alpha=0.1, beta=0.1, alpha_power=0, beta_power=0)}


def _is_control(case: xr.Dataset) -> bool:
    return settings(case)["alpha_power"] == [0]


def judge(cases: Cases) -> list[Rate]:
    rates = []
    for error in ERRORS:
        for label, case in cases.items():
            rates += fit_rates(case, error, claimed=-0.5, label=label, control=_is_control(case))
            rates += [] if _is_control(case) else late_rates(case, error, FORGOTTEN, label)
    return rates


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(2, 2, height=2.7)
    for whole, late, error, title in zip(axes[:2], axes[2:], ERRORS, ("Corollary 1", "Lemma 5"), strict=True):
        plot_rates(pick(rates, error) + pick(rates, error, control=True), ax=whole).set_title(title)
        plot_rates(pick(rates, f"late_{error}"), ax=late).set_title(f"{title}: the noise's term")
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    gradient, tested = pick(rates, ERRORS[0]), [case for case in cases.values() if not _is_control(case)]
    return Description(
        question="Do Greedy-GQ's errors fall as 1/√T, also over the second half of a run?",
        claim="With α and β proportional to 1/√T, the mean of ‖∇J‖² over t<T is O(1/√T) under i.i.d. sampling and "
        "O(log T/√T) under Markov sampling. So is the tracking error.",
        settings=f"The paper's two Garnet families. Second halves are fitted from T={FORGOTTEN:,} on, if the runs go "
        f"far enough past it. {GQ_CHOICES}",
        seen=f"‖∇J‖²: {verdicts(gradient)}; under Markov sampling alone, with no log T divided out, "
        f"{verdicts(pick(gradient, label='Markov'))}. Tracking error: {verdicts(pick(rates, ERRORS[1]))}. The second "
        f"half of the longest runs makes up only {late_share(tested, ERRORS[0])} of the mean ‖∇J‖². It shows the "
        f"noise's term by itself: {verdicts(pick(rates, f'late_{ERRORS[0]}'))} for ‖∇J‖², and "
        f"{verdicts(pick(rates, f'late_{ERRORS[1]}'))} for the tracking error. {prediction_summary(gradient)} The "
        f"negative control has {verdicts(pick(rates, ERRORS[0], control=True))}.",
    )
