"""The mean of one error at one horizon, as a pure function of an MDP and of step sizes that may be traced."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpy.typing import NDArray

from ac_gq_jax.core import step
from ac_gq_jax.core.bound_rule import BoundRule, random_leaves
from ac_gq_jax.core.cells import Cell, error_names
from ac_gq_jax.core.rule import Numbers, Params
from ac_gq_jax.core.sampling import Sampler
from ac_gq_jax.core.step import State
from ac_gq_jax.core.theory import Theory
from ac_gq_jax.errors import InputError, NotPredictable
from ac_gq_jax.jax_tools.runtime import cpu_options
from ac_gq_jax.prediction import moments
from ac_gq_jax.prediction.dynamics import Dynamics, Posed, pose
from ac_gq_jax.prediction.moments import Chain
from ac_gq_jax.prediction.monomials import coefficients, factors, monomials, polynomial_means

Schedules = Mapping[str, Callable[[Array], ArrayLike]]  # the steps that change with t, by name


class Wanted(NamedTuple):
    """Which mean: of this error at T if `last`, and else over the steps before T.

    Attributes:
        measure: a function of the rule's output, in the place of its own error.
        degree: of that function, as a polynomial.
    """

    error: str
    horizon: int
    last: bool
    measure: Callable[[Params], Array] | None = None
    degree: float = 1

    def of(self, bound: BoundRule, numbers: Numbers, params: Params) -> Array:
        view = bound.view(task := bound.task(numbers), params)
        return self.measure(view) if self.measure else bound.errors(task, view)[self.error]


class Affine(NamedTuple):
    """How an affine rule's moments are followed.

    Attributes:
        timed: whether the update reads t, other than to keep running means.
        averaged: the entries of x that are running means. t times one is a running sum, whose update does not read t.
    """

    dynamics: Dynamics
    degree: int
    noiseless: bool
    timed: bool
    averaged: NDArray


def wanted_of(cell: Cell, error: str, last: bool) -> Wanted:
    if error not in (names := error_names(cell)):
        raise InputError(f"The rule has no error {error!r}. Its errors are {', '.join(names)}.")
    return Wanted(error, cell.settings["horizon"], last)


def held_steps(bound: BoundRule, numbers: Numbers) -> tuple[BoundRule, Numbers, dict[str, Callable]]:
    """Return a rule and numbers whose steps are just `alpha` and `beta`, and the functions of t that set those."""
    schedules: Any = {name: partial(bound.step_size, name, numbers) for name in bound.varying_steps(numbers)}
    steppers = tuple((name, one._replace(schedule=None)) for name, one in bound.optimizers.items())
    constant = {name: value for name, value in numbers.items() if name not in ("alpha_decay", "beta_decay")}
    return replace(bound, program=replace(bound.program, steppers=steppers)), constant, schedules


def starts_at_random(cell: Cell) -> bool:
    """Say whether an error may depend on the key of `start`."""
    try:
        return pose(cell, Theory({})).drawn
    except NotPredictable:
        return any(random_leaves(cell.bound, cell.numbers))


def as_affine(cell: Cell, wanted: Wanted) -> Affine:
    """Look at a rule on the host, or raise NotPredictable."""
    bound, numbers, _ = held_steps(cell.bound, cell.numbers)
    posed = pose(replace(cell, bound=bound, numbers=numbers), Theory({}))
    degrees = {wanted.error: posed.form.degrees[wanted.error] * wanted.degree}
    posed = posed._replace(form=posed.form._replace(degrees=degrees))
    degree = moments.lifted_degrees(posed, (wanted.error,))[wanted.error]
    averaged = np.zeros(posed.starts.shape[1], bool)
    if posed.form.timed and wanted.last and not posed.form.switches:
        averaged = _running_means(posed, wanted.horizon)
    timed = posed.form.timed and not averaged.any()
    return Affine(posed.dynamics, degree, cell.settings["sampling"] == "mean", timed, averaged)


def _running_means(posed: Posed, horizon: int) -> NDArray:
    """Find the entries that move as m + (Lx − m)/(t + 1), if nothing else reads t and nothing reads them."""
    times = np.unique(np.geomspace(1, horizon + 1, 16).round()) - 1
    changes = np.asarray(_changes_at(posed.dynamics, 0 * posed.starts[0], times))
    rows = (changes != changes[0]).any((0, 1, 3))
    shares = np.where(rows, 1 / (times[:, None] + 1), 1)[:, None, :, None]
    follows = np.allclose(changes, shares * changes[0], rtol=1e-12, atol=1e-15)
    possible = changes[0].any((1, 2))
    alone = (changes[0][possible][..., rows] == -np.eye(len(rows))[:, rows]).all()
    return rows[:-1] & follows & alone


@partial(jax.jit, compiler_options=cpu_options(brief=True))
def _changes_at(dynamics: Dynamics, centre: Array, times: Array) -> Array:
    return jax.lax.map(lambda time: moments.make_chain(dynamics, centre, time).changes, times)


def affine_mean(affine: Affine, wanted: Wanted, start: Array, centre: Array, schedules: Schedules) -> Array:
    """Return the exact mean. Any `centre` gives the same, but for rounding."""
    dynamics, degree, sums = affine.dynamics, affine.degree, np.append(affine.averaged, False)

    def chain_at(sizes: Numbers, time: ArrayLike = 0.0) -> Chain:
        sized = replace(dynamics, numbers=dynamics.numbers | sizes)
        chain = moments.make_chain(sized, centre, time)
        chain = chain._replace(changes=chain.changes + np.diag(sums))
        return moments.mean_chain(sized, chain) if affine.noiseless else chain

    first = jnp.where(affine.averaged, 0, start - centre)
    if affine.timed or schedules:
        found = _step_by_step(chain_at, schedules, affine, first, wanted.horizon)[wanted.last]
    else:
        found = moments.moments(chain_at({}), first, wanted.horizon, degree)[wanted.last]
    found /= jnp.asarray(float(wanted.horizon)) ** sums[factors(len(start), degree)].sum(1)

    def error(x: Array) -> dict[str, Array]:
        return {"": wanted.of(dynamics.bound, dynamics.numbers, dynamics.unflatten(centre + x))}

    return polynomial_means(error, found, len(start), degree, still=1.0)[""].value


def _step_by_step(
    chain_at: Callable[..., Chain], schedules: Schedules, affine: Affine, x: Array, horizon: int
) -> tuple[Array, Array]:
    """Return what `moments` does, by T maps. Unless the update reads t, they are one polynomial in the step sizes."""
    names, degree, chain = list(schedules), affine.degree, chain_at({})
    still = moments.one_step(chain._replace(changes=0 * chain.changes), degree)

    def change(sizes: Array, time: ArrayLike = 0.0) -> Array:
        return moments.one_step(chain_at(dict(zip(names, sizes, strict=True)), time), degree).change

    polynomial = None if affine.timed else coefficients(change, len(names), degree)

    def advance(carry: tuple[Array, Array], time: Array) -> tuple[tuple[Array, Array], None]:
        total, now = carry
        sizes = jnp.array([schedules[name](time) for name in names], x.dtype)
        if polynomial is None:
            moved = jnp.tensordot(change(sizes, time), now)
        else:
            moved = (monomials(sizes, degree)[:, None, None] * (polynomial * now).sum((-2, -1))).sum(0)
        return (total + now, (still.moves[..., None] * now).sum(1) + moved), None

    first = jnp.outer(chain.first, monomials(x, degree))
    total, now = jax.lax.scan(advance, (0 * first, first), jnp.arange(horizon, dtype=x.dtype))[0]
    return total.sum(0) / horizon, now.sum(0)


def error_of_run(
    bound: BoundRule, sampler: Sampler, first: State, wanted: Wanted, schedules: Schedules, noise: Callable
) -> tuple[Array, State]:
    """Return the error of one run on the core, and its last state. `noise` gives each tick's random numbers."""
    numbers, first = first.numbers, first._replace(numbers={}, noise=None)

    def error(state: State) -> Array:
        return wanted.of(bound, numbers, state.params)

    def tick(carry: tuple[State, Array, Array], _: None) -> tuple[tuple[State, Array, Array], None]:
        state, total, begins = carry
        task = bound.task(numbers, state.tick)
        sizes = {name: jnp.asarray(size(task.step), total.dtype) for name, size in schedules.items()}
        moved = step.take_step(bound, sampler, state._replace(numbers=numbers | sizes), noise(state.tick))
        if not wanted.last:
            total += jnp.where(begins, error(state), 0)
        return (moved._replace(numbers={}), total, jnp.asarray(task.tick.completes)), None

    ticks = count_ticks(bound, wanted.horizon)
    start = first, jnp.zeros((), bound.shared.gamma.dtype), jnp.asarray(True)
    last, total, _ = jax.lax.scan(tick, start, length=ticks)[0]
    return error(last) if wanted.last else total / wanted.horizon, last


def count_ticks(bound: BoundRule, horizon: int) -> int:
    with jax.core.eval_context():
        return int(bound.rule.clock.ticks(bound.settings, float(horizon)))
