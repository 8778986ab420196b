"""Tiny actor-critic problems, and the paper's quantities at single points of them."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.actor_critic import exact, mean_critic_direction, policy, q_table, updates
from ac_gq_jax.actor_critic.actor import make_actor
from ac_gq_jax.claims.ac import certificate
from ac_gq_jax.claims.ac.certificate import as_layers
from ac_gq_jax.claims.ac.constants import Constants
from ac_gq_jax.claims.claim import Family, norm
from ac_gq_jax.mdp.exact import Table, occupancy, q_values, stationary_law
from ac_gq_jax.mdp.sampling.transitions import Transition
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.small_mdps import distance, in_ball, laws, tiny_mdp

PAIRS = (2, 2)
ASSUMED = "Assumptions 2.1 to 2.9, with 2.7 on W; w and every ŵ_θ lie in W"
RANGES = {
    "transition": Range(-3, 3, (*PAIRS, 2)),
    "reward": Range(-1, 1, PAIRS),
    "reward_scale": Range(0.1, 10, scale="log"),
    "gamma": Range(0.01, 0.95, scale="logit"),
    "floor": Range(0.002, 0.9, scale="logit"),
    "theta": Range(-3, 3, PAIRS),
    "bias": Range(-1, 1, PAIRS),
    "bias_scale": Range(1e-5, 1, scale="log"),
    "headroom": Range(1.5, 100, scale="log"),  # the critic's range over the largest value: the more, the more linear
    "ridge": Range(1e-7, 0.1, scale="log"),
    "ridge_width": Range(1e-6, 1, scale="log"),
    "slack": Range(1e-3, 10, scale="log"),  # of the radius, beyond what holds every ŵ
    "w": Range(-1, 1, PAIRS),
    "alpha": Range(1e-4, 1, scale="log"),
    "beta": Range(1e-4, 1, scale="log"),
}


def instance(draw: Instance) -> Instance:
    """Return the instance of a draw. Its ball is centred among the ŵ_θ and holds them all."""
    made = dict(draw)
    scale, bias_scale = made.pop("reward_scale"), made.pop("bias_scale")
    made |= {"transition": laws(draw["transition"]), "reward": scale * draw["reward"]}
    made["bias"] = scale * bias_scale * draw["bias"]
    made["gain"] = made.pop("headroom") * scale * (1 / (1 - draw["gamma"]) + bias_scale)
    made["beta"] = draw["beta"] / made["gain"] ** 2  # the critic's gradient grows with the gain
    low, high = certificate.target_range(made, certificate.corner_values(made))
    made["w0"], made["radius"] = (low + high) / 2, norm(high - low) / 2 * (1 + made.pop("slack"))
    for name in {"w", "other_w"} & set(draw):
        made[name] = made["w0"] + in_ball(draw[name].ravel(), made["radius"]).reshape(low.shape)
    return made


class Policy(NamedTuple):
    """What depends on θ alone."""

    pi: Table
    law: Table
    occupancy: Table
    q_star: Table
    target: Table  # ŵ
    q_hat: Table
    grad: Table  # ∇V


class Tiny:
    """A problem on which the assumptions are verified. Weights are tables, with one entry for each pair."""

    def __init__(self, given: Instance) -> None:
        self.given, self.gamma = given, given["gamma"]
        self.mdp = tiny_mdp(given["transition"], given["reward"])
        self.actor, self.critic = make_actor(self.mdp, floor=given["floor"]), certificate.one_unit_critic(given)
        self.assumed, certified = certificate.certify(given)
        distances = [norm(given[name] - given["w0"]) for name in ("w", "other_w") if name in given]
        self.admissible = certified & (jnp.max(jnp.array(distances)) <= given["radius"] * (1 + 1e-9))

    def constants(self, corrected: bool) -> Constants:
        return Constants(self.assumed, alpha=self.given["alpha"], beta=self.given["beta"], corrected=corrected)

    def sample(self, state: Any, action: Any, next_state: Any, next_action: Any) -> Transition:
        """Return transitions, with their rewards."""
        return Transition(state, action, self.given["reward"][state, action], next_state, next_action)

    def q(self, w: Table) -> Table:
        return q_table(self.critic, as_layers(w))

    def f(self, w: Table, sample: Transition) -> Table:
        return updates.critic_direction(self.critic, as_layers(w), sample, self.gamma)[0].reshape(w.shape)

    def mean_f(self, w: Table, at: Policy) -> Table:
        step = mean_critic_direction(self.mdp, at.pi, self.critic, as_layers(w), q_star=at.q_star, gamma=self.gamma)
        return step[0].reshape(w.shape)

    def at(self, theta: Table) -> Policy:
        """Return what depends on θ alone."""
        pi = policy(self.actor, theta)
        q_star = q_values(self.mdp, pi, self.gamma)
        target = certificate.target_weights(self.given, theta, q_star)
        grad = exact.value_gradient(self.mdp, self.actor, theta, self.gamma)
        law, visits = stationary_law(self.mdp, pi), occupancy(self.mdp, pi, self.gamma)
        return Policy(pi, law, visits, q_star, target, self.q(target), grad)

    def error(self, q: Table, at: Policy) -> Array:
        """Return N(Q − Q̂)."""
        return exact.mixed_norm_sq(self.mdp, at.pi, q - at.q_hat, self.gamma)


class View(NamedTuple):
    """The paper's quantities at one θ, w and transition."""

    policy: Policy
    offset: Table  # w − ŵ
    q: Table
    error: Array  # N(Q − Q̂)
    delta: Array
    f: Table
    mean_f: Table
    mean_g: Table
    F: Array


class Point(Tiny):
    """One transition, seen from (θ, w) and, for slopes, from (θ′, w) and (θ, w′)."""

    def __init__(self, given: Instance) -> None:
        super().__init__(given)
        theta, w = given["theta"], given["w"]
        self.distance = distance(theta, given["other_theta"])
        self.w_distance = distance(w, given["other_w"], given["radius"])
        views = jax.vmap(self._view)(
            jnp.stack([theta, given["other_theta"], theta]), jnp.stack([w, w, given["other_w"]])
        )
        self.base, self.other_theta, self.other_w = (jax.tree.map(lambda leaf, i=i: leaf[i], views) for i in range(3))

    def _view(self, theta: Table, w: Table) -> View:
        sample, at, q = self.sample(0, 0, self.mdp.states - 1, 1), self.at(theta), self.q(w)
        delta = updates.td_error(self.critic, as_layers(w), sample, self.gamma)
        f, mean_f = self.f(w, sample), self.mean_f(w, at)
        mean_g = exact.mean_actor_direction(self.mdp, self.actor, theta, q, self.gamma)
        offset = w - at.target
        return View(at, offset, q, self.error(q, at), delta, f, mean_f, mean_g, jnp.sum(offset * (f - mean_f)))

    @cached_property
    def g(self) -> Table:
        """The actor's direction for the first pair."""
        first: Any = (np.int32(0), np.int32(0))
        return updates.actor_direction(self.actor, self.given["theta"], first, self.base.q[0, 0])


POINTS = Family(
    name="points of actor-critic problems with 2 states, 2 actions and a one-unit tanh critic",
    ranges={
        **RANGES,
        "other_theta": RANGES["theta"],
        "other_w": RANGES["w"],
        "u": Range(-1, 1, PAIRS),  # the vectors of Lemma C.11
        "v": Range(-1, 1, (2,)),
    },
    instance=instance,
    prepare=Point,
    effort=Effort(steps=50),
)
