"""What the graph of a chain says about it. These answers depend on no tolerance, unlike eigenvalues."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from ac_gq_jax.mdp.model import MDP


def moves(mdp: MDP, policy: NDArray) -> NDArray:
    """Return the (S, S) mask of the steps that can happen, given a policy or a mask of actions."""
    return np.any((np.asarray(mdp.transition) > 0) & (np.asarray(policy) > 0)[..., None], axis=1)


def reachable(graph: NDArray, sources: NDArray) -> NDArray:
    """Return the mask of the states that can be reached from the masked ones."""
    seen = frontier = sources
    while frontier.any():
        frontier = graph[frontier].any(0) & ~seen
        seen = seen | frontier
    return seen


def absorbing(graph: NDArray) -> NDArray:
    """Return the mask of the states that lead only to themselves."""
    return graph.diagonal() & (graph.sum(-1) == 1)


def closed_classes(graph: NDArray) -> list[NDArray]:
    """Return a mask for each recurrent class. The stationary law is unique when there is just one."""
    _, label = csgraph.connected_components(csr_array(graph), connection="strong")
    leaves = (graph & (label[:, None] != label)).any(-1)
    return sorted((label == closed for closed in np.setdiff1d(label, label[leaves])), key=np.argmax)


def period(graph: NDArray, members: NDArray) -> int:
    """Return the period of a recurrent class: the greatest common divisor of the lengths of its cycles."""
    inner = csr_array(graph[np.ix_(members, members)])
    depth = csgraph.dijkstra(inner, indices=0, unweighted=True).astype(int)
    origin, target = inner.nonzero()
    return int(np.gcd.reduce(depth[origin] + 1 - depth[target]))
