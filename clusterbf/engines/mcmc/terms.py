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
    space, model = problem.space, set[int]()
    most = min(most_columns, space.max_columns or most_columns)
    for term in map(int, terms):
        larger = model | {term, *space.needs[term]}
        fits = len(larger) <= space.max_size and problem.widths[list(larger)].sum() <= most
        if fits and all(larger.isdisjoint(space.rivals[each]) for each in larger - model):
            model = larger
    return np.array(sorted(model), np.int64)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest values, in descending order.

    They are compared in single precision, so that rounding errors, which differ between machines,
    seldom break a tie.
    """
    keys, among = -values.astype(np.float32), np.arange(len(values))
    if 0 < count < len(values):
        among = np.flatnonzero(~(keys > np.partition(keys, count - 1)[count - 1]))
    return among[np.argsort(keys[among], kind="stable")[:count]]
