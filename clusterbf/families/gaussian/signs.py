"""P(β > 0, given that its term is in).

Given a model and g, a coefficient has Student's distribution, so each model's own probability is
exact. Where the models are few, all are averaged. Otherwise the top models and the draws stand for
them, and each of those tells of every term: by the model with that term put in, if it is out.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from clusterbf.families.gaussian import evidence
from clusterbf.families.gaussian.flips import Flips
from clusterbf.families.gaussian.known_averages import UNLIKELY
from clusterbf.families.gaussian.nodes import Nodes
from clusterbf.models import Models
from clusterbf.posterior import coefficients, sample
from clusterbf.posterior.estimate import Averages, Signs
from clusterbf.posterior.quantiles import strips
from clusterbf.posterior.rescaling import flags, holding, rescaling
from clusterbf.posterior.sample import Weighted
from clusterbf.posterior.view import View
from clusterbf.problem.cholesky_fits import fit_quickly
from clusterbf.problem.least_squares import Fits

_WORK_OF_ALL, _WORK_OF_ALL_AT_NEED = 2.5e6, 3e7
"""Of weighing every model: at once, and where the draws turn out to be too few."""
_WORK_OF_DRAWS, _WORK_OF_AN_ENTRY = 1e8, 25
_WORK_OF_AN_INVERSE = 1 / 30
"""Of a symmetric w by w matrix, in units of w³."""
_FIRST_DRAWS, _FEWEST_DRAWS = 4096, 64
_ENOUGH, _WORTH_MORE = 5e-4, 7e-4
"""Standard errors that need no more draws, and no costlier way."""
_POORLY_MET, _UNCOVERED = 4e-3, 0.25
"""A standard error, and a relative error in the term's probability, that call for other models."""
_MOST_PAIRED, _DRAWS_FOR_A_CONTROL = 26, 40
_MOST_TERMS = 100
"""Of a large problem: the others are too many to put in one by one."""
_WALKED_AGAIN = 2**24
"""The most models, for a result that kept no draws."""
_NUMBERS_AT_ONCE = 1 << 18
_CELLS = 4096


class _Table(NamedTuple):
    """By model and coefficient: the share that holds it, and there P(β > 0) and E[β]."""

    share: np.ndarray
    positive: np.ndarray
    mean: np.ndarray


def signs(view: View) -> Signs:
    problem, moments, within = view.problem, coefficients.moments(view), _Signs(view)
    wanted = ["inclusion", "mean_given_inclusion", "sd_given_inclusion"]
    inclusion, mean, sd = moments[wanted].to_numpy().T
    rows = np.arange(len(mean))
    if sample.few(view, _WORK_OF_ALL):
        return Signs(within.of_all(rows), np.zeros(len(rows)))
    if not len(drawn := _draws(view)):
        return Signs(*np.full((2, len(rows)), np.nan))
    if problem.regression.large:
        likely = view.most_probable(_MOST_TERMS)
        likely = likely[evidence.weighable(problem)[likely]]
        rows = rows[np.isin(problem.reported.source, likely) | (inclusion > UNLIKELY)]
        rows = np.sort(rows[np.argsort(-inclusion[rows], kind="stable")[: 4 * _MOST_TERMS]])
    exact = np.full(len(mean), np.nan) if view.averaged_by_draws else mean
    found, se, met = _from_draws(within, drawn, rows, exact)
    poor = ~(np.abs(met - inclusion) < _UNCOVERED * inclusion) | (se > _POORLY_MET)
    # A term can't be put in beside its rival, and the few draws that hold it hide their own error.
    poor |= np.isin(problem.reported.source, [*chain(*problem.space.exclusive)])
    poor &= inclusion < UNLIKELY
    if (rough := poor | (se > _WORTH_MORE)).any() and sample.few(view, _WORK_OF_ALL_AT_NEED):
        found[rough], se[rough] = within.of_all(np.flatnonzero(rough)), 0
    elif problem.regression.large:
        found[poor] = se[poor] = np.nan
    elif poor.any():
        found[poor], se[poor] = _put_in(view, drawn[:_FIRST_DRAWS], np.flatnonzero(poor), exact)
    found = np.where(np.isnan(found), _from_moments(view, mean, sd**2), found)
    return Signs(found.clip(0, 1), se)


