"""Actor-critic beyond the theorem: do ReLU, LayerNorm, Adam, a target network or a baseline keep its rates?"""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

import math
import runpy
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, panels, span

from ._common import AC_CHOICES, Cases, example, half_decades, pick

IN_T, IN_M = " in T", " in m"
PAPERS, ADAM, SCALED_ADAM, BASELINE = "tanh", "Adam", "Adam, β ∝ 1/m", "baseline"
PANELS = {
    "Other critics": (PAPERS, "ReLU", "LayerNorm", "residual"),
    "Other updates": (PAPERS, ADAM, SCALED_ADAM, "target network", BASELINE),
}
# (horizons, seeds) in T, and (widths, seeds) in m
PROFILES = {
    "smoke": ((half_decades(1, 2.5), 2), ((2, 4, 8, 16), 2)),
    "quick": ((half_decades(3, 4.5), 8), ((16, 32, 64, 128), 16)),
    "full": ((half_decades(3.5, 5.5), 16), ((16, 32, 64, 128, 256), 64)),
}
SMOKE = (PAPERS, "ReLU")
ADAM_STEP, WIDTH = 0.1, 64  # at this width, Adam's first steps then move Q about as far as plain ones do
MEAN_RUNS: dict[str, Any] = {"horizons": 200, "records": 32, "sampling": "mean", "width_gap": True, "splitting": True}
QUANTITIES = {
    "late_delta_v": "Δ_V's second half, in T",
    "late_delta_q": "Δ_Q's second half, in T",
    "delta_v_curvature_gap": "Δ_V's curvature gap, in m",
    "delta_q_curvature_gap": "Δ_Q's curvature gap, in m",
    "splitting_residual": "the splitting residual, in m",
}
NEAR = -0.4  # a slope below this is near −½, or steeper
FIXED = ("activation", "critic", "depth", "sampling", "width_gap", "splitting", "beta", "optimizer", "fast_optimizer")


def _choices() -> dict[str, tuple[Any, dict[str, Any]]]:
    """Return each choice's rule and settings."""
    critics, plain = runpy.run_path(str(example("critics.py"))), ac_gq.get_rule("ac")
    scaled = replace(plain, defaults={**plain.defaults, "beta": lambda cell: ADAM_STEP * WIDTH / cell["width"]})
    return {
        PAPERS: (plain, {}),
        "ReLU": (plain, {"activation": "relu"}),
        "LayerNorm": (plain, {"critic": critics["layer_norm"]}),
        "residual": (plain, {"critic": critics["residual"]}),
        ADAM: (plain, {"fast_optimizer": "adam", "beta": ADAM_STEP}),
        SCALED_ADAM: (scaled, {"fast_optimizer": "adam"}),
        "target network": (f"{example('target_network.py')}:TARGET", {}),
        BASELINE: (f"{example('baseline.py')}:BASELINE", {}),
    }


def run(profile: str) -> Cases:
    (horizons, seeds), (widths, mean_seeds) = PROFILES[profile]
    cases = {}
    for label, (rule, settings) in _choices().items():
        if profile == "smoke" and label not in SMOKE:
            continue
        settings = settings | {"radius": math.inf}
        if label != SCALED_ADAM:  # at this width it is Adam
            cases[label + IN_T] = ac_gq.run(rule, horizons=horizons, widths=WIDTH, seeds=seeds, **settings)
        if label != BASELINE:  # its mean update is the paper's
            cases[label + IN_M] = ac_gq.run(rule, widths=widths, seeds=mean_seeds, **MEAN_RUNS, **settings)
    return cases


def judge(cases: Cases) -> list[Rate]:
    """Only the paper's own network has a claim."""
    rates = []
    for name in QUANTITIES:
        suffix, along = (IN_T, "horizon") if name.startswith("late") else (IN_M, "width")
        for label in (key.removesuffix(suffix) for key in cases if key.endswith(suffix)):
            claimed = -0.5 if label == PAPERS else None
            rates += fit_rates(cases[label + suffix], name, along=along, claimed=claimed, label=label)
    return rates


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(len(QUANTITIES), 2, height=2.3)
    for row, name in zip(axes.reshape(-1, 2), QUANTITIES, strict=True):
        for ax, (title, labels) in zip(row, PANELS.items(), strict=True):
            shown = [rate for rate in pick(rates, name) if rate.label in labels]
            plot_rates(shown, ax=ax, colours=[COLOURS[labels.index(rate.label)] for rate in shown]).set_title(title)
    return figure


def _reading(rates: list[Rate]) -> str:
    """Return which choices keep the slope, and what the others do."""
    lost = [rate for rate in rates if not (rate.high < NEAR and rate.late < 0)]
    if not lost:
        return "every choice keeps −½ or better"
    slopes = (
        f"{one.label} has the slope {span([one.slope])}, and {span([one.late])} over the later points" for one in lost
    )
    return f"{'; '.join(slopes)}; the other choices keep −½ or better" if len(lost) < len(rates) else "; ".join(slopes)


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def slope(name: str, label: str) -> str:
        fits = [rate for rate in pick(rates, name) if rate.label == label]
        return "".join(f"{span([rate.slope])} ({span([rate.low, rate.high])})" for rate in fits)

    labels = dict.fromkeys(label for some in PANELS.values() for label in some if pick(rates, label=label))
    return Description(
        question="Which changes to actor-critic keep its rate in T and its fall in m?",
        claim="Theorem 3.1 is for plain steps and a smooth network with no normalisation. It claims nothing of the "
        "other choices, so they get slopes and no verdicts. The dashed line and the verdicts are for tanh alone.",
        settings="Each choice changes one thing in a tanh critic of depth 2, and nothing is projected. Adam steps the "
        "critic alone. In T the runs are sampled, and their second halves are fitted, since the start alone gives a "
        "whole mean the slope −½. In m they follow their exact mean updates. A curvature gap is a run's distance from "
        "one whose critic is linearised at the first weights, under the same optimiser. The splitting residual is "
        "between the weights and the first weights. A baseline leaves the mean update as it is, so it has no curve in "
        f"m. A slope keeps −½ if its 95% interval lies below {span([NEAR], '.1f')}, and its later points still fall. "
        "That asks less than a verdict, which is `inconclusive` while a slope is still changing. "
        f"{AC_CHOICES}",
        seen=" ".join(f"For {words}: {_reading(pick(rates, name))}." for name, words in QUANTITIES.items()),
        highlights=[
            {"choice": label} | {words: slope(name, label) for name, words in QUANTITIES.items()} for label in labels
        ],
    )
