"""Gradient TD: it stays bounded where TD diverges, at a cost where TD does not."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.mdp import load_mdp
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, plot_band, span, verdicts

from ._common import Cases, half_decades, pick, settings

NAMES = {"td": "TD", "gtd2": "GTD2", "tdc": "TDC", "tdrc": "TDRC"}
SIZES = tuple(2 ** (power / 2) for power in range(-1, 5))
# rules, horizons, and the horizon at which steps c/√T are compared, with the values of c
PROFILES = {
    "smoke": (("td", "tdc"), (100, 300), 100, SIZES[:2]),
    "quick": (tuple(NAMES), half_decades(3.5, 5), 3_000, SIZES),
    "full": (tuple(NAMES), half_decades(3.5, 5.5), 30_000, SIZES),
}
GARNET = "G(10,5,10,5), γ=0.95, θ₀=0"
TIED = "TD, with the behaviour as its target"
COLOUR = dict(zip(NAMES.values(), COLOURS, strict=False)) | {TIED: COLOURS[0]}
# Sutton and Barto's figures: the rule, and its constant steps
BOOK: dict[str, tuple[str, dict[str, Any]]] = {
    "11.2": ("td", {"alpha": 0.01, "alpha_power": 0}),
    "11.5": ("tdc", {"alpha": 0.005, "beta": 0.05, "alpha_power": 0, "beta_power": 0}),
}
DASHES = {"TDC": "--", TIED: ":"}  # TDC's curves lie on GTD2's
FIXED = (
    "mdp",
    "features",
    "gamma",
    "restart",
    "theta0",
    "sampling",
    "horizons",
    "ridge",
    "trace",
    "average",
    "variant",
    "radius",
    "alpha_decay",
    "beta_decay",
    "alpha",
    "beta",
    "alpha_power",
    "beta_power",
)


def book_figure(number: str, horizons: Sequence[int]) -> xr.Dataset:
    """Return the weights and errors after each count of mean updates, on Baird's MDP with its 8 state features."""
    baird, (rule, steps) = load_mdp("baird"), BOOK[number]
    by_state = replace(baird, features=baird.features[:, 0, :8], theta0=baird.theta0[:8])
    return ac_gq.run(rule, mdp=by_state, sampling="mean", horizons=horizons, seeds=1, records=1, **steps)


def run(profile: str) -> Cases:
    rules, horizons, horizon, sizes = PROFILES[profile]
    sweep, baird = partial(ac_gq.run, horizons=horizons, seeds=64, records=64), load_mdp("baird")
    tied: dict[str, Any] = {"mdp": replace(baird, target=baird.behaviour), "theta0": 1}
    on_policy = tied if profile == "smoke" else {}  # Baird's programs serve again
    cases = {TIED: sweep("td", **tied)}
    for rule in rules:
        cases[f"{NAMES[rule]}, Baird"] = sweep(rule, mdp="baird", theta0=1)
        cases[f"{NAMES[rule]}, on-policy"] = sweep(rule, **on_policy)
        names = ["alpha"] if rule == "td" else ["alpha", "beta"]
        steps: list[dict[str, Any]] = [dict.fromkeys(names, c) for c in sizes]
        by_size = [sweep(rule, horizons=horizon, **on_policy, **one)["mspbe"] for one in steps]
        cases[f"{NAMES[rule]}, by step"] = xr.concat(by_size, "alpha").assign_coords(alpha=list(sizes)).to_dataset()
    counts = (1, 1000) if profile == "smoke" else (1, *range(10, 1001, 10))
    return cases | {f"Figure {number}": book_figure(number, counts) for number in BOOK}


def slowest_rates(case: xr.Dataset) -> dict[str, float]:
    """Return the least real part among the nonzero eigenvalues of each rule's mean update. Below 0, it diverges."""
    moves, policy, phi = (case[name].values for name in ("transition", "behaviour", "features"))
    chain = np.einsum("sa,sat->st", policy, moves)
    law = np.linalg.solve((np.eye(len(chain)) - chain + 1).T, np.ones(len(chain)))[:, None] * policy
    later = settings(case)["gamma"] * moves @ np.einsum("sa,sai->si", case["target"].values, phi)
    c, a = (np.einsum("sa,sai,saj->ij", law, phi, right) for right in (phi, phi - later))
    matrices = {
        "TD": a,
        "GTD2": np.block([[0 * a, -a.T], [a, c]]),
        "TDC": np.block([[a, c - a.T], [a, c]]),
        "TDRC": np.block([[a, c - a.T], [a, c + np.eye(len(c))]]),
    }
    spectra = {name: np.linalg.eigvals(matrix) for name, matrix in matrices.items()}
    return {name: values[abs(values) > 1e-12].real.min() for name, values in spectra.items()}


