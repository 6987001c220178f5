"""Sums over all the allowed models, as the coefficients of a generating polynomial.

Term j has the monomial m_j = exp(log odds_j)·s·t^excess_j, where its excess is its number of
columns beyond the first. The polynomial is

    G(s, t) = Σ_γ Π_{j in γ} m_j

over the models γ that obey heredity and the exclusive sets. The size cap and the limit on columns
truncate it. With log odds of 0 its coefficients count models. It has three kinds of factor:

    terms                                factor           module
    unconstrained, n of equal odds       (1 + m)^n        `polynomials`
    unconstrained, of unequal odds       Π (1 + m_j)      `poisson_binomial`
    under heredity or in exclusive sets  a sum            `exchangeable` or `dynamic_programme`

So the cost grows with the size cap and the number of distinct widths, and hardly with p. Under a
prior P(γ) = exp(by_size[size of γ] + Σ log odds), term j's inclusion probability is the derivative
of Σ P(γ) with respect to its log odds. One backward pass through the factors gives all p of those.
"""

import math
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from clusterbf.errors import InputError
from clusterbf.priors.counting.dynamic_programme import DynamicProgramme
from clusterbf.priors.counting.exchangeable import ExchangeableClasses
from clusterbf.priors.counting.poisson_binomial import PoissonBinomial
from clusterbf.priors.counting.polynomials import (
    INTEGERS,
    LOGS,
    GroupFactor,
    SparsePolynomial,
    TruncatedRing,
    binomial_series,
    log_sum_exp,
)
from clusterbf.priors.counting.terms import WeightedTerms

MAX_EXACT_WORK = 1.5e6
"""The products of integers that an exact count of over 2^63 models may take: about a second."""
_DIGITS_PER_UNIT_OF_WORK = 500
"""A product of longer integers counts as several."""
MAX_PROGRAMME_WORK = 1e8
"""The coefficients that one pass of the dynamic programme may update."""
_OVERHEAD_PER_TERM, _OVERHEAD_PER_SUMMAND = 1200, 4000
"""Python's time for a term of the dynamic programme, and for a summand of the exchangeable
classes, in updates of one coefficient."""


class ConstrainedFactor(Protocol):
    """The factor of the terms that are under heredity or in exclusive sets."""

    def polynomial(self, ring: TruncatedRing) -> np.ndarray:
        """Its coefficients, as a flat dense table."""

    def inclusion(self, ring: TruncatedRing, adjoint: np.ndarray) -> np.ndarray:
        """(p) its terms' inclusion probabilities, from that table's adjoint; 0 for other terms."""


class _FreeGroup(NamedTuple):
    """Unconstrained terms of one excess. Their odds are equal unless there is an `unequal`."""

    terms: np.ndarray
    excess: int
    unequal: PoissonBinomial | None


