"""Long runs of Greedy-GQ with noise, whose expectations are exact. On them the terms that carry the rates bind.

There is one state, and both actions have the same feature. So the updates are affine in x = (θ, ω, 1), the reward is
their only noise, and E[xxᵀ] after 2ᵏ steps costs k products.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ac_gq_jax.claims.claim import Family
from ac_gq_jax.claims.gq.constants import RunConstants
from ac_gq_jax.claims.gq.instances import Tiny, instance, problem_ranges, view
from ac_gq_jax.claims.gq.runs import BATCHED_STEPS, STEPS, Outer
from ac_gq_jax.greedy_gq import equations
from ac_gq_jax.greedy_gq.equations import Weights
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range

DOUBLINGS = 36  # T is so long that only noise is left. A shorter run would draw the climbers to its start


class Step(NamedTuple):
    """x ← matrix·x, plus independent noise with this covariance."""

    matrix: Array
    noise: Array

    def spread(self, moment: Array) -> Array:
        """Return E[xxᵀ] after the step."""
        return _times(_times(self.matrix, moment), self.matrix.T) + self.noise

    def then(self, later: "Step") -> "Step":
        return Step(_times(later.matrix, self.matrix), later.spread(self.noise))


def _times(a: Array, b: Array) -> Array:
    return jnp.sum(a[:, :, None] * b, 1)  # fused, which is faster than a matrix product at this size


def moments(step: Step, first: Array, doublings: int) -> tuple[Array, Array]:
    """Return E[xxᵀ] at t = 0, 1, 2, 4, ..., T, and its mean over t < T."""

    def double(carry: tuple[Step, Array], _: None) -> tuple[tuple[Step, Array], tuple[Array, Array]]:
        block, mean = carry
        return (block.then(block), (mean + block.spread(mean)) / 2), (block.spread(first), mean)

    lasts, means = jax.lax.scan(double, (step, first), length=doublings + 1)[1]
    return jnp.concatenate([first[None], lasts]), means[-1]


class Noisy(Tiny):
    """What both algorithms share. An instance counts only if no path can reach the ball's edge.

    Attributes:
        mean, variance: of the directions G and H, as rows that act on x; of either, given x.
        start: xxᵀ at time 0.
    """

    def __init__(self, given: Instance, doublings: int) -> None:
        super().__init__(given)
        self.doublings, self.horizon = doublings, 2.0**doublings

        def affine(x: Array, action: Array) -> Array:
            weights, sample = Weights(x[:1], x[1:]), self.sample(0, action, 0)
            at = view(self.problem, weights, sample)
            return jnp.concatenate([*equations.direction(self.problem, weights, sample), at.grad, at.z])

        def rows(action: Array) -> Array:
            values = jax.vmap(affine, (0, None))(jnp.eye(3, 2), action)
            return jnp.vstack([values[:2] - values[2], values[2]]).T

        every, chance = jax.vmap(rows)(jnp.arange(2)), self.mdp.behaviour[0]
        self.mean, (self._grad, self._z) = jnp.tensordot(chance, every[:, :2], 1), every[0, 2:]
        self.variance = chance.prod() * (every[0, 0, 2] - every[1, 0, 2]) ** 2
        x = jnp.concatenate([*self.weights, jnp.ones(1)])
        self.start = jnp.outer(x, x)
        self.first_objective = view(self.problem, self.weights, self.sample(0, 0, 0)).J
        self.unbound = self._boxed(jnp.abs(every[:, :2]).max(0))
        self.admissible &= self.unbound & jnp.all(given["features"] == given["features"][0, 0])

    def _boxed(self, sizes: Array) -> Array:
        """Say whether every step maps some box within the ball into itself. The box then holds each ω* too."""
        (pull, by_omega, by_reward), (by_theta, fast_pull, _) = sizes
        theta = jnp.maximum((by_omega * self.radius + by_reward) / pull, jnp.abs(self.weights.theta[0]))
        gentle = (self.given["alpha"] * pull <= 1) & (self.given["beta"] * fast_pull <= 1)
        return gentle & (theta < self.radius) & (by_theta * theta + by_reward < fast_pull * self.radius)

    def step(self, sizes: Array, noise: Array) -> Step:
        """Return the step that moves θ and ω by these multiples of their mean directions."""
        return Step(jnp.eye(3) + jnp.pad(sizes[:, None] * self.mean, ((0, 1), (0, 0))), jnp.pad(noise, (0, 1)))

    def squares(self, moment: Array) -> tuple[Array, Array]:
        """Return E‖∇J‖² and E‖z‖², given E[xxᵀ]."""
        return self._grad @ moment @ self._grad, self._z @ moment @ self._z


class NoisyRun(Noisy):
    """Algorithm 1."""

    def __init__(self, given: Instance, doublings: int = DOUBLINGS) -> None:
        super().__init__(given, doublings)
        sizes = jnp.stack([given["alpha"], given["beta"]])
        _, mean = moments(self.step(sizes, self.variance * jnp.outer(sizes, sizes)), self.start, doublings)
        (self.X, self.Z), self.first_error = self.squares(mean), self.squares(self.start)[1]

    def constants(self, corrected: bool) -> RunConstants:
        steps = {"alpha": self.given["alpha"], "beta": self.given["beta"], "horizon": self.horizon}
        return RunConstants(**self.numbers, **steps, corrected=corrected)


class NoisyNestedRun(Noisy):
    """Algorithm 2, with the attributes of `NestedRun`."""

    def __init__(self, given: Instance, doublings: int = DOUBLINGS) -> None:
        super().__init__(given, doublings)
        alpha, beta, lam = given["alpha"], given["beta"], self.numbers["lam"]
        self.alpha, self.beta = alpha, beta
        self.inner_steps, self.inner_batch, self.outer_batch = given["T_c"], given["B"], given["M"]
        shrink = jnp.maximum(1 - beta * lam, 1e-9)
        left = shrink ** (self.inner_steps - 1)  # of ω − ω*, after the inner loop
        sizes = jnp.stack([alpha, (1 - left) / lam])
        spreads = [alpha**2 / self.outer_batch, beta**2 * (1 - left**2) / (1 - shrink**2) / self.inner_batch]
        noise = self.variance * jnp.diag(jnp.stack(spreads))
        move, fit = (self.step(sizes * only, noise * only) for only in np.eye(2))
        # The corrected loop is seen just after each fit, when ω is the one that moves θ.
        self.printed = self._outer(self.step(sizes, noise), self.start)
        self.corrected = self._outer(move.then(fit), fit.spread(self.start))

    def _outer(self, step: Step, first: Array) -> Outer:
        lasts, mean = moments(step, first, self.doublings)
        return Outer(self.squares(mean)[0], jax.vmap(self.squares)(lasts)[1], self.first_objective, self.unbound)


def _instance(draw: Instance) -> Instance:
    whole = {name: jnp.round(draw[name]) for name in ("T_c", "B", "M") if name in draw}
    return instance(draw | whole | {"features": jnp.broadcast_to(draw["features"], (1, 2, 1))})


RANGES = problem_ranges(1, 1) | {  # rewards as large, beside the radius, as leaves the ball untouched
    "features": Range(0.2, 1),
    "gamma": Range(0.001, 0.5, scale="logit"),
    "radius": Range(0.5, 2, scale="log"),
    "reward_scale": Range(0.03, 1, scale="log"),
}

NOISY_RUNS = Family(
    name=f"runs of 2^{DOUBLINGS} Greedy-GQ steps on 1 state, with random rewards",
    ranges=RANGES | STEPS,
    instance=_instance,
    prepare=NoisyRun,
    effort=Effort(climbers=24, steps=20),
)

NOISY_NESTED_RUNS = Family(
    name=f"runs of 2^{DOUBLINGS} nested-loop steps on 1 state, with random rewards",
    ranges=RANGES | BATCHED_STEPS | {"B": Range(1, 1e6, scale="log"), "M": Range(1, 1e14, scale="log")},
    instance=_instance,
    prepare=NoisyNestedRun,
    effort=Effort(climbers=32, draws=16, steps=20),
)
