"""Runs of projected Greedy-GQ whose expectations are exact: every path is enumerated, or there is only one."""

from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.claims.claim import Family
from ac_gq_jax.claims.gq.constants import RunConstants
from ac_gq_jax.claims.gq.instances import Tiny, instance, problem_ranges, view
from ac_gq_jax.greedy_gq import equations, exact
from ac_gq_jax.greedy_gq.equations import Weights
from ac_gq_jax.jax_tools.projection import project
from ac_gq_jax.mdp.sampling.transitions import Transition
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range

SHORT, LONG, OUTER = 5, 1024, 256


class Run(Tiny):
    """Algorithm 1 from state 0, along every path. The behaviour always takes the first action, to keep paths few."""

    def __init__(self, given: Instance, horizon: int) -> None:
        super().__init__(given)
        self.horizon, self.time = horizon, np.arange(horizon)
        self.admissible &= jnp.all(self.mdp.behaviour[:, 0] == 1)
        states = np.array([(0, *path) for path in product(range(self.mdp.states), repeat=horizon)])
        before, after = states[:, :-1], states[:, 1:]
        self.chance = jnp.prod(self.mdp.transition[:, 0][before, after], 1) if len(states) > 1 else jnp.ones(1)
        samples = self.sample(before, np.zeros_like(before), after)

        def step(weights: Weights, sample: Transition) -> tuple[Weights, tuple[Weights, Weights]]:
            moved = equations.update(
                self.problem, weights, sample, alpha=given["alpha"], beta=given["beta"], radius=self.radius
            )
            return moved, (weights, moved)

        visited, self.moved = jax.vmap(lambda path: jax.lax.scan(step, self.weights, path)[1])(samples)
        self.views = jax.vmap(jax.vmap(partial(view, self.problem)))(visited, samples)
        self.unbound = self.inside(*self.moved, self.views.omega_star)
        self.grad_sq, self.z_sq = self.mean(jnp.sum(self.views.grad**2, -1)), self.mean(jnp.sum(self.views.z**2, -1))
        self.X, self.Z = self.grad_sq.mean(), self.z_sq.mean()
        self.first_error, self.first_objective = self.z_sq[0], self.views.J[0, 0]

    def constants(self, corrected: bool) -> RunConstants:
        steps = {"alpha": self.given["alpha"], "beta": self.given["beta"], "horizon": self.horizon}
        return RunConstants(**self.numbers, **steps, corrected=corrected)

    def mean(self, values: Array) -> Array:
        """Return the expectation at each time, of values by path and time."""
        return jnp.sum(self.chance[:, None] * values, 0)

    @cached_property
    def eta(self) -> Array:
        """E[η] of Lemma 9, at each time."""
        at, star = self.views, jax.vmap(jax.vmap(partial(exact.omega_star, self.problem)))
        return self.mean(-jnp.sum(at.z * jax.jvp(star, (at.theta,), (at.f1 + at.grad / 2,))[1], -1))

    @cached_property
    def drift(self) -> Array:
        """E⟨z_t, ω*(θ_t) − ω*(θ_t+1)⟩, at each time."""
        following = jax.vmap(jax.vmap(partial(exact.omega_star, self.problem)))(self.moved.theta)
        return self.mean(jnp.sum(self.views.z * (self.views.omega_star - following), -1))


class Outer(NamedTuple):
    """A run of the nested loop. `z_sq` is the error of the ω that moved θ, at outer steps from t = 0 on."""

    X: Array
    z_sq: Array
    first_objective: Array
    unbound: Array


class NestedRun(Tiny):
    """Algorithm 2 with one state and one feature. Every batch is then the same, so B and M enter only the bounds.

    Attributes:
        printed: θ moves with the ω from before the inner loop, as in line 10 of the algorithm.
        corrected: θ moves with the ω that the inner loop has just fitted.
    """

    def __init__(self, given: Instance, horizon: int = OUTER) -> None:
        super().__init__(given)
        self.horizon, self.alpha, self.beta = horizon, given["alpha"], given["beta"]
        self.inner_steps, self.inner_batch, self.outer_batch = given["T_c"], given["B"], given["M"]
        self.admissible &= jnp.all(self.mdp.behaviour[:, 0] == 1)
        both = jax.vmap(self._run)(jnp.array([False, True]))
        self.printed, self.corrected = map(Outer._make, zip(*map(jnp.unstack, both), strict=True))

    def _run(self, fresh: Array) -> Outer:
        problem, sample, lam = self.problem, self.sample(0, 0, 0), self.numbers["lam"]
        # Each of the T_c − 1 inner steps that count shrinks ω − ω* by 1 − βλ, so they sum in closed form. The move is
        # monotone, so projecting once is the same as projecting every time.
        reach = (1 - jnp.maximum(1 - self.beta * lam, 1e-9) ** (self.inner_steps - 1)) / lam

        def step(weights: Weights, _: None) -> tuple[Weights, tuple[Weights, Weights]]:
            fitted = project(weights.omega + reach * equations.omega_direction(problem, weights, sample), self.radius)
            used = Weights(weights.theta, jnp.where(fresh, fitted, weights.omega))
            theta = project(weights.theta + self.alpha * equations.theta_direction(problem, used, sample), self.radius)
            return Weights(theta, fitted), (used, Weights(theta, fitted))

        used, moved = jax.lax.scan(step, self.weights, length=self.horizon)[1]
        at = jax.vmap(lambda weights: view(problem, weights, sample))(used)
        X = jnp.sum(at.grad**2, -1).mean()
        return Outer(X, jnp.sum(at.z**2, -1), at.J[0], self.inside(*moved, at.omega_star))


def _nested_instance(draw: Instance) -> Instance:
    return instance(draw) | {name: jnp.round(draw[name]) for name in ("T_c", "B", "M")}


STEPS = {"beta": Range(1e-3, 1, scale="log"), "step_ratio": Range(1e-3, 1, scale="log")}  # so α ≤ β
BATCHED_STEPS = {
    "alpha": Range(1e-3, 10, scale="log"),
    "beta": Range(1e-3, 0.25, scale="log"),
    "T_c": Range(2, 1e4, scale="log"),
    **dict.fromkeys(("B", "M"), Range(1, 1e8, scale="log")),
}

PATHS = Family(
    name=f"all paths of {SHORT} Greedy-GQ steps on 2 states, with 1 feature",
    ranges=problem_ranges(2, 1, behaviour=False) | STEPS,
    instance=instance,
    prepare=partial(Run, horizon=SHORT),
    effort=Effort(climbers=48),
)

LONG_RUNS = Family(
    name=f"noise-free runs of {LONG} Greedy-GQ steps on 1 state, with 1 feature",
    ranges=problem_ranges(1, 1, behaviour=False) | STEPS,
    instance=instance,
    prepare=partial(Run, horizon=LONG),
    effort=Effort(climbers=12, steps=20),
)

NESTED_RUNS = Family(
    name=f"noise-free runs of {OUTER} nested-loop steps on 1 state, with 1 feature",
    ranges=problem_ranges(1, 1, behaviour=False) | BATCHED_STEPS,
    instance=_nested_instance,
    prepare=NestedRun,
    effort=Effort(climbers=16, draws=16, steps=25),
)
