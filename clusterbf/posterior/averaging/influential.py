"""A best-first search from the top models for those that hold much of some posterior variance.

An improbable model with two nearly collinear columns can hold most of their variances, and be in
no draw. The search uses no draw, so the draws remain a fair sample of all that it leaves.
"""

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.averaging import collinear
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.insertion import adjacent
from clusterbf.posterior.model_sets import distinct, positions_in
from clusterbf.posterior.records import Posterior

_ROUNDS, _WORK_PER_ROUND = 5, 1.2e6
_MAX_FOUND = 4096


def influential(
    fitter: ModelFitter, posterior: Posterior, top: Models, sets: Models, explore: bool
) -> Models:
    """The top models and the most influential of those that are found, the most probable first.

    It starts from the top models, and from the best of them with each of the `sets` of nearly
    collinear terms added. To `explore` is to go on to the neighbours of the most influential.
    """
    counts = collinear.allocation(fitter, sets, posterior.inclusion, top)
    seeds, _, _ = collinear.proposals(fitter, sets, counts, top)
    models, new = top[:0], Models.joined([top, _unlisted(seeds, top)])
    scores, expanded, by_column, rounds = np.zeros(0), np.zeros(0, bool), [], _ROUNDS * explore
    for turn in range(rounds + 1):
        fitted = fitter.moments(new)
        model, *moments = fitted.by_column()
        by_column.append((model + len(models), *moments))
        models, scores = Models.joined([models, new]), np.append(scores, fitter.scores_of(fitted))
        expanded = np.append(expanded, np.zeros(len(new), bool))
        influence = _influence(scores, *map(np.concatenate, zip(*by_column, strict=True)))
        order = np.argsort(-influence, kind="stable")
        if turn == rounds or expanded.all():
            break
        waiting = order[~expanded[order]]
        neighbours, count = adjacent(fitter, posterior, models[waiting], _WORK_PER_ROUND)
        expanded[waiting[:count]] = True
        if not len(new := _unlisted(neighbours, models)):
            break
    kept = np.union1d(np.arange(len(top)), order[:_MAX_FOUND])
    return models[kept[np.argsort(-scores[kept], kind="stable")]]


def _unlisted(models: Models, listed: Models) -> Models:
    """The distinct models that are not among the `listed`."""
    return distinct(models[positions_in(listed, models) < 0])[0]


def _influence(
    scores: np.ndarray,
    model: np.ndarray,
    column: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
) -> np.ndarray:
    """Each model's greatest share in the probability of them all, or in any column's variance."""
    share = np.exp(np.maximum(scores - np.logaddexp.reduce(scores), -600))
    weight = share[model]
    part = weight * (variance + (mean - np.bincount(column, weight * mean)[column]) ** 2)
    np.maximum.at(share, model, part / np.maximum(np.bincount(column, part), 1e-300)[column])
    return np.asarray(share)
