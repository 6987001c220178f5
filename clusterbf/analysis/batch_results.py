"""`BatchResults`, which a batch returns: its analyses by name, read when they are asked for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from io import BytesIO
from os.path import expanduser
from pathlib import Path
from shutil import copyfileobj
from typing import Any

import pandas as pd

from clusterbf._util.files import replacing, same_file
from clusterbf._util.messages import analyses_text, listed
from clusterbf.engines.choice import result_of
from clusterbf.errors import InputError, unknown
from clusterbf.posterior.credible_sets import LEVEL, MIN_CORRELATION, CredibleSet
from clusterbf.report import terminal
from clusterbf.result import Result
from clusterbf.store.batch import BatchFile
from clusterbf.store.file import check_destination

_SHOWN = 20
"""A summary lists so many analyses, and so many messages of each kind."""


class BatchResults(Mapping[str, Result]):
    """The results of a batch: a read-only mapping from the finished analyses' names to results.

    `clusterbf.fit_many` returns one, and so does `clusterbf.load` for a batch's file. A result is
    read each time it is asked for, so the file may be far larger than memory.

    A result of over 500 columns is abridged: it has its probabilities, top models, credible sets
    and coefficients, but draws, intervals and predictions need that analysis to be run alone.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> results = cbf.fit_many(data="jobs/data/hald.csv", formula="~ .", responses="y + x4")
    >>> list(results), results.errors
    (['y', 'x4'], {})
    >>> results["y"].terms
    ('x1', 'x2', 'x3')
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, file: BatchFile) -> None:
        self._file = file

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.numbers)

    def __len__(self) -> int:
        return len(self._file.numbers)

    def __contains__(self, name: object) -> bool:
        return name in self._file.numbers

    def __getitem__(self, name: str) -> Result:
        if name in self:
            return result_of(self._file.stored(self._file.numbers[name]))
        if name in self.errors:
            raise KeyError(f"The analysis {name} failed. {self.errors[name]}")
        raise KeyError(str(unknown("analysis", str(name), self)))

    @property
    def errors(self) -> dict[str, str]:
        """The message of each analysis that failed, by name."""
        return {each.name: each.error for each in self._file.analyses if each.error}

    @property
    def warnings(self) -> dict[str, str]:
        """By name, what each analysis would have warned of alone, such as a mismatch of its LD."""
        return {each.name: each.warning for each in self._file.analyses if each.warning}

    @property
    def inclusion(self) -> pd.DataFrame:
        """One long table, with the columns ``analysis``, ``term``, ``inclusion``, ``inclusion_se``.

        The probabilities are under each analysis's first pair of priors.
        """
        return pd.DataFrame(self._file.long_table(len(self._file.analyses)), copy=False)

    def credible_sets(
        self, level: float = LEVEL, min_correlation: float = MIN_CORRELATION
    ) -> pd.DataFrame:
        """Every analysis's credible sets, in one table.

        Parameters
        ----------
        level, min_correlation : float
            As in `Result.credible_sets`.

        Returns
        -------
        pandas.DataFrame
            The columns of `Result.credible_sets`, after the name of the ``analysis``.
        """
        rows = [
            (name, *row)
            for name, result in self.items()
            for row in result.credible_sets(level, min_correlation).itertuples(index=False)
        ]
        return pd.DataFrame(rows, columns=["analysis", *CredibleSet._fields])

    def summary(self, width: int = 80) -> str:
        """The count of analyses, the first few, and the warnings and errors, as `print` shows them.

        Parameters
        ----------
        width : int, default 80
            The most characters on a line.
        """
        width, errors, count = max(int(width), 40), self.errors, len(self._file.analyses)
        heading = f"{analyses_text(count)}: {len(self):,} finished, {len(errors):,} failed."
        blocks = [terminal.paragraph(heading, width)]
        if len(table := pd.DataFrame(self._file.long_table(min(count, _SHOWN)))):
            blocks.append(terminal.table(_overview(table), width))
            blocks += [f"Not shown: the other {count - _SHOWN:,}."] * (count > _SHOWN)
        for title, messages in ("Warnings", self.warnings), ("Errors", errors):
            blocks += [terminal.paragraph(_by_message(title, messages), width)] * bool(messages)
        return "\n\n".join(blocks)

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints.

        Returns
        -------
        dict
            The columns of `inclusion` as lists, and the `errors` and `warnings`.
        """
        table = {name: column.tolist() for name, column in self.inclusion.items()}
        return {"inclusion": table, "errors": self.errors, "warnings": self.warnings}

    def save(self, path: str | Path, force: bool = False) -> None:
        """Write the batch to an HDF5 file, which `clusterbf.load` reads.

        Parameters
        ----------
        path : str or Path
            Where to write.
        force : bool, default False
            Replace a file that is there.
        """
        path, source = Path(expanduser(path)), self._file.source
        if isinstance(source, Path) and same_file(path, source):
            return
        check_destination(path, "", force=True)
        if path.exists() and not force:
            raise InputError(f"{path} exists. Choose another name, or give force=True.")
        own = BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with own, replacing(path) as copy:
            copyfileobj(own, copy)

    def __repr__(self) -> str:
        return self.summary()


def _overview(table: pd.DataFrame) -> pd.DataFrame:
    """A row of text for each analysis in a long table."""
    inclusion = table.groupby("analysis", sort=False)["inclusion"]
    best = table.loc[inclusion.idxmax()]
    columns = {
        "analysis": best["analysis"],
        "terms": inclusion.size().map("{:,}".format),
        "mean size": inclusion.sum().map("{:.1f}".format),
        "most probable": best["term"],
        "inclusion": best["inclusion"].map("{:.2f}".format),
    }
    return pd.DataFrame({head: list(column) for head, column in columns.items()})


def _by_message(title: str, messages: dict[str, str]) -> str:
    """A list in which the analyses with one message share an item."""
    names = defaultdict(list)
    for name, message in messages.items():
        names[message].append(name)
    lines = [f"- {listed(names[message])}: {message}" for message in list(names)[:_SHOWN]]
    more = f"- And more: clusterbf export RESULT.h5 {title.lower()} lists all {len(messages):,}."
    return "\n".join([title, *lines, *[more] * (len(names) > _SHOWN)])
