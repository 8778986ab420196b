"""Actor-critic, Theorem 3.1's term O(ε), and whether the critic reaches the ball's boundary."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rate, plot_rates
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span, verdicts

from ._common import AC_CHOICES, Cases, late_mean, mark_values

RADII = (0.5, 1, 2, 3, 4, 6, 10, 30)  # ε falls fastest between 4 and 6
PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": 300, "seeds": 2, "records": 16},
    "quick": {"horizons": 10_000, "seeds": 16, "records": 31},
    "full": {"horizons": 100_000, "seeds": 64, "records": 63, "radius": sorted([*RADII, 4.5, 5, 5.5])},
}
DOMINATES = 3  # ε's term counts where the error is this many times the largest ball's
FIXED = ("epsilon",)


def run(profile: str) -> Cases:
    options: dict[str, Any] = {"radius": RADII} | PROFILES[profile]
    return {"radius": ac_gq.run("ac", epsilon=True, **options).squeeze(["width"])}


def _floor(case: xr.Dataset) -> xr.DataArray:
    return late_mean(case, "delta_q").squeeze("horizon").rename("floor")


def judge(cases: Cases) -> list[Rate]:
    floor, epsilon = _floor(cases["radius"]), cases["radius"]["epsilon"].mean(["seed", "horizon"])
    held = floor.mean("seed") > DOMINATES * floor.mean("seed")[-1]
    return [
        fit_rate(floor.assign_coords({"1/ε": 1 / epsilon})[held], along="1/ε", claimed=-1, label="where ε dominates")
    ]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (term, sizes, distance, value) = panels(2, 2, height=2.2)
    case, floor = cases["radius"], r"$\Delta_Q$ over the second half"
    plot_rates(rates, ax=term).set(xlabel=r"$1/\epsilon$", ylabel=floor, title=r"The term $O(\epsilon)$")
    plot_band(case["radius"], case["epsilon"], ax=sizes, marker="o", label=r"$\epsilon$")
    plot_band(case["radius"], _floor(case), ax=sizes, marker="s", label=floor)
    sizes.set(yscale="log", ylabel="error", title="Both, by radius")
    plot_band(case["radius"], case["final_distance"], ax=distance, marker="o", label="measured")
    distance.plot(case["radius"], case["radius"], color="black", ls="--", lw=0.9, label="the boundary")
    distance.set(yscale="log", ylabel=r"$\|w_T-w_0\|$", title="The distance moved")
    plot_band(case["radius"], case["final_value"], ax=value, marker="o", label="measured")
    mark_values(value, case)
    value.set_title("The policy reached")
    for ax in (sizes, distance, value):
        ax.set(xscale="log", xlabel="radius")
        label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    case = cases["radius"]
    distance, epsilon = (case[name].mean(["seed", "horizon"]).values for name in ("final_distance", "epsilon"))
    reached = case["radius"].values[distance > 0.95 * case["radius"].values]
    return Description(
        question="How does the critic's error floor depend on its approximation error ε?",
        claim="The errors level off at O(ε), where ε is the sup-norm error of the best critic in the ball. Citing "
        "Tian, Paschalidis and Olshevsky's work on neural TD, the paper adds that the critic moves to the ball's "
        "boundary.",
        settings="ε is that of the best critic that a "
        f"search finds, at the worst recorded policy. The search stops at a tiny share of the largest |Q*|, where ε "
        f"levels off. The fit takes the radii at which the error is over {DOMINATES} "
        f"times the largest ball's. {AC_CHOICES}",
        seen=f"ε goes from {epsilon[0]:.2g} to {epsilon[-1]:.2g}. Against 1/ε, the floor of Δ_Q has "
        f"{verdicts(rates)}; −1 is the bound's, and −2 a floor of ε². The critic ends within 5% of the boundary for "
        f"radius {span(reached, 'g')}. In the largest ball it moves {distance[-1]:.1f}.",
    )
