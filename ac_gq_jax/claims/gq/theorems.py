"""Sections III-B and IV-B: the rates, which experiments measure, and what they ask of the problem at hand."""

import math

import numpy as np

from ac_gq_jax.claims.claim import Claim, Result
from ac_gq_jax.claims.gq import assumptions
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.claims.gq.tracking import STEP_GAP
from ac_gq_jax.claims.setting import Setting

NEEDS = (assumptions.assumption_1, assumptions.assumption_2, assumptions.assumption_3, assumptions.assumption_4)
ROOM = "With the appendix's projection it needs a ball that never binds: see gq.eq-29."


def _constants(on: Setting, assumed: Result) -> tuple[Result, Constants, Constants]:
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


def vanilla_constants(on: Setting, assumed: Result) -> Result:
    shared, printed, _ = _constants(on, assumed)
    return shared | {"alpha_over_beta_below": np.minimum(printed.largest_step_ratio(), 1)}


def nested_constants(on: Setting, assumed: Result) -> Result:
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
    note=ROOM,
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
    note=ROOM,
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
    note="It needs the corrected K, and a ball that never binds: see gq.eq-63. exp(−T_c) means exp(−β(λ − 4β)T_c).",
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
)

remark_1 = Claim(
    id="gq.remark-1",
    kind="remark",
    statement="holding θ fixed in the inner loop makes the tracking error easier to analyse",
)
