"""The errors that users see as one message, with no traceback, and the package's warning."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_CHOICES_SHOWN = 40
_MIN_SIMILARITY = 0.75
"""difflib's ratio for one wrong letter in four. In a shorter name, that makes another name."""


class InputError(ValueError):
    """The data, the formula or an option can't be used.

    The message names the cause and the fix. The command line prints it, and exits with status 2.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> cbf.fit("y ~ x1 + x5", "jobs/data/hald.csv")
    Traceback (most recent call last):
        ...
    clusterbf.errors.InputError: Unknown column 'x5'. Choose from: x1, x2, x3, x4, y.
    """


class RunError(RuntimeError):
    """A run could not finish, for a reason other than its input, such as a full disk.

    The command line prints the message, and exits with status 1. A run with ``out`` keeps its
    checkpoints, so the same call resumes it once the cause is removed.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> try:
    ...     result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
    ... except cbf.RunError as error:
    ...     print(f"The run stopped: {error}")
    """


class ReliabilityWarning(UserWarning):
    """A result's numbers may mislead.

    It is raised when the sampler has not converged, for example, or when counts are overdispersed.
    The message gives the reason and the remedy, and ``Result.notes`` keeps it.

    Examples
    --------
    To stop a script at such a result, make the warning an error:

    >>> import warnings
    >>> import clusterbf as cbf
    >>> with warnings.catch_warnings(action="error", category=cbf.ReliabilityWarning):
    ...     result = cbf.fit("y ~ .", "jobs/data/hald.csv", quiet=True)
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that isn't `known`: it has the nearest, if one is near, and the choices.

    The choices are given in either case, since a near name such as `gdp70` for `gdp60` may be no
    misspelling.
    """
    choices = list(dict.fromkeys(known))
    folded = {choice.casefold(): choice for choice in reversed(choices)}
    nearest = get_close_matches(name.casefold(), folded, n=1, cutoff=_MIN_SIMILARITY)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    shown, hidden = choices[:_MAX_CHOICES_SHOWN], len(choices) - _MAX_CHOICES_SHOWN
    more = f" and {hidden:,} more" if hidden > 0 else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(shown)}{more}.")
