"""Actor-critic, Table 1: each row's regime, within this paper's update."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, plot_band, span, verdicts

from ._common import AC_CHOICES, Cases, half_decades, mark_values, pick, size, slope_only

# horizons, seeds, and the widths and horizon of the slopes in m
PROFILES = {
    "smoke": ((100, 300), 2, (32, 64), 100),
    "quick": (half_decades(2.5, 4), 8, (8, 16, 32, 64), 1_000),
    "full": (half_decades(3, 5), 16, (16, 32, 64, 128, 256), 10_000),
}
LINEAR, DOUBLE_LOOP = {"critic": "linear"}, {"depth": 1, "inner_steps": 10}
# regime: (the table's rows, their exponents of T and of m, our settings)
REGIMES: dict[str, tuple[tuple[str, ...], float, float | None, dict[str, Any]]] = {
    "linear, two timescales": (
        ("Wu et al. (2020)",),
        -0.4,
        None,
        LINEAR | {"alpha_power": 0.6, "beta_power": 0.4, "beta": 3},
    ),
    "linear, i.i.d.": (
        ("Olshevsky and Gharesifard (2022)", "Chen et al. (2021)"),
        -0.5,
        None,
        LINEAR | {"sampling": "iid"},
    ),
    "linear, Markov": (("Chen and Zhao (2022)",), -0.5, None, LINEAR),
    "double loop, i.i.d.": (("Wang et al. (2019)",), -0.5, -0.25, DOUBLE_LOOP | {"sampling": "iid"}),
    "double loop, shrinking ball": (
        ("Cayci et al. (2022)",),
        -0.5,
        -0.5,
        DOUBLE_LOOP | {"radius": 240, "radius_power": 0.5},
    ),
    "single loop, deep": (("This paper",), -0.5, -0.5, {}),
}
ERRORS = ("delta_v", "delta_q")
FIXED = ("critic", "sampling", "inner_steps", "radius", "radius_power", "alpha_power", "beta_power")


def run(profile: str) -> Cases:
    (horizons, seeds, widths, horizon), cases = PROFILES[profile], {}
    for name, (_, _, in_width, options) in REGIMES.items():
        if profile == "smoke" and options.get("sampling") == "iid":
            continue
        cases[name] = ac_gq.run("ac", horizons=horizons, seeds=seeds, **options)
        if in_width is not None:
            cases[f"{name}, by width"] = ac_gq.run("ac", horizons=horizon, seeds=seeds, widths=widths, **options)
    return cases


def judge(cases: Cases) -> list[Rate]:
    """These are not those papers' whole algorithms, so each slope stands beside its claim with no verdict."""
    rates = []
    for name, (_, in_horizon, in_width, _) in REGIMES.items():
        if name in cases:
            rates += slope_only(fit_rates(cases[name], label=name), in_horizon)
        if f"{name}, by width" in cases:
            rates += slope_only(fit_rates(cases[f"{name}, by width"], "delta_v", along="width", label=name), in_width)
    return rates


def _along(rates: list[Rate], axis: str) -> list[Rate]:
    return [rate for rate in rates if rate.along == axis]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(2, 2, height=2.8)
    for ax, error in zip(axes, ERRORS, strict=False):
        plot_rates(pick(_along(rates, "horizon"), error), ax=ax)
    names = [name for name in REGIMES if name in cases]
    for marker, name in zip("os^DvP", names, strict=False):
        plot_band(cases[name]["horizon"], cases[name]["final_value"], ax=axes[2], marker=marker, label=name)
    mark_values(axes[2], cases[names[0]])
    axes[2].set(xscale="log", xlabel="horizon $T$")
    label_curves(axes[2])
    plot_rates(_along(rates, "width"), ax=axes[3], colours=COLOURS[len(names) - len(_along(rates, "width")) :])
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def slope(axis: str, error: str, name: str) -> str:
        return span(rate.slope for rate in pick(_along(rates, axis), error, name))

    table = [
        {
            "row": row,
            "regime": name,
            "claimed in T": span([in_horizon]),
            "Δ_V in T": slope("horizon", "delta_v", name),
            "Δ_Q in T": slope("horizon", "delta_q", name),
            "claimed in m": span([] if in_width is None else [in_width]),
            "Δ_V in m": slope("width", "delta_v", name),
        }
        for name, (rows, in_horizon, in_width, _) in REGIMES.items()
        for row in rows
    ]
    return Description(
        claim="Table 1 lists earlier analyses by timescales, loops, sampling, critic and radius, with their rates. "
        "For the first row the table has T^−0.4 and the text T^−¼.",
        settings="Each regime is a setting of this paper's update, and not the cited paper's whole algorithm, so it "
        "gets no verdict. Two timescales: α∝T^−0.6, β∝T^−0.4. Double loop: 10 critic steps for each actor step; "
        f"T counts the actor's. Shrinking ball: radius 240/√m. {size(cases['single loop, deep'])}; the "
        f"slopes in m are at {size(cases['single loop, deep, by width'])}. {AC_CHOICES}",
        seen=f"In T, Δ_V has {verdicts(pick(_along(rates, 'horizon'), 'delta_v'))} and Δ_Q "
        f"{verdicts(pick(_along(rates, 'horizon'), 'delta_q'))}. In m, Δ_V has {verdicts(_along(rates, 'width'))}: "
        "each bound is a sum, and its term in m need not be the one that shows.",
        table=table,
    )
