"""Sections 2 and 4 and Appendix B, and the identities of Appendix C. They are checked with a deep critic."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax import actor_critic as ac
from ac_gq_jax.actor_critic.actor import score
from ac_gq_jax.actor_critic.critic import Critic
from ac_gq_jax.actor_critic.exact import mean_actor_direction
from ac_gq_jax.claims.ac.constants import Constants
from ac_gq_jax.claims.ac.instances import POINTS, Point
from ac_gq_jax.claims.claim import Family, Parts, claim
from ac_gq_jax.mdp import Transition, occupancy, q_values, stationary_law
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.sides import Sides
from ac_gq_jax.search.small_mdps import Plain, Reading, in_ball, laws, tiny_mdp

PAIRS, WIDTH = (3, 2), 3
ERGODIC = "a unique stationary law"


class Deep(Plain):
    """A problem with a two-layer critic. `chain` is P on pairs, written out as the product never does."""

    def __init__(self, given: Instance) -> None:
        self.given, self.gamma, self.theta = given, given["gamma"], given["theta"]
        self.mdp = tiny_mdp(given["transition"], given["reward"])
        self.actor = ac.make_actor(self.mdp, floor=given["floor"])
        self.pi = ac.policy(self.actor, self.theta)
        self.law, self.visits = stationary_law(self.mdp, self.pi), occupancy(self.mdp, self.pi, self.gamma)
        self.q_star = q_values(self.mdp, self.pi, self.gamma)
        self.chain = (self.mdp.transition[..., None] * self.pi).reshape(self.pi.size, -1)
        self.w, self.other_w = (given["first"][0], given["second"][0]), (given["first"][1], given["second"][1])
        self.critic = Critic(given["inputs"], self.w, given["head"], jnp.asarray(float(WIDTH)))
        self.pairs: Any = tuple(np.indices(self.pi.shape).reshape(2, -1))


IDENTITIES = Family(
    name="actor-critic problems with 3 states, 2 actions and a two-layer critic",
    ranges={
        "transition": Range(-3, 3, (*PAIRS, PAIRS[0])),
        **dict.fromkeys(("reward", "theta", "f"), Range(-3, 3, PAIRS)),
        "gamma": Range(0.01, 0.99),
        "floor": Range(0, 0.9),
        "inputs": Range(-1, 1, (*PAIRS, 2)),
        "first": Range(-2, 2, (2, 2, WIDTH)),
        "second": Range(-2, 2, (2, WIDTH, WIDTH)),
        "head": Range(-1, 1, (WIDTH,)),
    },
    instance=lambda draw: draw | {"transition": laws(draw["transition"]), "inputs": in_ball(draw["inputs"])},
    prepare=Deep,
    effort=Effort(climbers=32, draws=4),
    identities=True,
)


def _flat(layers: tuple[Array, ...]) -> Array:
    return jnp.concatenate([layer.ravel() for layer in layers])


@claim("ac.eq-1", "μ(s, a) = μ′(s)π(a|s)", IDENTITIES, hypotheses=ERGODIC)
def eq_1(x: Deep, k: Reading) -> Parts:
    # The product forms μ by this equation, so the check is that it is the law that the chain on pairs keeps.
    return {"kept": Sides(x.law.ravel() @ x.chain, x.law.ravel()), "total": Sides(x.law.sum(), 1.0)}


@claim("ac.eq-4", "Q* = R + γPQ*", IDENTITIES)
def eq_4(x: Deep, k: Reading) -> Parts:
    return {"Q*": Sides(x.q_star.ravel(), x.given["reward"].ravel() + x.gamma * x.chain @ x.q_star.ravel())}


@claim("ac.eq-5", "|Q*| ≤ Γr_max", POINTS, hypotheses="Assumption 2.1")
def eq_5(x: Point, k: Constants) -> Parts:
    return {"Q*": Sides(jnp.abs(x.base.policy.q_star).max(), k.Gamma * k.assumed.r_max)}


@claim("ac.eq-6", "the discounted occupancy φ sums to Γ", IDENTITIES)
def eq_6(x: Deep, k: Reading) -> Parts:
    return {"φ": Sides(x.visits.sum(), 1 / (1 - x.gamma))}


@claim("ac.theorem-2.1", "∇V = ΣφQ*∇ln π", IDENTITIES)
def theorem_2_1(x: Deep, k: Reading) -> Parts:
    gradient = jax.grad(ac.value, 2)(x.mdp, x.actor, x.theta, x.gamma)
    scores = jax.vmap(partial(score, x.actor, x.theta))(*x.pairs)
    return {
        "Eq 7": Sides(gradient, jnp.tensordot((x.visits * x.q_star).ravel(), scores, 1)),
        "value_gradient": Sides(gradient, ac.value_gradient(x.mdp, x.actor, x.theta, x.gamma)),
    }


@claim("ac.eq-14", "½∇Nᵀ(ŵ − w) = f̄ᵀ(w − ŵ)", IDENTITIES, hypotheses=f"{ERGODIC}; a linear critic; ε = 0")
def eq_14(x: Deep, k: Reading) -> Parts:
    critic, w, target = ac.make_linear_critic(x.given["inputs"]), (x.w[0][:, 0],), (x.other_w[0][:, 0],)
    return {"splitting": Sides(*ac.gradient_splitting(x.mdp, x.pi, critic, w, target=target, gamma=x.gamma))}


@claim("ac.eq-16", "f̄ = E[f] = ∇QᵀD(γP − I)(Q − Q*), and ḡ = ΓE[g] = ΣφQ∇ln π", IDENTITIES, hypotheses=ERGODIC)
def eq_16(x: Deep, k: Reading) -> Parts:
    s, a, next_s, next_a = jnp.indices(x.pi.shape * 2).reshape(4, -1)
    samples = Transition(s, a, x.given["reward"][s, a], next_s, next_a)
    every_f = jax.vmap(lambda sample: _flat(ac.critic_direction(x.critic, x.w, sample, x.gamma)))(samples)
    mean_f = _flat(ac.mean_critic_direction(x.mdp, x.pi, x.critic, x.w, q_star=x.q_star, gamma=x.gamma))
    q = ac.q_table(x.critic, x.w)
    every_g = jax.vmap(partial(ac.actor_direction, x.actor, x.theta))(x.pairs, q.ravel())
    mean_g = mean_actor_direction(x.mdp, x.actor, x.theta, q, x.gamma)
    return {
        "f̄": Sides((x.law.reshape(-1, 1) * x.chain).ravel() @ every_f, mean_f),
        "ḡ": Sides(jnp.tensordot(x.visits.ravel(), every_g, 1), mean_g),
    }


@claim("ac.lemma-c.2", "N(f) = fᵀD(I − γP)f", IDENTITIES, hypotheses=ERGODIC)
def lemma_c_2(x: Deep, k: Reading) -> Parts:
    f = x.given["f"].ravel()
    quadratic = (f * x.law.ravel()) @ (f - x.gamma * x.chain @ f)
    return {"N": Sides(ac.mixed_norm_sq(x.mdp, x.pi, x.given["f"], x.gamma), quadratic)}


@claim(
    "ac.lemma-c.5",
    "vᵀ(f(y) − f(x)) = vᵀf′(z)(y − x) for some z between x and y",
    IDENTITIES,
    hypotheses="f is differentiable",
    note="Checked with f the critic. Bisection finds z.",
)
def lemma_c_5(x: Deep, k: Reading) -> Parts:
    def along(share: Array) -> Array:
        between = tuple(a + share * (b - a) for a, b in zip(x.w, x.other_w, strict=True))
        return jnp.sum(x.given["f"] * ac.q_table(x.critic, between))

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = jax.grad(along)(middle) > change
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    grid = jnp.linspace(0, 1, 33)
    heights, slopes = jax.vmap(jax.value_and_grad(along))(grid)
    change = heights[-1] - heights[0]
    root, _ = jax.lax.fori_loop(0, 50, halve, (grid[slopes.argmin()], grid[slopes.argmax()]))
    return {"z": Sides(change, jax.grad(along)(root))}
