"""What learning rules aim at. These are pure JAX, so they serve in a rule's `prepare`, in its errors and in a bound."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.exact import (
    Table,
    expected_reward,
    optimal_values,
    q_values,
    require_values,
    sampled_law,
    state_values,
)
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.precision import compiled, defined_as, has_tracer, if_accurate, in_float64
from ac_gq_jax.mdp.span import Square, accurate_basis, invert, orthogonal, shortest_solutions

SINGULAR = (
    "TD has no unique fixed point on this MDP: its matrix A is singular on the features, or too nearly so for float64. "
    "Use other --features, another --gamma, or a behaviour nearer to the target policy."
)


def greedy_policy(mdp: MDP, q: Table) -> Table:
    """Return the policy that takes the first of each state's best available actions."""
    return jax.nn.one_hot(
        jnp.where(mdp.available, q, -jnp.inf).argmax(-1), mdp.actions, dtype=jnp.result_type(q, float)
    )


@in_float64
def optimal_q(mdp: MDP, gamma: ArrayLike) -> Table:
    """Return Q*, by policy iteration. It is 0 for unavailable actions. γ may be 1 if every episode ends.

    >>> from ac_gq_jax.mdp import load_mdp
    >>> optimal_q(load_mdp("leaky", gamma=0.75), 0.75)[:, 0].round(4).tolist()
    [3.0, 0.0]
    """
    if has_tracer(mdp, gamma):
        return _traced_optimal_q(mdp, gamma)
    future = np.where(mdp.terminal[:, None], 0, mdp.transition @ optimal_values(mdp, float(np.asarray(gamma))))
    return jnp.asarray(np.sum(mdp.transition * mdp.reward, -1) + gamma * future)


@jax.jit
def _traced_optimal_q(mdp: MDP, gamma: ArrayLike) -> Table:
    fixed, discount = jax.lax.stop_gradient((mdp, gamma))

    def improve(current: tuple[Array, Table, Array]) -> tuple[Array, Table, Array]:
        count, policy, _ = current
        q = q_values(fixed, policy, discount)
        best = greedy_policy(fixed, q)
        now, then = (jnp.sum(one * q, -1, keepdims=True) for one in (policy, best))
        gains = then > now + 8 * jnp.finfo(q.dtype).eps * jnp.abs(now)
        return count + 1, jnp.where(gains, best, policy), gains.any()

    # Rounding can make equal actions take turns for ever, so the rounds are counted.
    first = (jnp.int32(0), greedy_policy(fixed, expected_reward(fixed) * jnp.ones_like(discount)), jnp.bool_(True))
    policy = jax.lax.while_loop(lambda c: c[2] & (c[0] < 100 + mdp.available.size), improve, first)[1]
    return q_values(mdp, policy, gamma)


@in_float64
def optimality_gap(mdp: MDP, policy: Table, gamma: ArrayLike, *, q_star: Table | None = None) -> Array:
    """Return V* − V of a policy, from the start. Pass `q_star` if it is already solved."""
    q_star = optimal_q(mdp, gamma) if q_star is None else q_star
    best = jnp.where(mdp.available, q_star, -jnp.inf).max(-1, keepdims=True)
    # The gap is the value of the regrets, which is exactly 0 for an optimal policy.
    regrets = jnp.broadcast_to((best - q_star)[..., None], mdp.transition.shape)
    return mdp.start @ state_values(replace(mdp, reward=regrets), policy, gamma)


def evaluated_policy(mdp: MDP) -> Table:
    """Return the MDP's target policy or, if it has none, its behaviour."""
    return mdp.behaviour if mdp.target is None else mdp.target


def live_pairs(mdp: MDP) -> Array:
    """Return the mask of the pairs that have a value to learn."""
    return mdp.available & ~mdp.terminal[:, None]


def visit_shares(mdp: MDP, law: Table) -> Table:
    """Return a law of pairs without those that have nothing to learn."""
    return law * live_pairs(mdp) / (law * live_pairs(mdp)).sum()


def has_state_features(mdp: MDP) -> Array:
    """Say whether a state's actions all have the same features. TD then learns state values."""
    live = live_pairs(mdp)[..., None]
    first = (mdp.features * (live & (live.cumsum(1) == 1))).sum(1, keepdims=True)
    return ((mdp.features == first) | ~live).all()


def learning_shares(mdp: MDP, law: Table) -> Table:
    """Return the pairs' weights in TD's mean update. For state values, ρ makes the actions the target's."""
    shares = visit_shares(mdp, law)
    where: Callable = jnp.where if has_tracer(mdp, law) else np.where
    return where(has_state_features(mdp), shares.sum(-1, keepdims=True) * evaluated_policy(mdp), shares)


@compiled
def td_errors(mdp: MDP, gamma: ArrayLike, trace: ArrayLike) -> tuple[Float[Array, "states actions features"], Table]:
    """Return X and y, where y − Xθ is a pair's mean λ-return less θᵀφ: (I − γλP)⁻¹ times (I − γP)Φ, and times r."""
    policy, phi = evaluated_policy(mdp), mdp.features * live_pairs(mdp)[..., None]
    moves = mdp.transition * ~mdp.terminal[:, None, None]

    def averaged(table: Array) -> Array:
        return jnp.einsum("sa,sai->si", policy, table)

    one_step = jnp.concatenate([phi - gamma * moves @ averaged(phi), expected_reward(mdp)[..., None]], -1)
    later = jnp.linalg.solve(jnp.eye(mdp.states) - gamma * trace * averaged(moves), averaged(one_step))
    both = one_step + gamma * trace * moves @ later
    return both[..., :-1], both[..., -1]


