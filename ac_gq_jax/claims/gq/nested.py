"""Appendix B: the nested loop. Hats and bars are means over a batch."""

import jax.numpy as jnp

from ac_gq_jax.claims.causes import DROPPED_TERM, INNER_BATCH, OUTER_BATCH, RADIUS, STALE
from ac_gq_jax.claims.claim import UNSURE_READING, Claim, Parts, claim, norm
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.claims.gq.instances import BATCHES, POINTS, Batches, Point
from ac_gq_jax.claims.gq.noisy import NOISY_NESTED_RUNS, NoisyNestedRun
from ac_gq_jax.claims.gq.runs import NESTED_RUNS, NestedRun
from ac_gq_jax.claims.gq.smoothness import NEW_K, ON_BALL
from ac_gq_jax.claims.gq.tracking import ROOMY, roomy
from ac_gq_jax.greedy_gq import objective
from ac_gq_jax.search.sides import Sides

Nested = NestedRun | NoisyNestedRun

ON_RUNS = "Assumptions 1 to 4; projected updates; α < 1/K; β < λ/4"
FRESH = "θ moves with the ω just fitted"
NEW_K_G, NEW_K_L = "k_G is divided by 1 − ρ", "k_l has 1 + 1/λ for 1 + λ"


@claim(
    "gq.eq-57",
    "(α − Kα²)‖∇J‖²/4 + J₊ − J ≤ (α + Kα²)(2‖Ĝ − Ĝ*‖² + ‖2Ĝ* + ∇J‖²/2)",
    POINTS,
    hypotheses=f"{ON_BALL}; α < 1/K; θ + αĜ is in the ball",
    correction=NEW_K,
    errata=(DROPPED_TERM,),
)
def eq_57(x: Point, k: Constants) -> Parts:
    at, alpha = x.batch, x.alpha
    moved = at.theta + alpha * at.G
    left = (alpha - k.K * alpha**2) * norm(at.grad) ** 2 / 4 + objective(x.problem, moved) - at.J
    right = (alpha + k.K * alpha**2) * (2 * norm(at.g1) ** 2 + norm(2 * at.f1 + at.grad) ** 2 / 2)
    return {"descent": Sides(left, right, x.inside(moved) & (alpha * k.K < 1))}


@claim("gq.eq-59", "‖Ĝ − Ĝ*‖ ≤ L‖z‖", POINTS, hypotheses=ON_BALL)
def eq_59(x: Point, k: Constants) -> Parts:
    return {"Ĝ": Sides(norm(x.batch.g1), k.L * norm(x.batch.z))}


def _small_steps(x: Nested, k: Constants) -> jnp.ndarray:
    return (x.alpha * k.K < 1) & (x.beta < k.lam / 4)


@claim(
    "gq.eq-61",
    "for t ≥ 1, E‖z_t‖² ≤ 4R²exp((4β² − βλ)(T_c − 1)) + (4βλ + 2)(k_l + k_h)/((λ − 4β)B)",
    NESTED_RUNS,
    NOISY_NESTED_RUNS,
    hypotheses=ON_RUNS,
    correction=f"{FRESH}; the second term is divided by λ; {NEW_K_L}; {ROOMY}",
    errata=(STALE, RADIUS),
    gap="The proof gives the second term divided by λ, and Eq 63 uses that.",
)
def eq_61(x: Nested, k: Constants) -> Parts:
    run = x.corrected if k.corrected else x.printed
    noise = (1 if k.corrected else k.lam) * k.inner_noise(x.beta, x.inner_batch)
    bound = k.inner_transient(x.beta, x.inner_steps) + noise
    return {"z": Sides(run.z_sq[1:].max(), bound, _small_steps(x, k) & roomy(k, run.unbound))}


