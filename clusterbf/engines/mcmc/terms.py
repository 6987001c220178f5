"""Small questions about terms and their columns."""

from collections.abc import Iterable

import numpy as np

from clusterbf.problem.problem import Problem


def first_columns(problem: Problem) -> np.ndarray:
    """Each term's first column, and last the number of columns."""
    return np.append(0, problem.widths.cumsum())


def columns_of(problem: Problem, terms: np.ndarray) -> np.ndarray:
    """In the order of the terms."""
    widths = problem.widths[terms]
    return np.repeat(first_columns(problem)[terms + 1] - widths.cumsum(), widths) + np.arange(
        widths.sum()
    )


def with_mains(problem: Problem, terms: Iterable[int]) -> np.ndarray:
    held = {each for term in terms for each in (term, *problem.space.needs[term])}
    return np.array(sorted(held), np.int64)


def rivals_of(problem: Problem, terms: Iterable[int], most: int) -> list[int]:
    """Those of the first terms, up to so many."""
    return list(dict.fromkeys(each for term in terms for each in problem.space.rivals[term]))[:most]


def allowed_start(problem: Problem, terms: Iterable[int], most_columns: int) -> np.ndarray:
    """As many of the terms as a model may have, from the first on, with their main effects."""
    space, model = problem.space, np.zeros(0, np.int64)
    most = min(most_columns, space.max_columns or most_columns)
    for term in terms:
        larger = with_mains(problem, [*model, term])
        fits = len(larger) <= space.max_size and problem.widths[larger].sum() <= most
        if fits and not space.clashes(larger[None])[0]:
            model = larger
    return model


def leading(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest. Rounding, which differs between machines, breaks no tie."""
    return np.argsort(-values.astype(np.float32), kind="stable")[:count]
