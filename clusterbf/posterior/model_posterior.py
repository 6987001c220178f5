"""The posterior over the models under one pair of priors, and the samples that stand for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clusterbf.errors import InputError, unknown
from clusterbf.models import Models
from clusterbf.posterior.estimate import Estimate
from clusterbf.posterior.fitter import MarginalFits, ModelFitter
from clusterbf.posterior.insertion import insert_terms
from clusterbf.posterior.model_sets import distinct
from clusterbf.posterior.moments import MixedMoments, affordable
from clusterbf.posterior.records import Averages, DrawnAverages, Errors, Posterior, Ranking
from clusterbf.posterior.sample import MAX_TOP_MODELS, UNLIKELY, ModelSample, TopAndDraws
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.listing import allowed_models
from clusterbf.priors.models import ModelPrior
from clusterbf.problem.least_squares import available_terms
from clusterbf.problem.problem import Problem

MIN_PROBABILITY = 1e-240
"""Below this, an enumeration's sums may have lost some weights to underflow."""
MAX_REFIT_WORK = 2**24
"""Of 2^p c², up to which every model can be fitted again by QR: 16 single columns."""

_DRAWS, _DRAWS_TO_REFIT = 16_384, 20_000
_MAX_NORMALIZER_SE = 0.01
"""With a larger error in log Z, the top models count only as often as they are drawn."""
_MIN_EXCLUSION, _MIN_SAMPLED_EXCLUSION = 1e-10, 1e-6
"""The least 1 − inclusion that is resolved. MCMC keeps its probabilities in single precision."""


