"""Long runs of the critic alone, whose expectations are exact. On them the noise terms of its recursion bind.

With one action the actor stands still, and with one-hot inputs and σ(x) = x the critic is tabular TD(0). Its update is
affine in x = (w − ŵ, 1), so one E[xxᵀ] for each state obeys a linear recursion (Hu and Syed, 2019).
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.actor_critic import critic_direction, make_linear_critic
from ac_gq_jax.claims.ac.constants import Assumed, Constants
from ac_gq_jax.claims.ac.runs import Averages
from ac_gq_jax.claims.claim import Family
from ac_gq_jax.mdp import Transition, q_values, stationary_law
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.small_mdps import mixing_constants, tiny_mdp

HORIZONS = 2.0 ** np.arange(21)
UPPER = np.triu_indices(3)  # a moment is symmetric, so these entries are enough


class CriticRun:
    """TD(0) from state 0. Each weight stays within Γr_max, and the ball holds that box, so no projection acts."""

    horizon = HORIZONS

    def __init__(self, given: Instance) -> None:
        self.given, gamma, self.chain = given, given["gamma"], given["transition"][:, 0]
        mdp, policy = tiny_mdp(given["transition"], given["reward"]), jnp.ones((2, 1))
        self.law, self.target = stationary_law(mdp, policy)[:, 0], q_values(mdp, policy, gamma)[:, 0]
        r_max, (half_C, rho) = jnp.abs(given["reward"]).max(), mixing_constants(self.chain, self.law)
        largest, rarest = r_max / (1 - gamma), self.law.min()
        self.admissible = (jnp.abs(given["w"]).max() <= largest) & (given["beta"] <= 1) & (rho < 1) & (rarest > 0)
        self.assumed = Assumed._make([0.0] * len(Assumed._fields))._replace(
            gamma=gamma,
            actions=1,
            radius=2**0.5 * largest,
            r_max=r_max,
            regularity=1.0,
            C=2 * half_C,
            rho=rho,
            rarest_state=rarest,
            rarest_pair=rarest,
            L_Q=2**0.5,
        )
        self.first_distance = jnp.sum((given["w"] - self.target) ** 2)
        # Under i.i.d. sampling each step starts from μ, wherever the last one ended.
        follows = jnp.stack([jnp.eye(2), jnp.tile(self.law, (2, 1))])
        both = jax.vmap(self._mean_errors)(follows, jnp.stack([mdp.start, self.law]))
        self.markov, self.iid = (Averages(jnp.zeros(()), each) for each in both)

    def constants(self, corrected: bool) -> Constants:
        """Return the constants with the paper's τ_mix: the first τ with Cρ^τ at most the step."""
        a, beta = self.assumed, self.given["beta"]
        tau = jnp.maximum(jnp.ceil(jnp.log(beta / a.C) / jnp.log(a.rho)), 1)
        return Constants(a, alpha=0.0, beta=beta, corrected=corrected, tau=tau)

    def _step(self, state: Array, next_state: Array) -> Array:
        """Return what one transition does to the upper triangle of xxᵀ."""
        critic = make_linear_critic(np.eye(2)[:, None])
        sample = Transition(state, 0 * state, self.given["reward"][state, 0], next_state, 0 * state)

        def direction(w: Array) -> Array:
            return critic_direction(critic, (w,), sample, self.given["gamma"])[0]

        rows = jnp.column_stack([jax.jacfwd(direction)(self.target), direction(self.target)])
        matrix, (i, j) = jnp.eye(3) + self.given["beta"] * jnp.pad(rows, ((0, 1), (0, 0))), UPPER
        return matrix[i][:, i] * matrix[j][:, j] + (i != j) * matrix[i][:, j] * matrix[j][:, i]

    def _mean_errors(self, follows: Array, first: Array) -> Array:
        """Return Δ_Q at each horizon. `follows[s′]` is the law of the state from which the next step starts."""
        steps = jax.vmap(lambda state: jax.vmap(partial(self._step, state))(jnp.arange(2)))(jnp.arange(2))
        x = jnp.append(self.given["w"] - self.target, 1)
        start = jnp.outer(first, jnp.outer(x, x)[UPPER]).ravel()
        operator = jnp.einsum("st,tu,stab->uasb", self.chain, follows, steps).reshape(len(start), -1)

        def double(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            block, mean = carry
            return (block @ block, (mean + block @ mean) / 2), mean

        means = jax.lax.scan(double, (operator, start), length=len(HORIZONS))[1].reshape(len(HORIZONS), 2, -1).sum(1)
        form = jnp.pad(self.law[:, None] * (jnp.eye(2) - self.given["gamma"] * self.chain), (0, 1))  # N, by Lemma C.2
        return means @ (form + form.T - jnp.diag(jnp.diag(form)))[UPPER]


def _instance(draw: Instance) -> Instance:
    made, largest = dict(draw), jnp.abs(draw["reward"]).max() / (1 - draw["gamma"])
    leave = made.pop("leave")[:, None]
    return made | {"transition": (np.eye(2) + leave * (1 - 2 * np.eye(2)))[:, None], "w": largest * draw["w"]}


CRITIC_RUNS = Family(
    name=f"runs of up to 2^{len(HORIZONS) - 1} steps of a tabular critic on 2 states and 1 action",
    ranges={
        "leave": Range(1e-6, 0.99, (2,), "logit"),
        "reward": Range(-1, 1, (2, 1)),
        "gamma": Range(0.01, 0.95, scale="logit"),
        "w": Range(-1, 1, (2,)),
        "beta": Range(1e-5, 0.999, scale="log"),
    },
    instance=_instance,
    prepare=CriticRun,
    effort=Effort(climbers=16, steps=15),
)
