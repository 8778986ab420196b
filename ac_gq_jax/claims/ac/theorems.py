"""Section 3 and Appendix C.1: the rates, which experiments measure."""

from ac_gq_jax.claims.ac import assumptions
from ac_gq_jax.claims.claim import UNSURE_READING, Claim, Result
from ac_gq_jax.claims.scenario import Scenario

SHOWN = ("r_max", "L_pi", "L_log", "epsilon", "regularity", "C", "rho", "mixing_time", "mu_min_states", "mu_min_pairs")
SCALING = f"The text divides the output by √m twice, and the experiments once. {UNSURE_READING}"


def theorem_constants(on: Scenario, assumed: Result) -> Result:
    run = {"gamma": on.gamma, "radius": assumptions.radius_of(on), "width": on.width, "depth": on.depth}
    return run | {"floor": on.floor} | {name: assumed[name] for name in SHOWN if name in assumed}


theorem_3_1 = Claim(
    id="ac.theorem-3.1",
    kind="rate",
    statement="Δ_V and Δ_Q are O(1/√T) + O(ε) + Õ(1/√m); under Markov sampling the first term gains log²T",
    hypotheses="Assumptions 2.1 to 2.9; α and β ∝ 1/√T",
    needs=tuple(each for each in vars(assumptions).values() if isinstance(each, Claim)),
    constants=theorem_constants,
    rests_on=(
        *("ac.eq-5", "ac.theorem-2.1", "ac.eq-16", *(f"ac.lemma-c.{number}" for number in range(2, 19))),
        *("ac.lemma-d.1", "ac.lemma-e.1", "ac.eq-19", "ac.eq-20", "ac.lemma-f.1", "ac.lemma-g.1"),
    ),
    amended=(
        "the same rate, if μ_min bounds μ(s, a), ŵ_θ lies in W and has Hessians bounded in norm, ∇ln π is Lipschitz, "
        "α/β is small enough for 2a₁b₁ < 1, and Lemma C.1 holds with a λ′ that does not fall with m"
    ),
    experiment="ac-rate",
    measures=lambda rate: rate.quantity in ("delta_v", "delta_q"),
    gap="The proof needs a small α/β, and treats λ′ as free of the width. The experiment does not meet Assumption 2.7.",
    note=SCALING,
)

lemma_c_1 = Claim(
    id="ac.lemma-c.1",
    kind="rate",
    statement="on W, Q has slope L_Q = O(1) and ∇Q has slope H_Q = Õ(1/√m)",
    hypotheses="Assumptions 2.2 and 2.3",
    needs=(assumptions.assumption_2_2, assumptions.assumption_2_3),
    experiment="ac-width",
    measures=lambda rate: rate.quantity == "hessian_norm",
    note=SCALING,
)
