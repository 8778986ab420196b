"""Programs run without rounding, against the same programs in floating point and against known values."""

import math
from dataclasses import replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb, ctx, fmpq
from jax import lax
from jax.scipy import special

from ac_gq_jax import mdp as mdps
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.mdp.span import least_squares
from ac_gq_jax.search.arithmetic import interpreter, scalars
from ac_gq_jax.search.arithmetic.arrays import each
from ac_gq_jax.search.arithmetic.interpreter import ExactFunction, exactly
from ac_gq_jax.search.arithmetic.scalars import OutOfReach, Undecided
from ac_gq_jax.search.program import quick_jit
from ac_gq_jax.search.proof import as_fractions, written
from ac_gq_jax.search.ranges import Range
from ac_gq_jax.search.small_mdps import tiny_mdp

L = jnp.linalg
WHERE = np.array([2, 0, 2, 7])


@pytest.fixture(autouse=True)
def host():
    with on_host():
        yield


def exact(function, *arguments):
    arguments = [np.asarray(one, float) for one in arguments]
    return ExactFunction(function, *arguments)(*map(exactly, arguments))


def as_mdp(m):
    moves = jnp.stack([m**2 + jnp.eye(4), (m.T + 1) ** 2 + jnp.eye(4)[::-1]], 1)
    policy = (1 + m[:, :2] ** 2) / (1 + m[:, :2] ** 2).sum(-1, keepdims=True)
    return tiny_mdp(moves / moves.sum(-1, keepdims=True), m[:, 2:], policy, m.reshape(4, 2, 2))


def loops(m):
    def halvings(x):
        return lax.while_loop(lambda c: c[0] > 0.1, lambda c: (c[0] / 2, c[1] + 1), (jnp.abs(x), 0))

    backwards = lax.scan(lambda total, row: (total / 2 + row, total @ row), m[0], m, reverse=True)
    return jax.vmap(halvings)(m[0]), backwards, lax.cond(m[0, 0] > 0, jnp.negative, jnp.square, m[1])


def solvers(m):
    mdp = as_mdp(m)
    dependent = replace(mdp, features=mdp.features @ jnp.array([[1, 0, 1], [0, 1, 2]]))
    return (
        mdps.stationary_law(mdp, mdp.behaviour),
        mdps.optimal_q(mdp, 0.9),
        mdps.occupancy(mdp, mdp.behaviour, 0.9),
        mdps.td_fixed_point(mdp, 0.9, trace=0.5),
        mdps.td_fixed_point(dependent, 0.9),
    )


RATIONAL = {
    "moves": lambda m: (jnp.pad(m, 1)[::2].T, jnp.tile(m[0], 2), jnp.roll(m, 1), jnp.split(m, 2), jnp.tril(m)),
    "indexing": lambda m: (m[WHERE], m.at[WHERE].get(mode="fill"), m.at[1].set(m[0]), m[m[0].argmax(), m[1].argmin()]),
    "scatters": lambda m: (m.at[WHERE].add(m), m[0].at[WHERE].max(m[1]), m[0].at[WHERE].mul(m[1])),
    "reductions": lambda m: (m.prod(0), m.var(), m.min(1), m.cumsum(1), lax.cummax(m, reverse=True), (m > 0).sum()),
    "products": lambda m: (jnp.einsum("ab,cb,ad->dac", m, m, m), jnp.einsum("ab,ab->a", m, m), m[0] @ m[1]),
    "order": lambda m: (jnp.sort(m, 0), jnp.argsort(m), jnp.median(m), lax.top_k(m, 2), jnp.clip(m, -0.5, m[0])),
    "whole parts": lambda m: (jnp.round(2 * m), jnp.ceil(m), m % 0.75, jnp.sign(m), (3 * m).astype(int)),
    "infinities": lambda m: (m / (m > 0), jnp.nan_to_num(m / 0, posinf=7, neginf=-7), m * jnp.inf, (m - m) ** -2),
    "solves": lambda m: (L.solve(m, m[0]), L.inv(m.reshape(4, 2, 2) + 3 * jnp.eye(2)), L.matrix_power(m, 5)),
    "derivatives": lambda m: jax.grad(lambda m: L.solve(m, m[0]) @ m[WHERE % 4, 1])(m),
    "loops": loops,
    "our solvers": solvers,
}
IRRATIONAL = {
    "elementary": lambda m: (jnp.log(m), jnp.sqrt(m), jnp.tanh(m), jnp.abs(m) ** m, jax.nn.sigmoid(m), jnp.cbrt(m)),
    "entropies": lambda m: (jax.nn.softmax(m), special.logsumexp(m), special.rel_entr(m**2, jnp.maximum(m.T, 0))),
    "norms": lambda m: (L.norm(m), L.norm(m[:3], 2), L.norm(m[0], 3), L.slogdet(m), L.cholesky(m @ m.T + jnp.eye(4))),
    "spectra": lambda m: (L.eigvalsh(m + m.T), abs(L.eigh(m + m.T)[1]), abs(L.eigvals(m)).max()),
    "spectra of intervals": lambda m: (L.eigvalsh(jnp.exp(m + m.T)), L.eigvals(jnp.exp(m)).real.max()),
    "complex": lambda m: (abs(1 - m[0, 0] * L.eigvals(m)).max(), (L.eigvals(m) * (2 - 1j)).imag.max()),
    "fits": lambda m: (L.lstsq(jnp.exp(m[:, :2]), m[0])[0], L.pinv(m[:2]), L.pinv(jnp.outer(m[0], m[1]))),
    "our fits": lambda m: least_squares(m[:, :2], 1 + m[0] ** 2)[1],
}