def _draws(view: View) -> Models:
    drawn = sample.at_hand(view, "Coefficients")
    if len(drawn) or view.problem.space.count > _WALKED_AGAIN:
        return drawn
    rng = np.random.default_rng(0)
    return view.estimate.draw_models(view.require_pair(""), 8 * _FIRST_DRAWS, rng, None)


def _from_draws(within: "_Signs", drawn: Models, rows: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """As `_averaged`, and NaN but in these rows. Those that need more than a few draws get all."""
    view, problem = within.view, within.problem
    found, used = np.full((3, len(exact)), np.nan), 0
    columns = drawn[:256].sum(problem.widths).mean()
    for most in _FIRST_DRAWS, len(drawn):
        work = evidence.work(problem, columns) + len(rows) * (_WORK_OF_AN_ENTRY + columns)
        # To flip a term of w columns is to invert a w by w matrix, which a wide factor makes dear.
        flipped = problem.widths[np.isin(np.arange(problem.p), problem.reported.source[rows])]
        work = max(work, _WORK_OF_AN_INVERSE * np.sum(flipped**3.0))
        count = min(most, len(drawn), max(int(_WORK_OF_DRAWS / work), _FEWEST_DRAWS))
        if len(rows) and count > used:
            some, used = sample.matched(view, sample.with_top(view, drawn[:count])), count
            table = within.table(some.models, rows, flipping=True)
            found[:, rows] = _averaged(some, table, exact[rows])
            if count > _FIRST_DRAWS and not view.sampled and (found[1, rows] > _WORTH_MORE).any():
                controls = _controls(view, some, table, rows, found[1, rows])
                found[:, rows] = _averaged(some, table, exact[rows], controls)
            rows = rows[found[1, rows] > _ENOUGH]
    return found


def _controls(
    view: View, some: Weighted, table: _Table, rows: np.ndarray, se: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers for each model that go with pairs of the roughest terms, and their true means.

    A term's share has the same mean as its flag, in the models with any other term too. That needs
    the top models' exact probabilities: the error of a sampled normaliser would be magnified.
    """
    source, p = view.problem.reported.source[rows], view.problem.p
    order = np.argsort(-se, kind="stable")
    order = order[(source[order] >= 0) & (source[order] < p)]
    order = order[np.sort(np.unique(source[order], return_index=True)[1])]
    most = int((2 * np.count_nonzero(some.repeats) / _DRAWS_FOR_A_CONTROL) ** 0.5)
    order = order[: min(most, _MOST_PAIRED)]
    terms = source[order]
    held = sample.holds(some.models, terms, p).T.astype(np.float32, order="C")
    share = table.share[:, order].T.astype(np.float32, order="C")
    drawn = held[:, some.repeats > 0]
    together = drawn @ drawn.T
    only = together.diagonal()[:, None] - together
    neither = drawn.shape[1] - together - only - only.T
    # With a cell that the draws hardly meet, a control's mean is off by more than they show.
    a, b = np.triu(np.min([together, only, only.T, neither], 0) >= _DRAWS_FOR_A_CONTROL).nonzero()
    single = np.minimum(together, neither).diagonal() >= _DRAWS_FOR_A_CONTROL
    averages, apart = view.require_averages(""), share - held
    first, both = apart, np.zeros(len(a))
    if isinstance(averages, Averages):
        first, both = share, 2 * averages.both[terms[a], terms[b]]
    controls = np.vstack([held[single], apart[single], first[a] * held[b] + first[b] * held[a]]).T
    return controls, np.concatenate([held[single] @ some.weight, np.zeros(single.sum()), both])


def _averaged(
    some: Weighted,
    table: _Table,
    exact: np.ndarray,
    controls: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of P(β > 0), its standard error, and the probability that the models give its term.

    Where the `exact` mean is known, what the models' own means err by shows how this one does.
    """
    met = some.weight @ table.share
    share = table.share / np.where(met > 0, met, np.inf)
    both = np.hstack([table.positive, table.mean])
    means = some.weight @ (both * np.tile(share, 2))
    apart = (both - means) * np.tile(share, 2)
    if controls is not None:
        change, apart, _ = sample.regressed(some, apart, *controls)
        means += change
    # A very unlikely term's `share` is vast, so it is scaled before it is squared.
    apart = apart * np.sqrt(some.variance)[:, None]
    (found, centre), (apart, control) = np.split(means, 2), np.hsplit(apart, 2)
    se = np.linalg.norm(apart, axis=0)
    slope = (apart * control).sum(axis=0) / np.maximum((control**2).sum(axis=0), 1e-300)
    slope[np.isnan(exact)] = 0
    found += np.clip(np.nan_to_num(slope * (exact - centre)), -4 * se, 4 * se)
    se = np.linalg.norm(apart - slope * control, axis=0)
    return np.where(met > 0, found, np.nan), se, met


class _Signs:
    def __init__(self, view: View) -> None:
        self.view, self.problem, self.nodes = view, view.problem, Nodes(view.prior, 5, 1 / 6)
        self.offset, self.slope, root = rescaling(view.problem)
        self.rest = (root**2).sum(axis=1)

    def of_all(self, rows: np.ndarray) -> np.ndarray:
        models, weight, _ = sample.every(self.view)
        above, whole = np.zeros((2, len(rows)))
        for some in strips(len(models), 8 * _NUMBERS_AT_ONCE // len(rows)):
            table = self.table(models[some], rows, flipping=False)
            above += weight[some] @ (table.share * table.positive)
            whole += weight[some] @ table.share
        return coefficients.ratio(above, whole).clip(0, 1)

    def table(self, models: Models, rows: np.ndarray, flipping: bool) -> _Table:
        """For these coefficients. One that is a single term's alone is found by flipping that."""
        problem, slope = self.problem, self.slope[rows]
        source, (row, column) = problem.reported.source[rows], slope.nonzero()
        alone = flipping & (source >= 0) & (source < problem.p) & (self.rest[rows] == 0)
        alone[row[problem.owners[column] != source[row]]] = False
        groups = []
        for width in np.unique(problem.widths[source[alone]]).tolist():
            at = np.flatnonzero(alone)[problem.widths[source[alone]] == width]
            terms, which = np.unique(source[at], return_inverse=True)
            groups.append((at, Flips(self.view, terms, models, slope[at], which)))
        others = np.flatnonzero(~alone)
        across = slope[others].T.toarray()
        held = holding(problem, models, source[others]).toarray()
        table = _Table(*np.zeros((3, len(models), len(rows))))

        def fill(fits: Fits, at: np.ndarray, share: np.ndarray, *given: np.ndarray) -> None:
            model, place = share.nonzero()
            into = fits.positions[model], at[place]
            entries = (np.broadcast_to(each, share.shape)[model, place] for each in given)
            table.share[into] = share[model, place]
            table.positive[into], table.mean[into] = self._given_model(rows[into[1]], *entries)

        flipped = sum(flips.columns.size * flips.columns.shape[1] for _, flips in groups)
        for fits in _in_strips(fit_quickly(problem, models), len(rows), flipped):
            some, taken = models[fits.positions], across[fits.columns]
            estimate = (fits.estimate[:, None] @ taken)[:, 0]
            roots = fits.root.swapaxes(1, 2) @ taken
            whole = (each[:, None] for each in (fits.rank, fits.q, problem.effective_size(some)))
            inverse = np.einsum("mkr,mkr->mr", roots, roots)
            fill(fits, others, held[fits.positions], *whole, estimate, inverse)
            for at, flips in groups:
                fill(fits, at, *flips(some, fits))
        return table

    def _given_model(
        self,
        row: np.ndarray,
        rank: np.ndarray,
        q: np.ndarray,
        effective: np.ndarray,
        estimate: np.ndarray,
        inverse: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Given u, the centre is offset + t β̂, and scale² (u + tQ)(t inverse + rest)/(n − k0)."""
        u, residual_df = self.nodes(rank, q, effective), self.problem.residual_df
        t = 1 - u
        centre = self.offset[row] + t * estimate
        scale = np.sqrt(np.maximum((u + t * q) * (t * inverse + self.rest[row]), 0) / residual_df)
        return self.nodes.weights @ _above_zero(
            centre, scale, residual_df
        ), self.nodes.weights @ centre


def _in_strips(batches: Iterator[Fits], rows: int, flipped: int) -> Iterator[Fits]:
    """Batches small enough for `rows` coefficients, and `flipped` more numbers for each model."""
    for fits in batches:
        each = rows * (fits.columns.shape[1] + 4) + flipped
        for some in strips(len(fits.q), _NUMBERS_AT_ONCE // each):
            yield fits.take(some)


def _above_zero(centre: np.ndarray, scale: np.ndarray, residual_df: int) -> np.ndarray:
    """For Student's distribution. A coefficient that g = 0 holds at zero is not above it."""
    size = np.abs(centre) + scale
    place = (np.divide(centre, size, np.full(size.shape, -1.0), where=size > 0) + 1) * (_CELLS / 2)
    cell, table = place.astype(np.intp), _student(residual_df)
    return np.asarray(table.take(cell) + np.diff(table).take(cell) * (place - cell))


@lru_cache(maxsize=8)
def _student(residual_df: int) -> np.ndarray:
    """Its distribution function, at even steps of z/(1 + |z|). A look-up is far quicker."""
    from scipy.special import stdtr

    steps = np.linspace(-1, 1, _CELLS + 1)[1:-1]
    return np.concatenate([[0], stdtr(residual_df, steps / (1 - np.abs(steps))), [1, 1]])


def _from_moments(view: View, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """As if the coefficient had Student's distribution."""
    residual_df = view.problem.residual_df
    known = ~np.isnan(mean + variance)
    scale = np.sqrt(np.where(known, variance, 1) * max(residual_df - 2, 1) / residual_df)
    return np.where(known, _above_zero(np.where(known, mean, 0), scale, residual_df), np.nan)


def _put_in(view: View, drawn: Models, rows: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """For unlikely terms that heredity or a cap keeps out of the models at hand; with errors."""
    from clusterbf.families.gaussian import known_averages
    from clusterbf.families.gaussian.drawn import Drawn
    from clusterbf.families.gaussian.insertions import Pool, with_terms

    problem, prior, posterior = view.problem, view.model_prior, view.posterior
    top, reported = view.top.models[: len(drawn) // 4], problem.reported
    mixed = Drawn(problem, view.prior, Models.joined([top, drawn]))
    pool = Pool(mixed, min(len(top), len(mixed.which) - 1), mixed.log_probability(prior, posterior))
    each = Models.joined([Models(np.arange(problem.p)[:, None]), reported.sets])
    sources = each[reported.source[rows]]
    fitted, met = with_terms(pool, sources.terms, prior, posterior)
    weights = known_averages.weights(met, posterior.inclusion)
    at, row = flags(sources, problem.p).T.tocsr()[met.term].nonzero()
    mean, variance = fitted.moments(rescaling(problem).slope[rows], met.model[at], row)
    mass = np.maximum(posterior.inclusion, 1e-300)[met.term[at]]
    found = np.full((2, len(rows)), np.nan)
    for place in np.unique(row).tolist():
        own = row == place
        weight, lent = (each[at[own]] * mass[own] / mass[own].max() for each in weights[:2])
        # A model whose weight is partly its own varies as one that was drawn several times.
        repeats = np.where(lent > 1e-6 * weight, (weight / np.maximum(lent, 1e-300)).round(), 0)
        some = Weighted(fitted.models[met.model[at[own]]], weight, repeats)
        columns = np.ones(own.sum()), _from_moments(view, mean[own], variance[own]), mean[own]
        table = _Table(*(column[:, None] for column in columns))
        found[:, place] = np.ravel(_averaged(some, table, exact[rows[[place]]])[:2])
    return found
