"""Exact answers for a finite MDP, by S×S linear algebra.

The functions of a policy are pure JAX. They solve concrete inputs in float64, and traced ones in the precision of the
caller's JAX mode. `optimal_values` is NumPy, in float64. Values stop at terminal states.
"""

from dataclasses import replace
from functools import partial
from typing import cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, ArrayLike, Float
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.episodes import first_states
from ac_gq_jax.mdp.model import MDP, check_gamma
from ac_gq_jax.mdp.precision import RAREST, TOLERANCE, has_tracer, in_float64, widen
from ac_gq_jax.mdp.stationary import chain_law, host_law

Table = Float[Array, "states actions"]
TIE = 1e-13  # relative
LONGEST = TOLERANCE["float64"] / np.finfo(float).eps  # a value's rounding grows with the steps that it sums
MOST_POLICIES = 200  # that policy iteration evaluates. A few are usual


def expected_reward(mdp: MDP) -> Table:
    """Return r(s, a), the mean reward of each pair."""
    return jnp.sum(jnp.asarray(mdp.transition) * mdp.reward, -1)


def state_chain(mdp: MDP, policy: Table) -> Float[Array, "states states"]:
    """Return the transition matrix between states under a policy."""
    chex.assert_shape(policy, mdp.available.shape)
    return jnp.einsum("sa,sat->st", policy, mdp.transition)


@in_float64
def stationary_law(mdp: MDP, policy: Table) -> Table:
    """Return μ(s, a), the stationary law of pairs (actor-critic Eq 1).

    In episodes it is each pair's share of the transitions, and so 0 in a terminal state. It must be unique. Concrete
    arrays are refused otherwise; traced ones cannot be, and give one of the laws.
    """
    chain = state_chain(mdp, policy)
    if not has_tracer(chain, mdp.start, mdp.terminal):
        return jnp.asarray(_pair_law(widen(mdp), np.asarray(chain), np.asarray(policy)))
    chain = chain.astype(jnp.result_type(chain, float))
    if not has_tracer(mdp.terminal) and not mdp.terminal.any():
        return chain_law(chain)[:, None] * policy
    visits = chain_law(jnp.where(mdp.terminal[:, None], first_states(mdp).astype(chain.dtype), chain)) * ~mdp.terminal
    return (visits / visits.sum())[:, None] * policy


def behaviour_law(mdp: MDP) -> NDArray:
    """Return the behaviour's `stationary_law` in NumPy, which spares a run some compiling."""
    mdp = widen(replace(mdp, reward=None, features=None))
    return _pair_law(mdp, np.einsum("sa,sat->st", mdp.behaviour, mdp.transition), mdp.behaviour)


def sampled_law(mdp: MDP) -> Table:
    """Return the behaviour's `stationary_law` for another solver: not rounded to JAX's mode, unless it is traced."""
    if has_tracer(mdp.behaviour, mdp.transition, mdp.start, mdp.terminal):
        return stationary_law(mdp, mdp.behaviour)
    return cast(Table, behaviour_law(mdp))


def _pair_law(mdp: MDP, chain: NDArray, policy: NDArray) -> NDArray:
    if not (first := first_states(mdp)).any():
        raise InputError("Every episode starts in a terminal state, so nothing is sampled. Give the MDP another start.")
    law = host_law(np.where(mdp.terminal[:, None], first, chain))[:, None]
    if mdp.terminal.any():
        law = law * ~mdp.terminal[:, None] / law[~mdp.terminal].sum()
    return np.where((law > 0) & (policy > 0), np.maximum(law * policy, RAREST), law * policy)


def require_values(mdp: MDP, policy: ArrayLike, gamma: ArrayLike) -> None:
    """Refuse a discount under which a policy's values are not finite, or are lost in rounding, unless it is traced."""
    if has_tracer(mdp, gamma):
        return
    mdp, discount = widen(mdp), float(np.asarray(gamma))
    # Where taking every action never ends an episode, no policy does.
    check_gamma(discount, mdp, mdp.available if has_tracer(policy) else policy)
    if has_tracer(policy) or (1 - discount) * LONGEST >= 1:
        return
    later = np.where(mdp.terminal[:, None], 0, discount * np.einsum("sa,sat->st", policy, mdp.transition))
    *_, steps, singular = scipy.linalg.lapack.dgesv(np.eye(mdp.states) - later, np.ones(mdp.states))
    if singular or not np.abs(steps).max() <= LONGEST:
        raise InputError(
            f"At gamma {discount!r} a value sums over {LONGEST:.0e} steps or more, which is too many for float64 to "
            "solve. Pass a smaller discount, such as --gamma 0.999999."
        )


@in_float64
def occupancy(mdp: MDP, policy: Table, gamma: ArrayLike) -> Table:
    """Return φ(s, a), the discounted occupancy from the start. It sums to 1/(1 − γ) (actor-critic Eq 6)."""
    if not has_tracer(gamma):
        check_gamma(float(np.asarray(gamma)))
    visits = _solve_discounted(mdp, policy, gamma, mdp.start, transposed=True)
    return (visits / jnp.where(mdp.terminal, 1 - gamma, 1))[:, None] * policy  # a terminal state is never left


@in_float64
def state_values(mdp: MDP, policy: Table, gamma: ArrayLike) -> Float[Array, " states"]:
    """Return V of a policy (actor-critic Eq 2)."""
    return _solve_discounted(mdp, policy, gamma, jnp.sum(policy * expected_reward(mdp), -1))


