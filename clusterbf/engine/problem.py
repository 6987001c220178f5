"""What a run is about: the data reduced to one triangle, the terms and the priors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clusterbf.priors.coefficients import Prior, parse_prior
from clusterbf.priors.models import ModelPrior, ModelPriorLike, members, parse_model_prior
from clusterbf.priors.space import ModelSpace

EXACT_FIT = 1e-24
"""A model whose Q is below this fits exactly."""


@dataclass(frozen=True)
class Regression:
    """The data after weighting, and after X0 is projected out of the c candidate columns and y.

    lengths          (c + 1) the length of each column of [V y]; the last is √SSE0
    triangle         (c + 1, c + 1) R, with RᵀR = [V y]ᵀ[V y] once the columns have unit length
    thresholds       (c) a unit column is dependent when no more than this is left of its length
    effective_sizes  (c) Σv² / max v²
    kept             (c) each column's position among the Design's candidate columns
    fixed_fit        (c0, c + 1) the least-squares coefficients of [X y] on the c0 columns of X0
    fixed_root       (c0, k0) F, with FFᵀ = (X0ᵀX0)⁻¹, or its Moore-Penrose inverse
    relations        (r, c0 + the Design's candidate columns) exact dependencies, in the data's
                     units and scaled so that a fitted row gives rounding error: relations @ row
                     is above 1 in size only for a row outside the span of the fitted ones
    unidentified     (c0 + c) the coefficients that take part in a dependency
    """

    n: int
    k0: int
    lengths: np.ndarray
    triangle: np.ndarray
    thresholds: np.ndarray
    effective_sizes: np.ndarray
    kept: np.ndarray
    fixed_fit: np.ndarray
    fixed_root: np.ndarray
    relations: np.ndarray
    unidentified: np.ndarray


@dataclass(frozen=True)
class Problem:
    """Terms and columns are in the user's order, and bit j of a model's index is term j.

    `widths[j]` is term j's number of columns, and `needs[j]` the mask of the main effects that
    `heredity` ("none", "strong" or "weak") asks for. `fingerprint` covers the data and every
    setting that changes the result; `data_fingerprint` covers the numbers alone.
    """

    formula: str
    response: str
    fixed_names: tuple[str, ...]
    terms: tuple[str, ...]
    columns: tuple[str, ...]
    left_out: tuple[str, ...]
    widths: np.ndarray
    needs: np.ndarray
    regression: Regression
    priors: tuple[str, ...]
    model_priors: tuple[str, ...]
    heredity: str
    max_size: int
    top: int
    average: bool
    tolerance: float
    coding: str
    notes: tuple[str, ...]
    data_fingerprint: str
    fingerprint: str

    @property
    def p(self) -> int:
        return len(self.terms)

    @property
    def freedom(self) -> int:
        return self.regression.n - self.regression.k0

    @cached_property
    def space(self) -> ModelSpace:
        return ModelSpace(tuple(self.needs.tolist()), self.heredity == "strong", self.max_size)

    @property
    def models(self) -> int:
        """The number of allowed models."""
        return int(self.space.counts[-1].sum())

    @cached_property
    def owners(self) -> np.ndarray:
        """The term of each column."""
        return np.repeat(np.arange(self.p), self.widths)

    def prior(self, name: str) -> Prior:
        return parse_prior(name, self.regression.n, self.regression.k0, len(self.columns))

    def model_prior(self, given: ModelPriorLike) -> ModelPrior:
        return parse_model_prior(given, self.terms, self.space, self.left_out)

    @cached_property
    def pairs(self) -> tuple[tuple[Prior, ModelPrior], ...]:
        """Every prior with every model prior; the model prior changes fastest."""
        model_priors = [self.model_prior(name) for name in self.model_priors]
        return tuple((self.prior(name), other) for name in self.priors for other in model_priors)

    @cached_property
    def channels(self) -> tuple[tuple[str, tuple[float, ...]], ...]:
        """The distinct (prior, tilt) of the pairs: each has its own sums by size."""
        keys = ((prior.name, tuple(other.tilt.tolist())) for prior, other in self.pairs)
        return tuple(dict.fromkeys(keys))

    def channel(self, prior: Prior, model_prior: ModelPrior) -> int | None:
        """Which sums by size serve this pair, if any do."""
        key = prior.name, tuple(model_prior.tilt.tolist())
        return self.channels.index(key) if key in self.channels else None

    def effective_size(self, models: np.ndarray) -> np.ndarray:
        """nT of each model: the mean over its columns."""
        held = members(models, self.p)
        by_term = np.bincount(self.owners, self.regression.effective_sizes)
        return (held * by_term).sum(axis=1) / np.maximum(held @ self.widths, 1)
