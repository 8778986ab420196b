"""What several experiments share. Users' copies import these names, so they stay."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import ac_gq_jax
from ac_gq_jax import Rate, fit_rates, second_half
from ac_gq_jax.mdp import MDP, make_mdp, optimal_values
from ac_gq_jax.report import span

Cases = dict[str, xr.Dataset]

# The report adds the value of every setting, from the stored results. So captions give none that a flag could change.
GQ_CHOICES = (
    "The paper leaves open σ, the features and θ₀, so those are our choices. Gaussian features have unit norm, ω "
    "starts at 0, and our MDPs have a uniform behaviour policy."
)
AC_CHOICES = (
    "The paper has no experiments, so the settings are our choices. The floor is the probability that the actor "
    "spreads evenly over the actions. The ntk scaling has the usual single 1/√m, where the text has two. With one-hot "
    "inputs a network's weights outnumber the pairs, so Assumption 2.7 fails. Δ_Q is measured against the true Q*."
)


def half_decades(first: float, last: float) -> tuple[int, ...]:
    """Return horizons from 10^first to 10^last, in steps of √10."""
    return tuple(round(10**power) for power in np.arange(first, last + 0.25, 0.5).tolist())


def example(name: str) -> Path:
    """Return a file of `examples`. A wheel has them inside the package, and a checkout beside it."""
    return next(filter(Path.exists, (home / "examples" / name for home in Path(ac_gq_jax.__file__).parents[:2])))


def pick(rates: Iterable[Rate], quantity: str | None = None, label: str = "", control: bool = False) -> list[Rate]:
    """Return the rates of one quantity whose label holds some text."""
    return [r for r in rates if quantity in (None, r.quantity) and label in r.label and r.control == control]


def size(case: xr.Dataset) -> str:
    """Return a sweep's horizons and seeds, in words."""
    return f"T={span(case['horizon'].values, ',.0f')}, {case.sizes['seed']} seeds"


def late_mean(case: xr.Dataset, name: str) -> xr.DataArray:
    """Return an error's mean over the second half of each run, which leaves out the approach from the start."""
    return second_half(case, name)


def late_rates(case: xr.Dataset, name: str, first: float, label: str) -> list[Rate]:
    """Judge an error's second half from the horizon `first` on, past the start's reach, if a sweep gets so far."""
    later = case.isel(horizon=case["horizon"].values >= first)
    return fit_rates(later if later.sizes["horizon"] >= 4 else case, f"late_{name}", label=label)


def late_share(cases: Iterable[xr.Dataset], name: str) -> str:
    """Return the share of a time average that comes from the second half of the longest runs, in words."""
    shares = [(late_mean(case, name).mean("seed") / 2 / case[name].mean("seed")).isel(horizon=-1) for case in cases]
    return span(np.concatenate([np.ravel(share) for share in shares]), ".1%")


def stack(errors: Sequence[xr.DataArray], along: str, values: Sequence[float]) -> xr.DataArray:
    """Return the errors of several one-cell sweeps along a new coordinate."""
    return xr.DataArray(
        [one.values.reshape(-1) for one in errors], {along: list(values)}, (along, "seed"), errors[0].name
    )


def predicted(case: xr.Dataset, name: str) -> xr.DataArray:
    """Return an error's prediction, which is NaN where there is none."""
    return case.get(f"predicted_{name}", np.nan * case["horizon"])


def prediction_summary(rates: Sequence[Rate]) -> str:
    """Return a sentence on measured over predicted, and on the noise's share."""
    if not (some := [rate for rate in rates if rate.predicted and np.isfinite(rate.predicted[0][-1])]):
        return ""
    ratios = [rate.mean[-1] / sum(share[-1] for share in rate.predicted) for rate in some]
    noise = [rate.predicted[1][-1] / sum(share[-1] for share in rate.predicted) for rate in some]
    return (
        f"At the largest T, measured over predicted is {span(ratios)}. Noise makes up {span(noise, 'z.0%')} of the "
        "prediction; the rest is the approach from the start."
    )


def slope_only(rates: Iterable[Rate], claimed: float | None = None) -> list[Rate]:
    """Return fits with no verdict."""
    return [replace(rate, claimed=claimed, verdict=None, reason="") for rate in rates]


def stored_mdp(case: xr.Dataset) -> MDP:
    """Return the MDP that a sweep ran on."""
    names = ("features", "start", "behaviour", "target", "terminal", "random_rewards")
    optional: dict = {name: case[name].values for name in names if name in case}
    return make_mdp(case["transition"].values, case["reward"].values, **optional)


def value_range(case: xr.Dataset) -> tuple[float, float, float]:
    """Return the start's lowest value, its value under the uniform policy, and its highest, within the run's floor."""
    mdp, config = stored_mdp(case), settings(case)
    gamma, floor = config["gamma"], config.get("floor", 0.0)
    lowest = -optimal_values(replace(mdp, reward=-mdp.reward), gamma, floor=floor)
    values = (
        np.array([lowest, optimal_values(mdp, gamma, floor=1), optimal_values(mdp, gamma, floor=floor)]) @ mdp.start
    )
    return values[0], values[1], values[2]


def mark_values(ax: Axes, case: xr.Dataset, lowest: bool = False) -> None:
    """Draw the values against which a policy's is to be read."""
    low, uniform, high = value_range(case)
    ax.axhline(high, color="black", ls="--", lw=0.9, label="best and worst possible" if lowest else "best possible")
    ax.axhline(uniform, color="black", ls=":", lw=0.9, label="uniform policy")
    if lowest:
        ax.axhline(low, color="black", ls="--", lw=0.9)
    ax.set_ylabel("value of the final policy")


def settings(case: xr.Dataset) -> dict:
    """Return a sweep's configuration."""
    return json.loads(case.attrs["config"])
