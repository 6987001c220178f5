"""A *channel* is a prior with a tilt. Pairs of priors that share one share their sums by size.

A diluted model prior has to be summed too. So the last channels are then *flat*: their Bayes
factors are 1, and they have no pair. A tolerance has none, as their sums would lack models.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.priors.coefficients import Prior
from clusterbf.problem.problem import Problem


class Channels(NamedTuple):
    """The prior and the tilt (channels, p) of each, and the channel of each pair."""

    priors: tuple[Prior, ...]
    tilts: np.ndarray
    of_pair: np.ndarray


def channels_of(problem: Problem) -> Channels:
    tilts = [tuple(other.tilt.tolist()) for other in problem.model_priors]
    distinct = list(dict.fromkeys(tilts))
    first = len(distinct) * np.arange(len(problem.priors))
    priors = list(problem.priors)
    if problem.dilution and not (problem.dilution.settled or problem.tolerance):
        priors.append(Prior("", "flat", {}, problem.regression.n, problem.regression.k0))
    return Channels(
        tuple(prior for prior in priors for _ in distinct),
        np.array(distinct * len(priors)),
        np.add.outer(first, [distinct.index(tilt) for tilt in tilts]).ravel(),
    )
