"""Averages from drawn models, as a part of any record."""

import numpy as np

from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.hdf import Nested
from clusterbf.models import Models
from clusterbf.results.estimate import DrawnAverages
from clusterbf.results.store.version2.glm import pack_mixture, unpack_mixture
from clusterbf.results.store.version2.mixture import NormalMixture
from clusterbf.results.store.version3.glm import pack_posterior_sample, unpack_posterior_sample


def pack_drawn_averages(averages: DrawnAverages) -> Nested:
    return {
        "mean": averages.mean,
        "mean_se": averages.mean_se,
        "variance": averages.variance,
        "inclusion": averages.inclusion,
        "mean_given": averages.mean_given,
        "variance_given": averages.variance_given,
        "slopes": averages.slopes,
        "noise": averages.noise,
        "drawn": averages.drawn.positions,
        "weights": averages.weights,
        "covariance": averages.covariance,
        **(pack_posterior_sample(averages) if isinstance(averages, PosteriorSample) else {}),
        **(pack_mixture(averages) if isinstance(averages, NormalMixture) else {}),
    }


def unpack_drawn_averages(stored: Nested) -> DrawnAverages:
    count = len(stored["drawn"])
    common = DrawnAverages(
        mean=stored["mean"],
        mean_se=stored["mean_se"],
        variance=stored["variance"],
        inclusion=stored["inclusion"],
        mean_given=stored["mean_given"],
        variance_given=stored["variance_given"],
        slopes=stored["slopes"],
        noise=stored["noise"],
        drawn=Models(stored["drawn"]),
        weights=stored.get("weights", np.full(count, 1 / count)),
        covariance=stored.get("covariance", np.zeros((0, 0))),
    )
    if "joint" in stored:
        return unpack_posterior_sample(stored, common)
    return unpack_mixture(stored, common) if "fitted" in stored else common
