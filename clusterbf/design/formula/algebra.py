"""The operators of Wilkinson-Rogers formulas on sets of terms, by formulaic.

Three things differ from its defaults. `%in%` and `^` have R's meaning, order and precedence. `.` is
expanded only when an operator takes it. And a product that would have over `MAX_TERMS` terms is
refused before it is expanded.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from math import comb
from operator import mul
from typing import Any

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, OrderedSet, Term

from clusterbf.design.limits import MAX_TERMS
from clusterbf.errors import InputError

DOT = "dot"
"""The placeholder of `.`, which is expanded only when an operator takes it."""


class TermAlgebra(DefaultOperatorResolver):
    """`dot` gives the placeholders that `.` stands for.

    `absent` gathers each `a - b` in which b was not there to remove, as the two placeholders.
    """

    def __init__(self, dot: Callable[[], Iterable[str]]) -> None:
        super().__init__()
        self.dot = dot
        self.absent: list[tuple[str, str]] = []

    @property
    def operators(self) -> list[Operator]:
        return [self._own(operator) for operator in super().operators]

    def _own(self, operator: Operator) -> Operator:
        meanings: dict[str, Callable[..., Any]] = {"^": _power, "**": _power, "in": _nested}
        meanings |= dict.fromkeys("*:", _bounded(operator.to_terms)) | {"-": self._remove}
        meanings |= {"+": operator.to_terms, "/": operator.to_terms}
        if operator.symbol not in meanings:
            return operator
        meaning = meanings[operator.symbol] if operator.arity == 2 else operator.to_terms
        return Operator(
            operator.symbol,
            arity=operator.arity,
            fixity=operator.fixity,
            precedence=operator.precedence + (operator.symbol == "in"),  # Between * and :
            associativity=operator.associativity,
            to_terms=lambda *sides: meaning(*map(self.expanded, sides)),
        )

    def expanded(self, terms: Any) -> Any:
        if len(terms) != 1 or str(next(iter(terms))) != DOT:
            return terms
        return OrderedSet(Term([Factor(name, eval_method="lookup")]) for name in self.dot())

    def _remove(self, left: Any, right: Any) -> Any:
        before = [str(term.factors[-1]) for term in left if str(term) != "1"]
        if before and not any(term in left for term in right):
            alone = [str(term) for term in right if len(term.factors) == 1 and str(term) != "1"]
            self.absent += [(before[-1], name) for name in alone]
        return left - right


def too_many() -> InputError:
    return InputError(
        f"The formula comes to too many terms: at most {MAX_TERMS:,} can be candidates. "
        "Name fewer columns or interactions."
    )


def _power(terms: Any, exponent: Any) -> Any:
    """Interactions up to an order, lowest first as in R."""
    if len(terms) < 2:
        raise InputError(
            "In a formula, a power of a single term is just that term. For arithmetic, write I(…), "
            "as in I(x^2)."
        )
    result, order = terms, min(int(str(next(iter(exponent)))[:4]), len(terms))
    alone = sum(len(term.factors) == 1 for term in terms)
    if any(comb(alone, size) > MAX_TERMS for size in range(2, order + 1)):
        raise too_many()
    for _ in range(order - 1):
        if len(result) * len(terms) > 10 * MAX_TERMS:
            raise too_many()
        result = OrderedSet([*result, *(a * b for a in result for b in terms)])
    return result


def _bounded(expand: Callable[..., Any]) -> Callable[..., Any]:
    """The operator `expand`, with a check on the size of its result."""

    def to_terms(left: Any, right: Any) -> Any:
        if len(left) * len(right) > MAX_TERMS:
            raise too_many()
        return expand(left, right)

    return to_terms


def _nested(left: Any, right: Any) -> Any:
    """`a %in% b`: each term on the left, times every variable on the right."""
    return OrderedSet(reduce(mul, right, term) for term in left)
