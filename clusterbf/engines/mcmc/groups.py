"""Groups of terms that matter only together, by neighbourhood selection.

Columns can explain together what none of their subsets does only if they are nearly collinear: the
response then follows the little that is left of one after the others. So each column is regressed
on all the rest by orthogonal matching pursuit, and after each step its residual is tested against
the response's. That takes work in proportion to c² for c columns, where listing the groups of k
would take c^k. Groups are ranked by the likelihood-ratio statistic −m log(1 − z²/m) of that
residual, for m residual degrees of freedom, less log p for each step.

The pursuit runs on a Gaussian random projection of the rows, which preserves collinearity. The work
that the precision allows buys more steps, then more rows, and then other choices at the first step.
"""

import math

import numpy as np

from clusterbf.engines.mcmc import screening
from clusterbf.engines.mcmc.terms import largest
from clusterbf.models import Models
from clusterbf.problem.problem import Problem

_PRODUCTS = 1.3e5
"""The multiplications allowed, times the square of the precision."""
_MOST_PRODUCTS = 3e11
_MOST_STEPS, _MOST_FIRST_CHOICES = 8, 8
_FEWEST_ROWS, _USUAL_ROWS, _MOST_ROWS = 32, 64, 256
_GROUPS = 16
_LEAST_SQUARE = 1e-14


def _sizes(problem: Problem) -> tuple[int, int, int]:
    """The rows of the projection, the steps of a pursuit, and the pursuits of each column."""
    count, length = len(problem.columns), len(problem.regression.factor)
    allowed = min(_PRODUCTS / problem.precision**2, _MOST_PRODUCTS) / count**2
    usual = min(length, _USUAL_ROWS, max(int(_MOST_PRODUCTS / count**2), _FEWEST_ROWS))
    steps = max(min(int(allowed / usual), _MOST_STEPS, problem.space.max_size - 1, length // 3), 1)
    rows = min(max(int(allowed / steps), usual), _MOST_ROWS, length)
    choices = min(int(allowed / steps / rows), _MOST_FIRST_CHOICES, count // 16)
    return rows, steps, max(choices, 1)


def seconds(problem: Problem) -> float:
    """The nominal cost for all the columns."""
    rows, steps, choices = _sizes(problem)
    count = len(problem.columns)
    return steps * choices * count * (count * (rows + 16) + 100 * rows * steps) * 2.5e-11


def best_groups(
    problem: Problem, model: np.ndarray, own: np.ndarray, rng: np.random.Generator
) -> Models:
    """The groups that add most to the model, best first, from the pursuits of the `own` columns."""
    columns, (rows, steps, choices) = problem.regression.factor[:, :-1], _sizes(problem)
    if not len(own) or problem.p < 2:
        return Models.of([])
    sketch = columns.T
    if rows < len(columns):
        sketch = sketch @ rng.normal(size=(len(columns), rows))
    lengths = np.sqrt(np.einsum("ij,ij->i", sketch, sketch))
    # The last coordinate is the product with the response's residual. It is only carried along.
    vectors = np.column_stack([sketch, screening.partial_products(problem, model)[1]])
    vectors[:, :-1] /= lengths[:, None]
    vectors[:, -1] *= lengths.mean() / lengths
    single = vectors[:, :-1].astype(np.float32)
    targets, skipped = np.tile(own, choices), np.repeat(np.arange(choices), len(own))
    parts = [
        _pursue(vectors, single, targets[block], skipped[block], steps)
        for block in screening.blocks(len(targets), 8 * max(len(single), rows * steps))
    ]
    chosen, squares = map(np.concatenate, zip(*parts, strict=True))
    unexplained = np.maximum(1 - squares / problem.residual_df, 0.1)
    statistic = np.maximum(-problem.residual_df * np.log(unexplained), squares)
    statistic -= math.log(problem.p) * np.arange(steps)
    best = largest(statistic.max(axis=1), 4 * _GROUPS)
    found = (problem.owners[chosen[i, : statistic[i].argmax() + 2]] for i in best)
    distinct = dict.fromkeys(tuple(sorted(set(group.tolist()))) for group in found)
    return Models.of([group for group in distinct if len(group) > 1][:_GROUPS])


def _pursue(
    vectors: np.ndarray, single: np.ndarray, targets: np.ndarray, skipped: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """By target: it and the columns chosen, and after each step its residual's squared z score.

    The first step passes over each target's `skipped` closest columns.
    """
    every, residual = np.arange(len(targets)), vectors[targets]
    chosen, squares = np.tile(targets[:, None], steps + 1), np.empty((len(targets), steps))
    basis = np.empty((len(targets), steps, vectors.shape[1]))
    for step in range(steps):
        closeness = residual[:, :-1].astype(np.float32) @ single.T
        np.abs(closeness, out=closeness)
        closeness[every[:, None], chosen] = -1
        for rank in range(0 if step else skipped.max()):
            later = np.flatnonzero(skipped > rank)
            closeness[later, closeness.argmax(axis=1)[later]] = -1
        chosen[:, step + 1] = closeness.argmax(axis=1)
        new, known = vectors[chosen[:, step + 1]], basis[:, :step]
        new -= np.einsum("ts,tsi->ti", np.einsum("tsi,ti->ts", known[..., :-1], new[:, :-1]), known)
        basis[:, step] = new = new / np.sqrt(_products(new, new) + _LEAST_SQUARE)[:, None]
        residual -= new * _products(new, residual)[:, None]
        squares[:, step] = residual[:, -1] ** 2 / (_products(residual, residual) + _LEAST_SQUARE)
    return chosen, squares


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Row by row, without the last coordinate."""
    return np.asarray(np.einsum("ti,ti->t", a[:, :-1], b[:, :-1]))
