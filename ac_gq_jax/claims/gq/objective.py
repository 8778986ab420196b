"""Sections II and III: the objective, its gradient, the bias and the softmax policy."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.claims.claim import UNSURE_READING, Parts, claim
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.claims.gq.instances import IDENTITIES, POINTS, Point, Tiny
from ac_gq_jax.greedy_gq import equations, exact
from ac_gq_jax.search.sides import Sides


def _mean(x: Tiny, pairs: Array, values: Array) -> Array:
    """Return the mean of vectors by (s, a, s′), when (s, a) has the law `pairs`."""
    return jnp.sum((pairs[..., None] * x.mdp.transition)[..., None] * values, (0, 1, 2))


@claim(
    "gq.eq-2",
    "J = ‖ΠTQ_θ − Q_θ‖²_μ = b̄ᵀC⁻¹b̄",
    IDENTITIES,
    hypotheses="Assumption 1",
    note=f"The definition of ‖·‖_μ below Eq 2 has no square, and we supply it. {UNSURE_READING}",
)
def eq_2(x: Tiny, k: Constants) -> Parts:
    theta, features = x.weights.theta, x.problem.features
    values = jax.vmap(partial(equations.soft_value, x.problem, theta))(jnp.arange(x.mdp.states))
    residual = x.given["reward"] + k.gamma * x.mdp.transition @ values - features @ theta
    # Π is the orthogonal projection once each pair is weighted by √μ. Q_θ is its own projection.
    basis, _ = jnp.linalg.qr((jnp.sqrt(x.law)[..., None] * features).reshape(x.law.size, -1))
    projected = (jnp.sqrt(x.law) * residual).ravel() @ basis
    return {"J": Sides(jnp.sum(projected**2), exact.objective(x.problem, theta))}


@claim("gq.eq-3", "∇J/2 = −b̄ + γE[φ̂φᵀ]ω* = −E[G*]", IDENTITIES, hypotheses="Assumption 1")
def eq_3(x: Tiny, k: Constants) -> Parts:
    gradient = jax.grad(exact.objective, 1)(x.problem, x.weights.theta)
    return {
        "formula": Sides(gradient, exact.objective_gradient(x.problem, x.weights.theta)),
        "mean update": Sides(gradient / 2, -_mean(x, x.law, x.everywhere.f1)),
    }


@claim("gq.eq-12", "E[G + ∇J/2] = E[G* + ∇J/2] + E[g₁], with g₁ = −γ(φᵀz)φ̂", IDENTITIES, hypotheses="Assumption 1")
def eq_12(x: Tiny, k: Constants) -> Parts:
    at, first_step = x.everywhere, x.mdp.start[:, None] * x.mdp.behaviour  # far from μ, so that both terms count
    phi_hat = jax.vmap(partial(equations.soft_value_gradient, x.problem, x.weights.theta))(jnp.arange(x.mdp.states))
    g1 = -k.gamma * jnp.sum(x.problem.features[:, :, None] * at.z, -1, keepdims=True) * phi_hat
    mean = partial(_mean, x, first_step)
    return {"bias": Sides(mean(at.G + at.grad / 2), mean(at.f1 + at.grad / 2) + mean(g1))}


@claim("gq.lemma-1", "softmax(σθᵀφ) is k₁-Lipschitz and k₂-smooth: k₁ = 2σ, k₂ = 8σ²", POINTS, hypotheses="‖φ‖ ≤ 1")
def lemma_1(x: Point, k: Constants) -> Parts:
    here, there = x.slopes
    return {
        "π": Sides(jnp.abs(here.policy - there.policy), k.k1 * x.distance),
        "∇π": Sides(jnp.abs(here.d_policy - there.d_policy), k.k2 * x.distance),
    }
