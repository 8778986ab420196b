"""Actor-critic, Theorem 3.1 in m, through Lemma C.1: a critic's curvature falls as 1/√m."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rate, fit_rates, plot_rates
from ac_gq_jax import actor_critic as ac
from ac_gq_jax.mdp import MDP
from ac_gq_jax.report import Description, panels, span, verdicts

from ._common import AC_CHOICES, Cases, settings, stored_mdp

SHALLOW, DEEP = (64, 128, 256, 512, 1024, 2048, 4096), (32, 64, 128, 256, 512)
SPARSE, NARROW = (32, 64, 128, 512), (16, 32, 64, 128)
# depth: (widths for the curvature, widths for the runs, seeds). Deep critics differ more from seed to seed.
PROFILES: dict[str, dict[int, tuple[tuple[int, ...], tuple[int, ...], int]]] = {
    "smoke": {1: (NARROW, NARROW, 4)},
    "quick": {1: (SHALLOW[::2], SHALLOW[::2], 24), 2: (SPARSE, NARROW, 48), 3: (SPARSE, NARROW, 48)},
    "full": {1: (SHALLOW, SHALLOW, 48), 2: (DEEP, DEEP, 192), 3: (DEEP, DEEP, 192)},
}
HORIZON, BALL = 1000, 1.0
POWER_STEPS, ASCENT_STEPS = 30, 10  # twice as many add about 1% to either maximum
PADDED_TOGETHER = 2**18  # critics with up to this many weights share a program: compiling costs more than padding
TITLES = {
    "hessian_norm": ("Lemma C.1: curvature", r"$\|\nabla^2 Q\|$"),
    "splitting_residual": ("The worst splitting residual", r"$|\bar f^\top(w-\hat w)+N|$"),
    "kernel_gap": ("Distance to infinite width", "kernel gap (our own diagnostic)"),
    "delta_v": ("The actor's error itself", r"$\Delta_V$"),
    "delta_q": ("The critic's error itself", r"$\Delta_Q$, against the true $Q^*$"),
    "gradient_norm": ("Control: the gradient", r"$\|\nabla Q\|$"),
}
FIXED = ("depth", "critic", "activation", "scaling", "kernel_gap", "features")


@partial(jax.jit, static_argnames=("depth", "max_width"))
def _curvature(mdp: MDP, gamma: float, key: Any, widths: Any, *, depth: int, max_width: int) -> dict[str, Any]:
    def one(width: Any) -> dict[str, Any]:
        critic = ac.make_critic(key, mdp.features, width=width, depth=depth, max_width=max_width)
        return {
            "hessian_norm": ac.hessian_norm(critic, critic.initial, 0, 0, steps=POWER_STEPS),
            "splitting_residual": ac.worst_splitting_residual(
                mdp, mdp.behaviour, critic, radius=BALL, gamma=gamma, steps=ASCENT_STEPS
            ),
            "gradient_norm": ac.gradient_norm(critic, critic.initial, 0, 0),
        }

    return jax.vmap(one)(widths)


def curvature(case: xr.Dataset, depth: int, widths: tuple[int, ...], seeds: int) -> xr.Dataset:
    """Measure critics at their first weights, on a sweep's MDP under its first policy."""
    mdp, gamma = stored_mdp(case), settings(case)["gamma"]
    small = [m for m in widths if mdp.features.shape[-1] * m + (depth - 1) * m**2 <= PADDED_TOGETHER]
    parts = []
    for group in filter(None, [small, *([m] for m in widths if m not in small)]):
        measure = partial(_curvature, mdp, gamma, widths=np.array(group), depth=depth, max_width=max(group))
        with jax.default_matmul_precision("highest"):
            by_seed = [jax.device_get(measure(key)) for key in jax.random.split(jax.random.key(0), seeds)]
        values = jax.tree.map(lambda *v: np.stack(v, 1).astype(float), *by_seed)
        coords = {"width": np.array(group, float), "seed": np.arange(seeds, dtype=float)}
        parts.append(xr.Dataset({name: (("width", "seed"), by_width) for name, by_width in values.items()}, coords))
    return xr.concat(parts, "width")


def run(profile: str) -> Cases:
    cases: Cases = {}
    for depth, (curved, some, seeds) in PROFILES[profile].items():
        case = ac_gq.run("ac", depth=depth, widths=some, horizons=HORIZON, seeds=seeds, records=31, kernel_gap=True)
        cases |= {f"runs, depth={depth}": case, f"curvature, depth={depth}": curvature(case, depth, curved, seeds)}
    return cases


def judge(cases: Cases) -> list[Rate]:
    rates = []
    for name in TITLES:
        for key, case in cases.items():
            label, control = key.split(", ")[1], name == "gradient_norm"
            if name in case and key.startswith("runs"):
                rates += fit_rates(case, name, along="width", label=label)
            elif name in case:
                rates.append(
                    fit_rate(case[name], along="width", claimed=-0.5, log_power=1, label=label, control=control)
                )
    return rates


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(3, 2, height=2.2)
    for ax, (name, (title, ylabel)) in zip(axes, TITLES.items(), strict=True):
        plot_rates([rate for rate in rates if rate.quantity == name], ax=ax).set(title=title, ylabel=ylabel)
        if name.startswith("delta"):  # as tall as the other panels' ranges, so that noise does not look like a trend
            ax.set_ylim(ax.get_ylim()[0] / 3, ax.get_ylim()[1] * 3)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    seen = {name: verdicts([rate for rate in rates if rate.quantity == name]) for name in TITLES}
    seeds = span((case.sizes["seed"] for case in cases.values()), "g")
    return Description(
        question="Does a critic's curvature fall as 1/√m at every depth?",
        claim="The bound's term Õ(1/√m) comes from Lemma C.1: the critic's Hessian is Õ(1/√m) while its gradient is "
        "O(1).",
        settings="The Hessian and the gradient are those of one pair, at the first weights; one-hot pairs are all "
        f"alike. The residual is the worst that gradient ascent finds at distance {BALL:g}. "
        "The kernel gap is our own diagnostic: the root mean square difference from an infinite-width critic "
        "that starts from the same Q-values and is fed the same transitions. "
        f"There are {seeds} seeds, by depth. {AC_CHOICES}",
        seen=f"Hessian: {seen['hessian_norm']}. Splitting residual: {seen['splitting_residual']}. Kernel gap: "
        f"{seen['kernel_gap']}. Δ_V and Δ_Q themselves have {seen['delta_v']} and {seen['delta_q']}; they get no "
        "verdict, because the term in T dominates them and leaves 1/√m slack. The control ‖∇Q‖ has "
        f"{seen['gradient_norm']}.",
    )
