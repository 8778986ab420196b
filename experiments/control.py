"""Control with linear features: Greedy-GQ, Q-learning and SARSA, side by side."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, span, verdicts

from ._common import Cases, half_decades, pick, size

# name: the rule, the error that its theorem bounds, the exponent for steps c/√T, and its own settings
RULES: dict[str, tuple[str, str, float, dict[str, Any]]] = {
    "Greedy-GQ": ("gq", "grad_norm_sq", -0.5, {"beta": 3, "theta0": 0}),
    "Q-learning": ("q-learning", "sup_error", -0.25, {"judge": "average"}),
    "SARSA": ("sarsa", "distance_sq", -0.5, {}),
}
SYMBOLS = {
    "grad_norm_sq": r"$\|\nabla J\|^2$",
    "sup_error": r"$\|Q-Q^*\|_\infty$",
    "distance_sq": r"$\|\theta-\theta^*\|^2$",
}
FEATURES = {"5 features": "gaussian:5", "a table": "one-hot"}
# rules, features, horizons of the rates, and the horizons and the number of MDPs of the gaps
PROFILES = {
    "smoke": (("Q-learning",), ("5 features",), half_decades(2, 3.5), (10, 100), 2),
    "quick": (tuple(RULES), ("5 features",), half_decades(3.5, 5), (10, 100, 1_000, 10_000), 4),
    "full": (tuple(RULES), tuple(FEATURES), half_decades(4, 6), half_decades(1, 4.5), 16),
}
GAMMA = 0.8
PROBLEM: dict[str, Any] = {"mdp": "garnet:5,3,3", "reward_range": (-1, 1), "gamma": GAMMA, "alpha": 3, "seeds": 16}
CONTROL = "Q-learning, 5 features"
GAPS = {"greedy": "greedy_gap", "softmax": "softmax_gap"}
FIXED = ("mdp", "gamma", "restart", "features", "sigma", "variant", "judge", "alpha_power", "beta_power")


def run(profile: str) -> Cases:
    (names, features, horizons, short, mdps), cases = PROFILES[profile], {}
    for kind in features:
        for name in names:
            rule, _, _, own = RULES[name]
            sweep = partial(ac_gq.run, rule, features=FEATURES[kind], **PROBLEM, **own)
            cases[f"{name}, {kind}"] = sweep(horizons=horizons, records=64)
            cases[f"{name}, {kind}, gaps"] = gaps(sweep(horizons=short, mdp_seed=list(range(mdps)), records=1))
    return cases


def gaps(sweep: xr.Dataset) -> xr.Dataset:
    """Return V* − V from the start, for the greedy and the softmax policy of each last θ, and for the uniform one."""
    sweep = sweep.transpose("horizon", "seed", "mdp_seed", ...)
    moves, start, phi = (sweep[name].values for name in ("transition", "start", "features"))
    reward = (moves * sweep["reward"].values).sum(-1)

    def values(policy: NDArray) -> NDArray:
        chain = np.einsum("...msa,msat->...mst", policy, moves)
        return np.linalg.solve(np.eye(moves.shape[1]) - GAMMA * chain, (policy * reward).sum(-1)[..., None])[..., 0]

    def greedy(q: NDArray) -> NDArray:
        return np.eye(q.shape[-1])[q.argmax(-1)]

    best = np.zeros_like(start)
    for _ in range(reward[0].size):  # policy iteration
        best = values(greedy(reward + GAMMA * np.einsum("msat,mt->msa", moves, best)))

    def gap(policy: NDArray) -> NDArray:
        return (start * (best - values(policy))).sum(-1)

    q, dims = np.einsum("msai,hkmi->hkmsa", phi, sweep["final_theta"].values), ("horizon", "seed", "mdp_seed")
    weights = np.exp(q - q.max(-1, keepdims=True))
    found = {
        GAPS["greedy"]: (dims, gap(greedy(q))),
        GAPS["softmax"]: (dims, gap(weights / weights.sum(-1, keepdims=True))),
        "uniform_gap": ("mdp_seed", gap(np.full_like(reward, 1 / reward.shape[-1]))),
    }
    return sweep[["diverged"]].assign(found)


def _present(cases: Cases, kind: str) -> list[str]:
    return [name for name in RULES if f"{name}, {kind}" in cases]


def judge(cases: Cases) -> list[Rate]:
    return [
        rate
        for kind in FEATURES
        for name, (_, error, claimed, _) in RULES.items()
        if (label := f"{name}, {kind}") in cases
        for rate in fit_rates(cases[label], error, claimed=claimed, label=label, control=label == CONTROL)
    ]


def _named(rate: Rate) -> Rate:
    """Name a curve by its rule and its error's symbol."""
    return replace(rate, quantity="error", label=f"{rate.label.partition(',')[0]}, {SYMBOLS[rate.quantity]}")


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    kinds = [kind for kind in FEATURES if _present(cases, kind)]
    figure, axes = panels(3, len(kinds), height=2.4, height_ratios=(1.6, 1, 1))
    for kind, (errors, *by_policy) in zip(kinds, axes.reshape(3, -1).T, strict=True):
        plot_rates([_named(rate) for rate in rates if kind in rate.label], ax=errors)
        errors.set(
            xlabel="samples $T$", ylabel="time average of the error", title=f"With {kind}: each rule's own error"
        )
        for ax, (policy, variable) in zip(by_policy, GAPS.items(), strict=True):
            for name, colour, marker in zip(_present(cases, kind), COLOURS, "os^", strict=False):
                case = cases[f"{name}, {kind}, gaps"]
                key = name if policy == "greedy" else None  # the row below has the same curves
                ax.plot(case["horizon"], case[variable].mean(["seed", "mdp_seed"]), c=colour, marker=marker, label=key)
            uniform = float(case["uniform_gap"].mean())
            ax.axhline(uniform, color="black", ls=":", lw=0.9, label="uniform policy")
            ax.set(
                xscale="log",
                ylim=(0, 1.1 * uniform),
                xlabel="samples $T$",
                title=f"With {kind}: the {policy} policy at $T$",
            )
            ax.set_ylabel(f"optimality gap, {case.sizes['mdp_seed']} MDPs")
            label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    def last(label: str, variable: str) -> xr.DataArray:
        return cases[f"{label}, gaps"][variable].isel(horizon=-1).mean("seed")

    table = [
        {
            "rule, features": rate.label,
            "its error": rate.quantity,
            "in samples": verdicts([rate]),
            "greedy policy's gap": span([float(last(rate.label, GAPS["greedy"]).mean())]),
            "the same, by MDP": span(last(rate.label, GAPS["greedy"]).values),
            "softmax policy's gap": span([float(last(rate.label, GAPS["softmax"]).mean())]),
            "runs diverged": str(int(cases[f"{rate.label}, gaps"]["diverged"].sum())),
        }
        for rate in rates
    ]
    many = cases[f"{CONTROL}, gaps"]
    by_kind = " ".join(
        f"With {kind}, the greedy policies' mean gaps end at "
        f"{span(float(last(f'{name}, {kind}', GAPS['greedy']).mean()) for name in names)}."
        for kind in FEATURES
        if (names := _present(cases, kind))
    )
    slopes = "; ".join(f"{rate.label}: {verdicts([rate])}" for rate in pick(rates))
    tabular = ""
    if (case := cases.get("Q-learning, a table")) is not None:
        at_end = fit_rates(case, "final_sup_error", claimed=None)
        tabular = (
            "Tabular Q-learning's time average includes the start's share, which falls as 1/√T; its error at T has "
            f"{verdicts(at_end)}, and {span(rate.late for rate in at_end)} over the later half. "
        )
    return Description(
        question="Do Greedy-GQ, Q-learning and SARSA each have their published rate?",
        claim="With steps proportional to 1/√T, the means of Greedy-GQ's ‖∇J‖² and of SARSA's ‖θ − θ*‖² (Zou, Xu and "
        "Liang, 2019) fall as 1/√T, up to logarithms. Q-learning's ‖Q − Q*‖∞ falls as T^−¼ with a table, and with "
        "fewer features has a floor. No theorem here makes the policy good when the features are few.",
        settings="A step takes one sample. Greedy-GQ and Q-learning share a uniform policy's "
        f"trajectory, and SARSA follows its own softmax. Errors: {size(cases[CONTROL])}. Gaps: "
        f"{many.sizes['mdp_seed']} MDPs, {size(many)}. The negative control is Q-learning with 5 features.",
        seen=f"{slopes}{'. ' * bool(slopes)}{tabular}The negative control has {verdicts(pick(rates, control=True))}. "
        f"{by_kind} The uniform policy's is {span([float(many['uniform_gap'].mean())])}.",
        table=table,
    )
