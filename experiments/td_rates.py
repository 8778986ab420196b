"""TD: 1/√T with steps 1/√T, 1/T with averaging, the trace's trade, and the largest stable step."""

if __name__ == "__main__":
    from ac_gq_jax import run_script

    run_script(__file__)

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ac_gq_jax as ac_gq
from ac_gq_jax import Rate, fit_rates, plot_rates
from ac_gq_jax.report import COLOURS, Description, label_curves, panels, span, verdicts

from ._common import Cases, half_decades, pick, size

# horizons; those of the running mean, and its seeds; those of the traces; and the seeds of the large steps
PROFILES = {
    "smoke": (half_decades(2, 3.5), half_decades(2, 3.5), 64, (100, 300), 64),
    "quick": (half_decades(3, 4.5), half_decades(3.5, 5), 512, (100, 1_000, 10_000), 256),
    "full": (half_decades(4, 6), half_decades(3.5, 5.5), 512, (100, 1_000, 10_000), 4_096),
}
GAMMA = 0.8
SAMPLINGS = {"i.i.d.": "iid", "Markov": "markov"}
DECAYING: dict[str, Any] = {"alpha": 2, "alpha_decay": 0.6, "judge": "last", "records": 1}
TRACES = (0, 0.2, 0.4, 0.6, 0.8, 0.9, 1)
STEPS = tuple(np.arange(0.8, 1.61, 0.1).round(1).tolist())
BRIEF = (32, 64)  # longer runs leave the mean square to rarer paths than the seeds hold
SEEN, EXACT = "large steps", "large steps, exact"
CONSTANT, LAST, BY_TRACE = "α=0.1", "the last θ, i.i.d.", "by trace"
FIXED = (
    "mdp",
    "gamma",
    "restart",
    "sampling",
    "horizons",
    "trace",
    "average",
    "judge",
    "variant",
    "radius",
    "alpha",
    "alpha_power",
    "alpha_decay",
)


