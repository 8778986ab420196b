"""The one error that means "the input is wrong"."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""
