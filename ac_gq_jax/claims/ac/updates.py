"""Appendices C.6 and C.7: sizes and slopes of the actor's and the critic's updates."""

import jax.numpy as jnp

from ac_gq_jax.actor_critic.exact import mean_actor_direction
from ac_gq_jax.claims.ac.constants import Constants
from ac_gq_jax.claims.ac.instances import ASSUMED, POINTS, Point
from ac_gq_jax.claims.ac.runs import PATHS, Run
from ac_gq_jax.claims.causes import HESSIAN
from ac_gq_jax.claims.claim import Check, Parts, claim, norm
from ac_gq_jax.search.sides import Sides

NEW_H_W = "H_w bounds the norm of ŵ's Hessians, not only their largest eigenvalue"


@claim(
    "ac.lemma-c.13",
    "‖g‖ ≤ U_g = L′(2L_Q·σ_w + ε + Γr_max), and ‖ḡ‖ ≤ ΓU_g",
    POINTS,
    hypotheses=ASSUMED,
    gap="From here on the proofs take ŵ_θ in W. The abstract says so, but Assumption 2.5 does not.",
)
def lemma_c_13(x: Point, k: Constants) -> Parts:
    return {"g": Sides(norm(x.g), k.U_g), "ḡ": Sides(norm(x.base.mean_g), k.Gamma * k.U_g)}


@claim(
    "ac.lemma-c.14",
    "δ has slope (1 + γ)L_Q in w, and |δ| ≤ U_δ = (1 + γ)(2L_Q·σ_w + ε) + 2Γr_max",
    POINTS,
    hypotheses=ASSUMED,
)
def lemma_c_14(x: Point, k: Constants) -> Parts:
    return {
        "slope": Sides(jnp.abs(x.base.delta - x.other_w.delta), k.L_delta * x.w_distance),
        "size": Sides(jnp.abs(x.base.delta), k.U_delta),
    }


@claim(
    "ac.lemma-c.15", "f has slope L_f = (1 + γ)L_Q² + H_Q·U_δ in w, and ‖f‖ ≤ U_f = L_Q·U_δ", POINTS, hypotheses=ASSUMED
)
def lemma_c_15(x: Point, k: Constants) -> Parts:
    return {"slope": Sides(norm(x.base.f - x.other_w.f), k.L_f * x.w_distance), "size": Sides(norm(x.base.f), k.U_f)}


@claim("ac.lemma-c.16", "‖f̄‖ ≤ U_f, with slopes L_f in w and U_f(2 + M)|A|L_π in θ", POINTS, hypotheses=ASSUMED)
def lemma_c_16(x: Point, k: Constants) -> Parts:
    return {
        "size": Sides(norm(x.base.mean_f), k.U_f),
        "in w": Sides(norm(x.base.mean_f - x.other_w.mean_f), k.L_f * x.w_distance),
        "in θ": Sides(norm(x.base.mean_f - x.other_theta.mean_f), k.L_mean_f * x.distance),
    }


def lemma_c_17_on_paths(x: Run, k: Constants) -> Parts:
    a, (real, frozen, moved) = k.assumed, x.frozen
    F = jnp.sum((x.w - x.at0.target) * (x.directions[0] - x.mean_f0), (1, 2))
    return {
        "c": Sides(jnp.abs((real - frozen)[:, -1] @ F), 4 * a.radius * k.U_f * k.spread * moved.sum(-1)),
        "d": Sides(jnp.abs(frozen[:, -1] @ F), 2 * a.radius * k.U_f * a.C * a.rho),
    }


@claim(
    "ac.lemma-c.17",
    "F has slopes L_Fθ and L_Fw; |E[F(O_t) − F(Õ_t)]| ≤ 4σ_w·U_f|A|L_π·Θ; |E[F(Õ_t)]| ≤ 2σ_w·U_f·Cρ^(τ−1)",
    POINTS,
    also=(Check(PATHS, lemma_c_17_on_paths),),
    hypotheses=f"{ASSUMED}; τ = 2 for the last two",
)
def lemma_c_17(x: Point, k: Constants) -> Parts:
    return {
        "a": Sides(jnp.abs(x.base.F - x.other_theta.F), k.L_F_theta * x.distance),
        "b": Sides(jnp.abs(x.base.F - x.other_w.F), k.L_F_w * x.w_distance),
    }


@claim(
    "ac.lemma-c.18",
    "with d = ŵ_t − ŵ_t+1 and v = w − ŵ + βf̄: E[d]ᵀv ≤ (s‖ḡ‖ + u)‖v‖, and βE[dᵀ(f − f̄)] ≤ C₃",
    PATHS,
    hypotheses=ASSUMED,
    correction=NEW_H_W,
    errata=(HESSIAN,),
)
def lemma_c_18(x: Run, k: Constants) -> Parts:
    drift = jnp.tensordot(x.pair_law0, x.at0.target - x.at1.target, 1)
    ahead = x.w - x.at0.target + k.beta * x.mean_f0
    mean_g = mean_actor_direction(x.mdp, x.actor, x.theta, x.q0, x.gamma)
    noise = jnp.tensordot(x.markov_law0, x.directions[0], 1) - x.mean_f0  # independent of the actor's sample
    return {
        "mean": Sides(jnp.sum(drift * ahead), (k.s * norm(mean_g) + k.u) * norm(ahead)),
        "noise": Sides(k.beta * jnp.sum(drift * noise), k.C3),
    }
