"""Exact answers for a finite MDP, by S×S linear algebra.

The functions of a policy are pure JAX, in the precision of the caller's JAX mode. `optimal_values` and `mixing` are
NumPy, in float64.
"""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpy.typing import NDArray

from ac_gq_jax.mdp.model import MDP

Table = Float[Array, "states actions"]


def expected_reward(mdp: MDP) -> Table:
    """Return r(s, a), the mean reward of each pair."""
    return jnp.sum(jnp.asarray(mdp.transition) * mdp.reward, -1)


def state_chain(mdp: MDP, policy: Table) -> Float[Array, "states states"]:
    """Return the transition matrix between states under a policy."""
    chex.assert_shape(policy, mdp.available.shape)
    return jnp.einsum("sa,sat->st", policy, mdp.transition)


def stationary_law(mdp: MDP, policy: Table) -> Table:
    """Return μ(s, a), the stationary law of pairs (actor-critic Eq 1). It must be unique."""
    # Adding 1νᵀ to the singular I − P makes it invertible, with μᵀ(I − P + 1νᵀ) = νᵀ.
    matrix = jnp.eye(mdp.states) - state_chain(mdp, policy) + mdp.start
    return jnp.maximum(jnp.linalg.solve(matrix.T, jnp.asarray(mdp.start)), 0)[:, None] * policy


def occupancy(mdp: MDP, policy: Table, gamma: ArrayLike) -> Table:
    """Return φ(s, a), the discounted occupancy from the start. It sums to 1/(1 − γ) (actor-critic Eq 6)."""
    return _solve_discounted(mdp, policy, gamma, mdp.start, transposed=True)[:, None] * policy


def state_values(mdp: MDP, policy: Table, gamma: ArrayLike) -> Float[Array, " states"]:
    """Return V of a policy (actor-critic Eq 2)."""
    return _solve_discounted(mdp, policy, gamma, jnp.sum(policy * expected_reward(mdp), -1))


def _solve_discounted(mdp: MDP, policy: Table, gamma: ArrayLike, right: Array, transposed: bool = False) -> Array:
    """Solve with I − γP or its transpose. Under `jit`, the two share one factorisation."""
    matrix = jnp.eye(mdp.states) - gamma * state_chain(mdp, policy)
    right = jnp.asarray(right, matrix.dtype)
    if not transposed:
        return jnp.linalg.solve(matrix, right)
    return jax.vjp(partial(jnp.linalg.solve, matrix), right)[1](right)[0]


def q_values(mdp: MDP, policy: Table, gamma: ArrayLike) -> Table:
    """Return Q of a policy (actor-critic Eq 4). It is 0 for unavailable actions."""
    return expected_reward(mdp) + gamma * (mdp.transition @ state_values(mdp, policy, gamma))


def optimal_values(mdp: MDP, gamma: float, *, floor: float = 0.0) -> NDArray:
    """Return V*, by policy iteration, among policies that spread `floor` evenly over the available actions."""
    reward = np.sum(mdp.transition * mdp.reward, -1)
    explore = floor * mdp.available / mdp.available.sum(-1, keepdims=True)
    states, choice = np.arange(mdp.states), mdp.available.argmax(-1)
    while True:
        policy = explore + (1 - floor) * np.eye(mdp.actions)[choice]
        chain = np.einsum("sa,sat->st", policy, mdp.transition)
        values = np.linalg.solve(np.eye(mdp.states) - gamma * chain, np.sum(policy * reward, -1))
        q = np.where(mdp.available, reward + gamma * mdp.transition @ values, -np.inf)
        # Ties within rounding must not count as gains, or the loop could cycle.
        better = q.max(-1) > q[states, choice] + 1e-12 * np.abs(values).max()
        if not better.any():
            return values
        choice = np.where(better, q.argmax(-1), choice)


class Mixing(NamedTuple):
    """How fast a chain forgets its start.

    Attributes:
        rate: the second largest modulus of an eigenvalue. It is 1 if the chain never mixes.
        time: the first t at which every start is within 1/4 of the stationary law in total variation, or infinity.
    """

    rate: float
    time: float


def mixing(mdp: MDP, policy: NDArray) -> Mixing:
    """Return the mixing of the states under a policy (Greedy-GQ Assumption 4, actor-critic Assumption 2.8)."""
    chain = np.einsum("sa,sat->st", policy, mdp.transition)
    rate = float(np.sort(np.abs(np.linalg.eigvals(chain)))[-2]) if mdp.states > 1 else 0.0
    if rate > 1 - 1e-10:
        return Mixing(1.0, np.inf)
    law = np.linalg.solve((np.eye(mdp.states) - chain + mdp.start).T, mdp.start)

    def mixed(power: NDArray) -> bool:
        return bool(np.abs(power - law).sum(-1).max() / 2 <= 0.25)

    # The distance never grows, so square until mixed and then bisect.
    squares = [chain]
    while not mixed(squares[-1]):
        squares.append(squares[-1] @ squares[-1])
    time, power = 0, np.eye(mdp.states)
    for exponent in reversed(range(len(squares))):
        if not mixed(longer := power @ squares[exponent]):
            time, power = time + 2**exponent, longer
    return Mixing(rate, float(time + 1) if mdp.states > 1 else 0.0)
