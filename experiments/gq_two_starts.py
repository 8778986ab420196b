"""Greedy-GQ, the figure of Section III-D: do two starts reach different stationary points?"""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate
from ac_gq_jax import greedy_gq as gq
from ac_gq_jax.mdp import make_mdp
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span

from ._common import GQ_CHOICES, Cases, settings

HORIZONS = {"smoke": 1_000, "quick": 30_000, "full": 100_000}
STEPS: dict[str, Any] = {"alpha": 0.1, "beta": 0.5, "alpha_power": 0, "beta_power": 0, "iterates": True}
TWO_MINIMA = make_mdp(np.ones((1, 2, 1)), [[-1.0, 0.0]], features=[[[1.0], [0.5]]])
# problem: (its settings, the first start, the second)
PROBLEMS: dict[str, tuple[dict[str, Any], float, float]] = {
    "Garnet": ({}, 1, -1),
    "two minima": ({"mdp": TWO_MINIMA}, 5, -5),
}
# The second run of each comparison: (whether it has the other start, its stream of samples)
SECOND = {"two starts": (True, 1), "the same start twice": (False, 1), "two starts, the same samples": (True, 0)}
ROUNDING = 1e-32  # where a gap of exactly zero is drawn
FIXED = ("mdp", "features", "sigma", "theta0", "seed", "iterates")


def run(profile: str) -> Cases:
    cases = {}
    for problem, (options, first, second) in PROBLEMS.items():
        sweep = partial(ac_gq.run, "gq", horizons=HORIZONS[profile], dtype="float64", **STEPS, **options)
        cases[problem] = sweep(theta0=first)
        for name, (other_start, seed) in SECOND.items():
            cases[f"{problem}: {name}"] = sweep(theta0=second if other_start else first, seed=seed)
    with jax.enable_x64(True):
        theta, case = np.linspace(-6, 12, 1801), cases["two minima"]
        objective = jax.jit(
            lambda mdp: jax.vmap(partial(gq.objective, gq.make_problem(mdp, settings(case)["gamma"])))(
                jnp.array(theta[:, None])
            )
        )
        return cases | {"objective": xr.Dataset({"J": ("theta", np.array(objective(TWO_MINIMA)))}, {"theta": theta})}


def judge(cases: Cases) -> list[Rate]:
    return []


def _gap(cases: Cases, problem: str, name: str) -> xr.DataArray:
    return ((cases[problem]["theta_curve"] - cases[f"{problem}: {name}"]["theta_curve"]) ** 2).sum("feature")


def _minima(cases: Cases) -> xr.DataArray:
    curve = cases["objective"]["J"]
    return curve[(curve < curve.shift(theta=1)) & (curve < curve.shift(theta=-1))]


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (garnet, two, objective) = panels(1, 3, width=2.25, height=2.2)
    for ax, problem, title in zip((garnet, two), PROBLEMS, ("G(10,5,10,5)", "An MDP with two minima"), strict=True):
        for name, line in zip(SECOND, ("-", "--", "-."), strict=True):
            gap = _gap(cases, problem, name).clip(min=ROUNDING)
            plot_band(cases[problem]["step"][0, 1:], gap[..., 1:], ax=ax, median=True, label=name, ls=line)
        ax.set(
            xscale="log",
            yscale="log",
            xlabel="step $t$",
            ylabel=r"$\|\theta^1_t-\theta^2_t\|^2$",
            title=title,
            ylim=(1e-6, 1e3),
        )
    objective.plot(cases["objective"]["theta"], cases["objective"]["J"])
    objective.plot(_minima(cases)["theta"], _minima(cases), "o", label="local minima")
    objective.set(xlabel=r"$\theta$", ylabel=r"$J(\theta)$", title="That MDP's objective")
    label_curves(objective)
    figure.legend(handles=garnet.get_legend_handles_labels()[0], loc="outside lower left", ncols=len(SECOND))
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def levels(problem: str) -> list[float]:
        late = cases[problem]["step"] >= cases[problem]["horizon"] / 2
        return [float(_gap(cases, problem, name).where(late).median()) for name in SECOND]

    def listing(problem: str) -> str:
        return ", ".join(f"{level:.2g} ({name})" for level, name in zip(levels(problem), SECOND, strict=True))

    apart, same, shared = levels("Garnet")
    noise = apart < 2 * same and shared < same / 100
    reading = "That is noise around one point: on this Garnet the figure's reading is not reproduced under our choices."
    return Description(
        claim="‖θ¹−θ²‖² does not vanish, so runs from two starts reach different stationary points.",
        settings="The lines are medians, with 5–95% bands. The Garnet "
        f"starts from θ₀=±1. The other MDP has one state, φ=(1, 0.5) and r=(−1, 0), and starts from ±5. {GQ_CHOICES}",
        finding="The paper says that different initial weights lead to different solutions. Two of our runs, each "
        f"with its own samples, end a squared distance of {apart:.2g} apart if their initial weights differ, and "
        f"{same:.2g} if they are the same."
        + (" So here sampling noise explains the difference, and the start does not." if noise else ""),
        seen=f"On the Garnet the gap levels off at {listing('Garnet')}. {reading * noise} The paper's wider point, "
        "that J can have several minima, shows on the other MDP: they lie at θ = "
        f"{' and '.join(span([theta]) for theta in _minima(cases)['theta'].values)}, and the gap is "
        f"{listing('two minima')}.",
    )
