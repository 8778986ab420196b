"""Two steps of the actor-critic algorithm, along every path. The actor descends, as in the paper.

θ₁ depends only on the actor's first sample and w₁ only on the critic's, so the tree has the axes
(actor's first sample, critic's first sample, actor's second sample).
"""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.actor_critic import exact, policy, updates
from ac_gq_jax.claims.ac.certificate import as_layers
from ac_gq_jax.claims.ac.instances import RANGES, Tiny, instance
from ac_gq_jax.claims.claim import Family, norm
from ac_gq_jax.mdp.exact import Table, state_chain
from ac_gq_jax.mdp.sampling.transitions import Transition
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance


class Averages(NamedTuple):
    """The time averages of Eq 13 for T = 2."""

    delta_v: Array
    delta_q: Array


class Frozen(NamedTuple):
    """The laws of O₀, O₁ and O₂ given s₁, beside those of the chain whose policy stays at θ₀. So τ = 2."""

    real: Array
    frozen: Array
    moved: Array  # E‖θ_i − θ₀‖


class Run(Tiny):
    """Two steps from θ and w."""

    horizon = 2

    def __init__(self, given: Instance) -> None:
        super().__init__(given)
        self.theta, self.w, states = given["theta"], given["w"], self.mdp.states
        self.pairs: Any = tuple(np.indices((states, 2)).reshape(2, -1))
        self.samples = self.sample(*np.indices((states, 2, states, 2)).reshape(4, -1))
        self.arrival = np.eye(states)[self.samples.next_state]

        self.q0 = self.q(self.w)
        self.theta1, self.w1 = self._actor_steps(self.theta, self.q0), jax.vmap(self._critic_step)(self.samples)
        policies = jax.vmap(self.at)(jnp.concatenate([self.theta[None], self.theta1]))
        self.at0, self.at1 = (jax.tree.map(lambda leaf, i=i: leaf[i], policies) for i in (0, slice(1, None)))
        self.first_distance = norm(self.w - self.at0.target) ** 2
        self.pair_law0 = (1 - self.gamma) * self.at0.occupancy.ravel()
        self.pair_law1 = (1 - self.gamma) * self.at1.occupancy.reshape(len(self.theta1), -1)

        self.q1 = jax.vmap(self.q)(self.w1)
        self.error1 = jax.vmap(lambda at: jax.vmap(lambda q: self.error(q, at))(self.q1))(self.at1)
        self.markov_law0 = self.sample_law(self.at0.pi, self.mdp.start)
        # θ₂ is needed only under Markov sampling, where the first sample is one of those from state 0.
        self.started = slice(len(self.arrival) // states)
        started_q1 = self.q1[self.started]
        self.theta2 = jax.vmap(lambda theta: jax.vmap(partial(self._actor_steps, theta))(started_q1))(self.theta1)

    def _actor_steps(self, theta: Table, q: Table) -> Array:
        step = partial(updates.update_actor, self.actor, theta, gamma=self.gamma, alpha=-self.given["alpha"])
        return jax.vmap(step)(self.pairs, q.ravel())

    def _critic_step(self, sample: Transition) -> Table:
        steps = {"gamma": self.gamma, "beta": self.given["beta"], "radius": self.given["radius"]}
        return updates.update_critic(self.critic, as_layers(self.w), sample, **steps)[0].reshape(self.w.shape)

    def sample_law(self, pi: Array, states: Array) -> Array:
        """Return the law of O = (s, a, s′, a′), flattened, when s has the law `states`. Leading axes broadcast."""
        law = (states[..., None] * pi)[..., None, None] * self.mdp.transition[..., None] * pi[..., None, None, :, :]
        return law.reshape(*law.shape[:-4], -1)

    @cached_property
    def directions(self) -> Array:
        """f, at w₀ and then at each w₁, for every O."""
        every_w = jnp.concatenate([self.w[None], self.w1])
        return jax.vmap(lambda w: jax.vmap(partial(self.f, w))(self.samples))(every_w)

    @cached_property
    def mean_f0(self) -> Table:
        return self.mean_f(self.w, self.at0)

    def _leaves(self, first_law: Array) -> Array:
        return self.pair_law0[:, None, None] * first_law[self.started, None] * self.pair_law1[:, None]

    @cached_property
    def descent(self) -> Array:
        """E[V₁ − V_T+1], under Markov sampling."""
        values = jax.vmap(lambda theta: exact.value(self.mdp, self.actor, theta, self.gamma))
        found = values(jnp.concatenate([self.theta[None], self.theta2.reshape(-1, *self.theta.shape)]))
        return jnp.sum(self._leaves(self.markov_law0) * (found[0] - found[1:].reshape(self.theta2.shape[:3])))

    def _averages(self, first_law: Array) -> Averages:
        chance = self.pair_law0[:, None] * first_law
        delta_v = norm(self.at0.grad) ** 2 + self.pair_law0 @ jnp.sum(self.at1.grad**2, (1, 2))
        delta_q = self.error(self.q0, self.at0) + jnp.sum(chance * self.error1)
        return Averages(delta_v / self.horizon, delta_q / self.horizon)

    @cached_property
    def markov(self) -> Averages:
        return self._averages(self.markov_law0)

    @cached_property
    def iid(self) -> Averages:
        return self._averages(self.sample_law(self.at0.pi, self.at0.law.sum(-1)))

    @cached_property
    def frozen(self) -> Frozen:
        """Both chains, by s₁ and time."""
        pi0, pi1 = self.at0.pi, self.at1.pi
        pi2 = jax.vmap(partial(policy, self.actor))(self.theta2.reshape(-1, *pi0.shape)).reshape(self.theta2.shape)
        chain0, chain1 = state_chain(self.mdp, pi0), jax.vmap(partial(state_chain, self.mdp))(pi1)
        moved1, moved2 = (jnp.sqrt(jnp.sum((each - self.theta) ** 2, (-2, -1))) for each in (self.theta1, self.theta2))

        def given_state(state: Array) -> Frozen:
            first = self.markov_law0 * (self.arrival @ state)
            first /= first.sum()
            chance = self._leaves(first)
            second = self.pair_law0 @ self.sample_law(pi1, state)
            third = jnp.tensordot(chance, self.sample_law(pi2, (state @ chain1)[:, None, None]), 3)
            frozen = jnp.stack([first, self.sample_law(pi0, state), self.sample_law(pi0, state @ chain0)])
            moved = jnp.array([0, self.pair_law0 @ moved1, jnp.sum(chance * moved2)])
            return Frozen(jnp.stack([first, second, third]), frozen, moved)

        return jax.vmap(given_state)(jnp.eye(self.mdp.states))


PATHS = Family(
    name="all paths of 2 actor-critic steps on 2 states and 2 actions, with a one-unit tanh critic",
    ranges=RANGES,
    instance=instance,
    prepare=Run,
    effort=Effort(climbers=24, steps=30),
)
