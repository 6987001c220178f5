"""Survival curves, averaged over the models and the coefficients.

    S(t | x) = E exp(−Λ₀(t; β) exp(xᵀβ + offset)),

where the mean is over posterior draws of the model and of β.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from clusterbf._util.messages import counted
from clusterbf._util.slices import slices_with_progress
from clusterbf._util.warn import warn
from clusterbf.design.new_rows import encode
from clusterbf.design.rows import as_floats
from clusterbf.errors import InputError
from clusterbf.families.glm.posterior.from_draws import PosteriorFromDraws
from clusterbf.families.glm.posterior.prediction import linear_rows
from clusterbf.families.glm.posterior.sample import PosteriorSample
from clusterbf.options import ReadOptions
from clusterbf.posterior.draws import DrawOptions
from clusterbf.posterior.observed import Source

_NUMBERS_AT_ONCE = 2**20
_CERTAIN_EVENT = 10.0
"""A log cumulative hazard above which survival is 0 in floating point."""


class Baseline(NamedTuple):
    """A step function for each stratum and draw.

    draws          positions among the joint draws
    stratum, time  (steps) in increasing order
    log_hazard     (draws, steps) log Λ₀ from that time on
    follow_up      by stratum, its last time
    """

    draws: np.ndarray
    stratum: np.ndarray
    time: np.ndarray
    log_hazard: np.ndarray
    follow_up: np.ndarray

    def at(self, stratum: int, times: np.ndarray) -> np.ndarray:
        """(draws, times) log Λ₀, which is −∞ before the first event."""
        own = slice(*self.stratum.searchsorted([stratum, stratum + 1]))
        steps = np.pad(self.log_hazard[:, own], ((0, 0), (1, 0)), constant_values=-np.inf)
        return np.asarray(steps[:, self.time[own].searchsorted(times, "right")])


@dataclass(frozen=True)
class CoxSample(PosteriorSample):
    baseline: Baseline


class CoxPosterior(PosteriorFromDraws):
    """Its predictions are of exp η: the hazard relative to that at the columns' means."""

    def survival(self, new: Any, times: Any, reading: ReadOptions) -> pd.DataFrame:
        sample = cast(CoxSample, self.sample("Survival curves"))
        baseline, encoded = sample.baseline, encode(self.problem.coding, new, reading)
        given, times = times, np.unique(baseline.time) if times is None else _checked(times)
        rows, theta = linear_rows(self.problem, encoded), sample.joint.theta(self.problem)
        theta, complete = theta[baseline.draws], np.flatnonzero(rows.plain.complete)
        curves = np.full((len(rows.plain.complete), len(times)), np.nan)
        for stratum in np.unique(encoded.stratum).tolist():
            logs, own = baseline.at(stratum, times), np.flatnonzero(encoded.stratum == stratum)
            for some in slices_with_progress(len(own), max(_NUMBERS_AT_ONCE // logs.size, 1)):
                eta = theta @ rows.columns[own[some]].T + rows.plain.centre[own[some]]
                hazards = np.exp(np.minimum(eta.T[..., None] + logs, _CERTAIN_EVENT))
                curves[complete[own[some]]] = np.exp(-hazards).mean(axis=1)
        beyond = baseline.follow_up[encoded.stratum, None] < times
        if given is None:
            curves[complete] = np.where(beyond, np.nan, curves[complete])
        elif (beyond := beyond.any(axis=1)).any():
            warn(
                f"Follow-up ends at {baseline.follow_up[encoded.stratum[beyond]].min():g}"
                f"{' in a stratum' * bool(self.problem.coding.strata)}. A curve stays level after "
                "that, where it is only an upper bound."
            )
        if not self.problem.coding.strata and (outside := int(rows.plain.outside_span.sum())):
            warn(
                f"The data don't settle the curves of {counted(outside, 'row')}, for which "
                "predict flags outside_span."
            )
        index = new.index if isinstance(new, pd.DataFrame) else None
        return pd.DataFrame(curves, index, pd.Index(times, name="time"))

    def residuals(self, source: Source, own: Source | None) -> pd.Series:
        raise self._refusal("Residuals")

    def score(
        self, source: Source, own: Source | None, model: str, drawing: DrawOptions
    ) -> pd.Series:
        raise self._refusal("Predictive densities")


def _checked(times: Any) -> np.ndarray:
    values = np.atleast_1d(as_floats(times, "The times"))
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError("times takes a list of finite numbers, as in times=[365, 730].")
    return values
