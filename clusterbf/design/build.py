"""From a formula and a table to a Design, as R's `model.frame` and `model.matrix` do.

The steps are: parse the formula; mark codes for missing values; drop incomplete rows, once for all
models (listwise deletion); read the response; check the columns; find each factor's levels and each
transform's state; choose contrasts; and make the columns. Whatever is dropped or decided gets a
note.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, groupby

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clusterbf._util.messages import counted, first_notes, listed
from clusterbf.design.coding import CodedTerm, Coding, Variable
from clusterbf.design.column_checks import (
    check_always_column,
    check_bare_column,
    columns_to_check,
    is_allowed_in_dot,
)
from clusterbf.design.conditioning import check_bases
from clusterbf.design.design import Design, Term
from clusterbf.design.effects.ids import columns_of, find_clusters, learn_levels, read_clusters
from clusterbf.design.formula.evaluate import SelectedRows, evaluate, is_logical
from clusterbf.design.formula.heredity import main_effects, promote_main_effects
from clusterbf.design.formula.syntax import (
    Call,
    Column,
    Expression,
    columns_in,
    numeric_columns,
    parse_expression,
)
from clusterbf.design.formula.terms import ParsedFormula, parse_factors, parse_formula
from clusterbf.design.formula.values import Factor
from clusterbf.design.limits import MAX_TERM_COLUMNS, check_term_count
from clusterbf.design.missing_codes import check_no_codes, mark_missing, spell_codes
from clusterbf.design.response import DEFAULT_READER, ResponseReader
from clusterbf.design.rounding import Rounding
from clusterbf.design.rows import check_no_total, usable_rows
from clusterbf.design.weights import choose_weights, read_weights, weight_columns
from clusterbf.errors import InputError
from clusterbf.io.cells import label
from clusterbf.io.columns import (
    LINE,
    ColumnNames,
    check_unrepeated,
    is_numeric,
    quoted,
    row_name_columns,
)
from clusterbf.io.labelled import codes_of
from clusterbf.io.table import NOTES, read_table
from clusterbf.io.wide import as_header, screen_columns

_DECLARING = "factor", "relevel", "as.numeric"


def build_design(
    formula: str,
    table: pd.DataFrame,
    *,
    always: str | Sequence[str] | None = None,
    absorb: Sequence[str] = (),
    clusters: str = "",
    weights: str | ArrayLike | None = None,
    missing: Sequence[str] = (),
    reader: ResponseReader = DEFAULT_READER,
    heredity: str | None = None,
) -> Design:
    """The design on the rows with no missing value and a positive weight.

    `reader` is the family's, and `clusters` names the column of --vcov. The
    other options are those of `fit`.
    """
    if not isinstance(formula, str):
        raise InputError("The formula must be text, as in 'y ~ a + b', and it comes first.")
    table = read_table(table)
    columns = ColumnNames.of(table)
    table.columns = as_header(columns)
    fixed = [always] if isinstance(always, str) else list(always if always is not None else ())
    if not all(isinstance(text, str) for text in fixed):
        raise InputError("always takes terms as text, such as 'a + b' or ['a', 'b'].")
    outside_dot = row_name_columns(table)
    table, weighting = choose_weights(table, weights)
    in_weights = [] if weighting is None else weight_columns(weighting, ColumnNames.of(table))
    try:
        absorbing = parse_factors(absorb, columns)
        clustering = find_clusters(clusters, columns)
        ids = columns_of([*absorbing, clustering])
        model = parse_formula(formula, fixed, columns, outside_dot + in_weights + ids)
    except InputError as error:
        raise InputError(f"{error}{_header_hint(table, formula)}") from None
    _drop_declared_from_dot(model, table)
    promoted = promote_main_effects(model, heredity)
    check_term_count(len(model.candidates))
    used = list(dict.fromkeys(model.columns + ids))
    check_unrepeated(table, used + in_weights)
    codes = spell_codes(missing, ColumnNames.of(table))
    table = mark_missing(table, used + in_weights, codes)
    unusual = screen_columns(table, used)
    factors = {Column(name) for name in unusual if codes_of(table[name])}
    as_numbers = [model.response, *model.offsets, *(v for v in model.variables if v not in factors)]
    check_no_codes(table, numeric_columns(as_numbers) + in_weights, codes)
    weight = read_weights(table, weighting, used)
    positions, row_notes = usable_rows(table, used, weight)
    rows = SelectedRows(table, positions)
    name, row_weights = model.names[model.response], _at(weight, rows)
    outcome = reader.read(model.response, name, rows, row_weights)
    check_no_total(rows, used)
    if outcome.trials is not None and 0 < (tried := outcome.trials > 0).sum() < len(rows):
        row_notes.append(f"Dropped {counted(int((~tried).sum()), 'row')} with no trials.")
        rows = SelectedRows(table, positions[tried])
        outcome = outcome._replace(y=outcome.y[tried], trials=outcome.trials[tried])
    notes = [*table.attrs[NOTES], *row_notes, *outcome.notes, *_check_columns(model, table)]
    notes += _choice_notes(model, weighting, in_weights, promoted)

    variables, level_notes = _variables(model, rows, set(used).difference(unusual))
    text = [name for name in unusual if not is_numeric(table[name])]
    coding = Coding(model.intercept, variables, *_choose_contrasts(model, variables), text)
    coding.missing, coding.clusters = codes, "".join(clustering)
    coding.labels = {name: stored for name in text if (stored := codes_of(table[name]))}
    if weighting is not None:
        coding.weights, coding.weight_states = weighting.name, weighting.states
    coding.offsets, row_weights = _offsets(model, rows, reader), _at(weight, rows)
    coding.strata = _strata(model, rows, reader)
    coding.absorbed, levels = learn_levels(absorbing, rows, row_weights, model.intercept)
    fixed_columns, candidate_columns = coding.matrices(rows)
    check_bases(coding, rows)
    terms = tuple(
        Term(model.name(term), coding.column_names(coded), *effects)
        for term, coded, effects in zip(
            model.candidates, coding.candidates, main_effects(model.candidates, model), strict=True
        )
    )
    terms = _join_groups(terms, [model.groups.get(term, "") for term in model.candidates], heredity)
    fixed_names = tuple(n for coded in coding.fixed_terms for n in coding.column_names(coded))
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
        clusters=read_clusters(rows, coding.clusters),
        trials=outcome.trials,
        event=outcome.event,
        offset=coding.offset(rows) if coding.offsets else None,
        times=outcome.times,
        positions=rows.positions,
        strata=coding.stratum(rows) if coding.strata else None,
    )


def _at(weight: pd.Series | None, rows: SelectedRows) -> np.ndarray | None:
    return None if weight is None else weight.to_numpy()[rows.positions]


def check_distinct(names: Sequence[str]) -> None:
    """Refuses two terms, or two columns, of one name."""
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


def _offsets(model: ParsedFormula, rows: SelectedRows, reader: ResponseReader) -> list[Variable]:
    if model.offsets and not reader.on_link_scale:
        raise InputError(
            "offset() is for families with a link, such as poisson. In a linear model, "
            "subtract it from the response: I(y - z) ~ x."
        )
    offsets = [_fit_variable(each, model.names[each], rows)[0] for each in model.offsets]
    for variable in offsets:
        if variable.width > 1:
            raise InputError(f"An offset is one number for each row, and {variable.name} is not.")
    return offsets


def _strata(model: ParsedFormula, rows: SelectedRows, reader: ResponseReader) -> Variable | None:
    """Several calls of `strata` are as one call with all their arguments."""
    if not model.strata:
        return None
    if not reader.takes_times:
        raise InputError(
            "strata() is for Cox regression, whose response is Surv(time, status). In another "
            'family, put the factor in every model, as in --always "factor(centre)".'
        )
    arguments = (model.names[each].partition("(")[2].removesuffix(")") for each in model.strata)
    name = f"strata({', '.join(arguments)})"
    return _fit_variable(parse_expression(name), name, rows)[0]


def _drop_declared_from_dot(model: ParsedFormula, table: pd.DataFrame) -> None:
    """Takes out of `.` a column that it would refuse, if another term says how to code it."""
    declaring = [variable for term in model.always for variable in term]
    declaring += [v for v in model.variables if isinstance(v, Call) and v.function in _DECLARING]
    declared = {Column(name) for variable in declaring for name in columns_in(variable)}
    passed = {
        (c,) for c in declared if c in model.from_dot and not is_allowed_in_dot(table[c.name])
    }
    model.candidates = [term for term in model.candidates if term not in passed]


def _choice_notes(
    model: ParsedFormula, weighting: Variable | None, in_weights: list[str], promoted: Sequence[str]
) -> list[str]:
    """Notes on the columns that the user may have expected among the candidates."""
    notes = []
    if promoted:
        notes.append(f"In every model, as main effects of always terms: {', '.join(promoted)}.")
    left_out = [name for name in in_weights if Column(name) not in model.names]
    if weighting and not weighting.plain and left_out and model.from_dot & set(model.variables):
        notes.append(f"'.' leaves out the columns of the weights: {', '.join(left_out)}.")
    return notes


def _check_columns(model: ParsedFormula, table: pd.DataFrame) -> list[str]:
    """Refuses columns that are not what their terms take them for, and returns notes."""
    notes = []
    if model.from_dot and row_name_columns(table):
        notes.append("The unnamed first column labels the rows, and is not a candidate.")
    for variable in (v for term in model.always for v in term if v not in model.explicit):
        if isinstance(variable, Column):
            check_always_column(table[variable.name])
    variables = model.variables
    doubtful = columns_to_check(
        table, [v.name for v in map(_without_identity, variables) if isinstance(v, Column)]
    )
    for variable in variables:
        from_dot, variable = variable in model.from_dot, _without_identity(variable)
        if isinstance(variable, Column) and variable.name in doubtful:
            try:
                notes += check_bare_column(table[variable.name], from_dot)
            except InputError as error:
                crossed = from_dot and any(variable in t and len(t) > 1 for t in model.candidates)
                example = f"(. - {quoted(variable.name)})^2"
                advice = f" Where '.' is in a product, that goes in brackets, as in {example}."
                raise InputError(f"{error}{advice * crossed}") from None
    return first_notes(notes, "columns that count the rows")


def _without_identity(variable: Expression) -> Expression:
    while isinstance(variable, Call) and variable.function == "I" and variable.arguments:
        variable = variable.arguments[0]
    return variable


def _variables(
    model: ParsedFormula, rows: SelectedRows, plain: set[str]
) -> tuple[list[Variable], list[str]]:
    """The formula's variables, and notes on the factors. `plain` names the numeric columns."""
    variables, notes = [], []
    for expression in model.variables:
        if isinstance(expression, Column) and expression.name in plain:
            variables.append(Variable(expression.name))
        else:
            variable, note = _fit_variable(expression, model.names[expression], rows)
            variables.append(variable)
            notes += [note] * bool(note)
    return variables, first_notes(notes, "factors")


