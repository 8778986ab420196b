"""Noise-free runs that meet a theorem's printed hypotheses, and on which X does not fall.

No finite run contradicts an O(·). So each comes with a set that no run leaves, on which interval arithmetic proves
that ‖∇J‖² stays above 0.
"""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from flint import arb
from jaxtyping import Array

from ac_gq_jax.claims.claim import Result, norm
from ac_gq_jax.claims.gq.instances import Tiny
from ac_gq_jax.claims.gq.runs import NestedRun
from ac_gq_jax.greedy_gq import equations, exact
from ac_gq_jax.greedy_gq.equations import Weights
from ac_gq_jax.jax_tools.runtime import on_host
from ac_gq_jax.search.arithmetic.interpreter import ExactFunction
from ac_gq_jax.search.program import quick_jit
from ac_gq_jax.search.proof import as_fractions, judge
from ac_gq_jax.search.ranges import Instance
from ac_gq_jax.search.sides import ABSOLUTE, Sides, flat

HORIZONS = (100, 10_000)
STALLED = 0.9  # of X at the first horizon. Either theorem promises a fall to about a tenth, or less


def _single(reward: float, radius: float, theta: float, **more: float) -> Instance:
    """Return the problem with one state, one action and φ = 1."""
    tables = {"transition": [[[1]]], "features": [[[1]]], "behaviour": [[1]], "reward": [[reward]]}
    given = tables | {"gamma": 0.01, "sigma": 1, "radius": radius, "theta": [theta], "omega": [0], **more}
    return {name: np.array(value, float) for name, value in given.items()}


def _vanilla(given: Instance) -> tuple[Array, Array]:
    x = Tiny(given)

    def mean(horizon: Array) -> Array:
        def step(_: Array, carry: tuple[Weights, Array]) -> tuple[Weights, Array]:
            (weights, total), size = carry, horizon**-0.5
            moved = equations.update(x.problem, weights, x.sample(0, 0, 0), alpha=size, beta=size, radius=x.radius)
            return moved, total + norm(exact.objective_gradient(x.problem, weights.theta)) ** 2

        return jax.lax.fori_loop(0, horizon, step, (x.weights, jnp.zeros(())))[1] / horizon

    return jax.lax.map(mean, jnp.array(HORIZONS)), x.admissible


def _nested(given: Instance) -> tuple[Array, Array]:
    runs = [NestedRun(given, horizon) for horizon in HORIZONS]
    return jnp.stack([run.printed.X for run in runs]), _allowed(runs[0])


def _allowed(x: NestedRun) -> Array:
    k = x.constants(corrected=False)
    return x.admissible & (x.alpha * k.K < 1) & (x.beta < k.lam / 4)


def _in_the_ball(given: Instance, anywhere: Array) -> Sides:
    """The projection keeps θ in the ball."""
    x = Tiny(given)
    return Sides(norm(exact.objective_gradient(x.problem, x.radius * anywhere)) ** 2, 0.0, x.admissible)


def _on_the_sphere(given: Instance, anywhere: Array) -> Sides:
    """From θ = ±R a step overshoots ∓R, whatever ω in the ball it uses, and is projected there."""
    x = NestedRun(given, 1)
    ends, starts_there = [x.radius * jnp.array([sign]) for sign in (1, -1)], norm(x.weights.theta) == x.radius
    directions = [
        equations.theta_direction(x.problem, Weights(end, x.radius * anywhere), x.sample(0, 0, 0)) for end in ends
    ]
    overshoots = [(end + x.alpha * along) @ end <= -(x.radius**2) for end, along in zip(ends, directions, strict=True)]
    least = jnp.min(jnp.array([norm(exact.objective_gradient(x.problem, end)) ** 2 for end in ends]))
    return Sides(least, 0.0, _allowed(x) & starts_there & jnp.all(jnp.array(overshoots)))


def _outcome(program: Callable, trap: Callable[[Instance, Array], Sides], given: Instance, where: str) -> Result:
    (first, last), allowed = jax.device_get(quick_jit(program)(given))
    reason = f"on {where}, X is {first:.4g} at T = {HORIZONS[0]} and {last:.4g} at T = {HORIZONS[1]}"
    if not allowed or last <= STALLED * first:
        return {"verdict": "holds", "reason": reason}
    with on_host():
        sides = ExactFunction(lambda *both: flat(trap(*both)), given, np.zeros(1))
        judgement = judge(sides(as_fractions(given, {}), np.array([arb(0, 1)])), ABSOLUTE)
    if not judgement.proved:
        return {"verdict": "undecided", "reason": reason}
    return {"verdict": "refuted", "reason": reason, "proof": "interval", "least": float(arb(judgement.left).lower())}


@cache
def small_ball(radius: float = 1) -> Result:
    """Run Algorithm 1 with α = β = 1/√T, and the appendix's projection on a ball that may miss the solution."""
    where = f"Single(10), projected as in the appendix with R = {radius:g}"
    return _outcome(_vanilla, _in_the_ball, _single(10, radius, 0), where)


@cache
def large_step(alpha: float = 3) -> Result:
    """Run Algorithm 2 with a step that only the printed K allows. Without noise, B and M have no effect."""
    given = _single(0, 1, 1, alpha=alpha, beta=0.125, T_c=HORIZONS[1], B=1, M=1)
    return _outcome(_nested, _on_the_sphere, given, f"Single(0) with R = 1 and α = {alpha:g}")
