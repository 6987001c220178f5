"""Averages from drawn models, as a part of any record."""

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf.families.base import Family
from clusterbf.models import Models
from clusterbf.posterior.records import DrawnAverages


def pack_drawn_averages(averages: DrawnAverages, family: Family) -> Nested:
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
        **({"weight_variance": kept} if len(kept := averages.weight_variance) else {}),
        **family.pack_averages(averages),
    }


def unpack_drawn_averages(stored: Nested, family: Family) -> DrawnAverages:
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
        weight_variance=stored.get("weight_variance", np.zeros(0)),
    )
    return family.unpack_averages(stored, common)
