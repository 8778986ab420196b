"""Appendices D to G: the actor's and the critic's recursions, and the small-gain lemma that joins them."""

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.claims.ac.constants import Constants
from ac_gq_jax.claims.ac.instances import ASSUMED, POINTS, Point
from ac_gq_jax.claims.ac.norms import NEW_LAMBDA, NEW_MU
from ac_gq_jax.claims.ac.runs import PATHS, Averages, Run
from ac_gq_jax.claims.ac.tabular import CRITIC_RUNS, CriticRun
from ac_gq_jax.claims.ac.updates import NEW_H_W
from ac_gq_jax.claims.causes import INVERTED, RARE_ACTIONS, SMALL_GAIN
from ac_gq_jax.claims.claim import UNSURE_READING, Family, Parts, claim, norm
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.sides import Sides
from ac_gq_jax.search.small_mdps import Plain, Reading

TWO_STEPS = f"{ASSUMED}; T = 2"
NEW_C2 = "C₂ has U_f for σ_w in its second term, and τ(τ + 1)/2 for τ(τ − 1)"
NEW_RECURSION = f"the terms from I₂ are doubled; {NEW_MU}; {NEW_LAMBDA}; {NEW_H_W}"
RECURSION_GAP = (
    "The proof loses the factor 2 on I₂ of Eq 17, and uses Lemmas C.3, C.4 and C.18. "
    "The left side is positive only for a small α/β, and Appendix G takes α = β."
)
RECURSION_NOTE = f"Only two steps test its terms in α. We end the root on the left before −s²c₁. {UNSURE_READING}"


@claim(
    "ac.lemma-d.1",
    "(α/2 − α²H_V)Δ_V − E[V₁ − V_T+1]/T ≤ (α/2 + α²H_V)(c₁Δ_Q + c₂ε²) + 2H_V·α²Γ²U_g²",
    PATHS,
    hypotheses=TWO_STEPS,
    correction=f"{NEW_MU}; {NEW_LAMBDA}",
    errata=(INVERTED,),
    note=UNSURE_READING,
)
def lemma_d_1(x: Run, k: Constants) -> Parts:
    run, curve = x.markov, k.alpha**2 * k.assumed.H_V
    critic = (k.alpha / 2 + curve) * (k.c1 * run.delta_q + k.c2 * k.assumed.epsilon**2)
    left = (k.alpha / 2 - curve) * run.delta_v - x.descent / x.horizon
    return {"Δ_V": Sides(left, critic + 2 * curve * (k.Gamma * k.U_g) ** 2)}


def _critic_recursion(x: Run | CriticRun, k: Constants, run: Averages, markov_noise: Array | float) -> Parts:
    """Return the sides of Lemmas E.1 and F.1, which differ only in the Markov noise."""
    twice, s, bias = 2 if k.corrected else 1, k.s, k.c2 * k.assumed.epsilon**2
    gain = 2 * k.beta - twice * s * (k.ell / 2 + jnp.sqrt(k.c1) * k.root_ell) - s**2 * k.c1
    root_term = (s * jnp.sqrt(k.c1 * k.C1 + bias * k.root_ell**2) + k.u * k.root_ell) * jnp.sqrt(run.delta_q)
    cross = s / 2 * (run.delta_v + k.C1) + root_term + (s * jnp.sqrt(bias) + k.u) * jnp.sqrt(k.C1)  # I₂ of Eq 17
    drift = s**2 * (run.delta_v + bias + 2 * (k.Gamma * k.U_g) ** 2)  # I₃
    start = x.first_distance / x.horizon
    return {"Δ_Q": Sides(gain * run.delta_q, start + k.C1 + twice * cross + drift + markov_noise, k.ell >= 0)}


@claim(
    "ac.lemma-e.1",
    "under Markov sampling, Lemma F.1 holds with C₂ + C₃ added on the right",
    PATHS,
    CRITIC_RUNS,
    hypotheses=f"{ASSUMED}; ℓ ≥ 0",
    correction=f"{NEW_RECURSION}; {NEW_C2}, and the Γ of Eq 19",
    gap=RECURSION_GAP,
    note=RECURSION_NOTE,
)
def lemma_e_1(x: Run | CriticRun, k: Constants) -> Parts:
    return _critic_recursion(x, k, x.markov, k.C2_stated + (2 if k.corrected else 1) * k.C3)


