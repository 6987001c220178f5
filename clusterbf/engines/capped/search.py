"""A forward search for good models. What it finds steers the speed of a run, never its answer."""

from typing import NamedTuple

import numpy as np

from clusterbf.engines.capped.heads import admits, needs_of
from clusterbf.engines.common.incumbents import Fitted
from clusterbf.models import Models
from clusterbf.problem.exact_fit import exact_fit
from clusterbf.problem.gram_schmidt import Span
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q

_NEARLY_SPANNED = 1e-12


class Leaders(NamedTuple):
    """The first s `terms` are an allowed model, whose k and Q are rank[s] and q[s]."""

    terms: np.ndarray
    rank: np.ndarray
    q: np.ndarray

    @property
    def fitted(self) -> Fitted:
        models = Models.of([self.terms[:size].tolist() for size in range(len(self.q))])
        return Fitted(models, self.rank, self.q)


def find_leaders(problem: Problem) -> Leaders:
    """Refuses an exact fit if it meets one."""
    span, space, widths = Span(problem), problem.space, problem.widths
    vectors, every, exact = span.vectors[:-1], np.arange(problem.p), exact_q(problem.regression)
    squares, needs = np.ones(len(vectors)), needs_of(space, every)
    terms, fits = np.zeros(0, np.int64), [(0, 1.0)]
    while len(terms) < space.max_size:
        allowed = admits(space, needs, np.broadcast_to(terms, (problem.p, len(terms))), every)
        allowed &= widths <= (space.binding_columns or len(vectors)) - widths[terms].sum()
        if space.exclusive:
            allowed &= ~space.barred(terms[None])[0]
        allowed[terms] = False
        if not allowed.any():
            break
        gains = (vectors @ span.residual) ** 2 / np.maximum(squares, _NEARLY_SPANNED)
        penalty = span.q * np.log(problem.regression.n) / problem.residual_df
        merit = np.bincount(problem.owners, gains - penalty)
        terms, rank = np.append(terms, np.where(allowed, merit, -np.inf).argmax()), span.rank
        span.add(terms[-1])
        if span.q < exact and span.rank < problem.residual_df:
            raise exact_fit(problem, terms.tolist())
        for direction in span.basis[rank:]:
            squares -= (vectors @ direction) ** 2
        fits.append((span.rank, span.q))
    return Leaders(terms, *map(np.array, zip(*fits, strict=True)))
