"""What the rules with linear features share."""

import jax.numpy as jnp
from jaxtyping import Array

from ac_gq_jax.core.parsers import number, several
from ac_gq_jax.core.rule import Task
from ac_gq_jax.core.settings import Setting, Values
from ac_gq_jax.errors import InputError
from ac_gq_jax.mdp.limits import require_entries
from ac_gq_jax.mdp.precision import has_tracer
from ac_gq_jax.mdp.span import rank


def theta0_setting(default: float) -> Setting:
    return Setting(
        lambda cell: None if cell["has_theta0"] else default,
        f"every entry of θ₀ (default: the MDP's own θ₀, else {default:g})",
        parse=several(number()),
        dimension="theta0",
        role="run",
    )


THETA0 = theta0_setting(0.0)


def first_theta(task: Task) -> Array:
    """A setting of None, which a run holds as NaN, stands for the MDP's own."""
    given = jnp.full(task.features.shape[-1], task.settings["theta0"])
    return given if task.mdp.theta0 is None else jnp.where(jnp.isnan(given), task.mdp.theta0, given)


def is_traced(task: Task) -> bool:
    """Say whether `prepare` is called inside a search, where it can refuse nothing."""
    return has_tracer(task.law)


def require_covariance(task: Task) -> None:
    count = task.features.shape[-1]
    require_entries(count**2, f"The covariance of {count:,} features")


def along(size: Array, phi: Array) -> Array:
    """Return size·φ. Under synchronous sampling, every pair adds its own."""
    return jnp.sum(size[..., None] * phi, tuple(range(size.ndim)))


def require_full_rank(phi: Array, law: Array, consequence: str) -> None:
    if (found := rank(phi, law)) < phi.shape[-1]:
        raise InputError(
            f"The {phi.shape[-1]} features are linearly dependent on the pairs that the behaviour policy visits: their "
            f"rank is {found}, {consequence}. Use fewer or independent ones, as in --features gaussian:{max(found, 1)}."
        )


def step_power(settings: Values) -> float:
    """Return p, where the step at t = T is T^−p."""
    return settings["alpha_power"] + settings["alpha_decay"]


def start_rate(settings: Values) -> float:
    """Return the exponent of the share of a run that passes before the start is forgotten."""
    return settings["alpha_power"] / (1 - settings["alpha_decay"]) - 1


def contraction_rate(settings: Values, moment: float = 2) -> float | None:
    """Return the exponent of ‖θ − θ*‖^moment for a stable update, whose noise is the root of its last step.

    From steps of 1/t on, the exponent depends on the MDP, and none is claimed.
    """
    if settings["sampling"] == "mean" or step_power(settings) >= 1:
        return None
    noise = -step_power(settings) * moment / 2
    return round(noise if settings["judge"] == "last" else max(noise, start_rate(settings)), 12)
