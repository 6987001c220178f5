"""From the text of a formula to its terms. formulaic does the algebra, on placeholders."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from clusterbf.data.columns import find_column, quoted
from clusterbf.data.syntax import Call, Column, Expression, columns_in, parse_expression, tokenize
from clusterbf.errors import InputError

Product = tuple[Expression, ...]
"""A term: the variables that it multiplies. Their order matters to its name alone."""

MOST_TERMS = 5000


@dataclass
class Model:
    """A formula's terms. `names` spells each variable, and `swept` came in by `.` alone."""

    response: Expression
    names: dict[Expression, str]
    intercept: bool = True
    always: list[Product] = field(default_factory=list)
    candidates: list[Product] = field(default_factory=list)
    swept: set[Expression] = field(default_factory=set)

    def name(self, term: Product) -> str:
        return ":".join(self.names[variable] for variable in term)

    @property
    def variables(self) -> list[Expression]:
        return list(dict.fromkeys(v for term in self.always + self.candidates for v in term))


def parse_model(
    formula: str, always: Sequence[str], columns: Sequence[str], unswept: Iterable[str]
) -> Model:
    """Read `formula` for a table with `columns`. `.` passes over those in `unswept`."""
    try:
        return _parse_model(formula, always, columns, unswept)
    except InputError as error:
        bare = re.sub(r"`[^`]*`", "", " ".join([formula, *always]))
        for name in sorted(columns, key=len, reverse=True):
            if quoted(name) != name and re.search(rf"(?<![\w.^]){re.escape(name)}(?![\w.])", bare):
                raise InputError(f"{error} A name like `{name}` needs its backticks.") from None
        raise


def _parse_model(
    formula: str, always: Sequence[str], columns: Sequence[str], unswept: Iterable[str]
) -> Model:
    tildes = [token for token in tokenize(formula) if token.group() == "~"]
    left = formula[: tildes[0].start()].strip() if tildes else ""
    if len(tildes) != 1 or not left:
        raise InputError(
            f"The formula {formula!r} needs a response, one ~ and the terms, as in 'y ~ a + b'."
        )
    reader = _Reader(columns)
    response = reader.variable(left)
    if isinstance(response, Call) and response.function in ("+", "-", "c"):
        raise InputError(f"A formula has one response. If {left} is meant as one, write I({left}).")
    passed_over = {*columns_in(response), *unswept}
    reader.dot = [Column(name) for name in columns if name not in passed_over]
    terms, intercept = reader.terms(formula[tildes[0].end() :])
    fixed: dict[frozenset[Expression], Product] = {}
    for text in always:
        if text not in columns and any(token.group() == "~" for token in tokenize(text)):
            raise InputError(f"Give the always terms with no response or ~, as in 'a + b': {text}")
        more, kept = ([(reader.variable(text),)], True) if text in columns else reader.terms(text)
        if not kept:
            raise InputError("The always terms can't remove the intercept: put - 1 in the formula.")
        fixed |= {frozenset(term): term for term in more if frozenset(term) not in fixed}
    candidates = [term for term in terms if frozenset(term) not in fixed]
    swept = set(reader.dot) - reader.named - {Column(text) for text in always}
    names = {column: column.name for column in reader.dot} | reader.names
    model = Model(response, names, intercept, list(fixed.values()), candidates, set(swept))
    if response in model.variables:
        raise InputError(f"The response {left} is also among the terms. Take it out of them.")
    if not candidates:
        raise InputError(f"The formula {formula!r} leaves no candidate terms to choose among.")
    return model


class _Reader:
    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns
        self.dot: list[Column] = []
        self.names: dict[Expression, str] = {}
        self.numbers: dict[Expression, int] = {}
        self.named: set[Expression] = set()

    def variable(self, text: str) -> Expression:
        parsed = Column(text) if text in self.columns else parse_expression(text)
        if not any(True for _ in columns_in(parsed)):
            raise InputError(f"{text} in the formula uses no column of the table.")
        expression = self._resolved(parsed)
        spelled = expression.name if isinstance(expression, Column) else re.sub(r"\s+", " ", text)
        self.names.setdefault(expression, spelled)
        return expression

    def _resolved(self, expression: Expression) -> Expression:
        """`expression`, with each column spelled as in the table."""
        if isinstance(expression, Column):
            return Column(find_column(expression.name, self.columns))
        if not isinstance(expression, Call):
            return expression
        if expression.function == "factor" and len(expression.arguments) > 1:
            raise InputError(
                "factor() and C() take a column and, by name, levels. "
                "Factors always take sum-to-zero contrasts."
            )
        keywords = tuple((key, self._resolved(value)) for key, value in expression.keywords)
        return Call(expression.function, tuple(map(self._resolved, expression.arguments)), keywords)

    def terms(self, text: str) -> tuple[list[Product], bool]:
        """The terms of a right-hand side, and whether it keeps the intercept."""
        pieces = _pieces(text)
        _check_operators(pieces)
        source = " ".join(self._placeholder(piece) for piece in pieces)
        added = [piece for before, piece in pairwise(["+", *pieces]) if before != "-"]
        self.named |= {Column(piece.strip("`")) for piece in added}
        parser = DefaultFormulaParser(operator_resolver=_BoundedOperators())
        try:
            terms = [term.factors for term in parser.get_terms(source).root]
        except (FormulaicError, TypeError, StopIteration):
            raise InputError(
                f"Can't read {text.strip()!r} in the formula. Check its brackets and operators."
            ) from None
        except RecursionError:
            raise _too_many() from None
        variables = {f"v{number}": variable for variable, number in self.numbers.items()}
        products = [tuple(variables[f.expr] for f in term if f.expr != "1") for term in terms]
        return [product for product in products if product], () in products

    def _placeholder(self, piece: str) -> str:
        if piece in _SYMBOLS or _is_number(piece):
            return piece
        variables = self.dot if piece == "." else [self.variable(piece)]
        if not variables:
            raise InputError("The table has no columns left for '.' to stand for.")
        if len(variables) > MOST_TERMS:
            raise _too_many()
        return _sum([f"v{self.numbers.setdefault(v, len(self.numbers))}" for v in variables])


