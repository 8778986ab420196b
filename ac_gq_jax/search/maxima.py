"""`maximise`: the worst case of any quantity, and how it grows. `docs/falsify.md` is the guide."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from flint import arb
from numpy.typing import NDArray

from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.search.arithmetic.scalars import YES, is_unknown, nearest_float
from ac_gq_jax.search.climber import Effort, Search
from ac_gq_jax.search.counterexamples import checked_sizes, require_instances, whole
from ac_gq_jax.search.inequality import Inequality, Sizes, Unknowns, name_of
from ac_gq_jax.search.prover import Prover
from ac_gq_jax.search.ranges import one_of
from ac_gq_jax.search.trial import Trial

EFFORT = Effort(climbers=128, brood=8, draws=32, rounds=6, steps=150, seconds=15)
EXCESS = 1  # the trial's goal that is the value, less what rounding may have added
TRIES, MOST_VALUES = 4, 32
LOWER_BOUND = "Each value was attained, so it is a lower bound on the worst case. The true exponent may differ."
AXES = {"transition": ("state", "action", "next_state"), "features": ("state", "action", "feature")}


class Peak(NamedTuple):
    """The largest value found at one size. It is `proved` if exact or interval arithmetic gave it."""

    value: float
    proved: bool
    cut_short: bool
    witness: dict[str, NDArray]


def maximise(
    f: Callable,
    *,
    states: Any = 3,
    actions: Any = 2,
    features: Any = 2,
    gamma: Any = 0.9,
    seed: int = 0,
    **keywords: Any,
) -> xr.Dataset:
    """Search small MDPs for the largest `f(x, **keywords)`, which gives a lower bound on its worst case.

    `x` is as in `falsify`. `f` returns one number, and may add whether its hypotheses hold. One size, `gamma` or one
    keyword may be a list. The result has `value` and the witnesses along it, and `attrs["exponent"]` is the fitted
    power of it, or of 1/(1 − γ).

    >>> maximise(lambda x: x.reward.sum(), states=1)["value"].item()
    2.0
    """
    given = {"states": states, "actions": actions, "features": features, "gamma": gamma} | keywords
    _check_call(f, keywords)
    along, values = _listed(given)
    cases = [given | {along: value} for value in values] if along else [given]
    sizes = [checked_sizes(*(case[name] for name in Sizes._fields)) for case in cases]
    seed = whole("seed", seed, 0)
    with on_host():
        bounds = [_against_zero(f, {name: case[name] for name in keywords}) for case in cases]
        peaks = [_climb(bound, size, seed) for bound, size in zip(bounds, sizes, strict=True)]
    rows = [_dataset(peak, along) for peak in peaks]
    attrs: dict[str, Any] = {"name": name_of(f), "note": LOWER_BOUND, "seed": seed}
    if not along:
        return rows[0].assign_attrs(attrs)
    result = xr.concat(rows, along, data_vars="all", join="outer").assign_coords({along: values})
    scale = 1 / (1 - np.array(values)) if along == "gamma" else np.array(values, float)
    found = result["value"].values
    exponents = {"exponent": _power(scale, found), "last_exponent": _power(scale[-2:], found[-2:])}
    return result.assign_attrs(attrs | exponents | {"exponent_of": "1/(1 − γ)" if along == "gamma" else along})


def _check_call(f: Callable, keywords: dict[str, Any]) -> None:
    if taken := keywords.keys() & {*Peak._fields, "state", "action", "next_state", "feature"}:
        raise InputError(f"The result has its own {min(taken)!r}, so give that keyword another name.")
    try:
        inspect.signature(f).bind(None, **keywords)
    except TypeError as error:
        raise InputError(f"maximise needs a function of x, and gives it any other keywords: {error}.") from None


def _listed(given: dict[str, Any]) -> tuple[str | None, list]:
    """Return the one setting that is a list, and its values in ascending order. A pair for γ is a range."""
    lists = {name: list(one) for name, one in given.items() if isinstance(one, list | range | np.ndarray | tuple)}
    lists = {name: one for name, one in lists.items() if _is_list(name, given[name])}
    if len(lists) > 1:
        raise InputError(f"Only one setting may be a list, and {' and '.join(lists)} are.")
    for name, values in lists.items():
        if not 1 <= len(set(values)) == len(values) <= MOST_VALUES:
            raise InputError(f"{name} must list from 1 to {MOST_VALUES} different numbers, but is {given[name]!r}.")
        return name, sorted(np.array(values).tolist())
    return None, []


def _is_list(name: str, values: Any) -> bool:
    if isinstance(values, tuple) and (name not in Sizes._fields or (name == "gamma" and len(values) == 2)):
        return False
    return all(isinstance(one, Real) for one in values)


def _against_zero(f: Callable, keywords: dict[str, Any]) -> Inequality:
    @wraps(f)
    def bound(x: Unknowns) -> tuple:
        returned = f(x, **keywords)
        value, when = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, True)
        if value is None or isinstance(value, tuple) or np.shape(value) or np.result_type(when).kind != "b":
            raise InputError("it must return one number, or one number and whether its hypotheses hold")
        return value, 0.0, when

    return bound


def _climb(bound: Inequality, sizes: Sizes, seed: int) -> Peak:
    trial = Trial(bound, sizes, EFFORT, seed)
    search = Search(trial.heights, trial.size, trial.effort, seed).run(lambda _: np.array([EXCESS]))
    require_instances(trial)
    found = search.found.best(EXCESS, len(search.found.at))
    places = np.unique(np.geomspace(1, len(found.at), 2 * TRIES).astype(int)) - 1
    listed, prover = trial.values(found.at[places]), Prover(trial)
    candidates = [one_of(listed, row) for row in range(len(places))] + trial.suspects[-TRIES:]
    judged = [(values, prover(values).judgement) for values in candidates]
    exact = [(_at_least(one.left), values) for values, one in judged if one.applies == YES]
    exact = [pair for pair in exact if not math.isnan(pair[0])]
    unsettled = judged[0][1].obstacle is not None and found.heights[0, EXCESS] > -math.inf and not trial.sampled
    if unsettled and not any(value >= found.heights[0, EXCESS] for value, _ in exact):
        value, values, proved = float(trial.check(listed).left[0]), candidates[0], False
    elif exact:
        (value, values), proved = max(exact, key=lambda pair: pair[0]), not trial.sampled
    else:
        raise InputError(f"The largest values of {name_of(bound)} were all rounding's, as after a division by 0.")
    arrays, shown = trial.witness(values)
    witness = {name: arrays[name] for name in dict.fromkeys(["transition", "reward", "gamma", *trial.ranges])}
    return Peak(value, proved, search.cut_short, witness | {f"shown_{name}": one for name, one in shown.items()})


def _at_least(value: Any) -> float:
    """Return the lower end of an interval, or NaN if nothing is known."""
    return nearest_float(value.lower() if isinstance(value, arb) else value) if not is_unknown(value) else math.nan


def _dataset(peak: Peak, along: str | None) -> xr.Dataset:
    """The axes have coordinates, so that witnesses of several sizes are padded with NaN."""
    pairs, arrays = peak.witness["reward"].shape, {}
    for name, array in peak.witness.items():
        dims: Any = AXES.get(name) or [f"{name}_{axis}" for axis in range(array.ndim)]
        if name not in AXES and array.shape == pairs:
            dims = ("state", "action")
        title = f"witness_{name}" if name in (along, *Peak._fields) else name
        arrays[title] = xr.DataArray(array, dict(zip(dims, map(np.arange, array.shape), strict=True)), dims)
    return xr.Dataset({"value": peak.value, "proved": peak.proved, "cut_short": peak.cut_short, **arrays})


def _power(scale: NDArray, values: NDArray) -> float:
    """Return the least-squares slope on log-log axes, or NaN if there is none."""
    if len(scale) < 2 or not ((scale > 0) & (values > 0) & np.isfinite(values)).all():
        return math.nan
    return float(np.polyfit(np.log(scale), np.log(values), 1)[0])


def describe(result: xr.Dataset) -> str:
    """Return the result of `maximise` as text."""
    table = result[["value", "proved", "cut_short"]]
    rows = table.to_dataframe().reset_index() if table.dims else table.expand_dims("case").to_dataframe()
    lines = [f"The largest {result.attrs['name']} found:", rows.to_string(index=False), ""]
    if math.isfinite(result.attrs.get("exponent", math.nan)):
        exponent, last, of = (result.attrs[name] for name in ("exponent", "last_exponent", "exponent_of"))
        lines.append(f"It goes as {of} to the power {exponent:.3g}, and {last:.3g} between the last two values.")
    return "\n".join([*lines, result.attrs["note"]])
