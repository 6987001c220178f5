"""The best models that the chains have met, by the scores of the chains' own fits.

Those scores are good enough to anchor the normalising constant. So the models are fitted again only
once, for the result, and until then their other columns in a Ranking are blank.
"""

from collections.abc import Sequence

import numpy as np

from clusterbf.engines.mcmc import reference_set
from clusterbf.engines.mcmc.state import Output
from clusterbf.models import Models
from clusterbf.posterior.records import Ranking
from clusterbf.problem.problem import Problem

_LEAST_SCORE = -5e8
"""The kernel gives a model that the prior rules out a finite score below this."""


def best_first(problem: Problem, models: Sequence[Models], scores: Sequence[np.ndarray]) -> Ranking:
    """The distinct allowed models of some lists: as many as the reference set holds."""
    every, score = Models.joined(models), np.concatenate(scores)
    first = np.unique(reference_set.model_keys(every, problem.p), return_index=True)[1]
    first = first[score[first] > _LEAST_SCORE]
    best = first[np.argsort(-score[first].round(6), kind="stable")]
    best = best[: reference_set.reference_size(problem)]
    blank = np.full(len(best), np.nan)
    return Ranking(every[best], blank, score[best], blank, np.zeros(len(best), np.int64))


def modes_of(problem: Problem, outputs: Sequence[Output]) -> Ranking:
    modes, scores = [each.modes for each in outputs], [each.mode_scores for each in outputs]
    return best_first(problem, modes, scores)


def extended(problem: Problem, reference: Ranking, outputs: Sequence[Output]) -> Ranking:
    """The best of the reference set and of what a round has found."""
    parts = [(reference.models, reference.score), *((each.found, each.scores) for each in outputs)]
    return best_first(problem, *zip(*parts, strict=True))
