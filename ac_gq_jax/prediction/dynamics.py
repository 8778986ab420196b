"""A rule as the predictor sees it: an update x ← x + S·u(x, sample) on a flat vector."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.core.bound_rule import BoundRule, like, random_leaves
from ac_gq_jax.core.cells import Cell
from ac_gq_jax.core.means import every_update
from ac_gq_jax.core.rule import Numbers, Params, Task
from ac_gq_jax.core.sampler_choice import make_law
from ac_gq_jax.core.sampling import Law, Source
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.pytrees import STATIC, by_shapes
from ac_gq_jax.jax_tools.runtime import cpu_options
from ac_gq_jax.prediction.form import Form, form_of, task_at

DRAWN_STARTS, SETS_OF_STARTS = 16, 4096  # the draws of a random start that are averaged, and the sets to choose from


class Noise(NamedTuple):
    """One independent part of u, as a finite law. The update is the sum of the parts' directions.

    Attributes:
        probability, direction: of each outcome.
        link: as in `Source`.
        batch: how many outcomes one update averages.
    """

    probability: Array
    direction: Array
    link: tuple[Array, Array, int] | None
    batch: Array


class Shares(NamedTuple):
    """A predicted error.

    Attributes:
        noise: what the total has over the error of the mean path, which `sampling="mean"` follows.
        late: of an approximate time average, the mean over the second half of the run.
        resolved: whether the few points at which an approximation measures the error are enough for it.
    """

    total: NDArray
    noise: NDArray
    late: NDArray = np.array(np.nan)
    resolved: bool = True


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dynamics:
    """x holds the `live` arrays of params: those that an error depends on, at any remove. `params` gives the rest."""

    bound: BoundRule
    law: Law
    numbers: Numbers
    params: Params
    batch: Array
    live: tuple[int, ...] = field(metadata=STATIC)
    outside: Callable | None = field(metadata=STATIC)

    @property
    def states(self) -> int:
        return self.bound.shared.mdp.states

    def task(self, time: Any = 0.0) -> Task:
        return task_at(self.bound, self.numbers, time)

    def flatten(self, params: Params) -> Array:
        leaves = jax.tree.leaves(params)
        return ravel_pytree([leaves[index] for index in self.live])[0]

    def unflatten(self, x: Array) -> Params:
        leaves, structure = jax.tree.flatten(self.params)
        moving = dict(zip(self.live, ravel_pytree([leaves[index] for index in self.live])[1](x), strict=True))
        return jax.tree.unflatten(structure, [moving.get(index, leaf) for index, leaf in enumerate(leaves)])

    def by_entry(self, values: dict[str, Any]) -> Array:
        """Return the vector that has each entry's number in all its places, and 0 for an entry that has none."""
        fill = {name: partial(jnp.full_like, fill_value=values.get(name, 0), dtype=float) for name in self.params}
        return self.flatten({name: jax.tree.map(fill[name], entry) for name, entry in self.params.items()})

    def entry_names(self) -> NDArray:
        """Return the entry that each place of x belongs to."""
        names = jax.tree.leaves(
            {
                name: jax.tree.map(lambda leaf, name=name: np.full(leaf.size, name), entry)
                for name, entry in self.params.items()
            }
        )
        return np.concatenate([names[index] for index in self.live])

    def largest_step(self, time: float) -> float:
        """Return the largest of `step_sizes`, on the host."""
        sizes = self.bound.step_sizes(jax.device_get(self.numbers), time - 0.5, self.params)
        return max(abs(float(sizes.get(name, 0))) for name in self.entry_names())

    def step_sizes(self, time: Array) -> Array:
        """Return the diagonal of S. Step t covers the times from t to t + 1, so its middle stands for it."""
        return self.by_entry(self.bound.step_sizes(self.numbers, time - 0.5, self.params))

    def noises(self, x: Array, time: Array, every: bool = False) -> list[Noise]:
        """Return the law of u. An outcome that cannot happen may give NaN, so it gives 0 unless `every`."""
        task, params = self.task(time), self.unflatten(x)

        def noise(source: Source) -> Noise:
            counts = self.by_entry(dict.fromkeys(params if source.moves is None else source.moves, 1)) * (
                every | (source.probability[:, None] != 0)
            )
            directions = jax.vmap(self.flatten)(every_update(self.bound, source, task, params))
            return Noise(source.probability, jnp.where(counts, directions, 0), source.link, self.batch)

        return list(map(noise, self.law.sources(task, params)))

    def mean(self, x: Array, time: Array) -> Array:
        """Return ū, in closed form if the rule has one."""
        if closed_form := self.bound.rule.mean:
            return self.flatten(like(params := self.unflatten(x), closed_form(self.task(time), params)))
        return jnp.asarray(sum(noise.probability @ noise.direction for noise in self.noises(x, time)))

    def is_outside(self, x: Array) -> Array:
        """Say whether the projection would act."""
        arguments = self.task(), self.unflatten(x), self.numbers["radius"]
        return self.outside(*arguments) if self.outside else self.bound.reaches_sphere(*arguments)

    def errors(self, x: Array) -> dict[str, Array]:
        return self.bound.errors(task := self.task(), self.bound.view(task, self.unflatten(x)))


