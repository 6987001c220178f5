"""The generating polynomial of terms under heredity, where main effects are exchangeable.

Two main effects are exchangeable if swapping them maps the products, the exclusive sets and the
weights onto themselves, as in `(a + b + c)^2` or `treat * .`. They form classes, of n_i members.
How many products a model may hold then depends only on its *counts* h_i of main effects from each
class, so that

    G(s, t) = Σ_h  Π_i C(n_i, h_i)·m_i^h_i  ·  Π_o (1 + m_o)^a_o(h)

where m is a term's monomial exp(log odds)·s·t^excess. An *orbit* o is the N_o products of one kind
that take r_i main effects from class i, and heredity admits a_o(h) of them:

    strong    N_o · Π_i C(h_i, r_i)/C(n_i, r_i)
    weak      N_o · (1 − Π_i C(n_i − h_i, r_i)/C(n_i, r_i))

A member of an exclusive set counts as a main effect. Its class lies within the set, so h_i ≤ 1.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from clusterbf.priors.counting.polynomials import (
    LOGS,
    GroupFactor,
    SparsePolynomial,
    TruncatedRing,
    binomial_series,
)
from clusterbf.priors.counting.terms import TermKind, WeightedTerms

MAX_SUMMANDS = 20_000
"""The most vectors of counts h that are summed over."""


class _Orbit(NamedTuple):
    """The classes of its products' main effects, ascending and with repeats, and their kind."""

    classes: tuple[int, ...]
    kind: TermKind


class _Summand(NamedTuple):
    """The counts h, a(h) by orbit, the main effects' monomial, and the products' factors."""

    counts: tuple[int, ...]
    admitted: list[int]
    monomial: SparsePolynomial
    factors: list[GroupFactor]


