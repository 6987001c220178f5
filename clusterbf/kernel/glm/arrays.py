"""The arrays of a fit. A *vector* is a number for each row: `length` rows of sixteen lanes.

Rows that only fill up the lanes have a size of 0. The first columns are those in every model.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Real, Reals, Reals2, Reals3

RANK, LOG_B, G, STATE = range(4)
"""A model's fit: its rank k, its log Bayes factor, a typical posterior g, and how it ended."""
FINITE, SEPARATED, FAILED = range(3)
"""Only a maximum likelihood fit ends as SEPARATED: a posterior mode is always finite."""
FIXED_G, MIXTURE, EMPIRICAL_BAYES, BIC = range(4)
"""The kinds of prior."""
LOG_U, U, LOG_MARGINAL, LOG_DET, STATISTIC, FIXED_LOG_DET = range(6)
"""A node of g: log u, u, L, D, T, and ½ log det of the information on the fixed columns."""
CONSTANT, LINEAR, QUADRATIC, RATE = range(6, 10)
"""The coefficients of the interpolant of L, from that node to the next."""
NODES_BELOW, NODES_ABOVE = 30, 15
"""The room for nodes of g on each side of the first."""
METRICS = 17
"""The values of g, a factor of 16 apart, for which Hamiltonian Monte Carlo keeps a mass matrix."""
SPARE_COLUMNS = 4
"""Sums over several columns at once read this far past the last."""


class Rows(NamedTuple):
    columns: Reals2  # a vector every `stride` rows, of unit length under the null model's weights
    length: Int
    stride: Int
    events: Reals2
    size: Reals2  # the trials, or the null model's Poisson mean
    offset: Reals2  # the null model's logit
    null_weight: Reals2
    null_residual: Reals2
    floors: Reals  # by column: what is left of a dependent one, at most
    first: Ints  # by term: its first column
    binomial: Int
    null_likelihood: Real


class Hyperprior(NamedTuple):
    """The prior on g. Rank k has the quadrature points in rows first[k] to first[k + 1] − 1."""

    kind: Int
    g: Real  # under FIXED_G
    n: Real
    first: Ints
    log_weight: Reals2  # the log of the prior mass that each point stands for
    log_g: Reals2
    inverse_g: Reals2
    log_u: Reals2  # u = 1/(1 + g)
    u: Reals2


class Work(NamedTuple):
    """A model's columns are made orthonormal under the null model's weights, and fitted so."""

    wanted: Ints  # the columns to fit
    listed: Ints  # the columns that `basis` was last made from, and then −1
    ranks: Ints  # the rank of the first so many of them
    basis: Reals2  # a vector every `stride` rows
    null_score: Reals  # by vector of the basis: the null model's gradient
    coordinates: Reals2  # of each listed column in the basis
    by_column: Reals  # coefficients to start from; all zero between fits
    theta: Reals  # the estimate, in the basis
    step: Reals
    gradient: Reals
    hessian: Reals2  # the lower triangle of the likelihood's information
    factor: Reals2  # L of LDLᵀ, with 1/D on the diagonal, or 0 where there is no pivot
    eta: Reals2  # the linear predictor, less the null model's
    change: Reals2
    weight: Reals2
    residual: Reals2
    tail: Reals2  # exp(−|logit|)
    nodes: Reals2  # by node of g: LOG_U and so on
    end_nodes: Ints  # the first and the last that are in use
    fit: Reals  # RANK and so on


class Listed(NamedTuple):
    """Models to fit in turn, and what comes of each."""

    terms: Ints2  # −1 as often as needed, and then the terms
    starts: Ints2  # fitted models a, b and c, or −1: the fit starts from a + b − c, or from a
    turns: Ints  # the order in which to fit them
    fits: Reals2
    estimates: Reals2  # by column in turn, with 0 for a dependent one
    stop: Ints


class Chains(NamedTuple):
    """A Markov chain for each model. Model i makes the draws first[i] to first[i + 1] − 1."""

    terms: Ints2  # as in Listed
    separated: Ints  # flags for the models that separate the outcomes
    first: Ints
    fits: Reals2
    g: Reals  # by draw
    draws: Reals2  # by draw and column in turn, with 0 for a dependent one
    random: Ints  # the seed, and a count of the numbers used
    position: Reals  # in the basis, like the next three
    score: Reals  # the log likelihood's gradient at `position`
    proposed_score: Reals
    momentum: Reals
    modes: Reals2  # by mass matrix: the posterior mode at its g
    factors: Reals3  # by mass matrix: as in Work
    factored: Ints  # flags for those that are the present model's
