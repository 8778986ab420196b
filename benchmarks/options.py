"""What each of our XLA options gains, and whether it changes a result.

    python benchmarks/options.py [--rules N] [--only OPTION ...]

Each option is left out in turn, in a process of its own. The results are those of random rules full of loops and
updates in place, which is where a compiler's reuse of buffers goes wrong. They are compared with XLA's defaults.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import ac_gq_jax
from ac_gq_jax.jax_tools import runtime

SMALL_LOOPS, EVERY, NOTHING = "xla_cpu_small_while_loop_byte_threshold", "every option", "nothing"
TIMED = {"gq": ({"seeds": 40}, 300_000), "ac": ({"seeds": 2, "widths": 64}, 300_000)}
# Each mixes two vectors, given an index into them.
Piece = Callable[[Array, Array, Array], Array]
LOOPS: list[Piece] = [
    lambda x, y, i: x * jax.lax.map(lambda row: row @ y, jnp.cos(i + jnp.outer(jnp.arange(5), x))).max() / len(x),
    lambda x, y, i: jax.lax.map(lambda entry: (entry * y).mean(), x),
    lambda x, y, i: jax.lax.fori_loop(0, 3, lambda k, z: z.at[k].set(x[2 - k] + z[i] * y[k]), x),
    lambda x, y, i: jax.lax.scan(lambda last, entry: (entry * y[i], last + entry), x[i], x)[1],
    lambda x, y, i: jax.lax.while_loop(lambda c: c[0] <= i % 3, lambda c: (c[0] + 1, c[2], c[1] - x), (0, x, y))[1],
    lambda x, y, i: jax.lax.cond(i % 2, lambda: x.at[i].add(y[0]), lambda: y[::-1]),
]
STRAIGHT: list[Piece] = [
    lambda x, y, i: x * (x @ y) / len(x),
    lambda x, y, i: x * y,
    lambda x, y, i: x.at[i].set(y[i]) - jnp.roll(x, 1),
    lambda x, y, i: jnp.cumsum(x * y) / len(x) + jnp.outer(x, y).mean(0),
]


def random_rule(seed: int) -> ac_gq_jax.Rule:
    random, names = np.random.default_rng(seed), ("a", "b", "m")
    size, (looping, read, third) = int(random.choice([5, 40, 300])), random.permutation(names)
    # One entry's loop reads another, which may be overwritten in place meanwhile.
    recipe = {
        looping: (LOOPS[seed // 3 % len(LOOPS)], third, read),
        read: (STRAIGHT[random.integers(len(STRAIGHT))], read, random.choice(names)),
        third: ((LOOPS + STRAIGHT)[random.integers(len(LOOPS + STRAIGHT))], *random.choice(names, 2)),
    }

    def update(task: ac_gq_jax.Task, params: dict, sample: ac_gq_jax.Sample) -> dict:
        mixed = {name: piece(params[x], params[y], sample.action) for name, (piece, x, y) in recipe.items()}
        return {name: jnp.tanh(sample.reward + 0.2 * one) - params[name] / 4 for name, one in mixed.items()}

    return ac_gq_jax.Rule(
        start=lambda task, key: dict(zip(names, jax.random.uniform(key, (3, size)), strict=True)),
        update=update,
        residuals=lambda task, params: {f"size_{name}": entry for name, entry in params.items()},
        memory=("m",),
    )


def seconds(name: str, **settings: Any) -> float:
    began = time.process_time()
    ac_gq_jax.run(name, records=16, **settings)
    return time.process_time() - began


def measure(left_out: str, rules: int) -> tuple[np.ndarray, list[float]]:
    """Return the random rules' last errors, then the seconds of each timed rule's first call and long run."""
    ours = runtime.cpu_options
    runtime.cpu_options = lambda **kind: {k: v for k, v in ours(**kind).items() if left_out not in (k, EVERY)}
    if left_out in (SMALL_LOOPS, EVERY):
        runtime.SMALL_LOOPS = ""
    ac_gq_jax.use_machine()
    # A sweep would leave a miscompiled program for the plain core, and so hide the fault that is looked for here.
    mock.patch("ac_gq_jax.sweep.driver.agrees_with_core", return_value=True).start()
    times = []
    for name, (settings, horizon) in TIMED.items():
        times += [seconds(name, horizons=100, **settings)]
        times += [min(seconds(name, horizons=horizon, **settings) for _ in range(2))]
    results = [ac_gq_jax.run(random_rule(seed), horizons=50, seeds=(1, 8, 24)[seed % 3]) for seed in range(rules)]
    return np.array([[one[f"size_{name}_curve"].sum() for name in "abm"] for one in results]), times


def in_a_process(left_out: str, rules: int) -> tuple[np.ndarray, list[float]]:
    variables = {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, __file__, "--rules", str(rules), "--measure", left_out]
    return pickle.loads(subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", type=int, default=6)
    parser.add_argument("--only", nargs="*", default=[SMALL_LOOPS, *runtime.cpu_options()])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        pickle.dump(measure(given.measure, given.rules), sys.stdout.buffer)
        return
    found = {left_out: in_a_process(left_out, given.rules) for left_out in (NOTHING, EVERY, *given.only)}
    print("Left out; the time against ours of gq's first call and long run, then ac's; the largest relative difference")
    for left_out, (errors, times) in found.items():
        ratios = " ".join(f"{ratio:5.2f}" for ratio in np.divide(times, found[NOTHING][1]))
        print(f"{left_out:42} {ratios} {np.abs(errors / found[EVERY][0] - 1).max():8.1e}")


if __name__ == "__main__":
    main()
