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

from ac_gq_jax.core.bound_rule import BoundRule, like
from ac_gq_jax.core.cells import Cell
from ac_gq_jax.core.clock import Tick
from ac_gq_jax.core.means import every_update
from ac_gq_jax.core.rule import Numbers, Params, Task
from ac_gq_jax.core.sampler_choice import make_law
from ac_gq_jax.core.sampling import Law, Source
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.jaxprs import reads, sources, trace
from ac_gq_jax.jax_tools.pytrees import STATIC, by_shapes
from ac_gq_jax.jax_tools.runtime import cpu_options

CURVES = ("exp", "tanh", "logistic", "reduce_max")
DRAWN_STARTS = 16  # how many draws of a random start a prediction averages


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
    """A predicted error, and the part of it that the noise adds to the mean path's."""

    total: NDArray
    noise: NDArray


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
        return _task_at(self.bound, self.numbers, time)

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

    def errors(self, x: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the vectors whose squared norms are errors, and the other errors."""
        task = self.task()
        view = self.bound.view(task, self.unflatten(x))
        vectors = {
            name: ravel_pytree(self.bound.floats(one))[0] for name, one in self.bound.residuals(task, view).items()
        }
        return vectors, self.bound.scalar_errors(task, view)


class Posed(NamedTuple):
    """A cell's problem.

    Attributes:
        starts: equally likely first vectors, as rows.
        timed, sized: whether the update reads t, and whether anything reads T.
        curved: whether the update is plainly not affine, which spares trying it.
        memory: the live entries that are not stepped.
    """

    dynamics: Dynamics
    starts: NDArray
    timed: bool
    sized: bool
    curved: bool
    memory: list[str]


def pose(cell: Cell, theory: Theory) -> Posed:
    """Return a cell's problem, or raise NotPredictable."""
    static = tuple(item for item in cell.bound.program.static if item[0] not in theory.spent)
    bound, sampling = replace(cell.bound, program=replace(cell.bound.program, static=static)), cell.settings["sampling"]
    if sampling == "synchronous":
        raise NotPredictable("it does not cover synchronous sampling")
    if (bound.rule.clock.ticks(bound.settings, updates := np.array([1.0, cell.settings["horizon"]])) != updates).any():
        raise NotPredictable("it does not cover a double loop")
    if bound.constrains(cell.numbers):
        raise NotPredictable("the rule's own projection may act at any radius")
    law = make_law(bound, cell.numbers, "iid" if sampling == "mean" else sampling)
    starts = theory.starts(cell.task()) if theory.starts else _blank_starts(bound, cell.numbers)
    first = jax.tree.map(lambda leaf: leaf[0], starts)
    names = [name for name in sorted(first) for _ in jax.tree.leaves(first[name])]
    live, timed, sized, curved = _dependence(bound, law, cell.numbers, first)
    if "radius" in cell.numbers and not theory.outside:  # the projection reads every stepped entry
        live = tuple(index for index, name in enumerate(names) if index in live or name not in bound.rule.memory)
    memory = [names[index] for index in live if names[index] in bound.rule.memory]
    if not live:
        raise NotPredictable("no error depends on the params")
    leaves, batch = jax.tree.leaves(starts), np.float64(np.inf if sampling == "mean" else theory.batch)
    drawn = (
        [leaves[index] for index in live] if theory.starts else jax.device_get(_draw_starts(bound, cell.numbers, live))
    )
    rows = np.unique(np.hstack([leaf.reshape(len(leaf), -1) for leaf in drawn]), axis=0)
    dynamics = Dynamics(bound, law, cell.numbers, first, batch, live, theory.outside)  # type: ignore[arg-type]
    return Posed(dynamics, rows.astype(float), timed, sized, curved, memory)


def _task_at(bound: BoundRule, numbers: Numbers, time: Any) -> Task:
    """Return the task at a time between two updates, each of which is one tick."""
    step = jnp.asarray(time, float)
    return bound.task(numbers)._replace(step=step, tick=Tick(step.astype(int), step.astype(int), completes=True))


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


@partial(jax.jit, static_argnums=2, compiler_options=cpu_options(brief=True))
def _draw_starts(bound: BoundRule, numbers: Numbers, live: tuple[int, ...]) -> list[Array]:
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), DRAWN_STARTS)
    leaves = jax.tree.leaves(jax.vmap(partial(bound.first_params, numbers))(keys))
    return [leaves[index] for index in live]


@by_shapes
def _dependence(
    bound: BoundRule, law: Law, numbers: Numbers, params: Params
) -> tuple[tuple[int, ...], bool, bool, bool]:
    """Return the live arrays' places among the leaves of params, and `timed`, `sized` and `curved`."""

    def everything(bound: BoundRule, law: Law, numbers: Numbers, params: Params, step: Array) -> tuple:
        task = _task_at(bound, numbers, step)
        parts = law.sources(task, params)
        updates = [jax.tree.leaves(every_update(bound, part, task, params)) for part in parts]
        errors = bound.errors(bound.task(numbers), bound.view(bound.task(numbers), params))
        return (errors, [part.probability for part in parts]), list(zip(*updates, strict=True))

    traced = trace(everything, bound, law, numbers, params, np.float64(0))
    (needed, updates), places, live = traced.results, jax.tree.leaves(traced.arguments[3]), list[int]()
    while True:
        wanted = needed, [updates[index] for index in live]
        found = [index for index, place in enumerate(places) if place in sources(traced.operations, wanted)]
        if found == live:
            break
        live = found
    used, moving = sources(traced.operations, wanted[1]), {places[index] for index in live}
    for operation in traced.operations:
        moving.update(operation.outputs if moving.intersection(operation.inputs) else ())
    curved = any(one.primitive.name in CURVES and one.outputs[0] in used & moving for one in traced.operations)
    timed, sized = (reads(traced, wanted, one) for one in (traced.arguments[4], traced.arguments[2]["horizon"]))
    return tuple(live), timed, sized, curved
