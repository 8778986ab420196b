"""The report's first figure: one panel for each rate that the two papers claim."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from matplotlib.figure import Figure

from ac_gq_jax.report.plots import plot_rates
from ac_gq_jax.report.style import panels
from ac_gq_jax.verdicts.rates import Rate


class Panel(NamedTuple):
    """Some quantities of one experiment, with their keys. Each is drawn for the first case that has it."""

    title: str
    experiment: str
    keys: dict[str, str]
    ylabel: str


XLABELS = {"horizon": "training steps $T$ (separate runs)", "width": "critic's width $m$"}
PANELS = (
    Panel(
        "Greedy-GQ, in $T$",
        "gq-rate",
        {"grad_norm_sq": "whole run", "late_grad_norm_sq": "steps $T/2$ to $T$"},
        r"mean error $\|\nabla\, J\,\|^2$",
    ),
    Panel(
        "Actor-critic, in $T$",
        "ac-rate",
        {
            "delta_v": r"actor's $\Delta_V$",
            "delta_q": r"critic's $\Delta_Q$",
            "late_delta_v": r"$\Delta_V$, steps $T/2$ to $T$",
            "late_delta_q": r"$\Delta_Q$, steps $T/2$ to $T$",
        },
        "mean error",
    ),
    Panel(
        "Actor-critic, in $m$",
        "ac-width-gap",
        {
            "delta_v_gap": r"gap in $\Delta_V$",
            "delta_q_gap": r"gap in $\Delta_Q$",
            "delta_v_curvature_gap": r"its nonlinear part, $\Delta_V$",
            "delta_q_curvature_gap": r"its nonlinear part, $\Delta_Q$",
        },
        "gap to the error at infinite width",
    ),
)


def headline_figure(rates: Mapping[str, Sequence[Rate]]) -> Figure | None:
    """Return the panels whose experiments were run, if any were."""
    shown = [(panel, curves) for panel in PANELS if (curves := _curves(panel, rates.get(panel.experiment, ())))]
    if not shown:
        return None
    figure, axes = panels(1, len(shown), width=2.8, height=2.6)
    for ax, (panel, curves) in zip(axes, shown, strict=True):
        plot_rates(curves, ax=ax).set(title=panel.title, xlabel=XLABELS[curves[0].along], ylabel=panel.ylabel)
    return figure


def _curves(panel: Panel, rates: Sequence[Rate]) -> list[Rate]:
    firsts = {rate.quantity: rate for rate in reversed(rates) if not rate.control}
    keyed = ((firsts[name], key) for name, key in panel.keys.items() if name in firsts)
    return [replace(rate, quantity="error", label=key, predicted=(), band=()) for rate, key in keyed]
