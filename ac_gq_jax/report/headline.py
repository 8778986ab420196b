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


PANELS = (
    Panel(
        "Greedy-GQ, in $T$",
        "gq-rate",
        {"grad_norm_sq": "whole run", "late_grad_norm_sq": "second half"},
        r"mean of $\|\nabla\, J\,\|^2$",
    ),
    Panel(
        "Actor-critic, in $T$",
        "ac-rate",
        {
            "delta_v": r"$\Delta_V$",
            "delta_q": r"$\Delta_Q$",
            "late_delta_v": r"$\Delta_V$, second half",
            "late_delta_q": r"$\Delta_Q$, second half",
        },
        "error",
    ),
    Panel(
        "Actor-critic, in $m$",
        "ac-width-gap",
        {
            "delta_v_gap": r"$\Delta_V$",
            "delta_q_gap": r"$\Delta_Q$",
            "delta_v_curvature_gap": r"$\Delta_V$, from curvature",
            "delta_q_curvature_gap": r"$\Delta_Q$, from curvature",
        },
        "width gap",
    ),
)


def headline_figure(rates: Mapping[str, Sequence[Rate]]) -> Figure | None:
    """Return the panels whose experiments were run, if any were."""
    shown = [(panel, curves) for panel in PANELS if (curves := _curves(panel, rates.get(panel.experiment, ())))]
    if not shown:
        return None
    figure, axes = panels(1, len(shown), width=2.6, height=2.5)
    for ax, (panel, curves) in zip(axes, shown, strict=True):
        plot_rates(curves, ax=ax).set(title=panel.title, ylabel=panel.ylabel)
    return figure


def _curves(panel: Panel, rates: Sequence[Rate]) -> list[Rate]:
    firsts = {rate.quantity: rate for rate in reversed(rates) if not rate.control}
    keyed = ((firsts[name], key) for name, key in panel.keys.items() if name in firsts)
    return [replace(rate, quantity="error", label=key, predicted=(), band=()) for rate, key in keyed]
