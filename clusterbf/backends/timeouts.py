"""Timeouts for unresponsive processes, which a user can set in the environment."""

import math
import os

from clusterbf.errors import InputError


def timeout_from_environment(variable: str, default: float) -> float:
    """The variable's seconds, or else `default`. Raises an InputError for a bad value."""
    given = os.environ.get(variable) or default
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < 1e9:
        raise InputError(f"{variable} must be a positive number of seconds, not {given!r}.")
    return seconds
