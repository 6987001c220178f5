"""The compiled partial likelihood for callers in Python, with plain arrays in and out."""

from types import SimpleNamespace

import numpy as np

from clusterbf.families.cox import kernel
from clusterbf.families.cox.risk_sets import RiskSets
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.glm.arrays import SPARE_COLUMNS, as_vector, as_vectors

_COLUMNS_AT_ONCE = 16


class PartialLikelihood:
    """Efron's, as a function of the rows' whole linear predictors η. It is for one thread."""

    def __init__(self, sets: RiskSets, event: np.ndarray) -> None:
        self.sets, self.event, self._kernel = sets, event, load_kernel(kernel)
        rows = SimpleNamespace(sets=sets, event=event, offset=0 * event)
        self._forest = kernel.new_record(rows, _COLUMNS_AT_ONCE)
        self._residual = as_vector(event)

    def log_likelihood(self, eta: np.ndarray) -> float:
        return float(self._kernel.evaluate(self._forest, as_vector(eta), self._residual))

    def residuals(self, eta: np.ndarray) -> np.ndarray:
        """The martingale residuals, ∂ℓ/∂η."""
        self.log_likelihood(eta)
        return self._residual.ravel()[: len(eta)].copy()

    def derivatives(self, eta: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of ℓ, and the information, along the columns of `basis`."""
        root = self.information_root(eta, basis)
        return self.residuals(eta) @ basis, root.T @ root

    def information_root(self, eta: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(deviations, columns) R, with RᵀR the information: the weighted deviations."""
        self.log_likelihood(eta)
        count, forest = len(self.sets.row) + len(self.sets.ties), self._forest
        root = np.empty((count, columns.shape[1]), order="F")
        for first in range(0, columns.shape[1], _COLUMNS_AT_ONCE):
            some = columns[:, first : first + _COLUMNS_AT_ONCE].T
            vectors = as_vectors(np.pad(some, ((0, SPARE_COLUMNS), (0, 0))))
            self._kernel.set_deviations(
                forest, np.concatenate(vectors), vectors.shape[1], len(some)
            )
            found = forest.deviations.reshape(_COLUMNS_AT_ONCE, -1)[: len(some), :count]
            root[:, first : first + len(some)] = (found * forest.weight.ravel()[:count] ** 0.5).T
        return root

    def working_response(self, eta: np.ndarray) -> np.ndarray:
        """(deviations) z, such that Rᵀz is the gradient if ties are broken in the rows' order.

        An event adds its columns less its risk set's mean, which is (1 − p) times its deviation.
        """
        self.information_root(eta, eta[:, None])
        sets, weight = self.sets, self._forest.weight.ravel()
        earlier = np.arange(sets.events.sum()) - (sets.events.cumsum() - sets.events).repeat(
            sets.events
        )
        failing = sets.last.repeat(sets.events) - earlier
        failing = failing[weight[failing] > 0]
        response = np.zeros(len(sets.row) + len(sets.ties))
        response[failing] = self._forest.rest.ravel()[failing] / np.sqrt(weight[failing])
        return response

    def log_cumulative_hazards(self, etas: np.ndarray) -> np.ndarray:
        """(etas, event times) log Λ₀, for each of several η, within each stratum."""
        logs = np.empty((len(etas), len(self.sets.last)))
        self._kernel.log_hazard_jumps(
            self._forest, as_vectors(etas), self._residual, self.sets.last, logs
        )
        for part in np.split(logs, np.flatnonzero(np.diff(self.sets.stratum)) + 1, axis=1):
            np.logaddexp.accumulate(part, axis=1, out=part)
        return logs
