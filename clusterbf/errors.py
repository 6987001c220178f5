"""The errors that users see as one message, with no traceback, and common checks."""

import difflib
from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; the command line exits with 2."""


class RunError(RuntimeError):
    """A run that could not finish, such as on a full disk; the command line exits with 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that isn't known, with the nearest one that is."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {by_folded[nearest[0]]!r}?")
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(by_folded.values())}.")


def whole(
    name: str, value: object, least: int = 1, most: float = float("inf"), also: str = ""
) -> int:
    """`value`, if it is a whole number in range. `also` ends the list of what `name` takes."""
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        end = "up" if most == float("inf") else f"to {most:,}"
        raise InputError(f"{name} takes a whole number from {least} {end}{also}, not {value!r}.")
    return int(value)


def tolerated(value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise InputError(f"--tolerance takes a probability below 1, such as 1e-9, not {value!r}.")
    return float(value)
