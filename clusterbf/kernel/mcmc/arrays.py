"""The records that a chain reads and writes.

A *move* flips some terms: each leaves the model if it is in, and enters if it is out. The move
(first, last) is the terms `ChainState.move_terms[first:last]`. A *scan* is one systematic pass of
Gibbs steps through a fixed list of moves. The columns of the terms in that list are *active*.

There are p terms of c columns. The columns and the response y have unit length, so a model's
residual sum of squares is Q = SSE/SSE0. B is its Bayes factor against the null model.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Real, Reals, Reals2
from clusterbf.kernel.common.lanes import inlined

SIZE, COLUMNS, RANK, KEY, DISTANCE = range(5)
"""In `ChainState.counts`: the model's terms, columns, rank, hash and distance from the centre."""
ILL_CONDITIONED, ALIASED, BASIS_COLUMNS = range(5, 8)
"""A flag that the Cholesky factor is out of use; the model's linearly dependent columns; and the
number of columns in the last Gram-Schmidt fit."""
SEED, RANDOM_COUNT, FAULT = range(8, 11)
"""The seed of the random numbers, how many have been used, and why the run ended early, or 0."""
OVER_CAPACITY, EXACT_FIT, FIT_FAILED = 1, 2, 3
"""The faults: the arrays are too small for a move; a model fits y exactly; a stage has failed."""

Q, LOG_B, DILUTION, EFFECTIVE_SIZE, LOG_ODDS, NANOSECONDS = range(6)
"""In `ChainState.values`. DILUTION is the log of the dilution prior's factor, and is part of LOG_B.

The next two are sums over the model's terms. NANOSECONDS counts work at fixed nominal costs.
"""

LEVELS = 6
"""A move of level l is tried in one scan of 2^l."""


class ModelData(NamedTuple):
    """The regression, and the constraints on models. Column `first_column[p]` is y."""

    factor: Reals  # (c + 1) × length: the reduced columns, one after another
    length: Int
    rank_thresholds: Reals  # (c) a column with a residual no longer than this is dependent
    first_column: Ints  # (p + 1)
    effective_size: Reals  # (p) the sum of the effective sample sizes of a term's columns
    term_keys: Ints  # (p) for Zobrist hashing: a model's key is 1 xor those of its terms
    mains_at: Ints  # (p + 1) where a term's main effects start in `mains`
    mains: Ints
    excluded_at: Ints  # (p + 1) where the terms that can't be in with it start in `excluded`
    excluded: Ints
    strong_heredity: Int
    max_size: Int
    max_columns: Int
    residual_df: Int
    exact_q: Real  # a model with a lower Q fits exactly
    exact_fit_rank: Reals  # by size: an exact fit of a lower rank is not chance, and is a fault


class PriorTables(NamedTuple):
    """One pair of priors, with piecewise polynomials for log B up to the rank `capacity`."""

    capacity: Int  # the most columns that these tables and the chain's arrays can serve
    bins: Ints  # two for each rank: its first row of `series`, and the shift that picks a bin
    axis: Reals  # two for each rank: the scale and the upper end of the table's argument
    series: Reals2  # by bin: a polynomial's coefficients
    slope: Reals  # by rank: the factor of the effective sample size under TESS, and otherwise 0
    by_size: Reals  # log P(model) = by_size[its size] + Σ log_odds[its terms]
    log_odds: Reals  # (p)
    dilution: Real  # the power of det VᵀV, for the model's columns V, in its prior


class MoveTable(NamedTuple):
    """The scan's moves in order of level, the Metropolis proposal, and the reference set."""

    starts: Ints  # (moves + 1) where a move's terms start in `ChainState.move_terms`
    single_column: Ints  # (moves) its column, if it has one and no exclusive set; otherwise y
    level_ends: Ints  # (LEVELS) the number of moves up to each level
    active: Ints  # the active columns, and then y
    span: Int  # their number, padded to whole vectors
    gram: Reals  # their cross-products, in rows of `span`
    active_index: Ints  # (c + 1) a column's position in `active`, or −1
    single_term: Ints  # (span) the term of an active column, if it has no other; otherwise −1
    proposal: Reals  # (p) the probability that a Metropolis step proposes to add each term
    proposal_cdf: Reals
    reference_keys: Ints  # a hash table of the best models so far, in which 0 is an empty slot
    least_score: Real  # a model with a lower log B + log P would not join those


