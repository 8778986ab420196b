"""Actor-critic as printed: the second 1/√m, and r as a cost, each beside our default."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span, verdicts

from ._common import AC_CHOICES, Cases, half_decades, mark_values, pick, value_range

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": (100, 300), "seeds": 2},
    "quick": {"horizons": half_decades(3, 4.5), "seeds": 16},
    "full": {"horizons": half_decades(4, 6), "seeds": 16},
}
READINGS: dict[str, dict[str, Any]] = {
    "our default": {},
    "printed scaling": {"scaling": "printed"},
    "r as a cost": {"objective": "cost"},
}
ERRORS = ("delta_v", "delta_q")
FIXED = ("scaling", "objective", "activation")


def run(profile: str) -> Cases:
    return {label: ac_gq.run("ac", **options, **PROFILES[profile]) for label, options in READINGS.items()}


def judge(cases: Cases) -> list[Rate]:
    return [rate for label, case in cases.items() for rate in fit_rates(case, label=label)]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (actor, value, critic, spare) = panels(2, 2, height=2.2)
    spare.remove()
    value.set_subplotspec(value.get_gridspec()[:, 1])
    for ax, error in zip((actor, critic), ERRORS, strict=True):
        plot_rates(pick(rates, error), ax=ax)
    for marker, (label, case) in zip("os^", cases.items(), strict=False):
        plot_band(case["horizon"], case["final_value"], ax=value, marker=marker, label=label)
    mark_values(value, cases["our default"], lowest=True)
    value.set(xscale="log", xlabel="horizon $T$")
    label_curves(value)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    lowest, _, best = value_range(cases["our default"])
    seen = " ".join(
        f"With {label}, Δ_V has {verdicts(pick(rates, 'delta_v', label))}, Δ_Q has "
        f"{verdicts(pick(rates, 'delta_q', label))}, and the value ends at "
        f"{span([case['final_value'].isel(horizon=-1).mean().item()])}."
        for label, case in cases.items()
    )
    return Description(
        question="Does actor-critic keep its rate when it is run exactly as the paper prints it?",
        claim="The text divides the critic's output by √m a second time, and its actor descends V. The first may come "
        "from our copy of the text, and needs checking against the published PDF.",
        settings=AC_CHOICES,
        seen=f"{seen} The floor allows values from {span([lowest, best])}. Under the printed scaling a tanh critic "
        f"outputs at most 1, where |Q*| reaches {cases['printed scaling']['q_star_max'].max().item():.2f}: the "
        "theorem's ε is then large, and its bound still stands.",
    )
