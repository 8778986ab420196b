"""The core's step as an engine, which runs any rule."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from ac_gq_jax.core import step
from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.engine import Engine, Snapshot
from ac_gq_jax.core.rule import Numbers, Params
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.jax_tools.pytrees import STATIC
from ac_gq_jax.jax_tools.runtime import BATCHED_WORK
from ac_gq_jax.sweep.lanes import MIN_RUNS, run_steps

LONG = 1024  # entries. Up to here, the calls to solve or to dispatch cost more than the arithmetic


class Carry(NamedTuple):
    """The fields of a `State` that a step changes, and its key. The driver counts the ticks once for all its runs."""

    params: Params
    position: Any
    projected: Array
    key: Array
    optimizers: dict[str, Any]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CoreEngine(Engine):
    """Any rule, with its sampler.

    Attributes:
        entries: the size of the largest stepped array.
        finite: whether the tables of the rule and its sampler hold no infinity and no NaN.
        runs_last: whether many runs go through `lanes.py`, in place of `vmap`.
    """

    bound: BoundRule
    sampler: Sampler
    entries: int = field(metadata=STATIC)
    finite: bool = field(metadata=STATIC)
    runs_last: bool = field(default=False, metadata=STATIC)

    def start(self, numbers: Numbers, key: Array) -> Carry:
        return carried(step.init(self.bound, self.sampler, numbers, key))

    def noise(self, step_key: Array, block: Array) -> Any:
        return self.sampler.noise(step_key, block)

    def step(self, numbers: Numbers, state: Carry, noise: Any, tick: Array) -> Carry:
        whole = step.State(**state._asdict(), tick=tick, numbers=numbers)
        return carried(step.take_step(self.bound, self.sampler, whole, noise))

    def steps(self, numbers: Numbers, state: Carry, noise: Any, first: Array, end: Array) -> Carry:
        return (_steps if self.runs_last else Engine.steps)(self, numbers, state, noise, first, end)

    def snapshot(self, numbers: Numbers, state: Carry) -> Snapshot:
        view = self.bound.view(self.bound.task(numbers), state.params)
        return Snapshot(view, state.projected, self.sampler.faulty(state.position))

    def has_long_arrays(self) -> bool:
        return self.entries > LONG

    def cpu_batches(self) -> dict[int, float]:
        if self.sampler.solves():  # see BATCHED_WORK
            small = self.entries <= 4 * LONG and 16 * self.bound.shared.mdp.states**3 <= BATCHED_WORK
            return {1: 1.0} | ({16: 0.4} if small else {})
        return {8: 1.0, 4: 1.25, 1: 1.75} | ({MIN_RUNS: 0.76, 32: 0.74, 40: 0.75} if self.runs_last else {20: 1.0})

    def nanoseconds(self) -> float:
        return 30.0 + 7 * max(self.entries, self.sampler.draws())


def carried(state: step.State) -> Carry:
    return Carry(state.params, state.position, state.projected, state.key, state.optimizers)


_steps = jax.custom_batching.custom_vmap(Engine.steps)


@_steps.def_vmap
def _batch_steps(runs: int, mapped: list, engine: CoreEngine, *arguments: Any) -> tuple[Carry, Any]:
    """Return the runs' states, and that they are mapped. The driver maps the numbers, the states and the noise."""
    if runs >= MIN_RUNS:
        return run_steps(CoreEngine.step, engine, *arguments), mapped[2]
    return jax.vmap(Engine.steps, (None, 0, 0, 0, None, None))(engine, *arguments), mapped[2]