def run(profile: str) -> Cases:
    horizons, averaged, seeds, traced, many = PROFILES[profile]
    sweep, smoke, cases = partial(ac_gq.run, "td", gamma=GAMMA, seeds=64, records=64), profile == "smoke", {}
    for name, sampling in list(SAMPLINGS.items())[: 1 if smoke else None]:
        cases[name] = sweep(horizons=horizons, sampling=sampling)
        if sampling == "iid" or profile == "full":
            cases[f"mean, {name}"] = sweep(horizons=averaged, sampling=sampling, average=True, seeds=seeds, **DECAYING)
    cases[CONSTANT] = sweep(horizons=horizons, sampling="iid", alpha=0.1, alpha_power=0)
    if not smoke:
        cases[LAST] = sweep(horizons=averaged, sampling="iid", **DECAYING)
    by_trace = sweep(horizons=traced, trace=TRACES[smoke:], seeds=max(many // 8, 64), records=1)
    # Cases are stored on the union of their axes, so these two keep little, and the many seeds have their own axis.
    cases[BY_TRACE] = by_trace[["final_theta", "transition", "reward", "features", "behaviour"]]
    large: dict[str, Any] = {
        "gamma": GAMMA,
        "sampling": "iid",
        "alpha_power": 0,
        "horizons": BRIEF,
        "judge": "last",
        "records": 1,
    }
    cases[SEEN] = ac_gq.run("td", alpha=STEPS, seeds=many, **large)[["final_distance_sq"]]
    cases[SEEN] = cases[SEEN].rename(seed="run", final_distance_sq="seen")
    cases[EXACT] = ac_gq.predict("td", alpha=STEPS, **large)
    return cases


class Chain:
    """The behaviour policy's chain of pairs, on which TD's theory is linear algebra."""

    def __init__(self, case: xr.Dataset) -> None:
        policy, pairs = case["behaviour"].values, case["behaviour"].size
        self.moves = (case["transition"].values[..., None] * policy).reshape(pairs, pairs)
        self.rewards = np.repeat(case["reward"].values.reshape(pairs, -1), policy.shape[1], 1)
        self.phi, self.identity = case["features"].values.reshape(pairs, -1), np.eye(pairs)
        self.law = np.linalg.solve((self.identity - self.moves + 1).T, np.ones(pairs))

    def system(self, trace: float = 0.0) -> tuple[NDArray, NDArray]:
        """Return A and θ* of TD(λ)."""
        left = self.phi.T * self.law @ np.linalg.inv(self.identity - GAMMA * trace * self.moves)
        a = left @ (self.phi - GAMMA * self.moves @ self.phi)
        return a, np.linalg.solve(a, left @ (self.moves * self.rewards).sum(1))

    def constant(self, sampling: str) -> float:
        """Return tr(A⁻¹ΓA⁻ᵀ). Under Markov sampling Γ has the lag terms, which the Poisson equation sums."""
        a, theta = self.system()
        q = self.phi @ theta
        noise = (self.rewards + GAMMA * q - q[:, None])[..., None] * (self.phi @ np.linalg.inv(a).T)[:, None]
        later = np.linalg.solve(self.identity - self.moves + self.law, np.einsum("xy,xyi->xi", self.moves, noise))
        lags = 2 * later * (sampling == "markov")
        return float(np.einsum("x,xy,xyi->", self.law, self.moves, noise * (noise + lags)))

    def size(self, theta: NDArray) -> NDArray:
        """Return the mean square of θ's values."""
        return (theta @ self.phi.T) ** 2 @ self.law

    def stable_mean(self) -> float:
        """Return the largest step at which the mean path is stable."""
        spectrum = np.linalg.eigvals(self.system()[0])
        return float((2 * spectrum.real / abs(spectrum) ** 2).min())


def judge(cases: Cases) -> list[Rate]:
    def fit(labels: list[str], error: str, claimed: float) -> list[Rate]:
        return [
            rate
            for label in labels
            if label in cases
            for rate in fit_rates(cases[label], error, claimed=claimed, label=label, control=label in (CONSTANT, LAST))
        ]

    means = [f"mean, {name}" for name in SAMPLINGS]
    return fit([*SAMPLINGS, CONSTANT], "distance_sq", -0.5) + fit([*means, LAST], "final_distance_sq", -1)


def _over_constant(cases: Cases) -> dict[str, tuple[float, xr.DataArray, xr.DataArray]]:
    """Return, by sampling, the constant, T times the mean error over it, and the half-width of a 95% interval."""
    found = {}
    for name, sampling in SAMPLINGS.items():
        if (case := cases.get(f"mean, {name}")) is not None:
            constant = Chain(case).constant(sampling)
            ratio = case["horizon"] * case["final_distance_sq"] / constant
            found[name] = constant, ratio.mean("seed"), 1.96 * ratio.std("seed", ddof=1) / case.sizes["seed"] ** 0.5
    return found


def _by_trace(case: xr.Dataset) -> tuple[NDArray, NDArray, NDArray]:
    """Return the value error beyond the best fit's and its variance part, by horizon and λ, and the fixed points'."""
    chain, theta = Chain(case), case["final_theta"].transpose("seed", "horizon", "trace", ...).values
    best = chain.system(1)[1]  # TD(1) rests at the best linear fit
    rests = np.array([chain.system(trace)[1] for trace in case["trace"].values])
    return chain.size(theta - best).mean(0), chain.size(theta - theta.mean(0)).mean(0), chain.size(rests - best)


def _stability(cases: Cases) -> tuple[xr.DataArray, xr.DataArray, float, float]:
    """Return the measured and the exact mean square, and the steps at which it is seen and predicted to be unstable.

    At the edge of stability it grows in proportion to T, so it is seen where doubling T doubles it.
    """

    def crossing(values: xr.DataArray) -> float:
        above = int((values > 0).argmax("alpha"))
        pair = values.isel(alpha=[above - 1, above])
        return float(np.interp(0, pair, pair["alpha"])) if above else np.nan

    seen, exact = cases[SEEN]["seen"].mean("run"), cases[EXACT]["predicted_final_distance_sq"]
    growth = cases[EXACT]["mean_square_growth"].isel(horizon=0)
    return seen, exact, crossing(xr.ufuncs.log(seen.isel(horizon=1) / seen.isel(horizon=0) / 2)), crossing(growth)


def _draw_constant(ax: Axes, cases: Cases) -> None:
    for marker, (name, (_, ratio, margin)) in zip("os", _over_constant(cases).items(), strict=False):
        ax.errorbar(ratio["horizon"], ratio, margin, marker=marker, capsize=2, label=f"{name}, with a 95% interval")
    ax.axhspan(0.9, 1.1, color="black", alpha=0.07, lw=0, label="within 10% of the limit")
    ax.axhline(1, color="black", ls="--", lw=0.9)
    ax.set(xscale="log", xlabel="horizon $T$", title="The running mean's constant")
    ax.set_ylabel(r"$T\,\|\bar\theta-\theta^*\|^2$ over tr$(A^{-1}\Gamma A^{-\top})$")
    label_curves(ax)


def _draw_traces(ax: Axes, case: xr.Dataset) -> None:
    measured, variance, bias = _by_trace(case)
    for at, horizon in enumerate(case["horizon"].values):
        ax.plot(case["trace"], measured[at], color=COLOURS[at], marker="os^"[at], label=f"T={horizon:,.0f}")
        ax.plot(case["trace"], variance[at], color=COLOURS[at], ls=":")
    ax.plot([], [], color="black", ls=":", label="the variance's share")
    ax.plot(case["trace"], bias, color="black", ls="--", lw=0.9, label="the fixed point")
    ax.set(xlabel=r"trace $\lambda$", ylabel="value error, less the best fit's", title="Bias against noise, at $T$")
    ax.set_ylim(0)
    label_curves(ax)


def _draw_stability(by_step: Axes, by_time: Axes, cases: Cases) -> None:
    seen, exact, _, edge = _stability(cases)
    for horizon, colour, marker in zip(BRIEF, COLOURS, "os", strict=False):
        by_step.plot(STEPS, seen.sel(horizon=horizon), color=colour, marker=marker, ls="", label=f"seen, T={horizon}")
        by_step.plot(STEPS, exact.sel(horizon=horizon), color=colour, label=f"exact, T={horizon}")
    by_step.set(ylabel=r"mean of $\|\theta-\theta^*\|^2$ at $T$", title="Large constant steps")
    by_time.plot(STEPS, seen.isel(horizon=1) / seen.isel(horizon=0), marker="o", ls="", label="seen")
    by_time.plot(STEPS, exact.isel(horizon=1) / exact.isel(horizon=0), color=COLOURS[0], label="exact")
    by_time.axhline(2, color="black", ls=":", lw=0.9, label="growth in proportion to T")
    by_time.set(ylabel=f"mean square at T={BRIEF[1]} over T={BRIEF[0]}", title="Where the mean square is unstable")
    for ax in (by_step, by_time):
        ax.axvline(edge, color="black", ls="--", lw=0.9, label=f"predicted edge, {edge:.2f}")
        ax.set(yscale="log", xlabel=r"constant step $\alpha$")
        label_curves(ax)


def draw(cases: Cases, rates: list[Rate]) -> Figure:
    figure, axes = panels(3, 2)
    for ax, error, title in (
        (axes[0], "distance_sq", r"Steps $1/\sqrt{T}$"),
        (axes[1], "final_distance_sq", r"The running mean, with steps $2/t^{0.6}$"),
    ):
        plot_rates(pick(rates, error) + pick(rates, error, control=True), ax=ax).set_title(title)
    _draw_constant(axes[2], cases)
    _draw_traces(axes[3], cases[BY_TRACE])
    _draw_stability(axes[4], axes[5], cases)
    return figure


def describe(cases: Cases, rates: list[Rate]) -> Description:
    constants = " and ".join(
        f"{float(ratio[-1]):.2f} ± {float(margin[-1]):.2f} of {constant:.3g} ({name})"
        for name, (constant, ratio, margin) in _over_constant(cases).items()
    )
    traced = cases[BY_TRACE]
    measured, variance, bias = _by_trace(traced)
    best, (_, _, seen, edge) = traced["trace"].values[measured.argmin(1)], _stability(cases)
    traces = ", ".join(f"{trace:g} at T={t:,.0f}" for trace, t in zip(best, traced["horizon"].values, strict=True))
    return Description(
        question="Does TD reach 1/√T with steps 1/√T, and 1/T with averaging?",
        claim="With steps 1/√T, TD's mean ‖θ − θ*‖² is O(1/√T) (Bhandari, Russo and Singal, 2018). Under steps that "
        "decay more slowly than 1/t, the running mean of θ has T·E‖θ̄ − θ*‖² → tr(A⁻¹ΓA⁻ᵀ), where Γ is the covariance "
        "of the updates at θ* (Polyak and Juditsky, 1992). A longer trace trades the fixed point's bias for noise. "
        "A constant step can make the mean square unstable while the mean path is stable.",
        settings=f"The uniform policy is evaluated. Steps 1/√T: {size(cases[CONSTANT])}. The "
        f"running mean: {size(cases['mean, i.i.d.'])}. Traces: Markov sampling, steps 1/√T, {size(traced)}. "
        f"Large steps: i.i.d., {size(cases[SEEN].rename(run='seed'))}; the mean square counts as unstable where "
        "doubling T doubles it.",
        seen=f"Steps 1/√T have {verdicts(pick(rates, 'distance_sq'))}, and the running mean "
        f"{verdicts(pick(rates, 'final_distance_sq'))}. At the longest horizon, T times its error is {constants}. "
        f"From λ={traced['trace'].values[0]:g} to 1, the fixed point's excess error falls from {bias[0]:.2f} "
        f"to 0, and the variance grows {span(variance[:, -1] / variance[:, 0], '.1f')} times; the best λ is {traces}. "
        f"The mean square is predicted to be unstable from α={edge:.2f}, and seen to be from {seen:.2f}; the mean "
        f"path is stable up to {Chain(traced).stable_mean():.1f}. The controls have "
        f"{verdicts(pick(rates, control=True))}.",
    )
