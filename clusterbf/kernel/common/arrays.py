"""Annotations that carry numba's types, and the record of the priors that the kernels share.

`loading` compiles a function for the types in its annotations. Arrays are C-contiguous, and the
digit in a name is the number of dimensions.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types

Int = Annotated[int, types.int64]
Real = Annotated[float, types.float64]
Ints = Annotated[np.ndarray, types.int64[::1]]
Ints2 = Annotated[np.ndarray, types.int64[:, ::1]]
Ints3 = Annotated[np.ndarray, types.int64[:, :, ::1]]
Reals = Annotated[np.ndarray, types.float64[::1]]
Reals2 = Annotated[np.ndarray, types.float64[:, ::1]]
Reals3 = Annotated[np.ndarray, types.float64[:, :, ::1]]

SQUARINGS = 5
"""A window approximates the weight's 2^SQUARINGS-th root, which is then squared so often."""
LOG_WEIGHT, MEAN, VARIANCE = range(3)
"""The functions in a table: log B, and the posterior mean and variance of u = 1/(1 + g)."""
LOW, HIGH, LEVEL, NEXT, TERMS, COEFFICIENTS = range(6)
"""The entries of a window.

It covers LOW ≤ Q ≤ HIGH, gives weights in units of exp(LEVEL), and has TERMS coefficients, which
start at COEFFICIENTS. For Q ≥ NEXT the window in the next row serves too, at a lower degree.
"""
STRETCH, LAST = range(2)
"""The entries of a table's axis."""


class Weights(NamedTuple):
    """The priors of an enumeration, as tables and windows (`kernel.common.weights`).

    A *pair* is a prior on coefficients with a prior on models. A *channel* is a prior on
    coefficients with the terms' prior log odds, and a pair adds to its channel a log probability
    for each size.
    """

    bins: Ints3  # (channels, ranks, 2) the `first` and `shift` of each table: see `piecewise`
    axis: Reals3  # (channels, ranks, 2) a table is read at min(STRETCH·x + 1, LAST)
    series: Reals3  # (functions, bins, BIN_TERMS) polynomial coefficients, highest first
    slope: Reals2  # (channels, ranks) TESS has r = max(slope·(nT + 1), 1); other priors have 0
    dilations: Reals3  # (channels, ranks, 2) the least and the greatest r
    window: Ints3  # (channels, sizes, ranks) the first row in `windows`, or −1 for none
    windows: Reals2  # a row for each window
    negligible: Reals2  # (channels, sizes) the log weight below which a model is left out of sums
    log_odds: Reals2  # (channels, p + 1) each term's prior log odds, by depth in the tree
    plain: Ints  # (channels) whether the weight depends on k and Q alone
    channel: Ints  # (pairs) each pair's channel
    by_size: Reals2  # (pairs, sizes) log P(model), less its terms' log odds
