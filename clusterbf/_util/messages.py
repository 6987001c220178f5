"""Messages for standard error, and the durations, counts and lists in them."""

import math
import sys
from collections.abc import Callable

Say = Callable[[str], None]

_UNITS = ("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def say_nothing(message: str) -> None:
    """Takes the place of `say` in a quiet run."""


def duration(seconds: float) -> str:
    """A rough length of time, such as "90 seconds" or "3 days"."""
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return counted(max(round(seconds), 1), "second")


def count_text(count: int) -> str:
    """A count in full up to 10^15, and above that as in 1.5e+2400, however many digits it has."""
    if count <= 10**15:
        return f"{count:,}"
    exponent, fraction = divmod(math.log10(count), 1)
    digits, _, carry = f"{10**fraction:.1e}".partition("e")
    return f"{digits}e+{int(exponent) + int(carry)}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}" + "s" * (count != 1)