class TDSolution(NamedTuple):
    """Linear TD(λ)'s equations. The mean update is b − Aθ in an orthonormal basis, so its square is the MSPBE."""

    a: Square
    b: Float[Array, " features"]
    fixed_point: Float[Array, " features"]  # the shortest
    moving: Square  # projects onto the directions that A acts on


def solve_td(mdp: MDP, gamma: ArrayLike, trace: ArrayLike, law: Table) -> TDSolution:
    """Solve ΦᵀD(y − Xθ) = 0, or refuse if it has no accurate solution."""
    require_values(mdp, evaluated_policy(mdp), gamma * trace)  # the λ-return is a sum with this discount
    basis, (x, y) = accurate_basis(mdp.features, learning_shares(mdp, law)), td_errors(mdp, gamma, trace)
    inverse, b = invert(basis, x), basis.coordinates @ y.reshape(-1)
    return TDSolution(inverse.a, b, if_accurate(inverse.shortest @ b, inverse.error, SINGULAR), inverse.moving)


@in_float64
def td_fixed_point(mdp: MDP, gamma: ArrayLike, *, trace: ArrayLike = 0.0, law: Table | None = None) -> Array:
    """Return the θ at which linear TD(λ) rests, or the shortest if the features are dependent.

    It evaluates the MDP's target policy, or else its behaviour. With features of the state alone it learns state
    values, through importance ratios. `trace` is λ. Pairs come from `law`, by default the behaviour's `stationary_law`.
    """
    if mdp.features is None:
        raise InputError("This MDP has no features. Give it some, as in make_mdp(..., features=...).")
    law = sampled_law(mdp) if law is None else law
    if not has_tracer(mdp, law) and not (np.asarray(law) * live_pairs(mdp)).any():
        raise InputError("The law has no weight outside terminal states. Pass another law, or give another start.")
    return _fixed_point(mdp, gamma, trace, law)


def _plain_fixed_point(mdp: MDP, gamma: ArrayLike, trace: ArrayLike, law: Table) -> Array:
    """The basis is not normalised, so fractions give fractions."""
    shares, (x, y) = learning_shares(mdp, law).reshape(-1), td_errors(mdp, gamma, trace)
    basis, squares = orthogonal(mdp.features.reshape(len(shares), -1), shares)
    a, b = basis * shares @ x.reshape(len(shares), -1), basis * shares @ y.reshape(-1)
    return shortest_solutions(a, squares > 0) @ b


@defined_as(_plain_fixed_point)
def _fixed_point(mdp: MDP, gamma: ArrayLike, trace: ArrayLike, law: Table) -> Array:
    return solve_td(mdp, gamma, trace, law).fixed_point


class TDSystem(NamedTuple):
    """Linear TD(0) in the symbols of its theorems. Its mean update is b − Aθ.

    Attributes:
        A, b, C: E[φ(φ − γφ′)ᵀ], E[rφ] and E[φφᵀ].
        theta: θ*, from `td_fixed_point`.
        omega: ω, the least eigenvalue of C.
        sigma_sq: σ², the mean of ‖δφ‖² at θ*, for the samples of the rule `td`.
    """

    A: Square
    b: Float[Array, " features"]
    C: Square
    theta: Float[Array, " features"]
    omega: Array
    sigma_sq: Array


@in_float64
def td_system(mdp: MDP, gamma: ArrayLike, *, law: Table | None = None) -> TDSystem:
    """Return TD(0)'s matrices and constants. The policy and `law` are as in `td_fixed_point`.

    So with a target policy, features that are equal for all actions give the system of state values, with ρ.
    """
    law = sampled_law(mdp) if law is None else law
    theta = td_fixed_point(mdp, gamma, law=law)
    shares, phi, (x, y) = learning_shares(mdp, law), mdp.features, td_errors(mdp, gamma, 0.0)
    a, c = (jnp.einsum("sa,sai,saj->ij", shares, phi, right) for right in (x, phi))
    visits = visit_shares(mdp, law)
    ratios = shares / jnp.where(visits > 0, visits, 1)  # ρ, which is 1 for action values
    noise = jnp.sum(shares * ratios * (phi**2).sum(-1) * _mean_square_td_error(mdp, gamma, theta))
    return TDSystem(a, jnp.einsum("sa,sai->i", shares * y, phi), c, theta, jnp.linalg.eigvalsh(c)[0], noise)


def _mean_square_td_error(mdp: MDP, gamma: ArrayLike, theta: Array) -> Table:
    """Return E[δ²] by pair. The next action is sampled on-policy, and averaged under a target policy."""
    q, policy = (mdp.features @ theta) * live_pairs(mdp), evaluated_policy(mdp)
    values = jnp.sum(policy * q, -1)
    squares = (mdp.reward + gamma * values - q[..., None]) ** 2
    if mdp.target is None:
        squares += gamma**2 * jnp.sum(policy * (q - values[:, None]) ** 2, -1)
    if mdp.random_rewards is not None:
        move, (chance, paid) = tuple(mdp.random_rewards[:, :3].T.astype(int)), mdp.random_rewards[:, 3:].T
        squares = jnp.asarray(squares).at[move].add(chance * (paid - jnp.asarray(mdp.reward)[move]) ** 2)
    return jnp.sum(mdp.transition * squares, -1)
