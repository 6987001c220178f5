"""The records that the kernel of the capped enumeration reads and writes.

Terms and columns are numbered in the plan's order. A model is a descending list of terms, whose
first few are its *head* and the others its *tail*. Under a size cap a node has too few children to
fill a vector, so the SIMD lanes hold heads: a *batch* is sixteen heads, which all take the same
tails in step.

A node's *depth* counts its tail's terms, and each of its columns is one *level* of the
factorisation. Lanes whose heads have fewer columns get columns of zeros. A *strip* is the models
that add to a node one of a run of consecutive terms, each at a *position*.

V is the matrix of the candidate columns. They and y have unit length, so Q = SSE/SSE0 is the
squared length of the residual.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Ints3, Real, Reals, Reals2, Reals3

STRIP_LENGTH = 32
"""The most positions in a strip."""
NO_TERM = -1
NODE, CHILD = -1, -2
"""In the place of a column: see `dilution.dilute`."""

TERM, LEVELS, COLUMNS, LANES, LEAST_RANK, MOST_RANK, KEY = range(7)
"""The columns of `CappedScratch.path`.

LANES are those in which the node is an allowed model, and KEY seeds its random numbers.
"""
PATH_COLUMNS = 7
Q, ERROR, RANK = range(3)
"""The rows of a node in `CappedScratch.nodes`. ERROR is Q's rounding error, in units of ε."""
NODE_ROWS = 3
INVERSE, SLOPE, PIVOT_ERROR, BASIS_INVERSE, MULTIPLES = range(5)
"""The rows of a level in `CappedScratch.steps`.

INVERSE is 1/pivot, or 0 for a dependent column, and BASIS_INVERSE is the same from Gram-Schmidt.
SLOPE is y's coefficient on the level. The column's coefficients on earlier levels start at
MULTIPLES.
"""
LOWEST, HEAD_COLUMNS, EFFECTIVE, LOG_ODDS = range(4)
"""The rows of `CappedScratch.head`: its lowest term, then sums over its terms (last, by channel).
"""
BATCH, SIZE, BASE, BUILT = range(4)
"""The entries of `CappedScratch.state`.

They are the batch, the size of its heads, the lowest column in hand, and the number of levels for
which the Gram-Schmidt basis is up to date.
"""


class Terms(NamedTuple):
    """The regression and the constraints on models."""

    vectors: Reals2  # the columns of the data's triangular factor, in the user's order, and last y
    source: Ints  # by column: its row of `vectors`
    min_pivot: Reals  # by column: it is linearly dependent unless its pivot is above this
    squares: Reals  # by column: v·v
    crosses: Reals  # by column: v·y
    tied: Reals  # by column: 1 if it can be in a linear dependency
    edge: Ints  # by term, and one more: its first column
    run_end: Ints  # by term: the next term of another width
    user: Ints  # by term: its number in the user's order
    first_need: Ints  # by term, and one more: where its main effects start in `needs`
    needs: Ints
    first_rival: Ints  # by term, and one more: where the terms that exclude it start in `rivals`
    rivals: Ints
    effective: Reals  # by term: the sum of the effective sample sizes of its columns
    strong: Int  # whether heredity is strong
    max_size: Int
    max_columns: Int  # 0 if there is no limit
    residual_df: Int  # n − k0
    exact_fit: Real  # the Q below which a model fits exactly
    max_q_error: Real  # the relative error allowed in a Q from Cholesky updates, in units of ε
    max_pivot_error: Real  # that allowed in a pivot
    dilution: Real  # the power of the determinant of a model's cross-products in its weight
    dilute: Int  # the address of the stage that computes that, or 0


class Heads(NamedTuple):
    """All the heads, in batches."""

    terms: Ints3  # (batches, lanes, longest) highest first
    size: Ints  # (batches)
    filled: Ints  # (batches) the lanes in use
    longest: Int  # the size of the heads that take tails


class TailRange(NamedTuple):
    """A chunk: the batches `first` to `last` − 1, with the tails that start in [`low`, `high`).

    The heads themselves belong to the chunks whose `low` is 0.
    """

    first: Int
    last: Int
    low: Int
    high: Int
    gram: Reals2  # some rows of VᵀV. Others are computed when they are needed
    first_row: Int  # the number of the first of those
    seed: Int