class ExchangeableClasses:
    """The constrained terms' polynomial, as a sum over the counts from each of the `classes`."""

    def __init__(self, terms: WeightedTerms, classes: list[list[int]], max_size: int) -> None:
        self.terms, self.classes = terms, classes
        self.summands = _count_summands(terms, classes, max_size)
        class_of = {main: i for i, mains in enumerate(classes) for main in mains}
        self._rival_classes = [{class_of[j] for j in terms.rivals[mains[0]]} for mains in classes]
        orbits = defaultdict(list)
        for term, mains in enumerate(terms.needs):
            if mains:
                key = tuple(sorted(class_of[main] for main in mains)), terms.kinds[term]
                orbits[key].append(term)
        self._orbits = {_Orbit(*key): products for key, products in orbits.items()}
        # Orbits of one kind share a factor. The widest go first, as they leave fewest monomials.
        self._kinds = sorted({orbit.kind for orbit in self._orbits}, reverse=True)

    @classmethod
    def find(cls, terms: WeightedTerms, max_size: int) -> Self | None:
        """None without heredity, if a product has rivals, or if there are too many summands."""
        exclusive = [term for term, rivals in enumerate(terms.rivals) if rivals]
        if not terms.children or any(terms.needs[term] for term in exclusive):
            return None
        classes: list[list[int]] = []
        for main in sorted({*terms.children, *exclusive}):
            if own := next((each for each in classes if _exchangeable(terms, each[0], main)), None):
                own.append(main)
            else:
                classes.append([main])
            if _count_summands(terms, classes, max_size) > MAX_SUMMANDS:
                return None
        return cls(terms, classes, max_size)

    def polynomial(self, ring: TruncatedRing) -> np.ndarray:
        """G, as a flat dense table."""
        total = ring.zeros()
        for summand in self._summands(ring):
            positions, coefficients = ring.forward(summand.monomial, summand.factors)[-1]
            total[positions] = ring.semiring.add(total[positions], coefficients)
        return total

    def inclusion(self, ring: TruncatedRing, adjoint: np.ndarray) -> np.ndarray:
        """(p) the constrained terms' inclusion probabilities, from G's adjoint; 0 for the others.

        The members of a class or an orbit share its expected count equally.
        """
        by_class, by_orbit = np.zeros(len(self.classes)), np.zeros(len(self._orbits))
        factor_of = [self._kinds.index(orbit.kind) for orbit in self._orbits]
        for counts, admitted, monomial, factors in self._summands(ring):
            products = ring.forward(monomial, factors)
            of_monomial, of_factors = ring.backward(products, factors, adjoint)
            by_class += np.exp(monomial.coefficients + of_monomial).sum() * np.array(counts)
            expected = list(map(GroupFactor.expected_count, factors, of_factors))
            by_product = expected / np.maximum(np.bincount(factor_of, admitted), 1)
            by_orbit += admitted * by_product[factor_of]
        inclusion = np.zeros(len(self.terms.needs))
        groups = [*self.classes, *self._orbits.values()]
        for members, expected_count in zip(groups, [*by_class, *by_orbit], strict=True):
            inclusion[members] = expected_count / len(members)
        return inclusion

    def _summands(self, ring: TruncatedRing) -> Iterator[_Summand]:
        """One for each vector of counts that the exclusive sets and the truncation allow."""
        semiring, max_size = ring.semiring, ring.sizes - 1
        kinds = [self.terms.kinds[mains[0]] for mains in self.classes]
        series = [
            binomial_series(len(mains), 1 if rivals else max_size, kind.log_odds, semiring).tolist()
            for mains, rivals, kind in zip(self.classes, self._rival_classes, kinds, strict=True)
        ]
        for counts in product(*(range(len(each)) for each in series)):
            present = {i for i, count in enumerate(counts) if count}
            if any(self._rival_classes[i] & present - {i} for i in present):
                continue
            weights = [each[count] for each, count in zip(series, counts, strict=True)]
            weight = sum(weights) if semiring is LOGS else math.prod(weights)
            excess = sum(count * kind.excess for count, kind in zip(counts, kinds, strict=True))
            monomial = ring.monomial(sum(counts), excess, weight)
            if not len(monomial.positions):
                continue
            admitted = [self._admitted(orbit, counts) for orbit in self._orbits]
            by_kind = Counter[TermKind]()
            for orbit, count in zip(self._orbits, admitted, strict=True):
                by_kind[orbit.kind] += count
            room = max_size - sum(counts)
            factors = [
                GroupFactor(binomial_series(by_kind[k], room, k.log_odds, semiring), k.excess)
                for k in self._kinds
            ]
            yield _Summand(counts, admitted, monomial, factors)

    def _admitted(self, orbit: _Orbit, counts: Sequence[int]) -> int:
        """a(h): how many of the orbit's products heredity admits."""
        strong, products = self.terms.strong, len(self._orbits[orbit])
        numerator, denominator = products, 1
        for i in set(orbit.classes):
            members, taken = len(self.classes[i]), orbit.classes.count(i)
            numerator *= math.comb(counts[i] if strong else members - counts[i], taken)
            denominator *= math.comb(members, taken)
        return numerator // denominator if strong else products - numerator // denominator


def _count_summands(terms: WeightedTerms, classes: list[list[int]], max_size: int) -> int:
    """An upper bound on the number of vectors of counts."""
    largest = (1 if terms.rivals[mains[0]] else min(len(mains), max_size) for mains in classes)
    return math.prod(count + 1 for count in largest)


def _exchangeable(terms: WeightedTerms, one: int, other: int) -> bool:
    """Whether swapping two main effects changes no weight, exclusive set or product."""

    def products(main: int, without: int) -> Counter[Any]:
        """Those of `main` that don't need both, each as its other main effects and its kind."""
        own = (j for j in terms.children.get(main, ()) if without not in terms.needs[j])
        return Counter((frozenset(terms.needs[j]) - {main}, terms.kinds[j]) for j in own)

    rivals, children = terms.rivals, terms.children
    return (
        terms.kinds[one] == terms.kinds[other]
        and len(children.get(one, ())) == len(children.get(other, ()))
        and (not (rivals[one] or rivals[other]) or {one, *rivals[one]} == {other, *rivals[other]})
        and products(one, other) == products(other, one)
    )