@claim(
    "ac.eq-19",
    "E‖w − ŵ + βf‖² − E‖w − ŵ‖² + 2βE[N(e)] ≤ C₁ + C₂",
    PATHS,
    hypotheses=f"{ASSUMED}; Markov sampling; t = τ = 1",
    correction=NEW_C2,
    gap="The proof bounds a step of w by βσ_w rather than βU_f, and Θ by too few steps when τ < 3.",
)
def eq_19(x: Run, k: Constants) -> Parts:
    # The axes are the actor's first sample, the critic's first sample, and the critic's second.
    offset, f = x.w1[:, None] - x.at1.target[:, None, None], x.directions[1:]
    growth = jnp.sum(k.beta * f * (2 * offset + k.beta * f), (-2, -1))
    mean_growth = jnp.sum(x.sample_law(x.at1.pi[:, None], x.arrival) * growth, -1)
    return {"step": Sides(x.pair_law0 @ (mean_growth + 2 * k.beta * x.error1) @ x.markov_law0, k.C1 + k.C2)}


@claim(
    "ac.eq-20",
    "‖w − ŵ + βf̄‖² ≤ ℓN(e) + C₁",
    POINTS,
    hypotheses=ASSUMED,
    correction=NEW_MU,
    errata=(RARE_ACTIONS,),
    reading="The sentence after Eq 12 takes μ_min to bound the law of pairs. We take it as Assumption 2.9 has it.",
    note=UNSURE_READING,
)
def eq_20(x: Point, k: Constants) -> Parts:
    at = x.base
    return {"step": Sides(norm(at.offset + k.beta * at.mean_f) ** 2, k.ell * at.error + k.C1)}


@claim(
    "ac.lemma-f.1",
    "under i.i.d. sampling, (2β − sℓ/2 − s√(c₁ℓ) − s²c₁)Δ_Q ≤ ‖w₁ − ŵ₁‖²/T + (s/2 + s²)Δ_V + terms in C₁, ε, u and s²",
    PATHS,
    CRITIC_RUNS,
    hypotheses=f"{ASSUMED}; ℓ ≥ 0",
    correction=NEW_RECURSION,
    gap=RECURSION_GAP,
    note=RECURSION_NOTE,
)
def lemma_f_1(x: Run | CriticRun, k: Constants) -> Parts:
    return _critic_recursion(x, k, x.iid, 0.0)


class Gains(Plain):
    """The seven numbers of Lemma G.1, with its two premises verified."""

    def __init__(self, given: Instance) -> None:
        x, y, a1, a2, b1, b2, b3 = (given[name] for name in GAINS.ranges)
        self.admissible = (x <= a1 * y + a2) & (y <= b1 * x + b2 + b3 * jnp.sqrt(y))
        self.y, self.numerator, self.loop_gain = y, 2 * b2 + b3**2 + 2 * a2 * b1, 2 * a1 * b1


GAINS: Family = Family(
    name="non-negative numbers",
    ranges=dict.fromkeys(("x", "y", "a1", "a2", "b1", "b2", "b3"), Range(0.01, 100, scale="log")),
    instance=dict,
    prepare=Gains,
    effort=Effort(climbers=32),
)


@claim(
    "ac.lemma-g.1",
    "y ≤ (2b₂ + b₃² + 2a₂b₁)/(1 − 2a₁b₁)",
    GAINS,
    hypotheses="x ≤ a₁y + a₂; y ≤ b₁x + b₂ + b₃√y; no coefficient is negative",
    correction="assume that 2a₁b₁ < 1",
    errata=(SMALL_GAIN,),
    gap="Appendix G does not verify 2a₁b₁ < 1. A small enough α/β gives it, and Theorem 3.1 allows that.",
)
def lemma_g_1(x: Gains, k: Reading) -> Parts:
    return {"y": Sides(x.y, x.numerator / (1 - x.loop_gain), x.loop_gain < 1 if k.corrected else True)}
