"""P(β > 0 | its term is in), for each coefficient of the linear model.

Within a model it is a mixture of Student probabilities over g: see `student`. Where the models are
few, all are averaged. Otherwise a weighted sample of top models and draws stands for them, with
three reductions of the variance:

- **Rao-Blackwellisation.** Each model tells of every term, through the pair of models with and
  without it. So an unlikely term is as well known as a likely one.
- **Calibration** of the weights to the inclusion probabilities.
- **Control variates**: the exact posterior means, if the run has them, and pairs of indicators.

A term that heredity, a cap or a rival keeps out of those pairs gets the models of `insertion`. One
that is beyond the budget takes Student's distribution with its mean and sd given inclusion.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from clusterbf._util.slices import slices
from clusterbf.families.gaussian.interpolation import Quadrature, log_bayes_factor
from clusterbf.families.gaussian.neighbours import GaussianNeighbours
from clusterbf.families.gaussian.student import student_mixture
from clusterbf.models import Models
from clusterbf.posterior import coefficients
from clusterbf.posterior.averaging.horvitz_thompson import entries_of
from clusterbf.posterior.conditional import Signs
from clusterbf.posterior.insertion import insert_terms
from clusterbf.posterior.mixture import Mixture
from clusterbf.posterior.model_posterior import ModelPosterior
from clusterbf.posterior.model_sets import first_occurrences, holds
from clusterbf.posterior.rescaling import contributing_terms, holding, rescaling
from clusterbf.posterior.sample import UNLIKELY, ModelSample
from clusterbf.priors.listing import allowed_models
from clusterbf.problem.least_squares import (
    LeastSquaresFits,
    available_terms,
    fit_models,
    ranks_and_ratios,
)

ENUMERATION_SECONDS, ENUMERATION_SECONDS_AT_NEED = 0.025, 0.3
"""Nominal budgets for fitting every model: at once, and where the draws prove too few."""

_SAMPLE_SECONDS, _SECONDS_PER_ENTRY, _SECONDS_PER_COLUMN = 1.0, 2.5e-7, 1e-8
_SECONDS_PER_INVERSE = 1e-8 / 30
"""Of a symmetric w × w matrix, in units of w³."""
_FIRST_DRAWS, _MIN_DRAWS = 4096, 64
_TARGET_SE, _SE_FOR_COSTLIER_WAYS = 5e-4, 7e-4
_SE_FOR_INSERTION, _COVERAGE_ERROR = 4e-3, 0.25
"""A standard error, and a relative error in the term's probability, that call for other models."""
_MAX_PAIRED_CONTROLS, _DRAWS_PER_CONTROL = 26, 40
_MAX_TERMS = 100
"""That are flipped, in a result that keeps only some of its many columns."""
_MAX_MODELS_TO_REDRAW = 2**24
"""For a result that kept no draws."""
_NUMBERS_AT_ONCE = 1 << 18


class _Table(NamedTuple):
    """(models, coefficients): the share of the model with the term in, its P(β > 0) and E[β]."""

    share: np.ndarray
    positive: np.ndarray
    mean: np.ndarray


