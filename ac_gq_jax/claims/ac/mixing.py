"""Appendices C.4 and C.5: how chains, stationary laws and values respond to a change of policy."""

from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.claims.ac.constants import Constants, perturbation_constant
from ac_gq_jax.claims.ac.instances import ASSUMED, POINTS, Point
from ac_gq_jax.claims.ac.runs import PATHS, Run
from ac_gq_jax.claims.causes import MATRIX_NORM
from ac_gq_jax.claims.claim import Family, Parts, claim, norm
from ac_gq_jax.mdp import stationary_law
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.sides import Sides
from ac_gq_jax.search.small_mdps import Plain, Reading, contraction, laws, mixing_constants, tiny_mdp

TIMES = np.arange(1, 7)


class Signed(Plain):
    """A vector and a matrix, with entries of either sign."""

    def __init__(self, given: Instance) -> None:
        self.vector, self.matrix = given["f"], given["A"]


SIGNED = Family(
    name="vectors and 3 by 3 matrices",
    ranges={"f": Range(-1, 1, (3,)), "A": Range(-1, 1, (3, 3))},
    instance=dict,
    prepare=Signed,
    effort=Effort(climbers=16, rounds=2),
)


class TwoChains(Plain):
    """Two chains, with the C and ρ for which both meet Assumption 2.8. `powers` is by time and chain."""

    def __init__(self, given: Instance) -> None:
        self.chains, self.starts = given["chains"], given["starts"]
        nothing = jnp.zeros((self.chains.shape[1], 1))
        law = jax.vmap(lambda chain: stationary_law(tiny_mdp(chain[:, None], nothing), nothing + 1))(self.chains)
        half_C, self.rho = mixing_constants(self.chains, law)
        self.C, self.admissible = 2 * half_C, self.rho < 1
        self.powers = jnp.stack(list(accumulate([self.chains] * len(TIMES), jnp.matmul)))


CHAINS = Family(
    name="pairs of Markov chains on 3 states",
    ranges={"chains": Range(-4, 4, (2, 3, 3)), "starts": Range(-4, 4, (2, 3))},
    instance=lambda draw: {name: laws(logits) for name, logits in draw.items()},
    prepare=TwoChains,
    effort=Effort(climbers=32),
)


def _one_norm(values: Array) -> Array:
    return jnp.abs(values).sum(-1)


@claim(
    "ac.lemma-c.6",
    "‖A‖_TV, the largest ‖fᵀA‖₁/‖f‖₁, is ‖A‖_∞",
    SIGNED,
    note="A ratio of 1 shows that the bound is attained. On vectors the lemma only repeats the definition of ‖·‖_TV.",
)
def lemma_c_6(x: Signed, k: Reading) -> Parts:
    return {"matrix": Sides(_one_norm(x.vector @ x.matrix), jnp.linalg.norm(x.matrix, jnp.inf) * _one_norm(x.vector))}


@claim(
    "ac.lemma-c.7",
    "‖Aᵗ‖_TV ≤ 1, and ‖Aᵗ‖_TV ≤ Cρᵗ for t ≥ τ",
    CHAINS,
    hypotheses="Assumption 2.8",
    correction="in the second bound, the norm is over vectors that sum to 0",
    errata=(MATRIX_NORM,),
)
def lemma_c_7(x: TwoChains, k: Reading) -> Parts:
    size = _one_norm(x.powers[:, 0]).max(-1)
    decaying = jax.vmap(contraction)(x.powers[:, 0]) if k.corrected else size
    return {"bounded": Sides(size, 1.0), "decaying": Sides(decaying, x.C * x.rho**TIMES)}


@claim(
    "ac.lemma-c.8",
    "‖p_t^A − p_t^B‖₁ ≤ Cρᵗ‖p₀^A − p₀^B‖₁ + M‖A − B‖_∞ for t > τ",
    CHAINS,
    hypotheses="both chains meet Assumption 2.8",
    gap="The proof cites Lemma C.7, but needs only its corrected form. Its sum should have p_i^A for p₀^A.",
)
def lemma_c_8(x: TwoChains, k: Reading) -> Parts:
    later = jnp.sum(x.starts[..., None] * x.powers, -2)
    forgetting = x.C * x.rho**TIMES * _one_norm(x.starts[0] - x.starts[1])
    drifting = perturbation_constant(1, x.C, x.rho) * _one_norm(x.chains[0] - x.chains[1]).max()
    return {"p_t": Sides(_one_norm(later[:, 0] - later[:, 1]), forgetting + drifting, TIMES > 1)}


@claim("ac.lemma-c.9", "in ‖·‖₁, μ′ has slope M|A|L_π and μ has slope (1 + M)|A|L_π", POINTS, hypotheses=ASSUMED)
def lemma_c_9(x: Point, k: Constants) -> Parts:
    change = x.base.policy.law - x.other_theta.policy.law
    return {
        "μ′": Sides(_one_norm(change.sum(-1)), k.M * k.spread * x.distance),
        "μ": Sides(_one_norm(change.ravel()), (1 + k.M) * k.spread * x.distance),
    }


@claim(
    "ac.lemma-c.10",
    "gaps d to the frozen chain: d(S_i+1) ≤ d(O_i) ≤ 2|A|L_π·E‖θ_i − θ_t−τ‖ + d(S_i), and d(O_t) ≤ 2|A|L_π·Θ",
    PATHS,
    hypotheses=f"{ASSUMED}; τ = 2",
)
def lemma_c_10(x: Run, k: Constants) -> Parts:
    change, moved = x.frozen.real - x.frozen.frozen, 2 * k.spread * x.frozen.moved
    gap, before = _one_norm(change), _one_norm(change.reshape(*change.shape[:2], x.mdp.states, -1).sum(-1))
    return {
        "a": Sides(_one_norm(change @ x.arrival), gap),
        "b": Sides(gap, moved + before),
        "c": Sides(gap[:, -1], moved.sum(-1)),
    }


@claim(
    "ac.lemma-c.11",
    "uᵀ(I − γP)⁻¹v has a bounded slope, and so has the same form in P′",
    POINTS,
    hypotheses=ASSUMED,
    note="The paper gives no constant. Ours is γΓ²|A|L_π‖u‖₁‖v‖_∞.",
)
def lemma_c_11(x: Point, k: Constants) -> Parts:
    # (I − γP)⁻¹R is Q*, and the first row of (I − γP′)⁻¹ is the occupancy.
    here, there, u, v = x.base.policy, x.other_theta.policy, x.given["u"], x.given["v"]
    slope = x.gamma * k.Gamma**2 * k.spread * x.distance
    return {
        "P": Sides(jnp.abs(jnp.sum(u * (here.q_star - there.q_star))), slope * jnp.abs(u).sum() * k.assumed.r_max),
        "P′": Sides(jnp.abs((here.occupancy - there.occupancy).sum(-1) @ v), slope * jnp.abs(v).max()),
    }


@claim(
    "ac.lemma-c.12",
    "∇V is H_V-Lipschitz",
    POINTS,
    hypotheses=f"{ASSUMED}; ∇ln π is Lipschitz",
    gap="The proof needs ∇ln π to be Lipschitz. Section 2.5 says so, but Assumption 2.4 does not.",
    note="The paper gives no constant. Ours is ΓA(H_π + 4γΓL_π²), with A the largest gap between two actions' values.",
)
def lemma_c_12(x: Point, k: Constants) -> Parts:
    return {"∇V": Sides(norm(x.base.policy.grad - x.other_theta.policy.grad), k.assumed.H_V * x.distance)}
