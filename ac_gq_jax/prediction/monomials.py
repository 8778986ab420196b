"""The monomials of one degree in z = (x, 1): how a linear map moves them, and a polynomial's mean from theirs."""

from collections.abc import Callable
from functools import cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray


class Mean(NamedTuple):
    """A polynomial's mean, and the size of the terms that were summed for it. Rounding is in proportion to that."""

    value: Array
    terms: Array


def factors(size: int, degree: int) -> NDArray:
    """Return each monomial's factors, as ascending places in z. The last monomial is the constant 1."""
    return np.array(list(combinations_with_replacement(range(size + 1), degree)))


def _places(size: int, wanted: Any) -> NDArray:
    """Return where the monomials with these factors stand among those of their degree."""
    places = {tuple(one): place for place, one in enumerate(factors(size, len(wanted[0])))}
    return np.array([places[tuple(one)] for one in wanted])


def monomials(x: Float[Array, " size"], degree: int) -> Float[Array, " monomials"]:
    return jnp.append(x, 1)[factors(len(x), degree)].prod(-1)


def lifted(change: Float[Array, "maps z z"], degree: int) -> Float[Array, "maps monomials monomials"]:
    """Return what z ← z + change·z adds to each monomial. The identity is left out: it would round a small step."""
    if degree == 1:
        return change
    size = change.shape[-1] - 1
    table, lower = factors(size, degree), lifted(change, degree - 1)
    parent, last = _places(size, table[:, :-1]), table[:, -1]  # each is a lower monomial times its last factor
    parents, unmoved = lower[:, parent], np.eye(lower.shape[-1])[parent]
    steps, changes = (change + np.eye(size + 1))[:, last], change[:, last]

    def by_factor(position: int) -> Array:
        rest, factor = _places(size, np.delete(table, position, 1)), table[:, position]
        repeats = (table == factor[:, None]).sum(1)
        return (parents[..., rest] * steps[..., factor] + unmoved[:, rest] * changes[..., factor]) / repeats

    return jnp.asarray(sum(map(by_factor, range(degree))))


def polynomial_means(
    function: Callable[[Array], dict[str, Array]],
    moments: Float[Array, " monomials"],
    size: int,
    degree: int,
    still: float = 0.0,
) -> dict[str, Mean]:
    """Return the means of polynomials of at most this degree, by interpolating them as far out as x spreads.

    An entry that does not spread at all is moved by `still`. That changes no mean, but its derivative needs it.
    """
    powers, nodes, to_weights = _lattice(size, degree)
    first, second = (_places(size, [[i] * power + [size] * (degree - power) for i in range(size)]) for power in (1, 2))
    spread = jax.lax.stop_gradient(jnp.sqrt(jnp.abs(moments[second])) + jnp.abs(moments[first]))
    spread = jnp.where(spread == 0, still, spread)
    units = (spread**powers).prod(-1)
    weights = to_weights @ jnp.where(units > 0, moments / jnp.where(units > 0, units, 1), 0 * units)
    values = jax.lax.map(function, nodes * spread)
    return {name: Mean(weights @ one, jnp.abs(weights) @ jnp.abs(one)) for name, one in values.items()}


def coefficients(function: Callable[[Array], Array], size: int, degree: int) -> Float[Array, "monomials ..."]:
    """Return those of the `monomials` in a polynomial of at most this degree, whose values may be arrays."""
    _, nodes, to_weights = _lattice(size, degree)
    return jnp.tensordot(to_weights.T, jax.vmap(function)(jnp.asarray(nodes)), 1)


def _lattice(size: int, degree: int) -> tuple[NDArray, ...]:
    """Return each monomial's powers of x, as many nodes, and the matrix that takes moments to the nodes' weights.

    Each is a new object, since JAX goes on using 32 bits for an array that it once converted so.
    """
    return tuple(array.view() for array in _solve_lattice(size, degree))


@cache
def _solve_lattice(size: int, degree: int) -> tuple[NDArray, NDArray, NDArray]:
    powers = (factors(size, degree)[..., None] == np.arange(size)).sum(1)
    nodes = (powers + 1) // 2 * np.where(powers % 2, 1.0, -1.0)  # 0, 1, −1, 2, −2 and so on
    at_nodes = np.column_stack([nodes, np.ones(len(nodes))])[:, factors(size, degree)].prod(-1)
    return powers, nodes, np.linalg.inv(at_nodes.T)
