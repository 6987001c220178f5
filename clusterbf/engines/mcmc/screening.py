"""Rough measures of many terms at once. They steer the chains, and enter no estimate."""

import numpy as np

from clusterbf.engines.mcmc.terms import columns_of, leading
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE = 2**21
_MOST_WORK = 3e11
_SHORTEST_SKETCH = 32
_RIDGE = 1e-8


def _blocks(count: int, height: int) -> list[slice]:
    step = max(_NUMBERS_AT_ONCE // max(height, 1), 16)
    return [slice(at, min(at + step, count)) for at in range(0, count, step)]


def _residuals(problem: Problem, model: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a model leaves of each column's square, and its z score times the root of that."""
    factor = problem.regression.factor
    basis = np.linalg.qr(factor[:, columns_of(problem, model)])[0]
    rest = factor[:, -1] - basis @ (basis.T @ factor[:, -1])
    rest *= np.sqrt(problem.residual_df / (rest @ rest + 1e-300))
    both, (left, along) = np.vstack([basis.T, rest]), np.empty((2, len(problem.columns)))
    for some in _blocks(len(left), len(both)):
        products = both @ factor[:, some]
        left[some], along[some] = 1 - (products[:-1] ** 2).sum(axis=0), products[-1]
    return np.maximum(left, 1e-14), along


def _by_term(problem: Problem, squares: np.ndarray) -> np.ndarray:
    """From the columns' squared z scores to about twice a term's log odds."""
    tilt = np.max([other.tilt for other in problem.model_priors], axis=0)
    return np.asarray(np.bincount(problem.owners, squares - 2) + 2 * tilt)


def gains(problem: Problem, model: np.ndarray) -> np.ndarray:
    """What each term would add to the model."""
    left, along = _residuals(problem, model)
    return _by_term(problem, along**2 / left)


def joint_merit(problem: Problem) -> np.ndarray:
    """Each term beside all the others: by its t, or its coefficient in the fit of least length."""
    columns, y = problem.regression.factor[:, :-1], problem.regression.factor[:, -1]
    if columns.size * min(columns.shape) > _MOST_WORK:
        return gains(problem, np.zeros(0, np.int64))
    if columns.shape[1] < problem.residual_df:
        inverse = np.linalg.inv(columns.T @ columns + _RIDGE * np.eye(columns.shape[1]))
        squares = (inverse @ (y @ columns)) ** 2 / np.abs(inverse.diagonal())
    else:
        outer = columns @ columns.T + 1e-3 * np.eye(len(y))
        squares = (np.linalg.solve(outer, y) @ columns) ** 2
    return _by_term(problem, squares / (np.median(squares) + 1e-300) / 2)


def best_pairs(
    problem: Problem, model: np.ndarray, share: slice, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Of a `share` of the columns, each with its twin, the pairs that add most to the model.

    A column's twin is the one most correlated with it. Among very many columns it is sought in a
    few random projections, which finds the close ones.
    """
    columns = problem.regression.factor[:, :-1]
    length = max(int(_MOST_WORK / columns.shape[1] ** 2), _SHORTEST_SKETCH)
    sketch = (
        columns if length >= len(columns) else rng.normal(size=(length, len(columns))) @ columns
    )
    sketch = sketch.astype(np.float32)
    sketch /= np.sqrt(np.einsum("ij,ij->j", sketch, sketch))
    own = np.arange(columns.shape[1])[share]
    twins, alike = np.zeros(len(own), np.int64), np.zeros(len(own))
    for some in _blocks(len(own), max(columns.shape)):
        closeness = sketch[:, own[some]].T @ sketch
        np.abs(closeness, out=closeness)
        closeness[np.arange(len(closeness)), own[some]] = -1
        twins[some] = closeness.argmax(axis=1)
        alike[some] = np.einsum("ij,ij->j", columns[:, own[some]], columns[:, twins[some]])
    along = _residuals(problem, model)[1]
    apart = (along[own] - alike * along[twins]) ** 2 / np.maximum(1 - alike**2, 1e-14)
    best = leading(apart + along[twins] ** 2, count)
    return np.asarray(problem.owners[np.column_stack([own[best], twins[best]])])


def substitutes(problem: Problem, terms: np.ndarray, count: int) -> np.ndarray:
    """For each of the terms' columns, up to `count` terms that are highly correlated with it."""
    factor, own, found = problem.regression.factor, columns_of(problem, terms), [terms]
    for some in _blocks(len(own), factor.shape[1]):
        for row in np.abs(factor[:, own[some]].T @ factor[:, :-1]):
            close = np.flatnonzero(row > 0.7)
            found.append(problem.owners[close[leading(row[close], count + 1)]])
    return np.unique(np.concatenate(found))