def _names(cases: Cases) -> list[str]:
    return [name for name in NAMES.values() if f"{name}, Baird" in cases]


def judge(cases: Cases) -> list[Rate]:
    labels = [f"{name}, {where}" for where in ("Baird", "on-policy") for name in _names(cases)]
    return [
        rate
        for label in labels
        for rate in fit_rates(cases[label], "mspbe", claimed=-0.5, label=label, control=label == "TD, Baird")
    ]


def _longest(case: xr.Dataset) -> xr.Dataset:
    return case.isel(horizon=-1).dropna("record", subset=["step"])


def _draw_runs(ax: Axes, cases: Cases, error: str, name: str) -> None:
    """TD leaves the panel: its growth would flatten every other curve."""
    lowest, highest = np.inf, 0.0
    for label in (*_names(cases), TIED):
        case = _longest(cases[label if label == TIED else f"{label}, Baird"])
        curve = case[f"{error}_curve"]
        plot_band(case["step"] + 1, curve, ax=ax, color=COLOUR[label], ls=DASHES.get(label, "-"), label=label)
        if label != TIED:
            lowest, highest = min(lowest, float(curve.mean("seed").min())), max(highest, float(curve[:, 0].max()))
    ax.set(xscale="log", yscale="log", ylim=(lowest / 3, highest * 1000), xlabel="step $t$", ylabel=name)
    ax.set_title(f"Baird's MDP, within runs of T={case['horizon'].item():,.0f}")


def _by_step(cases: Cases, name: str) -> xr.DataArray:
    return cases[f"{name}, by step"]["mspbe"].squeeze("horizon")


def _book_cases(cases: Cases) -> Cases:
    """A result that an earlier release stored has none."""
    return {number: cases[label].isel(seed=0) for number in BOOK if (label := f"Figure {number}") in cases}


def _draw_book(ax: Axes, number: str, case: xr.Dataset) -> None:
    rule, weights = BOOK[number][0], case["final_theta"].values.T
    curves = {"$w_1$ to $w_6$": weights[0], "$w_7$": weights[6], "$w_8$": weights[7]}
    if rule == "tdc":
        curves |= {"root value error": case["final_value_error"] ** 0.5, "root MSPBE": case["final_mspbe"] ** 0.5}
    for (label, curve), colour in zip(curves.items(), COLOURS, strict=False):
        ax.plot(case["horizon"], curve, color=colour, ls="--" if label.startswith("root") else "-", label=label)
    ax.set(xlabel="mean updates", title=f"Sutton and Barto's Figure {number}: {NAMES[rule]}")
    label_curves(ax)