def signs(view: ModelPosterior) -> Signs:
    """All NaN for a result of release 0.1.0 with too many models to draw from again."""
    problem, within = view.problem, _WithinModels(view)
    rows, source = np.arange(len(problem.reported.names)), problem.reported.source
    if view.can_enumerate(ENUMERATION_SECONDS):
        return Signs(within.over_all_models(rows), np.zeros(len(rows)))
    if lacks_draws(view):
        return Signs(*np.full((2, len(rows)), np.nan))
    found = coefficients.averaged_moments(view)
    inclusion, mean, variance = found.inclusion, found.mean_given, found.variance_given.clip(0)
    if not len(draws := view.own_draws("Coefficients")):
        draws = view.new_draws(8 * _FIRST_DRAWS, "Coefficients")
    if not view.has_all_columns:
        likely = view.most_probable(_MAX_TERMS)
        rows = rows[
            np.isin(source, likely[available_terms(problem)[likely]]) | (inclusion > UNLIKELY)
        ]
        rows = np.sort(rows[np.argsort(-inclusion[rows], kind="stable")[: 4 * _MAX_TERMS]])
    exact_mean = np.full(len(mean), np.nan) if view.averaged_by_draws else mean
    positive, se, covered = _from_draws(within, draws, rows, exact_mean)
    poor = ~(np.abs(covered - inclusion) < _COVERAGE_ERROR * inclusion) | (se > _SE_FOR_INSERTION)
    # A term can't be added beside its rival, and the few draws that hold it hide their own error.
    poor |= np.isin(source, [*chain(*problem.space.exclusive)])
    poor &= inclusion < UNLIKELY
    rough = poor | (se > _SE_FOR_COSTLIER_WAYS)
    if rough.any() and view.can_enumerate(ENUMERATION_SECONDS_AT_NEED):
        positive[rough], se[rough] = within.over_all_models(np.flatnonzero(rough)), 0
    elif not view.has_all_columns:
        positive[poor] = se[poor] = np.nan
    elif poor.any():
        positive[poor], se[poor] = _by_insertion(view, draws, np.flatnonzero(poor), exact_mean)
    positive = np.where(np.isnan(positive), _from_moments(view, mean, variance), positive)
    return Signs(positive.clip(0, 1), se)


def lacks_draws(view: ModelPosterior) -> bool:
    """Whether the run kept no draws, and new ones would take too long."""
    return view.problem.space.count > _MAX_MODELS_TO_REDRAW and not len(view.own_draws(""))


