"""Time what a user writes against what is built in, on one core: a loop of `sim.step`, and a flax critic.

It also times 40 seeds against 1 under `sampling="mean"`. The method is that of `bench.py`.
"""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import bench
import jax
import numpy as np

import ac_gq_jax
from ac_gq_jax.user_code import load_file

Timed = Callable[[int], Any]  # takes a horizon


def step_costs(horizon: int, *contenders: Timed) -> Any:
    """Return the seconds that a step of each takes, for all its seeds."""
    lengths = (horizon // 5, horizon)
    times = [[[bench.seconds(one, n) for n in lengths] for one in contenders] for _ in range(bench.REPEATS + 1)]
    short, long = np.min(times[1:], 0).T
    return (long - short) / (horizon - horizon // 5)


def sweep(rule: str, seeds: int, settings: dict[str, Any]) -> Timed:
    return lambda steps: ac_gq_jax.run(rule, horizons=steps, seeds=seeds, **settings)


def own_loop(rule: str, seeds: int, settings: dict[str, Any]) -> Timed:
    """It has the precision of `run`, and none of our XLA options."""
    sim = ac_gq_jax.bind(rule, **settings)

    @partial(jax.jit, static_argnums=0)
    @partial(jax.vmap, in_axes=(None, 0))
    def errors(steps: int, key: jax.Array) -> Any:
        return sim.errors(jax.lax.scan(lambda state, _: (sim.step(state), None), sim.init(key), length=steps)[0])

    def timed(steps: int) -> Any:
        with jax.enable_x64(rule == "gq"):
            return errors(steps, sim.keys(seeds))

    return timed


def show(name: str, seeds: int, costs: Any) -> None:
    ours, theirs = 1e9 * costs / seeds
    print(f"{name:34} {ours:10,.0f} {theirs:10,.0f} {theirs / ours:7.2f}", flush=True)


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", True)  # each run with a flax critic would compile again
    ac_gq_jax.use_machine()
    logging.getLogger("ac_gq_jax").setLevel(logging.ERROR)
    gq, ac = bench.GQ | {"mdp": bench.problem(10, 5)[0]}, bench.AC | {"mdp": bench.problem(10, 8)[0], "widths": 64}
    deep = load_file(Path(__file__).parents[1] / "examples/critics.py").Deep
    print(f"{'ns a step':34} {'built in':>10} {'yours':>10} {'ratio':>7}")
    for rule, seeds, horizon, settings in [
        ("gq", 40, 400_000, gq),
        *(("ac", n, 50_000, ac | {"depth": 1}) for n in (16, 40)),
    ]:
        costs = step_costs(horizon, sweep(rule, seeds, settings), own_loop(rule, seeds, settings))
        show(f"a loop of {rule}, {seeds} seeds", seeds, costs)
    for depth in (1, 2):
        both = (sweep("ac", 40, ac | one) for one in ({"depth": depth}, {"critic": partial(deep, depth=depth)}))
        show(f"a flax critic, {depth}×64", 40, step_costs(400_000 // depth**2, *both))
    both = (sweep("gq", seeds, gq | {"sampling": "mean"}) for seeds in (1, 40))
    show("mean gq: 1 seed, and all of 40", 1, step_costs(2_000_000, *both))


if __name__ == "__main__":
    main()
