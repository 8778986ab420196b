"""Greedy-GQ, Corollary 1 and Lemma 5: the errors fall as 1/√T."""

from functools import partial
from typing import Any

from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import Description, panels, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, pick, prediction_summary, size

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": half_decades(2, 3.5), "seeds": 16},
    "quick": {"horizons": half_decades(3, 6), "seeds": 16},
    "full": {"horizons": half_decades(3, 6), "seeds": 64},
}
GARNETS = {"G(10,5,10,5)": ("garnet:10,5,10", 5), "G(8,10,5,4)": ("garnet:8,10,5", 4)}
CONTROL = "α=β=0.1"
ERRORS = ("grad_norm_sq", "tracking_error")


def run(profile: str) -> Cases:
    sweep, cases = partial(ac_gq.run, "gq", **PROFILES[profile]), {}
    for name, (mdp, features) in GARNETS.items():
        predicted = partial(sweep, mdp=mdp, predict=profile != "smoke")
        cases[f"{name}, i.i.d."] = predicted(features=f"gaussian:{features}", sampling="iid")
        cases[f"{name}, Markov"] = predicted(features=f"gaussian:{features}")
    return cases | {CONTROL: sweep(alpha=0.1, beta=0.1, alpha_power=0, beta_power=0)}


def judge(cases: Cases) -> list[Rate]:
    return [
        rate
        for error in ERRORS
        for label, case in cases.items()
        for rate in fit_rates(case, error, claimed=-0.5, label=label, control=label == CONTROL)
    ]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(1, 2, height=2.7)
    for ax, error, title in zip(axes, ERRORS, ("Corollary 1", "Lemma 5"), strict=False):
        plot_rates(pick(rates, error) + pick(rates, error, control=True), ax=ax).set_title(title)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    gradient = pick(rates, ERRORS[0])
    return Description(
        claim="With α and β proportional to 1/√T, the mean of ‖∇J‖² over t<T is O(1/√T) under i.i.d. sampling and "
        "O(log T/√T) under Markov sampling. So is the tracking error.",
        settings=f"The paper's two Garnet families, α=β=1/√T, {size(cases[CONTROL])}. {GQ_CHOICES}",
        seen=f"‖∇J‖²: {verdicts(gradient)}; under Markov sampling alone, with no log T divided out, "
        f"{verdicts(pick(gradient, label='Markov'))}. Tracking error: {verdicts(pick(rates, ERRORS[1]))}. "
        f"{prediction_summary(gradient)} The control has {verdicts(pick(rates, ERRORS[0], control=True))}.",
    )
