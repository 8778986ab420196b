"""Actor-critic, Section 2.4.1's regime: more state-action pairs than the critic has weights."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax import actor_critic as ac
from ac_gq_jax.mdp import MDP, make_mdp
from ac_gq_jax.report import Description, label_curves, panels, plot_band, span, verdicts

from ._common import Cases, half_decades, pick, value_range

PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {"horizons": (100, 300), "seeds": 2, "widths": (4, 64)},
    "quick": {"horizons": half_decades(3, 4.5), "seeds": 16, "widths": (4, 16, 64)},
    "full": {"horizons": half_decades(5.5, 7), "seeds": 16, "widths": (4, 8, 16, 64)},
}
STATES = 30
RANK_TOLERANCE = 1e-8  # of the largest singular value
FIXED = ("mdp", "features", "depth", "critic", "activation", "scaling", "epsilon")


def ring() -> MDP:
    """Return a ring on which the actions go left, stay or go right, with inputs (cos, sin, action, 1)."""
    angle, move = np.meshgrid(2 * np.pi * np.arange(STATES) / STATES, [-1, 0, 1], indexing="ij")
    steps = np.stack([np.roll(np.eye(STATES), 2 * one, 1) for one in (-1, 0, 1)], 1)
    inputs = np.stack([np.cos(angle), np.sin(angle), move, np.ones_like(angle)], -1) / np.sqrt(3)
    return make_mdp(
        0.9 * steps + 0.1 / STATES, 0.25 * np.sin(angle), features=inputs, start=np.full(STATES, 1 / STATES)
    )


def run(profile: str) -> Cases:
    options, mdp = PROFILES[profile], ring()
    runs = ac_gq.run("ac", mdp=mdp, depth=1, epsilon=True, records=63, **options)
    widest = int(runs["width"].max())

    def jacobian(width: Any) -> Any:
        critic = ac.make_critic(jax.random.key(0), mdp.features, width=width, depth=1, max_width=widest)
        return jax.jacrev(ac.q_table, 1)(critic, critic.initial)[0].reshape(mdp.available.size, -1)

    with jax.enable_x64(True):
        jacobians = np.array(jax.jit(jax.vmap(jacobian))(runs["width"].values))
    runs["jacobian_rank"] = ("width", np.linalg.matrix_rank(jacobians, rtol=RANK_TOLERANCE).astype(float))
    return {"runs": runs}


def judge(cases: Cases) -> list[Rate]:
    return fit_rates(cases["runs"], along="horizon")


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, (actor, critic, rank, floor) = panels(2, 2)
    case = cases["runs"]
    plot_rates(pick(rates, "delta_v"), ax=actor).set_title("The actor's error")
    plot_rates(pick(rates, "delta_q"), ax=critic).set_title("The critic's error")
    rank.plot(case["width"], case["jacobian_rank"], marker="o", label=r"rank of $\nabla Q$ at $w_0$")
    rank.plot(case["width"], case["width"] * case.sizes["feature"], color="black", ls="--", lw=0.9, label="weights")
    rank.axhline(case.sizes["state"] * case.sizes["action"], color="black", ls=":", lw=0.9, label="pairs")
    rank.set(ylabel="count", title="Assumption 2.7 needs rank = weights")
    plot_band(case["width"], case["epsilon"].isel(horizon=-1), ax=floor, marker="o", label=r"$\epsilon$")
    for name, label, marker in (("delta_v", r"$\Delta_V$", "s"), ("delta_q", r"$\Delta_Q$", "^")):
        plot_band(case["width"], case[name].isel(horizon=-1), ax=floor, marker=marker, label=label)
    floor.set(ylabel="error", title="By width, at the largest $T$")
    for ax in (rank, floor):
        ax.set(xscale="log", yscale="log", xlabel="width $m$")
        label_curves(ax)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    case, (_, uniform, best) = cases["runs"], value_range(cases["runs"])
    actor = pick(rates, "delta_v")
    steepening = (
        " Its curves are still steepening: the actor moves one state's row a step, so it is slow on many states."
    ) * all("steepening" in rate.reason for rate in actor)
    full = case["width"].values[case["jacobian_rank"] == case["width"] * case.sizes["feature"]]
    epsilon, values = (case[name].isel(horizon=-1).mean("seed").values for name in ("epsilon", "final_value"))
    return Description(
        question="Does actor-critic keep its rate with more state-action pairs than weights?",
        claim="With far more states than weights, Q(w) is one-to-one (Assumption 2.7), and Theorem 3.1 holds with its "
        "ε.",
        settings=f"A ring of {case.sizes['state']} states and 3 actions, with a smooth reward and 4 inputs. The "
        f"critic has depth 1 and so 4m weights, m={span(case['width'].values, 'g')}, with a single 1/√m. "
        f"The rank counts singular values above {RANK_TOLERANCE:g} of the largest.",
        seen=f"The Jacobian has full column rank, which Assumption 2.7 needs, for m={span(full, 'g')}. ε goes from "
        f"{epsilon[0]:.2g} at the least width to {epsilon[-1]:.2g} at the greatest. Δ_V: "
        f"{verdicts(actor)}.{steepening} Δ_Q: {verdicts(pick(rates, 'delta_q'))}. The policies' values end at "
        f"{span(values)}, from {span([uniform])}; the best is {best:.2f}.",
    )
