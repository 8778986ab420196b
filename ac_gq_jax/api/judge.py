"""Verdicts on a stored sweep, with the caveats that a bare slope cannot know."""

import itertools
import json
from dataclasses import replace
from types import EllipsisType

import numpy as np
import xarray as xr

from ac_gq_jax.analysis.rates import Rate, fit_rate
from ac_gq_jax.api.plan import HELD_UP
from ac_gq_jax.errors import InputError

WIDTH_CLAIMS = {"kernel_gap": -0.5}  # our own diagnostic. The 1/√m term is slack in Δ_V and Δ_Q.


def fit_rates(
    result: xr.Dataset,
    quantity: str | None = None,
    *,
    along: str | None = None,
    claimed: float | None | EllipsisType = ...,
    label: str = "",
    control: bool = False,
) -> list[Rate]:
    """Fit and judge a result of `run`, once for each combination of its other settings.

    By default this takes every judged error, along the horizon and along the width where there are several, against
    the exponent that the theorem gives for the run's steps. A run that diverged, or that its projection or its
    critic's ε holds up, is `inconclusive`.
    """
    log_powers = json.loads(result.attrs["log_powers"])
    if quantity is not None and quantity not in result:
        raise InputError(f"The result has no variable {quantity!r}. It judges {', '.join(log_powers)}.")
    axes = [along] if along else ["horizon", *["width"] * (result.sizes.get("width", 0) > 1)]
    rates = []
    for axis in axes:
        extra = [name for name in WIDTH_CLAIMS if axis == "width" and name in result]
        for name in [quantity] if quantity else [*log_powers, *extra]:
            fitted = result[axis].dims[0] if axis in result else axis
            dims = [dim for dim in result[name].dims if dim not in (fitted, "seed")]
            for index in itertools.product(*(range(result.sizes[dim]) for dim in dims)):
                cell = result.isel(dict(zip(dims, index, strict=True)))
                words = [f"{dim}={float(cell[dim]):g}" for dim in dims if result.sizes[dim] > 1]
                exponent = _theory(cell, name, axis) if claimed is ... else claimed
                rate = _judge(cell, name, axis, exponent, log_powers.get(name, 0.0) if axis != "width" else 1.0)
                rates.append(replace(rate, label=", ".join(filter(None, [label, *words])), control=control))
    return rates


def _theory(cell: xr.Dataset, name: str, along: str) -> float | None:
    if along == "width":
        return WIDTH_CLAIMS.get(name)
    exponent = float(cell.get(f"claimed_{name}", np.nan)) if along == "horizon" else np.nan
    return None if np.isnan(exponent) else exponent


def _judge(cell: xr.Dataset, name: str, along: str, claimed: float | None, log_power: float) -> Rate:
    rate = fit_rate(cell[name], along=along, claimed=claimed, log_power=log_power)
    if f"predicted_{name}" in cell and along != "width":
        total, noise = (cell[f"predicted_{name}{part}"].sortby(along).values[: len(rate.x)] for part in ("", "_noise"))
        if np.isfinite(total).any():
            rate = replace(rate, predicted=(tuple((total - noise).tolist()), tuple(noise.tolist())))
    if name.startswith("gq_") and f"claimed_{name}" in cell:
        return rate  # the flags below describe the user's rule, not the Greedy-GQ run beside it
    diverged = cell["diverged"].any([dim for dim in cell["diverged"].dims if dim != "seed"])
    if diverged.any():
        return rate.undecided(f"{int(diverged.sum())} of {diverged.size} seeds diverged")
    if (share := float(cell["projected_share"].mean("seed").max())) > HELD_UP:
        return rate.undecided(f"held up by the projection, which acts on up to {share:.0%} of the steps")
    slow = rate.verdict in ("slower", "inconclusive") and not rate.reason.startswith("still steepening")
    if slow and name in ("delta_v", "delta_q") and "expressive" in cell:
        # N(e) is at most a few times ‖e‖∞², so a much smaller ε cannot explain the error.
        floor = "epsilon" in cell and bool((cell["epsilon"].mean("seed") ** 2 > cell["delta_q"].mean("seed") / 4).any())
        if floor or not cell["expressive"].all():
            return rate.undecided("held up by ε: the critic cannot represent Q*")
    if rate.claimed == 0:
        return replace(rate, reason="the bound promises no decay")
    return rate