class Posed(NamedTuple):
    """A cell's problem.

    Attributes:
        starts: equally likely first vectors, as rows.
        drawn: whether the start is random, and those are draws of it.
        memory: the live entries that are not stepped.
    """

    dynamics: Dynamics
    form: Form
    starts: NDArray
    drawn: bool
    memory: list[str]


def pose(cell: Cell, theory: Theory) -> Posed:
    """Return a cell's problem, or raise NotPredictable."""
    static = tuple(item for item in cell.bound.program.static if item[0] not in theory.spent)
    bound, sampling = replace(cell.bound, program=replace(cell.bound.program, static=static)), cell.settings["sampling"]
    if sampling == "synchronous":
        raise NotPredictable("it does not cover synchronous sampling")
    if (bound.rule.clock.ticks(bound.settings, updates := np.array([1.0, cell.settings["horizon"]])) != updates).any():
        raise NotPredictable("it does not cover a double loop")
    if bound.optimizers:
        raise NotPredictable("it does not cover an optimiser")
    if bound.constrains(cell.numbers):
        raise NotPredictable("the rule's own projection may act at any radius")
    law = make_law(bound, cell.numbers, "iid" if sampling == "mean" else sampling)
    starts = theory.starts(cell.task()) if theory.starts else _blank_starts(bound, cell.numbers)
    first = jax.tree.map(lambda leaf: leaf[0], starts)
    names = [name for name in sorted(first) for _ in jax.tree.leaves(first[name])]
    form = form_of(bound, law, cell.numbers, first)
    live = form.live
    if "radius" in cell.numbers and not theory.outside:  # the projection reads every stepped entry
        live = tuple(index for index, name in enumerate(names) if index in live or name not in bound.rule.memory)
    memory = [names[index] for index in live if names[index] in bound.rule.memory]
    if not live:
        raise NotPredictable("no error depends on the params")
    leaves, batch = jax.tree.leaves(starts), np.float64(np.inf if sampling == "mean" else theory.batch)
    random = not theory.starts and any(random_leaves(bound, cell.numbers)[index] for index in live)
    chosen = [leaves[index] for index in live] if theory.starts else _draw_starts(bound, cell.numbers, live, 1)
    dynamics = Dynamics(bound, law, cell.numbers, first, batch, live, theory.outside)  # type: ignore[arg-type]
    return Posed(dynamics, form, np.unique(_rows(chosen), axis=0), random, memory)


@by_shapes
def count_outcomes(dynamics: Dynamics, x: Array) -> tuple[int, int]:
    """Return the count of outcomes, and of the places of the longest chain."""
    counts = []

    def count(dynamics: Dynamics, x: Array) -> None:
        for source in dynamics.law.sources(dynamics.task(), dynamics.unflatten(x)):
            counts.append((len(source.probability), source.link[2] if source.link else 0))

    jax.eval_shape(count, dynamics, x)
    return sum(outcomes for outcomes, _ in counts), max(places for _, places in counts)


@by_shapes
def _blank_starts(bound: BoundRule, numbers: Numbers) -> Params:
    shapes = bound.param_shapes(numbers)
    return jax.tree.map(lambda leaf: np.zeros((1, *leaf.shape), leaf.dtype), shapes)


@partial(jax.jit, static_argnums=(2, 3), compiler_options=cpu_options(brief=True))
def _draw_starts(bound: BoundRule, numbers: Numbers, live: tuple[int, ...], count: int) -> list[Array]:
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), count)
    leaves = jax.tree.leaves(jax.vmap(partial(bound.first_params, numbers))(keys))
    return [leaves[index] for index in live]


def typical_starts(posed: Posed) -> Posed:
    """Draw a random start: the one of many sets of draws whose mean and spread are nearest those of them all."""
    if not posed.drawn:
        return posed
    dynamics = posed.dynamics
    draws = _rows(_draw_starts(dynamics.bound, dynamics.numbers, dynamics.live, SETS_OF_STARTS * DRAWN_STARTS))
    offsets = (draws - draws.mean(0)).reshape(SETS_OF_STARTS, DRAWN_STARTS, -1)
    offsets /= np.sqrt((offsets**2).sum(-1).mean()) or 1
    spreads, shifts = (offsets**2).sum(-1).mean(1), np.linalg.norm(offsets.mean(1), axis=-1)
    best = np.argmin(abs(spreads - spreads.mean()) + shifts)
    if abs(spreads[best] - spreads.mean()) > 0.1:
        raise NotPredictable(f"{DRAWN_STARTS} draws cannot stand for the random start, whose rare values matter")
    return posed._replace(starts=draws.reshape(offsets.shape)[best])


def _rows(leaves: list[Any]) -> NDArray:
    return np.hstack([np.asarray(leaf, float).reshape(len(leaf), -1) for leaf in leaves])
