"""An expression's names, matched to the columns of a table."""

import re
import unicodedata
from collections.abc import Sequence

from clusterbf.design.formula.syntax import (
    TOKEN,
    Call,
    Column,
    Expression,
    columns_in,
    parse_expression,
)
from clusterbf.errors import InputError
from clusterbf.io.columns import find_column, quoted


def resolve(text: str, columns: Sequence[str]) -> tuple[Expression, str]:
    """The tree of `text` and its name, both with each column in the table's letter case."""
    parsed = Column(text) if text in columns else parse_expression(text)
    expression = _resolved(parsed, columns)
    found = dict(zip(columns_in(parsed), columns_in(expression), strict=True))
    if not found:
        raise InputError(f"{text} uses no column of the table.")
    if isinstance(expression, Column):
        return expression, expression.name
    return expression, re.sub(r"\s+", " ", TOKEN.sub(lambda token: _respelled(token, found), text))


def _resolved(expression: Expression, columns: Sequence[str]) -> Expression:
    if isinstance(expression, Column):
        return Column(find_column(expression.name, columns))
    if not isinstance(expression, Call):
        return expression
    if expression.function == "factor" and len(expression.arguments) > 1:
        raise InputError(
            "factor() and C() take a column and, by name, levels. "
            "To choose the reference level, write relevel(f, 'level')."
        )
    arguments = tuple(_resolved(argument, columns) for argument in expression.arguments)
    keywords = tuple((key, _resolved(value, columns)) for key, value in expression.keywords)
    return Call(expression.function, arguments, keywords)


def _respelled(token: re.Match[str], found: dict[str, str]) -> str:
    name = token.group().strip("`")
    calls_or_sets = re.match(r"\s*(\(|=(?!=))", token.string[token.end() :])
    if token.lastgroup not in ("name", "quoted") or calls_or_sets or name not in found:
        return token.group()
    same = unicodedata.normalize("NFC", name.strip()) == unicodedata.normalize("NFC", found[name])
    return token.group() if same else quoted(found[name])
