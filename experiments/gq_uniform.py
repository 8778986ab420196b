"""Greedy-GQ, Corollary 1 on features from a uniform distribution: the rate sets in late."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, span, verdicts

from ._common import GQ_CHOICES, Cases, half_decades, pick, predicted, prediction_summary

# the runs, and the horizons of the prediction alone
PROFILES: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "smoke": ({"horizons": half_decades(2, 3.5), "seeds": 16}, half_decades(2, 5)),
    "quick": ({"horizons": half_decades(4, 6), "seeds": 16}, half_decades(3, 12)),
    "full": ({"horizons": half_decades(6, 8), "seeds": 16, "records": 128}, half_decades(3, 12)),
}
GARNETS = {"G(10,5,10,5)": ("garnet:10,5,10", 5), "G(8,10,5,4)": ("garnet:8,10,5", 4)}
ERROR, FAR = "grad_norm_sq", ", predicted"
FIXED = ("mdp", "features")


def run(profile: str) -> Cases:
    (options, far), cases = PROFILES[profile], {}
    for name, (mdp, features) in list(GARNETS.items())[: 1 if profile == "smoke" else None]:
        problem: dict[str, Any] = {"mdp": mdp, "features": f"uniform:{features}"}
        cases[name] = ac_gq.run("gq", predict=True, **problem, **options)
        cases[name + FAR] = ac_gq.predict("gq", horizons=far, **problem)
    return cases


def judge(cases: Cases) -> list[Rate]:
    return [rate for label, case in cases.items() if FAR not in label for rate in fit_rates(case, label=label)]


def _slopes(x: Any, y: Any) -> tuple[Any, Any]:
    """Return the slope over each step of the horizon, at its middle."""
    return np.sqrt(np.multiply(x[1:], x[:-1])), np.diff(np.log(y)) / np.diff(np.log(x))


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (runs, whole, slopes) = panels(1, 3, width=2.25, height=2.5)
    plot_rates(pick(rates, ERROR), ax=runs).set_title("The runs")
    for colour, marker, rate in zip(COLOURS, "os", pick(rates, ERROR), strict=False):
        far = predicted(cases[rate.label + FAR], ERROR)
        x, y = far["horizon"].values, far.values
        whole.loglog(x, y, color=colour, lw=1)
        whole.plot(rate.x, rate.mean, marker, color=colour, label=rate.label)
        slopes.semilogx(*_slopes(x, y), color=colour, lw=1)
        slopes.plot(*_slopes(rate.x, rate.mean), marker, color=colour)
    slopes.axhline(-0.5, color="black", ls="--", lw=0.9)
    whole.set(xlabel="horizon $T$", ylabel=runs.get_ylabel(), title="With the prediction (lines)")
    slopes.set(xlabel="horizon $T$", ylabel="local slope", title="The approach to −½")
    label_curves(whole)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    gradient = pick(rates, ERROR)
    far = [predicted(cases[rate.label + FAR], ERROR) for rate in gradient]
    last = [_slopes(one["horizon"].values, one.values)[1][-1] for one in far]
    return Description(
        question="Does Greedy-GQ reach 1/√T with features from a uniform distribution?",
        claim="With α and β proportional to 1/√T, the mean of ‖∇J‖² is O(log T/√T), whatever the features.",
        settings="The paper's two Garnet families, with uniform features like its rewards. These are nearly parallel, "
        f"so J has slow directions. {GQ_CHOICES}",
        seen=f"‖∇J‖² has {verdicts(gradient)}, and the tracking error {verdicts(pick(rates, 'tracking_error'))}. "
        f"{prediction_summary(gradient)} At T={far[0]['horizon'].values[-1]:.0e} the predicted slope is "
        f"{span(last, '.3f')}.",
    )
