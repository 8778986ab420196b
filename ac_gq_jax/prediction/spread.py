"""The Gaussian spread of an iterate around its mean path, as a few points at which to measure an error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import polar

from ac_gq_jax.actor_critic.kernel import matrix_root

PAIRS = 128  # of opposite nodes, over all starts. Fewer than the entries of x could not have covariance I


class Spread(NamedTuple):
    """Each start's covariances at one time.

    Attributes:
        white: Σ, the iterate's covariance if each sample's whole effect came at once.
        pending: K, the covariance of the part of that effect which a Markov chain has yet to deliver.
    """

    white: NDArray
    pending: NDArray


def gaussian_nodes(starts: int, size: int) -> NDArray:
    """Return a fixed quadrature rule for N(0, I), dealt among the starts, as (starts, size, nodes).

    It has the first three moments exactly, so it is exact for a quadratic that the starts share.
    """
    from scipy.stats import norm, qmc  # only here: it is slow to import

    count = starts * -(-PAIRS // starts)
    points = norm.ppf(qmc.Sobol(size, rng=0).random_base2((count - 1).bit_length())[:count])
    whitened, _ = polar(points)
    nodes = (np.sqrt(count) * whitened).reshape(starts, -1, size).swapaxes(1, 2)
    return np.concatenate([nodes, -nodes], -1)


def semidefinite(covariance: NDArray) -> NDArray:
    """Return covariances without the negative eigenvalues that rounding leaves."""
    root = matrix_root(covariance)
    return root @ root.swapaxes(1, 2)


def offsets(spread: Spread, scale: float, nodes: NDArray) -> NDArray:
    """Return the nodes with covariance Σ(Σ + K)⁻¹Σ, as (starts, nodes, size), for steps `scale` times as long.

    That is Σ − K to first order, as for any slow reversible chain, and it stays positive however slow the chain is.
    """
    total = spread.white + scale * spread.pending
    root = np.linalg.cholesky(total + np.eye(total.shape[-1]) * (1e-12 * total + 1e-300))  # noise may miss a direction
    return np.sqrt(scale) * (spread.white @ np.linalg.solve(root.swapaxes(1, 2), nodes)).swapaxes(1, 2)
