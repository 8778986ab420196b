"""Q-learning: steps 1/t give only T^−(1−γ), and rescaled steps restore 1/√T."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, panels, span, verdicts

from ._common import Cases, half_decades, pick, settings, size

# The MDP and the horizons of the slopes in T; the horizon and the seeds of the exponent in 1/(1−γ).
# Under rescaled steps the start's share is about Q*/((1−γ)T), which noise overtakes near T=10⁴.
PROFILES = {
    "smoke": ("leaky", half_decades(2, 3.5), 3_000, 64),
    "quick": ("garnet:3,2,3", half_decades(4, 5.5), 30_000, 256),
    "full": ("garnet:3,2,3", half_decades(4.5, 6), 100_000, 512),
}
GAMMAS = (0.7, 0.8, 0.9)
EFFECTIVE_HORIZONS = (8, 16, 32, 64, 128, 256)
ERROR = "final_sup_error"
HARMONIC, RESCALED, CONTROL, LEAKY = "1/t", "rescaled", "a quarter of the rescaled step", "leaky chain"
AGAINST_BEST = "against −½"
FIXED = ("mdp", "gamma", "features", "sampling", "schedule", "judge", "alpha", "alpha_power", "alpha_decay")


def run(profile: str) -> Cases:
    mdp, horizons, horizon, seeds = PROFILES[profile]
    sweep = partial(ac_gq.run, "q-learning", sampling="synchronous", records=1)
    rescaled = GAMMAS if profile == "full" else GAMMAS[::2]
    in_time = partial(sweep, mdp=mdp, seeds=64)
    early = [one // 10 for one in horizons]  # enough where the start dominates throughout
    gammas = [1 - 1 / one for one in EFFECTIVE_HORIZONS]
    return {
        HARMONIC: in_time(horizons=early, gamma=GAMMAS, alpha_decay=1),
        RESCALED: in_time(horizons=horizons, gamma=rescaled, schedule="rescaled"),
        CONTROL: in_time(horizons=early, gamma=GAMMAS[-1], schedule="rescaled", alpha=0.25),
        LEAKY: sweep(mdp="leaky", gamma=gammas, horizons=horizon, seeds=seeds, schedule="rescaled"),
    }


def judge(cases: Cases) -> list[Rate]:
    def fit(name: str, gamma: float, claimed: float, note: str = "") -> list[Rate]:
        label = ", ".join(filter(None, [name, f"γ={gamma:g}", note]))
        return fit_rates(cases[name].sel(gamma=gamma), ERROR, claimed=claimed, label=label)

    return [
        *(rate for gamma in GAMMAS for rate in fit(HARMONIC, gamma, round(gamma - 1, 12))),
        *fit(HARMONIC, GAMMAS[-1], -0.5, AGAINST_BEST),
        *(rate for gamma in cases[RESCALED]["gamma"].values for rate in fit(RESCALED, gamma, -0.5)),
        *fit_rates(cases[CONTROL], ERROR, claimed=-0.5, label=CONTROL, control=True),
        *fit_rates(cases[LEAKY], ERROR, along="effective_horizon", claimed=1.5, label=LEAKY),
    ]


def normal_limit(gamma: NDArray, horizon: float) -> NDArray:
    """Return the mean |Q − Q*| of the leaky chain's first state, by the central limit theorem.

    A sample's variance is (4γ−1)/(16(1−γ)), the step is 1/((1−γ)t), and the mean update's gain is 4(1−γ)/3.
    """
    variance = (4 * gamma - 1) / (16 * (1 - gamma) ** 3) / (2 * 4 / 3 - 1) / horizon
    return np.sqrt(2 / np.pi * variance)


def _limit(cases: Cases) -> NDArray:
    return normal_limit(cases[LEAKY]["gamma"].values, cases[LEAKY]["horizon"].item())


def _harmonic(rates: list[Rate]) -> list[Rate]:
    return [rate for rate in pick(rates, label=HARMONIC) if AGAINST_BEST not in rate.label]


def _short(rates: list[Rate]) -> list[Rate]:
    """The panel's title names the step, and the caption the control's."""
    return [replace(rate, label="" if rate.control else rate.label.partition(", ")[2]) for rate in rates]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(1, 3, width=2.25, height=2.7)
    plot_rates(_short(_harmonic(rates)), ax=axes[0]).set_title("Steps 1/t, against −(1−γ)")
    rescaled = pick(rates, label=RESCALED) + pick(rates, control=True)
    colours = [COLOURS[GAMMAS.index(gamma)] for gamma in cases[RESCALED]["gamma"].values]
    plot_rates(_short(rescaled), ax=axes[1], colours=colours).set_title("Steps 1/(1 + (1−γ)t)")
    axes[2].plot(cases[LEAKY]["effective_horizon"], _limit(cases), color="black", ls=":", label="central limit theorem")
    plot_rates(pick(rates, label=LEAKY), ax=axes[2]).set_title(
        f"Rescaled steps, T={cases[LEAKY]['horizon'].item():,.0f}"
    )
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    harmonic = ", ".join(f"{verdicts([r])} at γ={gamma:g}" for gamma, r in zip(GAMMAS, _harmonic(rates), strict=True))
    [best], [leaky] = pick(rates, label=AGAINST_BEST), pick(rates, label=LEAKY)
    return Description(
        question="Does Q-learning reach 1/√T with steps 1/t, and with rescaled steps?",
        claim="With steps 1/t and γ>½, ‖Q − Q*‖∞ falls only as T^−(1−γ) (Szepesvári, 1997). With the rescaled step "
        "1/(1 + (1−γ)t) it falls as 1/√T, and grows as a power of 1/(1−γ) (Wainwright, 2019). On the leaky chain, "
        "the central limit theorem makes that power tend to 1.5.",
        settings=f"Tabular, synchronous, judged at T. The slopes in T are on "
        f"{settings(cases[HARMONIC])['mdp']}: {size(cases[HARMONIC])} for steps 1/t, and {size(cases[RESCALED])} for "
        "rescaled ones. The leaky chain has two states: the first pays 1 and is left with chance "
        f"(1−γ)/(3γ), and the second absorbs; {size(cases[LEAKY])}. The control is at γ={GAMMAS[-1]:g}.",
        seen=f"Against −(1−γ), steps 1/t have {harmonic}. Against −½, the last is {best.verdict}. Rescaled steps have "
        f"{verdicts(pick(rates, label=RESCALED))}. In 1/(1−γ), the error has {verdicts([leaky])}, and is "
        f"{span(np.array(leaky.mean) / _limit(cases))} times the central limit theorem's. The control has "
        f"{verdicts(pick(rates, control=True))}.",
    )
