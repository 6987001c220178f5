"""Lists of terms: their columns, and what heredity and the exclusive sets ask of them."""

from collections.abc import Iterable

import numpy as np

from clusterbf.models import Models
from clusterbf.problem.problem import Problem

NO_TERMS = np.zeros(0, np.int64)


def term_columns(problem: Problem, terms: np.ndarray) -> np.ndarray:
    """The columns of the first term, then those of the second, and so on."""
    return Models(terms[:, None]).columns(problem.widths)


def with_mains(problem: Problem, terms: Iterable[int]) -> np.ndarray:
    """The terms and their main effects, ascending."""
    every = {each for term in terms for each in (term, *problem.space.needs[term])}
    return np.array(sorted(every), np.int64)


def excluded_by(problem: Problem, terms: Iterable[int], most: int) -> list[int]:
    """Up to `most` terms that share an exclusive set with these, taking these in order."""
    return list(dict.fromkeys(each for term in terms for each in problem.space.rivals[term]))[:most]


def allowed_start(problem: Problem, terms: Iterable[int], most_columns: int) -> np.ndarray:
    """A model that takes each term in turn, with its main effects, if the constraints allow."""
    space, model = problem.space, NO_TERMS
    most = min(most_columns, space.max_columns or most_columns)
    for term in terms:
        larger = with_mains(problem, [*model, term])
        fits = len(larger) <= space.max_size and problem.widths[larger].sum() <= most
        if fits and not space.clashes(larger[None])[0]:
            model = larger
    return model


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest values, in descending order.

    They are compared in single precision, so that rounding errors, which differ between machines,
    seldom break a tie.
    """
    return np.argsort(-values.astype(np.float32), kind="stable")[:count]
