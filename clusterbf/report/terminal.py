"""Paragraphs and tables laid out as plain text of a given width.

Widths are in terminal cells, of which an East Asian character takes two. Nothing is truncated:
long names wrap, and a table that is too wide continues below with its first column repeated.
"""

import textwrap
from collections.abc import Iterator

import pandas as pd
from rich.cells import cell_len, chop_cells

_PADDING = 2


def paragraph(text: str, width: int) -> str:
    """The text with each of its lines wrapped."""
    return "\n".join(_wrap(_printable(line), width) for line in text.split("\n"))


def table(cells: pd.DataFrame, width: int) -> str:
    """A table of text whose first column names the rows."""
    return "\n\n".join(_draw(piece, width) for piece in _split(cells, width))


def _printable(text: str) -> str:
    """Spells out control characters, so that a name can't steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrap(line: str, width: int) -> str:
    return textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)


def _widths(frame: pd.DataFrame, width: int) -> list[int]:
    """What each column needs. A heading may wrap, and so may a name past 3/8 of the line."""
    cells = [max(map(cell_len, frame[head])) for head in frame]
    heads = [min(cell_len(head), width // 5) for head in frame]
    return list(map(max, [min(cells[0], 3 * width // 8), *cells[1:]], heads))


def _split(frame: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """As many columns at a time as fit beside the first."""
    first, *others = _widths(frame, width)
    taken: list[str] = []
    used = first
    for head, need in zip(frame.columns[1:], others, strict=True):
        if taken and used + need + _PADDING > width:
            yield frame[[frame.columns[0], *taken]]
            taken, used = [], first
        taken.append(head)
        used += need + _PADDING
    yield frame[[frame.columns[0], *taken]]


def _draw(frame: pd.DataFrame, width: int) -> str:
    """Names go to the left and numbers to the right, under headings that end on one line."""
    _, *needs = _widths(frame, width)
    spare = width - sum(need + _PADDING for need in needs)
    heads = [
        _folded(textwrap.fill(_printable(head), room, break_on_hyphens=False), room)
        for head, room in zip(frame, [spare, *needs], strict=True)
    ]
    height = max(map(len, heads))
    lines = list(zip(*([""] * (height - len(head)) + head for head in heads), strict=True))
    for name, *cells in frame.itertuples(index=False):
        first, *rest = _folded(_wrap(_printable(name), spare), spare)
        lines += [(first, *cells), *((line, *[""] * len(cells)) for line in rest)]
    names = max(cell_len(line[0]) for line in lines)

    def drawn(name: str, *cells: str) -> str:
        sized = zip(cells, needs, strict=True)
        right = (" " * (need + _PADDING - cell_len(cell)) + cell for cell, need in sized)
        return "".join([name, " " * (names - cell_len(name)), *right]).rstrip()

    text = [drawn(*line) for line in lines]
    return "\n".join([*text[:height], "-" * (names + width - spare), *text[height:]])


def _folded(text: str, room: int) -> list[str]:
    """Its lines, cut again where wide characters make them too long for the terminal."""
    return [piece for line in text.split("\n") for piece in chop_cells(line, room) or [""]]
