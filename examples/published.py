"""Published theorems, in their papers' symbols. Try one:  ac-gq falsify examples/published.py:td_averaged

Each returns `left, right`, and may add its hypotheses. A right side that is a dict is the sum of its terms.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from ac_gq_jax import Rule
from ac_gq_jax.mdp import advantage, make_mdp, mixing, occupancy, optimality_gap, state_values, td_system


# Bhandari, Russo and Singal, "A Finite Time Analysis of Temporal Difference Learning With Linear Function
# Approximation". ω is the least eigenvalue of E[φφᵀ], and σ² is the mean of ‖δφ‖² at θ*.
def td_averaged(x: Any) -> tuple:
    """True: their Theorem 2(a), for i.i.d. TD(0) with α = 1/√T and the mean of its iterates."""
    T, td = 10_000, td_system(x.mdp, x.gamma)
    offset = x.array("distance", (), 0, 10) * x.array("direction", td.b.shape, -1, 1)

    def value_gap(output: dict) -> jax.Array:
        return (output["theta"] - td.theta) @ td.C @ (output["theta"] - td.theta)

    left = x.expected("td", value_gap, horizon=T, sampling="iid", average=True, theta0=td.theta + offset)
    scale = 1 / (T**0.5 * (1 - x.gamma))
    terms = {"start": scale * offset @ offset, "noise": scale * 2 * td.sigma_sq}
    return left, terms, (T * (1 - x.gamma) ** 2 >= 64) & (td.omega > 1e-4)


def td_decaying(x: Any) -> tuple:
    """True: their Theorem 2(c), for i.i.d. TD(0) with the steps β/(λ + t)."""
    T, td = 1000, td_system(x.mdp, x.gamma)
    beta, lam = 2 / ((1 - x.gamma) * td.omega), 16 / ((1 - x.gamma) ** 2 * td.omega)
    left = x.expected("td", "distance_sq", horizon=T, sampling="iid", alpha=lambda t: beta / (lam + t))
    nu = jnp.maximum(8 * td.sigma_sq / td.omega**2, 16 * td.theta @ td.theta / td.omega) / (1 - x.gamma) ** 2
    return left, nu / (lam + T), td.omega > 1e-4


def td_projected(x: Any) -> tuple:
    """True: their Theorem 3(b), for projected TD(0) on a stationary chain."""
    T, td, alpha = 100, td_system(x.mdp, x.gamma), x.array("alpha", (), 0.001, 0.4)
    R = jnp.linalg.norm(td.theta) + x.array("room", (), 0, 1)
    tau = mixing(x.mdp, x.mdp.behaviour, within=alpha).time + (x.actions > 1)  # pairs mix a step after states
    left = x.expected("td", "distance_sq", horizon=T, start="stationary", alpha=alpha, alpha_power=0, radius=R)
    G, rate = x.reward.max() + 2 * R, 2 * (1 - x.gamma) * td.omega
    terms = {"start": jnp.exp(-alpha * rate * T) * td.theta @ td.theta, "noise": alpha * G**2 * (9 + 12 * tau) / rate}
    return left, terms, (alpha * rate < 1) & (td.omega > 1e-4)


def natural_gradient(x: Any) -> tuple:
    """True: Agarwal, Kakade, Lee and Mahajan, "On the Theory of Policy Gradient Methods", Theorem 16."""
    rule = Rule(
        start=lambda task, key: {"logits": jnp.zeros(task.law.shape)},
        update=lambda task, params, _: {"logits": advantage(task.mdp, jax.nn.softmax(params["logits"]), task.gamma)},
        errors=lambda task, params: {"gap": optimality_gap(task.mdp, jax.nn.softmax(params["logits"]), task.gamma)},
    )
    T, eta = 20, 10 ** x.array("log_eta", (), -3, 1)
    left = x.expected(rule, "gap", horizon=T, sampling="mean", alpha=eta / (1 - x.gamma), alpha_power=0)
    return left, {"start": jnp.log(x.actions) / (eta * T), "horizon": 1 / ((1 - x.gamma) ** 2 * T)}


def _improvement(x: Any) -> tuple:
    """Return J′ − J less its first-order part, the advantages of π, their means under π′, and max ‖π′ − π‖₁."""
    old, new = x.policy("old"), x.policy("new")
    A = advantage(x.mdp, old, x.gamma)
    change = x.mdp.start @ (state_values(x.mdp, new, x.gamma) - state_values(x.mdp, old, x.gamma))
    mean_A, d = jnp.sum(new * A, -1), occupancy(x.mdp, old, x.gamma).sum(-1)
    x.show(**{"J′ − J": change, "d": d, "Ā": mean_A})
    return change - d @ mean_A, A, mean_A, jnp.abs(new - old).sum(-1).max()


def safe_iteration(x: Any) -> tuple:
    """True: Pirotta, Restelli, Pecorino and Calandriello, "Safe Policy Iteration", Theorem 3.5."""
    remainder, _, mean_A, delta = _improvement(x)
    return -remainder, x.gamma * delta * jnp.ptp(mean_A) / (2 * (1 - x.gamma) ** 2)


def trust_region_2015(x: Any) -> tuple:
    """False: Schulman et al., "Trust Region Policy Optimization", Theorem 1 with 2 and ε = max |Ā|, for costs."""
    remainder, _, mean_A, delta = _improvement(x)
    return remainder, 2 * jnp.abs(mean_A).max() * x.gamma * (delta / 2) ** 2 / (1 - x.gamma) ** 2


def trust_region(x: Any) -> tuple:
    """True: the same with 4 and ε = max |A|."""
    remainder, A, _, delta = _improvement(x)
    return remainder, 4 * jnp.abs(A).max() * x.gamma * (delta / 2) ** 2 / (1 - x.gamma) ** 2


def _coin_moment(x: Any, power: int, epsilon: jax.Array) -> jax.Array:
    """Return E xⁿ after many steps x ← x + ε(Ax + b), where (A, b) is (−2, −1) or (1, 1) by a fair coin."""
    rule = Rule(
        start=lambda task, key: {"x": 0.0},
        update=lambda task, params, sample: {"x": jnp.where(sample.action, params["x"] + 1, -2 * params["x"] - 1)},
        errors=lambda task, params: {"moment": params["x"] ** power},
    )
    coin = make_mdp([[[1], [1]]], [[0, 1]])
    return x.expected(rule, "moment", horizon=1000, mdp=coin, sampling="iid", alpha=epsilon, alpha_power=0)


def second_moment(x: Any) -> tuple:
    """True: Srikant and Ying, "Finite-Time Error Bounds For Linear Stochastic Approximation", Appendix E."""
    epsilon = x.array("epsilon", (), 0.01, 0.39)
    return _coin_moment(x, 2, epsilon), epsilon / (1 - 2.5 * epsilon)


def fourth_moment(x: Any) -> tuple:
    """False, as they show: for those steps the fourth moment stays small too, say below 1000."""
    return _coin_moment(x, 4, x.array("epsilon", (), 0.01, 0.39)), 1000.0


def tdrc_stable(x: Any) -> tuple:
    """True: Jin, White and Wang, "On Convergence of Gradient Temporal-Difference Learning ...", Lemma 4."""
    A, _, C, _, omega, _ = td_system(replace(x.mdp, target=x.policy("target")), x.gamma)
    eta, ridge, H = x.array("eta", (), 0.01, 10), x.array("ridge", (), 0, 10), (A + A.T) / 2
    mean_update = -jnp.block([[A, (C - A).T], [eta * A, eta * (C + ridge * jnp.eye(len(C)))]])
    fast_enough = jnp.linalg.eigvalsh(eta * C + H)[0] > 0  # η > −λ_min(C⁻¹H)
    light_enough = jnp.linalg.eigvalsh(A @ A.T + ridge * H)[0] > 0  # H ⪰ 0, or ridge < 1/λ_max(−(AAᵀ)⁻¹H)
    growth = jnp.linalg.eigvals(mean_update).real.max()
    return growth, 0.0, fast_enough & light_enough & (omega > 1e-4)
