"""What a run leaves: its sums, top models, draws and averages, apart from any file layout."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from clusterbf._util.deferred import Deferred, LazyFields
from clusterbf.models import Models
from clusterbf.posterior.model_sets import first_occurrences
from clusterbf.problem.problem import Pair, Problem


@dataclass(frozen=True)
class Errors:
    """Monte Carlo standard errors of a Posterior's fields of the same names.

    `warning` is the warning that says which convergence checks failed, and is empty if none did.
    """

    log_normalizer: float
    inclusion: np.ndarray
    dimension: np.ndarray
    warning: str


@dataclass(frozen=True)
class Posterior:
    """The posterior probabilities under one pair of priors.

    log_normalizer      log Z, where Z = Σ B(γ) P(γ) over the models that were evaluated
    inclusion           (p) the probability of each term
    dimension           the probability of each model size, up to the size cap
    saturated           the probability of the models with no residual degrees of freedom
    omitted_mass_bound  U/(Z + U), for a bound U on the pruned mass: no probability errs by more
    omitted_score       a bound on the score of any one pruned model
    errors              those of a sampled run, or of a model prior whose total was sampled
    """

    log_normalizer: float
    inclusion: np.ndarray
    dimension: np.ndarray
    saturated: float
    omitted_mass_bound: float
    omitted_score: float
    errors: Errors | None = None

    @property
    def inclusion_se(self) -> np.ndarray:
        return np.zeros(len(self.inclusion)) if self.errors is None else self.errors.inclusion

    @property
    def median_model(self) -> Models:
        """The terms whose inclusion probability is above 1/2."""
        return Models.from_flags(self.inclusion[None] > 0.5)


@dataclass(frozen=True)
class Ranking:
    """Models, each with its log B, its score log B + log P(γ), Q = SSE/SSE0 and its rank k."""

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
        return self[first_occurrences(self.models.unique_inverse())]


@dataclass(frozen=True)
class Averages:
    """Exact model averages under one pair of priors, for the unit-length columns and response.

    mean        (c) E[β]
    covariance  (c, c) Var[β]; its within-model part is left out if n ≤ k0 + 2
    noise       (n − k0 − 2) E[σ²], which is finite even where E[σ²] is not
    both        (p, p) P(terms i and j are in); the diagonal is P(i is in)
    only        (p, p) P(term i is in and j is out); the diagonal is P(i is out)
    sets        (sets, 2) P(any term is in) and P(none is), for `ReportedCoefficients.sets`
    """

    mean: np.ndarray
    covariance: np.ndarray
    noise: float
    both: np.ndarray
    only: np.ndarray
    sets: np.ndarray


class CoefficientMoments(NamedTuple):
    """By coefficient of `ReportedCoefficients`, in the data's units.

    mean, mean_se, variance     over all models, with the mean's Monte Carlo standard error
    inclusion                   the probability that some term adds to the coefficient
    mean_given, variance_given  given that; NaN if no sampled model tells of it
    """

    mean: np.ndarray
    mean_se: np.ndarray
    variance: np.ndarray
    inclusion: np.ndarray
    mean_given: np.ndarray
    variance_given: np.ndarray

    @classmethod
    def from_conditional(
        cls,
        inclusion: np.ndarray,
        mean: np.ndarray,
        variance: np.ndarray,
        mean_se: np.ndarray,
        known: np.ndarray,
    ) -> Self:
        """From moments m and v given inclusion: E[β] = P m and Var[β] = P (v + (1 − P) m²).

        `mean_se` is the error of E[β]. Moments that are not `known` must be given as 0.
        """
        overall = inclusion * (variance + np.maximum(1 - inclusion, 0) * mean**2)
        mean_given, variance_given = np.where(known, [mean, variance], np.nan)
        return cls(inclusion * mean, mean_se, overall, inclusion, mean_given, variance_given)


class Precomputed(NamedTuple):
    """What is otherwise computed from the drawn models' columns: the fields of `Signs`, and R²."""

    positive: np.ndarray
    positive_se: np.ndarray
    r_squared: float


