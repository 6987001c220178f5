"""Refuses raw powers and splines that are too ill-conditioned to compute with.

The first five powers of a year are independent in exact arithmetic, but not in float64. The test of
rank would call them dependent, and the Bayes factors would be wrong. So each such basis is checked
here, where the error can name the term and a remedy. Columns that are exactly dependent, as when x
has too few distinct values, pass: models count them by their rank.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from clusterbf._util.messages import listed
from clusterbf.design.coding import Coding, Variable
from clusterbf.design.formula.evaluate import SelectedRows, evaluate
from clusterbf.design.formula.syntax import Call, Expression, columns_in
from clusterbf.design.formula.values import numbers
from clusterbf.errors import InputError

_MIN_RESIDUAL_NORM = 1e-10
"""Of a column of unit norm, after regression on the others. It is 1 / sqrt(VIF), uncentred."""


def check_bases(coding: Coding, rows: SelectedRows) -> None:
    """Checks the splines, the powers of each expression, and the interactions with `poly`."""
    powers: dict[Expression, dict[float, Variable]] = defaultdict(dict)
    taken = {name for v in coding.variables if not v.plain for name in columns_in(v.expression)}
    for variable in (v for v in coding.variables if not v.plain or v.name in taken):
        match expression := variable.expression:
            case _ if variable.levels is not None:
                pass
            case Call("bs" | "ns" | "cr", (x, *_)):
                _check_spline(variable, _values(x, variable, rows), rows)
            case _:
                for base, power in _powers(expression, variable):
                    powers[base][power] = variable
    for base, members in powers.items():
        if len(members) > 1:
            _check_powers(_values(base, members[max(members)], rows), members, coding.intercept)
    for coded in coding.fixed + coding.candidates:
        if len(coded) > 1:
            _check_product([coding.variables[i] for i, _ in coded], coding.name(coded), rows)


def _values(argument: Expression, variable: Variable, rows: SelectedRows) -> np.ndarray:
    return numbers(evaluate(argument, variable.name, rows, []))


def _powers(expression: Expression, variable: Variable) -> Iterator[tuple[Expression, float]]:
    """The powers that a variable holds, as pairs of a base and an exponent."""
    match expression:
        case Call("I", (inner,)):
            yield from _powers(inner, variable)
        case Call("^" | "power", (base, float(power))) if power >= 1 and power.is_integer():
            yield base, power
        case Call("square", (base,)):
            yield base, 2
        case Call("poly", (base, *_), keywords) if dict(keywords).get("raw"):
            yield from ((base, power + 1) for power in range(variable.width))
        case _:
            yield expression, 1


def _check_powers(x: np.ndarray, members: dict[float, Variable], intercept: bool) -> None:
    """Checks the powers of x, up to as many as its distinct values can make independent."""
    powers = sorted(members)[: len(np.unique(np.abs(x))) - 1]
    if x.ndim > 1 or len(powers) < 2:
        return
    if _ill_conditioned([(x / np.abs(x).max()) ** power for power in [0] * intercept + powers]):
        names = list(dict.fromkeys(members[power].name for power in sorted(members)))
        raise InputError(
            f"The powers in {listed(names, 12)} are too nearly dependent to compute with, as the "
            "values lie far from 0 or one lies far from the rest. Lower the degree, or write the "
            f"orthogonal polynomial poly(…, {max(members):g}) in their place."
        )


def _check_product(variables: list[Variable], name: str, rows: SelectedRows) -> None:
    """Checks an interaction's polynomial within each group, whose range may be narrow."""
    for variable in (each for each in variables if each.width > 1):
        match variable.expression:
            case Call("poly", (argument, *_)):
                x, basis = _values(argument, variable, rows), variable.columns(rows, True)
            case _:
                continue
        for group in (g for other in variables for g in _groups(other, rows)):
            degree = min(variable.width, len(np.unique(x[group])) - 1)
            if degree > 1 and _ill_conditioned([np.ones(group.sum()), *basis[group, :degree].T]):
                raise InputError(
                    f"The columns of {name} are too nearly dependent to compute with, as one "
                    "group's values cover little of the whole range. Lower the degree, or "
                    "transform the column, as with asinh(…)."
                )


def _groups(variable: Variable, rows: SelectedRows) -> Iterator[np.ndarray]:
    """The rows of each level of a factor, or of each value of a dummy."""
    columns = variable.columns(rows, False)
    if variable.levels is not None:
        yield from columns.T
    elif variable.width == 1 and len(values := np.unique(columns)) == 2:
        yield from (columns[:, 0] == value for value in values)


def _check_spline(variable: Variable, x: np.ndarray, rows: SelectedRows) -> None:
    if len(np.unique(x)) <= variable.width:
        return
    columns = [column for column in variable.columns(rows, True).T if column.any()]
    steps = np.diff(variable.states[-1]["knots"])
    if steps.min() < _MIN_RESIDUAL_NORM * steps.max() or _ill_conditioned(
        [np.ones(len(x)), *columns]
    ):
        raise InputError(
            f"The columns of {variable.name} are too nearly dependent to compute with: a value "
            "lies far from the rest, or too few lie between the knots. Correct that value, "
            "transform the column, as with asinh(…), or take fewer knots."
        )


def _ill_conditioned(columns: Sequence[np.ndarray]) -> bool:
    """Whether the others explain some column, scaled to unit norm, too nearly.

    With the columns as QR, column j's residual norm is 1 / ‖row j of R⁻¹‖.
    """
    matrix = np.column_stack([column / (np.abs(column).max() or 1) for column in columns])
    triangle = np.asarray(np.linalg.qr(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1), "r"))
    if np.abs(triangle.diagonal()).min() < _MIN_RESIDUAL_NORM:
        return True
    return bool(np.linalg.norm(np.linalg.inv(triangle), axis=1).max() > 1 / _MIN_RESIDUAL_NORM)
