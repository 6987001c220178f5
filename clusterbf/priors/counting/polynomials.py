"""Sparse, truncated polynomials in s and t: their products, and the adjoints of those products.

The coefficient of s^size·t^excess is the total weight of the models with that many terms, and with
that many columns beyond one for each term. Monomials that break the size cap or the limit on
columns are dropped from every product. Coefficients are exact integers or logarithms of positive
numbers, according to a `Semiring`.

Inclusion probabilities come from reverse-mode differentiation (the forward-backward algorithm). If
Z is a linear function of a product's coefficients, the *adjoint* of a coefficient a is ∂Z/∂a, and
a·∂Z/∂a is the part of Z that comes through a. Adjoints are always held as logarithms.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np


class Semiring(NamedTuple):
    """How coefficients are added and multiplied."""

    add: np.ufunc
    multiply: np.ufunc
    zero: float
    one: float
    dtype: type


INTEGERS = Semiring(np.add, np.multiply, 0, 1, object)
"""Python's integers, which count models exactly and ignore log odds."""
LOGS = Semiring(np.logaddexp, np.add, -np.inf, 0, float)


class SparsePolynomial(NamedTuple):
    """The nonzero `coefficients`, at ascending flat `positions` in the (size, excess) table."""

    positions: np.ndarray
    coefficients: np.ndarray


class GroupFactor(NamedTuple):
    """Σ_h coefficients[h]·(s·t^excess)^h: the ways to include h of some equally wide terms."""

    coefficients: np.ndarray
    excess: int

    def expected_count(self, adjoint: np.ndarray) -> float:
        """Σ_h h·coefficients[h]·adjoint[h]: the mean number of the group's terms, if Z = 1."""
        return float(np.exp(self.coefficients + adjoint) @ np.arange(len(adjoint)))


