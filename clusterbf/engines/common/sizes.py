"""Bounds on the width of a model, for sizing tables and workspaces."""

import numpy as np

from clusterbf.problem.problem import Problem


def widest_terms(problem: Problem, terms: int) -> int:
    """The columns of the widest so many terms."""
    return int(np.sort(problem.widths)[::-1][:terms].sum())


def most_columns(problem: Problem, terms: int) -> int:
    """The most columns that so many terms of an allowed model can have."""
    widest = widest_terms(problem, terms)
    return min(widest, problem.space.binding_columns or widest)
