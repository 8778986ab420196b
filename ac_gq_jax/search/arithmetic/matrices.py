"""LAPACK's routines without rounding. Each is written for one matrix."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from flint import acb, acb_mat, arb, fmpq_mat
from numpy.typing import NDArray

from ac_gq_jax.search.arithmetic import scalars
from ac_gq_jax.search.arithmetic.arrays import Complex, Rule, each, matmul
from ac_gq_jax.search.arithmetic.scalars import ONE, YES, ZERO, OutOfReach, Real, Undecided


def _identity(size: int) -> NDArray:
    return np.where(np.eye(size, dtype=bool), np.array(ONE, object), np.array(ZERO, object))


def _less_outer(matrix: NDArray, column: NDArray, row: NDArray) -> NDArray:
    return each(scalars.subtract, matrix, each(scalars.multiply, column[:, None], row))


def _largest(values: NDArray) -> int:
    return int(np.argmax([abs(scalars.nearest_float(one)) for one in values]))


def _void(matrix: NDArray) -> Real | None:
    """Return what to answer if an entry is not a finite number."""
    if any(type(one) is float for one in matrix.flat):
        return math.nan
    return arb.nan() if any(map(scalars.is_unknown, matrix.flat)) else None


def lu(matrix: NDArray) -> list[NDArray]:
    factors, pivots, order = matrix.copy(), [], np.arange(len(matrix), dtype=np.int32)
    for k in range(min(matrix.shape)):
        pivots.append(pivot := k + _largest(factors[k:, k]))
        factors[[k, pivot]], order[[k, pivot]] = factors[[pivot, k]], order[[pivot, k]]
        if (each(scalars.equal, factors[k:, k], ZERO) != YES).any():
            factors[k + 1 :, k] = column = each(scalars.divide, factors[k + 1 :, k], factors[k, k])
            factors[k + 1 :, k + 1 :] = _less_outer(factors[k + 1 :, k + 1 :], column, factors[k, k + 1 :])
    return [factors, np.array(pivots, np.int32), order]


def triangular_solve(
    matrix: NDArray, right: NDArray, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **_: Any
) -> list[NDArray]:
    """A singular system's solution is undefined. It is not infinite, which could refute a bound."""
    if transpose_a == left_side:
        matrix, lower = matrix.T, not lower
    x, order = (right if left_side else right.T).copy(), np.arange(len(matrix))[:: 1 if lower else -1]
    for done, k in enumerate(order, 1):
        if not unit_diagonal:
            x[k] = math.nan if scalars.equal(matrix[k, k], ZERO) == YES else each(scalars.divide, x[k], matrix[k, k])
        x[order[done:]] = _less_outer(x[order[done:]], matrix[order[done:], k], x[k])
    return [x if left_side else x.T]


def cholesky(matrix: NDArray) -> list[NDArray]:
    root, rest = np.full_like(matrix, ZERO), matrix
    for k in range(len(matrix)):
        if not scalars.decided(scalars.less(ZERO, rest[0, 0])):
            return [np.full_like(matrix, math.nan)]
        root[k:, k] = each(scalars.divide, rest[:, 0], scalars.sqrt(rest[0, 0]))
        rest = _less_outer(rest[1:, 1:], rest[1:, 0], each(scalars.divide, rest[1:, 0], rest[0, 0]))
    return [root]


def _roots(matrix: NDArray) -> list[tuple[Real, Real]]:
    """Return the eigenvalues of a matrix of fractions, as real and imaginary parts. A repeated one is one object."""
    found: list[tuple[Real, Real]] = []
    for factor, count in fmpq_mat(matrix.tolist()).charpoly().factor()[1]:
        if factor.degree() == 1:
            found += [(-factor[0] / factor[1], ZERO)] * count
        else:
            roots: Any = factor.complex_roots()  # with their multiplicities, though FLINT's types leave those out
            found += [(root.real, root.imag) for root, _ in roots] * count
    return found


def _symmetric_eigenvalues(matrix: NDArray) -> list[Real]:
    """By Weyl's inequality, each lies within the norm of the intervals' radii of that of their centres."""
    if len(matrix) == 1:
        return [matrix[0, 0]]
    if (void := _void(matrix)) is not None:
        return [void] * len(matrix)
    centres = each(lambda one: one if scalars.is_fraction(one) else _short_centre(one), matrix)
    doubts = [abs(one - centre) for one, centre in zip(matrix.flat, centres.flat, strict=True) if one is not centre]
    values = sorted((real for real, _ in _roots(centres)), key=lambda one: arb(one).mid())
    return [one + arb(0, sum(doubts, arb(0)).upper()) for one in values] if doubts else values


