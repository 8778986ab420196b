"""Linear equations projected on the span of features: Φᵀ D (Xθ − y) = 0, where D holds the pairs' weights.

Forming ΦᵀDΦ would square the features' condition number, and make a feature that is small, or rarely met, look
like a dependent one. So dependence is decided without units or weights, and the equations are written in a basis Ψ
of the span that is orthonormal under D.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.linalg import qr, solve_triangular
from jaxtyping import Array, Bool, Float

from ac_gq_jax.mdp.precision import RAREST, compiled, defined_as, if_accurate

Rows = Float[Array, "pairs features"]
Columns = Float[Array, "features pairs"]
Square = Float[Array, "features features"]
Weights = Float[Array, " pairs"]
Mask = Bool[Array, " features"]

NEARLY_DEPENDENT = (
    "The features are so nearly dependent, on the pairs that are visited most, that float64 cannot solve for their "
    "weights. Use fewer features or better separated ones, such as orthogonal polynomials, or visit the pairs more "
    "evenly, as with --restart 0.05."
)


class Basis(NamedTuple):
    """An orthonormal basis of the features' span. It has a zero in the place of each dependent feature."""

    features: Rows
    coordinates: Columns  # ΨᵀD, which takes a function of pairs to its projection's coordinates
    kept: Mask  # independent features that span the others
    units: Float[Array, " features"]  # each feature's usual size, where it is not 0
    error: Array  # an estimate of the relative error that rounding causes in a least-squares fit


class Inverse(NamedTuple):
    """The solution of Aθ = b, where A = ΨᵀDX and b = ΨᵀDy."""

    a: Square
    shortest: Square  # takes b to the shortest θ
    moving: Square  # projects onto the directions of θ that A acts on
    error: Array  # an estimate of the relative error that rounding causes in θ


def rank(features: Float[Array, "*pairs features"], weights: Float[Array, "*pairs"]) -> int:
    """Return the rank of concrete features on the pairs of positive weight, whatever their units and weights."""
    return int(_independent(features, weights)[0].sum()) if features.size else 0


def least_eigenvalue(features: Rows, weights: Weights) -> float:
    """Return the least eigenvalue of ΦᵀDΦ, for independent features. It is accurate as the inverse's largest."""
    return float(np.linalg.norm(invert(accurate_basis(features, weights), features).shortest, 2) ** -2)


def accurate_basis(features: Array, weights: Array) -> Basis:
    """Return `make_basis`, or refuse features that are too nearly dependent."""
    basis = make_basis(features, weights)
    return basis._replace(coordinates=if_accurate(basis.coordinates, basis.error, NEARLY_DEPENDENT))


def least_squares(features: Array, weights: Array) -> tuple[Columns, Columns]:
    """Return ΨᵀD and (ΦᵀDΦ)⁺ΦᵀD. They take a function of pairs to its best fit, in the basis and in the features."""
    basis = accurate_basis(features, weights)
    inverse = invert(basis, features)
    return basis.coordinates, if_accurate(inverse.shortest @ basis.coordinates, inverse.error, NEARLY_DEPENDENT)


def orthogonal(rows: Rows, weights: Weights) -> tuple[Columns, Float[Array, " features"]]:
    """Return Gram and Schmidt's basis under D, as rows that are not normalised, and their squared norms."""
    basis, squares = list[Array](), list[Array]()
    for vector in rows.T:
        for earlier, square in zip(basis, squares, strict=True):
            vector -= earlier * (weights * earlier @ vector) / _nonzero(square)
        basis.append(vector)
        squares.append(weights * vector @ vector)
    return jnp.stack(basis), jnp.stack(squares)


def shortest_solutions(a: Square, kept: Mask) -> Square:
    """Return Aᵀ(AAᵀ)⁻¹, for an A that is 0 but for its kept rows. It is undefined if those are dependent."""
    return a.T @ jnp.linalg.inv(a @ a.T + jnp.diag(~kept))


def _plain_basis(features: Array, weights: Array) -> Basis:
    rows, weights = features.reshape(weights.size, -1), weights.reshape(-1)
    basis, squares = orthogonal(rows, weights)
    coordinates = basis * weights / jnp.sqrt(_nonzero(squares))[:, None]
    return Basis(rows, coordinates, squares > 0, jnp.ones_like(squares), jnp.zeros(()))


def _plain_inverse(basis: Basis, x: Array) -> Inverse:
    a = basis.coordinates @ x.reshape(basis.features.shape)
    shortest = shortest_solutions(a, basis.kept)
    return Inverse(a, shortest, shortest @ a, jnp.zeros(()))


@defined_as(_plain_basis)
@compiled
def make_basis(features: Float[Array, "*pairs features"], weights: Float[Array, "*pairs"]) -> Basis:
    """Return a basis of the features on the pairs of positive weight."""
    dtype = jnp.result_type(features, weights, float)
    rows, weights = features.reshape(weights.size, -1).astype(dtype), weights.reshape(-1).astype(dtype)
    visited = jnp.where(weights[:, None] > 0, rows, 0)
    kept, doubt = _independent(*stop_gradient((rows, weights)))
    coordinates, whitener = _orthonormalise(visited, weights, kept)
    units = _units(*stop_gradient((visited, weights)))

    # Rounding shows as a difference between two fits that only it tells apart. Weights that underflowed vary too.
    probe = jnp.cos(jnp.arange(len(rows), dtype=dtype) ** 2)
    varied = jnp.where(weights < 1e10 * RAREST, weights * (2 + probe), weights)
    other_coordinates, other_whitener = _orthonormalise(3 * visited[:, ::-1], varied, kept[::-1])
    fit, other = (coordinates @ probe) @ whitener, 3 * ((other_coordinates @ probe) @ other_whitener)[::-1]
    spread = jnp.abs(units * (fit - other)).max() / jnp.maximum(jnp.abs(units * fit).max(), 1)
    return Basis(rows, coordinates, kept, units, stop_gradient(jnp.maximum(doubt, spread)))


