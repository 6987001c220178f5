"""Lets the compiled chain call a family's marginal likelihood in Python, by a C callback."""

import ctypes
import math
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from clusterbf.families.marginal import MarginalLikelihood, MoveStage
from clusterbf.kernel.mcmc import records
from clusterbf.models import Models
from clusterbf.priors.coefficients import Prior

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 4)
"""Of a move's stage: its record, the chain, and where the move's terms start and end."""
_CACHED_MODELS = 2**16


def python_stage(
    marginal: MarginalLikelihood, prior: Prior, arrays: Callable[[], records.Chain]
) -> MoveStage:
    """`arrays` gives the chain's. An exception is kept as `owner.raised`, and ends the run."""

    @lru_cache(_CACHED_MODELS)
    def log_bayes_factor(terms: tuple[int, ...]) -> float:
        seconds = marginal.fit_seconds(marginal.problem.widths[list(terms)].sum())
        arrays().value[records.NANOSECONDS] += 1e9 * seconds
        return float(marginal.fit(prior, Models.of([terms])).log_bayes_factor[0])

    @_SIGNATURE
    def after_move(_record: int, _chain: int, first: int, last: int) -> float:
        chain = arrays()
        try:
            terms = np.setxor1d(chain.terms[: chain.counts[records.SIZE]], chain.moved[first:last])
            return log_bayes_factor(tuple(terms.tolist()))
        except BaseException as error:  # It can't pass through compiled code.
            owner.raised, chain.counts[records.FAULT] = error, records.NO_FIT
            return -math.inf

    owner = SimpleNamespace(callback=after_move, raised=None)
    return MoveStage(ctypes.cast(after_move, ctypes.c_void_p).value or 0, 0, owner)
