"""Bounds on the width of a model, for sizing workspaces."""

import numpy as np

from clusterbf.problem.problem import Problem


def most_columns(problem: Problem, terms: int) -> int:
    """That so many terms of an allowed model can have."""
    widest = int(np.sort(problem.widths)[::-1][:terms].sum())
    return min(widest, problem.space.binding_columns or widest)