@claim(
    "gq.eq-62",
    "E‖2Ĝ* + ∇J‖² ≤ 4k_G/M",
    BATCHES,
    hypotheses="Assumptions 1 to 4; ‖θ‖ ≤ R; θ is fixed, and the batch starts from μ",
    correction=NEW_K_G,
    errata=(OUTER_BATCH,),
    note=UNSURE_READING,
)
def eq_62(x: Batches, k: Constants) -> Parts:
    return {"Ĝ*": Sides(x.mean_squares[2] @ x.law.sum(-1), 4 * k.k_G / x.sizes)}


lemma_12 = Claim(
    id="gq.lemma-12",
    kind="inequality",
    statement="Eqs 61 and 62 hold for t ≥ 1",
    hypotheses=ON_RUNS,
    checks=eq_61.checks + eq_62.checks,
    correction=f"{eq_61.correction}; {eq_62.correction}",
    errata=eq_61.errata + eq_62.errata,
    restates=(eq_61.id, eq_62.id),
)


@claim(
    "gq.eq-63",
    "(α − Kα²)X ≤ 4(J₀ − J*)/T + 8(α + Kα²)(L²E_z + k_G/M + (4R²L² + u²D²)/T)",
    NESTED_RUNS,
    NOISY_NESTED_RUNS,
    hypotheses=ON_RUNS,
    correction=f"{NEW_K}; {FRESH}; {NEW_K_L}; {NEW_K_G}; {ROOMY}",
    errata=(DROPPED_TERM, RADIUS),
    note="E_z is Eq 61 with its second term divided by λ. J* is replaced by 0, which favours the paper.",
)
def eq_63(x: Nested, k: Constants) -> Parts:
    run, alpha = x.corrected if k.corrected else x.printed, x.alpha
    tracking = k.L**2 * (k.inner_transient(x.beta, x.inner_steps) + k.inner_noise(x.beta, x.inner_batch))
    errors = tracking + k.k_G / x.outer_batch + (4 * k.R**2 * k.L**2 + (k.u * k.D) ** 2) / x.horizon
    bound = 4 * run.first_objective / x.horizon + 8 * (alpha + k.K * alpha**2) * errors
    return {"X": Sides((alpha - k.K * alpha**2) * run.X, bound, _small_steps(x, k) & roomy(k, run.unbound))}


@claim(
    "gq.eq-65",
    "one inner step: ‖z₊‖² ≤ (1 + 4β² − βλ)‖z‖² + (2β² + 2β/λ)‖f̄₂‖² + (4β² + 2β/λ)‖ḡ₂ + Cz‖²",
    POINTS,
    hypotheses="Assumptions 1 and 2; the step of Eq 64, which has no projection",
)
def eq_65(x: Point, k: Constants) -> Parts:
    at, beta = x.batch, x.beta
    noise = (2 * beta**2 + 2 * beta / k.lam) * norm(at.f2) ** 2
    sampling = (4 * beta**2 + 2 * beta / k.lam) * norm(at.g2 + x.problem.covariance @ at.z) ** 2
    bound = (1 + 4 * beta**2 - beta * k.lam) * norm(at.z) ** 2 + noise + sampling
    return {"step": Sides(norm(at.z + beta * (at.f2 + at.g2)) ** 2, bound)}


@claim(
    "gq.lemma-13",
    "from any state, E‖f̄₂‖² ≤ k_l/B, E‖ḡ₂ + Cz‖² ≤ k_h/B and E‖2Ĝ* + ∇J‖² ≤ 32u²D²κ/M",
    BATCHES,
    hypotheses="Assumptions 1 to 4; ‖θ‖ ≤ R; ‖ω‖ ≤ R",
    correction=f"{NEW_K_L}; for the second bound, the ball holds ω*",
    errata=(INNER_BATCH, RADIUS),
)
def lemma_13(x: Batches, k: Constants) -> Parts:
    f2, g2, outer = x.mean_squares * x.sizes[:, None]
    return {
        "f₂": Sides(f2, k.k_l),
        "g₂": Sides(g2, k.k_h, roomy(k, x.inside(x.everywhere.omega_star))),
        "Ĝ*": Sides(outer, 4 * k.k_batch),
    }
