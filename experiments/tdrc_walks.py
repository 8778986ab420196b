"""The TDRC paper's comparison of TD and the gradient rules, on its three random walks."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from numpy.typing import NDArray

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate
from ac_gq_jax.mdp import MDP, make_mdp
from ac_gq_jax.report import COLOURS, Description, panels, span

from ._common import Cases

NAMES = {"td": "TD", "gtd2": "GTD2", "tdc": "TDC", "tdrc": "TDRC"}
# The five states' features, before they are scaled to length 1, and the authors' step for each rule, as a power of 2.
WALKS = {
    "one-hot": (np.eye(5), (-5, -5, -4, -5)),
    "inverted": (1 - np.eye(5), (-3, -3, -3, -3)),
    "dependent": (np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 1], [0, 0, 1]]), (-5, -4, -4, -5)),
}
HORIZON = 3000
# rules, walks, seeds, and the powers of 2 that are tried as steps
PROFILES = {
    "smoke": (("td",), ("one-hot",), 8, (-5, -4)),
    "quick": (tuple(NAMES), tuple(WALKS), 120, range(-5, -2)),
    "full": (tuple(NAMES), tuple(WALKS), 1000, range(-7, 0)),
}
FIXED = (
    "mdp",
    "features",
    "gamma",
    "episodic",
    "theta0",
    "ridge",
    "horizons",
    "alpha",
    "beta",
    "alpha_power",
    "beta_power",
)


def walk() -> MDP:
    """Return five states between two ends, which pay −1 and 1. The actions go left and right."""
    states = np.arange(7)
    ends = states % 6 == 0
    transition = np.stack([np.eye(7, k=-1), np.eye(7, k=1)], 1) * ~ends[:, None, None]
    reward = transition * ends * np.sign(states - 3)
    return make_mdp(transition, reward, start=states == 3, terminal=ends, target=[[0.4, 0.6]] * 7, gamma=1)


def root_mspbe(rule: str, features: NDArray, step: float, seeds: int) -> xr.DataArray:
    """Return each seed's root MSPBE, averaged over its transitions."""
    steps: dict = {"alpha": step, "alpha_power": 0} | ({} if rule == "td" else {"beta": step, "beta_power": 0})
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    result = ac_gq.run(rule, mdp=walk(), features=unit, horizons=HORIZON, seeds=seeds, **steps).squeeze("horizon")
    return (result["mspbe_curve"] ** 0.5 * result["weight"]).sum("record", skipna=False)


def run(profile: str) -> Cases:
    rules, walks, seeds, powers = PROFILES[profile]
    steps, cases = [2.0**power for power in powers], {}
    for name in walks:
        features, listed = WALKS[name]
        for rule, power in zip(rules, listed, strict=False):
            errors = xr.concat([root_mspbe(rule, features, step, seeds) for step in steps], "alpha")
            facts = {"rule": NAMES[rule], "walk": name, "listed": 2.0**power}
            cases[f"{NAMES[rule]}, {name}"] = xr.Dataset({"root_mspbe": errors}, {"alpha": steps}, facts)
    return cases


def judge(cases: Cases) -> list[Rate]:
    """A table at one horizon has no slope."""
    return []


def _by_walk(cases: Cases) -> dict[str, dict[str, xr.Dataset]]:
    walks: dict[str, dict[str, xr.Dataset]] = {}
    for case in cases.values():
        walks.setdefault(case.attrs["walk"], {})[case.attrs["rule"]] = case
    return walks


def _listed(case: xr.Dataset) -> xr.DataArray:
    return case["root_mspbe"].sel(alpha=case.attrs["listed"])


def _means(case: xr.Dataset) -> xr.DataArray:
    return case["root_mspbe"].mean("seed", skipna=False)


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    walks = _by_walk(cases)
    figure, axes = panels(len(walks), 2, height=1.9)
    for (name, rules), table, sensitivity in zip(walks.items(), axes[::2], axes[1::2], strict=True):
        means = [float(_listed(case).mean()) for case in rules.values()]
        table.bar_label(table.bar(list(rules), means, color=COLOURS[: len(rules)]), fmt="%.4f")
        table.set(ylim=(0, 1.2 * max(means)), ylabel="root MSPBE", title=f"{name.capitalize()}: the authors' steps")
        for (rule, case), colour, marker in zip(rules.items(), COLOURS, "os^D", strict=False):
            sensitivity.plot(case["alpha"], _means(case), color=colour, marker=marker, label=rule)
        sensitivity.set_xscale("log", base=2)
        sensitivity.xaxis.set_minor_formatter(NullFormatter())
        sensitivity.set(ylim=(0, 0.25), xlabel=r"step $\alpha=\beta$", title=f"{name.capitalize()}: by step")
    axes[1].legend(ncols=2)
    return figure


def _power(step: float) -> str:
    return "2" + f"{np.log2(step):.0f}".translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def over_td(rule: str) -> list[float]:
        return [float(_listed(rules[rule]).mean() / _listed(rules["TD"]).mean()) for rules in walks.values()]

    def cell(case: xr.Dataset) -> str:
        return f"{float(_listed(case).mean()):.4f} at {_power(case.attrs['listed'])}"

    walks, first = _by_walk(cases), next(iter(cases.values()))
    others = [rule for rule in next(iter(walks.values())) if rule != "TD"]
    seeds, best = first.sizes["seed"], {label: _means(case).idxmin().item() for label, case in cases.items()}
    moved = [f"{label} ({_power(step)})" for label, step in best.items() if step != cases[label].attrs["listed"]]
    seen = [f"{rule}'s error is {span(over_td(rule))} times TD's." for rule in others]
    seen.append(f"The authors' step is the best that we tried in {len(cases) - len(moved)} of {len(cases)} cells.")
    if moved:
        seen.append(f"Another is better for {'; '.join(moved)}.")
    doubt = max(float(_listed(case).std()) for case in cases.values()) / seeds**0.5
    return Description(
        claim="On random walks, TDRC learns about as well as TD, and better than GTD2 and TDC (Ghiassian, Patterson, "
        "Garg, Gupta, White and White, “Gradient Temporal-Difference Learning with Regularized Corrections”, 2020).",
        settings="Those of the authors' repository, rlai-lab/Regularized-GradientTD: five states, from the middle, −1 "
        "and 1 at the ends, γ=1. The behaviour goes left with chance 0.5, and the target with 0.4. State values, from "
        f"θ=ω=0, with β=α and a ridge of 1. A cell is the root MSPBE, averaged over {HORIZON:,} transitions and "
        f"{seeds:,} seeds, with a standard error of at most {doubt:.4f}. The tests hold each cell to within 0.002 of "
        "our own NumPy loop of that set-up. We did not open the paper's table, and did not run the authors' code.",
        seen=" ".join(seen),
        table=[
            {"features": name} | {rule: cell(case) for rule, case in rules.items()} for name, rules in walks.items()
        ],
    )
