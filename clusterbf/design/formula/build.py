"""From a formula and a table to a Design."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf._util.messages import counted
from clusterbf.design.design import Design, Term
from clusterbf.design.effects.ids import columns_of, learn_levels
from clusterbf.design.formula.bare_columns import (
    can_be_swept,
    check_always_column,
    check_bare_column,
    in_doubt,
)
from clusterbf.design.formula.bases import check_bases
from clusterbf.design.formula.coding import Coding, Recipe, Variable
from clusterbf.design.formula.evaluate import Rows, evaluate, is_logical
from clusterbf.design.formula.groups import joined
from clusterbf.design.formula.heredity import inherit, main_effects
from clusterbf.design.formula.missing import check_no_codes, mark_missing, spell_codes
from clusterbf.design.formula.precision import Rounding
from clusterbf.design.formula.response import DEFAULT_READER, ResponseReader
from clusterbf.design.formula.rows import check_no_total, usable_rows
from clusterbf.design.formula.syntax import Call, Column, Expression, columns_in, numeric_columns
from clusterbf.design.formula.terms import Model, parse_factors, parse_model
from clusterbf.design.formula.weights import choose_weights, read_weights, weight_columns
from clusterbf.errors import InputError
from clusterbf.io.columns import LINE, Names, is_numeric, quoted, row_labels
from clusterbf.io.header import check_unrepeated
from clusterbf.io.labelled import codes_of
from clusterbf.io.limits import check_term_count
from clusterbf.io.table import NOTES, read_table
from clusterbf.io.values import Labels, first_notes, label, listed
from clusterbf.io.wide import singled_out

_DECLARING = "factor", "relevel", "as.numeric"


def build_design(
    formula: str,
    table: pd.DataFrame,
    *,
    always: str | Sequence[str] | None = None,
    absorb: Sequence[str] = (),
    weights: str | ArrayLike | None = None,
    missing: Sequence[str] = (),
    reader: ResponseReader = DEFAULT_READER,
    heredity: str | None = None,
) -> Design:
    """The response and the terms' columns, on rows with no missing value and a positive weight."""
    if not isinstance(formula, str):
        raise InputError("The formula must be text, as in 'y ~ a + b', and it comes first.")
    table = read_table(table)
    columns = Names.of(table)
    fixed = [always] if isinstance(always, str) else list(always if always is not None else ())
    if not all(isinstance(text, str) for text in fixed):
        raise InputError("always takes terms as text, such as 'a + b' or ['a', 'b'].")
    unswept = row_labels(table)
    table, weighting = choose_weights(table, weights)
    weighed = [] if weighting is None else weight_columns(weighting, Names.of(table))
    try:
        absorbing = parse_factors(absorb, columns)
        ids = columns_of(absorbing)
        model = parse_model(formula, fixed, columns, unswept + weighed + ids)
    except InputError as error:
        raise InputError(f"{error}{_header_hint(table, formula)}") from None
    _pass_over_declared_columns(model, table)
    inherited = inherit(model, heredity)
    check_term_count(len(model.candidates))
    used = list(dict.fromkeys(model.columns + ids))
    check_unrepeated(table, used + weighed)
    codes = spell_codes(missing, Names.of(table))
    table = mark_missing(table, used + weighed, codes)
    unusual = singled_out(table, used)
    factors = {Column(name) for name in unusual if codes_of(table[name])}
    as_numbers = [model.response, *model.offsets, *(v for v in model.variables if v not in factors)]
    check_no_codes(table, numeric_columns(as_numbers) + weighed, codes)
    weight = read_weights(table, weighting, used)
    positions, row_notes = usable_rows(table, used, weight)
    rows = Rows(table, positions)
    name, row_weights = model.names[model.response], _at(weight, rows)
    outcome = reader.read(model.response, name, rows, row_weights)
    check_no_total(rows, used)
    if outcome.trials is not None and 0 < (tried := outcome.trials > 0).sum() < len(rows):
        row_notes.append(f"Dropped {counted(int((~tried).sum()), 'row')} with no trials.")
        rows = Rows(table, positions[tried])
        outcome = outcome._replace(y=outcome.y[tried], trials=outcome.trials[tried])
    notes = [*table.attrs[NOTES], *row_notes, *outcome.notes, *_check_columns(model, table)]
    notes += _choice_notes(model, weighting, weighed, inherited)

    variables, level_notes = _variables(model, rows, set(used).difference(unusual))
    text = [name for name in unusual if not is_numeric(table[name])]
    coding = Coding(model.intercept, variables, *_recipes(model, variables), text)
    coding.missing = codes
    coding.labels = {name: stored for name in text if (stored := codes_of(table[name]))}
    if weighting is not None:
        coding.weights, coding.weight_states = weighting.name, weighting.states
    coding.offsets, row_weights = _offsets(model, rows, reader), _at(weight, rows)
    coding.absorbed, levels = learn_levels(absorbing, rows, row_weights, model.intercept)
    fixed_columns, candidate_columns = coding.matrices(rows)
    check_bases(coding, rows)
    terms = tuple(
        Term(model.name(term), coding.column_names(recipe), *effects)
        for term, recipe, effects in zip(
            model.candidates, coding.candidates, main_effects(model.candidates, model), strict=True
        )
    )
    terms = joined(terms, [model.groups.get(term, "") for term in model.candidates], heredity)
    fixed_names = tuple(n for recipe in coding.fixed_recipes for n in coding.column_names(recipe))
    check_distinct([term.name for term in terms])
    check_distinct([*fixed_names, *(name for term in terms for name in term.columns)])
    response = None if reader.on_link_scale else Variable(name, isinstance(model.response, Column))
    return Design(
        formula=formula,
        response=name,
        y=outcome.y,
        intercept=model.intercept,
        fixed_names=fixed_names,
        fixed=fixed_columns,
        terms=terms,
        candidates=candidate_columns,
        weights=row_weights,
        coding=coding,
        notes=(*notes, *level_notes, *_coding_notes(coding)),
        rounding=Rounding(coding, response, rows).products,
        always_products=any(map(any, main_effects(model.always, model))),
        levels=levels,
        trials=outcome.trials,
        event=outcome.event,
        offset=coding.offset(rows) if coding.offsets else None,
    )


