"""A finished run under one pair of priors: what a Result, its tables and its figures read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from clusterbf._util.blas import one_thread
from clusterbf._util.checks import correlation
from clusterbf.errors import InputError
from clusterbf.posterior import coefficients
from clusterbf.posterior.conditional import ConditionalPosterior, Signs
from clusterbf.posterior.credible_sets import LEVEL, MIN_CORRELATION, CredibleSet, SetSearch
from clusterbf.posterior.draws import tail_probability
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.records import Ranking

MANY_TERMS = 100
"""With more, a table or figure for reading keeps to the most probable."""


@dataclass(frozen=True, eq=False)
class View(ModelPosterior):
    """The posterior over the models, joined with the family's posterior given a model.

    The signs, R² and credible sets are in every result's JSON. They are computed on one thread,
    since BLAS rounds differently on more.
    """

    conditional_of: Callable[[ModelPosterior], ConditionalPosterior]

    @cached_property
    def conditional(self) -> ConditionalPosterior:
        return self.conditional_of(self)

    @cached_property
    def signs(self) -> Signs:
        with one_thread():
            return self.conditional.signs()

    @cached_property
    def r_squared(self) -> float | None:
        """None if the run did not average, or the family has none."""
        with one_thread():
            return self.conditional.r_squared() if self.averaged else None

    @cached_property
    def credible_sets(self) -> list[CredibleSet] | None:
        """The default ones, or None if this pair has no sample of models to find them with."""
        try:
            return self.find_credible_sets(LEVEL, MIN_CORRELATION)
        except InputError:
            return None

    def find_credible_sets(self, level: float, min_correlation: float) -> list[CredibleSet]:
        tail_probability(level)
        with one_thread():
            return SetSearch(self).sets(level, correlation("min_correlation", min_correlation))

    def coefficients(self) -> pd.DataFrame:
        return coefficients.moments(self).assign(positive=self.signs.positive.copy())

    def covariance(self, terms: np.ndarray | None = None) -> pd.DataFrame:
        return coefficients.covariance(self, terms, self.conditional.sample_covariance)

    def score(self, ranked: Ranking) -> np.ndarray:
        """log B + log P(γ) under this pair, of models that were ranked under any."""
        log_bayes_factor = self.conditional.log_bayes_factors(ranked)
        return np.asarray(log_bayes_factor + self.model_prior.log_probability(ranked.models))


def label(terms: tuple[str, ...]) -> str:
    """A model as text."""
    return " + ".join(terms) or "(null model)"
