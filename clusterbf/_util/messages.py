"""Messages for standard error, and the durations, counts and lists in them."""

import math
import sys
from collections.abc import Callable, Sequence

Say = Callable[[str], None]

_MAX_LISTED = 62
"""A note names up to so many items in full."""
_MAX_WHOLE, _ABRIDGED_TO = 62, 20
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


def analyses_text(count: int) -> str:
    return "1 analysis" if count == 1 else f"{count:,} analyses"


def listed(items: Sequence[str], most: int = 8, between: str = ", ") -> str:
    """The first `most` items, and a count of the others, for a message of one line."""
    shown = between.join(item if item.isprintable() else repr(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def abridged(names: Sequence[str], between: str = ", ") -> str:
    """For a result's notes and tables, which have room for a whole model of ordinary size."""
    return listed(names, _MAX_WHOLE if len(names) <= _MAX_WHOLE else _ABRIDGED_TO, between)


def all_or_first(items: Sequence[str]) -> str:
    """All the items if a note can hold them, and else the first few and a count."""
    return ", ".join(items) if len(items) <= _MAX_LISTED else listed(items)


def first_notes(notes: Sequence[str], what: str) -> list[str]:
    """All the notes of one kind if they are few, and else three and a count of `what` is left."""
    if len(notes) <= _MAX_LISTED:
        return list(notes)
    return [*notes[:3], f"There are {len(notes) - 3:,} more {what}."]
