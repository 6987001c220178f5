"""Bayes factors as functions of Q = SSE/SSE0, by table or by rational approximation.

For a model of rank k, let m = (n − k0)/2 and x = (1/Q − 1)/r. The dilation r is 1 except under the
TESS priors, where it depends on the model's effective sample size nT. Then

    log B = −m log Q − (k/2) log r + G(x),

where G is an integral over the hyperprior on g. Each run approximates this in two ways:

- A *table* holds log B (under TESS, G) as piecewise polynomials in x + 1/m, for every Q.
- A *window* is a rational function of Q whose 2^SQUARINGS-th power is B. It covers only the range
  of Q that holds the posterior mass of one model size, and needs no look-up and no exp.

`engines.common.weight_tables` and `engines.common.windows` fit them.
"""

import numpy as np

from clusterbf.kernel.common.arrays import COEFFICIENTS, LAST, STRETCH, Weights
from clusterbf.kernel.common.lanes import Lanes, inlined, load, minimum


@inlined
def point_of(weights: Weights, channel: int, rank: int, q: Lanes, r: Lanes) -> Lanes:
    """The abscissa at which the table of this channel and rank is read, for 0 < Q ≤ 1."""
    axis = weights.axis[channel, rank]
    return minimum((1.0 - q) * axis[STRETCH] / (q * r) + 1.0, axis[LAST])


@inlined
def fraction(window: np.ndarray, terms: int, z: Lanes) -> tuple[Lanes, Lanes]:
    """A window's numerator and denominator at z = Q − LOW, by Horner's rule.

    Their coefficients alternate, highest first, and the denominator is monic.
    """
    above = load(window, COEFFICIENTS) * z + load(window, COEFFICIENTS + 2)
    below = z + load(window, COEFFICIENTS + 3)
    for j in range(COEFFICIENTS + 4, COEFFICIENTS + terms, 2):
        above, below = above * z + load(window, j), below * z + load(window, j + 1)
    return above, below


@inlined
def ratio(window: np.ndarray, terms: int, z: Lanes) -> Lanes:
    """The value of a window's rational function at z = Q − LOW."""
    above, below = fraction(window, terms, z)
    return above / below
