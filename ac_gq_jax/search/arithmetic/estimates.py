"""A mean that is sampled. In a proof it is a confidence interval, from seeds that the search has never seen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flint import arb
from jax.core import ShapedArray, eval_jaxpr
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import batching
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.mdp.precision import without_rounding
from ac_gq_jax.search.arithmetic import scalars
from ac_gq_jax.search.arithmetic.arrays import each, is_real
from ac_gq_jax.search.program import quick_jit
from ac_gq_jax.search.traced_sampler import Tilts

FRESH_SEEDS, STANDARD_ERRORS = 4096, 6
ROUNDING = 1e-9  # relative, of what a run in floats is given

ESTIMATE = Primitive("estimate")
ESTIMATE.def_abstract_eval(lambda *_, jaxpr: ShapedArray((), np.float64))


def estimate(run: Callable[[Array, Tilts | None], tuple[Array, Array]], seeds: int, draws: int) -> Array:
    """Return the mean of a run, which gives its value and its weight, and makes about so many `draws`.

    In floats its keys are always the same, so a search can climb it. A search is then drawn to outcomes that are too
    rare for those keys, so in a proof half of the runs are tilted towards them.
    """
    if not without_rounding.value:
        return jax.vmap(run, (0, None))(jax.random.split(jax.random.key(0), seeds), None)[0].mean()
    tilts = np.array([0, 0, 0, 0, *np.geomspace(1 / (draws + 1), 1, 4)])

    def fresh_runs(key: Array) -> tuple[Array, Array]:
        every = Tilts(jnp.asarray(tilts), jnp.asarray(np.resize(tilts, FRESH_SEEDS)))
        return jax.vmap(run, (0, Tilts(None, 0)))(jax.random.split(key, FRESH_SEEDS), every)  # type: ignore[arg-type]

    with without_rounding(False):
        closed = jax.make_jaxpr(fresh_runs)(jax.random.key(0))
    return ESTIMATE.bind(*closed.consts, jaxpr=closed.jaxpr)


def _each_lane(operands: tuple, axes: tuple, *, jaxpr: Jaxpr) -> tuple[Array, int]:
    mapped = {i: jnp.moveaxis(operands[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}

    def one_lane(lane: dict[int, Array]) -> Array:
        return ESTIMATE.bind(*(lane.get(i, one) for i, one in enumerate(operands)), jaxpr=jaxpr)

    return jax.lax.map(one_lane, mapped), 0


batching.primitive_batchers[ESTIMATE] = _each_lane


class Estimator:
    """Runs one estimate, on new seeds at each call."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self._runs, self._calls = quick_jit(partial(eval_jaxpr, jaxpr)), 0

    def __call__(self, operands: list[Any]) -> NDArray:
        self._calls += 1
        given = [each(_as_float, one).astype(float) if is_real(one) else one for one in operands]
        values, weights = jax.device_get(self._runs(given, jax.random.key(self._calls)))
        with np.errstate(all="ignore"):
            # The weights have the mean 1, so this keeps the mean, and their own spread adds little to the doubt.
            centre = np.average(values, weights=weights)
            values = centre + weights * (values - centre)
            share = STANDARD_ERRORS / np.sqrt(len(values))
            doubt = share * values.std() + share**2 * np.abs(values).max()  # the second is for runs too rare to be seen
        return np.array(arb(values.mean(), doubt) if 0 < doubt < np.inf else arb.nan(), object)


def _as_float(number: scalars.Real) -> float:
    if isinstance(number, arb) and not number.rad() < ROUNDING * (1 + abs(number.mid())):
        raise scalars.Undecided("it samples a run whose settings are themselves not known well enough")
    return scalars.nearest_float(number)
