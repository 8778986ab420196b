"""The exact mean errors of an affine update with a constant step, where the errors are polynomials.

With z = (x, 1), a step is z ← M(sample)·z. Keep the means of z's monomials for each place of the chain, weighted by its
chance: a Markov jump linear system (Hu and Syed, 2019). One step is one linear map of them, and T steps are log T
products.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from numpy.typing import NDArray

from ac_gq_jax.core.means import Transitions
from ac_gq_jax.errors import NotPredictable
from ac_gq_jax.jax_tools.rewriting import with_true_slopes
from ac_gq_jax.jax_tools.runtime import cpu_options
from ac_gq_jax.prediction.dynamics import Dynamics, Posed, Shares, count_outcomes
from ac_gq_jax.prediction.monomials import Mean, factors, lifted, monomials, polynomial_means

MAX_MOMENTS = 2500  # over all places
MAX_ENTRIES = 3e7  # of the outcomes' maps
MAX_DEGREE = 12
GROWS = 1e-11  # a smaller growth is the rounding of a direction in which nothing moves
ROUNDING, ACCURACY = 1e-14, 1e-5  # of a sum's terms; of an answer that counts as exact
NUDGE, NUDGED_FROM = 1e-12, 1e9  # past this horizon rounding may pile up, so the steps are changed to see how it does


class Chain(NamedTuple):
    """Each outcome's M − I and its chance from its place, with the distribution of the first place."""

    changes: Array
    chance: Array
    place: Array
    next_place: Array
    first: Array


class Steps(NamedTuple):
    """Some steps' map of the moments, as two parts. In their sum, 1 + 10⁻⁸ would keep half of a small step's digits.

    Attributes:
        moves: the chain's own, by next place and place.
        kept: the moments that `moves` carries along. Those that have changed much are wholly in `change`.
    """

    moves: Float[Array, "places places"]
    kept: Bool[Array, " moments"]
    change: Float[Array, "places moments places moments"]

    def __call__(self, moments: Array) -> Array:
        return self.moves @ moments * self.kept + jnp.tensordot(self.change, moments)

    def carried(self, which: Array) -> Array:
        return self.moves[:, None, :, None] * jnp.diag(which)[:, None]


class Exact(NamedTuple):
    """Each error's parts, and the spectral radius of the second moments' recursion, less 1."""

    errors: dict[str, Shares]
    growth: float


def make_chain(dynamics: Dynamics, centre: Array, time: ArrayLike = 0.0) -> Chain:
    """Return the chain of x − centre, for step sizes that do not decay."""

    def directions(x: Array) -> Array:
        [noise] = dynamics.noises(x, jnp.asarray(time, float), every=True)
        return noise.direction

    task, size = dynamics.task(), len(centre)
    [source] = dynamics.law.sources(task, dynamics.params)
    top = jnp.concatenate([jax.jacfwd(with_true_slopes(directions))(centre), directions(centre)[..., None]], -1)
    held = dynamics.by_entry(dict.fromkeys(dynamics.bound.rule.memory, 1))[:, None]
    now = jnp.column_stack([jnp.eye(size), centre])
    top = jnp.where(held, top - now, dynamics.step_sizes(jnp.ones(()))[:, None] * top)
    changes = jnp.pad(top, ((0, 0), (0, 1), (0, 0)))
    chance, (place, next_place), first = source.probability, jnp.zeros((2, len(top)), int), jnp.ones(1)
    if source.link is not None:  # a state that the stationary law leaves out may still come first
        assert isinstance(dynamics.law, Transitions)
        listing, mdp, (place, next_place, _) = dynamics.law.listing, task.mdp, source.link
        chance, first = listing.chances(mdp, mdp.behaviour), listing.first_places(mdp, mdp.behaviour)
    return Chain(jnp.where(chance[:, None, None] > 0, changes, 0), chance, place, next_place, first)


def mean_chain(dynamics: Dynamics, chain: Chain) -> Chain:
    """Return the chain without noise, whose one step is the stationary mean of the others."""
    [source] = dynamics.law.sources(dynamics.task(), dynamics.params)
    nowhere = jnp.zeros(1, int)
    return Chain(jnp.tensordot(source.probability, chain.changes, 1)[None], jnp.ones(1), nowhere, nowhere, jnp.ones(1))


def fixed_point(dynamics: Dynamics, start: Array) -> Array:
    """Return the mean update's fixed point that is nearest the start. About it, small errors lose no digits."""
    mean = mean_chain(dynamics, make_chain(dynamics, start)).changes[0]
    return start - jnp.linalg.pinv(mean[:-1, :-1], rtol=max(1e-7, 100 * jnp.finfo(mean.dtype).eps)) @ mean[:-1, -1]


def one_step(chain: Chain, degree: int) -> Steps:
    """Return the map of the moments of this degree. For degree 2 it is X ← E[MXMᵀ]."""
    places, each = len(chain.first), chain.chance[:, None, None] * lifted(chain.changes, degree)
    moves = jnp.zeros((places, places)).at[chain.next_place, chain.place].add(chain.chance)
    change = jnp.zeros((places, places, *each.shape[1:])).at[chain.next_place, chain.place].add(each)
    return Steps(moves, jnp.ones(each.shape[1], bool), change.swapaxes(1, 2))


def doubled(steps: Steps) -> Steps:
    """Return the map of twice as many steps."""
    far = steps.kept & (jnp.abs(jnp.einsum("piqi->qi", steps.change)).max(0) > 0.5)
    moves, kept, change = steps.moves, steps.kept & ~far, steps.change + steps.carried(far)
    twice = jnp.tensordot(change, change + steps.carried(kept)) + jnp.tensordot(moves, change, 1) * kept[:, None, None]
    moves = moves @ moves  # its columns sum to 1, and their rounding would double with each squaring
    return Steps(moves / jnp.maximum(moves.sum(0), 1e-300), kept, twice)


