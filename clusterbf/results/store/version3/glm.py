"""What a generalised linear model adds to `state/problem`, and to its averages."""

from clusterbf.families.glm.posterior.sample import ModelDraws, PosteriorSample
from clusterbf.families.glm.problem.likelihood import Likelihood, Rows
from clusterbf.hdf import Nested, attributes_of, members_of
from clusterbf.models import Models
from clusterbf.results.estimate import DrawnAverages

_LIKELIHOOD = "family", "event", "information", "dispersion", "warning"
_NOT_IN_VERSION_2 = "limiting_sample_size", "column_sds"
_ROWS = "columns", "events", "size", "logit", "weight"
_SAMPLE = (
    *("positive", "positive_se", "quantiles", "weight_variance", "drawn_log_bayes_factor"),
    *("best_log_bayes_factor", "best_modes"),
)
_DRAWS = "counts", "g", "values"


def pack_likelihood(likelihood: Likelihood) -> Nested:
    """Only a checkpoint has the rows."""
    rows = {"rows": attributes_of(likelihood.rows, _ROWS)} if likelihood.rows else {}
    named = attributes_of(likelihood, _LIKELIHOOD + _NOT_IN_VERSION_2)
    return {name: value for name, value in named.items() if value is not None} | rows


def unpack_likelihood(stored: Nested) -> Likelihood:
    return Likelihood(
        rows=Rows(**members_of(stored["rows"], _ROWS)) if "rows" in stored else None,
        **members_of(stored, [*_LIKELIHOOD, *filter(stored.__contains__, _NOT_IN_VERSION_2)]),
    )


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
    return by_model | attributes_of(draws, _DRAWS)


def _unpack_draws(stored: Nested) -> ModelDraws:
    separated = stored["separated"].astype(bool)
    return ModelDraws(Models(stored["models"]), separated=separated, **members_of(stored, _DRAWS))
