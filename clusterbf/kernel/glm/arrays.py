"""The records that fits and draws read and write.

A *vector* has a number for each observation, stored as `length` rows of sixteen SIMD lanes. The
observations that only pad the lanes add nothing to any sum.

A model's first k0 columns are those in every model, with the coefficients α. Its candidate columns
have the rank k and the coefficients β, and θ = (α, β). The null model is θ = 0.
"""

from typing import NamedTuple

import numpy as np

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Real, Reals, Reals2, Reals3
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.memory import in_lanes

RANK, LOG_B, G, STATUS = range(4)
"""A model's fit: k, its log Bayes factor, a typical posterior value of g, and how the fit ended."""
FINITE, SEPARATED, FAILED = range(3)
"""The statuses. Only a maximum likelihood fit can be SEPARATED: a posterior mode is finite."""
FIXED_G, MIXTURE, EMPIRICAL_BAYES, BIC = range(4)
"""The kinds of prior on the coefficients."""
LOG_U, U, LOG_MARGINAL, LOG_DET, STATISTIC, FIXED_LOG_DET = range(6)
"""A node of g: log u, u, L, D and T as `laplace` defines them, and ½ log det H_αα."""
CONSTANT, LINEAR, QUADRATIC, RATE = range(6, 10)
"""The coefficients of the interpolant of L, from that node to the next."""
NODES_BELOW, NODES_ABOVE = 30, 15
"""The room for nodes of g on each side of the first."""
METRICS = 17
"""The values of g, a factor of 16 apart, for which Hamiltonian Monte Carlo keeps a mass matrix."""
SPARE_COLUMNS = 4
"""Sums that are unrolled over several columns read this far past the last."""


def vector_length(count: int) -> int:
    """The rows of lanes for so many numbers. It is even, as some loops take two at a time."""
    return 2 * -(-count // (2 * WIDTH))


def as_vectors(values: np.ndarray) -> np.ndarray:
    """(vectors, length, lanes) a copy of each row of `values`, padded with zeros."""
    vectors = in_lanes(len(values), vector_length(values.shape[1]))
    vectors.reshape(len(values), -1)[:, : values.shape[1]] = values
    return vectors


def as_vector(values: np.ndarray) -> np.ndarray:
    """One such vector."""
    return np.asarray(as_vectors(values[None])[0])


class Observations(NamedTuple):
    """The columns, and the null model's fit.

    The null model's information is XᵀW₀X, with X the rows `metric_start` to `extent` − 1 of the
    columns. Those are the observations themselves if they are independent. If not, they are further
    rows that hold a square root of the information.
    """

    columns: Reals2  # one every `stride` rows, of unit length under that information
    length: Int
    metric_start: Int
    extent: Int
    stride: Int
    null_weight: Reals2  # (extent) W₀
    null_residual: Reals2  # a vector: ∂ℓ/∂η at θ = 0
    null_log_likelihood: Real
    null_nuisance: Real  # the null model's value of a parameter that is profiled out
    newton_error: Real  # a bound on the relative error of the NEWTON_MATRIX
    k0: Int
    rank_thresholds: Reals  # by column: with a residual no longer than this, it is dependent
    first_column: Ints  # (p + 1) by term


class HyperpriorGrid(NamedTuple):
    """The prior on g, as quadrature points. Rank k has the rows first[k] to first[k + 1] − 1."""

    kind: Int
    g: Real  # under FIXED_G
    n: Real  # the sample size
    first: Ints
    log_weight: Reals2  # the log of the prior mass that each point stands for
    log_g: Reals2
    inverse_g: Reals2
    log_u: Reals2  # u = 1/(1 + g)
    u: Reals2


class Workspace(NamedTuple):
    """One thread's memory for one model at a time. θ is in the orthonormal basis of `basis`."""

    stage: Int  # the address of the family's likelihood
    stage_record: Int  # and of its first argument
    nuisance: Reals  # (1) the parameter that it profiles out, if any
    columns: Ints  # the model's
    basis_columns: Ints  # the columns that `basis` was last made from, and then −1
    ranks: Ints  # the rank of the first so many of those
    basis: Reals2  # a vector every `stride` rows
    stride: Int
    null_score: Reals  # the gradient of ℓ at θ = 0
    coordinates: Reals2  # of each column in the basis: the transpose of R, in QR
    start: Reals  # by column of the data: coefficients to start from; all zero between fits
    theta: Reals
    step: Reals  # Newton's
    gradient: Reals
    hessian: Reals2  # the lower triangle of the information H = −∇²ℓ
    factor: Reals2  # L of LDLᵀ, with 1/D on the diagonal, or 0 where there is no pivot
    eta: Reals2  # a vector: the linear predictor, less the null model's
    change: Reals2  # a vector: what the step adds to that
    residual: Reals2  # a vector: ∂ℓ/∂η
    nodes: Reals2  # by node of g: LOG_U and so on
    end_nodes: Ints  # the first and the last node in use
    fit: Reals  # RANK and so on


class FitBatch(NamedTuple):
    """Models to fit, and the results."""

    terms: Ints2  # (models, size) padded with −1
    starts: Ints2  # (models, 3) rows a, b and c, or −1: start from θ[a] + θ[b] − θ[c], or θ[a]
    order: Ints  # in which to fit the rows
    fits: Reals2  # (models, 4) RANK and so on
    estimates: Reals2  # (models, columns) for each model's columns in turn; 0 for a dependent one
    stop: Ints  # (1) set from outside to end the work


class HmcBatch(NamedTuple):
    """Models to draw from, the draws, and the state of the one chain that is running."""

    terms: Ints2  # as in FitBatch
    separated: Ints  # flags for the models that separate the outcomes
    first_draw: Ints  # model i makes the draws first_draw[i] to first_draw[i + 1] − 1
    fits: Reals2
    g: Reals  # by draw
    draws: Reals2  # (draws, columns) laid out like `FitBatch.estimates`
    nuisance: Reals  # by draw, and last at `position`
    random: Ints  # the seed, and a count of the numbers used
    position: Reals  # θ
    score: Reals  # the gradient of ℓ at `position`
    proposed_score: Reals
    momentum: Reals
    modes: Reals2  # by mass matrix: the posterior mode at its g
    factors: Reals3  # by mass matrix: as `Workspace.factor`
    factored: Ints  # flags for the mass matrices that are the present model's
