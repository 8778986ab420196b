"""Tiny Greedy-GQ problems, and the paper's quantities at single points of them."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ac_gq_jax.claims.claim import Family, norm
from ac_gq_jax.claims.gq.constants import Constants
from ac_gq_jax.greedy_gq import equations, exact
from ac_gq_jax.greedy_gq.equations import Problem, Weights
from ac_gq_jax.mdp.exact import state_chain, stationary_law
from ac_gq_jax.mdp.sampling.transitions import Transition
from ac_gq_jax.search.climber import Effort
from ac_gq_jax.search.ranges import Instance, Range
from ac_gq_jax.search.small_mdps import distance, in_ball, laws, mixing_constants, tiny_mdp

SMALLEST_EIGENVALUE = 1e-4  # below it, rounding in C⁻¹ could pass for a violation
ON_THE_BALL = 1 + 1e-9
IN_BALL = ("theta", "omega", "other_theta")


def problem_ranges(states: int, features: int, *, behaviour: bool = True) -> dict[str, Range]:
    """Return the ranges of a problem with two actions. Without `behaviour`, only the first action is ever taken."""
    taken = 2 if behaviour else 1
    return {
        "transition": Range(-4, 4, (states, taken, states)),
        **({"behaviour": Range(-2, 2, (states, 2))} if behaviour else {}),
        "features": Range(-1, 1, (states, 2, features)),
        "reward": Range(-1, 1, (states, taken)),
        "reward_scale": Range(0.01, 100, scale="log"),
        "gamma": Range(0.001, 0.99, scale="logit"),
        "sigma": Range(0.01, 10, scale="log"),
        "radius": Range(0.1, 10, scale="log"),
        "theta": Range(-1, 1, (features,)),
        "omega": Range(-1, 1, (features,)),
    }


def instance(draw: Instance) -> Instance:
    """Return the instance of a draw: probabilities sum to 1, and vectors lie in their balls."""
    made = dict(draw)
    states, actions, _ = draw["features"].shape
    made["transition"] = jnp.broadcast_to(laws(draw["transition"]), (states, actions, states))
    made["reward"] = jnp.broadcast_to(made.pop("reward_scale") * draw["reward"], (states, actions))
    made["behaviour"] = laws(draw["behaviour"]) if "behaviour" in draw else jnp.eye(actions)[np.zeros(states, int)]
    made["features"] = in_ball(draw["features"])
    made |= {name: in_ball(draw[name], draw["radius"]) for name in IN_BALL if name in draw}
    made |= {name: in_ball(draw[name], 2 * draw["radius"]) for name in ("z", "other_z") if name in draw}
    if "step_ratio" in draw:
        made["alpha"] = made.pop("step_ratio") * draw["beta"]
    return made


class View(NamedTuple):
    """The paper's quantities at one θ, ω and transition."""

    theta: Array
    omega_star: Array
    z: Array
    J: Array
    grad: Array
    G: Array
    f1: Array  # G*, which is G at ω*
    g1: Array
    f2: Array
    g2: Array
    zeta: Array
    zeta_f: Array
    zeta_g: Array


def view(problem: Problem, weights: Weights, sample: Transition) -> View:
    """Return the quantities of Eqs 22, 30 and 31."""
    theta, omega = weights
    star, grad = exact.omega_star(problem, theta), exact.objective_gradient(problem, theta)
    G, H = equations.direction(problem, weights, sample)
    f1, f2 = equations.direction(problem, Weights(theta, star), sample)
    z, g2 = omega - star, H - f2
    zetas = jnp.sum(grad * (grad / 2 + f1)), jnp.sum(z * f2), jnp.sum(z * (g2 + problem.covariance @ z))
    return View(theta, star, z, exact.objective(problem, theta), grad, G, f1, G - f1, f2, g2, *zetas)


