"""Greedy-GQ, Theorem 1(b): what Markov noise costs as a chain mixes more slowly."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate
from ac_gq_jax.mdp import MDP, garnet, make_mdp, mixing
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, plot_band, span

from ._common import GQ_CHOICES, Cases, predicted, stack, stored_mdp

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": 1_000, "seeds": 16},
    "quick": {"horizons": 100_000, "seeds": 32},
    "full": {"horizons": 1_000_000, "seeds": 64},
}
STAYS = (0.0, 0.8, 0.9, 0.95, 0.98, 0.99)
SAMPLINGS = {"iid": "i.i.d.", "markov": "Markov"}
FIXED = ("mdp", "sampling", "predict", "judge", "alpha_power", "beta_power")


def lazy_chain(stay: float) -> MDP:
    """Return a Garnet that stays put with this probability, and whose rewards differ by state."""
    moves = garnet(10, 5, 10).transition
    return make_mdp(stay * np.eye(10)[:, None] + (1 - stay) * moves, np.linspace(-2, 2, 10)[:, None].repeat(5, 1))


def run(profile: str) -> Cases:
    options: dict[str, Any] = PROFILES[profile] | {"features": "gaussian:5", "predict": True}
    return {
        f"{name}, stay={stay:g}": ac_gq.run("gq", mdp=lazy_chain(stay), sampling=sampling, **options)
        for sampling, name in SAMPLINGS.items()
        for stay in STAYS[:: 5 if profile == "smoke" else 1]
    }


def judge(cases: Cases) -> list[Rate]:
    return []


def _scaled(cases: Cases, name: str) -> tuple[list[float], xr.DataArray, Any]:
    """Return one sampling's mixing times, and √T times its measured and its predicted errors."""
    some = [case for label, case in cases.items() if label.startswith(name)]
    times = [mixing(mdp, mdp.behaviour).time for mdp in map(stored_mdp, some)]
    root = math.sqrt(some[0]["horizon"].item())
    foreseen = np.array([predicted(case, "grad_norm_sq").item() for case in some])
    return times, root * stack([case["grad_norm_sq"] for case in some], "mixing", times), root * foreseen


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, [ax] = panels(1, 1)
    for colour, marker, name in zip(COLOURS, "os", SAMPLINGS.values(), strict=False):
        times, measured, foreseen = _scaled(cases, name)
        plot_band(times, measured, ax=ax, color=colour, marker=marker, ls="none", label=name)
        ax.plot(times, foreseen, color=colour)
    ax.set(xscale="log", xlabel="mixing time (steps)", ylabel=r"$\sqrt{T}\,\cdot$ time average of $\|\nabla\, J\,\|^2$")
    ax.set(title="The price of slow mixing (lines are predicted)", ylim=(0, None))
    label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    (times, iid, iid_predicted), (_, markov, markov_predicted) = (_scaled(cases, name) for name in SAMPLINGS.values())
    columns = {
        "i.i.d.": iid.mean("seed").values,
        "i.i.d., predicted": iid_predicted,
        "Markov": markov.mean("seed").values,
        "Markov, predicted": markov_predicted,
    }
    cost, ratios = (
        columns["Markov"] / columns["i.i.d."],
        [*columns["i.i.d."] / iid_predicted, *columns["Markov"] / markov_predicted],
    )
    return Description(
        claim="Markov sampling multiplies the bound by the mixing time, and keeps its 1/√T.",
        settings=f"A Garnet, made to stay put with probability {span(STAYS, 'g')}, with rewards from −2 to 2 by "
        f"state. The mixing time is to within 1/4 in total variation. {GQ_CHOICES}",
        seen=f"Markov sampling multiplies the error by {cost[0]:.2f} at a mixing time of {times[0]:g}, and by "
        f"{cost[-1]:.2f} at {times[-1]:g}. Measured over predicted is {span(ratios)}. The table gives √T times the "
        "error.",
        table=[
            {"mixing time": f"{t:g}"} | {name: span([values[i]]) for name, values in columns.items()}
            for i, t in enumerate(times)
        ],
    )
