"""The columns of a design, made the same way for the rows of the fit and for new ones."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import psutil

from clusterbf.data.columns import find_column, is_numeric, not_numbers, quoted
from clusterbf.data.evaluate import Rows, evaluate, not_finite
from clusterbf.data.functions import FUNCTIONS, MOST_BASIS_COLUMNS, State
from clusterbf.data.rows import as_floats
from clusterbf.data.syntax import Column, Expression, columns_in, parse_expression
from clusterbf.data.table import ReadOptions, read_table
from clusterbf.data.values import Labels, NotFiniteError, finite, listed
from clusterbf.errors import InputError

MOST_COLUMNS = 2000

Recipe = Sequence[tuple[int, bool]]
"""A term: each variable's position, and whether a factor takes contrasts or all its indicators."""


@dataclass
class Variable:
    """A column, if `plain`, or an expression: a factor with `levels`, or `width` numbers a row."""

    name: str
    plain: bool = True
    levels: list[str] | None = None
    width: int = 1
    states: list[State] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.width not in range(MOST_BASIS_COLUMNS + 4):
            raise ValueError(f"a width of {self.width}")

    @property
    def expression(self) -> Expression:
        return Column(self.name) if self.plain else parse_expression(self.name)

    def column_names(self, contrasts: bool) -> list[str]:
        if self.levels is not None:
            named = self.levels[:-1] if contrasts else self.levels
            return [f"{self.name}[{level}]" for level in named] or [self.name]
        if self.width == 1:
            return [self.name]
        return [f"{self.name}[{j + 1}]" for j in range(self.width)]

    def columns(self, rows: Rows, contrasts: bool) -> np.ndarray:
        """Sum-to-zero contrasts are a level's indicator less that of the last level."""
        value = evaluate(self.expression, self.name, rows, self.states)
        if self.levels is None:
            if isinstance(value, Labels):
                raise not_numbers(rows.table[value.column])
            return value.reshape(len(rows), self.width)
        codes = self._codes(FUNCTIONS["factor"](value), self.levels, rows)[:, None]
        if not contrasts:
            return codes == np.arange(len(self.levels))
        last = len(self.levels) - 1
        return (codes == np.arange(max(last, 1))).astype(np.int8) - (codes == last)

    def _codes(self, labels: Labels, levels: list[str], rows: Rows) -> np.ndarray:
        codes = labels.reordered(levels).codes
        if (codes < 0).any():
            first = int(codes.argmin())
            raise InputError(
                f"{self.name} has the level {labels.levels[labels.codes[first]]!r} in "
                f"{rows.where(first)}, which the fit never saw. Its levels are {listed(levels)}."
            )
        return codes


