"""The pass that averages: its centre, and the Averages that its sums give."""

import numpy as np

from clusterbf.engines.capped.partial import Centre
from clusterbf.engines.common.partial import Top
from clusterbf.families.gaussian.mixture import of_one
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.estimate import Averages
from clusterbf.problem.problem import Problem

MOMENTS = "mass", "noise", "mean", "shift", "second", "joint", "sets"
"""The fields of the kernel's `Moments` that are sums."""


def centre_of(problem: Problem, top: Top, log_normalizer: np.ndarray) -> Centre:
    best = top.model[np.searchsorted(top.pair, range(len(problem.pairs)))]
    means = [
        of_one(problem, prior, Models(model[None])).mean
        for (prior, _), model in zip(problem.pairs, best, strict=True)
    ]
    return Centre(log_normalizer, best, np.array(means))


def averages_of(
    problem: Problem, moments: dict[str, np.ndarray], centre: Centre, pair: int
) -> Averages:
    sums = {name: each[pair] / moments["mass"][pair] for name, each in moments.items()}
    p, joint = problem.p, _mirrored(sums["joint"])
    both = joint[:p, :p]
    only = np.maximum(both.diagonal()[:, None] - both, 0)
    np.fill_diagonal(only, np.maximum(1 - both.diagonal(), 0))
    for out, term in enumerate(centre.best[pair].tolist(), p):
        if term != ABSENT:
            only[:, term], only[term, term] = joint[:p, out], joint[out, out]
    covariance = _mirrored(sums["second"]) - np.outer(sums["shift"], sums["shift"])
    return Averages(sums["mean"], covariance, float(sums["noise"]), both, only, sums["sets"])


def _mirrored(half: np.ndarray) -> np.ndarray:
    return np.asarray(half + half.T - np.diag(half.diagonal()))
