"""Appendix A, from Lemma 5 on: the tracking error z = ω − ω*(θ), and the explicit form of Theorem 1."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ac_gq_jax.claims.causes import DROPPED_TERM, RADIUS
from ac_gq_jax.claims.claim import UNSURE_READING, Parts, claim, norm
from ac_gq_jax.claims.gq.constants import Constants, RunConstants
from ac_gq_jax.claims.gq.instances import POINTS, Point
from ac_gq_jax.claims.gq.noisy import NOISY_RUNS, NoisyRun
from ac_gq_jax.claims.gq.runs import LONG_RUNS, PATHS, Run
from ac_gq_jax.claims.gq.smoothness import NEW_BIAS, NEW_K, ON_BALL
from ac_gq_jax.search.sides import Sides

ROOMY = "the ball holds every ω*(θ_t), and no projection acts"
ON_PATHS = "Assumptions 1 to 4; projected updates; α ≤ β"
SMALL_Z = f"{ON_BALL}; ‖z‖ ≤ 2R"
STEP_GAP = "The proofs restrict α/β, and the statement does not say so."


def roomy(k: Constants, unbound: Array) -> ArrayLike:
    """Return the hypothesis that the corrected statements add. The printed ones allow any radius."""
    return unbound if k.corrected else True


def _early_and_late(x: Run, k: RunConstants, value: Array, early: ArrayLike, late: ArrayLike) -> Parts:
    before, when = x.time <= k.tau, roomy(k, x.unbound)
    return {"early": Sides(value, early, before & when), "late": Sides(value, late, ~before & when)}


def _p_terms(x: Run, k: RunConstants) -> Array:
    """Return the terms that P_t sums with decaying weights (Eq 49)."""
    return k.feedback * x.z_sq + k.remainder_term + k.psi * x.grad_sq


@claim(
    "gq.lemma-5",
    "Z ≤ Z₀ + 4ψX/q, where Z₀ = 2Q_T/T + 32‖R₂‖²/(qλβ)",
    NOISY_RUNS,
    LONG_RUNS,
    PATHS,
    hypotheses=f"{ON_PATHS}; τ < T; (λβ/8 + 4ψL²)/q < 1/4",
    correction=f"assume that {ROOMY}",
    errata=(RADIUS,),
    gap=STEP_GAP,
    note=f"Q_T is taken from Eq 54, since the lemma has c_zβ² outside its bracket. {UNSURE_READING}",
)
def lemma_5(x: Run | NoisyRun, k: RunConstants) -> Parts:
    bound = k.tracking_floor(x.first_error) + 4 * k.psi / k.q * x.X
    return {"Z": Sides(x.Z, bound, k.tracks & (k.tau < x.horizon) & roomy(k, x.unbound))}


@claim(
    "gq.eq-29",
    "X ≤ 16L²Z₀ + 8Ω",
    NOISY_RUNS,
    LONG_RUNS,
    PATHS,
    hypotheses=f"{ON_PATHS}; τ < T; (λβ/8 + 4ψL²)/q < 1/4; L√(4ψ/q) < 1/4",
    correction=f"assume that {ROOMY}; take {NEW_K}; take {NEW_BIAS}",
    errata=(DROPPED_TERM, RADIUS),
    gap=STEP_GAP,
    note=f"In Ω we read T^α as Tα. {UNSURE_READING}",
)
def eq_29(x: Run | NoisyRun, k: RunConstants) -> Parts:
    bound = 16 * k.L**2 * k.tracking_floor(x.first_error) + 8 * k.omega_term(x.first_objective)
    return {"X": Sides(x.X, bound, k.tracks & k.descends & (k.tau < x.horizon) & roomy(k, x.unbound))}


@claim(
    "gq.lemma-6",
    "‖f₁‖ ≤ D(1 + L/λ), ‖g₁‖ ≤ 2RL, ‖f₂‖ ≤ D(1 + 1/λ) and ‖g₂‖ ≤ 2R",
    POINTS,
    hypotheses=SMALL_Z,
)
def lemma_6(x: Point, k: Constants) -> Parts:
    at = x.base
    return {
        "f₁": Sides(norm(at.f1), k.c_f1),
        "g₁": Sides(norm(at.g1), k.c_g1),
        "f₂": Sides(norm(at.f2), k.c_f2),
        "g₂": Sides(norm(at.g2), k.c_g2),
    }


@claim(
    "gq.lemma-7",
    "|ζ_f| ≤ 2Rc_f2, with slopes k_f in θ and c_f2 in z; |ζ_g| ≤ 8R², with slope 8R",
    POINTS,
    hypotheses=SMALL_Z,
)
def lemma_7(x: Point, k: Constants) -> Parts:
    at = x.base
    return {
        "ζ_f": Sides(jnp.abs(at.zeta_f), 2 * k.R * k.c_f2),
        "ζ_f in θ": Sides(jnp.abs(at.zeta_f - x.other_theta.zeta_f), k.k_f * x.distance),
        "ζ_f in z": Sides(jnp.abs(at.zeta_f - x.other_z.zeta_f), k.c_f2 * x.z_distance),
        "ζ_g": Sides(jnp.abs(at.zeta_g), 8 * k.R**2),
        "ζ_g in z": Sides(jnp.abs(at.zeta_g - x.other_z.zeta_g), 8 * k.R * x.z_distance),
    }


@claim(
    "gq.eq-34",
    "‖z₊‖² − (1 − 2βλ)‖z‖² − 2β(ζ_f + ζ_g) − 2⟨z, ω* − ω*₊⟩ ≤ 3β²(c_f2² + c_g2²) + 6α²Λ²(c_f1² + c_g1²)/λ²",
    POINTS,
    hypotheses=f"{ON_BALL}; ‖ω‖ ≤ R; one projected update",
    correction=f"assume that {ROOMY}",
    errata=(RADIUS,),
    reading="The paper derives it for the unprojected step of Eq 30, with ‖z‖ ≤ 2R. We apply it to a projected step.",
)
def eq_34(x: Point, k: Constants) -> Parts:
    at = x.before
    linear = 2 * x.beta * (at.zeta_f + at.zeta_g) + 2 * jnp.sum(at.z * (at.omega_star - x.after.omega_star))
    left = norm(x.after.z) ** 2 - (1 - 2 * x.beta * k.lam) * norm(at.z) ** 2 - linear
    right = k.c_z_fast * x.beta**2 + k.c_z_slow * x.alpha**2
    return {"step": Sides(left, right, roomy(k, x.inside(*x.moved, at.omega_star)))}


@claim(
    "gq.lemma-8",
    "E[ζ_f] ≤ 2Rc_f2 up to time τ, and ≤ β(4Rc_f2 + b_f·τ) after it",
    PATHS,
    hypotheses=ON_PATHS,
    correction=f"assume that {ROOMY}",
    errata=(RADIUS,),
)
def lemma_8(x: Run, k: RunConstants) -> Parts:
    return _early_and_late(x, k, x.mean(x.views.zeta_f), 2 * k.R * k.c_f2, k.e_f)


@claim(
    "gq.lemma-9",
    "E[η] ≤ 2Rb_η up to time τ, and ≤ β(4Rb_η + b′_η·τ) after it",
    PATHS,
    hypotheses=ON_PATHS,
    correction=f"assume that {ROOMY}; take {NEW_K}",
    errata=(RADIUS,),
)
def lemma_9(x: Run, k: RunConstants) -> Parts:
    return _early_and_late(x, k, x.eta, 2 * k.R * k.b_eta, k.e_eta)


@claim("gq.eq-39", "‖z₊ − z‖ ≤ c′β + Λcα/λ", POINTS, hypotheses=f"{ON_BALL}; ‖ω‖ ≤ R; one projected update")
def eq_39(x: Point, k: Constants) -> Parts:
    return {"step": Sides(norm(x.after.z - x.before.z), k.c_fast * x.beta + k.Lam * k.c_slow * x.alpha / k.lam)}


@claim("gq.eq-40", "∇ω* has Lipschitz constant 2γ|A|(k₁ + k₂R)/λ", POINTS, hypotheses=ON_BALL)
def eq_40(x: Point, k: Constants) -> Parts:
    here, there = x.slopes
    return {"∇ω*": Sides(norm(here.d_omega_star - there.d_omega_star), k.omega_curvature * x.distance)}


@claim(
    "gq.lemma-10",
    "E[ζ_g] ≤ 16R² up to time τ, and ≤ β(16R² + τ(8Rc′ + Λc/λ)) after it",
    PATHS,
    hypotheses=ON_PATHS,
    correction=f"assume that {ROOMY}; multiply Λc/λ by 8R",
    errata=(RADIUS,),
    gap="The argument of Lemma 8 multiplies both terms of the slope by 8R, and the statement only the first.",
)
def lemma_10(x: Run, k: RunConstants) -> Parts:
    return _early_and_late(x, k, x.mean(x.views.zeta_g), k.b_g, k.e_g)


@claim(
    "gq.lemma-11",
    "ΣD_it ≤ P_t + 2Rb_η·α/q up to time τ, and ≤ P_t + α(2Rb_η(1 − q)^(t−τ) + e_η)/q after it",
    PATHS,
    hypotheses=ON_PATHS,
    correction=f"assume that {ROOMY}; take {NEW_K}",
    errata=(RADIUS,),
)
def lemma_11(x: Run, k: RunConstants) -> Parts:
    lag = x.time[:, None] - x.time
    weights = (lag >= 0) * k.decay(np.maximum(lag, 0))
    early = 2 * k.R * k.b_eta * k.alpha / k.q
    late = early * k.decay(jnp.maximum(x.time - k.tau, 0)) + k.alpha * k.e_eta / k.q
    p, before, when = weights @ _p_terms(x, k), x.time <= k.tau, roomy(k, x.unbound)
    drift = weights @ x.drift
    return {"early": Sides(drift, p + early, before & when), "late": Sides(drift, p + late, ~before & when)}


@claim(
    "gq.eq-54",
    "T·Z ≤ 2ΣP_t + Q_T",
    LONG_RUNS,
    PATHS,
    hypotheses=f"{ON_PATHS}; τ < T",
    correction=f"assume that {ROOMY}",
    errata=(RADIUS,),
)
def eq_54(x: Run, k: RunConstants) -> Parts:
    summed_p = jnp.sum(_p_terms(x, k) * (1 - k.decay(x.horizon - x.time)) / k.q)
    return {"Z": Sides(x.z_sq.sum(), 2 * summed_p + k.q_total(x.z_sq[0]), (k.tau < x.horizon) & roomy(k, x.unbound))}
