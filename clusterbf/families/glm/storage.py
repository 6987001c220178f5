"""What a generalised linear model adds to its stored averages."""

import numpy as np

from clusterbf._util.hdf import Nested, attributes_of, members_of
from clusterbf.families.glm.posterior.sample import ModelDraws, PosteriorSample
from clusterbf.models import Models
from clusterbf.posterior.records import DrawnAverages

_SAMPLE = (
    *("positive", "positive_se", "quantiles", "drawn_log_bayes_factor"),
    *("best_log_bayes_factor", "best_modes"),
)
_DRAWS = "counts", "g", "values"


def pack_posterior_sample(sample: PosteriorSample) -> Nested:
    return {
        **attributes_of(sample, _SAMPLE),
        "heavy_tailed": sample.heavy_tailed,
        "separating": sample.separating.positions,
        "best": sample.best.positions,
        "joint": _pack_draws(sample.joint),
        "singles": _pack_draws(sample.singles),
    }


def unpack_posterior_sample(stored: Nested, common: DrawnAverages) -> PosteriorSample:
    return PosteriorSample(
        **vars(common),
        **members_of(stored, _SAMPLE),
        heavy_tailed=stored["heavy_tailed"].astype(bool),
        separating=Models(stored["separating"]),
        best=Models(stored["best"]),
        joint=_unpack_draws(stored["joint"]),
        singles=_unpack_draws(stored["singles"]),
    )


def _pack_draws(draws: ModelDraws) -> Nested:
    by_model = {"models": draws.models.positions, "separated": draws.separated}
    nuisance = {"nuisance": draws.nuisance} if len(draws.nuisance) else {}
    return by_model | attributes_of(draws, _DRAWS) | nuisance


def _unpack_draws(stored: Nested) -> ModelDraws:
    return ModelDraws(
        Models(stored["models"]),
        separated=stored["separated"].astype(bool),
        nuisance=stored.get("nuisance", np.zeros(0)),
        **members_of(stored, _DRAWS),
    )
