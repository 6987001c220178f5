"""What a format's reader is given and returns, and the choice among a file's several tables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from clusterbf.errors import InputError, unknown
from clusterbf.io.columns import fold, matching_columns
from clusterbf.options import ReadOptions


class RawTable(NamedTuple):
    """A table as a reader returns it, before its names and types are tidied.

    `decimal` is the decimal mark of any numbers that are still text. It is None for a format that
    has types of its own, in which text is meant as text.
    """

    table: pd.DataFrame
    notes: Sequence[str] = ()
    decimal: str | None = None


@dataclass(frozen=True)
class ReadRequest:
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
        """The table that --sheet names, or the only one. `kind` is the format's word for one."""
        if not tables:
            raise InputError(f"{self.path} holds no table.")
        if self.options.sheet is None:
            if len(tables) > 1:
                raise self._undecided(f"{len(tables)} {kind}s", tables)
            return tables[0]
        name = str(self.options.sheet).lstrip("/") or "/"
        if len(alike := matching_columns(name, tables)) != 1:
            raise unknown(kind, name, tables)
        return alike[0]

    def choose(self, headers: Mapping[str, Iterable[str]], kind: str) -> tuple[str, list[str]]:
        """The table that --sheet names, or else the only one with the wanted columns, and notes.

        `headers` has each table's column names. A wanted name that no table has doesn't count,
        since its own error says more.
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
    return {fold(name.strip()) for name in names}