@dataclass(frozen=True, eq=False)
class ModelPosterior:
    """The pair need not be one of the run's, but the estimate must be able to serve it.

    `family_fits` makes the family's marginal likelihood. It is called only when a model must be
    fitted, since it can be slow to import. A `purpose` is the plural subject of an error message.
    """

    problem: Problem
    estimate: Estimate
    prior: Prior
    model_prior: ModelPrior
    family_fits: Callable[[Problem], MarginalFits]

    @property
    def names(self) -> tuple[str, str]:
        return self.prior.name, self.model_prior.name

    @cached_property
    def pair(self) -> int | None:
        """The position among the run's pairs of priors, if this is one."""
        return self.problem.position(self.prior, self.model_prior)

    @property
    def sampled(self) -> bool:
        return self.problem.method == "sample"

    @cached_property
    def fitter(self) -> ModelFitter:
        return ModelFitter(self.family_fits(self.problem), self.prior, self.model_prior)

    def require_pair(self, purpose: str) -> int:
        if self.pair is None:
            raise InputError(
                f"{purpose} need a pass over the models under the model prior "
                f"{self.model_prior.name}, which was not part of this run. Add it with "
                "--model-prior (model_prior= in Python) and run again."
            )
        return self.pair

    # Probabilities of terms, sizes and models

    @cached_property
    def posterior(self) -> Posterior:
        return self.estimate.posterior(self.prior, self.model_prior)

    @cached_property
    def errors(self) -> Errors:
        """Zero unless something was sampled."""
        posterior = self.posterior
        return posterior.errors or Errors(0.0, 0 * posterior.inclusion, 0 * posterior.dimension, "")

    def most_probable(self, count: int) -> np.ndarray:
        """The positions of so many terms, the most probable first."""
        return np.argsort(-self.posterior.inclusion.round(12), kind="stable")[:count]

    @property
    def dimension(self) -> np.ndarray:
        """The probability of every size from 0 to p, whatever the cap."""
        return self._to_p(self.posterior.dimension)

    @property
    def dimension_se(self) -> np.ndarray:
        return self._to_p(self.errors.dimension)

    @property
    def prior_dimension(self) -> np.ndarray:
        return self._to_p(self.model_prior.dimension)

    def _to_p(self, by_size: np.ndarray) -> np.ndarray:
        return np.pad(by_size, (0, self.problem.p + 1 - len(by_size)))

    @property
    def mean_size(self) -> float:
        return float(self.posterior.inclusion.sum())

    @property
    def prior_mean_size(self) -> float:
        return float(self.model_prior.inclusion.sum())

    @property
    def inclusion_bayes_factors(self) -> np.ndarray:
        """Posterior over prior odds. Infinite where P(out) is lost to rounding or to pruning."""
        inside, before = self.posterior.inclusion, self.model_prior.inclusion
        outside, least = 1 - inside, _MIN_SAMPLED_EXCLUSION if self.sampled else _MIN_EXCLUSION
        if exact := self.exact_averages:
            outside, least = np.diag(exact.only), MIN_PROBABILITY
        outside = np.where(outside > max(least, self.posterior.omitted_mass_bound), outside, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            factors = inside / outside * (1 - before) / before
        return np.where((before > 0) & (before < 1 - _MIN_EXCLUSION), factors, np.nan)

    @property
    def median_model(self) -> Models:
        return self.posterior.median_model

    @cached_property
    def top(self) -> Ranking:
        return self.estimate.top(self.prior, self.model_prior)

    @property
    def top_proved(self) -> int:
        """How many of the first in `top` no pruned model can be above."""
        proved = np.count_nonzero(self.top.score >= self.posterior.omitted_score)
        return 0 if self.sampled else int(proved)

    def require_top(self) -> Ranking:
        if len(self.top) == 0:
            raise InputError(self.short_top())
        return self.top

    def short_top(self) -> str:
        """What to tell a user whose model prior the stored top models can't fully answer for."""
        count = len(self.top)
        known = f"settle only the top {count:,}" if count else "can't tell which models are best"
        return (
            f"Under the model prior {self.model_prior.name}, the stored models {known}. For more, "
            "run again with that --model-prior, or with a larger --top."
        )

    def probability(self, score: np.ndarray) -> np.ndarray:
        """The posterior probabilities of models with these scores."""
        return np.exp(np.minimum(score - self.posterior.log_normalizer, 0))

    def terms(self, models: Models) -> list[tuple[str, ...]]:
        """Each model as the names of its terms."""
        return list(map(self.names_of, models))

    def names_of(self, terms: Iterable[int]) -> tuple[str, ...]:
        return tuple(map(self.problem.terms.__getitem__, terms))

    def model_named(self, name: str) -> Models | None:
        """The "median" or the "best" model, or None for the "average" over all."""
        match str(name).lower():
            case "average":
                self.require_averages(
                    "Predictions over all models, unlike those of the median or the best,"
                )
                return None
            case "median":
                return self.median_model
            case "best":
                return self.require_top().models[:1]
        raise unknown("model", str(name), ["average", "median", "best"])

    # Model averages

    @property
    def averaged(self) -> bool:
        """Whether there are model-averaged coefficients under this pair."""
        if not self.problem.average or self.pair is None:
            return False
        return len(self.estimate.averages(self.pair).mean) > 0

    @property
    def exact_averages(self) -> Averages | None:
        averages = self.require_averages("") if self.averaged else None
        return averages if isinstance(averages, Averages) else None

    @property
    def averaged_by_draws(self) -> bool:
        """Whether the coefficients have a Monte Carlo error."""
        averages = self.require_averages("") if self.averaged else None
        return isinstance(averages, DrawnAverages) and bool(averages.mean_se.any())

    def require_averages(self, purpose: str) -> Averages | DrawnAverages:
        if not self.problem.average:
            raise InputError(
                f"{purpose} need model averaging, which this run did not do. Run it again, without "
                "--no-average or with --average (average=True in Python)."
            )
        pair = self.require_pair(purpose)
        if not self.averaged:
            raise InputError(f"{purpose} are not available for the family {self.problem.family}.")
        return self.estimate.averages(pair)

    @property
    def can_refit_all(self) -> bool:
        return bool(2**self.problem.p * len(self.problem.columns) ** 2 <= MAX_REFIT_WORK)

    @cached_property
    def mixed_moments(self) -> MixedMoments:
        """The models behind the averages, fitted again.

        For exact averages they are all the models if those are few, and otherwise new draws. That
        serves where the run's sums have lost digits, so these fits are by QR.
        """
        averages = self.require_averages("Coefficients")
        if isinstance(averages, DrawnAverages):
            models, which = distinct(affordable(self.problem, averages.drawn))
            fitted = self.fitter.moments(models)
            weights = np.bincount(which, averages.weights[: len(which)])
        elif self.can_refit_all:
            fitted = self.fitter.moments(allowed_models(self.problem.space), exact=True)
            scores = self.fitter.scores_of(fitted)
            weights = np.exp(scores - scores.max())
        else:
            sample = ModelSample.from_draws(self.new_draws(_DRAWS_TO_REFIT, "Coefficients"))
            fitted, weights = self.fitter.moments(sample.models, exact=True), sample.weights
        return MixedMoments(fitted, weights / weights.sum())

    # Weighted samples of models

    @property
    def has_all_columns(self) -> bool:
        """False for a result of very many columns, which keeps only those of its own models."""
        return self.problem.regression.held is None

    @cached_property
    def lacks_drawn_columns(self) -> bool:
        """Whether some drawn or top models can't be fitted, as in a batch's abridged result."""
        if self.has_all_columns or self.pair is None or not self.problem.weighed_by_least_squares:
            return False
        terms = np.append(self.own_draws("").terms, self.top.models[:MAX_TOP_MODELS].terms)
        return not available_terms(self.problem)[terms].all()

    @property
    def keeps_sample(self) -> bool:
        """Whether the run stored a weighted sample of models, in place of fitting more later."""
        averages = None if self.problem.weighed_by_least_squares else self.estimate.averages(0)
        return isinstance(averages, DrawnAverages) and len(averages.weight_variance) > 0

    def kept_sample(self, purpose: str) -> ModelSample:
        averages = self.estimate.averages(self.require_pair(purpose))
        assert isinstance(averages, DrawnAverages)
        return ModelSample(averages.drawn, averages.weights, averages.weight_variance)

    def can_enumerate(self, seconds: float) -> bool:
        """Whether all the models can be fitted in so many nominal seconds."""
        space = self.problem.space
        sample_only = self.keeps_sample and not self.problem.likelihood.least_squares
        if sample_only or not self.has_all_columns or space.count > 2**31:
            return False
        widest = np.sort(self.problem.widths)[::-1][: space.max_size].sum()
        return bool(space.count * self.fitter.marginal.fit_seconds(widest / 2) <= seconds)

    @cached_property
    def _scored_models(self) -> tuple[Models, np.ndarray]:
        models = allowed_models(self.problem.space)
        return models, self.fitter.scores(models)

    def all_models(self, term: int | None = None) -> ModelSample:
        """Every model that has any probability, or every one that holds this term."""
        models, scores = self._scored_models
        held = slice(None) if term is None else (models.positions == term).any(axis=1)
        return ModelSample.exact(models[held], scores[held])

    def new_draws(self, count: int, purpose: str) -> Models:
        """Posterior draws from a fixed seed. They can cost a pass over the models."""
        pair = self.require_pair(purpose)
        return self.estimate.draw_models(pair, count, np.random.default_rng(0), None)

    def own_draws(self, purpose: str) -> Models:
        """The run's draws, of which the first few stand for all. Release 0.1.0 kept none."""
        pair = self.require_pair(purpose)
        if self.keeps_sample:
            return self.new_draws(_DRAWS, purpose)
        if not self.sampled:
            return self.estimate.kept_draws(pair)
        if self.averaged and isinstance(averages := self.estimate.averages(pair), DrawnAverages):
            return averages.drawn
        return self.new_draws(_DRAWS, purpose)

    def sample_of(self, draws: Models, calibrated: bool = True) -> ModelSample:
        """The top models and these draws, `calibrated` to the inclusion probabilities."""
        errors = self.errors
        usable = errors.log_normalizer < _MAX_NORMALIZER_SE
        top = self.top[: min(MAX_TOP_MODELS, len(draws) // 2) * usable]
        sample = ModelSample.from_draws(draws, top.models, self.probability(top.score))
        if not calibrated:
            return sample
        variance = errors.inclusion**2 + errors.log_normalizer**2
        return sample.calibrated(self.posterior.inclusion, variance)

    def top_and_draws(self, top: Models, draws: Models) -> TopAndDraws:
        """As many of each as are quick to fit, with their probabilities."""
        top = affordable(self.problem, top, 1 / 4)
        draws = affordable(self.problem, Models.joined([top, draws]))[len(top) :]
        log_normalizer = self.posterior.log_normalizer
        return TopAndDraws.of(
            top, draws, lambda models: self.fitter.scores(models) - log_normalizer
        )

    def given_inclusion(
        self, terms: np.ndarray, purpose: str
    ) -> tuple[ModelSample, dict[int, ModelSample]]:
        """A sample of the whole posterior, and one given each of these terms, however unlikely."""
        p, inclusion = self.problem.p, self.posterior.inclusion
        draws = self.estimate.kept_draws(self.require_pair(purpose))
        draws = draws if len(draws) else self.new_draws(_DRAWS, purpose)
        pool = self.top_and_draws(self.top.models[: 0 if self.sampled else MAX_TOP_MODELS], draws)
        available, needs = available_terms(self.problem), self.problem.space.needs
        fittable = np.array([available[[j, *needs[j]]].all() for j in terms.tolist()], bool)
        inserted = fittable & (inclusion[terms] < UNLIKELY)
        if self.sampled:
            whole = pool.frequencies()
            samples = {term: whole.given(term) for term in terms[~inserted].tolist()}
        else:
            whole = pool.horvitz_thompson(p)
            samples = pool.strata(terms[~inserted], p).samples(inclusion, terms[~inserted])
        if inserted.any():
            fitter = self.fitter
            strata, _ = insert_terms(fitter, self.posterior, pool, terms[inserted], fitter.moments)
            samples |= strata.samples(inclusion, terms[inserted])
        return whole, samples