def _short_centre(interval: arb) -> Real:
    return ZERO if abs(interval) < arb(2) ** -scalars.LONGEST else interval.mid().fmpq()


def _eigenvectors(matrix: NDArray, values: list[Real]) -> NDArray:
    """The product of (A − μI)/(λ − μ) over the other eigenvalues μ projects onto λ's own space.

    Where two eigenvalues cannot be told apart, an entry of their vectors is known only to lie in [−1, 1].
    """
    size = len(matrix)
    vectors = each(lambda _: arb(0, 1), matrix)
    for value in {id(one): one for one in values}.values():
        projector = _identity(size)
        for other in (one for one in values if one is not value):
            shifted = each(scalars.subtract, matrix, each(scalars.multiply, _identity(size), other))
            projector = each(scalars.divide, matmul(projector, shifted), scalars.subtract(value, other))
        for place in (place for place, one in enumerate(values) if one is value):
            k = _largest(projector.diagonal())
            vector = each(scalars.divide, projector[:, k], scalars.sqrt(projector[k, k]))
            if _void(vector) is None:
                vectors[:, place] = vector
            projector = _less_outer(projector, vector, vector)
    return vectors


def eigh(matrix: NDArray, *, lower: bool, subset_by_index: Any, **_: Any) -> list[NDArray]:
    if subset_by_index not in (None, (0, len(matrix))):
        raise OutOfReach("it asks for only some of the eigenvalues")
    matrix = np.where(np.tri(len(matrix), dtype=bool) == lower, matrix, matrix.T)
    values = _symmetric_eigenvalues(matrix)
    return [_eigenvectors(matrix, values), np.array(values, object)]


def svd(matrix: NDArray, *, compute_uv: bool, full_matrices: bool, **_: Any) -> list[NDArray]:
    if len(matrix) < matrix.shape[1]:
        values, *vectors = svd(matrix.T, compute_uv=compute_uv, full_matrices=full_matrices)
        return [values, *(one.T for one in vectors[::-1])]
    gram = matmul(matrix.T, matrix)
    squares = _symmetric_eigenvalues(np.where(np.tri(len(gram), dtype=bool), gram, gram.T))[::-1]
    values = each(scalars.sqrt, np.array(squares, object))
    if not compute_uv:
        return [values]
    right = _eigenvectors(gram, squares)
    left = np.full((len(matrix), len(matrix) if full_matrices else len(gram)), math.nan, object)
    left[:, : len(gram)] = each(scalars.divide, matmul(matrix, right), values)
    return [values, each(lambda one: one if scalars.is_finite(one) == YES else arb(0, 1), left), right.T]


def eigenvalues(matrix: NDArray) -> list[NDArray]:
    if (void := _void(matrix)) is not None:
        return [np.full(len(matrix), void, object)] * 2
    if all(map(scalars.is_fraction, matrix.flat)):
        return list(np.array(_roots(matrix), object).T)
    try:
        found = acb_mat(each(acb, matrix).tolist()).eig(multiple=True)
    except ValueError:
        raise Undecided("intervals cannot separate the eigenvalues of one of its matrices") from None
    return list(np.array([(one.real, one.imag) for one in found], object).T)


def _stacked(routine: Callable[..., list[NDArray]], *stacks: NDArray, **params: Any) -> list[NDArray]:
    batch = stacks[0].shape[:-2]
    results = [routine(*(one[at] for one in stacks), **params) for at in np.ndindex(batch)]
    return [np.stack(parts).reshape(batch + parts[0].shape) for parts in zip(*results, strict=True)]


def _eig(stack: NDArray, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any) -> Complex:
    if compute_left_eigenvectors or compute_right_eigenvectors:
        raise OutOfReach("it needs the eigenvectors of a matrix that may not be symmetric")
    return Complex(*_stacked(eigenvalues, stack))


RULES: dict[str, Rule] = {
    routine.__name__: partial(_stacked, routine) for routine in (lu, triangular_solve, cholesky, eigh, svd)
} | {"eig": _eig}
