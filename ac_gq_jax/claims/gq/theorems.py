"""Sections III-B and IV-B: the rates, which experiments measure, and what they ask of the problem at hand."""

import math
from typing import Any

import numpy as np

from ac_gq_jax.claims.claim import Claim, Result
from ac_gq_jax.claims.gq import assumptions, stalls
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.claims.gq.nested import FRESH
from ac_gq_jax.claims.gq.tracking import ROOMY, STEP_GAP
from ac_gq_jax.claims.scenario import Scenario

NEEDS = (assumptions.assumption_1, assumptions.assumption_2, assumptions.assumption_3, assumptions.assumption_4)
SHARED = "eq-3 lemma-1 lemma-2 eq-13 eq-14 eq-16 lemma-3 eq-18 eq-19 eq-21"
VANILLA = "eq-22 lemma-4 eq-26 lemma-5 eq-29 lemma-6 lemma-7 eq-34 lemma-8 lemma-9 eq-39 eq-40 lemma-10 lemma-11 eq-54"
NESTED = "eq-57 eq-59 eq-61 eq-62 eq-63 eq-65 lemma-13"
VANILLA_PROOF: dict[str, Any] = {
    "rests_on": tuple(f"gq.{name}" for name in SHARED.split() + VANILLA.split()),
    "amended": f"the same rate, if α/β < λ²/(8LΛ), {ROOMY}",
    "counterexample": stalls.small_ball,
}
NESTED_PROOF: dict[str, Any] = {
    "rests_on": tuple(f"gq.{name}" for name in SHARED.split() + NESTED.split()),
    "amended": f"the same rate, if α < 1/(2k₃), {FRESH}, {ROOMY}",
    "counterexample": stalls.large_step,
}
SMALL_STEPS = "The experiments' α/β is far above what the proof allows: `--mdp` prints that limit."


def _constants(on: Scenario, assumed: Result) -> tuple[Result, Constants, Constants]:
    """Return what both theorems share, and the constants as printed and as corrected.

    The proofs need a finite radius. Without one we take the largest size that a value can have.
    """
    radius = on.radius if on.radius is not None and math.isfinite(on.radius) else on.r_max / (1 - on.gamma) or 1.0
    m, rho = assumed.get("m", math.nan), assumed.get("rho", math.nan)
    lam, actions = assumed.get("lambda", 0.0), int(on.mdp.available.sum(-1).max())
    given = {"gamma": on.gamma, "sigma": on.sigma, "R": radius, "r_max": on.r_max, "lam": lam, "m": m, "rho": rho}
    numbers = {name: np.float64(value) for name, value in given.items()}  # which overflow without raising
    printed, corrected = (Constants(**numbers, actions=actions, corrected=each) for each in (False, True))
    shared = {"gamma": on.gamma, "sigma": on.sigma, "radius": radius, "r_max": on.r_max, "lambda": lam}
    shared |= {"mixing_time": assumed.get("mixing_time", math.nan), "m": m, "rho": rho}
    return shared | {"K_printed": printed.K, "K_corrected": corrected.K}, printed, corrected


def vanilla_constants(on: Scenario, assumed: Result) -> Result:
    shared, printed, _ = _constants(on, assumed)
    return shared | {"alpha_over_beta_below": np.minimum(printed.largest_step_ratio(), 1)}


def nested_constants(on: Scenario, assumed: Result) -> Result:
    shared, printed, corrected = _constants(on, assumed)
    steps = {"alpha_below_printed": 1 / printed.K, "alpha_below_corrected": 1 / corrected.K}
    return shared | steps | {"beta_below": printed.lam / 4}


theorem_1 = Claim(
    id="gq.theorem-1",
    kind="rate",
    statement="X = O(T^(a−1) + T^(b−1) + T^−b); under Markov sampling the first and last terms gain log T",
    hypotheses="Assumptions 1 to 4; α ∝ T^−a and β ∝ T^−b, with ½ ≤ a ≤ 1 and 0 < b ≤ a",
    needs=NEEDS,
    constants=vanilla_constants,
    experiment="gq-step-sizes",
    measures=lambda rate: rate.quantity == "grad_norm_sq",
    gap=STEP_GAP,
    note=SMALL_STEPS,
    **VANILLA_PROOF,
)

corollary_1 = Claim(
    id="gq.corollary-1",
    kind="rate",
    statement="X = O(1/√T), or O(log T/√T) under Markov sampling",
    hypotheses="Assumptions 1 to 4; α and β ∝ 1/√T",
    needs=NEEDS,
    constants=vanilla_constants,
    experiment="gq-rate",
    measures=lambda rate: rate.quantity == "grad_norm_sq" and "uniform" not in rate.label,
    gap=STEP_GAP,
    note=SMALL_STEPS,
    **VANILLA_PROOF,
)

theorem_2 = Claim(
    id="gq.theorem-2",
    kind="rate",
    statement="the nested loop has X = O(exp(−T_c) + 1/T + 1/B + 1/M)",
    hypotheses="Assumptions 1 to 4; α < 1/K; β < λ/4",
    needs=NEEDS,
    constants=nested_constants,
    experiment="gq-nested",
    measures=lambda rate: True,
    note="exp(−T_c) means exp(−β(λ − 4β)T_c).",
    **NESTED_PROOF,
)

corollary_2 = Claim(
    id="gq.corollary-2",
    kind="rate",
    statement="the nested loop reaches X ≤ ε in O(ε⁻²log(1/ε)) samples",
    hypotheses="those of Theorem 2; T, M and B ∝ 1/ε; T_c ∝ log(1/ε)",
    needs=NEEDS,
    constants=nested_constants,
    experiment="gq-complexity",
    measures=lambda rate: "nested" in rate.label,
    **NESTED_PROOF,
)

remark_1 = Claim(
    id="gq.remark-1",
    kind="remark",
    statement="holding θ fixed in the inner loop makes the tracking error easier to analyse",
)
