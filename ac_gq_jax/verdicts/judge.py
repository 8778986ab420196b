"""Verdicts on a stored sweep, with the caveats that a bare slope cannot know."""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ac_gq_jax.core.general_settings import HELD_UP
from ac_gq_jax.errors import InputError
from ac_gq_jax.store.upgrades import upgrade
from ac_gq_jax.sweep.late_residuals import late_residual
from ac_gq_jax.sweep.record_schedule import LATE, late_weights
from ac_gq_jax.sweep.rounding import NUDGED
from ac_gq_jax.verdicts.bias import lasting_bias
from ac_gq_jax.verdicts.decision import MIN_SEEDS, TOLERANCE
from ac_gq_jax.verdicts.rates import UNSCALED, Rate, Rates, fit_rate

MIN_RECORDS = 16  # with fewer strata, a time average can be off by a factor that changes with T
MDP_DIMS = ("mdp", "mdp_seed")
WORST_FIRST = ("slower", "inconclusive", None, "tight", "faster")


class Fit(NamedTuple):
    """A rate, with the words for its cell's value of each dimension."""

    rate: Rate
    words: dict[str, str]


def fit_rates(
    result: xr.Dataset,
    quantity: str | None = None,
    *,
    along: str | None = None,
    claimed: float | None | EllipsisType = ...,
    label: str = "",
    control: bool = False,
    quantile: float | None = None,
) -> list[Rate]:
    """Fit and judge a result of `run`, once for each combination of its other settings.

    By default this takes every judged error, along the horizon and along the width where there are several, against
    the exponent that the rule claims for the run's steps. `along` may be any numeric coordinate, such as `gamma`,
    `effective_horizon` or `states`. A run that diverged, or that its projection or its critic's ε holds up, is
    `inconclusive`.

    The verdict on a time average also heeds the second half of each run, which the quantity `late_NAME` judges by
    itself, and any bias that the runs' residuals share. `quantile` judges that quantile over the seeds in place
    of their mean.

    >>> from ac_gq_jax import run
    >>> [rate.verdict for rate in fit_rates(run("gq", horizons=[1e3, 3e3, 1e4, 3e4], seeds=16), "grad_norm_sq")]
    ['tight']
    """
    return Rates(
        replace(rate, label=", ".join(filter(None, [label, *words.values(), rate.label])), control=control)
        for rate, words in _fits(result, quantity, along, claimed, quantile)
    )


def is_bending(result: xr.Dataset) -> bool:
    """Say whether a look further ahead would help to explain a verdict."""
    rates = fit_rates(result, along="horizon") if result.sizes["seed"] >= MIN_SEEDS else []
    return any(
        rate.predicted and rate.verdict not in (None, "tight") and abs(rate.late - (rate.claimed or 0)) > 0.05
        for rate in rates
    )


def predicted_rates(result: xr.Dataset) -> list[Rate]:
    """Return the curves of a result of `predict`, with slopes and no verdicts."""
    names, rates = [name for name in json.loads(result.attrs["log_powers"]) if f"predicted_{name}" in result], []
    along = json.loads(result.attrs["judging"])["along"] or "horizon"
    check_axis(along, result.coords)
    for name in names:
        for cell, words in _cells(result, f"predicted_{name}", along):
            rate = fit_rate(cell[f"predicted_{name}"].rename(name), along=along, label=", ".join(words.values()))
            rates.append(replace(rate, claimed=_claimed(cell, name) if along == "horizon" else None))
    return rates


def rare_failures(result: xr.Dataset) -> str:
    """Return what a result's verdicts cannot see. That n runs all miss a failure of chance 3/n has a chance of 5%."""
    return f"{result.sizes['seed']} seeds cannot see a failure rarer than about 3/{result.sizes['seed']} of runs."


def tally_mdps(result: xr.Dataset) -> list[str]:
    """Return a line for each fit that was made on several MDPs: the count of each verdict, and the worst MDP."""
    groups: dict[str, list[tuple[Rate, str]]] = defaultdict(list)
    for rate, words in _fits(result, None, None, ...):
        if where := ", ".join(words.pop(dim) for dim in MDP_DIMS if dim in words):
            groups[f"{rate.quantity} along {rate.along}" + f" ({', '.join(words.values())})" * bool(words)] += [
                (rate, where)
            ]

    def badness(item: tuple[Rate, str]) -> tuple:
        rate = item[0]
        return math.isnan(rate.slope), -WORST_FIRST.index(rate.verdict), rate.slope - (rate.claimed or 0)

    lines = []
    for name, group in groups.items():
        counts = Counter(rate.verdict or "without a claim" for rate, _ in group).most_common()
        worst, where = max(group, key=badness)
        how = worst.reason if math.isnan(worst.slope) else f"slope {worst.slope:.3f}"
        lines.append(
            f"{name}, over {len(group)} MDPs: {', '.join(f'{n} {v}' for v, n in counts)}. The worst is {where}: {how}."
        )
    return lines


