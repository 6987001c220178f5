"""The arrays that the kernel reads and writes.

Terms and columns are numbered from the bottom of the tree. A node's *depth* is its number of
undecided terms, and the term at depth t is the one decided there. Column 0 is y.

A *triangle* is the factor D^½ U of the undecided columns and y, packed by rows: row c starts at
`start(c)` and holds U[c, 0] … U[c, c − 1] and then D[c]. So its first entry is the least Q below
the node, and deciding a term leaves a prefix of it.

A *block* is the subtree below a shallow node. Its *leaves* are numbered so that bit t − 1 is the
term at depth t. A *batch* is up to sixteen blocks of one depth, size and rank, one in each lane.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types

from clusterbf.kernel.common.lanes import inlined

Int = Annotated[int, types.int64]
Real = Annotated[float, types.float64]
Ints = Annotated[np.ndarray, types.int64[::1]]
Ints2 = Annotated[np.ndarray, types.int64[:, ::1]]
Ints3 = Annotated[np.ndarray, types.int64[:, :, ::1]]
Reals = Annotated[np.ndarray, types.float64[::1]]
Reals2 = Annotated[np.ndarray, types.float64[:, ::1]]
Reals3 = Annotated[np.ndarray, types.float64[:, :, ::1]]

SQUARINGS = 5
"""A window's function gives the weight's 2^SQUARINGS-th root."""
LOG_WEIGHT, MEAN, VARIANCE = range(3)
LOW, HIGH, LEVEL, NEXT, TERMS, COEFFICIENTS = range(6)
"""A window's row. From a Q of NEXT on, the window in the next row serves too, and is cheaper."""
STRETCH, LAST = range(2)
SCORE, LOG_B, Q = range(3)
INDEX, K = range(2)
KEY_DEPTH, KEY_SIZE, KEY_RANK, FILLED = range(4)
KEY_COLUMNS = 4
EFFECTIVE, COLUMNS, TILT, LANE_TOTAL, BY_TERM, LOG_BAYES = range(6)
"""The rows of `Scratch.by_lane`. The first three describe the decided terms of each lane."""
BY_LANE_ROWS = 6


def row_start(column: int) -> int:
    return column * (column + 1) >> 1


start = inlined(row_start)


class Tree(NamedTuple):
    """The regression in walking order. Arrays by depth have p + 1 entries."""

    root: Reals  # the triangle of all columns
    floors: Reals  # by column: the largest D that counts as zero
    edge: Ints  # by depth: the number of undecided columns
    narrowest: Ints  # by depth: the fewest columns of an undecided term
    term: Ints  # by depth: the term's bit in a model's index
    needs: Ints  # by depth: the mask of the term's main effects
    rivals: Ints  # by depth: the mask of the terms that bar it. No two in a block are rivals
    effective: Reals  # by depth: the sum of the effective sizes of the term's columns
    buffer: Ints  # by depth: where a triangle made at this depth is kept in a work array
    binomial: Ints2
    sets: Ints  # masks of terms, whose weight is summed with any of them and with none
    strong: Int
    max_size: Int
    max_columns: Int  # in a model, dependent or not
    residual_df: Int  # n − k0
    deepest: Int  # the depth of the largest blocks
    exact_fit: Real  # the Q below which a model fits exactly
    dilution: Real  # the power of the product of a model's pivots in its weight


class Blocks(NamedTuple):
    """The leaves of a block of each depth, in *places* sorted into groups of one size and width.

    The entries of a block of depth t start at 2^t in `place`, `leaf` and `group`.
    """

    place: Ints  # by leaf
    leaf: Ints  # by place
    group: Ints  # by leaf
    first_group: Ints  # by depth
    groups: Ints2  # size, width, first place, last place + 1
    model: Ints  # by leaf: its terms, as bits of a model's index
    effective: Reals  # by leaf: the sum of the effective sizes of its columns
    tilt: Reals2  # by channel and leaf


class Weights(NamedTuple):
    """The priors. A channel is a prior on coefficients with a tilt; a pair adds weights by size."""

    bins: Ints3  # by channel and rank: the `first` and `shift` of its table
    axis: Reals3  # by channel and rank: x is at the point min(STRETCH x + 1, LAST)
    series: Reals3  # by LOG_WEIGHT, MEAN or VARIANCE, and bin: coefficients, highest first
    slope: Reals2  # by channel and rank: TESS's r = max(slope (nT + 1), 1), or 0
    dilations: Reals3  # by channel and rank: the least and the greatest r
    window: Ints3  # by channel, size and rank: its first row of `windows`, or −1
    windows: Reals2  # LOW, HIGH, LEVEL, NEXT, TERMS, then COEFFICIENTS, highest first
    negligible: Reals2  # by channel and size: the log weight below which a model counts as none
    tilt: Reals2  # by channel and depth
    plain: Ints  # by channel: whether the weight depends on k and Q alone
    channel: Ints  # by pair
    by_size: Reals2  # by pair and size: log P(model), less the tilt