class Tiny:
    """A problem, with Assumptions 1, 2 and 4 verified. Its softmax policy meets Assumption 3, by Lemma 1."""

    def __init__(self, given: Instance) -> None:
        self.given, self.radius = given, given["radius"]
        self.mdp = tiny_mdp(given["transition"], given["reward"], given["behaviour"], given["features"])
        self.problem = equations.make_problem(self.mdp, given["gamma"], sigma=given["sigma"])
        self.weights = Weights(given["theta"], given["omega"])
        self.law = stationary_law(self.mdp, self.mdp.behaviour)
        m, rho = mixing_constants(state_chain(self.mdp, self.mdp.behaviour), self.law.sum(-1))
        lam = jnp.linalg.eigvalsh(self.problem.covariance)[0]
        self.numbers: dict[str, Any] = {
            "gamma": given["gamma"],
            "sigma": given["sigma"],
            "actions": self.mdp.actions,
            "R": self.radius,
            "r_max": jnp.abs(given["reward"]).max(),
            "lam": jnp.maximum(lam, SMALLEST_EIGENVALUE),
            "m": m,
            "rho": rho,
        }
        bounded = jnp.sum(given["features"] ** 2, -1).max() <= ON_THE_BALL
        inside = [norm(given[name]) <= self.radius * ON_THE_BALL for name in IN_BALL if name in given]
        self.admissible = (lam >= SMALLEST_EIGENVALUE) & bounded & (rho < 1) & jnp.all(jnp.array(inside))

    def constants(self, corrected: bool) -> Constants:
        return Constants(**self.numbers, corrected=corrected)

    def sample(self, state: ArrayLike, action: ArrayLike, next_state: ArrayLike) -> Transition:
        """Return transitions, with their rewards."""
        where: Any = (state, action, self.given["reward"][state, action], next_state, action)
        return Transition(*where)

    def inside(self, *vectors: Array) -> Array:
        """Say whether all these vectors lie strictly inside the ball, so that no projection made them."""
        return jnp.all(jnp.array([jnp.sum(each**2, -1).max() * ON_THE_BALL < self.radius**2 for each in vectors]))

    @cached_property
    def everywhere(self) -> View:
        """The quantities at θ and ω, with leading axes (s, a, s′)."""
        shape = self.mdp.transition.shape
        views = jax.vmap(partial(view, self.problem, self.weights))(self.sample(*np.indices(shape).reshape(3, -1)))
        return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), views)


class Slopes(NamedTuple):
    """Functions of θ alone. Derivatives are along the instance's unit `direction`, which the search turns."""

    policy: Array
    d_policy: Array
    phi_hat: Array
    mean_td: Array  # b̄ = E[δφ]
    d_mean_td: Array
    d_omega_star: Array


