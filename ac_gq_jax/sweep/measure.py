"""Exact errors of many snapshots, in float64 on the host, in batches of one fixed shape."""

from functools import partial
from itertools import compress
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.jax_tools.jaxprs import largest_array, reads, solve_work, trace
from ac_gq_jax.jax_tools.pytrees import by_shapes, cast
from ac_gq_jax.jax_tools.runtime import BATCHED_WORK, cpu_options
from ac_gq_jax.sweep.devices import host
from ac_gq_jax.sweep.late_residuals import components


def measure(referee: BoundRule, lanes: Numbers, views: Any, *, final: bool = False) -> dict[str, NDArray]:
    """Of views by run and record, return `error.`, `residual.` and `measure.NAME`, or `outcome.NAME` if `final`."""
    runs, records = jax.tree.leaves(views)[0].shape[:2]
    by_item = (
        jax.tree.map(lambda leaf: np.repeat(leaf, records), _visible(referee, lanes)),
        jax.tree.map(lambda leaf: leaf.reshape(runs * records, *leaf.shape[2:]), views),
    )
    by_item = cast(by_item, np.float64)
    cost = _survey(referee, *jax.tree.map(lambda leaf: leaf[0], by_item))[1][final]
    batch, results = int(np.clip(BATCHED_WORK // cost, 1, 16 if final else 512)), []
    with jax.default_device(host()):
        for first in range(0, runs * records, batch):
            items = np.minimum(first + np.arange(batch), runs * records - 1)
            chosen = jax.tree.map(partial(np.take, indices=items, axis=0), by_item)
            results.append(jax.device_get(_measure(referee, *chosen, final)))
    joined = jax.tree.map(lambda *parts: np.concatenate(parts)[: runs * records], *results)
    return {
        f"{kind}.{name}": values.reshape(runs, records, *values.shape[1:])
        for kind, group in joined.items()
        for name, values in group.items()
    }


def measure_groups(referee: BoundRule, lanes: Numbers, views: Any, group: int) -> dict[str, NDArray]:
    """Like `measure`, for runs in groups of one cell. A group that agrees in all that is read is solved once."""
    if group > 1:
        one = jax.tree.map(lambda leaf: leaf[0], (_visible(referee, lanes), jax.tree.map(lambda leaf: leaf[0], views)))
        read = compress(jax.tree.leaves(views), _leaves_read(referee, *cast(one, np.float64)))
        if all(np.array_equal(leaf, np.repeat(leaf[::group], group, 0), equal_nan=True) for leaf in read):
            measured = measure(referee, *jax.tree.map(lambda leaf: leaf[::group], (lanes, views)))
            return {name: np.repeat(values, group, 0) for name, values in measured.items()}
    return measure(referee, lanes, views)


@by_shapes
def _leaves_read(referee: BoundRule, numbers: Numbers, view: Any) -> list[bool]:
    traced = trace(_record, referee, numbers, view)
    return [reads(traced, traced.results, leaf) for leaf in jax.tree.leaves(traced.arguments[2])]


def measured_shapes(referee: BoundRule, lanes: Numbers, view: Any) -> dict[str, dict[str, Any]]:
    """Return the shapes of one view's errors, residuals, measures and outcome, by kind and name."""
    numbers = jax.tree.map(lambda leaf: leaf[0], _visible(referee, lanes))
    return _survey(
        referee, *cast((numbers, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), view)), np.float64)
    )[0]


def _visible(referee: BoundRule, lanes: Numbers) -> Numbers:
    """Without the step sizes and the radius, more jobs share a program."""
    return {name: lanes[name] for name in (*referee.program.own_numbers, "horizon")}


@by_shapes
def _survey(referee: BoundRule, numbers: Numbers, view: Any) -> tuple[dict[str, dict[str, Any]], list[int]]:
    traces = [jax.make_jaxpr(one, return_shape=True)(referee, numbers, view) for one in (_record, _outcome)]
    return traces[0][1] | traces[1][1], [max(solve_work(one.jaxpr), largest_array(one.jaxpr)) for one, _ in traces]


# Under `jit`, the survey and the batches share one trace.
_outcome = jax.jit(BoundRule.outcome)


@jax.jit
def _record(referee: BoundRule, numbers: Numbers, view: Any) -> dict[str, dict[str, jax.Array]]:
    record = referee.record(numbers, view)
    return record | {"residual": {name: components(one) for name, one in record["residual"].items()}}


@partial(jax.jit, static_argnums=3, compiler_options=cpu_options())
def _measure(referee: BoundRule, lanes: Numbers, views: Any, final: bool) -> dict[str, dict[str, jax.Array]]:
    return jax.vmap(_outcome if final else _record, (None, 0, 0))(referee, lanes, views)
