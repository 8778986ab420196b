"""The critic's tangent kernel, and its infinite-width limit: a Gaussian process at the start, and a fixed kernel."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike, NDArray

from ac_gq_jax.actor_critic.critic import ACTIVATIONS, Critic

# Enough terms for 1e-9 with tanh and GELU. ELU's kink leaves about 1e-4 between nearly equal inputs.
TERMS = 128
GRID = np.linspace(-12, 12, 2401)


class Kernels(NamedTuple):
    """Matrices over the S·A pairs, in row-major order: the covariance of Q(w₀), and ∇Q∇Qᵀ."""

    covariance: NDArray
    tangent: NDArray


def infinite_width_kernels(inputs: ArrayLike, *, depth: int, activation: str = "tanh") -> Kernels:
    """Return the limits, as m grows, for a critic with (S, A, d) inputs and the `ntk` scaling."""
    x = np.asarray(inputs, np.float64).reshape(-1, np.shape(inputs)[-1])
    covariance = x @ x.T
    tangent = np.zeros_like(covariance)
    for _ in range(depth):
        deviation = np.sqrt(np.diag(covariance))
        correlation = np.clip(covariance / np.maximum(np.outer(deviation, deviation), 1e-300), -1, 1)
        moments = _relu_moments if activation == "relu" else partial(_smooth_moments, ACTIVATIONS[activation])
        values, slopes = moments(deviation, correlation)
        covariance, tangent = values, (tangent + covariance) * slopes
    return Kernels(covariance, tangent)


def _smooth_moments(activation: Callable, deviation: NDArray, correlation: NDArray) -> tuple[NDArray, NDArray]:
    """Return E[σ(u)σ(v)] and E[σ′(u)σ′(v)], for each two of some correlated normals."""
    levels, level_of = np.unique(deviation.round(12), return_inverse=True)
    with jax.enable_x64(True):
        points = np.outer(levels, GRID)
        values, slopes = map(np.asarray, jax.jvp(activation, (points,), (np.ones_like(points),)))
    return _gaussian_product(values, level_of, correlation), _gaussian_product(slopes, level_of, correlation)


def _relu_moments(deviation: NDArray, correlation: NDArray) -> tuple[NDArray, NDArray]:
    """The same in closed form, since a series is slow at a jump (Cho and Saul, "Kernel Methods for Deep Learning")."""
    sizes, angle = np.outer(deviation, deviation), np.arccos(correlation)
    np.fill_diagonal(angle, 0)
    both_positive = (np.pi - angle) / (2 * np.pi) * (sizes > 0)
    return sizes * (np.sin(angle) / (2 * np.pi) + both_positive * correlation), both_positive


def first_kernel(critic: Critic) -> Float[Array, "pairs pairs"]:
    """Return a network's ∇Q∇Qᵀ at w₀. Each layer's gradient is an outer product, so none need be held."""
    assert critic.head is not None
    x, scale, passes = critic.inputs.reshape(-1, critic.inputs.shape[-1]), jax.lax.rsqrt(critic.width), []
    for matrix in critic.initial:
        z = x @ matrix
        value, slope = jax.jvp(ACTIVATIONS[critic.activation], (z,), (jnp.ones_like(z),))
        passes.append((x, slope * scale, matrix))
        x = value * scale
    back, kernel = critic.head, jnp.zeros((len(x), len(x)), x.dtype)
    for x, slope, matrix in reversed(passes):
        change = back * slope
        kernel += (x @ x.T) * (change @ change.T)
        back = change @ matrix.T
    return kernel


def matrix_root(covariance: NDArray) -> NDArray:
    """Return the symmetric square root of a positive semi-definite matrix, or of each in a stack."""
    spectrum, basis = np.linalg.eigh(covariance)
    return basis * np.sqrt(np.maximum(spectrum, 0))[..., None, :] @ basis.mT


def _gaussian_product(values: NDArray, level_of: NDArray, correlation: NDArray) -> NDArray:
    """Return E[f_i(u)f_j(v)] for correlated standard normals, by Mehler's series in Hermite polynomials."""
    density = np.exp(-(GRID**2) / 2)
    density /= density.sum()
    hermite = [np.ones_like(GRID), GRID]
    for n in range(1, TERMS - 1):
        hermite.append((GRID * hermite[n] - np.sqrt(n) * hermite[n - 1]) / np.sqrt(n + 1))
    total = np.zeros_like(correlation)
    for coefficient in (np.array(hermite) * density @ values.T)[::-1, level_of]:
        total *= correlation
        total += np.outer(coefficient, coefficient)
    # The series is slowest on the diagonal, where the integral has one dimension anyway.
    np.fill_diagonal(total, (values**2 @ density)[level_of])
    return total