def _describe_book(cases: Cases) -> str:
    if not (book := _book_cases(cases)):
        return ""
    td, tdc = (book[number].isel(horizon=-1) for number in BOOK)
    weights = td["final_theta"].values
    return (
        f" With Sutton and Barto's 8 state features, start and steps, {td['horizon'].item():,.0f} mean updates take "
        f"TD's w₁ to w₆ to {span(weights[:6], '.1f')}, w₇ to {weights[6]:.1f} and w₈ to {weights[7]:.1f} (their Figure "
        f"11.2). TDC's root MSPBE falls to {tdc['final_mspbe'].item() ** 0.5:.4f}, while its root value error stays at "
        f"{tdc['final_value_error'].item() ** 0.5:.3f} (Figure 11.5)."
    )


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    book = _book_cases(cases)
    figure, axes = panels(4 if book else 3, 2)
    for ax, (number, case) in zip(axes[6:], book.items(), strict=True):
        _draw_book(ax, number, case)
    colours = [COLOUR[name] for name in _names(cases)]
    _draw_runs(axes[0], cases, "mspbe", "MSPBE")
    _draw_runs(axes[1], cases, "value_error", "value error")
    plot_rates(pick(rates, label="Baird"), ax=axes[2], colours=colours[1:]).set_title("Baird's MDP, by horizon")
    plot_rates(pick(rates, label="on-policy"), ax=axes[3], colours=colours).set_title("On-policy, by horizon")
    for name, marker in zip(_names(cases), "os^D", strict=False):
        errors = _by_step(cases, name)
        plot_band(errors["alpha"], errors, ax=axes[4], color=COLOUR[name], marker=marker, label=name)
        paired = cases[f"{name}, on-policy"]["mspbe"] / cases["TD, on-policy"]["mspbe"].mean("seed")
        axes[5].plot(paired["horizon"], paired.mean("seed"), color=COLOUR[name], marker=marker, label=name)
    axes[4].set(xscale="log", yscale="log", xlabel=r"$c$, in $\alpha=\beta=c/\sqrt{T}$", ylabel="time average of MSPBE")
    axes[4].set_title(f"On-policy, by step, at T={errors['horizon'].item():,.0f}")
    axes[5].set(xscale="log", xlabel="horizon $T$", ylabel="MSPBE over TD's", title="On-policy, at equal steps")
    for ax in (axes[1], axes[4]):  # each also serves the panel beside it
        label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def at_end(name: str, where: str, variable: str) -> float:
        return float(cases[f"{name}, {where}"][variable].isel(horizon=-1).mean())

    def over_start(name: str, error: str) -> float:
        first = _longest(cases[f"{name}, Baird"])[f"{error}_curve"].isel(record=0).mean()
        return at_end(name, "Baird", f"final_{error}") / float(first)

    names = _names(cases)
    tuned = {name: _by_step(cases, name).mean("seed") for name in names}
    equal = {name: at_end(name, "on-policy", "mspbe") / at_end("TD", "on-policy", "mspbe") for name in names}
    best = {name: float(tuned[name].min() / tuned["TD"].min()) for name in names}
    diverged = {name: int(cases[f"{name}, Baird"]["diverged"].isel(horizon=-1).sum()) for name in names}
    slowest = slowest_rates(cases["TD, Baird"])
    table = [
        {
            "rule": name,
            "Baird: seeds diverged": str(diverged[name]),
            "Baird: slowest mode's rate": span([slowest[name]], ".2g"),
            "Baird: last MSPBE over first": span([over_start(name, "mspbe")], ".2g"),
            "Baird: last value error over first": span([over_start(name, "value_error")], ".2g"),
            "on-policy: over TD, equal steps": span([equal[name]]),
            "on-policy: over TD, best steps": span([best[name]]),
            "best c": span([tuned[name].idxmin().item()], ".2g"),
        }
        for name in names
    ]
    costs = ", ".join(f"{best[name]:.2f} for {name}" for name in names[1:])
    on_policy = "the same, with the behaviour as the target" if "target" in cases["TD, on-policy"] else GARNET
    return Description(
        question="Do the gradient-TD rules reach 1/√T on Baird's counterexample, where their start fades very slowly?",
        claim="Off-policy TD can diverge (Baird, 1995). GTD2 and TDC cannot, and on-policy GTD2 is slower than TD "
        "(Sutton et al., 2009). TDRC is meant to be as fast as TD (Ghiassian et al., 2020). With steps 1/√T, a "
        "stable linear update's mean MSPBE is O(1/√T).",
        settings="Baird's MDP for action values, γ=0.99, θ₀=1 in every entry. On-policy: "
        f"{on_policy}. All rules see the same samples, with α=β=1/√T. "
        "The negative control is TD on Baird's MDP. The book's figures take α=0.01 for TD, and "
        "α=0.005 and β=0.05 for TDC. The tests hold them to our own NumPy run of the book's set-up.",
        seen=f"On Baird's MDP, {diverged['TD']} seeds of TD diverge by the longest horizon, and "
        f"{sum(diverged[name] for name in names[1:])} of the gradient rules'; with the behaviour as its target, "
        f"{int(cases[TIED]['diverged'].isel(horizon=-1).sum())} of TD's. The gradient rules' MSPBE has "
        f"{verdicts(pick(rates, label='Baird'))}, and their value error ends at "
        f"{span((over_start(name, 'value_error') for name in names[1:]), '.2g')} of its first. They are stable but "
        f"slow: their slowest modes decay at rates {span((slowest[name] for name in names[1:]), '.2g')}, so with these "
        f"steps the start lasts until T is about {span((slowest[name] ** -2 for name in names[1:]), '.0e')}. "
        "On-policy, the MSPBE has "
        f"{verdicts(pick(rates, label='on-policy'))}. With each rule at its best step, it is TD's times {costs}."
        + _describe_book(cases),
        table=table,
    )