def moments(chain: Chain, x: Array, horizon: Any, degree: int) -> tuple[Array, Array]:
    """Return the mean of the monomials over the steps t < T, and at T. It is differentiable if T is not traced."""
    first = jnp.outer(chain.first, monomials(x, degree))

    def double(_: Array, current: tuple) -> tuple:
        left, steps, block, total, now = current  # `block` sums the moments over as many steps as `steps` takes
        total, now = jnp.where(left % 2, jnp.stack([block + steps(total), steps(now)]), jnp.stack([total, now]))
        return left // 2, doubled(steps), block + steps(block), total, now

    bits = horizon.bit_length() if isinstance(horizon, int) else 64 - jax.lax.clz(jnp.int64(horizon))
    *_, total, now = jax.lax.fori_loop(0, bits, double, (horizon, one_step(chain, degree), first, 0 * first, first))
    return total.sum(0) / horizon, now.sum(0)


def mean_errors(
    dynamics: Dynamics, chain: Chain, start: Array, centre: Array, degree: int, *, last: bool
) -> dict[str, Mean]:
    """Return each error's mean over t < T or, if `last`, at T. It is exact for those of at most this degree."""
    found = moments(chain, start - centre, dynamics.numbers["horizon"], degree)[last]
    return polynomial_means(lambda x: dynamics.errors(centre + x), found, len(start), degree)


def lifted_degrees(posed: Posed, errors: tuple[str, ...] | None = None) -> dict[str, int]:
    """Return the degree of the moments that give each error, by default all, or raise NotPredictable."""
    dynamics, form, numbers = posed.dynamics, posed.form, posed.dynamics.numbers
    degrees = {name: max(form.degrees[name], 2) for name in errors or form.degrees}
    obstacles = {
        "the rule chooses its own actions": dynamics.bound.rule.policy or dynamics.bound.rule.sampler,
        "there is a projection": "radius" in numbers,
        "an update is made of several samples": 1 < dynamics.batch < np.inf,
        "the start is random": posed.drawn or len(posed.starts) > 1,
        "the update is not affine in the params": not form.affine,
        **{f"the error {name!r} is no polynomial in the params": one > MAX_DEGREE for name, one in degrees.items()},
    }
    if reason := next((reason for reason, found in obstacles.items() if found), None):
        raise NotPredictable(reason)
    size, (outcomes, places) = posed.starts.shape[1], count_outcomes(dynamics, posed.starts[0])
    count = math.comb(size + int(max(degrees.values())), size)
    if max(places, 1) * count > MAX_MOMENTS or outcomes * count**2 > MAX_ENTRIES:
        raise NotPredictable("the problem is too large")
    return {name: int(degree) for name, degree in degrees.items()}


def predict(posed: Posed, *, last: bool) -> Exact:
    """Return an affine rule's exact errors, or raise NotPredictable. Where a moment overflows they are infinite."""
    dynamics, degrees, errors = posed.dynamics, lifted_degrees(posed), dict[str, Shares]()
    if posed.form.timed or dynamics.bound.varying_steps(dynamics.numbers):
        raise NotPredictable("the step changes with time")
    for degree in sorted({2, *degrees.values()}):
        solve = partial(_solve, dynamics, posed.starts[0], degree, last, bool(dynamics.batch == np.inf))
        means, whole_map = jax.device_get(solve(np.float64(0)))
        nudged = jax.device_get(solve(np.float64(NUDGE))[0]) if dynamics.numbers["horizon"] > NUDGED_FROM else means
        errors |= {name: _shares(means[name], nudged[name]) for name in degrees if degrees[name] == degree}
        if degree == 2:
            growth = _growth(whole_map, posed.starts.shape[1])
    return Exact(errors, growth)


@np.errstate(invalid="ignore")
def _shares(means: tuple[Mean, Mean], nudged: tuple[Mean, Mean]) -> Shares:
    """Each pair is of the mean path, and of the runs."""
    path, total = (np.nan_to_num(one.value, nan=np.inf, posinf=np.inf, neginf=np.inf) for one in means)
    doubts = [abs(one.value - other.value) + ROUNDING * one.terms for one, other in zip(means, nudged, strict=True)]
    if np.isfinite(total) and not sum(doubts) <= ACCURACY * abs(total):
        raise NotPredictable("rounding spoils it")
    return Shares(total, total - path if np.isfinite(path) else np.zeros(()))


def _growth(whole_map: NDArray, size: int) -> float:
    second = factors(size, 2)[:, 1] < size
    square = whole_map[:, second][..., second].reshape(len(whole_map) * second.sum(), -1)
    return float(np.abs(np.linalg.eigvals(square)).max() - 1) if np.isfinite(square).all() else math.inf


@partial(jax.jit, static_argnums=(2, 3, 4), compiler_options=cpu_options(brief=True))
def _solve(
    dynamics: Dynamics, start: Array, degree: int, last: bool, noiseless: bool, nudge: Array
) -> tuple[dict[str, tuple[Mean, Mean]], Array]:
    chain = make_chain(dynamics, centre := fixed_point(dynamics, start))
    chain = chain._replace(changes=chain.changes * (1 + nudge))
    paths = totals = mean_errors(dynamics, still := mean_chain(dynamics, chain), start, centre, degree, last=last)
    if not noiseless:
        totals = mean_errors(dynamics, chain, start, centre, degree, last=last)
    steps = one_step(still if noiseless else chain, degree)
    return {name: (paths[name], totals[name]) for name in totals}, steps.change + steps.carried(steps.kept)
