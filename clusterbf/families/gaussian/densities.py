"""A coefficient's posterior: a point mass at zero, and a mixture of Student densities.

The mixture is over evenly spaced quantiles of the models that hold the coefficient, each with a
value of g from a low-discrepancy sequence. So the curve is smooth, and the same every time.
"""

from typing import cast

import numpy as np
from scipy.special import stdtrit

from clusterbf.families.gaussian.student import student_mixture
from clusterbf.posterior import coefficients
from clusterbf.posterior.mixture import Density, Mixture
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.rescaling import Rescaling, contributing_terms, rescaling
from clusterbf.posterior.sample import ModelSample, given_any
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios

ENUMERATION_SECONDS = 0.2
"""All the models are used if fitting them takes no more nominal seconds than this."""

_COMPONENTS, _POINTS = 2048, 160
_TAIL = 0.001
"""What the curve may leave out on each side, before its margin."""


class _KroneckerSequence:
    """In a random generator's place: the multiples of (1 + √square)/2, modulo 1."""

    def __init__(self, square: int) -> None:
        self.step = (1 + square**0.5) / 2

    def random(self, count: int) -> np.ndarray:
        return (0.5 + self.step * np.arange(count)) % 1


def densities(view: ModelPosterior, rows: np.ndarray) -> list[Density]:
    """Of these rows of the table of coefficients, in the data's units."""
    p, sources = view.problem.p, contributing_terms(view.problem)[rows]
    terms = sources.terms[sources.terms < p]
    if view.can_enumerate(ENUMERATION_SECONDS):
        whole, by_term = view.all_models(), {term: view.all_models(term) for term in terms.tolist()}
    else:
        whole, by_term = view.given_inclusion(terms, "Densities")
    table = coefficients.moments(view) if view.averaged else None
    units, found = rescaling(view.problem), []
    for row, source in zip(rows.tolist(), sources, strict=True):
        sample, inclusion = whole, 1.0
        if source != (p,):
            sample, inclusion = given_any(by_term, list(source), view.posterior.inclusion)
        inclusion = inclusion if table is None else table["inclusion"].iloc[row]
        if len(sample):
            found.append(_curve(inclusion, _mixture(view, units, row, sample)))
        else:
            found.append(Density.without_curve(1 - inclusion))
    return found


def _mixture(view: ModelPosterior, units: Rescaling, row: int, sample: ModelSample) -> Mixture:
    """Equally weighted components, by systematic resampling of the models."""
    problem, order = view.problem, np.argsort(sample.models.unique_inverse(), kind="stable")
    picked = (
        sample.weights[order].cumsum().searchsorted((np.arange(_COMPONENTS) + 0.5) / _COMPONENTS)
    )
    used, which = np.unique(order[picked], return_inverse=True)
    models, vector = sample.models[used], units.slope[[row]].toarray().T
    batches, (estimate, leverage) = list(fit_models(problem, models)), np.zeros((2, len(used), 1))
    for fits in batches:
        estimate[fits.positions], leverage[fits.positions] = fits.along(vector)
    rank, q = (each[which] for each in ranks_and_ratios(batches))
    uniform = cast(np.random.Generator, _KroneckerSequence(5))
    u = view.prior.draw_shrinkage(rank, q, problem.effective_size(models)[which], uniform)
    given = u[:, None], q[:, None], estimate[which], leverage[which], units.fixed_leverage[row]
    return student_mixture(problem, np.full(len(u), 1 / len(u)), *given, units.offset[row])


def _curve(inclusion: float, mixture: Mixture) -> Density:
    """Under `eb-local`, a model that is shrunk all the way to zero adds to the point mass."""
    _, location, squared_scale, df = mixture
    smooth = squared_scale[:, 0] > 0
    spike = max(1 - inclusion * np.mean(smooth | (location[:, 0] != 0)), 0)
    if not (count := int(smooth.sum())):
        return Density.without_curve(spike, "Its models leave it no spread.")
    mixture = Mixture(np.full(count, 1 / count), location[smooth], squared_scale[smooth], df)
    # Half of the points go where the probability is, so that a narrow peak gets its share.
    standard = stdtrit(df, _KroneckerSequence(2).random(count))[:, None]
    tail, draws = max(_TAIL, 0.04 / df**2), mixture.location + mixture.squared_scale**0.5 * standard
    dense = np.quantile(draws, np.linspace(tail, 1 - tail, _POINTS))
    margin = (dense[-1] - dense[0]) / 10
    at = np.union1d(dense, np.linspace(dense[0] - margin, dense[-1] + margin, _POINTS))
    return Density.of(spike, mixture, at)