@dataclass
class Coding:
    """All that is needed to make a design's columns from a table.

    `text` names the columns that held text, and `order` the columns of a fit from arrays.
    `weights` names the fit's weights, if it had any.
    """

    intercept: bool
    variables: list[Variable]
    fixed: list[Recipe]
    candidates: list[Recipe]
    text: list[str] = field(default_factory=list)
    order: list[str] | None = None
    weights: str = ""

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def width(self, recipe: Recipe) -> int:
        return prod(len(self.variables[i].column_names(contrasts)) for i, contrasts in recipe)

    def name(self, recipe: Recipe) -> str:
        return ":".join(self.variables[i].name for i, _ in recipe)

    def column_names(self, recipe: Recipe) -> tuple[str, ...]:
        if not recipe:
            taken = any(variable.name == "Intercept" for variable in self.variables)
            return ("(Intercept)" if taken else "Intercept",)
        names = [self.variables[i].column_names(contrasts) for i, contrasts in recipe]
        return tuple(":".join(parts) for parts in product(*names))

    @property
    def fixed_recipes(self) -> list[Recipe]:
        """The intercept is the product of no variables."""
        return [[], *self.fixed] if self.intercept else self.fixed

    def matrices(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        self.check_size(len(rows))
        return self._matrix(self.fixed_recipes, rows), self._matrix(self.candidates, rows)

    def check_size(self, rows: int) -> None:
        recipes = self.fixed + self.candidates
        total = sum(map(self.width, recipes))
        if total > MOST_COLUMNS:
            excess = f"and the limit is {MOST_COLUMNS:,}"
        elif 8 * rows * total > psutil.virtual_memory().total:
            excess = f"and {rows:,} rows of them don't fit in memory"
        else:
            return
        widest = max(recipes, key=self.width)
        raise InputError(
            f"The terms come to {total:,} columns, {excess}. The widest is {self.name(widest)}, "
            f"with {self.width(widest):,}. Leave terms out, or merge levels."
        )

    def _matrix(self, recipes: list[Recipe], rows: Rows) -> np.ndarray:
        matrix = np.ones((len(rows), sum(map(self.width, recipes))), order="F")
        columns: Iterator[np.ndarray] = iter(matrix.T)
        for recipe in recipes:
            blocks = [self.variables[i].columns(rows, contrasts).T for i, contrasts in recipe]
            for parts, column in zip(product(*blocks), columns, strict=False):
                with np.errstate(all="ignore"):
                    for part in parts:
                        column *= part
                try:
                    finite(column)
                except NotFiniteError as error:
                    raise not_finite(self.name(recipe), rows, error) from None
        return matrix


def weights_name(coding: str) -> str:
    """The name of a fit's weights, or nothing."""
    with _undamaged():
        return str(json.loads(coding)["weights"])


def encode(
    coding: str,
    new: Any,
    options: ReadOptions = ReadOptions(),  # noqa: B008
) -> tuple[np.ndarray, np.ndarray]:
    """The fixed and candidate columns for the rows of `new`, a path, a frame or an array.

    A row with a gap in a column that the fit uses comes back as NaN throughout.
    """
    with _undamaged():
        fields = json.loads(coding)
        fit = Coding(**fields | {"variables": [Variable(**v) for v in fields["variables"]]})
        needed = [name for variable in fit.variables for name in columns_in(variable.expression)]
        fit.check_size(1)
    table = _new_table(fit, new, options, list(dict.fromkeys(needed)))
    complete = np.flatnonzero(table.notna().all(axis=1))
    fixed, candidates = (
        np.full((len(table), sum(map(fit.width, recipes))), np.nan)
        for recipes in (fit.fixed_recipes, fit.candidates)
    )
    if len(complete):
        with _undamaged():
            fixed[complete], candidates[complete] = fit.matrices(Rows(table, complete))
    return fixed, candidates


@contextmanager
def _undamaged() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"The result's record of its columns is damaged ({error}). Run the fit again."
        ) from None


def _new_table(fit: Coding, new: Any, options: ReadOptions, needed: list[str]) -> pd.DataFrame:
    """The columns that the fit uses, under the fit's names."""
    if isinstance(new, pd.Series) and set(needed) <= set(new.index):
        new = new.to_dict()
    elif isinstance(new, np.ndarray | pd.Series | list | tuple):
        new = _named(new, fit.order)
    table = read_table(new, options, text=fit.text, keep_empty_rows=True)
    columns = {}
    for name in needed:
        try:
            column = table[find_column(name, list(table.columns))]
        except InputError:
            raise InputError(
                f"The new data lack the column {quoted(name)}, which the fit uses. "
                f"They have {listed(list(table.columns), 20)}."
            ) from None
        as_labels = name in fit.text and is_numeric(column)
        columns[name] = (column.astype("category") if as_labels else column).array
    return pd.DataFrame(columns, table.index, copy=False)


def _named(new: Any, order: list[str] | None) -> pd.DataFrame:
    if order is None:
        raise InputError("A fit from a formula matches columns by name: give a frame or a file.")
    array = as_floats(new, "The new rows")
    if array.ndim == 1:
        array = array[:, None] if len(order) == 1 else array[None, :]
    if array.ndim != 2 or array.shape[1] != len(order):
        raise InputError(
            f"The new rows have the shape {array.shape}, but the fit had {len(order)} columns."
        )
    return pd.DataFrame(array, columns=order, copy=False)
