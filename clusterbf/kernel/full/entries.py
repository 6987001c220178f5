"""The full enumeration's entry points, which `loading` compiles for these annotations."""

from clusterbf.kernel.common.arrays import Ints, Reals
from clusterbf.kernel.common.compiling import call, compact, unliteral
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.full.arrays import FILLED, Subtree, Tree, TreeRun
from clusterbf.kernel.full.givens import reach
from clusterbf.kernel.full.traversal import (
    block_depth,
    enqueue,
    find_slot,
    go_to,
    next_block,
    node_at,
)


def enumerate_subtree(arrays: TreeRun, chunk: Subtree) -> None:
    """Adds up every model of a chunk, unless it is stopped or meets an exact fit.

    The upper tree yields blocks, which wait in the queue until their batch is full or its slot is
    needed. The slots that are left are drained at the end.
    """
    compact()
    run = refer(arrays)
    tree, queue, scratch, sums = run.tree, run.queue, run.scratch, run.sums
    for slot in range(len(queue.key)):
        queue.key[slot, FILLED] = 0
    go_to(tree, scratch, chunk.model, chunk.depth)
    scratch.reserve[0] = chunk.budget
    depth, drained, queued = chunk.depth, 0, True
    while drained < len(queue.key) and not sums.exact[0] and not sums.stop[0]:
        if queued:
            depth, queued = next_block(run, chunk, depth), False
        if depth > chunk.depth:
            slot, due = drained, queue.key[drained, FILLED] > 0
            drained += 1
        else:
            node = node_at(scratch, depth)
            slot, due = find_slot(queue, block_depth(tree, node), node.size, node.rank)
            if not due:
                if run.stages.dilute_node:
                    call(run.stages.dilute_node, (run, slot, depth))
                enqueue(tree, queue, scratch, sums, node, slot)
                due, queued = queue.key[slot, FILLED] == WIDTH, True
        if due:
            call(run.stages.batch, (run, slot))


def fit_models(tree: Tree, work: Reals, sources: Ints, models: Ints, rank: Ints, q: Reals) -> None:
    """Writes the rank and Q of each of some models, by rotations from the root."""
    compact()
    tree = refer(tree)
    for j in range(len(models)):
        rank[j] = reach(tree, work, sources, models[j], unliteral(0))
        q[j] = work[sources[0]]


ENTRIES = enumerate_subtree, fit_models
