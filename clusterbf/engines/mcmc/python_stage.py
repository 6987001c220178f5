"""A C callback by which the compiled chain gets Bayes factors from a family written in Python.

It serves any family that has no compiled `move_stage`. Each call takes the interpreter's lock, so
the threads of one process don't run such chains in parallel. As in the kernel's own fits, log B
includes the log of any dilution factor.
"""

import ctypes
import math

import numpy as np

from clusterbf.families.marginal import MarginalLikelihood, MoveStage
from clusterbf.kernel.mcmc import arrays
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 4)
"""Of a stage: the addresses of its record and of the chain's state, and the move's two ends."""
_CACHED_MODELS = 2**16
_MOVE_SECONDS, _CALL_SECONDS = 2e-6, 4e-4
"""Nominal: Python's overhead for a move, and for a call of the family's `fit`."""
_MOST_AHEAD = 32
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
        self._known: dict[frozenset[int], float] = {}

    def move_stage(self) -> MoveStage:
        callback = _SIGNATURE(self._log_b_after_move)
        return MoveStage(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, callback)

    def _log_b_after_move(self, _record: int, _chain: int, first: int, last: int) -> float:
        state, log_b = self._state, math.nan
        try:
            model = frozenset(state.terms[: state.counts[arrays.SIZE]].tolist())
            moved = model.symmetric_difference(state.move_terms[first:last].tolist())
            if moved not in self._known:
                self._fit([moved, *self._ahead(model, last)])
            log_b = self._known[moved]
            state.values[arrays.NANOSECONDS] += 1e9 * _MOVE_SECONDS
        except BaseException as error:
            self.error = error
        if log_b < math.inf:
            return log_b
        state.counts[arrays.FAULT] = arrays.FIT_FAILED
        return -math.inf

    def _ahead(self, model: frozenset[int], start: int) -> list[frozenset[int]]:
        """The scan's next flips of one term: as many as cost no more to fit than the call does."""
        problem = self._marginal.problem
        seconds = self._marginal.fit_seconds(problem.widths[list(model)].sum() + 1)
        count = int(_CALL_SECONDS / max(float(seconds), _CALL_SECONDS / _MOST_AHEAD))
        flips = (model ^ {term} for term in self._state.move_terms[start : start + count].tolist())
        return [each for each in flips if each not in self._known]

    def _fit(self, sets: list[frozenset[int]]) -> None:
        """Caches log B of the first model and of the allowed ones, and counts the nominal cost."""
        marginal, problem = self._marginal, self._marginal.problem
        models = Models.of([sorted(each) for each in sets])
        models = models[np.append(True, problem.space.allows(models)[1:])]
        columns, (log_b, _, rank) = models.sum(problem.widths), marginal.fit(self._prior, models)
        if problem.dilution:
            least = -_DEPENDENCE_PENALTY * np.maximum(columns - rank, 1)
            log_b = log_b + np.maximum(problem.dilution.log_factor(models), least)
        if len(self._known) > _CACHED_MODELS:
            self._known.clear()
        self._known.update(zip(map(frozenset, models), map(float, log_b), strict=True))
        seconds = _CALL_SECONDS + marginal.fit_seconds(columns).sum()
        self._state.values[arrays.NANOSECONDS] += 1e9 * seconds
