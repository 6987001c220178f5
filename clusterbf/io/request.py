"""What is asked of a file, and so which of its tables is meant."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from clusterbf.errors import InputError, unknown
from clusterbf.io.columns import spellings
from clusterbf.options import ReadOptions


@dataclass(frozen=True)
class Request:
    """A file, with the arguments of `read_table`."""

    path: Path
    options: ReadOptions
    text: Collection[str]
    wanted: Collection[str]
    keep_empty_rows: bool

    def wants(self, column: str) -> bool:
        """Whether the formula or an option names this column."""
        return bool(_folded(self.wanted) & _folded([column]))

    def named(self, tables: Sequence[str], kind: str) -> str:
        """The table that --sheet names, or the only one."""
        if not tables:
            raise InputError(f"{self.path} holds no table.")
        if self.options.sheet is None:
            if len(tables) > 1:
                raise self._undecided(f"{len(tables)} {kind}s", tables)
            return tables[0]
        name = str(self.options.sheet).lstrip("/") or "/"
        if len(alike := spellings(name, tables)) != 1:
            raise unknown(kind, name, tables)
        return alike[0]

    def choose(self, headers: Mapping[str, Iterable[str]], kind: str) -> tuple[str, list[str]]:
        """As `named`, or the one table with the wanted columns, and then a note.

        A name that no table has doesn't count: its own error says more.
        """
        if self.options.sheet is None and len(headers) > 1:
            held = {name: _folded(self.wanted) & _folded(headers[name]) for name in headers}
            known = set().union(*held.values())
            fitting = [name for name in held if known and held[name] == known]
            if len(fitting) == 1:
                note = f"Read the {kind} {fitting[0]!r}, the only one with the formula's columns."
                return fitting[0], [note]
            if fitting:
                raise self._undecided(f"{len(fitting)} {kind}s with the columns in use", fitting)
        return self.named(list(headers), kind), []

    def _undecided(self, what: str, tables: Sequence[str]) -> InputError:
        return InputError(f"{self.path} has {what}. Choose one with --sheet: {', '.join(tables)}.")


def _folded(names: Iterable[str]) -> set[str]:
    return {unicodedata.normalize("NFC", name).strip().casefold() for name in names}
