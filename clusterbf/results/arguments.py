"""Checks of the numbers that users pass to a result's methods."""

from numbers import Integral, Real

from clusterbf.errors import InputError


def whole(name: str, value: int, least: int, most: float = float("inf")) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limit = f"at least {least}" if most == float("inf") else f"from {least} to {most:,}"
        raise InputError(f"The {name} must be a whole number, {limit}: got {value!r}.")
    return int(value)


def tolerated(tolerance: float) -> float:
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < 1:
        raise InputError(f"The tolerance is a number from 0 to below 1: got {tolerance!r}.")
    return float(tolerance)


def tail(level: float) -> float:
    """The probability on each side of a central interval."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"The level is a probability, such as 0.95: got {level!r}.")
    return (1 - float(level)) / 2
