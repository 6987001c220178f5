"""Cutting long arrays into slices, to bound memory."""

from collections.abc import Iterator
from contextlib import closing

from clusterbf._util.messages import say
from clusterbf._util.progress import Progress


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of `step` items, and of at least one, that cover `length` items."""
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def slices_with_progress(length: int, step: int) -> Iterator[slice]:
    """As `slices`, with progress on standard error if the loop over them takes long."""
    with closing(Progress(length, say)) as progress:
        for part in slices(length, step):
            yield part
            progress.advance(part.stop - part.start)
