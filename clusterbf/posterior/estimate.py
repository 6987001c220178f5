"""What a result needs of a way through the models. The full walk is one such way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.models import ModelPrior

if TYPE_CHECKING:
    from clusterbf.posterior.records import Record


@dataclass(frozen=True)
class Errors:
    """Monte Carlo standard errors. `doubt` says why the run has not converged, if it has not."""

    log_normalizer: float
    inclusion: np.ndarray
    dimension: np.ndarray
    doubt: str


@dataclass(frozen=True)
class Posterior:
    """The probabilities under one pair of priors. `dimension` ends at the size cap.

    `saturated` is the probability of the saturated models. With Z the weight that was summed and U
    the bound on what was skipped, no probability is wrong by more than `omitted_mass_bound` =
    U/(Z + U). No skipped model has a score, log B + log P(model), above `omitted_score`.

    `errors` are those of a sampled run.
    """

    log_normalizer: float
    inclusion: np.ndarray
    dimension: np.ndarray
    saturated: float
    omitted_mass_bound: float
    omitted_score: float
    errors: Errors | None = None


@dataclass(frozen=True)
class Ranking:
    """Models with their log B, score = log B + log P(model), Q and k."""

    models: Models
    log_bayes_factor: np.ndarray
    score: np.ndarray
    q: np.ndarray
    rank: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Ranking"]) -> "Ranking":
        columns = zip(*((a.log_bayes_factor, a.score, a.q, a.rank) for a in parts), strict=True)
        return cls(Models.joined([part.models for part in parts]), *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, rows: np.ndarray | slice) -> "Ranking":
        numbers = self.log_bayes_factor, self.score, self.q, self.rank
        return Ranking(self.models[rows], *(column[rows] for column in numbers))

    def distinct(self) -> "Ranking":
        """The first row of each model."""
        return self[np.sort(np.unique(self.models.places(), return_index=True)[1])]


@dataclass(frozen=True)
class Averages:
    """Posterior moments under one pair, for the unit-length columns and response of `Regression`.

    mean        (c) E[β]
    covariance  (c, c) Var[β]; its within-model part is left out if n ≤ k0 + 2
    noise       E[u + tQ]
    both        (p, p) P(terms i and j are in); the diagonal is P(i is in)
    only        (p, p) P(term i is in and j is out); the diagonal is P(i is out)
    sets        (sets, 2) P(any term of the set is in) and P(none is), for those of `Reported`
    """

    mean: np.ndarray
    covariance: np.ndarray
    noise: float
    both: np.ndarray
    only: np.ndarray
    sets: np.ndarray


@dataclass(frozen=True)
class DrawnAverages:
    """Posterior moments under one pair, from drawn models and any top ones.

    The first six are by coefficient of `Reported`, in the data's units. A variance is NaN if
    n ≤ k0 + 2, and so is a moment given inclusion that no draw or neighbour tells of.

    mean, mean_se, variance     over all models, with the mean's Monte Carlo error
    inclusion                   the probability of the coefficient's source
    mean_given, variance_given  over the models that hold it
    slopes  (c) E[β] for the unit-length columns and response, to predict with
    noise   E[u + tQ]
    drawn   the models behind covariances, joint inclusion and the sd of a prediction, in an order
            in which the first few stand for all. The Regression must hold their columns
    weights     the share of the posterior that each of those stands for
    covariance  of the coefficients over those, less the fixed columns' own part. It is empty if
                the Regression is large
    """

    mean: np.ndarray
    mean_se: np.ndarray
    variance: np.ndarray
    inclusion: np.ndarray
    mean_given: np.ndarray
    variance_given: np.ndarray
    slopes: np.ndarray
    noise: float
    drawn: Models
    weights: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True)
class Signs:
    """By coefficient: P(β > 0, given that its term is in), and its Monte Carlo error if known."""

    positive: np.ndarray
    se: np.ndarray


class Estimate(Protocol):
    """`pair` is a position among the Problem's pairs of priors."""

    @property
    def record(self) -> "Record":
        """What is stored."""

    @property
    def evaluated(self) -> np.ndarray:
        """The number of models of each size that were weighed."""

    def posterior(self, prior: Prior, model_prior: ModelPrior) -> Posterior:
        """For a prior of the run. Raises an InputError if it can't serve the model prior."""

    def top(self, prior: Prior, model_prior: ModelPrior) -> Ranking:
        """Likewise: the best models that it can vouch for, best first."""

    def averages(self, pair: int) -> Averages | DrawnAverages:
        """Only if the Problem asks for them."""

    def kept_draws(self, pair: int) -> Models:
        """Independent draws that the run made, in a random order. There may be none."""

    def draw_models(
        self, pair: int, count: int, rng: np.random.Generator, workers: int | None
    ) -> Models:
        """This can cost a pass over the models."""


class ModelSample(NamedTuple):
    """Distinct models with weights that add up to 1, their sampling variances, and log B or NaN."""

    models: Models
    weights: np.ndarray
    variance: np.ndarray
    log_bayes_factor: np.ndarray


Per: TypeAlias = Literal["sd"] | Mapping[str, float] | None
