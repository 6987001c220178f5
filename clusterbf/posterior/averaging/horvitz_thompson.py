"""Model-averaged moments from a sample of models whose posterior probabilities π are known.

Each sampled model enters with its exact π(γ). Term j's remaining mass, P(j) − Σ π(γ) over the
sampled γ that hold j, is spread over those models in proportion to π(γ)(1 − q(γ))/q(γ), where q(γ)
is the probability that γ was sampled (Horvitz-Thompson weights: see `sample.Strata`).

That mass is known, so the only sampling error is in the moments within it. With w a model's weight
given j, r the part of it that is such a remainder, and m its mean of the coefficient,

    Var[estimate] ≈ Σ w r (m − m̄)²,    where m̄ = Σ r m / Σ r.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clusterbf.posterior.model_sets import indicators
from clusterbf.posterior.moments import ModelMoments
from clusterbf.posterior.records import CoefficientMoments
from clusterbf.posterior.rescaling import contributing_terms, rescaling
from clusterbf.posterior.sample import PROBABILITY_ERROR, Strata
from clusterbf.problem.problem import Problem

_MIN_RESOLVED_INCLUSION = 1e-9
"""An enumeration truncates negligible weights, so it may miss most of a smaller probability."""
_MIN_PLAUSIBLE_RATIO = 0.85
"""Below this share of the sample's own estimate, such a probability is taken to be truncated."""


class Entries(NamedTuple):
    """By coefficient `row` and `model` of a `term`: the `StratumWeights`, and the exact moments."""

    row: np.ndarray
    model: np.ndarray
    term: np.ndarray
    weight: np.ndarray
    remainder: np.ndarray
    unexplained: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def moments(
    problem: Problem,
    parts: Sequence[tuple[Strata, ModelMoments]],
    inclusion: np.ndarray,
    noise: float,
) -> CoefficientMoments:
    """Each term's stratum, and that of all models, is in one of the `parts`. `noise` is E[σ²]."""
    units, source, p = rescaling(problem), problem.reported.source, problem.p
    for strata, _ in parts:
        mass = np.exp(strata.log_probability) + np.exp(strata.log_remainder)
        estimate = np.bincount(strata.term, mass, p + 1)[:p]
        truncated = inclusion < np.minimum(_MIN_RESOLVED_INCLUSION, _MIN_PLAUSIBLE_RATIO * estimate)
        inclusion = np.where(truncated, estimate, inclusion)
    fields = zip(*(entries_of(problem, *part, inclusion) for part in parts), strict=True)
    row, _, term, weight, remainder, unexplained, mean, variance = map(np.concatenate, fields)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(row, values, len(source))

    inclusion = np.append(inclusion, 1)
    scale = np.maximum(inclusion, 1e-300)[term]
    probability = total(scale * weight)
    scale /= np.maximum(probability, 1e-300)[row]
    weight, remainder = weight * scale, remainder * scale
    centre = total(weight * mean)
    deviation = mean - centre[row]
    variance = total(weight * (variance + deviation**2)) + noise * units.fixed_leverage
    spread = np.where(np.isnan(variance), total(weight * deviation**2) + centre**2, variance)

    # A coefficient that several terms add to has no known probability, so its whole mean varies.
    of_set = source >= p
    of_remainder = (total(remainder * deviation) / np.maximum(total(remainder), 1e-300))[row]
    error = total(weight * remainder * np.where(of_set[row], mean, deviation - of_remainder) ** 2)
    error += spread * (total(weight * unexplained) ** 2 + PROBABILITY_ERROR**2)
    probability = np.where(of_set, np.minimum(probability, 1), inclusion[np.minimum(source, p)])
    return CoefficientMoments.from_conditional(
        probability, centre + units.offset, variance, probability * error**0.5, total(weight) > 0
    )


def entries_of(
    problem: Problem, strata: Strata, fitted: ModelMoments, inclusion: np.ndarray
) -> Entries:
    """A model with several of the terms that add to a coefficient is shared among them."""
    p, (weight, remainder, unexplained) = problem.p, strata.weights(inclusion)
    members = indicators(contributing_terms(problem), p + 1)
    at, row = members.T.tocsr()[strata.term].nonzero()
    model, sharers = strata.model[at], np.ones(len(at))
    if (several := problem.reported.source[row] >= p).any():
        held = indicators(strata.models, p + 1)[model[several]].multiply(members[row[several]])
        sharers[several] = held.sum(axis=1)
    weights = weight[at] / sharers, remainder[at] / sharers, unexplained[at]
    moments = fitted.along(rescaling(problem).slope, model, row)
    return Entries(row, model, strata.term[at], *weights, *moments)
