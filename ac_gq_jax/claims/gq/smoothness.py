"""Appendix A, up to Eq 26: the smoothness of J and G*, and the bias of Markov sampling."""

import jax.numpy as jnp

from ac_gq_jax.claims.causes import DROPPED_TERM
from ac_gq_jax.claims.claim import Parts, claim, norm
from ac_gq_jax.claims.gq.constants import Constants, RunConstants
from ac_gq_jax.claims.gq.instances import POINTS, Point
from ac_gq_jax.claims.gq.runs import PATHS, Run
from ac_gq_jax.search.sides import Sides

ON_BALL = "Assumptions 1 to 3; ‖θ‖ ≤ R"
NEW_K = "K = 2k₃, which is the printed K plus 2Λ"
NEW_BIAS = "k_ζ = 8c_f1² and c_ζ = 8c_f1·k₃"


@claim(
    "gq.lemma-2",
    "∇J is K-Lipschitz: K = 2(LΛ + γhD)/λ",
    POINTS,
    hypotheses=ON_BALL,
    correction=NEW_K,
    errata=(DROPPED_TERM,),
)
def lemma_2(x: Point, k: Constants) -> Parts:
    return {"∇J": Sides(norm(x.base.grad - x.other_theta.grad), k.K * x.distance)}


@claim("gq.eq-13", "‖b̄‖ ≤ D and ‖∇b̄‖ ≤ Λ", POINTS, hypotheses=ON_BALL)
def eq_13(x: Point, k: Constants) -> Parts:
    here, _ = x.slopes
    return {"b̄": Sides(norm(here.mean_td), k.D), "∇b̄": Sides(norm(here.d_mean_td), k.Lam)}


@claim(
    "gq.eq-14",
    "∇b̄ is γh-Lipschitz",
    POINTS,
    hypotheses=ON_BALL,
    note="The paper cites it as Eq 14; our copy of the text numbers it 15.",
)
def eq_14(x: Point, k: Constants) -> Parts:
    here, there = x.slopes
    return {"∇b̄": Sides(norm(here.d_mean_td - there.d_mean_td), k.gamma * k.h * x.distance)}


@claim("gq.eq-16", "b̄ is Λ-Lipschitz", POINTS, hypotheses=ON_BALL)
def eq_16(x: Point, k: Constants) -> Parts:
    here, there = x.slopes
    return {"b̄": Sides(norm(here.mean_td - there.mean_td), k.Lam * x.distance)}


@claim("gq.lemma-3", "G is L-Lipschitz in ω, and G* is k₃-Lipschitz: k₃ = Λ + (γhD + LΛ)/λ", POINTS, hypotheses=ON_BALL)
def lemma_3(x: Point, k: Constants) -> Parts:
    return {
        "G": Sides(norm(x.base.G - x.other_z.G), k.L * x.z_distance),
        "G*": Sides(norm(x.base.f1 - x.other_theta.f1), k.k3 * x.distance),
    }


@claim("gq.eq-18", "‖φ̂‖ ≤ 1 + |A|Rk₁", POINTS, hypotheses=ON_BALL)
def eq_18(x: Point, k: Constants) -> Parts:
    return {"φ̂": Sides(norm(x.slopes[0].phi_hat), k.phi_hat)}


@claim("gq.eq-19", "φ̂ is h-Lipschitz", POINTS, hypotheses=ON_BALL)
def eq_19(x: Point, k: Constants) -> Parts:
    here, there = x.slopes
    return {"φ̂": Sides(norm(here.phi_hat - there.phi_hat), k.h * x.distance)}


@claim("gq.eq-21", "ω* is Λ/λ-Lipschitz, and ‖ω*‖ ≤ D/λ", POINTS, hypotheses=ON_BALL)
def eq_21(x: Point, k: Constants) -> Parts:
    return {
        "slope": Sides(norm(x.base.omega_star - x.other_theta.omega_star), k.Lam / k.lam * x.distance),
        "size": Sides(norm(x.base.omega_star), k.D / k.lam),
    }


@claim(
    "gq.eq-22",
    "J(θ + αG) − J(θ) − αζ + α‖∇J‖²/2 ≤ αL‖∇J‖‖z‖ + Kα²‖G‖²/2",
    POINTS,
    hypotheses=f"{ON_BALL}; θ + αG is in the ball",
    correction=NEW_K,
    errata=(DROPPED_TERM,),
)
def eq_22(x: Point, k: Constants) -> Parts:
    at, alpha = x.before, x.alpha
    left = x.after.J - at.J - alpha * at.zeta + alpha * norm(at.grad) ** 2 / 2
    right = alpha * k.L * norm(at.grad) * norm(at.z) + k.K * alpha**2 * norm(at.G) ** 2 / 2
    return {"descent": Sides(left, right, x.inside(x.moved.theta))}


@claim(
    "gq.lemma-4",
    "E[ζ] ≤ k_ζ up to time τ_α, and ≤ α(k_ζ + c_ζ·c·τ_α) after it",
    PATHS,
    hypotheses="Assumptions 1 to 4; projected updates",
    correction=NEW_BIAS,
    errata=(DROPPED_TERM,),
)
def lemma_4(x: Run, k: RunConstants) -> Parts:
    bias, early = x.mean(x.views.zeta), x.time <= k.tau_alpha
    return {"early": Sides(bias, k.k_zeta, early), "late": Sides(bias, k.e_zeta, ~early)}


@claim(
    "gq.eq-26",
    "k steps change ζ(θ, O) by at most c_ζ·c·αk",
    POINTS,
    hypotheses=f"{ON_BALL}; projected updates",
    correction=NEW_BIAS,
    errata=(DROPPED_TERM,),
    note="Checked for one step from anywhere in the ball. The triangle inequality gives the rest.",
)
def eq_26(x: Point, k: Constants) -> Parts:
    return {"ζ": Sides(jnp.abs(x.after.zeta - x.before.zeta), k.c_zeta * k.c_slow * x.alpha)}
