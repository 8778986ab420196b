"""The door to the core: one cell, as pure functions that a caller may jit, vmap, scan and differentiate."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.core import step
from ac_gq_jax.core.bound_rule import BoundRule
from ac_gq_jax.core.cells import Cell, resolved, run_numbers
from ac_gq_jax.core.parsers import Function, count
from ac_gq_jax.core.preparing import prepare, prepare_reads, prepare_traced, prepare_traces
from ac_gq_jax.core.rule import Params
from ac_gq_jax.core.sampler_choice import make_sampler, own_sampler
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.core.settings import Setting, Values, Watched, parse_settings
from ac_gq_jax.core.step import State
from ac_gq_jax.errors import InputError
from ac_gq_jax.jax_tools.pytrees import fingerprint, in_precision
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.jax_tools.streams import as_key
from ac_gq_jax.mdp.precision import has_tracer


class Simulation:
    """A rule bound to one MDP and its settings. `bind` makes it. Its methods are pure, and are written for one run.

    They compute in the caller's JAX precision. Gradients are pathwise: they leave out how a rule's own policy changes
    its samples.

    Attributes:
        horizon: T, for which the step sizes are set.
        settings: the value of every setting.
    """

    def __init__(self, cell: Cell, taken: dict[str, Setting], *, single: bool, built_in: bool) -> None:
        """`taken` are the rule's settings, and `single` keeps a run in float32 where JAX allows float64."""
        self.horizon, self.settings = cell.settings["horizon"], dict(cell.settings)
        self._built_in = built_in
        if not built_in:  # its functions are traced later, when a global may have changed, so no other may share them
            cell = replace(cell, bound=replace(cell.bound, program=replace(cell.bound.program, token=object())))
        self._cell, self._taken, self._single = cell, taken, single
        self._sampler = make_sampler(cell.bound, cell.numbers, cell.settings["sampling"])
        self._period = _period(cell)
        self._free = {one.dimension or name: one for name, one in taken.items() if one.role == "run"}
        self._tables = cache(self._make_tables)
        self._prepare_reads = cache(partial(prepare_reads, cell.bound.rule, cell.task()))
        self._prepare_traces = cache(partial(prepare_traces, cell.bound.rule, cell.task()))

    def keys(self, n: int) -> Array:
        """Return the keys of the first n seeds of `run`."""
        n = parse_settings({"seeds": Setting(None, parse=count(0, 2**32))}, {"seeds": n})["seeds"]
        return jax.vmap(partial(step.run_key, np.uint32(self.settings["seed"])))(jnp.arange(n, dtype=jnp.uint32))

    def init(self, key: Array, **numbers: Any) -> State:
        """Return the first state, a pytree with `.params`.

        `numbers` replace bound settings, and may be traced: `alpha`, `beta`, `radius`, the rule's own, and a `width`
        up to the bound one. As in `run`, the step size is alpha·T^−power.
        """
        dtype = jnp.result_type(jnp.float32 if self._single else float)
        if (ticks := self._cell.bound.rule.clock.ticks(self._cell.bound.settings, float(self.horizon))) > _most(int):
            raise InputError(f"A run of {ticks:.3g} samples cannot be counted in 32 bits. Turn on jax_enable_x64.")
        settings = self._changed(numbers)
        own = {name: settings[name] for name in self._cell.bound.program.own_numbers}
        floats = {name: np.nan if one is None else one * 1.0 for name, one in run_numbers(settings, own).items()}
        for name, value in numbers.items():
            if has_tracer(value):  # it cannot be refused
                valid = (value >= self._free[name].low) & (value <= self._free[name].high)
                floats |= {step: floats[step] * jnp.where(valid, 1, jnp.nan) for step in ("alpha", "beta")}
        solved = in_precision(self._solved(own), dtype)
        rule, sampler = jax.tree.map(jnp.asarray, self._tables(dtype, _most(int)))
        with _exact_streams():
            given = in_precision(floats | {"horizon": self.horizon}, dtype)
            state = step.init(_with_solved(rule, solved), sampler, given, _one_key(key))
        return jax.tree.map(jnp.asarray, state._replace(solved=solved))

    def step(self, state: State) -> State:
        """Return the state one update later. T steps give the `final_NAME` of `run`."""
        with _exact_streams():
            return _update(*self._for(state), state, self._period)

    def errors(self, state: State) -> dict[str, Array]:
        """Return the exact errors, by name."""
        with _exact_streams():
            return _errors(self._for(state)[0], state)

    def output(self, state: State) -> Params:
        """Return what the errors are measured on: the rule's `output`, or else its params."""
        with _exact_streams():
            return _output(self._for(state)[0], state)

    def _make_tables(self, dtype: np.dtype, largest_whole: int) -> tuple[BoundRule, Sampler]:
        """They are remembered by both arguments, since whole numbers follow JAX's precision too."""
        sampler = jax.tree.map(lambda leaf: in_precision(leaf, leaf.dtype), self._sampler.cast(dtype))
        return in_precision(self._cell.bound, dtype), sampler

    def _for(self, state: State) -> tuple[BoundRule, Sampler]:
        if not isinstance(state, State) or jnp.ndim(state.tick):
            raise InputError("This takes the state of one run, from `init`. Map it over several with jax.vmap.")
        rule, sampler = self._tables(state.numbers["alpha"].dtype, _most(int))
        return _with_solved(rule, state.solved), sampler

    def _changed(self, numbers: Values) -> Values:
        """Return the settings with these numbers, and with the defaults that follow from them."""
        free, checked = self._free, {}
        for name, value in numbers.items():
            if name not in free:
                raise InputError(f"`init` takes {', '.join(free)}. Give {name!r} to `bind`, if it is a setting.")
            step = name.removesuffix("_power").removesuffix("_decay")
            if callable(value) or isinstance(self.settings.get(step), Function):
                raise InputError(f"A step that is a function of t is given to `bind`, and `init` then takes no {name}.")
            checked[name] = self._checked(name, free[name], value)
        changed = {name for name, one in checked.items() if has_tracer(one) or one != self.settings[name]}
        facts = self._cell.model.facts() | {"listed": self._listed()}
        following = {name: one for name, one in self._cell.given.items() if callable(one)}
        for name in following.keys() - free.keys() if changed else ():
            following[name](seen := Watched(facts | self.settings))
            if "listed" not in seen.read and (cause := seen.read & changed):  # those set a shape for a whole sweep
                raise InputError(f"The setting {name!r} follows from {min(cause)}, so give {min(cause)} to `bind`.")
        return resolved(self.settings | {name: following[name] for name in following.keys() & free} | checked, facts)

    def _listed(self) -> dict[str, tuple]:
        return {one.dimension: (self.settings[one.dimension],) for one in self._taken.values() if one.dimension}

    def _checked(self, name: str, setting: Setting, value: Any) -> Any:
        if np.shape(value):
            raise InputError(f"`init` takes one number for {name}. Map it over several with jax.vmap.")
        if not has_tracer(value):
            value = parse_settings({name: replace(setting, samplings=(), needs=None)}, {name: value})[name]
            if isinstance(value, tuple) and len(value) > 1:
                raise InputError(f"`init` takes one number for {name}. Map it over several with jax.vmap.")
            value = value[0] if isinstance(value, tuple) else value
            if value == self.settings[name]:
                return value
        as_listed = {
            key: (self.settings[one.dimension],) for key, one in self._taken.items() if one.dimension not in (None, key)
        }
        if needed := setting.refusal(self.settings | as_listed):
            raise InputError(f"{name} applies only with {needed}.")
        if not setting.general and self.settings[name] in (np.inf, -np.inf):
            raise InputError(
                f"{name} was bound as infinite, which no number can change. Bind its largest finite value."
            )
        return value * 1.0 if has_tracer(value) else value  # a whole T has no negative whole power

    def _solved(self, own: Values) -> Any:
        """Return what `prepare` solves for a run's own numbers, or None if it is what was solved for the bound ones."""
        cell = self._cell
        changed = {name: one for name, one in own.items() if has_tracer(one) or one != self.settings[name]}
        if not changed or not self._prepare_reads(frozenset(changed)):
            return None
        if cell.bound.rule.sampler and _sampler_reads_solved(cell):
            raise InputError(
                f"The rule's sampler is made from what `prepare` solves, so give {min(changed)} to `bind`."
            )
        task = cell.task()._replace(solved=None, horizon=None)
        if has_tracer(changed):
            in_jax = self._built_in or self._prepare_traces(frozenset(changed))
            return prepare_traced(cell.bound.rule, task, changed, cell.bound.shared.solved, in_jax=in_jax)
        return prepare(cell.bound.rule, task._replace(settings=task.settings | changed))


