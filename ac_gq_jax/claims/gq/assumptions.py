"""Section III-A: Assumptions 1 to 4, on the problem at hand."""

import math

import jax
import numpy as np
from jaxtyping import Array

from ac_gq_jax.claims.claim import Result, assumption, finding
from ac_gq_jax.claims.gq.constants import policy_constants
from ac_gq_jax.claims.scenario import TOO_SLOW, Scenario
from ac_gq_jax.errors import InputError
from ac_gq_jax.greedy_gq import make_problem, target_policy
from ac_gq_jax.mdp import MDP, mixing
from ac_gq_jax.mdp.exact import sampled_law
from ac_gq_jax.mdp.span import least_eigenvalue, rank
from ac_gq_jax.search.program import quick_jit

DRAWS = 256


@assumption("gq.assumption-1", "C = E[φφᵀ] is non-singular; λ is its smallest eigenvalue")
def assumption_1(on: Scenario) -> Result:
    recurrent, obstacle = on.long_run(on.mdp.behaviour)
    if recurrent is None:
        return finding(False, f"C is not defined: {obstacle}")
    count, weights = on.mdp.features.shape[-1], sampled_law(on.mdp).reshape(-1)
    features = on.mdp.features.reshape(-1, count)
    if (found := rank(features, weights)) < count:
        reason = f"C has rank {found} of {count}: the features are dependent on the pairs that the behaviour visits"
        return finding(False, reason, **{"lambda": 0.0})
    try:
        return finding(True, "", **{"lambda": least_eigenvalue(features, weights)})
    except InputError:
        return finding(False, "the features are too nearly dependent for float64", **{"lambda": 0.0})


@assumption("gq.assumption-2", "‖φ‖ ≤ 1")
def assumption_2(on: Scenario) -> Result:
    size = on.feature_norm
    return finding(
        on.unit_features, f"a feature vector has norm {size:.4g}; divide them all by that", largest_norm=size
    )


def _policy_gradients(mdp: MDP, sigma: Array, thetas: Array, pairs: Array) -> Array:
    problem = make_problem(mdp, 0.0, sigma=sigma)
    gradient = jax.grad(lambda theta, pair: target_policy(problem, theta, pair[0])[pair[1]])
    return jax.vmap(jax.vmap(gradient), (0, None))(thetas, pairs)


@assumption(
    "gq.assumption-3",
    "‖∇π‖ ≤ k₁, and ∇π is k₂-Lipschitz",
    note=f"k₁ and k₂ are those of Lemma 1, scaled for features longer than 1, and tried on {DRAWS} random pairs of θ.",
)
def assumption_3(on: Scenario) -> Result:
    sharpness = on.sigma * np.maximum(on.feature_norm, 1)
    k1, k2 = policy_constants(sharpness)
    if not np.isfinite(k2):
        return finding(False, "σ‖φ‖ is so large that k₂ overflows")
    rng = np.random.default_rng(0)
    start, step = rng.standard_normal((2, DRAWS, on.mdp.features.shape[-1])) / sharpness
    pairs = rng.choice(np.argwhere(on.mdp.available), DRAWS)
    here, there = np.asarray(quick_jit(_policy_gradients)(on.mdp, on.sigma, np.stack([start, start + step]), pairs))
    slope = np.linalg.norm(here, axis=-1).max()
    bend = (np.linalg.norm(here - there, axis=-1) / np.linalg.norm(step, axis=-1)).max()
    met = slope <= k1 and bend <= k2
    return finding(met, "the policy is steeper than Lemma 1 allows", k1=k1, k2=k2, k1_seen=slope, k2_seen=bend)


@assumption(
    "gq.assumption-4",
    "d_TV(Pᵗ(s, ·), μ) ≤ mρᵗ for every state s and t > 0",
    note="The distance at least halves in every mixing time, which gives m and ρ.",
)
def assumption_4(on: Scenario) -> Result:
    if obstacle := on.long_run(on.mdp.behaviour)[1]:
        return finding(False, obstacle)
    rate, time = mixing(on.mdp, on.mdp.behaviour)
    if math.isinf(time):
        return finding(False, TOO_SLOW)
    return finding(True, "", m=2.0, rho=0.5 ** (1 / max(time, 1)), mixing_time=time, second_eigenvalue=rate)