class Limits(NamedTuple):
    """What bounds a subtree. Index [t, i] is about the ways to take i of the last t terms."""

    allowance: Reals  # by pair: the log of the weight that may be skipped; empty if none may
    narrowest: Ints2  # the fewest columns
    widest: Ints2  # the most columns
    tilt_sum: Reals3  # by channel: log Σ exp(tilt)
    tilt_peak: Reals3  # by channel: the largest tilt


class Sums(NamedTuple):
    """What a walk adds to; `clusterbf.engines.common.partial.Partial` describes the first eight."""

    walked: Ints
    passed: Ints
    scale: Reals2
    total: Reals2
    saturated: Reals2
    inclusion: Reals3
    omitted: Reals2
    omitted_best: Reals2
    exact: Ints  # a model that fits exactly, or 0
    stop: Ints  # set from outside to end the walk


class Heaps(NamedTuple):
    """The best models, or the earliest arrivals, of each pair, as heaps with the worst first."""

    filled: Ints
    floor: Reals  # no model with a lower score is wanted
    reals: Reals3  # by pair and place: SCORE, LOG_B, Q
    ints: Ints3  # by pair and place: INDEX, K


class Moments(NamedTuple):
    """Averages by pair, kept lane by lane; `states` has the rows. No rows if not wanted."""

    scale: Reals
    state: Reals2
    joint: Reals2
    inverse_df: Reals  # 1/(n − k0 − 2), or 0
    columns: Int  # of a state: all, or a block's if every block is handed over
    handed: Ints  # how many blocks and numbers were handed over, which can exceed the room
    nodes: Ints2  # by block handed over: its pair, depth, rank and model
    records: Reals  # for each in turn: the log of its unit, its sums, means and covariance


class Targets(NamedTuple):
    """Picks the models at which a pair's running weight passes each target."""

    pair: Int
    level: Real  # the log of the targets' unit
    targets: Reals  # ascending
    models: Ints
    running: Reals  # the weight so far
    done: Ints  # the number of targets passed


class Queue(NamedTuple):
    """Blocks that wait for their batch to fill, in slots."""

    key: Ints2  # by slot: KEY_DEPTH, KEY_SIZE, KEY_RANK, and how many lanes are FILLED
    triangles: Reals3  # by slot, entry and lane
    decided: Int  # whether the decided rows follow a block's triangle
    model: Ints2  # by slot and lane
    forbidden: Ints2  # by slot and lane: the leaf bits that the decided terms rule out
    dilution: Reals2  # by slot and lane: the log factor of the decided terms


class Scratch(NamedTuple):
    """Working space. The two-dimensional arrays of floats have a column for each lane."""

    path: Ints2  # by depth: a node of the upper tree
    reserve: Reals  # by depth: the budget kept for the second child
    upper: Reals  # the triangles of the upper tree
    bounds: Reals2  # by channel and added terms
    lower: Reals2  # the triangles of a batch
    source: Ints  # by depth: where a batch's triangle is
    holds: Ints  # by depth: the lanes that hold the term
    by_lane: Reals2
    q: Reals2  # by place; infinite where there is no model
    every_q: Reals2  # by place: `q` for models of all ranks, where they differ within a group
    dependent: Reals2  # by place, and then by depth: a model's dependent columns within the block
    dilution: Reals2  # by place: a model's log factor; then by depth, the product of its pivots
    weight: Reals2  # by place, with a spare row at the end, as the next two have
    mean: Reals2  # by place: E[u]
    variance: Reals2  # by place: Var[u]
    point: Reals2  # by place in a strip: where the table is read
    dilation: Reals2  # by place in a strip: TESS's r
    totals: Reals  # by place: the weight of all lanes
    running: Reals  # by place: those totals so far, within a group
    lowest: Reals2  # by group: the least Q
    levels: Reals  # by group: the log of its weights' unit
    factors: Reals  # by group: that unit in an average's
    states: Reals2
    nulls: Reals2


class Chunk(NamedTuple):
    """A node, and the share of the allowance that may be skipped below it."""

    model: Int
    depth: Int
    budget: Real


class Group(NamedTuple):
    """The places `first` to `last` − 1 of a batch, whose leaves have `width` columns."""

    slot: Int
    depth: Int
    channel: Int
    size: Int
    rank: Int
    width: Int
    first: Int
    last: Int


class Stages(NamedTuple):
    """The addresses of the functions that are compiled apart, and 0 for those that a run lacks."""

    batch: Int
    weigh: Int
    fit: Int
    fit_by_products: Int
    fit_dependent: Int
    select_rank: Int
    table: Ints  # by channel
    window: Ints  # by channel
    undiluted: Ints  # by channel: the table that a diluted one adds to
    dilute_node: Int
    dilute: Int
    skip: Int
    average: Int
    climb: Int
    hand_over: Int
    shorten: Int
    locate: Int


class Run(NamedTuple):
    """All that the walk of a chunk reads and writes."""

    tree: Tree
    blocks: Blocks
    weights: Weights
    limits: Limits
    stages: Stages
    queue: Queue
    scratch: Scratch
    sums: Sums
    top: Heaps
    arrivals: Heaps
    moments: Moments
    targets: Targets
