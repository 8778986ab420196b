"""The errors that the command reports in one line."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class ProcessLost(Exception):
    """Another process of the same sweep has stopped."""