class ScanTask(NamedTuple):
    """Scans whose target is (B·P·exp Σ bias[the model's terms])^inverse_temperature."""

    scans: Int
    proposals: Real  # the mean number of Metropolis steps after a scan
    replacements: Real  # the same for the steps that replace a term
    bias: Reals  # (p)
    inverse_temperature: Real
    climbs: Int  # a flag: each scan has all the moves, and the first that gains nothing is the last
    in_centre: Ints  # (p) flags for the model from which DISTANCE counts the differing terms
    centre_size: Int
    stop: Ints  # (1) set from outside to end the run


class ChainState(NamedTuple):
    """The current model, and the factorisations from which its neighbours are evaluated."""

    counts: Ints  # SIZE and so on
    values: Reals  # Q and so on
    terms: Ints  # the first SIZE are the model's, in the order in which they entered
    included: Ints  # (p) flags
    move_terms: Ints  # the terms of each move, and then room for those of a Metropolis proposal
    uniforms: Reals  # (moves) the auxiliary variable of each Gibbs step
    move_log_odds: Reals  # (moves) the prior log odds and the bias of a move's first term
    column_log_odds: Reals  # (span) the same for `MoveTable.single_term`
    weights: Reals  # (span) scratch: those of the last proposal of a replacement

    # The Cholesky factor, as `cholesky` defines it.
    stride: Int
    rows: Reals  # rank × stride
    sweep_diagonal: Reals  # (stride)
    sweep_y: Reals  # (stride)
    position: Ints  # (c + 1) in a row: of a column's coefficient, or else its `active_index`
    slots: Ints  # the columns that have coefficients, in the order of those
    collinear: Ints  # (c + 1) flags for the columns that are part of a dependency in the model
    spare_row: Reals  # (span) scratch
    by_row: Reals  # (rank) scratch
    move_columns: Ints  # the columns of the move under evaluation, and then y
    coordinates: Reals2  # their entries in each row
    schur: Reals2  # their block of the swept matrix

    # The last Gram-Schmidt fit.
    basis_columns: Ints
    ranks: Ints  # the rank of the first so many of those
    pivots: Reals  # the squared residual of each, or 1 if it is dependent
    basis: Reals  # rank × length: orthonormal vectors, one after another

    # A family that is not fitted by least squares gives log B by a function of its own.
    stage: Int  # its address, or 0
    stage_record: Int  # the address of its first argument


class ScanTally(NamedTuple):
    """The sums that a run adds to, its draws, and the good models that it meets."""

    inclusion: Reals  # (moves) Σ P(the move's first term is in | the model up to this move)
    acceptance: Reals  # (moves) Σ P(the move is made)
    replacements: Reals  # (span) see `replacements.tally_replacements`
    moves_tried: Ints  # (1)
    sizes: Ints  # by size: the scans that ended there
    distances: Ints  # the same by DISTANCE
    in_reference: Ints  # (1) the scans that ended in the reference set
    saturated: Ints  # (1) those that ended in a model with no residual degrees of freedom
    draws: Ints2  # (draws, capacity + 1) a model's size, and then its terms

    # A direct-mapped cache of good models outside the reference set, by multiplicative hashing.
    cache_multiplier: Int
    cache_keys: Ints
    cache_scores: Reals
    cache_models: Ints2  # rows as in `draws`


@inlined
def is_flipped(chain: ChainState, term: int, first: int, last: int) -> bool:
    """Whether the term is one of the move's."""
    flipped = False
    for i in range(first, last):
        flipped |= chain.move_terms[i] == term
    return flipped