@partial(jax.jit, static_argnums=3)
def _update(rule: BoundRule, sampler: Sampler, state: State, period: int | None) -> State:
    """Take the ticks of one update. Only a loop of a fixed length can be differentiated in reverse."""
    if period == 1:
        return step.advance(rule, sampler, state)

    def tick(_: Any, now: State) -> State:
        return step.advance(rule, sampler, now)

    if period is not None:
        return jax.lax.fori_loop(0, period, tick, state)
    end = rule.rule.clock.ticks(rule.settings, rule.task(state.numbers, state.tick).tick.updates + 1)
    return jax.lax.fori_loop(state.tick, end.astype(int), tick, state)


_errors, _output = jax.jit(step.errors), jax.jit(step.output)


def _period(cell: Cell) -> int | None:
    """Return the ticks in each update, or None if that varies."""
    updates = np.union1d(np.arange(1, 65), np.geomspace(1, cell.settings["horizon"], 64).round())
    lengths = cell.bound.rule.clock.ticks(cell.bound.settings, updates) / updates
    return int(lengths[0]) if np.ptp(lengths) == 0 else None


def _sampler_reads_solved(cell: Cell) -> bool:
    bound, sampling = cell.bound, cell.settings["sampling"]
    with on_host():
        try:
            without = own_sampler(replace(bound, shared=bound.shared._replace(solved=None)), sampling)
        except InputError:
            return True
        return fingerprint(without) != fingerprint(own_sampler(bound, sampling))


def _with_solved(rule: BoundRule, solved: Any) -> BoundRule:
    return rule if solved is None else replace(rule, shared=rule.shared._replace(solved=solved))


def _one_key(key: Array) -> Array:
    """Take a key of any of JAX's kinds."""
    is_key = hasattr(key, "dtype") and (key.dtype == np.uint32 or jnp.issubdtype(key.dtype, jax.dtypes.prng_key))
    if not is_key or np.ndim(key) != (key.dtype == np.uint32):
        raise InputError("`init` takes one random key, such as sim.keys(1)[0]. Map it over several with jax.vmap.")
    return as_key(jax.random.key_data(key)[:2] if key.dtype != np.uint32 else jnp.asarray(key)[:2])


def _most(kind: type) -> int:
    return int(jnp.iinfo(jnp.result_type(kind)).max)


@contextmanager
def _exact_streams() -> Iterator[None]:
    """Draw and multiply as `run` does, whatever the process's settings are."""
    with jax.threefry_partitionable(True), jax.default_matmul_precision("highest"):
        yield
