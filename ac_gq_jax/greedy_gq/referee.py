"""Greedy-GQ's exact errors: measured on a run, and posed to the predictor."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from ac_gq_jax.algorithm import STATIC, Dynamics, Knobs, Referee, Source
from ac_gq_jax.greedy_gq.equations import Problem, Weights, direction, target_policy
from ac_gq_jax.greedy_gq.exact import objective, objective_gradient, omega_star
from ac_gq_jax.greedy_gq.variants import State
from ac_gq_jax.mdp.exact import state_values
from ac_gq_jax.mdp.model import MDP
from ac_gq_jax.mdp.sampling import Transition
from ac_gq_jax.projection import squared_norm


def residuals(problem: Problem, weights: Weights) -> dict[str, Array]:
    """Return ∇J(θ) and the tracking error z = ω − ω*(θ)."""
    return {
        "grad_norm_sq": objective_gradient(problem, weights.theta),
        "tracking_error": weights.omega - omega_star(problem, weights.theta),
    }


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GQReferee(Referee):
    mdp: MDP
    problem: Problem

    def errors(self, knobs: Knobs, snapshot: State) -> dict[str, Array]:
        problem, weights = self.problem._replace(sigma=knobs.sigma), snapshot.weights
        squared = {name: squared_norm(vector) for name, vector in residuals(problem, weights).items()}
        return squared | {"objective": objective(problem, weights.theta), **weights._asdict()}

    def outcome(self, knobs: Knobs, snapshot: State) -> dict[str, Array]:
        problem, theta = self.problem._replace(sigma=knobs.sigma), snapshot.weights.theta
        policy = jax.vmap(partial(target_policy, problem, theta))(jnp.arange(self.mdp.states))
        return {
            "final_value": self.mdp.start @ state_values(self.mdp, policy, problem.gamma),
            "final_theta": theta,
            "output_theta": snapshot.output,
            "output_step": snapshot.output_step,
            "projected": snapshot.projected,
        }

    def work(self) -> int:
        return self.problem.features.size


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GQDynamics(Dynamics):
    """Vanilla or mini-batch Greedy-GQ, on x = (θ, ω)."""

    problem: Problem
    theta0: Array
    transitions: Transition
    probability: Array
    batch: Array
    markov: bool = field(metadata=STATIC)
    states: int = field(metadata=STATIC)

    def starts(self, knobs: Knobs) -> NDArray:
        return np.concatenate([self.theta0, np.zeros_like(self.theta0)])[None]

    def step_sizes(self, knobs: Knobs, time: Array) -> Array:
        return jnp.repeat(jnp.array([knobs.alpha, knobs.beta]), len(self.theta0))

    def sources(self, knobs: Knobs, x: Array, time: Array) -> list[Source]:
        problem, weights = self.problem._replace(sigma=knobs.sigma), Weights(*x.reshape(2, -1))
        directions = jnp.concatenate(jax.vmap(partial(direction, problem, weights))(self.transitions), -1)
        link = (self.transitions.state, self.transitions.next_state) if self.markov else None
        return [Source(self.probability, directions, link, self.batch)]

    def residuals(self, knobs: Knobs, x: Array) -> dict[str, Array]:
        return residuals(self.problem._replace(sigma=knobs.sigma), Weights(*x.reshape(2, -1)))
