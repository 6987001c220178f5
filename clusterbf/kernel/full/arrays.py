"""The records that the kernel of the full enumeration reads and writes.

The models are the leaves of a binary tree, each level of which includes or excludes one term. A
node's *depth* is its number of undecided terms, so terms and columns are numbered from the bottom,
and the term at depth t is the one decided there. Column 0 is y. A model is an integer in which the
user's term j is bit j.

A node's *triangle* is the triangular factor D^½ U of its undecided columns and y, after the
included columns have been projected out. D is diagonal and U is unit triangular. It is packed by
rows: row c starts at `start(c)` and holds U[c, 0] … U[c, c − 1] and then D[c]. So its first entry
is the least Q = SSE/SSE0 below the node, and including a term leaves a prefix of it.

A *block* is the subtree below a node of small depth. Its leaves are numbered so that bit t − 1 is
the term at depth t. A leaf's *position* is its index once the leaves are sorted by their numbers of
terms and columns, by a stable sort, and a *group* is a run of positions that share both. A *batch*
is up to sixteen blocks of one depth, size and rank, one in each SIMD lane.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import (
    Int,
    Ints,
    Ints2,
    Ints3,
    Real,
    Reals,
    Reals2,
    Reals3,
    Weights,
)
from clusterbf.kernel.common.lanes import inlined

SCORE, LOG_B, Q = range(3)
"""The last axis of `IndexHeaps.reals`."""
INDEX, K = range(2)
"""The last axis of `IndexHeaps.ints`: the model and its rank."""
KEY_DEPTH, KEY_SIZE, KEY_RANK, FILLED = range(4)
"""The columns of `BlockQueue.key`. FILLED counts the lanes in use."""
KEY_COLUMNS = 4
EFFECTIVE, COLUMNS, LOG_ODDS, LANE_TOTAL, LOG_BAYES, BY_DIGIT = range(6)
"""The rows of `TreeScratch.by_lane`.

The first three are sums over each lane's decided terms. LANE_TOTAL is a group's weight in each
lane. Lane j of the row BY_DIGIT + i is its weight in the leaves whose hexadecimal digit i is j.
"""
LEAF_DIGITS = 3
"""The hexadecimal digits of a leaf, which allow a block 12 terms."""
BY_LANE_ROWS = BY_DIGIT + LEAF_DIGITS


def row_start(column: int) -> int:
    """Where a row of a packed triangular matrix starts."""
    return column * (column + 1) >> 1


start = inlined(row_start)


class Tree(NamedTuple):
    """The regression and the constraints on models. Arrays by depth have p + 1 entries."""

    root: Reals  # the triangle of all columns
    min_pivot: Reals  # by column: it is linearly dependent unless its D is above this
    edge: Ints  # by depth: the number of undecided columns
    narrowest: Ints  # by depth: the fewest columns of an undecided term
    term: Ints  # by depth: the term's bit in a model
    needs: Ints  # by depth: the bits of the term's main effects, for heredity
    rivals: Ints  # by depth: the bits of the terms that exclude it. No two in a block do
    effective: Reals  # by depth: the sum of the effective sample sizes of the term's columns
    buffer: Ints  # by depth: where a triangle made at this depth is kept in a work array
    binomial: Ints2  # (p + 1, p + 1) binomial coefficients
    sets: Ints  # the bits of sets of terms, whose weight is summed with any of them and with none
    strong: Int  # whether heredity is strong
    max_size: Int
    max_columns: Int  # in a model, dependent or not
    residual_df: Int  # n − k0
    deepest: Int  # the depth of the largest blocks
    exact_fit: Real  # the Q below which a model fits exactly
    dilution: Real  # the power of the determinant of a model's cross-products in its weight


class Blocks(NamedTuple):
    """The leaves of a block of each depth, sorted into groups.

    The entries for a block of depth t start at 2^t in `position`, `leaf` and `group`.
    """

    position: Ints  # by leaf
    leaf: Ints  # by position
    group: Ints  # by leaf
    first_group: Ints  # by depth
    groups: Ints2  # by group: its terms, its columns, its first position, its last + 1
    model: Ints  # by leaf: its terms, as bits of a model
    effective: Reals  # by leaf: the sum of the effective sample sizes of its columns
    log_odds: Reals2  # by channel and leaf: the sum of its terms' prior log odds


class SubtreeBounds(NamedTuple):
    """Extremes over the ways to take i of the last t terms, at the index [t, i]."""

    allowance: Reals  # by pair: the log of the weight that may be pruned; empty if none may
    narrowest: Ints2  # the fewest columns
    widest: Ints2  # the most columns
    log_odds_sum: Reals3  # by channel: log Σ exp(prior log odds)
    log_odds_max: Reals3  # by channel: the largest prior log odds


class TreeSums(NamedTuple):
    """The sums by size, from 0 to p. The first eight are as in `engines.common.partial`."""

    evaluated: Ints
    skipped: Ints
    scale: Reals2
    total: Reals2
    saturated: Reals2
    inclusion: Reals3  # its last axis has the p terms, and then two entries for each of `Tree.sets`
    omitted: Reals2
    omitted_best: Reals2
    exact: Ints  # a model that fits exactly, or 0
    stop: Ints  # set from outside to end the enumeration


class IndexHeaps(NamedTuple):
    """For each pair, a binary min-heap of the models or draws with the highest scores."""

    filled: Ints  # (pairs)
    threshold: Reals  # (pairs) no entry with a lower score is wanted
    reals: Reals3  # (pairs, capacity, 3)
    ints: Ints3  # (pairs, capacity, 2)


class LaneMoments(NamedTuple):
    """Each pair's model-averaged moments, in lanes. There are none unless averaging is exact."""

    scale: Reals  # by pair: the log of the unit of its weights
    state: Reals2  # a state for each pair: see `kernel.full.moments`
    joint: Reals2  # by pair and two terms: the weight with both, the upper alone, the lower alone
    inverse_df: Reals  # 1/(n − k0 − 2), or 0
    columns: Int  # of a state: all, or a block's if every block is exported
    exported: Ints  # how many blocks and numbers were exported, which can exceed the capacity
    nodes: Ints2  # by exported block: its pair, depth, rank and model
    records: Reals  # for each in turn: the log of its unit, its sums, means and covariance


