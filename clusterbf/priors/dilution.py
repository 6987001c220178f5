"""The dilution prior of George (2010): P(γ) ∝ P₀(γ)·det(R_γ)^power.

P₀ is the undiluted model prior, and R_γ the correlation matrix of the model's columns, once the
fixed columns are projected out and each term's own columns are made orthonormal. With V_γ the
model's columns at unit length, and V_j those of term j,

    log det R_γ = log det V_γᵀV_γ − Σ_{j in γ} log det V_jᵀV_j

A model with linearly dependent columns has probability 0. `dilution_total` normalises the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from clusterbf.errors import InputError
from clusterbf.models import Models

_ENTRIES_PER_BATCH = 1 << 20
_MIN_LOG_DET_FROM_GRAM = -12.0
"""Above this, a log determinant from cross-products is good to 1e-10. Below it, QR is used."""


class UnitColumns(Protocol):
    """What is needed of a `clusterbf.problem.regression.Regression`, which defines these."""

    @property
    def n(self) -> int: ...
    @property
    def k0(self) -> int: ...
    @property
    def factor(self) -> np.ndarray: ...
    @property
    def thresholds(self) -> np.ndarray: ...
    @property
    def held(self) -> np.ndarray | None: ...
    @property
    def large(self) -> bool: ...


class PriorSums(NamedTuple):
    """Sums of exp(Σ log odds)·det(R)^power over the allowed models.

    They normalise any model prior that has these log odds, whatever its weights by size.

    log_odds   (p) each term's prior log odds
    log_total  (sizes) the log of the sum over the models of each size
    inclusion  (sizes, p) the share of that sum in the models that hold each term
    """

    log_odds: np.ndarray
    log_total: np.ndarray
    inclusion: np.ndarray


@dataclass(frozen=True, eq=False)
class Dilution:
    """The factor det(R)^power, for the terms of one problem.

    widths         (p) each term's number of columns
    term_log_dets  (p) log det V_jᵀV_j of each term's own columns
    normalised     whether the problem's model priors have been normalised with this factor
    sums           those that an enumeration made, kept to normalise further model priors
    """

    power: float
    columns: UnitColumns
    widths: np.ndarray
    term_log_dets: np.ndarray
    normalised: bool = False
    sums: tuple[PriorSums, ...] = ()

    @classmethod
    def of(
        cls, power: float, columns: UnitColumns, widths: np.ndarray, terms: Sequence[str]
    ) -> Self:
        """Raises an InputError for a term whose own columns are linearly dependent."""
        term_log_dets, wide = np.zeros(len(widths)), np.flatnonzero(widths > 1)
        term_log_dets[wide] = log_determinants(columns, widths, Models(wide[:, None]))
        if np.isinf(term_log_dets).any():
            name = terms[int(term_log_dets.argmin())]
            raise InputError(
                f"--dilution can't weigh {name}, whose own columns depend on "
                "each other, or on the always terms. Merge its empty or redundant levels, or take "
                "it out of the formula."
            )
        return cls(power, columns, widths, term_log_dets)

    @property
    def log_odds(self) -> np.ndarray:
        """(p) the part of the log factor that is a sum over terms, and acts as prior log odds."""
        return -self.power * self.term_log_dets

    def log_factor(self, models: Models) -> np.ndarray:
        """(models) power·log det R, which is −∞ for a model with dependent columns."""
        logs = log_determinants(self.columns, self.widths, models) - models.sum(self.term_log_dets)
        return np.asarray(self.power * np.minimum(logs, 0))


def log_determinants(columns: UnitColumns, widths: np.ndarray, models: Models) -> np.ndarray:
    """(models) log det V_γᵀV_γ: from the Gram matrix where that is accurate, and else by QR."""
    flat, counts = models.columns(widths), models.sum(widths)
    if columns.held is not None and not np.isin(flat, columns.held).all():
        raise ValueError("a model has a column that the regression no longer holds")
    factor, ends, logs = columns.factor, counts.cumsum(), np.where(counts > 1, -np.inf, 0)
    gram = None if columns.large or len(models) < len(factor) else factor.T @ factor
    for width in np.unique(counts[(counts > 1) & (counts <= columns.n - columns.k0)]).tolist():
        of_width = np.flatnonzero(counts == width)
        step = _ENTRIES_PER_BATCH // (width * len(factor)) + 1
        for batch in np.split(of_width, range(step, len(of_width), step)):
            taken = flat[ends[batch, None] + np.arange(-width, 0)]
            if gram is not None:
                logs[batch] = np.linalg.slogdet(gram[taken[:, :, None], taken[:, None]])[1]
            small = logs[batch] < _MIN_LOG_DET_FROM_GRAM
            logs[batch[small]] = _log_determinants_by_qr(columns, taken[small])
    return logs


def _log_determinants_by_qr(columns: UnitColumns, taken: np.ndarray) -> np.ndarray:
    """For rows of column positions. A pivot below its column's threshold counts as 0."""
    if not len(taken) or taken.shape[1] > len(columns.factor):
        return np.full(len(taken), -np.inf)
    triangles = np.linalg.qr(columns.factor.T[taken].swapaxes(1, 2), "r")
    pivots = np.abs(np.diagonal(triangles, axis1=1, axis2=2))
    with np.errstate(divide="ignore"):
        return np.asarray(2 * np.log(pivots * (pivots > columns.thresholds[taken])).sum(axis=1))
