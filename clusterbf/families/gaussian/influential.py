"""A search from the top models for those that matter most to some coefficient's variance.

An improbable model with two nearly collinear columns can hold much of their variances, and be in
no draw. The search uses no draw, so the draws remain a fair sample of all that it leaves.
"""

import numpy as np

from clusterbf.families.gaussian import collinear
from clusterbf.families.gaussian.drawn import Fitted
from clusterbf.families.gaussian.insertions import adjacent
from clusterbf.models import Models
from clusterbf.posterior.estimate import Posterior
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.problem import Problem

_ROUNDS, _WORK_OF_A_ROUND = 5, 1.2e6
_KEPT = 4096


def influential(
    problem: Problem,
    prior: Prior,
    model_prior: ModelPrior,
    posterior: Posterior,
    top: Models,
    sets: Models,
) -> Models:
    """The top models and those that are found, the most probable first.

    It starts from the top models, and from the best of them with each of the `sets` of nearly
    collinear terms put in. In a large problem a model has too many neighbours to go further.
    """
    counts = collinear.allocation(problem, sets, posterior.inclusion, top)
    seeds, _, _ = collinear.proposals(problem, model_prior, sets, counts, top)
    models, new, opened = top[:0], Models.joined([top, _unlisted(seeds, top)]), np.zeros(0, bool)
    own, found, rounds = np.zeros(0), [], 0 if problem.regression.large else _ROUNDS
    for turn in range(rounds + 1):
        fitted = Fitted(problem, prior, new)
        if turn == 0:
            places_of_top = fitted.place[: len(top)]
        model, *moments = fitted.by_column()
        found.append((model + len(models), *moments))
        models = Models.joined([models, fitted.models])
        own = np.append(own, fitted.log_probability(model_prior, posterior))
        opened = np.append(opened, np.zeros(len(new), bool))
        influence = _influence(own, *map(np.concatenate, zip(*found, strict=True)))
        order = np.argsort(-influence, kind="stable")
        if turn == rounds or opened.all():
            break
        bases = order[~opened[order]]
        near, count = adjacent(problem, model_prior, posterior, models[bases], _WORK_OF_A_ROUND)
        opened[bases[:count]] = True
        if not len(new := _unlisted(near, models)):
            break
    kept = np.union1d(places_of_top, order[:_KEPT])
    return models[kept[np.argsort(-own[kept], kind="stable")]]


def _unlisted(models: Models, listed: Models) -> Models:
    """The distinct models that are not among the `listed`."""
    both = Models.joined([listed, models])
    first = np.unique(both.places(), return_index=True)[1]
    return both[first[first >= len(listed)]]


def _influence(
    own: np.ndarray, model: np.ndarray, column: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """Each model's greatest share in the probability of them all, or in any column's variance."""
    share = np.exp(np.maximum(own - np.logaddexp.reduce(own), -600))
    weight = share[model]
    part = weight * (variance + (mean - np.bincount(column, weight * mean)[column]) ** 2)
    np.maximum.at(share, model, part / np.maximum(np.bincount(column, part), 1e-300)[column])
    return np.asarray(share)
