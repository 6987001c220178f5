"""Rows with their responses: those of the fit, which no result file holds, or new ones."""

import os
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from clusterbf.errors import InputError
from clusterbf.options import ReadOptions, check_known
from clusterbf.problem.problem import Problem

Read = TypeVar("Read")


@dataclass(frozen=True, eq=False)
class Source:
    """Where some rows are: a frame, an array or a path. `y` is the response, if it is apart.

    A result that was just fitted refers to its own, and copies nothing. `arranged` has the
    `names` and `absorb` that `fit_arrays` was given.
    """

    data: Any
    reading: ReadOptions = field(default_factory=ReadOptions)
    weights: Any = None
    y: Any = None
    arranged: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, data: Any, reading: dict[str, Any], weights: Any = None, y: Any = None) -> "Source":
        check_known(reading, ReadOptions)
        return cls(data, ReadOptions(**reading), weights, y)

    @classmethod
    def of_arrays(cls, X: Any, y: Any, weights: Any, names: Any, absorb: Any) -> "Source":
        return cls(X, weights=weights, y=y, arranged=(copy(names), absorb)).lasting()

    def lasting(self) -> "Source":
        """The same, whatever folder is current later on, and whichever columns a frame gains."""
        if isinstance(self.data, str | os.PathLike):
            return replace(self, data=os.path.abspath(os.path.expanduser(self.data)))
        if isinstance(self.data, pd.DataFrame):
            return replace(self, data=self.data.copy(deep=False))
        return self


class Observed:
    """A source's table, read once. It is an array only if the fit was from arrays."""

    def __init__(self, problem: Problem, source: Source, labels: bool = False) -> None:
        self._labels = labels
        from clusterbf.design.arrays import as_table
        from clusterbf.design.new_rows import needed_columns
        from clusterbf.design.rows import as_floats
        from clusterbf.io.table import read_table

        self.problem, self.source, data, coding = problem, source, source.data, problem.coding
        self._needed = needed_columns(coding) + [coding.clusters] * bool(coding.clusters)
        if source.arranged:
            data = as_table(data, *source.arranged, coding.clusters)[0]
        elif isinstance(data, np.ndarray | pd.Series | list | tuple):
            if coding.order is None:
                raise InputError(
                    "A fit from a formula matches columns by name: give a frame or a file."
                )
            array = as_floats(data, "The rows")
            if array.ndim == 1:
                array = array[:, None] if len(coding.order) == 1 else array[None]
            if array.shape[1:] != (len(coding.order),):
                raise InputError(
                    f"The rows have the shape {array.shape}, but the fit had "
                    f"{len(coding.order)} columns."
                )
            data = pd.DataFrame(array, columns=coding.order, copy=False)
        self.table = read_table(
            data, source.reading, text=coding.text, wanted=self._needed, keep_empty_rows=True
        )
        labelled = isinstance(source.data, pd.DataFrame)
        self.index = source.data.index if labelled else pd.RangeIndex(len(self.table))

    def series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self.index, name=name)

    def weights(self) -> np.ndarray:
        """Those of the source, or else by the fit's own column or expression; 1 with neither."""
        from clusterbf.design.new_rows import new_weights
        from clusterbf.design.rows import as_floats

        coding, given = self.problem.coding, self.source.weights
        if given is None and not coding.weights:
            return np.ones(len(self.table))
        if given is None or isinstance(given, str):
            return new_weights(coding, self.table, given or coding.weights, self.source.reading)
        return as_floats(given, "The weights")

    def usable(self) -> np.ndarray:
        """Flags the rows that a fit would use. Weights count only if they are at hand."""
        from clusterbf.design.new_response import with_codes_marked
        from clusterbf.design.rows import complete_rows
        from clusterbf.io.columns import ColumnNames, matching_columns

        columns, codes = ColumnNames.of(self.table), self.problem.coding.missing
        used = [column for name in self._needed for column in matching_columns(name, columns)]
        marked = with_codes_marked(self.table, used, codes, self.source.reading.missing)
        usable = complete_rows(marked, used) & self._response().present
        try:
            return np.asarray(usable & (self.weights() > 0))
        except InputError:
            return np.asarray(usable)

    def response(self, wanted: np.ndarray, states: list[Any]) -> np.ndarray:
        """NaN where it is missing or not `wanted`. `states` is what its transform learned."""
        return np.asarray(self._response().values(wanted, states))

    def trials(self, wanted: np.ndarray) -> np.ndarray | None:
        """Those of a response that is cbind(successes, failures)."""
        return cast(np.ndarray | None, self._response().trials(wanted))

    def encoded(self, read: Callable[[pd.DataFrame], Read]) -> tuple[Read, np.ndarray]:
        """What `read` makes of the rows, and their positions.

        A row that the fit dropped can have a level that it never saw, and is then left out.
        """
        try:
            return read(self.table), np.arange(len(self.table))
        except InputError as error:
            try:
                at = np.flatnonzero(self.usable())
                return read(self.table.iloc[at]), at
            except InputError:
                raise error from None

    def _response(self) -> Any:
        from clusterbf.design.new_response import NewResponse
        from clusterbf.design.rows import as_outcomes, check_aligned

        problem, y, table = self.problem, self.source.y, self.table
        if y is not None:
            check_aligned(y, self.index, "y")
            values = as_outcomes(y, self._labels)
            if values.shape not in ((len(table),), (len(table), 1)):
                raise InputError(
                    f"y must be one number for each of the {len(table):,} rows, but its shape is "
                    f"{values.shape}."
                )
            table = pd.DataFrame({problem.response: values.ravel()})
        given = self.source.reading.missing if y is None else None
        return NewResponse(problem.response, table, problem.coding.missing, given, problem.notes)


def chosen(own: Source | None, given: Source, purpose: str) -> Source:
    """The rows that are given, or else those of the fit."""
    if given.data is not None:
        return given
    if given.y is not None:
        raise InputError("y= goes with rows of your own: give those too.")
    if own is None:
        raise InputError(
            f"A result that was loaded or copied holds no rows. Give the data: {purpose}(data)."
        )
    return own