@dataclass(frozen=True)
class DrawnAverages:
    """Model averages under one pair of priors, estimated from a sample of models.

    The first six fields are those of `CoefficientMoments`. They are empty if the family gives no
    coefficients, and the sample is then all that is kept.

    slopes           (c) E[β] for the unit-length columns and response, to predict with
    noise            as in `Averages` under least squares, and otherwise E[σ²]
    drawn            the models behind covariances, joint inclusion and the sd of a prediction.
                     After MCMC they are draws, with repeats, and the first few stand for all
    weights          the share of the posterior that each of those stands for
    covariance       of the coefficients over those, less the fixed columns' own part. It may be
                     empty, and is then computed on request
    weight_variance  the sampling variance of each weight, if this is the run's only sample of
                     models; otherwise empty
    precomputed      only in a batch, which drops most of those models' columns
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
    weight_variance: np.ndarray
    precomputed: Precomputed | None = field(default=None, kw_only=True)

    @property
    def coefficients(self) -> CoefficientMoments:
        return CoefficientMoments(*(getattr(self, name) for name in CoefficientMoments._fields))


@dataclass(frozen=True)
class SizeSums:
    """An enumeration's sums over the models of each size, up to the cap.

    A model's weight is B · exp(the sum of its terms' prior log odds)/exp(scale). Pairs of priors
    that differ only in the prior on model size share one row of sums, their *channel*.

    channel       (pairs) each pair's row
    evaluated     (sizes) the number of models evaluated
    scale         (channels, sizes) the log of the unit of each size
    total         (channels, sizes) the weight of each size
    saturated     (channels, sizes) the part of it in saturated models
    inclusion     (channels, sizes, p) the part of it in models that hold each term
    omitted       (channels, sizes) the log of a bound on the weight that was pruned
    omitted_best  (channels, sizes) the log of a bound on the weight of one pruned model
    """

    channel: np.ndarray
    evaluated: np.ndarray
    scale: np.ndarray
    total: np.ndarray
    saturated: np.ndarray
    inclusion: np.ndarray
    omitted: np.ndarray
    omitted_best: np.ndarray


@dataclass(frozen=True)
class Subtrees:
    """A partition of the models, with each part's mass. A new draw picks a part, and enumerates it.

    Subtree i leaves the last `depths[i]` terms of `order` open. Of the others it holds those in
    `prefixes[i]`, where term j counts 2^j. That fixes its models, whatever enumerates them.

    leaders    incumbents: good models of each size, numbered likewise. They affect only the speed
    log_mass   (subtrees, pairs) log Σ B·P(model)
    skippable  (pairs) the log of the most that pruning may omit from one; empty with no tolerance
    seconds    (subtrees) roughly how long each takes on one core
    """

    order: np.ndarray
    prefixes: np.ndarray
    depths: np.ndarray
    leaders: np.ndarray
    log_mass: np.ndarray
    skippable: np.ndarray
    seconds: np.ndarray


@dataclass(frozen=True)
class EnumerationRecord(LazyFields):
    """What any exact enumeration leaves. All but `sums` go by pair, and there may be no `averages`.

    `draws` are independent ones from each pair's posterior. Release 0.1.0 kept none. After a run,
    all but the `sums` may be computed only when they are first read, saved or pickled.
    """

    sums: SizeSums
    top: tuple[Ranking, ...]
    averages: tuple[Averages | DrawnAverages, ...]
    draws: tuple[Models, ...]


@dataclass(frozen=True)
class FullRecord(EnumerationRecord):
    """Of the full enumeration."""

    subtrees: Subtrees

    @property
    def chunks(self) -> int:
        return len(self.subtrees.depths)

    @property
    def awaits_second_pass(self) -> bool:
        """Whether the run computed the sums alone."""
        return isinstance(vars(self)["subtrees"], Deferred)


@dataclass(frozen=True)
class SumsRecord:
    """Of a full enumeration so short that the rest of its record is computed again when read."""

    sums: SizeSums


@dataclass(frozen=True)
class ChunkedRecord(EnumerationRecord):
    """Of an enumeration that keeps no partition of its models, only its number of chunks."""

    chunks: int


@dataclass(frozen=True, eq=False)
class Chains:
    """What MCMC leaves under one pair. `draws` has as many of each chain, chain by chain."""

    posterior: Posterior
    top: Ranking
    draws: Models
    averages: DrawnAverages | None


@dataclass(frozen=True)
class SampleRecord:
    """What MCMC leaves. `weighed` counts the models that the chains evaluated, with repeats.

    Each pair's draws divide into `chains` equal batches, each of one or more of its chains.
    """

    chains: int
    weighed: int
    pairs: tuple[Chains, ...]

    @property
    def chunks(self) -> int:
        return self.chains * len(self.pairs)


Record = FullRecord | ChunkedRecord | SampleRecord


@dataclass(frozen=True)
class Stored:
    """All that a result file holds. `shown` is the pair of priors that the result presents."""

    problem: Problem
    record: Record | SumsRecord
    shown: Pair
    package_version: str
