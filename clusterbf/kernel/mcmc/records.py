"""The arrays that a chain reads and writes.

A *move* flips some terms: each leaves the model if it is in, and enters if it is out. A *scan*
tries a fixed list of moves. The columns of the terms in that list are *active*.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Real, Reals, Reals2

SIZE, COLUMNS, RANK, KEY, DISTANCE, DELICATE, PASSENGERS, LISTED, RANDOM, FAULT = range(10)
Q, LOG_B, DILUTION, EFFECTIVE, TILT, NANOSECONDS = range(6)
"""LOG_B includes DILUTION, the log of the model's factor."""
NO_ROOM, EXACT, NO_FIT = 1, 2, 3
"""The faults that end a run."""
LEVELS = 6
"""A move of level l is tried in one scan of 2^l."""


class Data(NamedTuple):
    """The regression, and the rules on models. Column `first[p]` is y."""

    factor: Reals  # column by column
    length: Int  # of a column
    floors: Reals  # by column: what is left of a dependent one, at most
    first: Ints  # by term: its first column
    effective: Reals  # by term: the sum of its columns' effective sizes
    keys: Ints  # by term: random bits. A model's key is 1 xor those of its terms
    needs_at: Ints  # by term: where its main effects start in `needs`
    needs: Ints
    rivals_at: Ints  # likewise for the terms that bar it
    rivals: Ints
    strong: Int
    max_size: Int
    max_columns: Int
    residual_df: Int
    exact_fit: Real
    telling: Reals  # by size: chance can't explain an exact fit of a lower rank than this


class Priors(NamedTuple):
    """One pair of priors, with tables as in `arrays.Weights` for models of `room` columns."""

    room: Int
    bins: Ints  # two for each rank
    axis: Reals  # likewise
    series: Reals2
    slope: Reals
    by_size: Reals
    tilt: Reals
    dilution: Real  # the power of the product of a model's pivots in its weight


class Moves(NamedTuple):
    """The scan's moves in order of level, and what its random proposals need."""

    at: Ints  # by move: where its terms start in `Chain.moved`
    single: Ints  # by move: its column if it has only one and no rival, and otherwise y
    ends: Ints  # by level: the number of moves up to it
    active: Ints  # the active columns, and then y
    span: Int  # their number, filled up to whole lanes
    gram: Reals  # a row of `span` cross-products for each
    place: Ints  # by column: its position in `active`, or −1
    chance: Reals  # by term: of being proposed
    cumulative: Reals
    known: Ints  # a hash table of the keys of the best models so far; 0 is empty
    floor: Real  # no model with a lower score is among them, or wanted


class Task(NamedTuple):
    """The chain's target is (B·P·exp(Σ pull[its terms]))^power."""

    scans: Int
    tries: Real  # random proposals in a scan
    pull: Reals
    power: Real
    home: Ints  # by term: whether it is in the model that DISTANCE is from
    away: Int  # the null model's DISTANCE
    stop: Ints


class Chain(NamedTuple):
    """The current model, and a fit of it that is quick to change: see `quick`."""

    counts: Ints  # SIZE and so on
    value: Reals  # Q and so on
    terms: Ints  # in the order in which they entered
    held: Ints  # by term
    moved: Ints  # the terms of each move, and then room for those of a proposal
    clocks: Reals  # by move
    lean: Reals  # by move: the tilt and pull of its first term
    stride: Int
    rows: Reals
    left: Reals
    along: Reals
    position: Ints  # by column: of its coefficient if it has one, and otherwise its place
    slots: Ints  # the columns that have coefficients
    tied: Ints  # by column: whether it is part of a dependency in the model
    spare: Reals  # a row's worth
    weights: Reals  # a number for each row
    picked: Ints  # the columns of a move
    gathered: Reals2  # by picked column and row
    system: Reals2  # by picked column, twice
    listed: Ints  # the columns of the last careful fit
    ranks: Ints  # the rank of the first so many of them
    pivots: Reals  # by listed column: its squared residual, or 1 if it is dependent
    basis: Reals  # orthonormal, column by column
    fitter: Int  # 0, or the address of a stage that gives log B in place of these fits
    fitter_record: Int  # the address of that stage's own record


class Tally(NamedTuple):
    """What a run adds to."""

    inclusion: Reals  # by move: Σ P(its first term is in | all else)
    flow: Reals  # by move: Σ P(it is made)
    sizes: Ints  # scans that ended at each size
    distances: Ints
    known: Ints  # scans that ended in a known model
    saturated: Ints
    draws: Ints2  # a row for each: its size, and then its terms
    keys: Ints  # a cache of good models that are not known, and last an odd number that hashes them
    scores: Reals
    found: Ints2  # as `draws`
