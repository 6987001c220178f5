"""Model averages estimated from drawn models, which any engine's record can hold."""

import numpy as np

from clusterbf._util.hdf import Nested, attributes_of, members_of
from clusterbf.families.base import Family
from clusterbf.models import Models
from clusterbf.posterior.records import DrawnAverages, Precomputed

# Datasets that hold the attribute of the same name, as it is.
_MOMENTS = (
    "mean",
    "mean_se",
    "variance",
    "inclusion",
    "mean_given",
    "variance_given",
    "slopes",
    "noise",
)


def pack_drawn_averages(averages: DrawnAverages, family: Family) -> Nested:
    return {
        **attributes_of(averages, _MOMENTS),
        "drawn": averages.drawn.positions,
        "weights": averages.weights,
        "covariance": averages.covariance,
        **({"weight_variance": kept} if len(kept := averages.weight_variance) else {}),
        **({"precomputed": known._asdict()} if (known := averages.precomputed) else {}),
        **family.pack_averages(averages),
    }


def unpack_drawn_averages(stored: Nested, family: Family) -> DrawnAverages:
    """The averages, with defaults for the datasets that not every file has."""
    count = len(stored["drawn"])
    common = DrawnAverages(
        **members_of(stored, _MOMENTS),
        drawn=Models(stored["drawn"]),
        weights=stored.get("weights", np.full(count, 1 / count)),
        covariance=stored.get("covariance", np.zeros((0, 0))),
        weight_variance=stored.get("weight_variance", np.zeros(0)),
        precomputed=Precomputed(**stored["precomputed"]) if "precomputed" in stored else None,
    )
    return family.unpack_averages(stored, common)
