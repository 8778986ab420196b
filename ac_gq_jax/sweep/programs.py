"""The compiled programs: start a batch of runs, and advance it between two ticks."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from ac_gq_jax.algorithm import BLOCK, Algorithm, Knobs, when
from ac_gq_jax.runtime import tested_jaxlib

STOPS = 64  # snapshots that one call can return
START_STREAM, STEP_STREAM = 0, 1


def run_key(name: Array, stream: int) -> Array:
    """Return the key of one stream of the run named (--seed, index). It does not depend on the run's batch."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(name[0], impl="threefry2x32"), name[1]), stream)


def start(algorithm: Algorithm, knobs: Knobs, name: Array) -> Any:
    """Return one run's first state."""
    return algorithm.start(knobs, run_key(name, START_STREAM))


def advance(
    algorithm: Algorithm, knobs: Knobs, name: Array, state: Any, tick: Array, stops: Array, count: Array
) -> tuple[Any, Any]:
    """Run from `tick` through the first `count` of `stops`. Return the last state, and a snapshot at each stop.

    Blocks of random numbers align to absolute ticks, so where a run is cut changes no bit of it.
    """
    key = run_key(name, STEP_STREAM)

    def to_stop(index: Array, carry: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        def through_block(current: tuple[Array, Any]) -> tuple[Array, Any]:
            tick, state = current
            block = tick // BLOCK
            noise, end = algorithm.draw(jax.random.fold_in(key, block)), jnp.minimum((block + 1) * BLOCK, stops[index])

            def step(tick: Array, state: Any) -> Any:
                return algorithm.step(knobs, state, noise[tick.astype(jnp.uint32) % BLOCK], tick)

            return end, when(end % BLOCK == 0, algorithm.refresh, jax.lax.fori_loop(tick, end, step, state))

        tick, state = jax.lax.while_loop(lambda current: current[0] < stops[index], through_block, carry[:2])
        taken = algorithm.snapshot(knobs, state)
        return tick, state, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[2], taken)

    shapes = jax.eval_shape(algorithm.snapshot, knobs, state)
    empty = jax.tree.map(lambda leaf: jnp.zeros((STOPS, *leaf.shape), leaf.dtype), shapes)
    return jax.lax.fori_loop(0, count, to_stop, (tick, state, empty))[1:]


@cache
def compiled(function: Callable, mesh: Mesh, per_run: int, shared: int) -> Any:
    """Return `function` mapped over runs and sharded over devices.

    Its arguments are the algorithm, then `per_run` that differ by run, then `shared` that do not.
    """
    axes = (None, *[0] * per_run, *[None] * shared)

    def on_device(algorithm: Algorithm, *arguments: Any) -> Any:
        if len(arguments[1]) > 1:
            return jax.vmap(function, axes)(algorithm, *arguments)
        # Even over one lane, vmap would turn slices into gathers and scatters.
        alone = jax.tree.map(lambda leaf: leaf[0], arguments[:per_run])
        return jax.tree.map(lambda leaf: leaf[None], function(algorithm, *alone, *arguments[per_run:]))

    runs = PartitionSpec(*mesh.axis_names)
    specs = tuple(PartitionSpec() if axis is None else runs for axis in axes)
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=runs, check_vma=False)
    # Library fusions cost more than they save on small operands, and keep a loop from being fused.
    on_cpu = mesh.devices.flat[0].platform == "cpu" and tested_jaxlib()
    return jax.jit(sharded, compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""} if on_cpu else None)