class _WithinModels:
    """Each model's own P(β > 0) and E[β], for coefficients at some `rows`."""

    def __init__(self, view: ModelPosterior) -> None:
        self.view, self.problem, self.rule = view, view.problem, Quadrature(view.prior, 5, 1 / 6)
        self.units = rescaling(view.problem)
        self.fixed_leverage = self.units.fixed_leverage

    def over_all_models(self, rows: np.ndarray) -> np.ndarray:
        """Each model is fitted once, for both its probability and its signs."""
        view, problem, (above, mass) = self.view, self.problem, np.zeros((2, len(rows)))
        every = allowed_models(problem.space)
        log_prior = view.model_prior.log_probability(every) - view.posterior.log_normalizer
        every, log_prior = every[log_prior > -np.inf], log_prior[log_prior > -np.inf]
        for part in slices(len(every), 8 * _NUMBERS_AT_ONCE // len(rows)):
            models = every[part]
            batches = list(fit_models(problem, models, exact=False))
            fits = *ranks_and_ratios(batches), problem.effective_size(models)
            weights = np.exp(log_bayes_factor(view.prior, *fits) + log_prior[part])
            table = self.table(models, rows, flipping=False, batches=batches)
            above += weights @ (table.share * table.positive)
            mass += weights @ table.share
        return coefficients.conditional(above, mass).clip(0, 1)

    def table(
        self,
        models: Models,
        rows: np.ndarray,
        flipping: bool,
        batches: Sequence[LeastSquaresFits] = (),
    ) -> _Table:
        """With `flipping`, a coefficient that is one term's alone is Rao-Blackwellised.

        `batches` has the models' fits, if those are made already.
        """
        problem, slope = self.problem, self.units.slope[rows]
        source, (row, column) = problem.reported.source[rows], slope.nonzero()
        alone = flipping & (source >= 0) & (source < problem.p) & (self.fixed_leverage[rows] == 0)
        alone[row[problem.owners[column] != source[row]]] = False
        flipped, others = np.flatnonzero(alone), np.flatnonzero(~alone)
        vectors, held = (
            slope[others].T.toarray(),
            holding(problem, models, source[others]).toarray(),
        )
        table, effective = (
            _Table(*np.zeros((3, len(models), len(rows)))),
            problem.effective_size(models),
        )

        def fill(model: np.ndarray, at: np.ndarray, share: np.ndarray, *fit: np.ndarray) -> None:
            mixture, table.share[model, at] = self._mixture(rows[at], *fit), share
            table.positive[model, at], table.mean[model, at] = mixture.positive(), mixture.mean

        def fill_others(batch: LeastSquaresFits) -> None:
            for part in slices(
                len(batch), _NUMBERS_AT_ONCE // (len(others) * (batch.width + 4) + 1)
            ):
                fits = batch[part]
                own, at = held[fits.positions].nonzero()
                model, along = fits.positions[own], (each[own, at] for each in fits.along(vectors))
                u = self.rule.nodes(fits.rank, fits.q, effective[fits.positions])
                fill(model, others[at], np.ones(1), u[:, own], fits.q[own], *along)

        if not len(flipped):
            for fits in batches or fit_models(problem, models, exact=False):
                fill_others(fits)
            return table
        terms, places = np.unique(source[flipped], return_inverse=True)
        neighbours = GaussianNeighbours(self.view.fitter, terms)
        combine = neighbours.combinations(slope[flipped], places)
        for flips in neighbours.flips(models):
            fill_others(flips.fits.bases)
            share, (base, place, dropped) = expit(flips.added - flips.score[:, None]), flips.drops
            share[base, place] = expit(flips.score[base] - dropped)
            base, at = share[:, places].nonzero()
            rank, q, sizes, *along = combine(flips, base, at)
            u = self.rule.nodes(rank, q, sizes)
            fill(flips.positions[base], flipped[at], share[base, places[at]], u, q, *along)
        return table

    def _mixture(self, row: np.ndarray, *fit: np.ndarray) -> Mixture:
        """Over g, for each entry's coefficient, from its nodes u, Q, aᵀβ̂ and aᵀ(VᵀV)⁻¹a."""
        u, q, estimate, leverage = fit
        given = u, q, estimate, leverage, self.fixed_leverage[row], self.units.offset[row]
        return student_mixture(self.problem, self.rule.weights, *given)


def _from_draws(
    within: _WithinModels, draws: Models, rows: np.ndarray, exact_mean: np.ndarray
) -> np.ndarray:
    """As `_estimate`, and NaN but in these rows. Those that need more than a few draws get all."""
    view, problem = within.view, within.problem
    found, used = np.full((3, len(exact_mean)), np.nan), 0
    columns = draws[:256].sum(problem.widths).mean()
    for most in _FIRST_DRAWS, len(draws):
        seconds = view.fitter.marginal.fit_seconds(columns)
        seconds = seconds + len(rows) * (_SECONDS_PER_ENTRY + _SECONDS_PER_COLUMN * columns)
        flipped = problem.widths[np.isin(np.arange(problem.p), problem.reported.source[rows])]
        seconds = max(seconds, _SECONDS_PER_INVERSE * np.sum(flipped**3.0))
        count = min(most, len(draws), max(int(_SAMPLE_SECONDS / seconds), _MIN_DRAWS))
        if len(rows) and count > used:
            sample, used = view.sample_of(draws[:count]), count
            table = within.table(sample.models, rows, flipping=True)
            found[:, rows] = _estimate(sample, table, exact_mean[rows])
            se = found[1, rows]
            if count > _FIRST_DRAWS and not view.sampled and (se > _SE_FOR_COSTLIER_WAYS).any():
                controls = _paired_controls(view, sample, table, rows, se)
                found[:, rows] = _estimate(sample, table, exact_mean[rows], controls)
            rows = rows[found[1, rows] > _TARGET_SE]
    return found


def _paired_controls(
    view: ModelPosterior, sample: ModelSample, table: _Table, rows: np.ndarray, se: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Control variates (models, s) from pairs of the roughest terms, and their true means.

    A term's share has the same mean as its indicator, also within the models that hold any other
    term. That needs exact top models: the error of a sampled normaliser would be magnified.
    """
    source, p, drawn = view.problem.reported.source[rows], view.problem.p, sample.variance > 0
    order = np.argsort(-se, kind="stable")
    order = order[(source[order] >= 0) & (source[order] < p)]
    most = min(int((2 * drawn.sum() / _DRAWS_PER_CONTROL) ** 0.5), _MAX_PAIRED_CONTROLS)
    order = order[first_occurrences(source[order])][:most]
    terms = source[order]
    held = holds(sample.models, terms, p).T.astype(np.float32, order="C")
    share = table.share[:, order].T.astype(np.float32, order="C")
    both = held[:, drawn] @ held[:, drawn].T
    only = both.diagonal()[:, None] - both
    neither = drawn.sum() - both - only - only.T
    # With a cell that the draws hardly meet, a control's mean is off by more than they show.
    a, b = np.triu(np.min([both, only, only.T, neither], 0) >= _DRAWS_PER_CONTROL).nonzero()
    single, difference = np.minimum(both, neither).diagonal() >= _DRAWS_PER_CONTROL, share - held
    first, means = difference, np.zeros(len(a))
    if exact := view.exact_averages:
        first, means = share, 2 * exact.both[terms[a], terms[b]]
    controls = np.vstack(
        [held[single], difference[single], first[a] * held[b] + first[b] * held[a]]
    )
    return controls.T, np.concatenate(
        [held[single] @ sample.weights, np.zeros(single.sum()), means]
    )


def _estimate(
    sample: ModelSample,
    table: _Table,
    exact_mean: np.ndarray,
    controls: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ratio estimate of P(β > 0 | in), its standard error, and the sample's own P(in).

    The models' means are a control variate wherever the `exact_mean` given inclusion is not NaN.
    """
    mass = sample.weights @ table.share
    share = np.tile(table.share / np.where(mass > 0, mass, np.inf), 2)
    values = np.hstack([table.positive, table.mean])
    means = sample.weights @ (values * share)
    residuals = (values - means) * share
    if controls is not None:
        shift, residuals, _ = sample.control_variates(residuals, *controls)
        means += shift
    # A very unlikely term's `share` is vast, so it is scaled before it is squared.
    residuals = residuals * np.sqrt(sample.variance)[:, None]
    (positive, mean), (residuals, control) = np.split(means, 2), np.hsplit(residuals, 2)
    se = np.linalg.norm(residuals, axis=0)
    slope = (residuals * control).sum(axis=0) / np.maximum((control**2).sum(axis=0), 1e-300)
    slope[np.isnan(exact_mean)] = 0
    positive += np.clip(np.nan_to_num(slope * (exact_mean - mean)), -4 * se, 4 * se)
    se = np.linalg.norm(residuals - slope * control, axis=0)
    return np.where(mass > 0, positive, np.nan), se, mass


def _from_moments(view: ModelPosterior, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """P(β > 0) if the coefficient had Student's distribution with these moments."""
    df, known = view.problem.residual_df, ~np.isnan(mean + variance)
    squared_scale = np.where(known, variance, 1) * max(df - 2, 1) / df
    student = Mixture(np.ones(1), np.where(known, mean, 0)[None], squared_scale[None], df)
    return np.where(known, student.positive(), np.nan)


def _by_insertion(
    view: ModelPosterior, draws: Models, rows: np.ndarray, exact_mean: np.ndarray
) -> np.ndarray:
    """(2, rows): estimates and standard errors, from models that are made for these terms."""
    problem, fitter, draws = view.problem, view.fitter, draws[:_FIRST_DRAWS]
    pool = view.top_and_draws(view.top.models[: len(draws) // 4], draws)
    terms = contributing_terms(problem)[rows].terms
    strata, fitted = insert_terms(fitter, view.posterior, pool, terms, fitter.moments)
    entries = entries_of(problem, strata, fitted, view.posterior.inclusion)
    mass, found = (
        view.posterior.inclusion.clip(1e-300)[entries.term],
        np.full((2, len(rows)), np.nan),
    )
    for place, row in enumerate(rows.tolist()):
        if (own := entries.row == row).any():
            scale, mean = mass[own] / mass[own].max(), entries.mean[own]
            weights, models = entries.weight[own] * scale, strata.models[entries.model[own]]
            sample = ModelSample(models, weights, weights * entries.remainder[own] * scale)
            columns = np.ones(len(mean)), _from_moments(view, mean, entries.variance[own]), mean
            table = _Table(*(column[:, None] for column in columns))
            found[:, place] = np.ravel(_estimate(sample, table, exact_mean[[row]])[:2])
    return found
