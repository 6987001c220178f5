"""The normals of thousands of draws at new rows, in single precision.

Arrays are (draws, rows). Each row is centred and scaled in double precision first, so that the
rounding is a share of its interval's width.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from clusterbf.families.gaussian.drawn import scattered
from clusterbf.families.gaussian.draws import Sample
from clusterbf.posterior.quantiles import Tail, strips
from clusterbf.problem.least_squares import Fits, RecomputedFits

_LARGEST_ROOT = 1e3
"""Beyond this, a model's columns cancel too much for single precision."""
_LEAST_VARIANCE = 1e-24
MOST_DENSE = 500
"""With more columns in the draws, their estimates stay sparse."""


def used_columns(drawn: Sample) -> np.ndarray:
    return np.unique(np.concatenate([fits.columns.ravel() for fits in drawn.fits]))


def shrunk_estimates(drawn: Sample, used: np.ndarray) -> csr_array:
    """t β̂ for each draw, on the `used` columns."""
    parts = [scattered(f.estimate, np.searchsorted(used, f.columns), len(used)) for f in drawn.fits]
    order = np.argsort(np.concatenate([fits.positions for fits in drawn.fits]))
    return (sparse.vstack(parts, "csr")[order[drawn.which]] * (1 - drawn.u[:, None])).tocsr()


class ManyDraws:
    def __init__(self, drawn: Sample, tail: Tail) -> None:
        self.tail, self.used = tail, used_columns(drawn)
        self.sigma = np.sqrt(np.mean(drawn.sigma**2))
        positions = np.concatenate([fits.positions for fits in drawn.fits])
        self.which = np.argsort(positions)[drawn.which]
        self.t = (1 - drawn.u[:, None]).astype(np.float32)
        self.variance = ((drawn.sigma[:, None] / self.sigma) ** 2).astype(np.float32)
        beta = shrunk_estimates(drawn, self.used)
        self.mean_beta = beta.mean(axis=0)
        self.beta = beta if len(self.used) > MOST_DENSE else beta.toarray() - self.mean_beta
        # The batches that keep their F come first. The others' is not kept here either.
        self.recomputed = [fits for fits in drawn.fits if isinstance(fits, RecomputedFits)]
        self.roots = list(self._roots(drawn.fits[: len(drawn.fits) - len(self.recomputed)]))
        self.leverage = np.empty((len(positions), tail.rows), np.float32)
        self.mean, self.sharpness = np.empty((2, len(drawn.u), tail.rows), np.float32)

    def _roots(self, batches: Iterable[Fits]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Strips of models: their places among the used columns, and Fᵀ."""
        for fits in batches:
            columns, roots = np.searchsorted(self.used, fits.columns), fits.root.swapaxes(1, 2)
            for some in strips(len(roots), self.tail.strip // max(roots.shape[1], 1)):
                kind = float if np.abs(roots[some]).max(initial=0) > _LARGEST_ROOT else np.float32
                yield columns[some], np.ascontiguousarray(roots[some], kind)

    def ends(
        self, slopes: np.ndarray, spread: np.ndarray, guess: np.ndarray | None = None
    ) -> np.ndarray:
        """The lower and upper ends for a block of `tail.rows` rows. `guess` is as for `Tail`."""
        slopes = np.ascontiguousarray(slopes[:, self.used].T)
        length = np.hypot.reduce(np.vstack([slopes, np.sqrt(spread)]))
        unit = np.where(length > 0, length, 1)
        self._set_leverage(slopes / unit)
        sd = self._set_normals(slopes / (unit * self.sigma), spread / unit / unit)
        ends = self.tail.ends(self.mean, self.sharpness, sd, guess)
        return self.mean_beta @ slopes + self.sigma * length * ends

    def _set_leverage(self, slopes: np.ndarray) -> None:
        single, at = slopes.astype(np.float32), 0
        for columns, roots in chain(self.roots, self._roots(self.recomputed)):
            rotated = roots @ (single if roots.dtype == np.float32 else slopes).take(columns, 0)
            self.leverage[at : at + len(roots)] = np.einsum("mwr,mwr->mr", rotated, rotated)
            at += len(roots)

    def _set_normals(self, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Fills in each normal's mean, and its `sharpness` 1/sd. Returns each mixture's sd."""
        floor, whole = np.maximum(spread, _LEAST_VARIANCE).astype(np.float32), np.zeros(len(spread))
        centre = self.mean_beta @ slopes if sparse.issparse(self.beta) else None
        for some in strips(len(self.mean), self.tail.strip):
            mean, variance = self.mean[some], self.leverage.take(self.which[some], 0)
            mean[:] = (
                self.beta[some] @ slopes if centre is None else self.beta[some] @ slopes - centre
            )
            variance *= self.t[some]
            variance += floor
            variance *= self.variance[some]
            whole += np.einsum("dr->r", variance) + np.einsum("dr,dr->r", mean, mean)
            np.divide(1, np.sqrt(variance, out=variance), out=self.sharpness[some])
        return np.sqrt(whole / len(self.mean))
