"""The errors that the command reports in one line."""

TRACED = "It is traced by JAX: use jax.numpy for numpy and math, and jnp.where, & and | for if, and and or."


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class ProcessLost(Exception):
    """Another process of the same sweep has stopped."""


class NotPredictable(Exception):
    """The predictor does not apply. The message says why."""
