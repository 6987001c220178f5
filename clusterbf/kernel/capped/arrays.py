"""The arrays that the capped walk reads and writes.

Terms and columns are numbered in walking order, from the bottom. A model's highest terms are its
*head*, and the others its *tail*. A *batch* has a head in each lane, and its lanes take the same
tails in step. A node's *depth* counts its tail's terms, and a *level* is one of its columns. Lanes
whose heads have fewer columns get columns of zeros.

A *strip* is the models that add one of a run of terms to a node, each at a *place*.
"""

from typing import NamedTuple

from clusterbf.kernel.common.arrays import Int, Ints, Ints2, Ints3, Real, Reals, Reals2, Reals3

PLACES = 32
NO_TERM = -1
NODE, CHILD = -1, -2
"""In the place of a column: see `diluting`."""

# The columns of `Scratch.path`. LANES are those in which the node is an allowed model.
TERM, LEVELS, COLUMNS, LANES, LEAST_RANK, MOST_RANK, KEY = range(7)
PATH_COLUMNS = 7
# The rows of a node in `Scratch.nodes`.
Q, ERROR, RANK = range(3)
NODE_ROWS = 3
# The rows of a level in `Scratch.steps`. The column's multiples of the earlier levels come last.
INVERSE, SLOPE, PIVOT_ERROR, BASIS_INVERSE, MULTIPLES = range(5)
# The rows of `Scratch.head`, of which the last is repeated for each channel.
LOWEST, HEAD_COLUMNS, EFFECTIVE, TILT = range(4)
# The entries of `Scratch.state`.
BATCH, SIZE, BASE, BUILT = range(4)


class Terms(NamedTuple):
    """The regression, and which models are allowed."""

    vectors: Reals2  # the factor's columns, in the user's order, and last y
    source: Ints  # by column: its row of `vectors`
    floors: Reals  # by column: the largest squared length that counts as zero
    squares: Reals  # by column: v·v
    crosses: Reals  # by column: v·y
    tied: Reals  # by column: 1 if it can be in a dependency
    edge: Ints  # by term, and one more: its first column
    run_end: Ints  # by term: the next term of another width
    user: Ints  # by term: its position in the user's order
    first_need: Ints  # by term, and one more: where its main effects start in `needs`
    needs: Ints
    first_rival: Ints  # likewise for the terms that bar it
    rivals: Ints
    effective: Reals  # by term: the sum of the effective sizes of its columns
    strong: Int
    max_size: Int
    max_columns: Int  # 0 if there is no limit
    residual_df: Int
    exact_fit: Real
    most_loss: Real  # the most rounding error that a quick Q may have, in units of ε·Q
    most_pivot_loss: Real  # likewise for a pivot
    dilution: Real  # the power of the product of a model's pivots in its weight
    dilute: Int  # the address of that stage, or 0


class Heads(NamedTuple):
    terms: Ints3  # by batch and lane: highest first
    size: Ints  # by batch
    filled: Ints  # by batch: the lanes in use
    longest: Int  # the size of the heads that take tails


class Chunk(NamedTuple):
    """Some batches, with the tails whose highest term is from `low` to `high` − 1.

    The heads themselves belong to the chunks whose `low` is 0.
    """

    first: Int
    last: Int
    low: Int
    high: Int
    gram: Reals2  # some rows of VᵀV. Others are made when they are needed
    first_row: Int
    seed: Int


class Sums(NamedTuple):
    """As in `results.store.records.SizeSums`, with the terms in walking order."""

    walked: Ints
    scale: Reals2
    total: Reals2
    saturated: Reals2
    inclusion: Reals3
    exact: Ints  # a model that fits exactly, as a row of `Heaps.models`; its rank is 0 if none does
    stop: Ints  # set from outside to end the walk


class Heaps(NamedTuple):
    """The entries with the highest scores for each pair, as heaps with the worst first."""

    filled: Ints
    floor: Reals  # no entry with a lower score is wanted
    score: Reals2  # by pair and place in the heap
    slot: Ints2  # likewise
    fits: Reals3  # by pair and slot: log B and Q
    models: Ints3  # by pair and slot: k, and then a row of `clusterbf.models.Models`


class Moments(NamedTuple):
    """Sums over models, by pair, weighted by their probabilities. No rows if not wanted.

    δ = E[β] − centre, where the centre is that of the pair's best model. So a close fit loses no
    digits. Columns and terms are in the user's order, and a pair is added to [a, b] or [b, a].
    """

    log_normalizer: Reals
    centre: Reals2
    best: Ints2  # the best model's terms, in walking order, and then NO_TERM
    first_member: Ints  # by set of terms, and one more: where it starts in `members`
    members: Ints
    mass: Reals
    noise: Reals
    mean: Reals2  # E[β]
    shift: Reals2  # δ
    second: Reals3  # δδᵀ + Var[β]
    joint: Reals3  # two terms together. Term p + i stands for the best model's i-th being out
    sets: Reals3  # by set: any of its terms, and none


class Scratch(NamedTuple):
    """Working space. The two-dimensional arrays of floats have a column for each lane.

    What is kept *by column* has `span` rows for each depth or level, from the column BASE up.
    """

    span: Int
    step_rows: Int
    state: Ints
    path: Ints2  # by depth
    holds: Ints  # by term: the lanes that hold it
    column: Ints2  # by level and lane, or −1. A tail's levels fill in the first lane alone
    head: Reals2
    nodes: Reals2  # by depth
    steps: Reals2  # by level
    products: Reals2  # by level and column: the product with what the level adds to the span
    squares: Reals2  # by depth and column: the squared length of what the node leaves of it
    crosses: Reals2  # by depth and column: the product of that with y
    errors: Reals2  # by depth and column: the rounding error of its square, in units of ε
    row: Reals  # by column: a row of VᵀV
    basis: Reals2  # by level, up to BUILT: what it adds to the span
    residuals: Reals2  # by number of levels, up to BUILT: what they leave of y
    q: Reals2  # by place; not below infinity where there is no model
    rank: Reals2  # by place, if a strip has several
    point: Reals2  # by place: where the table is read
    dilation: Reals2  # by place: TESS's r
    dilution: Reals2  # by place, and last for the strip's node: the log factor
    log_bayes: Reals2  # by place
    log_weight: Reals2  # by place: with the tilt, if there is one
    weight: Reals2  # by place
    totals: Reals  # by place: the weight of all lanes
    shrinkage: Reals2  # E[u] and Var[u] at the first place; no rows unless averaging
    scale: Reals2  # by channel and size, for the batch, like the next three
    by_lane: Reals2
    saturated: Reals2
    by_term: Reals3  # for the tail's terms, from the lowest in the chunk up
    bar: Reals3  # by channel, size and rank: no model with a larger Q is wanted in a top K
    rate: Reals2  # by pair and size: at least the draws to expect from a unit of weight
    model: Ints  # a row of `Heaps.models`
    roots: Reals2  # by level and level, like the next two: see `averaging`
    nulls: Reals2
    within: Reals2
    estimate: Reals2  # by level
    listed: Ints  # one model's columns or terms
    shifts: Reals


class Strip(NamedTuple):
    """The terms from `first` on, added to the node at `depth`. NO_TERM stands for the head."""

    depth: int
    first: int
    places: int
    size: int
    least_rank: int
    most_rank: int