class Point(Tiny):
    """One transition, one step and one batch of two, from a point of the ball. Two θs and two zs give slopes.

    Attributes:
        base, other_theta, other_z: the quantities at (θ, z), (θ′, z) and (θ, z′), where ‖z‖ and ‖z′‖ are at most 2R.
        before, after: those at (θ, ω), and after a projected step from there.
    """

    def __init__(self, given: Instance) -> None:
        super().__init__(given)
        self.alpha, self.beta = given["alpha"], given["beta"]
        last_state, last_action = self.mdp.states - 1, self.mdp.actions - 1
        self.first, self.second = self.sample(0, 0, last_state), self.sample(last_state, last_action, 0)
        (theta, omega), other = self.weights, given["other_theta"]
        self.distance = distance(theta, other, self.radius)
        self.z_distance = distance(given["z"], given["other_z"], self.radius)
        self.admissible &= jnp.maximum(norm(given["z"]), norm(given["other_z"])) <= 2 * self.radius * ON_THE_BALL
        self.moved = equations.update(
            self.problem, self.weights, self.first, alpha=self.alpha, beta=self.beta, radius=self.radius
        )

        def at(theta: Array, offset: Array, from_star: Array) -> View:
            omega = offset + from_star * exact.omega_star(self.problem, theta)
            return view(self.problem, Weights(theta, omega), self.first)

        thetas = jnp.stack([theta, other, theta, theta, self.moved.theta])
        offsets = jnp.stack([given["z"], given["z"], given["other_z"], omega, self.moved.omega])
        views = jax.vmap(at)(thetas, offsets, jnp.array([1.0, 1, 1, 0, 0]))
        self.base, self.other_theta, self.other_z, self.before, self.after = map(
            View._make, zip(*map(jnp.unstack, views), strict=True)
        )

    @cached_property
    def slopes(self) -> tuple[Slopes, ...]:
        """The functions of θ alone, at θ and at θ′."""
        problem, state = self.problem, self.first.next_state
        direction = self.given["direction"] / norm(self.given["direction"])

        def functions(theta: Array) -> tuple[Array, Array, Array]:
            policy = equations.target_policy(problem, theta, state)
            return policy, exact.expected_td(problem, theta), exact.omega_star(problem, theta)

        def at(theta: Array) -> Slopes:
            (policy, mean_td, _), (d_policy, d_mean_td, d_star) = jax.jvp(functions, (theta,), (direction,))
            phi_hat = equations.soft_value_gradient(problem, theta, state)
            return Slopes(policy, d_policy, phi_hat, mean_td, d_mean_td, d_star)

        both = jax.vmap(at)(jnp.stack([self.weights.theta, self.given["other_theta"]]))
        return tuple(map(Slopes._make, zip(*map(jnp.unstack, both), strict=True)))

    @cached_property
    def batch(self) -> View:
        """The means over the batch, at θ and ω."""
        return jax.tree.map(lambda a, b: (a + b) / 2, self.before, view(self.problem, self.weights, self.second))


class Batches(Tiny):
    """Means over 1, 2, 4, ... consecutive transitions at a fixed θ and ω, solved exactly."""

    sizes = 2.0 ** np.arange(13)

    @cached_property
    def mean_squares(self) -> Array:
        """E‖batch mean‖² of f₂, g₂ + Cz and 2G* + ∇J, by quantity, batch size and first state."""
        at = self.everywhere
        values = jnp.stack([at.f2, at.g2 + at.z @ self.problem.covariance, 2 * at.f1 + at.grad])
        step = self.mdp.behaviour[..., None] * self.mdp.transition

        def double(block: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], Array]:
            # A block is its chain, the mean of its sum jointly with its last state, and its sum's mean square.
            chain, joint, square = block
            cross = jnp.sum(joint * joint.sum(2)[:, None], (2, 3))
            longer = jnp.einsum("qsud,ut->qstd", joint, chain) + jnp.einsum("su,qutd->qstd", chain, joint)
            return (chain @ chain, longer, square + square @ chain.T + 2 * cross), square

        first = step.sum(1), jnp.sum(step[..., None] * values, 2), jnp.sum(step[..., None] * values**2, (2, 3, 4))
        squares = jax.lax.scan(double, first, length=len(self.sizes))[1]
        return jnp.moveaxis(squares, 0, 1) / self.sizes[:, None] ** 2


IDENTITIES = Family(
    name="Greedy-GQ problems with 3 states, 2 actions and 2 features",
    ranges=problem_ranges(3, 2),
    instance=instance,
    prepare=Tiny,
    effort=Effort(draws=4),
    identities=True,
)

POINTS = Family(
    name="points of Greedy-GQ problems with 2 states, 2 actions and 2 features",
    ranges={
        **problem_ranges(2, 2),
        **dict.fromkeys(("other_theta", "z", "other_z", "direction"), Range(-1, 1, (2,))),
        "alpha": Range(1e-3, 10, scale="log"),
        "beta": Range(1e-3, 1, scale="log"),
    },
    instance=instance,
    prepare=Point,
    effort=Effort(steps=50),
)

BATCHES = Family(
    name="batches of up to 4096 transitions, on 2 states, 2 actions and 1 feature",
    ranges=problem_ranges(2, 1),
    instance=instance,
    prepare=Batches,
    effort=Effort(),
)