@defined_as(_plain_inverse)
@compiled
def invert(basis: Basis, x: Float[Array, "*pairs features"]) -> Inverse:
    """Solve the projected equations for X = Φ, which fits by least squares, or for X = Φ less some other term."""
    x, kept, eye = x.reshape(basis.features.shape), basis.kept, jnp.eye(len(basis.kept), dtype=basis.units.dtype)
    a = basis.coordinates @ x

    def terms(theta: Array) -> Array:
        """Return the size of the terms that cancel in Aθ. Rounding is in proportion to it."""
        return stop_gradient(jnp.abs(basis.coordinates) @ ((jnp.abs(basis.features) + jnp.abs(x)) @ (kept * theta)))

    sizes = _nonzero(terms(1 / basis.units))
    inverse = jnp.linalg.inv(jnp.where(kept, a / basis.units / sizes[:, None], eye))
    inverse = kept[:, None] * inverse / basis.units[:, None] / sizes
    # Two steps of the power method for Bauer's condition number, which no choice of units changes.
    reach = jnp.abs(stop_gradient(inverse)) @ sizes
    condition = (jnp.abs(stop_gradient(inverse)) @ terms(reach) / _nonzero(reach)).max()

    # Each column of A as a combination of the kept ones. Rounding must not tie a small feature to a large one.
    eps, combinations = jnp.finfo(a.dtype).eps, jnp.where(kept, eye, inverse @ a)
    noise = 4 * eps * jnp.outer(reach, basis.units @ jnp.abs(combinations))
    combinations -= stop_gradient(jnp.where(~kept & (jnp.abs(combinations) < noise), combinations, 0))
    axes, whitener = _orthonormalise(combinations.T, jnp.ones_like(sizes), kept)
    return Inverse(a, axes.T @ (whitener @ inverse), axes.T @ axes, eps * condition)


@compiled
def _independent(features: Array, weights: Array) -> tuple[Mask, Array]:
    """Return independent columns that span the rest to within rounding, and how unclear that distinction is."""
    rows = jnp.where(weights[..., None] > 0, features, 0.0).reshape(weights.size, -1)
    rows = rows / _nonzero(jnp.abs(rows).max(0))
    rows = rows / _nonzero(jnp.abs(rows).max(1, keepdims=True))
    triangle, order = qr(rows / _nonzero(jnp.linalg.norm(rows, axis=0)), mode="r", pivoting=True)
    # Each column's distance from the span of those taken before it.
    distances = jnp.abs(jnp.diagonal(triangle))
    distances = jnp.pad(distances, (0, len(order) - len(distances)))[jnp.argsort(order)]
    eps = jnp.finfo(rows.dtype).eps
    kept = distances > 4 * eps * sum(rows.shape) ** 0.5
    return kept, distances.max(where=~kept, initial=eps) / distances.min(where=kept, initial=1)


def _orthonormalise(rows: Rows, weights: Weights, kept: Mask) -> tuple[Columns, Square]:
    """Return ΨᵀD and W, where Ψ = ΦWᵀ is orthonormal under D and spans the kept columns.

    Elimination takes the heaviest rows first and leaves exact zeros in them, so their rounding does not swamp the light
    ones. Scaling by powers of two rounds nothing.
    """
    roots, units = _power_of_two(jnp.sqrt(stop_gradient(weights))), _power_of_two(jnp.abs(rows).max(0))
    count = len(kept)
    # A column that is not kept gets a row of its own, so that the shapes do not depend on the rank.
    scaled = jnp.where(kept & (weights[:, None] > 0), roots[:, None] * (rows / units), 0)
    factors, _, order = jax.lax.linalg.lu(jnp.vstack([scaled, jnp.diag(~kept)]))
    lower = (jnp.tril(factors, -1) + jnp.eye(len(factors), count, dtype=rows.dtype))[jnp.argsort(order)][: len(rows)]
    weighted = lower.T * (weights / roots / roots)
    root = jnp.linalg.cholesky(weighted @ lower + jnp.diag(~kept))
    undo = solve_triangular(factors[:count], jnp.diag(kept / units), trans="T")
    both = solve_triangular(root, jnp.hstack([weighted * roots, undo]), lower=True)
    return both[:, :-count], both[:, -count:]


def _units(rows: Rows, weights: Weights) -> Float[Array, " features"]:
    """Return each column's mean size, under weights in proportion to its share of E[φ²]."""
    shares = jnp.sqrt(weights)[:, None] * jnp.abs(rows) / _nonzero(jnp.abs(rows).max(0))
    shares = (shares / _nonzero(shares.max(0))) ** 2
    return _nonzero(jnp.sum(shares * jnp.abs(rows), 0) / _nonzero(shares.sum(0)))


def _power_of_two(sizes: Array) -> Array:
    """Return the power of two that is within a factor of two of each size, or 1 for 0."""
    sizes = _nonzero(stop_gradient(sizes))
    return sizes / (2 * jnp.frexp(sizes)[0])


def _nonzero(sizes: Array) -> Array:
    return jnp.where(sizes == 0, 1, sizes)