def _fits(
    result: xr.Dataset, quantity: str | None, along: str | None, claimed: Any, quantile: float | None = None
) -> Iterator[Fit]:
    result = _checked(result, quantity)
    logs, judging = (json.loads(result.attrs[name]) for name in ("log_powers", "judging"))
    if claimed is ... and along in (None, judging["along"] or "horizon") and judging["claimed"] is not None:
        claimed = judging["claimed"]
    own_axes = [axis for axis in judging["axes"] if result.sizes.get(axis, 0) > 1]
    for axis in [along] if (along := along or judging["along"]) else ["horizon", *own_axes]:
        claims = {name: claim for name, claim in judging["axes"].get(axis, {}).items() if name in result}
        check_axis(axis, result.coords)
        for name in [quantity] if quantity else [*logs, *claims]:
            bounded = name if name in logs else name.removeprefix(LATE)  # a second half has its whole's claim
            for whole, words in _cells(result, name, axis):
                cell = _without_empty_rows(whole)
                exponent, log_power = claims.get(bounded, (None, 0.0))
                if axis == "horizon":
                    exponent, log_power = _claimed(cell, bounded), logs.get(bounded, 0.0)
                rate = _fit(cell, name, axis, exponent if claimed is ... else claimed, log_power, quantile)
                if absent := _seeds_with(cell["diverged"].isnull()):
                    yield Fit(_without_fit(rate, f"{absent} of {cell.sizes['seed']} seeds"), words)
                    continue
                if axis not in judging["axes"] and quantile is None:
                    rate = _with_prediction(rate, cell)
                # The flags describe the rule itself, and not one that was run beside it.
                if bounded not in judging["beside"]:
                    rate = _with_caveats(rate, cell, judging["caveats"])
                yield Fit(rate, words)


def _fit(
    cell: xr.Dataset, name: str, axis: str, claimed: float | None, log_power: float, quantile: float | None
) -> Rate:
    """Judge one curve, with what only its runs can tell: their second halves, their bias and their rounding."""
    averaged = axis == "horizon" and name in _time_averages(cell)
    errors, halves = cell[name], cell.get(LATE + name) if averaged else None
    if quantile is not None:
        errors = errors.where(cell["diverged"] == 0)
    fit = partial(
        fit_rate,
        errors,
        along=axis,
        claimed=claimed,
        log_power=log_power,
        prediction=_foreseen(cell, name, axis) if quantile is None else None,
        second_half=halves,
        quantile=quantile,
    )
    error = _error_of(cell, name)
    rounding = _rounding(cell, error, axis)
    coarse = json.loads(cell.attrs.get("config", "{}")).get("dtype") == "float32"
    rate = fit(rounding=0 if coarse else rounding)
    if averaged and halves is None and rate.verdict in ("tight", "faster"):
        return rate.undecided(f"the result has no {LATE}{name}, and the start alone can give this slope: run it again")
    if coarse and rate.verdict == "slower" and fit(rounding=rounding).verdict != "slower":
        return rate.undecided("the error has stopped falling where float32 may round it: run it in float64")
    # A last value or a quantile puts no bound on the second half's mean.
    if axis == "horizon" and name in (error, LATE + error) and quantile is None and rate.verdict in ("tight", "faster"):
        return _with_bias(rate, cell.get(late_residual(error)), rounding)
    return rate


def _without_empty_rows(cell: xr.Dataset) -> xr.Dataset:
    """Drop the seeds and points at which only other cells have runs, as after an outer join of results."""
    made = cell["diverged"].notnull()
    if made.all() or not made.any():
        return cell
    return cell.isel({dim: made.any(set(made.dims) - {dim}).values for dim in made.dims})


def _without_fit(rate: Rate, absent: str) -> Rate:
    """Drop a fit that took runs that were never made for ones that diverged."""
    blank = Rate(
        quantity=rate.quantity, along=rate.along, label=rate.label, claimed=rate.claimed, quantile=rate.quantile
    )
    return blank.undecided(
        f"{absent} were not run at every {rate.along}: drop them with .dropna('seed', subset=['diverged'])"
    )


