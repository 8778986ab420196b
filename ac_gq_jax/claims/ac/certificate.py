"""Actor-critic problems small enough that the assumptions' constants can be had in closed form, for every θ.

There are two actions, and the actor is a table with a floor. The critic is the product's network with one unit and
one-hot inputs, Q(s, a, w) = gain·tanh(w_sa). It is nonlinear, and yet one-to-one as Assumption 2.7 demands.

Each state's policy is one probability, in an interval. Values and stationary laws are ratios of affine functions of
each such probability, so their extremes over all θ lie at the corners.
"""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.actor_critic.critic import Critic
from ac_gq_jax.claims.ac.constants import Assumed, policy_constants
from ac_gq_jax.claims.claim import norm
from ac_gq_jax.mdp.exact import Table, q_values, state_chain, stationary_law
from ac_gq_jax.search.ranges import Instance
from ac_gq_jax.search.small_mdps import mixing_constants, tiny_mdp


def one_unit_critic(given: Instance) -> Critic:
    """Return the critic. Its gain belongs to the activation, whose Lipschitz constant the paper leaves free."""
    start = given["w0"]
    return Critic(jnp.eye(start.size).reshape(*start.shape, -1), as_layers(start), given["gain"][None], jnp.ones(()))


def as_layers(table: Table) -> tuple[Array]:
    """Return the critic's weights, given the weight of each pair."""
    return (table.reshape(-1, 1),)


def target_weights(given: Instance, theta: Table, q_star: Table) -> Table:
    """Return ŵ_θ: the weights that give Q* plus a bias, and a ridge along the instance's θ.

    Assumption 2.6 bounds the Hessian of ŵ from above only, so the ridge may be as sharp as it likes.
    """
    moved = (theta - given["theta"])[0]
    ridge = jnp.exp(-jnp.sqrt((moved[0] - moved[1]) ** 2 + given["ridge_width"] ** 2))
    return jnp.arctanh((q_star + given["bias"]) / given["gain"]) + given["ridge"] * ridge


def _corners(given: Instance) -> Array:
    choices = np.array(list(product(range(2), repeat=len(given["reward"]))))
    return (1 - given["floor"]) * np.eye(2)[choices] + given["floor"] / 2


def corner_values(given: Instance) -> Array:
    """Return Q* at each corner."""
    mdp = tiny_mdp(given["transition"], given["reward"])
    return jax.vmap(lambda policy: q_values(mdp, policy, given["gamma"]))(_corners(given))


def target_range(given: Instance, values: Array) -> tuple[Table, Table]:
    """Return bounds on each entry of ŵ_θ over all θ, given the corners' values."""
    fits = jnp.arctanh((values + given["bias"]) / given["gain"])
    return fits.min(0), fits.max(0) + given["ridge"]


def certify(given: Instance) -> tuple[Assumed, Array]:
    """Return constants with which the assumptions hold, and whether the instance has such constants at all."""
    mdp, corners, values = tiny_mdp(given["transition"], given["reward"]), _corners(given), corner_values(given)
    gamma, gain, floor, radius, ridge = (given[name] for name in ("gamma", "gain", "floor", "radius", "ridge"))

    pairs = jax.vmap(lambda policy: stationary_law(mdp, policy))(corners)
    half_C, rho = mixing_constants(jax.vmap(lambda policy: state_chain(mdp, policy))(corners), pairs.sum(-1))

    # With two actions, π = floor/2 + (1 − floor)·sigmoid(θ₁ − θ₂), whose logarithm has a smaller slope than in general.
    L_pi, H_pi = policy_constants(floor)[0], (1 - floor) / 27**0.5
    odds = jnp.sqrt(floor / (2 - floor))
    L_log = 2**0.5 * (1 - odds) / (1 + odds)

    # A value's slope in a state's probability is that state's occupancy times its gap between the two actions.
    gap, later = jnp.abs(values[..., 0] - values[..., 1]).max(), gamma / (1 - gamma)
    bend = gap * (H_pi + 4 * later * L_pi**2)
    slope_q, bend_q = later * gap * L_pi / gain, later * bend / gain

    # ŵ, by the chain rule through arctanh. The ridge's second derivative lies in [−max(1, 1/width), 1].
    level = jnp.abs(values + given["bias"]).max(0) / gain
    L_w = slope_q / (1 - level**2) + 2**0.5 * ridge
    H_fit = bend_q / (1 - level**2) + 2 * level * slope_q**2 / (1 - level**2) ** 2

    # tanh, on the interval that the ball gives each weight. |tanh″| peaks where tanh is 1/√3.
    near, far = jnp.tanh(jnp.maximum(jnp.abs(given["w0"]) - radius, 0)), jnp.tanh(jnp.abs(given["w0"]) + radius)
    peak = jnp.clip(3**-0.5, near, far)

    assumed = Assumed(
        gamma=gamma,
        actions=2,
        radius=radius,
        r_max=jnp.abs(given["reward"]).max(),
        L_pi=L_pi,
        L_log=L_log,
        epsilon=jnp.max(jnp.abs(given["bias"]) + gain * ridge),
        L_w=norm(L_w),
        H_w_above=norm(H_fit + 2 * ridge),
        H_w=norm(H_fit + 2 * ridge * jnp.maximum(1, 1 / given["ridge_width"])),
        regularity=gain * (1 - far.max() ** 2),
        C=2 * half_C,
        rho=rho,
        rarest_state=pairs.sum(-1).min(),
        rarest_pair=pairs.min(),
        L_Q=gain * norm(1 - near**2),
        H_Q=gain * norm(2 * peak * (1 - peak**2)),
        H_V=bend / (1 - gamma),
    )
    low, high = target_range(given, values)
    holds_targets = norm(jnp.maximum(high - given["w0"], given["w0"] - low)) <= radius * (1 + 1e-9)
    return assumed, holds_targets & (rho < 1) & (assumed.rarest_pair > 0) & (assumed.regularity > 1e-6 * gain)