def _fit_variable(expression: Expression, name: str, rows: SelectedRows) -> tuple[Variable, str]:
    """The variable with its levels, width and states, and a note if it is a factor.

    The note names any level that only one row holds, since that may be a typo.
    """
    variable = Variable(name, plain=isinstance(expression, Column))
    value = evaluate(expression, name, rows, variable.states)
    if isinstance(value, Factor):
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


def _choose_contrasts(
    model: ParsedFormula, variables: list[Variable]
) -> tuple[list[CodedTerm], list[CodedTerm]]:
    """The coding of the always terms and of the candidates, by R's rule of marginality.

    A factor takes contrasts where the term without it is in the formula too. Elsewhere it takes an
    indicator for each level, so that `f + f:x` has a slope for each.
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
    coded_terms: list[CodedTerm] = []
    for term in terms:
        if len(term) > 1:
            coded_terms.append([(position[v], frozenset(term) - {v} in present) for v in term])
        else:
            coded_terms.append([(position[term[0]], constant)])
            constant = constant or term[0] in factors
    return coded_terms[: len(model.always)], coded_terms[len(model.always) :]


def _join_groups(
    terms: Sequence[Term], groups: Sequence[str], heredity: str | None
) -> tuple[Term, ...]:
    """Makes one candidate of each group's members, which are next to each other.

    `groups` has the name of each term's group, or "".
    """
    if not any(groups):
        return tuple(terms)
    runs = [list(run) for _, run in groupby(range(len(terms)), lambda j: groups[j] or j)]
    place = {j: at for at, run in enumerate(runs) for j in run}
    whole = []
    for at, run in enumerate(runs):
        parents = {place[parent] for j in run for parent in terms[j].parents}
        term = Term(
            groups[run[0]] or terms[run[0]].name,
            tuple(column for j in run for column in terms[j].columns),
            tuple(sorted(parents - {at})),
            at in parents or any(terms[j].anchored for j in run),
        )
        if len(term.columns) > MAX_TERM_COLUMNS:
            raise InputError(
                f"{term.name[:60]} has {len(term.columns):,} columns, and the limit is "
                f"{MAX_TERM_COLUMNS:,} for one term. Split the group."
            )
        whole.append(term)
    both = [whole[parent] for term in whole for parent in term.parents if whole[parent].parents]
    if both and heredity in ("strong", "weak"):
        raise InputError(
            f"{both[0].name} needs a main effect and is one itself, which --heredity can't count. "
            "Put its products in a group of their own."
        )
    return tuple(whole)


def _coding_notes(coding: Coding) -> list[str]:
    coded_terms, notes = coding.fixed + coding.candidates, []
    for coded in coded_terms:
        whole = [coding.variables[i] for i, contrasts in coded if not contrasts]
        if len(coded) > 1 and (names := [v.name for v in whole if v.levels]):
            notes.append(
                f"{coding.name(coded)} has columns for every level of {' and '.join(names)}, "
                "because the formula lacks a term that it builds on."
            )
    return first_notes(notes, "such terms")