def _at(weight: pd.Series | None, rows: Rows) -> np.ndarray | None:
    return None if weight is None else weight.to_numpy()[rows.positions]


def check_distinct(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"Two terms or columns would be called {name!r}. Rename the column.")


def _header_hint(table: pd.DataFrame, formula: str) -> str:
    """Advice for a file whose title passed for the header, so that the response is in a row."""
    response = set(re.findall(r"[^\W\d][\w.]*", formula.partition("~")[0]))
    if table.index.name == LINE and response.isdisjoint(table.columns):
        for line, *cells in table.head(20).itertuples():
            if response.intersection(map(label, cells)):
                return f" If line {line} of the file is the header, give --skip-rows {line - 1}."
    return ""


def _offsets(model: Model, rows: Rows, reader: ResponseReader) -> list[Variable]:
    if model.offsets and not reader.on_link_scale:
        raise InputError(
            "offset() is for families with a link, such as poisson. In a linear model, "
            "subtract it from the response: I(y - z) ~ x."
        )
    offsets = [_learn(each, model.names[each], rows)[0] for each in model.offsets]
    for variable in offsets:
        if variable.width > 1:
            raise InputError(f"An offset is one number for each row, and {variable.name} is not.")
    return offsets


def _pass_over_declared_columns(model: Model, table: pd.DataFrame) -> None:
    """`.` leaves out a column that it would refuse, if another term says what to make of it."""
    declaring = [variable for term in model.always for variable in term]
    declaring += [v for v in model.variables if isinstance(v, Call) and v.function in _DECLARING]
    declared = {Column(name) for variable in declaring for name in columns_in(variable)}
    passed = {(c,) for c in declared if c in model.swept and not can_be_swept(table[c.name])}
    model.candidates = [term for term in model.candidates if term not in passed]


def _choice_notes(
    model: Model, weighting: Variable | None, weighed: list[str], inherited: Sequence[str]
) -> list[str]:
    """On the columns that the user may have expected among the candidates."""
    notes = []
    if inherited:
        notes.append(f"In every model, as main effects of always terms: {', '.join(inherited)}.")
    left_out = [name for name in weighed if Column(name) not in model.names]
    if weighting and not weighting.plain and left_out and model.swept & set(model.variables):
        notes.append(f"'.' leaves out the columns of the weights: {', '.join(left_out)}.")
    return notes


def _check_columns(model: Model, table: pd.DataFrame) -> list[str]:
    notes = []
    if model.swept and row_labels(table):
        notes.append("The unnamed first column labels the rows, and is not a candidate.")
    for variable in (v for term in model.always for v in term if v not in model.kept):
        if isinstance(variable, Column):
            check_always_column(table[variable.name])
    variables = model.variables
    doubtful = in_doubt(table, [v.name for v in map(_bare, variables) if isinstance(v, Column)])
    for variable in variables:
        swept, variable = variable in model.swept, _bare(variable)
        if isinstance(variable, Column) and variable.name in doubtful:
            try:
                notes += check_bare_column(table[variable.name], swept)
            except InputError as error:
                crossed = swept and any(variable in t and len(t) > 1 for t in model.candidates)
                example = f"(. - {quoted(variable.name)})^2"
                advice = f" Where '.' is in a product, that goes in brackets, as in {example}."
                raise InputError(f"{error}{advice * crossed}") from None
    return first_notes(notes, "columns that count the rows")


def _bare(variable: Expression) -> Expression:
    while isinstance(variable, Call) and variable.function == "I" and variable.arguments:
        variable = variable.arguments[0]
    return variable


def _variables(model: Model, rows: Rows, plain: set[str]) -> tuple[list[Variable], list[str]]:
    """With the notes on the factors. There is nothing to learn from the `plain` columns."""
    variables, notes = [], []
    for expression in model.variables:
        if isinstance(expression, Column) and expression.name in plain:
            variables.append(Variable(expression.name))
        else:
            variable, note = _learn(expression, model.names[expression], rows)
            variables.append(variable)
            notes += [note] * bool(note)
    return variables, first_notes(notes, "factors")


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
    terms = model.always + model.candidates
    wanted = {frozenset(term) - {v} for term in terms if len(term) > 1 for v in term}
    present, constant = wanted.intersection(map(frozenset, terms)), model.intercept
    recipes: list[Recipe] = []
    for term in terms:
        if len(term) > 1:
            recipes.append([(position[v], frozenset(term) - {v} in present) for v in term])
        else:
            recipes.append([(position[term[0]], constant)])
            constant = constant or term[0] in factors
    return recipes[: len(model.always)], recipes[len(model.always) :]


def _coding_notes(coding: Coding) -> list[str]:
    recipes, notes = coding.fixed + coding.candidates, []
    for recipe in recipes:
        whole = [coding.variables[i] for i, contrasts in recipe if not contrasts]
        if len(recipe) > 1 and (names := [v.name for v in whole if v.levels]):
            notes.append(
                f"{coding.name(recipe)} has columns for every level of {' and '.join(names)}, "
                "because the formula lacks a term that it builds on."
            )
    return first_notes(notes, "such terms")
