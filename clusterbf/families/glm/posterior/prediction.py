"""New rows: the posterior of their linear predictors, and of their means."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from clusterbf._util.messages import counted
from clusterbf._util.slices import slices_with_progress
from clusterbf._util.warn import warn
from clusterbf.design.new_rows import Encoded, encode
from clusterbf.errors import ReliabilityWarning
from clusterbf.families.glm.posterior.sample import MEDIAN_AND_SD
from clusterbf.families.glm.problem.distributions import Distribution
from clusterbf.options import ReadOptions
from clusterbf.posterior.new_rows import NewRows, standardised
from clusterbf.problem.problem import Problem

_NUMBERS_AT_ONCE = 1 << 20
_DOMINANT_SHARE, _VAST_RATIO = 0.25, 1e4
"""A mean may be infinite if one draw has this share of the sum, and this ratio to the null rate."""


class LinearRows(NamedTuple):
    """New rows, whose linear predictor is η = plain.centre + columns @ θ, with any offset."""

    plain: NewRows
    columns: np.ndarray


def read(problem: Problem, new: Any, options: ReadOptions) -> LinearRows:
    return linear_rows(problem, encode(problem.coding, new, options))


def linear_rows(problem: Problem, encoded: Encoded) -> LinearRows:
    rows = standardised(problem, encoded, None, spread=False)
    own = encoded.fixed[rows.complete] @ problem.regression.fixed_root
    plain = rows._replace(centre=rows.centre + encoded.offset)
    return LinearRows(plain, np.hstack([own, rows.slopes]))


class Predictor(Protocol):
    def predict(self, rows: LinearRows, link: bool, tail: float | None) -> dict[str, np.ndarray]:
        """The mean, the sd, and the interval that leaves the probability `tail` at each end."""

    def log_likelihood(self, rows: LinearRows, events: np.ndarray, size: np.ndarray) -> np.ndarray:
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
    nuisance: np.ndarray

    def predict(self, rows: LinearRows, link: bool, tail: float | None) -> dict[str, np.ndarray]:
        names = ("mean", "sd") if tail is None else ("mean", "sd", "lower", "upper")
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
            if tail is not None:
                table[2:, some] = _quantiles(values, np.array([tail, 1 - tail]))
        if unbounded:
            warn(
                f"For {counted(unbounded, 'row')} far from the events in the data, the expected "
                "count or relative hazard may have no posterior mean. Its median is given, and "
                "half of its central 68% interval as the sd.",
                ReliabilityWarning,
            )
        return dict(zip(names, table, strict=True))

    def log_likelihood(self, rows: LinearRows, events: np.ndarray, size: np.ndarray) -> np.ndarray:
        found = np.zeros(len(events))
        for some, eta in self._linear_predictors(rows):
            logs = self.log_likelihood_by_draw(events[some, None], size[some, None], eta)
            found[some] = logsumexp(logs, axis=1) - np.log(eta.shape[1])
        return found

    def log_likelihood_by_draw(
        self, events: np.ndarray, size: np.ndarray, eta: np.ndarray
    ) -> np.ndarray:
        """(rows, draws) the log probability, less the distribution's `log_base_measure`."""
        return events * eta - size * self.distribution.cumulant(eta)

    def _linear_predictors(self, rows: LinearRows) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, as (rows, draws)."""
        for some in slices_with_progress(
            len(rows.columns), _NUMBERS_AT_ONCE // self.theta.shape[0]
        ):
            eta = self.theta @ rows.columns[some].T + rows.plain.centre[some]
            yield some, np.ascontiguousarray(eta.T)


def _quantiles(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of each row, as order statistics. numpy sorts sooner than it selects several."""
    return np.sort(values, axis=1)[:, (probabilities * values.shape[1]).astype(int)].T
