"""The exact mean errors of an affine update with a constant step.

With z = (x, 1), a step is z ← M(sample)·z. Keep X = E[zzᵀ] for each place of the chain, weighted by its chance: a
Markov jump linear system (Hu and Syed, 2019). One step is one linear map of the Xs, and T steps are log T products.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.core.means import Transitions
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.projection import squared_norm
from ac_gq_jax.jax_tools.runtime import cpu_options
from ac_gq_jax.prediction.dynamics import Dynamics, Posed, Shares, count_outcomes

MAX_MOMENTS = 2500  # over all places
MAX_ENTRIES = 3e7  # of the outcomes' maps
LONGEST_MEMORY = 1e10  # steps over which rounding may pile up
GROWS = 1e-11  # a smaller growth is the rounding of a direction in which nothing moves
SCALES = (1e-3, 1.0, 1e3, 1e9)  # at which a function's form is tried


class Chain(NamedTuple):
    """Each outcome's M and its chance from its place, with the law of the first place."""

    steps: Array
    chance: Array
    place: Array
    next_place: Array
    first: Array


class Exact(NamedTuple):
    """Each error's parts, and the spectral radius of the second moments' recursion, less 1."""

    errors: dict[str, Shares]
    growth: float


def moves(dynamics: Dynamics, x: Array) -> Array:
    """Return where each outcome takes x."""
    [noise] = dynamics.noises(x, jnp.zeros(()), every=True)
    held = dynamics.by_entry(dict.fromkeys(dynamics.bound.rule.memory, 1))
    return jnp.where(held, noise.direction, x + dynamics.step_sizes(jnp.ones(())) * noise.direction)


def affine_form(function: Callable[[Array], Array], size: int) -> Array:
    """Return the matrices that take (x, 1) to an affine function's values. Autodiff would miss a `stop_gradient`."""
    values = jax.vmap(function, out_axes=-1)(jnp.eye(size + 1, size))
    return values.at[..., :-1].add(-values[..., -1:])


def quadratic_form(function: Callable[[Array], Any], size: int) -> Any:
    """Return the coefficients of each quadratic in a pytree, for the products zᵢzⱼ with i ≤ j."""
    (i, j), basis = np.triu_indices(size + 1), np.eye(size + 1, size)
    points = np.concatenate([basis, -basis, basis[i] + basis[j]])

    def coefficients(values: Array) -> Array:
        up, down, both, centre = (
            values[: size + 1],
            values[size + 1 : 2 * size + 2],
            values[2 * size + 2 :],
            values[size],
        )
        squares = ((up + down) / 2 - centre).at[size].set(centre)
        return jnp.select([i == j, j == size], [squares[i], (up - down)[i] / 2], both - up[i] - up[j] + centre)

    return jax.tree.map(coefficients, jax.lax.map(function, points))


def products(x: Array) -> Array:
    """Return zᵢzⱼ for i ≤ j."""
    return jnp.outer(z := jnp.append(x, 1), z)[np.triu_indices(len(z))]


def all_errors(dynamics: Dynamics, x: Array) -> dict[str, Array]:
    vectors, scalars = dynamics.errors(x)
    return {name: squared_norm(vector) for name, vector in vectors.items()} | scalars


def make_chain(dynamics: Dynamics, centre: Array) -> Chain:
    """Return the chain of x − centre."""
    task, size = dynamics.task(), len(centre)
    [source] = dynamics.law.sources(task, dynamics.params)
    top = affine_form(lambda x: moves(dynamics, centre + x) - centre, size)
    steps = jnp.concatenate([top, jnp.broadcast_to(np.eye(size + 1)[-1], (len(top), 1, size + 1))], 1)
    chance, (place, next_place), first = source.probability, jnp.zeros((2, len(top)), int), jnp.ones(1)
    if source.link is not None:  # a state that the stationary law leaves out may still come first
        assert isinstance(dynamics.law, Transitions)
        listing, mdp, (place, next_place, _) = dynamics.law.listing, task.mdp, source.link
        chance, first = listing.chances(mdp, mdp.behaviour), listing.first_places(mdp, mdp.behaviour)
    return Chain(jnp.where(chance[:, None, None] > 0, steps, 0), chance, place, next_place, first)


def mean_chain(dynamics: Dynamics, chain: Chain) -> Chain:
    """Return the chain without noise, whose one step is the stationary mean of the others."""
    [source] = dynamics.law.sources(dynamics.task(), dynamics.params)
    nowhere = jnp.zeros(1, int)
    return Chain(jnp.tensordot(source.probability, chain.steps, 1)[None], jnp.ones(1), nowhere, nowhere, jnp.ones(1))


def moment_map(chain: Chain) -> Array:
    """Return the map of X ← E[MXMᵀ], by next place, product, place and product."""
    (i, j), places = np.triu_indices(chain.steps.shape[-1]), len(chain.first)
    rows, columns = chain.steps[:, i], chain.steps[:, j]
    each = chain.chance[:, None, None] * (rows[..., i] * columns[..., j] + (i != j) * rows[..., j] * columns[..., i])
    return jnp.zeros((places, places, len(i), len(i))).at[chain.next_place, chain.place].add(each).swapaxes(1, 2)


def moments(chain: Chain, x: Array, horizon: Array) -> tuple[Array, Array]:
    """Return the mean of `products` over the steps t < T, and at T."""
    one_step = moment_map(chain)
    first = jnp.outer(chain.first, products(x))

    def double(current: tuple) -> tuple:
        left, power, block, total, now = current  # `block` sums as many steps as `power` takes
        total, now = jnp.where(
            left % 2,
            jnp.stack([block + jnp.tensordot(power, total), jnp.tensordot(power, now)]),
            jnp.stack([total, now]),
        )
        block, power = block + jnp.tensordot(power, block), jnp.tensordot(power, power)
        chances = power[:, -1, :, -1]  # their sum is 1, and its rounding would double with each squaring
        power = power.at[:, -1, :, -1].set(chances / jnp.maximum(chances.sum(0), 1e-300))
        return left // 2, power, block, total, now

    *_, total, now = jax.lax.while_loop(lambda c: c[0] > 0, double, (horizon, one_step, first, 0 * first, first))
    return total.sum(0) / horizon, now.sum(0)


