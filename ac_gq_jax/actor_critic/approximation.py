"""ε of Assumption 2.5, measured: how well the best critic in the ball fits Q*, at the worst of several policies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from ac_gq_jax.jax_tools.projection import project

POWER = 32  # the search descends this p-norm, which is smooth and close to the maximum
MAX_STEPS = 400
PRECISION = 1e-3  # of the largest |Q*|: a fit this good counts as finished


class Search(NamedTuple):
    point: Any
    previous: Any
    step_size: Array
    best: Array  # the least sup-norm error so far
    steps: Array


def worst_approximation_error(
    table: Callable[[Any], Array], centre: Any, radius: Array, targets: Array, mask: Array
) -> Array:
    """Return the largest, over `targets`, of the least sup-norm error found for table(w) with w in the ball (Eq 9).

    It is an upper bound: projected gradient descent finds a good critic, and maybe not the best. The search goes
    from the last target to the first, and leaves a target as soon as it cannot be the worst.
    """

    def fit(carry: tuple[Any, Array], target: Array) -> tuple[tuple[Any, Array], None]:
        start, worst = carry

        def errors(point: Any) -> tuple[Array, Array]:
            gap = jnp.where(mask, table(point) - target, 0)
            top = jax.lax.stop_gradient(jnp.abs(gap).max())
            scale = jnp.maximum(top, 1e-30)
            return scale * jnp.sum((gap / scale) ** POWER) ** (1 / POWER), top

        def descend(search: Search) -> Search:
            ahead = optax.tree.add_scale(search.point, 0.9, optax.tree.sub(search.point, search.previous))
            gradient, _ = jax.grad(errors, has_aux=True)(ahead)
            trial = project(optax.tree.add_scale(ahead, -search.step_size, gradient), radius, centre)
            smooth, top = errors(trial)
            better = smooth < errors(search.point)[0]
            point = optax.tree.where(better, trial, search.point)  # a failed step also drops the momentum
            step_size = search.step_size * jnp.where(better, 1.2, 0.5)
            return Search(point, search.point, step_size, jnp.fmin(search.best, top), search.steps + 1)

        top = errors(start)[1]
        enough = jnp.maximum(worst, PRECISION * jnp.abs(targets).max())
        search = Search(start, start, top, top, jnp.int32(0))
        search = jax.lax.while_loop(lambda s: (s.best > enough) & (s.steps < MAX_STEPS), descend, search)
        return (search.point, jnp.maximum(worst, search.best)), None

    return jax.lax.scan(fit, (centre, jnp.zeros((), targets.dtype)), targets, reverse=True)[0][1]