class GeneratingPolynomial:
    """G for some terms, truncated to the monomials that `allowed` (sizes, excesses) flags.

    Raises an InputError if the constraints are too entangled to sum over.
    """

    def __init__(self, terms: WeightedTerms, allowed: np.ndarray) -> None:
        self.terms, self.allowed = terms, allowed
        self.constrained = _constrained_factor(terms, allowed) if terms.constrained.any() else None
        self._groups = _free_groups(terms, len(allowed) - 1)
        self._ring = TruncatedRing(allowed, LOGS)
        self._factors = self._group_factors(self._ring)
        self._products = self._ring.forward(self._first_factor(self._ring), self._factors)
        self._work = self._ring.work

    def log_weights(self) -> np.ndarray:
        """(sizes) log Σ exp(Σ log odds), over the allowed models of each size."""
        return self._ring.at_t_equal_1(self._products[-1])

    def inclusion(self, by_size: np.ndarray) -> np.ndarray:
        """(p) Σ exp(by_size[size] + Σ log odds), over the allowed models that hold each term."""
        ring = self._ring
        adjoint = np.repeat(by_size, ring.excesses)
        of_first, of_factors = ring.backward(self._products, self._factors, adjoint)
        inclusion = np.zeros(len(self.terms.needs))
        if self.constrained:
            adjoint = ring.zeros()
            adjoint[self._products[0].positions] = of_first
            inclusion = self.constrained.inclusion(ring, adjoint)
        for group, factor, adjoint in zip(self._groups, self._factors, of_factors, strict=True):
            if group.unequal:
                inclusion[group.terms] = group.unequal.inclusion(adjoint)
            else:
                inclusion[group.terms] = factor.expected_count(adjoint) / len(group.terms)
        return np.minimum(inclusion, 1)

    def counts(self) -> list[int]:
        """The number of allowed models of each size. The log odds must be 0.

        They are exact, unless that would take long and there are over 2^63 models, which no
        engine can enumerate. Those are right to 10 digits.
        """
        if not self._counts_exactly:
            return list(map(_integer_exp, self.log_weights()))
        ring = TruncatedRing(self.allowed, INTEGERS)
        product = ring.forward(self._first_factor(ring), self._group_factors(ring))[-1]
        return list(ring.at_t_equal_1(product).tolist())

    def approximate_count(self) -> int | None:
        """The sum of inexact `counts`, without making those vast integers; None if exact."""
        return None if self._counts_exactly else _integer_exp(log_sum_exp(self.log_weights()))

    @cached_property
    def _counts_exactly(self) -> bool:
        log_count = log_sum_exp(self.log_weights())
        work = self._work * max(log_count / math.log(10) / _DIGITS_PER_UNIT_OF_WORK, 1)
        return log_count < 63 * math.log(2) or work <= MAX_EXACT_WORK

    def _first_factor(self, ring: TruncatedRing) -> SparsePolynomial:
        if self.constrained:
            return ring.sparse(self.constrained.polynomial(ring))
        return ring.monomial(0, 0, ring.semiring.one)

    def _group_factors(self, ring: TruncatedRing) -> list[GroupFactor]:
        def coefficients(group: _FreeGroup) -> np.ndarray:
            if group.unequal:
                return group.unequal.coefficients
            log_odds = self.terms.log_odds[group.terms[0]]
            return binomial_series(len(group.terms), ring.sizes - 1, log_odds, ring.semiring)

        return [GroupFactor(coefficients(group), group.excess) for group in self._groups]


def _free_groups(terms: WeightedTerms, max_size: int) -> list[_FreeGroup]:
    """For each excess: the terms with the commonest log odds, and any others.

    The widest go first, as they leave the fewest monomials to carry on.
    """
    groups, free = [], ~terms.constrained
    for excess in np.unique(terms.excess[free])[::-1].tolist():
        members = np.flatnonzero(free & (terms.excess == excess))
        values, counts = np.unique(terms.log_odds[members], return_counts=True)
        common = terms.log_odds[members] == values[counts.argmax()]
        if not common.all():
            others = members[~common]
            unequal = PoissonBinomial(terms.log_odds[others], max_size)
            groups.append(_FreeGroup(others, excess, unequal))
        groups.append(_FreeGroup(members[common], excess, None))
    return groups


def _constrained_factor(terms: WeightedTerms, allowed: np.ndarray) -> ConstrainedFactor:
    """The cheaper of the two methods, by counted work.

    Exchangeable classes suit all the products of many columns, where the dynamic programme would
    need a state for each subset of them. The programme suits sparse and irregular constraints.
    """
    classes, max_work = ExchangeableClasses.find(terms, len(allowed) - 1), MAX_PROGRAMME_WORK
    if classes:
        classes_work = classes.summands * (_OVERHEAD_PER_SUMMAND + allowed.size)
        max_work = min(max_work, classes_work - _OVERHEAD_PER_TERM * int(terms.constrained.sum()))
    if factor := DynamicProgramme.plan(terms, allowed, max_work) or classes:
        return factor
    if any(terms.rivals):
        raise InputError(
            "The models that --exclusive allows can't be counted: too many of its sets overlap, "
            "or are linked by products under --heredity. Give fewer sets, or merge some."
        )
    raise InputError(
        "The models that --heredity allows can't be counted: products link too many main effects "
        "in an irregular pattern. Take all the products of a set of columns, as in "
        "(a + b + c)^2, or take fewer, or drop the option."
    )


def _integer_exp(log: float) -> int:
    """exp(log) as an integer, with a float's precision but no limit on its size."""
    shift = max(int(max(log, 0) / math.log(2)) - 52, 0)
    return round(math.exp(log - shift * math.log(2))) << shift