def binomial_series(terms: int, degree: int, log_odds: float, semiring: Semiring) -> np.ndarray:
    """The coefficients of (1 + exp(log_odds)·z)^terms, up to z^degree."""
    below = np.arange(min(terms, degree))
    if semiring is LOGS:
        return np.append(0, np.cumsum(np.log((terms - below) / (below + 1)) + log_odds))
    series = accumulate(below.tolist(), lambda last, h: last * (terms - h) // (h + 1), initial=1)
    return np.array(list(series), object)


class TruncatedRing:
    """Arithmetic on polynomials that keeps only the `allowed` monomials.

    allowed  (sizes, excesses) flags. Each row is a run from excess 0, no longer than the row before
    work     the number of products of coefficients so far
    """

    def __init__(self, allowed: np.ndarray, semiring: Semiring) -> None:
        self.allowed, self.semiring, self.work = allowed, semiring, 0
        self.sizes, self.excesses = allowed.shape
        self._scratch = self.zeros()
        self._row_lengths = allowed.sum(axis=1)

    def zeros(self) -> np.ndarray:
        """The zero polynomial, as a flat dense table."""
        return np.full(self.allowed.size, self.semiring.zero, self.semiring.dtype)

    def monomial(self, size: int, excess: int, coefficient: Any) -> SparsePolynomial:
        """coefficient·s^size·t^excess, or the zero polynomial if that is not allowed."""
        count = int(size < self.sizes and excess < self._row_lengths[size])
        positions = np.full(count, size * self.excesses + excess)
        return SparsePolynomial(positions, np.array([coefficient] * count, self.semiring.dtype))

    def sparse(self, dense: np.ndarray) -> SparsePolynomial:
        """The allowed nonzero entries of a flat dense table."""
        positions = np.flatnonzero((dense != self.semiring.zero) & self.allowed.ravel())
        return SparsePolynomial(positions, dense[positions])

    def at_t_equal_1(self, polynomial: SparsePolynomial) -> np.ndarray:
        """(sizes) the coefficients of each size, summed over the excesses."""
        by_size: np.ndarray = np.full(self.sizes, self.semiring.zero, self.semiring.dtype)
        sizes = polynomial.positions // self.excesses
        self.semiring.add.at(by_size, sizes, polynomial.coefficients)
        return by_size

    def forward(
        self, first: SparsePolynomial, factors: Sequence[GroupFactor]
    ) -> list[SparsePolynomial]:
        """The partial products: `first`, then times one factor, two factors and so on."""
        return list(accumulate(factors, self._product, initial=first))

    def backward(
        self,
        products: Sequence[SparsePolynomial],
        factors: Sequence[GroupFactor],
        adjoint: np.ndarray,
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The adjoints of the coefficients of the first polynomial, and of each factor.

        `products` is what `forward` gave in the log semiring, and `adjoint` is that of the last of
        them, as a flat dense table.
        """
        of_factors, current = [], adjoint[products[-1].positions]
        steps = list(zip(products, products[1:], factors, strict=False))
        for before, after, factor in reversed(steps):
            self._scratch[after.positions] = current
            current = np.full(len(before.positions), -np.inf)
            of_factor = np.full(len(factor.coefficients), -np.inf)
            for entries, powers, targets in self._pairings(before, factor):
                to_before = factor.coefficients[powers] + self._scratch[targets]
                to_factor = before.coefficients[entries] + self._scratch[targets]
                if isinstance(powers, int):
                    current[entries] = np.logaddexp(current[entries], to_before)
                    of_factor[powers] = log_sum_exp(to_factor)
                else:
                    current[entries] = log_sum_exp(to_before)
                    of_factor[powers] = np.logaddexp(of_factor[powers], to_factor)
            self._scratch[after.positions] = -np.inf
            of_factors.append(of_factor)
        return current, of_factors[::-1]

    def _product(self, polynomial: SparsePolynomial, factor: GroupFactor) -> SparsePolynomial:
        add, multiply, zero, *_ = self.semiring
        scratch, end = self._scratch, 0
        for entries, powers, targets in self._pairings(polynomial, factor):
            products = multiply(
                polynomial.coefficients[_keeping_axis(entries)],
                factor.coefficients[_keeping_axis(powers)],
            )
            if len(polynomial.positions) == 1 and not isinstance(powers, int):
                return SparsePolynomial(targets, products)
            scratch[targets], end = add(scratch[targets], products), max(end, targets[-1] + 1)
        positions = np.flatnonzero(scratch[:end] != zero)
        product = SparsePolynomial(positions, scratch[positions])
        scratch[positions] = zero
        return product

    def _pairings(
        self, polynomial: SparsePolynomial, factor: GroupFactor
    ) -> Iterator[tuple[Any, Any, np.ndarray]]:
        """The polynomial's entries, the factor's powers, and the positions of their products.

        Only allowed products are given. The loop is over the entries or over the powers, whichever
        are fewer, so one of the two is an int and the other indexes a vector.
        """
        size, excess = np.divmod(polynomial.positions, self.excesses)
        # Power h is allowed while excess + h·e < row_lengths[size + h]. As `overrun` is ascending,
        # that holds for a run of h from 0, whose length is found by bisection.
        overrun = np.arange(self.sizes) * factor.excess - self._row_lengths
        runs = overrun.searchsorted(size * factor.excess - excess) - size
        runs, stride = np.minimum(runs, len(factor.coefficients)), self.excesses + factor.excess
        self.work += int(runs.sum())
        if len(runs) <= runs.max(initial=0):
            for entry, run in enumerate(runs.tolist()):
                yield entry, slice(run), polynomial.positions[entry] + stride * np.arange(run)
        else:
            entries = np.arange(len(runs))
            for power in range(runs.max(initial=0)):
                entries = entries[runs[entries] > power]
                yield entries, power, polynomial.positions[entries] + stride * power


def _keeping_axis(index: Any) -> Any:
    """An int as a slice of one, so that NumPy doesn't convert a Python integer to 64 bits."""
    return slice(index, index + 1) if isinstance(index, int) else index


def log_sum_exp(logs: np.ndarray) -> float:
    """log Σ exp(logs). SciPy's has a far higher cost for each call, and these calls are many."""
    peak = logs.max(initial=-np.inf)
    return peak + math.log(np.exp(logs - peak).sum()) if peak > -np.inf else peak
