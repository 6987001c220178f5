"""New rows: the posterior of their linear predictors, and of their means."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from clusterbf._util.messages import counted, say
from clusterbf._util.progress import Progress
from clusterbf._util.warn import warn
from clusterbf.design.formula.new_rows import encode_in_full
from clusterbf.errors import ReliabilityWarning
from clusterbf.families.gaussian.prediction import NewRows, standardised
from clusterbf.families.glm.posterior.sample import MEDIAN_AND_SD
from clusterbf.families.glm.problem.distributions import Distribution
from clusterbf.options import ReadOptions
from clusterbf.posterior.quantiles import strips
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE = 1 << 20
_DOMINANT_SHARE, _VAST_RATIO = 0.25, 1e4
"""A mean may be infinite if one draw has this share of the sum, and this ratio to the null rate."""


class Rows(NamedTuple):
    """`plain.centre` has the offset in it, and `columns` are those of θ."""

    plain: NewRows
    columns: np.ndarray


def read(problem: Problem, new: Any, options: ReadOptions) -> Rows:
    encoded = encode_in_full(problem.coding, new, options)
    rows = standardised(problem, encoded, None, spread=False)
    own = encoded.fixed[rows.complete] @ problem.regression.fixed_root
    plain = rows._replace(centre=rows.centre + encoded.offset)
    return Rows(plain, np.hstack([own, rows.slopes]))


def in_strips(rows: Rows, step: int) -> Iterator[slice]:
    """So many rows at a time, with a progress bar."""
    with closing(Progress(len(rows.columns), 0, say)) as progress:
        for some in strips(len(rows.columns), step):
            yield some
            progress.advance(len(rows.columns[some]))


class Predictor(Protocol):
    def predict(self, rows: Rows, link: bool, side: float | None) -> dict[str, np.ndarray]:
        """The mean, the sd, and the interval that leaves the probability `side` at each end."""

    def log_likelihood(self, rows: Rows, events: np.ndarray, size: np.ndarray) -> np.ndarray:
        """log E exp(events · η − size · b(η)), over the posterior of each row's η."""


class FromDraws(NamedTuple):
    """Monte Carlo averages over the draws of θ.

    Where a mean may not exist, the median and half the central 68% interval stand for the mean and
    sd. That is so for η if the draws are `heavy_tailed`, and for an expected count far beyond the
    data, whose logarithm has only an exponential tail.
    """

    distribution: Distribution
    theta: csr_array
    heavy_tailed: bool

    def predict(self, rows: Rows, link: bool, side: float | None) -> dict[str, np.ndarray]:
        names = ("mean", "sd") if side is None else ("mean", "sd", "lower", "upper")
        table, unbounded = np.zeros((len(names), len(rows.columns))), 0
        for some, eta in self._linear_predictors(rows):
            values = eta if link else self.distribution.mean(eta).clip(max=1e150)
            table[:2, some] = values.mean(axis=1), values.std(axis=1)
            no_mean = np.full(len(values), link and self.heavy_tailed)
            if not link and self.distribution.link == "log":
                no_mean = values.max(axis=1) >= _DOMINANT_SHARE * values.sum(axis=1)
                no_mean &= eta.max(axis=1) > rows.plain.centre[some] + np.log(_VAST_RATIO)
                unbounded += int(no_mean.sum())
            median, low, high = _quantiles(values[no_mean], MEDIAN_AND_SD)
            table[:2, some][:, no_mean] = median, (high - low) / 2
            if side is not None:
                table[2:, some] = _quantiles(values, np.array([side, 1 - side]))
        if unbounded:
            warn(
                f"For {counted(unbounded, 'row')} far from the events in the data, the expected "
                "count may have no posterior mean. Its median is given, and half of its central "
                "68% interval as the sd.",
                ReliabilityWarning,
            )
        return dict(zip(names, table, strict=True))

    def log_likelihood(self, rows: Rows, events: np.ndarray, size: np.ndarray) -> np.ndarray:
        found = np.zeros(len(events))
        for some, eta in self._linear_predictors(rows):
            logs = events[some, None] * eta - size[some, None] * self.distribution.cumulant(eta)
            found[some] = logsumexp(logs, axis=1) - np.log(eta.shape[1])
        return found

    def _linear_predictors(self, rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, as (rows, draws)."""
        for some in in_strips(rows, _NUMBERS_AT_ONCE // self.theta.shape[0]):
            eta = self.theta @ rows.columns[some].T + rows.plain.centre[some]
            yield some, np.ascontiguousarray(eta.T)


def _quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of each row, as order statistics. numpy sorts sooner than it selects several."""
    return np.sort(values, axis=1)[:, (probabilities * values.shape[1]).astype(int)].T
