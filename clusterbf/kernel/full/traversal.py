"""Depth-first traversal of the upper tree, one node at a time, with an explicit stack.

It applies heredity, exclusive sets, the limits on terms and columns, and pruning. It stops at
blocks, which it queues until sixteen of one depth, size and rank can be evaluated together. Lanes
are filled from a queue, and not by fixing four terms, so they stay full when subtrees are pruned.
"""

from typing import NamedTuple

from clusterbf.kernel.common.compiling import call, compact, unliteral
from clusterbf.kernel.common.lanes import WIDTH, compiled, flat, inlined, load, store
from clusterbf.kernel.full.arrays import (
    FILLED,
    KEY_DEPTH,
    KEY_RANK,
    KEY_SIZE,
    BlockQueue,
    Subtree,
    Tree,
    TreeRun,
    TreeScratch,
    TreeSums,
    start,
)
from clusterbf.kernel.full.givens import exclude_one, rank_gain, reach

# The rows of `scratch.path`. STARTED counts the children of a node that have been entered.
MODEL, SIZE, COLUMNS, RANK, SOURCE, STARTED = range(6)
PATH_ROWS = 6
_MAX_RULED_OUT_TERMS = 3
"""Each halves the useful leaves of a block, so with more the node is split further."""


class Node(NamedTuple):
    """`width` counts the included columns. `source` is its triangle's offset in the work array."""

    model: int
    depth: int
    size: int
    width: int
    rank: int
    source: int


@inlined
def node_at(scratch: TreeScratch, depth: int) -> Node:
    """The node at this depth of the stack."""
    path = scratch.path
    size, width, rank = path[SIZE, depth], path[COLUMNS, depth], path[RANK, depth]
    return Node(path[MODEL, depth], depth, size, width, rank, path[SOURCE, depth])


@inlined
def enter(scratch: TreeScratch, node: Node) -> None:
    """Pushes a node on the stack."""
    path, depth = scratch.path, node.depth
    path[MODEL, depth], path[SIZE, depth], path[RANK, depth] = node.model, node.size, node.rank
    path[COLUMNS, depth], path[SOURCE, depth], path[STARTED, depth] = node.width, node.source, 0


@compiled
def go_to(tree: Tree, scratch: TreeScratch, model: int, depth: int) -> Node:
    """Descends from the root to a node, and pushes it."""
    compact()
    rank = reach(tree, scratch.upper, scratch.path[SOURCE], model, depth)
    size = width = 0
    for upper in range(depth + 1, len(tree.term)):
        if model >> tree.term[upper] & 1:
            size += 1
            width += tree.edge[upper] - tree.edge[upper - 1]
    node = Node(model, depth, size, width, rank, scratch.path[SOURCE, depth])
    enter(scratch, node)
    return node


@inlined
def admits(tree: Tree, model: int, depth: int) -> bool:
    """Whether heredity and the exclusive sets let the term at `depth` join a model."""
    need = tree.needs[depth]
    inherits = model & need == need or (not tree.strong and model & need != 0)
    return inherits and not model & tree.rivals[depth]


@inlined
def count_skipped(tree: Tree, sums: TreeSums, size: int, depth: int, fewest: int) -> None:
    """Counts the models that add at least `fewest` terms to a node as skipped."""
    for added in range(fewest, depth + 1):
        sums.skipped[size + added] += tree.binomial[depth, added]


@inlined
def is_full(tree: Tree, node: Node) -> bool:
    """Whether the size cap or the limit on columns leaves no room for any undecided term."""
    return node.size == tree.max_size or node.width + tree.narrowest[node.depth] > tree.max_columns


@inlined
def ruled_out_terms(tree: Tree, model: int, depth: int) -> tuple[int, int]:
    """The undecided terms that a node rules out: their number, and their bits in a leaf."""
    count = bits = 0
    for below in range(1, depth + 1):
        if tree.needs[below] | tree.rivals[below] and not admits(tree, model, below):
            count, bits = count + 1, bits | 1 << (below - 1)
    return count, bits


@inlined
def is_block(run: TreeRun, node: Node) -> bool:
    """Whether enough of the node's subtree is allowed, and the run's stages can fit it."""
    tree = run.tree
    if node.depth > tree.deepest or 4 * (tree.max_size - node.size) < node.depth:
        return False
    if 4 * (tree.max_columns - node.width) < tree.edge[node.depth]:
        return False
    if ruled_out_terms(tree, node.model, node.depth)[0] > _MAX_RULED_OUT_TERMS:
        return False
    if run.stages.fit_dependent or (node.rank == tree.residual_df and not run.stages.average):
        return True
    columns = tree.edge[node.depth]
    return rank_gain(run.scratch.upper, node.source, unliteral(0), columns) == columns