_SYMBOLS = {"+", "-", "*", "/", ":", "^", "**", "(", ")", "%in%"}


def _is_number(piece: str) -> bool:
    return [token.lastgroup for token in tokenize(piece)] == ["number"]


def _sum(names: list[str]) -> str:
    """A balanced sum, which keeps the parser's recursion shallow."""
    half = len(names) // 2
    return f"({_sum(names[:half])} + {_sum(names[half:])})" if half else names[0]


def _pieces(text: str) -> list[str]:
    """The tokens of `text`, with each whole call as one."""
    tokens, pieces = tokenize(text), []
    depth = start = 0
    for i, token in enumerate(tokens):
        word = token.group()
        called = word == "(" and i > 0 and tokens[i - 1].lastgroup in ("name", "quoted")
        if not depth and not called:
            start = token.start()
        if word == "{" or called or (word == "(" and depth):
            depth += 1
        elif depth and word in (")", "}"):
            depth -= 1
        calls = i + 1 < len(tokens) and tokens[i + 1].group() == "("
        if not depth and not (calls and token.lastgroup in ("name", "quoted")):
            pieces.append(text[start : token.end()])
    return [*pieces, text[start:]] if depth else pieces


def _check_operators(pieces: list[str]) -> None:
    """Refuse what the algebra of terms would read as something that the user can't have meant."""
    depth = 0
    for before, piece, after in zip(["+", *pieces], pieces, [*pieces[1:], "+"], strict=False):
        depth += (piece == "(") - (piece == ")")
        if piece in ("^", "**") and before not in (")", "."):
            raise InputError(
                f"In a formula, {before}{piece}{after} is just {before}. "
                f"For the power, write I({before}^{after})."
            )
        if piece in ("*", ":") and before == after and before not in (*_SYMBOLS, "."):
            raise InputError(f"{before}{piece}{after} is just {before}. Write I({before}^2).")
        if before in ("^", "**"):
            if not (piece.isascii() and piece.isdigit() and piece[0] != "0"):
                raise InputError("A sum of terms takes a whole power, as in (a + b + c)^2.")
        elif _is_number(piece) and (piece not in ("0", "1") or depth or {before, after} - {*"+-"}):
            raise InputError(
                f"The number {piece} can't stand there in a formula. Arithmetic goes inside "
                "I(…), and a - 1 or + 0 that removes the intercept goes outside all brackets."
            )
    for first, second in pairwise(pieces):
        if first in _SYMBOLS - {"+", "(", ")"} and second in ("+", "-"):
            raise InputError(f"Can't read '{first} {second}' in the formula: a term is missing.")
    for piece in pieces:
        if piece not in _SYMBOLS and [t.lastgroup for t in tokenize(piece)] == ["symbol"]:
            raise InputError(
                f"{piece!r} isn't an operator of formulas. Join terms with +, -, *, : or /."
            )


def _too_many() -> InputError:
    return InputError(
        "The formula comes to hundreds of terms or more, and at most 62 can be candidates. "
        "Name fewer columns or interactions."
    )


def _power(terms: Any, exponent: Any) -> Any:
    """Interactions up to an order, lowest first as in R."""
    if len(terms) < 2:
        raise InputError(
            "In a formula, a power of a single term is just that term. For arithmetic, write I(…), "
            "as in I(x^2)."
        )
    result = terms
    for _ in range(min(int(str(next(iter(exponent)))[:4]), len(terms)) - 1):
        if len(result) * len(terms) > 4 * MOST_TERMS:
            raise _too_many()
        result = OrderedSet([*result, *(a * b for a in result for b in terms)])
    return result


def _bounded(expand: Callable[..., Any]) -> Callable[..., Any]:
    def to_terms(left: Any, right: Any) -> Any:
        if len(left) * len(right) > MOST_TERMS:
            raise _too_many()
        return expand(left, right)

    return to_terms


class _BoundedOperators(DefaultOperatorResolver):
    """formulaic's operators, with products that stop before they fill the memory."""

    @property
    def operators(self) -> list[Operator]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in ("^", "**"):
                operator._to_terms = _power
            elif operator.symbol in ("*", ":") and operator._to_terms:
                operator._to_terms = _bounded(operator._to_terms)
        return operators
