"""Interval ends for rows whose own noise outweighs their leverage in every drawn model.

Each model's leverage is most of the cost of a row, and matters little to these. So all the draws
are taken at their mean leverage. What that changes is measured on a share of them, and undone.
"""

import numpy as np

from clusterbf.families.gaussian.draws import Sample
from clusterbf.families.gaussian.many_draws import ManyDraws, shrunk_estimates, used_columns
from clusterbf.posterior.quantiles import Tail
from clusterbf.problem.minimum_norm import triangle_of
from clusterbf.problem.problem import Problem

_ONE_IN = 5
_MOST_LEVERAGE = 0.7
"""As a share of the noise, at a level of up to 95%. It is less in tails further out."""
_LEAST_FREEDOM = 10
"""With fewer rows, σ differs too much among the draws for a share to stand for all."""
_RIDGE = 1e-9
"""Gives a row that breaks a dependency a huge leverage."""


class Pooled:
    """Rows are whitened by R, the triangle of all the drawn columns."""

    def __init__(self, problem: Problem, drawn: Sample, tail: Tail) -> None:
        self.tail, self.used = tail, used_columns(drawn)
        columns = problem.regression.factor[:, self.used]
        triangle = triangle_of(np.vstack([columns, _RIDGE * np.eye(len(self.used))]))
        self.whiten = np.linalg.inv(triangle).T
        self.limit = (
            _MOST_LEVERAGE * (problem.residual_df >= _LEAST_FREEDOM) / max(tail.z**4 / 16, 1)
        )
        some = _thinned(drawn)
        self.exact = ManyDraws(some, tail)
        self.every, self.some = (_AtMeanLeverage(d, self.used, triangle) for d in (drawn, some))

    def serves(self, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """No model gives a row more leverage than all the drawn columns together do."""
        greatest = np.hypot.reduce(slopes[:, self.used] @ self.whiten.T, axis=1, initial=0)
        return greatest < np.sqrt(self.limit * spread)

    def ends(self, slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
        given = self.whiten @ slopes[:, self.used].T, spread, self.tail
        of_some, guess = self.some.ends(*given, None)
        return self.every.ends(*given, guess)[0] + self.exact.ends(slopes, spread, guess) - of_some


class _AtMeanLeverage:
    def __init__(self, drawn: Sample, used: np.ndarray, triangle: np.ndarray) -> None:
        self.sigma = np.sqrt(np.mean(drawn.sigma**2))
        self.sharpness = (self.sigma / drawn.sigma[:, None]).astype(np.float32)
        beta = shrunk_estimates(drawn, used).toarray() @ triangle.T / self.sigma
        self.mean_beta = beta.mean(axis=0)
        beta -= self.mean_beta
        self.beta, self.between = beta.astype(np.float32), beta.T @ beta / len(beta)
        share = np.bincount(drawn.which, (1 - drawn.u) * (drawn.sigma / self.sigma) ** 2)
        self.leverage = np.zeros_like(triangle)
        for fits in drawn.fits:
            bases = fits.root.swapaxes(1, 2) @ triangle.T[np.searchsorted(used, fits.columns)]
            bases *= np.sqrt(share[fits.positions, None, None] / len(beta))
            self.leverage += np.tensordot(bases, bases, ([0, 1], [0, 1]))

    def ends(
        self, white: np.ndarray, spread: np.ndarray, tail: Tail, guess: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends, and those of the standardised mixtures."""
        unit = np.sqrt(spread + (self.leverage @ white * white).sum(axis=0))
        white = white / unit
        sd = np.sqrt(1 + (self.between @ white * white).sum(axis=0))
        ends = tail.ends(self.beta @ white.astype(np.float32), self.sharpness, sd, guess)
        return self.sigma * unit * (self.mean_beta @ white + ends), ends / sd


def _thinned(drawn: Sample) -> Sample:
    """Every few draws once they are sorted by model, so that each model keeps its share."""
    picks = np.sort(np.argsort(drawn.which, kind="stable")[_ONE_IN // 2 :: _ONE_IN])
    kept, which = np.unique(drawn.which[picks], return_inverse=True)
    batches = []
    for fits in drawn.fits:
        if (held := np.isin(fits.positions, kept)).any():
            positions = np.searchsorted(kept, fits.positions[held])
            batches.append(fits.take(held)._replace(positions=positions))
    return Sample(drawn.models[picks], drawn.u[picks], drawn.sigma[picks], batches, which)
