"""Python warnings that point at the user's line, however deep in this package they arise."""

import inspect
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile

_LIBRARIES = ("clusterbf.", "contextlib", "joblib.", "sklearn.")
"""Modules whose frames lie between the user's line and a warning, as in a pipeline's `fit`."""


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    own = takewhile(lambda name: name.startswith(_LIBRARIES), modules)
    warnings.warn(text, category, stacklevel=len(list(own)) + 1)


class Caution(str):
    """A note that Python's interface also raises as a warning, before the run starts."""


def warn_of_cautions(notes: Iterable[str], ending: str = "") -> None:
    """Raises a warning for each note that is a Caution, with `ending` after it."""
    for note in notes:
        if isinstance(note, Caution):
            warn(note + ending)
