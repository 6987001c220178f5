"""How files spell a missing value."""

from string import ascii_lowercase

ANYWHERE = ("", "NA", "NaN", "nan")

_WORDS = frozenset(
    {
        *(".", "..", "...", "…", "._", *(f".{letter}" for letter in ascii_lowercase)),
        *("-", "--", "---", "–", "—", "−", "?", ":"),
        *("", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "null", r"\n", "missing"),
        *("#n/a", "#na", "#nv", "#null!"),
    }
)
"""Missing values among numbers, and levels among text. `None` is not here: it often means 0."""

SPELLINGS = sorted({*ANYWHERE, *(f(w) for w in _WORDS for f in (str, str.upper, str.title))})
"""Those words in their usual letter cases, for a parser that takes a list."""


def is_missing_word(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in _WORDS
