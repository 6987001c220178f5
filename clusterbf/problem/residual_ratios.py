"""Each model's rank and Q = SSE/SSE0 to working precision, without a QR factorisation of most.

For unit columns and the estimate β̂, Q has a rounding error of about

    ε (1 + ‖β̂‖²)  from the cross-products,    ε √Q (1 + ‖β̂‖)  by QR factorisation.

The two are alike unless the fit is close or its columns cancel. Only such models are factored,
which takes time in proportion to the rows.
"""

import numpy as np

from clusterbf.models import Models
from clusterbf.problem.least_squares import fit_models, ranks_and_ratios
from clusterbf.problem.problem import Problem

_MAX_ERROR = 8
"""Of Q from the cross-products, in units of ε √Q."""


def exact_ranks_and_ratios(problem: Problem, models: Models) -> tuple[np.ndarray, np.ndarray]:
    """k and Q, in the models' order."""
    rank, (q, error) = np.zeros(len(models), int), np.zeros((2, len(models)))
    for fits in fit_models(problem, models, exact=False):
        at, from_cross_products = fits.positions, fits.rank == fits.width
        rank[at], q[at] = fits.rank, fits.q
        error[at] = (1 + (fits.estimate**2).sum(axis=1)) * from_cross_products
    if (rough := error > _MAX_ERROR * np.sqrt(q)).any():
        rank[rough], q[rough] = ranks_and_ratios(fit_models(problem, models[rough]))
    return rank, q