def mean_errors(dynamics: Dynamics, chain: Chain, start: Array, centre: Array, *, last: bool) -> dict[str, Array]:
    """Return each error's exact mean over t < T or, if `last`, at T."""
    found = moments(chain, start - centre, dynamics.numbers["horizon"])[last]
    forms = quadratic_form(lambda x: all_errors(dynamics, centre + x), len(start))
    return {name: form @ found for name, form in forms.items()}


def require_affine(posed: Posed, errors: tuple[str, ...] | None = None) -> None:
    """Raise NotPredictable unless the moments give these errors exactly. By default they are all."""
    dynamics, size, numbers = posed.dynamics, posed.starts.shape[1], posed.dynamics.numbers
    count, (outcomes, places) = (size + 1) * (size + 2) // 2, count_outcomes(dynamics, posed.starts[0])
    steps = [abs(numbers[name]) for name in ("alpha", "beta") if numbers[name]]
    obstacles = {
        "the rule chooses its own actions": dynamics.bound.rule.policy or dynamics.bound.rule.sampler,
        "the step changes with time": posed.timed or "alpha_decay" in numbers or "beta_decay" in numbers,
        "there is a projection": "radius" in numbers,
        "an update is made of several samples": 1 < dynamics.batch < np.inf,
        "the start is random": len(posed.starts) > 1,
        "the problem is too large": max(places, 1) * count > MAX_MOMENTS or outcomes * count**2 > MAX_ENTRIES,
        "the steps are lost in rounding": min(numbers["horizon"], 1 / min(steps, default=1)) > LONGEST_MEMORY,
    }
    if reason := next((reason for reason, found in obstacles.items() if found), None):
        raise NotPredictable(reason)
    affine, quadratic = has_form(posed)
    if not affine:
        raise NotPredictable("the update is not affine in the params")
    if curved := [name for name in errors or quadratic if not quadratic[name]]:
        raise NotPredictable(f"the error {curved[0]!r} is not quadratic in the params")


def has_form(posed: Posed) -> tuple[bool, dict[str, bool]]:
    """Say whether the update is affine, and which errors are quadratic."""
    if posed.curved:
        return False, {}
    points = np.random.default_rng(0).normal(size=(2 * len(SCALES), posed.starts.shape[1]))
    return jax.device_get(_has_form(posed.dynamics, points * np.repeat(SCALES, 2)[:, None]))


@partial(jax.jit, compiler_options=cpu_options(brief=True))
def _has_form(dynamics: Dynamics, points: Array) -> tuple[Array, dict[str, Array]]:
    """An affine function has no second differences, and a quadratic one no third. Try lines through these points."""

    def at(x: Array) -> tuple[Array, dict[str, Array]]:
        [noise] = dynamics.noises(x, jnp.zeros(()))
        return noise.direction, all_errors(dynamics, x)

    def vanish(order: int, values: Array) -> Array:
        values = values.reshape(len(points) // 2, 4, -1)
        largest = jnp.abs(values).max((1, 2), keepdims=True)
        return (jnp.abs(jnp.diff(values, order, 1)) <= 1e-10 * largest).all()

    lines = points[::2, None] + jnp.arange(-1, 3)[:, None] * points[1::2, None]
    directions, errors = jax.lax.map(at, lines.reshape(-1, points.shape[1]))
    return vanish(2, directions), jax.tree.map(partial(vanish, 3), errors)


def predict(posed: Posed, *, last: bool) -> Exact:
    """Return the exact errors of an affine rule. Where the mean square overflows they are infinite."""
    dynamics = posed.dynamics
    paths, totals, one_step = jax.device_get(_solve(dynamics, posed.starts[0], last, bool(dynamics.batch == np.inf)))
    second = np.triu_indices(posed.starts.shape[1] + 1)[1] < posed.starts.shape[1]
    square = one_step[:, second][..., second].reshape(len(one_step) * second.sum(), -1)
    growth = np.abs(np.linalg.eigvals(square)).max() - 1 if np.isfinite(square).all() else np.inf

    def shares(path: NDArray, total: NDArray) -> Shares:
        path, total = (np.nan_to_num(one, nan=np.inf, posinf=np.inf, neginf=np.inf) for one in (path, total))
        return Shares(total, total - path if np.isfinite(path) else np.zeros(()))

    return Exact({name: shares(paths[name], totals[name]) for name in totals}, float(growth))


@partial(jax.jit, static_argnums=(2, 3), compiler_options=cpu_options(brief=True))
def _solve(dynamics: Dynamics, start: Array, last: bool, noiseless: bool) -> tuple[dict, dict, Array]:
    """Moments are taken about the mean update's fixed point, where small errors lose no digits."""
    mean = mean_chain(dynamics, make_chain(dynamics, start)).steps[0]
    centre = start + jnp.linalg.pinv(jnp.eye(len(start)) - mean[:-1, :-1], rtol=1e-7) @ mean[:-1, -1]
    chain = make_chain(dynamics, centre)
    path = mean_errors(dynamics, still := mean_chain(dynamics, chain), start, centre, last=last)
    if noiseless:
        return path, path, moment_map(still)
    return path, mean_errors(dynamics, chain, start, centre, last=last), moment_map(chain)
