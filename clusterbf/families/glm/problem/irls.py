"""Maximum likelihood by iteratively reweighted least squares (IRLS), and forward selection.

These give the null model and the dispersion, before any kernel is loaded. In a basis Z, a step adds
Z (ZᵀWZ)⁻¹ Zᵀr to the linear predictor, for the weights W and the residuals r. It is halved until
the likelihood doesn't fall.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import orth

from clusterbf.errors import RunError
from clusterbf.families.glm.problem.outcomes import Outcomes

_MOST_STEPS, _NO_GAIN = 500, 1e-20


def span_of(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns, which are scaled to unit length to decide their rank."""
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(orth(columns[:, lengths > 0] / lengths[lengths > 0], 1e-12))


class OfLinearPredictor(Protocol):
    """A log likelihood ℓ, as a function of the rows' linear predictors η."""

    def log_likelihood(self, eta: np.ndarray) -> float: ...

    def derivatives(self, eta: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of ℓ, and the information, along the columns of `basis`."""


def fit_irls(outcomes: OfLinearPredictor, basis: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The linear predictor, with the offset, that maximises ℓ from `start` along the basis."""
    eta = start
    for _ in range(_MOST_STEPS):
        gradient, information = outcomes.derivatives(eta, basis)
        step = np.linalg.lstsq(information, gradient, 1e-14)[0]
        change, before = basis @ step, outcomes.log_likelihood(eta)
        if gradient @ step < _NO_GAIN * len(eta) * information.max(initial=0) + 1e-14:
            return np.asarray(eta + change)
        while np.abs(change).max() > 1 and not (
            outcomes.log_likelihood(eta + change) >= before - 1e-13 * abs(before)
        ):
            change /= 2
        eta = eta + change
    raise RunError("A fit that sets the problem up did not converge. No result was written.")


class ForwardStep(NamedTuple):
    """The fit of the `selected` columns, and each other column's score statistic for entering."""

    selected: list[int]
    eta: np.ndarray
    rank: int
    scores: np.ndarray


def forward_selection(
    outcomes: Outcomes, columns: np.ndarray, fixed: int, null: np.ndarray
) -> Iterator[ForwardStep]:
    """Adds the column with the largest score statistic, again and again.

    `columns` is (fixed + c, rows), and `null` is the null model's linear predictor.
    """
    selected, eta = list(range(fixed)), null
    while True:
        basis = span_of(columns[selected].T)
        eta = fit_irls(outcomes, basis, eta)
        residual, weight = outcomes.residual_and_weight(eta)
        projections = (
            columns @ (np.linalg.qr(basis * np.sqrt(weight)[:, None])[0].T * np.sqrt(weight)).T
        )
        squares = np.einsum("ij,ij,j->i", columns, columns, weight)
        unexplained = np.maximum(squares - (projections**2).sum(axis=1), 1e-8 * squares + 1e-300)
        scores = (columns @ residual) ** 2 / unexplained
        scores[selected] = 0
        yield ForwardStep(selected, eta, basis.shape[1], scores)
        selected = [*selected, int(scores.argmax())]


def starting_values(outcomes: Outcomes, basis: np.ndarray) -> np.ndarray:
    """A linear predictor with the overall rate, as nearly as the basis can give a constant."""
    level = outcomes.distribution.starting_intercept(
        outcomes.events, outcomes.size, outcomes.offset
    )
    return np.asarray(outcomes.offset + basis @ basis.sum(axis=0) * level)
