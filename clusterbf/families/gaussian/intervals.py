"""Predictive intervals, as quantiles of a mixture of normals: one for each draw of (γ, g, σ).

Given a draw, a new row x has the mean t xᵀβ̂ and the variance σ² (d + t xᵀ(VᵀV)⁻¹x), where d is the
row's `spread`. Quantiles of that mixture are Rao-Blackwellised, so they vary far less from seed to
seed than those of drawn responses would.

Thousands of draws are taken in single precision. Each row is centred and scaled in double
precision first, so that the rounding is a share of its interval's width.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from scipy import sparse

from clusterbf._util.slices import slices, slices_with_progress
from clusterbf.families.gaussian.draws import ScaleDraws
from clusterbf.posterior.mixture import Mixture
from clusterbf.posterior.new_rows import NewRows
from clusterbf.posterior.quantiles import TailQuantiles
from clusterbf.posterior.rescaling import in_order, scattered
from clusterbf.problem.least_squares import LeastSquaresFits

MAX_DOUBLE_PRECISION_DRAWS = 400
MAX_DENSE_COLUMNS = 500
"""With more columns in the draws, their estimates stay in a sparse matrix."""

_NUMBERS_AT_ONCE = 1 << 21
_TOLERANCE, _TOLERANCE_BESIDE_A_SPIKE = 1e-2, 1e-6
"""The relative error in a tail probability after which one last Newton step squares it."""
_MAX_SINGLE_PRECISION_ROOT = 1e3
"""With a larger entry of F, a model's columns cancel too much for single precision."""
_MIN_VARIANCE = 1e-24


def central_intervals(rows: NewRows, draws: ScaleDraws, tail: float) -> np.ndarray:
    """(2, rows) ends for the unit-length response, less each row's centre; NaN with no spread."""
    ends, known = np.full((2, len(rows.centre)), np.nan), np.flatnonzero(~np.isnan(rows.spread))
    step = _NUMBERS_AT_ONCE // max(len(draws.u), *(fits.columns.size for fits in draws.fits))
    if len(draws.u) <= MAX_DOUBLE_PRECISION_DRAWS:
        for part in slices_with_progress(len(known), step):
            ends[:, known[part]] = _mixtures(rows, known[part], draws).interval(tail, _TOLERANCE)
        return ends
    single = _SinglePrecision(draws, TailQuantiles(tail, len(draws.u)))
    for part in slices_with_progress(len(known), single.quantiles.rows):
        block, filled = known[part], np.resize(known[part], single.quantiles.rows)
        ends[:, block] = single.ends(rows.slopes[filled], rows.spread[filled])[:, : len(block)]
        # A mixture with a very narrow spike needs more digits.
        spiked = block[np.isnan(ends[:, block]).any(axis=0)]
        for some in slices(len(spiked), step):
            mixtures = _mixtures(rows, spiked[some], draws)
            ends[:, spiked[some]] = mixtures.interval(tail, _TOLERANCE_BESIDE_A_SPIKE)
    return ends


def _mixtures(rows: NewRows, block: np.ndarray, draws: ScaleDraws) -> Mixture:
    estimate, leverage = np.zeros((2, draws.which.max() + 1, len(block)))
    for fits in draws.fits:
        estimate[fits.positions], leverage[fits.positions] = fits.along(rows.slopes[block].T)
    t, count = 1 - draws.u[:, None], len(draws.u)
    variance = draws.sigma[:, None] ** 2 * (rows.spread[block] + t * leverage[draws.which])
    return Mixture(np.full(count, 1 / count), t * estimate[draws.which], variance)


class _SinglePrecision:
    """The draws' normals at a block of rows, in reusable (draws, rows) arrays of float32."""

    def __init__(self, draws: ScaleDraws, quantiles: TailQuantiles) -> None:
        self.quantiles, batches = quantiles, draws.fits
        self.used = used = np.unique(np.concatenate([fits.columns.ravel() for fits in batches]))
        self.sigma, t = np.sqrt(np.mean(draws.sigma**2)), 1 - draws.u[:, None]
        self.t = t.astype(np.float32)
        self.variance = ((draws.sigma[:, None] / self.sigma) ** 2).astype(np.float32)
        positions = [fits.positions for fits in batches]
        self.which = np.argsort(np.concatenate(positions))[draws.which]
        parts = [scattered(f.estimate, used.searchsorted(f.columns), len(used)) for f in batches]
        beta = (in_order(parts, positions)[draws.which] * t).tocsr()
        self.mean_beta = beta.mean(axis=0)
        self.beta = beta if len(used) > MAX_DENSE_COLUMNS else beta.toarray() - self.mean_beta
        # The batches that store their F come first. The others' is not kept here either.
        self.roots = list(self._roots(fits for fits in batches if fits.stores_root))
        self.recomputed = [fits for fits in batches if not fits.stores_root]
        self.leverage = np.empty((self.which.max() + 1, quantiles.rows), np.float32)
        self.mean, self.inverse_sd = np.empty((2, len(draws.u), quantiles.rows), np.float32)

    def ends(self, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """(2, rows) for a whole block. An end that single precision can't place is NaN."""
        slopes = np.ascontiguousarray(slopes[:, self.used].T)
        length = np.hypot.reduce(np.vstack([slopes, np.sqrt(spread)]))
        unit = np.where(length > 0, length, 1)
        self._set_leverage(slopes / unit)
        sd = self._set_normals(slopes / (unit * self.sigma), spread / unit / unit)
        ends = self.quantiles.ends(self.mean, self.inverse_sd, sd)
        return np.asarray(self.mean_beta @ slopes + self.sigma * length * ends)

    def _roots(
        self, batches: Iterable[LeastSquaresFits]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Slices of models that fit in the cache: their places among the used columns, and Fᵀ."""
        for fits in batches:
            columns, roots = self.used.searchsorted(fits.columns), fits.root.swapaxes(1, 2)
            for part in slices(len(roots), self.quantiles.components // max(fits.width, 1)):
                single = np.abs(roots[part]).max(initial=0) <= _MAX_SINGLE_PRECISION_ROOT
                yield (
                    columns[part],
                    np.ascontiguousarray(roots[part], np.float32 if single else float),
                )

    def _set_leverage(self, slopes: np.ndarray) -> None:
        single, at = slopes.astype(np.float32), 0
        for columns, roots in chain(self.roots, self._roots(self.recomputed)):
            rotated = roots @ (single if roots.dtype == np.float32 else slopes).take(columns, 0)
            self.leverage[at : at + len(roots)] = np.einsum("mwr,mwr->mr", rotated, rotated)
            at += len(roots)

    def _set_normals(self, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Fills in each normal's mean and 1/sd, and returns each mixture's sd."""
        floor, total = np.maximum(spread, _MIN_VARIANCE).astype(np.float32), np.zeros(len(spread))
        centre = self.mean_beta @ slopes if sparse.issparse(self.beta) else None
        for part in slices(len(self.mean), self.quantiles.components):
            mean, variance = self.mean[part], self.leverage.take(self.which[part], 0)
            product = self.beta[part] @ slopes
            mean[:] = product if centre is None else product - centre
            variance *= self.t[part]
            variance += floor
            variance *= self.variance[part]
            total += np.einsum("dr->r", variance) + np.einsum("dr,dr->r", mean, mean)
            np.divide(1, np.sqrt(variance, out=variance), out=self.inverse_sd[part])
        return np.sqrt(total / len(self.mean))
