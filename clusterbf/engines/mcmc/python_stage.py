"""A C callback by which the compiled chain gets Bayes factors from a family written in Python.

It serves any family that has no compiled `move_stage`. Each call takes the interpreter's lock, so
the threads of one process don't run such chains in parallel. As in the kernel's own fits, log B
includes the log of any dilution factor.
"""

import ctypes
import math
from functools import lru_cache

import numpy as np

from clusterbf.families.marginal import MarginalLikelihood, MoveStage
from clusterbf.kernel.mcmc import arrays
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 4)
"""Of a stage: the addresses of its record and of the chain's state, and the move's two ends."""
_CACHED_MODELS = 2**16
_DEPENDENCE_PENALTY = 1e9
"""For each dependent column, in place of a dilution factor of 0, so that a search can leave."""


class PythonStage:
    """For the chain that has this state, whose arrays it reads directly.

    An exception can't pass through compiled code. It ends the run as a fault, and is kept in
    `error` for the chain to raise. A log B of NaN or +∞ is a fault too.
    """

    def __init__(
        self, marginal: MarginalLikelihood, prior: Prior, state: arrays.ChainState
    ) -> None:
        self.error: BaseException | None = None
        self._marginal, self._prior, self._state = marginal, prior, state
        self._cached_fit = lru_cache(_CACHED_MODELS)(self._fit)

    def move_stage(self) -> MoveStage:
        callback = _SIGNATURE(self._log_b_after_move)
        return MoveStage(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, callback)

    def _log_b_after_move(self, _record: int, _chain: int, first: int, last: int) -> float:
        state, log_b = self._state, math.nan
        try:
            model = state.terms[: state.counts[arrays.SIZE]]
            log_b = self._cached_fit(
                tuple(np.setxor1d(model, state.move_terms[first:last]).tolist())
            )
        except BaseException as error:
            self.error = error
        if log_b < math.inf:
            return log_b
        state.counts[arrays.FAULT] = arrays.FIT_FAILED
        return -math.inf

    def _fit(self, terms: tuple[int, ...]) -> float:
        """log B. The fit's nominal cost is added to the chain's count of work."""
        marginal, problem, model = self._marginal, self._marginal.problem, Models.of([terms])
        columns = problem.widths[list(terms)].sum()
        self._state.values[arrays.NANOSECONDS] += 1e9 * marginal.fit_seconds(columns)
        log_b, _, rank = marginal.fit(self._prior, model)
        if problem.dilution:
            least = -_DEPENDENCE_PENALTY * np.maximum(columns - rank, 1)
            log_b = log_b + np.maximum(problem.dilution.log_factor(model), least)
        return float(log_b[0])
