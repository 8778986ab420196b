"""What an experiment draws and writes with."""

from ac_gq_jax.report.description import Description, span, verdicts
from ac_gq_jax.report.legends import label_curves, legend_below
from ac_gq_jax.report.plots import plot_band
from ac_gq_jax.report.style import COLOURS, panels
from ac_gq_jax.report.witness import draw_mdp

__all__ = [
    "COLOURS",
    "Description",
    "draw_mdp",
    "label_curves",
    "legend_below",
    "panels",
    "plot_band",
    "span",
    "verdicts",
]
