"""The errors that users see as one message, with no traceback, and the package's warning."""

import re
from collections.abc import Iterable
from itertools import takewhile
from operator import eq

_MOST_CHOICES = 40
_SIGNS = re.compile(r"[\d\W]")
"""Another digit or sign makes another name."""


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with 2."""


class RunError(RuntimeError):
    """A run that could not finish, such as on a full disk; the command line exits with 1."""


class ReliabilityWarning(UserWarning):
    """A result's numbers may mislead, as when the sampler didn't converge or counts are
    overdispersed. The message gives the reason and the remedy, and `Result.notes` keeps it.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that isn't known, with the one that it misspells, or else the choice."""
    choices = list(dict.fromkeys(known))
    signs = _SIGNS.findall(_bare(name))
    alike = [choice for choice in choices if _SIGNS.findall(_bare(choice)) == signs]
    for edits in range(3):
        for choice in alike:
            if _misspells(name, choice, edits):
                return InputError(f"Unknown {kind} {name!r}. Did you mean {choice!r}?")
    more = f" and {len(choices) - _MOST_CHOICES:,} more" * (len(choices) > _MOST_CHOICES)
    return InputError(
        f"Unknown {kind} {name!r}. Choose from: {', '.join(choices[:_MOST_CHOICES])}{more}."
    )


def _bare(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def _misspells(name: str, choice: str, edits: int) -> bool:
    """One letter of a short name makes another name."""
    typed, meant = _bare(name), _bare(choice)
    letters = max(sum(map(str.isalpha, each)) for each in (typed, meant))
    if typed[:1] == meant[:1]:
        allowed = (letters >= 4 or sorted(typed) == sorted(meant)) + (letters >= 9)
    else:
        allowed = letters >= 6
    return _within(typed, meant, min(edits, allowed))


def _within(one: str, other: str, edits: int) -> bool:
    """An edit adds, drops or changes a letter, or swaps two neighbours."""
    if one == other or not edits:
        return one == other
    same = len(list(takewhile(bool, map(eq, one, other))))
    one, other = one[same:], other[same:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[:2][::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within(*rest, edits - 1) for rest in rests)