def _with_bias(rate: Rate, residuals: xr.DataArray | None, rounding: float) -> Rate:
    """Withhold a verdict if the runs share an offset that outlasts the claim."""
    if residuals is None or rate.claimed is None or residuals.isnull().all():
        return rate
    # A result that was extended lacks the residuals of the runs that an earlier release made.
    residuals = residuals.sortby("horizon").transpose("horizon", "seed", ...).dropna("horizon", how="all")
    residuals = residuals.isel(seed=residuals[-1].count(residuals.dims[2:]).values > 0).dropna("horizon")
    x, vectors = residuals["horizon"].values, np.atleast_3d(residuals.values)
    bias = lasting_bias(x, vectors, rate.claimed, rounding)
    # No error is under half its squared bias, unless it was changed after the run, as by taking off a known floor.
    if bias is None or bias.levels[0, -1] > 2 * rate.mean[-1]:
        return rate
    return rate.undecided(
        f"the runs share a bias, as at a wrong limit: its square has a slope of {bias.slope.value:z.2f} from horizon "
        f"{bias.x[0]:g} on, and ends at {bias.levels[0, -1]:.2g}; run longer to see whether the error stops there"
    )


def _rounding(cell: xr.Dataset, error: str, axis: str) -> float:
    """Return how much of an error rounding could explain, at the last point."""
    if NUDGED + error not in cell or f"final_{error}" not in cell:
        return UNSCALED
    change = abs(cell[NUDGED + error] - cell[f"final_{error}"]).fillna(0).mean("seed")
    return float(np.ravel(change)[np.argmax(cell[axis].values)]) if change.size == cell[axis].size else UNSCALED


def _time_averages(result: xr.Dataset) -> list[str]:
    """Return the errors that are stored as their means over a run, whether those or their last values are judged."""
    judged = json.loads(result.attrs["log_powers"])
    last = json.loads(result.attrs.get("config", "{}")).get("judge") == "last"
    return [name.replace("final_", "", 1) if last else name for name in judged]


def second_half(result: xr.Dataset, name: str) -> xr.DataArray:
    """Return `late_NAME`, the mean over the steps t ≥ T/2, from `NAME_curve`. Results of earlier releases lack it."""
    if f"{name}_curve" not in result or "weight" not in result or "horizon" not in result.coords:
        raise InputError(f"The second half needs the result's {name}_curve, its weight and its horizon.")
    weights, horizon = result["weight"].fillna(0), result["horizon"]
    late = xr.apply_ufunc(
        late_weights, weights, horizon, input_core_dims=[["record"], []], output_core_dims=[["record"]]
    )
    return (result[f"{name}_curve"].where(late > 0, 0) * late).sum("record", skipna=False).rename(LATE + name)


def _with_second_halves(result: xr.Dataset) -> xr.Dataset:
    for name in _time_averages(result):
        if LATE + name not in result:
            with suppress(InputError):
                result = result.assign({LATE + name: second_half(result, name)})
    return result


def _error_of(result: xr.Dataset, quantity: str) -> str:
    """Return the error whose last value or second half a quantity is. An error's own name may begin as those do."""
    errors = _time_averages(result)
    return next((name for name in errors if quantity in (f"final_{name}", LATE + name)), quantity)


def _cells(result: xr.Dataset, name: str, axis: str) -> Iterator[tuple[xr.Dataset, dict[str, str]]]:
    """Yield each of a variable's curves, with the words for its value of each other dimension."""
    dims = [str(dim) for dim in result[name].dims if dim not in (result[axis].dims[0], "seed")]
    for index in itertools.product(*(range(result.sizes[dim]) for dim in dims)):
        places = dict(zip(dims, index, strict=True))
        words = {dim: f"{dim}={_word(result[dim].item(at))}" for dim, at in places.items() if result.sizes[dim] > 1}
        yield result.isel(places), words


def check_axis(along: str, coords: Any) -> None:
    """Refuse a name that is no numeric coordinate with an axis."""
    numeric = [name for name, values in coords.items() if values.ndim and values.dtype.kind in "fiu" and name != "seed"]
    if along not in numeric:
        raise InputError(
            f"There is no numeric coordinate {along!r} to fit along. There are: {', '.join(numeric) or 'none'}."
        )