class CappedSums(NamedTuple):
    """The sums by size. The first five are as in `engines.common.partial`."""

    evaluated: Ints
    scale: Reals2
    total: Reals2
    saturated: Reals2
    inclusion: Reals3  # its last axis has all the terms, in the plan's order
    exact: Ints  # 1 and then the terms of a model that fits exactly, or 0 if none does
    stop: Ints  # set from outside to end the enumeration


class ModelHeaps(NamedTuple):
    """For each pair, a binary min-heap of the models or draws with the highest scores."""

    filled: Ints  # (pairs)
    threshold: Reals  # (pairs) no entry with a lower score is wanted
    score: Reals2  # (pairs, capacity) in heap order
    slot: Ints2  # (pairs, capacity + 1) in heap order: the entry's row in the next two
    fits: Reals3  # (pairs, capacity + 1, 2) log B and Q
    models: Ints3  # (pairs, capacity + 1, max_size + 1) k, and a row of `clusterbf.models.Models`


class CentredMoments(NamedTuple):
    """Sums over models, by pair, weighted by posterior probability. The first pass has no pairs.

    They are of δ = E[β | model] − centre, where the centre is the posterior mean in the pair's best
    model, so that a close fit loses no digits. Columns and terms are in the user's order. A
    symmetric matrix has each contribution in only one of [a, b] and [b, a].
    """

    log_normalizer: Reals
    centre: Reals2
    best: Ints2  # the best model's terms, in the plan's order, padded with NO_TERM
    first_member: Ints  # by set of terms, and one more: where it starts in `members`
    members: Ints
    mass: Reals
    noise: Reals  # E[u + tQ]
    shift: Reals2  # δ
    second: Reals3  # δδᵀ + Var[β | model]
    joint: Reals3  # two terms together. Term p + i stands for the best model's i-th being out
    sets: Reals3  # by set: any of its terms, and none


class CappedScratch(NamedTuple):
    """Working memory. The two-dimensional arrays of floats have a column for each lane.

    What is kept *by column* has `span` rows for each depth or level, from the column BASE up.
    """

    span: Int
    step_rows: Int  # the rows of each level in `steps`
    state: Ints
    path: Ints2  # by depth
    holds: Ints  # by term: the lanes that hold it
    column: Ints2  # by level and lane, or −1. A tail's levels fill in the first lane alone
    head: Reals2
    nodes: Reals2  # by depth
    steps: Reals2  # by level
    products: Reals2  # by level and column: the product with what the level adds to the span
    squares: Reals2  # by depth and column: the squared length of its residual on the node
    crosses: Reals2  # by depth and column: the product of that residual with y
    errors: Reals2  # by depth and column: the rounding error of its square, in units of ε
    row: Reals  # by column: a row of VᵀV
    basis: Reals2  # by level, up to BUILT: the orthogonal vector that it adds to the span
    residuals: Reals2  # by number of levels, up to BUILT: the residual of y
    q: Reals2  # by position; infinite or NaN where there is no model
    rank: Reals2  # by position, if a strip has several ranks
    point: Reals2  # by position: where the table is read
    dilation: Reals2  # by position: TESS's r
    dilution: Reals2  # by position, and last for the strip's node: the log dilution factor
    log_bayes: Reals2  # by position
    log_weight: Reals2  # by position: with the prior log odds and the dilution
    weight: Reals2  # by position
    totals: Reals  # by position: the weight of all lanes
    shrinkage: Reals2  # E[u] and Var[u] at the first position; no rows unless averaging
    scale: Reals2  # by channel and size: the log unit of the next three, which are a batch's sums
    by_lane: Reals2
    saturated: Reals2
    by_term: Reals3  # for the tail's terms, from the lowest in the chunk up
    q_threshold: Reals3  # by channel, size and rank: no model with a larger Q enters a top K
    rate: Reals2  # by pair and size: a bound on the arrivals to expect from a unit of weight
    model: Ints  # a row of `ModelHeaps.models`
    roots: Reals2  # by level and level, like the next two: see `averaging`
    nulls: Reals2
    within: Reals2
    estimate: Reals2  # by level: β̂
    listed: Ints  # one model's columns or terms
    shifts: Reals  # its δ


class Strip(NamedTuple):
    """The terms from `first` on, each added to the node at `depth`. NO_TERM stands for the head."""

    depth: int
    first: int
    positions: int
    size: int
    least_rank: int
    most_rank: int
