"""The compiled programs: start a batch of runs, and advance it between two ticks."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.core.engine import Engine
from ac_gq_jax.core.rule import Numbers
from ac_gq_jax.core.sampling import BLOCK, at_tick
from ac_gq_jax.core.step import SAMPLE_STREAM, run_key
from ac_gq_jax.jax_tools.pytrees import when
from ac_gq_jax.jax_tools.runtime import cpu_options, default_options
from ac_gq_jax.jax_tools.streams import fold_in

STOPS = 64  # snapshots that one call can return


def padded_stops(stops: NDArray) -> NDArray:
    """Return some ticks as `advance` takes them, in an array of one size."""
    return np.pad(stops, (0, STOPS - len(stops)), mode="edge")


class Engines(NamedTuple):
    """Engines of one shape, as for several MDPs, with their arrays stacked. The third word of a name picks one."""

    stacked: Engine


def _engine_of(tables: Engine | Engines, name: Array) -> Engine:
    return jax.tree.map(lambda leaf: leaf[name[2]], tables.stacked) if isinstance(tables, Engines) else tables


def start(tables: Engine | Engines, numbers: Numbers, name: Array) -> Any:
    """Return the first state of the run named (--seed, index)."""
    return _engine_of(tables, name).start(numbers, run_key(name[0], name[1]))


def advance(
    any_lane: Callable,
    tables: Engine | Engines,
    numbers: Numbers,
    name: Array,
    state: Any,
    tick: Array,
    stops: Array,
    count: Array,
) -> tuple[Any, Any]:
    """Run from `tick` through the first `count` of `stops`. Return the last state, and a snapshot at each stop.

    Blocks of random numbers align to absolute ticks, so where a run is cut changes no bit of it.
    """
    engine, key = _engine_of(tables, name), fold_in(run_key(name[0], name[1]), SAMPLE_STREAM)

    def to_stop(index: Array, carry: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        def through_block(current: tuple[Array, Any]) -> tuple[Array, Any]:
            tick, state = current
            block = tick // BLOCK
            noise, end = engine.noise(key, block), jnp.minimum((block + 1) * BLOCK, stops[index])
            state = _run_ticks(engine, numbers, noise, tick, end, state, any_lane)
            return end, when(end % BLOCK == 0, engine.refresh, state)

        tick, state = jax.lax.while_loop(lambda current: current[0] < stops[index], through_block, carry[:2])
        taken = engine.snapshot(numbers, state)
        return tick, state, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[2], taken)

    shapes = jax.eval_shape(engine.snapshot, numbers, state)
    empty = jax.tree.map(lambda leaf: jnp.zeros((STOPS, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, count, to_stop, (tick, state, empty))[1:]


def _run_ticks(
    engine: Engine, numbers: Numbers, noise: Any, tick: Array, end: Array, state: Any, any_lane: Callable
) -> Any:
    """Step from `tick` to `end`, leaving the inner loop whenever some run of the batch must settle."""
    if engine.is_due(state) is None:
        return engine.steps(numbers, state, noise, tick, end)

    def step(current: tuple[Array, Any]) -> tuple[Array, Any]:
        tick, state = current
        return tick + 1, engine.step(numbers, state, at_tick(noise, tick), tick)

    def can_step(current: tuple[Array, Any]) -> Array:
        due = engine.is_due(current[1])
        return (current[0] < end) & ~any_lane(due)

    def stretch(current: tuple[Array, Any]) -> tuple[Array, Any]:
        tick, state = jax.lax.while_loop(can_step, step, current)
        return tick, when(engine.is_due(state), partial(engine.settle, numbers), state)

    return jax.lax.while_loop(lambda current: current[0] < end, stretch, (tick, state))[1]


@cache
def programs(mesh: Mesh, long_arrays: bool = False, *, tuned: bool = True) -> tuple[Any, Any]:
    """Return `start` and `advance`, mapped over runs and sharded over the devices. If `tuned`, with our options."""
    first = _spread(lambda _, *arguments: start(*arguments), mesh, (None, 0, 0))
    later = _spread(advance, mesh, (None, 0, 0, 0, None, None, None))
    options = [cpu_options(brief=True), cpu_options(long_arrays=long_arrays)] if tuned else [default_options()] * 2
    if mesh.devices.flat[0].platform != "cpu":
        return jax.jit(first), jax.jit(later)
    return jax.jit(first, compiler_options=options[0]), jax.jit(later, compiler_options=options[1])


def _spread(function: Callable, mesh: Mesh, axes: tuple[int | None, ...]) -> Any:
    """`function` takes a way to ask whether a flag is set in any lane, then arguments that `axes` says are by run."""

    def on_device(*arguments: Any) -> Any:
        if len(arguments[2]) > 1:
            return jax.vmap(partial(function, _in_any_lane), axes, axis_name="lanes")(*arguments)
        # Even over one lane, vmap would turn slices into gathers and scatters.
        alone = (
            tree if axis is None else jax.tree.map(lambda leaf: leaf[0], tree)
            for tree, axis in zip(arguments, axes, strict=True)
        )
        return jax.tree.map(lambda leaf: leaf[None], function(jnp.any, *alone))

    runs = PartitionSpec(*mesh.axis_names)
    specs = tuple(PartitionSpec() if axis is None else runs for axis in axes)
    return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=runs, check_vma=False)


def _in_any_lane(flag: Array) -> Array:
    return jax.lax.psum(flag.astype(jnp.int32), "lanes") > 0
