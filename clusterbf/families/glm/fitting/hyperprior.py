"""The hyperprior h(g) as a quadrature rule for each rank: ∫ f(g) h(g) dg ≈ Σ wᵢ f(gᵢ).

The kernel integrates Bayes factors on these points, and samples g among them.
"""

import math

import numpy as np

from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.glm import arrays
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.hyperpriors import Continuous

FOR_INTEGRALS, FOR_DRAWS = 0.5, 4.0
"""The density of the points, relative to the linear model's quadrature, which keeps 12 digits."""
_KINDS = {"fixed": arrays.FIXED_G, "eb-local": arrays.EMPIRICAL_BAYES, "bic": arrays.BIC}
_SMALLEST_EMPIRICAL_G = 1e-4
_PADDING_LOG_MASS = -1e300


def hyperprior_grid(
    prior: Prior, most_rank: int, largest_g: float, fineness: float
) -> arrays.HyperpriorGrid:
    """For the ranks up to `most_rank`. The likelihood must have no features above `largest_g`."""
    kind = _KINDS.get(prior.form, arrays.MIXTURE)
    ranks = range(1, most_rank + 1) if kind in (arrays.MIXTURE, arrays.EMPIRICAL_BAYES) else ()
    by_rank = [np.zeros((2, 0))]
    for k in ranks:
        points = _points(prior, k, largest_g, fineness)
        padding = np.tile([[0.0], [_PADDING_LOG_MASS]], -points.shape[1] % WIDTH)
        by_rank.append(np.hstack([points, padding]))
    log_g, log_weight = np.hstack(by_rank).reshape(2, -1, WIDTH)
    log_u = -np.logaddexp(0, log_g)
    return arrays.HyperpriorGrid(
        kind=kind,
        g=prior.numbers.get("g", math.nan),
        n=float(prior.n),
        first=np.cumsum([0, *(each.shape[1] // WIDTH for each in by_rank)], dtype=np.int64),
        log_weight=log_weight,
        log_g=log_g,
        inverse_g=np.exp(-log_g),
        log_u=log_u,
        u=np.exp(log_u),
    )


def _points(prior: Prior, k: int, largest_g: float, fineness: float) -> np.ndarray:
    """(2, points) log gᵢ and log wᵢ, for the rank k.

    The marginal likelihood falls off as g^(−k/2), but under separation hardly at all. Empirical
    Bayes has no hyperprior, and gets a grid with unit weights, on which to maximise the marginal
    likelihood.
    """
    hyperprior = prior.hyperprior(k)
    if not isinstance(hyperprior, Continuous):
        log_g = np.arange(
            math.log(_SMALLEST_EMPIRICAL_G), math.log(largest_g), 0.1 / math.sqrt(k + 1)
        )
        return np.array([log_g, 0 * log_g])
    s, log_weight = hyperprior.quadrature(
        k / 2 + hyperprior.tail, hyperprior.tail, largest_g, fineness
    )
    return np.array(
        [np.logaddexp(math.log(hyperprior.lower), s) if hyperprior.lower else s, log_weight]
    )