def _checked(result: xr.Dataset, quantity: str | None) -> xr.Dataset:
    if not isinstance(result, xr.Dataset):
        raise InputError("fit_rates takes a whole result of `run`. For one variable, use fit_rate.")
    if not isinstance(quantity, str | None):
        raise InputError("The quantity must be the name of one variable. Without it, every judged error is fitted.")
    if "seed" not in result.dims:
        raise InputError("A verdict needs the result's seeds, and they were averaged or picked. Pass it with them.")
    if "log_powers" not in result.attrs:
        raise InputError(
            "The result has lost its attributes, which say what is claimed. Put them back with "
            "`.assign_attrs(original.attrs)`, or pass one variable to fit_rate."
        )
    judged, result = json.loads(result.attrs["log_powers"]), _with_second_halves(result)
    for name in [quantity] if quantity else judged:
        if name not in result:
            raise InputError(f"The result has no variable {name!r}. It judges {', '.join(judged)}.")
        if len(set(result["seed"].values)) < result.sizes["seed"]:
            runs = np.nan_to_num(result[name].transpose("seed", ...).values.reshape(result.sizes["seed"], -1))
            if len(np.unique(np.column_stack([result["seed"], runs]), axis=0)) < len(runs):
                raise InputError("The result holds the same run twice. Give each part that you join its own --seed.")
    return upgrade(result)


def _word(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _claimed(cell: xr.Dataset, name: str) -> float | None:
    """Results that were joined along the seeds or horizons repeat their claim there, and must agree on it."""
    first, *others = np.unique(cell.get(f"claimed_{name}", np.nan))
    return None if others or np.isnan(first) else float(first)


def _foreseen(cell: xr.Dataset, name: str, axis: str) -> xr.DataArray | None:
    """Return the prediction along the horizon, as far as it was followed."""
    if axis != "horizon" or (near := cell.get(f"predicted_{name}")) is None or near.dims != ("horizon",):
        return None
    far = cell.get(f"predicted_{name}_ahead")
    if far is None or far.dims != ("ahead",):
        return near
    return xr.DataArray(np.append(near, far), {"horizon": np.append(near["horizon"], far["ahead"])}, "horizon")


def _with_prediction(rate: Rate, cell: xr.Dataset) -> Rate:
    if (name := f"predicted_{rate.quantity}") not in cell:
        return rate
    x = cell[rate.along].values.astype(float)
    order = [i for i in np.argsort(x) if x[i] in rate.x]
    total, noise = (
        cell[one].transpose(*cell[rate.along].dims, ...).values.reshape(len(x), -1)[order, 0]
        for one in (name, f"{name}_noise")
    )
    return (
        replace(rate, predicted=(tuple((total - noise).tolist()), tuple(noise.tolist())))
        if np.isfinite(total).any()
        else rate
    )


def _seeds_with(flag: xr.DataArray) -> int:
    return int((flag == 1).any([dim for dim in flag.dims if dim != "seed"]).sum())


def _with_caveats(rate: Rate, cell: xr.Dataset, caveats: list) -> Rate:
    seeds = cell.sizes["seed"]
    if (count := _seeds_with(cell["diverged"])) and rate.quantile is None:
        return rate.undecided(f"{count} of {seeds} seeds diverged")
    if "policy_failed" in cell and (count := _seeds_with(cell["policy_failed"])):
        return rate.undecided(f"in {count} of {seeds} seeds the rule's policy returned no probabilities")
    if (share := float(cell["projected_share"].mean("seed").max())) > HELD_UP:
        return rate.undecided(f"held up by the projection, which acts on up to {share:.0%} of the updates")
    averaged = f"{rate.quantity.removeprefix(LATE)}_curve" in cell
    if averaged and "weight" in cell and "horizon" in cell.coords and rate.claimed is not None:
        records = (cell["weight"] > 0).sum("record")
        if (records < np.minimum(cell["horizon"], MIN_RECORDS)).any():
            return rate.undecided(
                f"a time average from {int(records.max())} records is too coarse: use at least {MIN_RECORDS}"
            )
    # A curve that is still flat is on its floor, however it bends.
    leaving = any(why in rate.reason for why in ("still steepening", "forgotten")) and rate.late < -TOLERANCE
    slow = rate.verdict in ("slower", "inconclusive") and not leaving
    for variable, errors, reason in caveats:
        if slow and _error_of(cell, rate.quantity) in errors and variable in cell and (cell[variable] == 1).any():
            return rate.undecided(reason)
    if rate.claimed == 0 and rate.along == "horizon" and rate.verdict in ("tight", "faster"):
        return replace(rate, reason="the bound promises no decay")
    return rate
