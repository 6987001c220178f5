"""From a formula and a table to a Design."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf.data.coding import Coding, Recipe, Variable
from clusterbf.data.columns import (
    check_bare_column,
    find_column,
    header_hint,
    is_numeric,
    not_numbers,
    row_labels,
)
from clusterbf.data.design import Design, Term
from clusterbf.data.evaluate import Rows, evaluate, is_logical
from clusterbf.data.heredity import main_effects
from clusterbf.data.rows import check_no_total, read_weights, usable_rows
from clusterbf.data.syntax import Call, Column, Expression, columns_in
from clusterbf.data.table import NOTES, read_table
from clusterbf.data.terms import Model, parse_model
from clusterbf.data.values import Labels, listed
from clusterbf.errors import InputError


def build_design(
    formula: str,
    table: pd.DataFrame,
    *,
    always: str | Sequence[str] | None = None,
    weights: str | ArrayLike | None = None,
) -> Design:
    """The response and the terms' columns, on the rows that have no gap and a positive weight."""
    if not isinstance(formula, str):
        raise InputError("The formula must be text, as in 'y ~ a + b', and it comes first.")
    table = read_table(table)
    columns = list(table.columns)
    if isinstance(weights, str):
        weights = find_column(weights, columns)
    fixed = [always] if isinstance(always, str) else list(always if always is not None else ())
    if not all(isinstance(text, str) for text in fixed):
        raise InputError("always takes terms as text, such as 'a + b' or ['a', 'b'].")
    unswept = row_labels(table) + ([weights] if isinstance(weights, str) else [])
    try:
        model = parse_model(formula, fixed, columns, unswept)
    except InputError as error:
        raise InputError(f"{error}{header_hint(table, formula)}") from None
    used = list(dict.fromkeys(c for v in (model.response, *model.variables) for c in columns_in(v)))
    weight = read_weights(table, weights)
    positions, row_notes = usable_rows(table, used, weight)
    rows = Rows(table, positions)
    y = _response(model, rows)
    check_no_total(rows, used)
    notes = [*table.attrs[NOTES], *row_notes, *_check_columns(model, table)]

    learned = [_learn(variable, model.names[variable], rows) for variable in model.variables]
    variables = [variable for variable, _ in learned]
    level_notes = [note for _, note in learned if note]
    text = [name for name in used if not is_numeric(table[name])]
    coding = Coding(model.intercept, variables, *_recipes(model, variables), text)
    coding.weights = "" if weight is None else str(weight.name)
    fixed_columns, candidate_columns = coding.matrices(rows)
    terms = tuple(
        Term(model.name(term), coding.column_names(recipe), *main_effects(term, model))
        for term, recipe in zip(model.candidates, coding.candidates, strict=True)
    )
    fixed_names = tuple(n for recipe in coding.fixed_recipes for n in coding.column_names(recipe))
    check_distinct([term.name for term in terms])
    check_distinct([*fixed_names, *(name for term in terms for name in term.columns)])
    return Design(
        formula=formula,
        response=model.names[model.response],
        y=y,
        intercept=model.intercept,
        fixed_names=fixed_names,
        fixed=fixed_columns,
        terms=terms,
        candidates=candidate_columns,
        weights=None if weight is None else weight.to_numpy()[positions],
        coding=coding.to_json(),
        notes=(*notes, *level_notes, *_coding_notes(coding)),
    )


def check_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"Two terms or columns would be called {name!r}. Rename the column.")


def _response(model: Model, rows: Rows) -> np.ndarray:
    name = model.names[model.response]
    y = evaluate(model.response, name, rows, [])
    if isinstance(y, Labels):
        cause = not_numbers(rows.table[name]) if name in rows.table else f"{name} is a factor."
        raise InputError(f"The response must be numbers. {cause}")
    if y.size != len(rows):
        raise InputError(f"The response must be one column, and {name} is several.")
    return np.array(y).reshape(len(rows))


def _check_columns(model: Model, table: pd.DataFrame) -> list[str]:
    notes = []
    if model.swept and row_labels(table):
        notes.append("The unnamed first column labels the rows, and is not a candidate.")
    for variable in model.variables:
        swept = variable in model.swept
        while isinstance(variable, Call) and variable.function == "I" and variable.arguments:
            variable = variable.arguments[0]
        if isinstance(variable, Column):
            notes += check_bare_column(table[variable.name], swept)
    return notes


def _learn(expression: Expression, name: str, rows: Rows) -> tuple[Variable, str]:
    """The variable, and a note if it is a factor. A level that one row holds may be a typo."""
    variable = Variable(name, plain=isinstance(expression, Column))
    value = evaluate(expression, name, rows, variable.states)
    if isinstance(value, Labels):
        codes, counts = np.unique(value.codes, return_counts=True)
        variable.levels = [value.levels[code] for code in codes]
    elif is_logical(expression, rows.table):
        truths, counts = np.unique(value, return_counts=True)
        variable.levels = [str(bool(truth)) for truth in truths]
    else:
        variable.width = value.size // len(rows)
    if variable.levels is None or len(variable.levels) < 2:
        return variable, ""
    note = f"{name} is a factor with {len(variable.levels)} levels: {listed(variable.levels)}."
    if single := list(compress(variable.levels, counts == 1)):
        note += f" In one row only: {listed(single)}."
    return variable, note


def _recipes(model: Model, variables: list[Variable]) -> tuple[list[Recipe], list[Recipe]]:
    """The always terms and the candidates.

    A factor takes contrasts where the term without it is in the formula too. Elsewhere it takes an
    indicator for each level, so that `f + f:x` has a slope for each, as in R.
    """
    position = {variable: i for i, variable in enumerate(model.variables)}
    factors = {variable for variable, i in position.items() if variables[i].levels is not None}
    for term in model.candidates:
        if not model.intercept and factors.intersection(term):
            raise InputError(
                f"The intercept can't be removed while {model.name(term)}, which holds a factor, "
                "is a candidate. Keep the intercept, or make that term an always term."
            )
    present = {frozenset(term) for term in model.always + model.candidates}
    if model.intercept:
        present.add(frozenset())
    recipes: list[Recipe] = []
    for term in model.always + model.candidates:
        recipes.append([(position[v], frozenset(term) - {v} in present) for v in term])
        if len(term) == 1 and term[0] in factors:
            present.add(frozenset())
    return recipes[: len(model.always)], recipes[len(model.always) :]


def _coding_notes(coding: Coding) -> list[str]:
    recipes, notes = coding.fixed + coding.candidates, []
    contrasted = [coding.variables[i] for recipe in recipes for i, contrasts in recipe if contrasts]
    if any(len(variable.levels or ()) > 1 for variable in contrasted):
        notes.append(
            "Factors have no baseline level. A level's coefficient is its distance from the mean "
            "of the levels: with two levels, half the difference between them."
        )
    for recipe in recipes:
        whole = [coding.variables[i] for i, contrasts in recipe if not contrasts]
        if len(recipe) > 1 and (names := [v.name for v in whole if v.levels]):
            notes.append(
                f"{coding.name(recipe)} has columns for every level of {' and '.join(names)}, "
                "because the formula lacks a term that it builds on."
            )
    return notes