def _solve_discounted(mdp: MDP, policy: Table, gamma: ArrayLike, right: Array, transposed: bool = False) -> Array:
    """Solve with I − γP or its transpose. Under `jit`, the two share one factorisation.

    It is the transpose's, which needs no row swaps. A swap would leak the rounding of one state's huge value into
    states that never reach it.
    """
    later = gamma * jnp.where(mdp.terminal[:, None], 0, state_chain(mdp, policy))
    require_values(mdp, policy, gamma)
    matrix = jnp.eye(mdp.states, dtype=jnp.result_type(later, float)) - later
    solve, right = partial(jnp.linalg.solve, matrix.T), jnp.asarray(right, matrix.dtype)
    return solve(right) if transposed else jax.vjp(solve, right)[1](right)[0]


@in_float64
def q_values(mdp: MDP, policy: Table, gamma: ArrayLike) -> Table:
    """Return Q of a policy (actor-critic Eq 4). It is 0 for unavailable actions."""
    future = jnp.where(mdp.terminal[:, None], 0, mdp.transition @ state_values(mdp, policy, gamma))
    return expected_reward(mdp) + gamma * future


@in_float64
def advantage(mdp: MDP, policy: Table, gamma: ArrayLike) -> Table:
    """Return A = Q − V of a policy. It is 0 for unavailable actions."""
    q = q_values(mdp, policy, gamma)
    return jnp.where(mdp.available, q - jnp.sum(policy * q, -1, keepdims=True), 0)


def _restarted_chain(mdp: MDP, policy: Table) -> Float[Array, "states states"]:
    return jnp.where(mdp.terminal[:, None], first_states(mdp), state_chain(mdp, policy))


@in_float64
def gain(mdp: MDP, policy: Table) -> Array:
    """Return a policy's long-run reward for each transition. Episodes follow one another, as in `stationary_law`.

    The chain must have one closed class. Concrete arrays are refused otherwise, and traced ones give NaN.
    """
    law = stationary_law(mdp, policy)
    mean = jnp.sum(law * expected_reward(mdp))
    if not has_tracer(law):
        return mean
    moves = _restarted_chain(mdp, policy) > 0
    leads_there = jax.lax.fori_loop(0, mdp.states, lambda _, so: so | (moves & so).any(-1), law.sum(-1) > 0)
    return jnp.where(leads_there.all(), mean, jnp.nan)


@in_float64
def bias(mdp: MDP, policy: Table) -> Float[Array, " states"]:
    """Return the h that solves h = r − gain + Ph, and has the mean 0 under the stationary distribution."""
    excess = jnp.where(mdp.terminal, 0, jnp.sum(policy * expected_reward(mdp), -1) - gain(mdp, policy))
    chain = _restarted_chain(mdp, policy)
    return jnp.linalg.solve(jnp.eye(mdp.states) - chain + stationary_law(mdp, policy).sum(-1), excess)


def optimal_values(mdp: MDP, gamma: float, *, floor: float = 0.0) -> NDArray:
    """Return V*, by policy iteration, among policies that spread `floor` evenly over the available actions.

    γ may be 1 if every episode ends.
    """
    if not 0 <= floor <= 1:
        raise InputError(f"floor is a probability, and must lie in [0, 1], but is {floor:g}.")
    mdp, gamma = widen(mdp), float(gamma)
    discount = np.where(mdp.terminal, 0, check_gamma(gamma, mdp))[:, None]
    reward = np.sum(mdp.transition * mdp.reward, -1)
    # Ties within rounding are no gains. A pair's rounding is that of the rewards that it can lead to, so a huge
    # penalty elsewhere hides nothing. It is carried beside each value, on the last axis.
    amounts = np.stack([reward, TIE * np.abs(reward)], -1)
    explore = floor * mdp.available / mdp.available.sum(-1, keepdims=True)
    moves = mdp.transition.reshape(-1, mdp.states)
    moves = csr_array(moves) if np.count_nonzero(moves) < moves.size / 10 else moves

    def policy_of(choice: NDArray) -> NDArray:
        return explore + (1 - floor) * np.eye(mdp.actions)[choice]

    def look_ahead(choice: NDArray, values: NDArray) -> NDArray:
        """Improve by steps of value iteration, so that news crosses a long corridor without a solve for each state."""
        for _ in range(mdp.states):
            pairs = amounts + discount[..., None] * (moves @ values).reshape(amounts.shape)
            if ((better := _surely_better(mdp, choice, pairs[..., 0], pairs[..., 1])) == choice).all():
                break
            choice, values = better, np.einsum("sa,sak->sk", policy_of(better), pairs)
        return choice

    choice, tried = mdp.available.argmax(-1), set[bytes]()
    while choice.tobytes() not in tried:
        if len(tried) == MOST_POLICIES:
            raise InputError(f"Policy iteration did not settle in {MOST_POLICIES} rounds. Pass a smaller --gamma.")
        tried.add(choice.tobytes())
        policy = policy_of(choice)
        matrix = np.eye(mdp.states) - discount * np.einsum("sa,sat->st", policy, mdp.transition)
        factors = scipy.linalg.lu_factor(matrix.T, check_finite=False)  # see _solve_discounted
        values = scipy.linalg.lu_solve(factors, np.einsum("sa,sak->sk", policy, amounts), 1, check_finite=False)
        choice = look_ahead(choice, values)
    require_values(mdp, policy, gamma)
    return values[:, 0]


def _surely_better(mdp: MDP, choice: NDArray, q: NDArray, doubt: NDArray) -> NDArray:
    """Return each state's best action if it beats the chosen one by more than their doubts, and else the chosen one."""
    surely = np.where(mdp.available, q - doubt, -np.inf)
    return np.where(surely.max(-1) > (q + doubt)[np.arange(mdp.states), choice], surely.argmax(-1), choice)