@pytest.mark.parametrize("name", [*RATIONAL, *IRRATIONAL])
def test_a_program_gives_what_floats_give(name):
    function = (RATIONAL | IRRATIONAL)[name]
    in_floats, exactly_so = quick_jit(function), ExactFunction(function, np.zeros((4, 4)))
    for seed in range(4):
        matrix = np.random.default_rng(seed).integers(-8, 9, (4, 4)) / 4  # with ties and zeros, which floats hold
        pairs = zip(jax.tree.leaves(exactly_so(exactly(matrix))), jax.tree.leaves(in_floats(matrix)), strict=True)
        for found, expected in pairs:
            assert not isinstance(found, Undecided), found
            if found.dtype == object:
                assert name in IRRATIONAL or not any(isinstance(one, arb) for one in found.flat)
                assert all(one.rad() < 1e-10 for one in found.flat if isinstance(one, arb))
                found = each(scalars.nearest_float, found)
            np.testing.assert_allclose(found.astype(float), np.asarray(expected, float), rtol=1e-9, atol=1e-11)


def test_nothing_is_lost_to_cancellation_or_a_cut_off():
    def lossy(x):
        gram = jnp.array([[1, 1], [1, 1 + x**6]])
        return (1e16 + x) - 1e16, jnp.trace(L.pinv(gram) @ gram), L.matrix_rank(gram), 0.1 + 0.2 * x / x

    tiny, rank_by_trace, rank, decimal = (one.item() for one in exact(lossy, 0.001))
    assert (tiny, rank, decimal) == (fmpq(1, 1000), 2, fmpq(3, 10)) and abs(rank_by_trace - 2) < 1e-50


def test_intervals_hold_the_true_value():
    root, rounded_before = (one.item() for one in exact(lambda x: (jnp.sqrt(x), x * math.sqrt(2)), 2))
    with ctx.workprec(2000):
        assert root.contains(arb(2).sqrt()) and root.rad() < 1e-100
        assert rounded_before.contains(2 * arb(2).sqrt())


def test_a_repeated_eigenvalue_has_orthonormal_vectors():
    def rebuilt(m):
        values, vectors = L.eigh(m)
        return vectors * values @ vectors.T

    found = exact(rebuilt, np.eye(3) + 1)
    assert all(abs(one - expected) < 1e-50 for one, expected in zip(found.flat, (np.eye(3) + 1).flat, strict=True))


def test_a_tie_between_intervals_is_never_decided():
    def tied(x):
        same = jnp.sqrt(x) ** 2 > x
        return (
            same,
            jnp.where(same, 1.0, 3.0),
            same & (x < 0),
            same | (x > 0),
            jnp.stack([jnp.sqrt(x) ** 2, x]).argmax(),
        )

    same, either, neither, surely, choice = exact(tied, 2)
    assert (same, neither, surely) == (scalars.MAYBE, False, True) and isinstance(choice, Undecided)
    assert either.item().contains(1) and either.item().contains(3)


def test_a_singular_system_has_no_solution_and_not_an_infinite_one():
    assert all(map(scalars.is_undefined, exact(lambda m: L.solve(m, jnp.array([1.0, 0])), np.ones((2, 2)))))


def test_what_is_out_of_reach_spoils_only_what_depends_on_it(monkeypatch):
    monkeypatch.setattr(interpreter, "MOST_WORK", 10**4)
    fine, unknown, endless = exact(lambda x: (-x, special.i0e(x), lax.while_loop(lambda y: y > 0, jnp.abs, x)), 2)
    assert fine == -2 and isinstance(unknown, OutOfReach) and isinstance(endless, OutOfReach)
    assert "bessel_i0e" in str(unknown) and "too many" in str(endless)


def test_fractions_lie_exactly_in_their_simplex_and_ball():
    rng = np.random.default_rng(0)
    sphere = rng.normal(size=(50, 3))
    values = {"p": rng.dirichlet(np.ones(3), 50), "v": sphere / np.linalg.norm(sphere, axis=1, keepdims=True)}
    found = as_fractions(values, {"p": Range(0, 1, (50, 3), "law"), "v": Range(-1, 1, (50, 3), "ball")})
    assert (found["p"].sum(1) == 1).all() and ((found["v"] ** 2).sum(1) <= 1).all()
    for name, value in values.items():
        np.testing.assert_allclose(found[name].astype(float), value, atol=1e-13)


def test_a_number_is_written_exactly_or_marked():
    numbers = [fmpq(1, 3), fmpq(9, 10), fmpq(123, 1000), fmpq(1, 10**12), fmpq(900, 11881), fmpq(-7)]
    assert [Fraction(written(one)) for one in numbers] == [Fraction(str(one)) for one in numbers]
    assert [written(one) for one in (arb(2).sqrt(), fmpq(2, 3) ** 200, math.inf)] == ["≈1.414214", "≈6.0499e-36", "∞"]