class DrawTargets(NamedTuple):
    """Inverse-CDF sampling: the models at which a pair's cumulative weight passes each target."""

    pair: Int
    level: Real  # the log of the targets' unit
    targets: Reals  # ascending
    models: Ints  # the model found for each
    running: Reals  # the cumulative weight so far
    done: Ints  # the number of targets passed


class BlockQueue(NamedTuple):
    """Blocks that wait for their batch to fill. A *slot* holds one batch."""

    key: Ints2  # (slots, KEY_COLUMNS)
    triangles: Reals3  # (slots, entries, lanes)
    decided: Int  # whether the rows of the decided columns follow a block's triangle
    model: Ints2  # (slots, lanes) the included terms
    ruled_out_bits: Ints2  # (slots, lanes) the bits of a leaf that the decided terms rule out
    dilution: Reals2  # (slots, lanes) the log dilution factor of the included terms


class TreeScratch(NamedTuple):
    """Working memory. The two-dimensional arrays of floats have a column for each lane."""

    path: Ints2  # by depth: a node of the upper tree
    reserve: Reals  # by depth: the pruning budget that is kept for the second child
    upper: Reals  # the triangles of the upper tree
    bounds: Reals2  # by channel and number of added terms: see `pruning.bound`
    lower: Reals2  # the triangles of a batch
    source: Ints  # by depth: where a batch's triangle is in `lower`
    holds: Ints  # by depth: the lanes that hold the term
    by_lane: Reals2
    q: Reals2  # by position; infinite where there is no model
    every_q: Reals2  # by position: `q` for models of all ranks, where they differ within a group
    dependent: Reals2  # by position, then by depth: a model's dependent columns within the block
    dilution: Reals2  # by position, the log dilution factor; then by depth, a product of pivots
    weight: Reals2  # by position, with a spare row at the end, as the next two have
    mean: Reals2  # by position: E[u]
    variance: Reals2  # by position: Var[u]
    point: Reals2  # by position in a strip: where the table is read
    dilation: Reals2  # by position in a strip: TESS's r
    totals: Reals  # by position: the weight of all lanes
    running: Reals  # by position: the cumulative sum of those within a group
    lowest: Reals2  # by group: the least Q
    levels: Reals  # by group: the log of its weights' unit
    factors: Reals  # by group: that unit, in the unit of the moments
    states: Reals2  # a stack of states
    nulls: Reals2  # null vectors of dependent columns


class Subtree(NamedTuple):
    """A chunk: a node, and the share of the allowance that may be pruned below it."""

    model: Int
    depth: Int
    budget: Real


class Group(NamedTuple):
    """The positions `first` to `last` − 1 of a batch, whose leaves have `width` columns."""

    slot: Int
    depth: Int
    channel: Int
    size: Int
    rank: Int
    width: Int
    first: Int
    last: Int


class Stages(NamedTuple):
    """The addresses of the separately compiled functions, and 0 for those that a run lacks."""

    batch: Int
    weigh: Int
    fit: Int
    fit_by_cholesky: Int
    fit_dependent: Int
    select_rank: Int
    table: Ints  # by channel
    window: Ints  # by channel
    undiluted: Ints  # by channel: the table that a diluted one adds to
    dilute_node: Int
    dilute: Int
    prune: Int
    average: Int
    recurse: Int
    export_blocks: Int
    project_minimum_norm: Int
    locate: Int


class TreeRun(NamedTuple):
    """All that the enumeration of a chunk reads and writes."""

    tree: Tree
    blocks: Blocks
    weights: Weights
    limits: SubtreeBounds
    stages: Stages
    queue: BlockQueue
    scratch: TreeScratch
    sums: TreeSums
    top: IndexHeaps
    arrivals: IndexHeaps
    moments: LaneMoments
    targets: DrawTargets
