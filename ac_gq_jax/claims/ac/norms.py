"""Appendix C.2: what N(e) controls, where e = Q(w) − Q(ŵ)."""

from ac_gq_jax.claims.ac.constants import Constants
from ac_gq_jax.claims.ac.instances import ASSUMED, POINTS, Point
from ac_gq_jax.claims.causes import INVERTED, RARE_ACTIONS
from ac_gq_jax.claims.claim import UNSURE_READING, Parts, claim, norm
from ac_gq_jax.search.sides import Sides

NEW_MU, NEW_LAMBDA = "μ_min bounds μ(s, a), not only μ′(s)", "λ′_min = λ_min/L_Q²"


@claim(
    "ac.lemma-c.3",
    "λ_min‖w − ŵ‖² ≤ N(e) and λ′_min‖e‖² ≤ N(e): λ_min = μ_min·λ′²/Γ, λ′_min = λ_min·L_Q²",
    POINTS,
    hypotheses=ASSUMED,
    correction=f"{NEW_MU}; {NEW_LAMBDA}",
    errata=(RARE_ACTIONS, INVERTED),
    note=UNSURE_READING,
)
def lemma_c_3(x: Point, k: Constants) -> Parts:
    at = x.base
    return {
        "weights": Sides(k.lam_min * norm(at.offset) ** 2, at.error),
        "values": Sides(k.lam_min_values * norm(at.q - at.policy.q_hat) ** 2, at.error),
    }


@claim(
    "ac.lemma-c.4",
    "‖ḡ − ∇V‖² ≤ c₁N(e) + c₂ε²: c₂ = 2L′²Γ², c₁ = c₂/λ′_min",
    POINTS,
    hypotheses=ASSUMED,
    correction=f"{NEW_MU}; {NEW_LAMBDA}",
    errata=(INVERTED,),
    note=UNSURE_READING,
)
def lemma_c_4(x: Point, k: Constants) -> Parts:
    at = x.base
    return {"ḡ": Sides(norm(at.mean_g - at.policy.grad) ** 2, k.c1 * at.error + k.c2 * k.assumed.epsilon**2)}
