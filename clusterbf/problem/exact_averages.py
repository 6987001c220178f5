"""Whether model-averaged coefficients are exact by default, or estimated from drawn models.

The rule counts work and reads no clock, so that an analysis is the same on every machine.
"""

import numpy as np

from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.column_limit import MIN_RESIDUAL_DF
from clusterbf.problem.regression import Regression

MAX_MODELS = 2**24
"""With more models, averages are from draws unless exact ones are asked for."""
_MAX_WORK = 1e10
"""In units of about 0.1 ns: a second on one core, which is what averages from draws cost too."""
TERMS_IN_A_BLOCK, COLUMNS_IN_A_BLOCK = 12, 36
"""The most that a block of the full enumeration holds."""
_WORK_OF_A_QR, _WORK_OF_A_PAIR_OF_COLUMNS = 6e5, 20


def exact_by_default(space: ModelSpace, widths: np.ndarray, regression: Regression) -> bool:
    """True if the models are not too many, and exact averaging is cheap or draws can't replace it.

    They can't where a model may have fewer than three residual degrees of freedom: such models
    hold most of the variance, and are seldom drawn.
    """
    if space.count > MAX_MODELS:
        return False
    if space.count * int(widths.sum()) ** 3 <= _MAX_WORK:  # No model takes more than c³.
        return True
    widest = min(np.sort(widths)[::-1][: space.max_size].sum(), space.max_columns or np.inf)
    if widest > regression.n - regression.k0 - MIN_RESIDUAL_DF:
        return True
    return space.count * _work_per_model(space, widths, regression) <= _MAX_WORK


def _work_per_model(space: ModelSpace, widths: np.ndarray, regression: Regression) -> float:
    """The work of exact averaging for each model, with c columns and models of k on average.

    The full enumeration spends c³ on a block of 2^b models, or one QR factorisation of about c k².
    Only terms outside every linear dependency share a block, so with more columns than rows b is
    0, where it is usually 12. The capped enumeration spends 20 k² on each model. It takes dependent
    columns only where the terms are too many for the full one.
    """
    c = int(widths.sum())
    k = np.average(range(len(space.log_counts)), weights=np.exp(space.log_counts)) * widths.mean()
    dependent = np.logical_or.reduceat(regression.unidentified[-c:], widths.cumsum() - widths)
    narrowest = np.sort(widths[~dependent])[:TERMS_IN_A_BLOCK]
    b = np.count_nonzero(narrowest.cumsum() <= COLUMNS_IN_A_BLOCK)
    full = min(c**3, _WORK_OF_A_QR + c * k**2) / 2**b
    if dependent.any() and space.p <= TERMS_IN_A_WORD:
        return float(full)
    return float(min(full, _WORK_OF_A_PAIR_OF_COLUMNS * k**2))