@inlined
def next_block(run: TreeRun, chunk: Subtree, depth: int) -> int:
    """Goes on from the node at `depth` to the next block, or the next node that is full.

    Returns its depth, which is past the chunk's when there are no more. `scratch.reserve[0]` is the
    pruning budget in hand: a node's first child may spend half, and its second all that is left.
    """
    tree, scratch, sums = run.tree, run.scratch, run.sums
    path, reserve = scratch.path, scratch.reserve
    while depth <= chunk.depth and not sums.stop[0]:
        node, started = node_at(scratch, depth), path[STARTED, depth]
        model, _, size, width, rank, source = node
        path[STARTED, depth] += 1
        if started == 0:
            if run.stages.prune and depth >= tree.deepest and call(run.stages.prune, (run, depth)):
                depth += 1
                continue
            if is_full(tree, node) or is_block(run, node):
                path[STARTED, depth] = 2
                return depth
            reserve[depth] = reserve[0] = reserve[0] / 2
            source = exclude_one(scratch.upper, tree, source, depth)
            depth -= 1
            enter(scratch, Node(model, depth, size, width, rank, source))
        elif started == 1:
            reserve[0] += reserve[depth]
            width += tree.edge[depth] - tree.edge[depth - 1]
            if admits(tree, model, depth) and width <= tree.max_columns:
                rank += rank_gain(scratch.upper, source, tree.edge[depth - 1], tree.edge[depth])
                model |= 1 << tree.term[depth]
                depth -= 1
                enter(scratch, Node(model, depth, size + 1, width, rank, source))
            else:
                count_skipped(tree, sums, size + 1, depth - 1, unliteral(0))
        else:
            depth += 1
    return chunk.depth + 1


@inlined
def block_depth(tree: Tree, node: Node) -> int:
    """The depth of a node's block. A node that is full is one model, whatever is undecided."""
    return 0 if is_full(tree, node) else node.depth


@inlined
def find_slot(queue: BlockQueue, depth: int, size: int, rank: int) -> tuple[int, bool]:
    """The slot that a block hashes to, and whether another kind of block must leave it first."""
    slot = (size + 17 * (rank - size + 64) + 29 * depth) % len(queue.key)
    key = queue.key[slot]
    return slot, key[FILLED] > 0 and (
        key[KEY_DEPTH] != depth or key[KEY_SIZE] != size or key[KEY_RANK] != rank
    )


@inlined
def enqueue(
    tree: Tree, queue: BlockQueue, scratch: TreeScratch, sums: TreeSums, node: Node, slot: int
) -> None:
    """Copies a block into the next lane of its slot."""
    depth, key, work = block_depth(tree, node), queue.key[slot], scratch.upper
    lane, triangles = key[FILLED], queue.triangles[slot]
    key[KEY_DEPTH], key[KEY_SIZE], key[KEY_RANK] = depth, node.size, node.rank
    key[FILLED] = lane + 1
    queue.model[slot, lane] = node.model
    queue.ruled_out_bits[slot, lane] = ruled_out_terms(tree, node.model, depth)[1]
    for entry in range(start(tree.edge[depth] + 1)):
        store(flat(triangles), entry * WIDTH + lane, load(work, node.source + entry))
    if depth < node.depth:
        count_skipped(tree, sums, node.size, node.depth, unliteral(1))
        for column in range(1, tree.edge[node.depth] + 1):
            row = node.source + start(column)
            triangles[0, lane] += work[row + column] * work[row] ** 2
    if node.rank == tree.residual_df:
        # The triangle is all zeros. Unit pivots make every Q below it 0, not 0/0.
        for column in range(1, tree.edge[depth] + 1):
            triangles[start(column) + column, lane] = 1.0
    if not queue.decided:
        return
    for upper in range(depth + 1, len(tree.term)):
        held, source = node.model >> tree.term[upper] & 1, scratch.path[SOURCE, upper]
        for entry in range(start(tree.edge[upper - 1] + 1), start(tree.edge[upper] + 1)):
            triangles[entry, lane] = work[source + entry] if held else 0.0
