"""The columns of θ in the data's rows, from a Regression under the null model's information."""

from dataclasses import replace
from itertools import chain

import numpy as np

from clusterbf.design.design import Design
from clusterbf.families.glm.problem.irls import span_of
from clusterbf.io.wide import column_blocks
from clusterbf.problem.rank import sparse_null_vectors
from clusterbf.problem.reduction import Reduction


def theta_columns(design: Design, used: np.ndarray, reduced: Reduction) -> np.ndarray:
    """(k0 + c, rows) at the `used` rows, with the fixed columns projected out of the candidates.

    Dependencies that only rounding broke are made exact, if the reduction restored them.
    """
    regression = reduced.regression
    fixed, k0, kept = design.fixed[used], regression.k0, regression.kept
    columns = np.empty((k0 + len(kept), len(used)))
    columns[:k0], own = (fixed @ regression.fixed_root).T, columns[k0:]
    for at in column_blocks(len(kept), len(design.y)):
        left = design.candidates[:, kept[at]][used] - fixed @ regression.fixed_fit[:, at]
        own[at] = (left / regression.lengths[at]).T
    if reduced.restored and not regression.large:
        null = span_of(sparse_null_vectors(regression.factor[:-1, :-1], regression.thresholds).T)
        own -= null @ (null.T @ own)
    return columns


def with_null_model(reduced: Reduction, theta: np.ndarray) -> Reduction:
    """Gives the response the length 1, and the null model's `theta` as its fixed fit."""
    regression = reduced.regression
    fixed_fit = np.column_stack([regression.fixed_fit[:, :-1], regression.fixed_root @ theta])
    lengths = np.append(regression.lengths[:-1], 1)
    return reduced._replace(regression=replace(regression, fixed_fit=fixed_fit, lengths=lengths))


def column_sds(
    design: Design, used: np.ndarray, kept: np.ndarray, frequencies: np.ndarray
) -> np.ndarray:
    """The sample standard deviations of the fixed columns and the `kept` candidate ones."""
    tiles = (design.candidates[:, kept[at]] for at in column_blocks(len(kept), len(design.y)))
    sds, n = [], frequencies.sum()
    for tile in (each[used] for each in chain([design.fixed], tiles)):
        sds.append(np.sqrt(frequencies @ (tile - frequencies @ tile / n) ** 2 / max(n - 1, 1)))
    return np.concatenate(sds)
