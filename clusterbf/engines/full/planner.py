"""Plans a full enumeration: cuts the tree of models into subtrees of like work.

The tree is opened breadth first. A node that the constraints rule out gets no chunk, and with a
tolerance nor does one that can be pruned.
"""

import numpy as np

from clusterbf.engines.common.channels import channels_of, seconds_per_model
from clusterbf.engines.common.exponential_race import DRAWS
from clusterbf.engines.common.incumbents import log_mass
from clusterbf.engines.common.indices import admits, column_counts, excludes, index_of
from clusterbf.engines.common.plan import chunk_seconds
from clusterbf.engines.full.lapack_cost import fallback_seconds, table_seconds
from clusterbf.engines.full.order import all_by_lapack, choose_order, deepest_in_run
from clusterbf.engines.full.plan import FullPlan
from clusterbf.engines.full.pruning import Pruner
from clusterbf.engines.full.search import floating_search
from clusterbf.engines.full.stages import worth_specialising
from clusterbf.engines.full.tree import build_tree, fitted
from clusterbf.kernel.full.arrays import Tree
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.problem import Problem

# Nominal seconds on one core. _NODE and the last are for a block, and the others for a model.
_TREE, _WINDOW, _TABLE, _AVERAGE, _NODE = 0.7e-9, 0.8e-9, 3.5e-9, 6e-9, 1.5e-7
_DILUTE, _AVERAGE_PER_CUBED_COLUMN = 2e-9, 1e-10
_MAX_CHUNKS, _MAX_PRUNED_CHUNKS = 2**20, 2**16
"""The second is with a tolerance, where the planner bounds every node."""
_FEW_DRAWS, _FEW_MODELS = 4096, 2**17
"""Fewer draws are kept where there are no coefficients, or exact ones from so few models."""
_BOUND_SLACK = 1e-6
"""Taken from the incumbents' log mass, to cover its rounding error."""


def make_plan(problem: Problem, chunk_bits: int | None = None, sums_only: bool = False) -> FullPlan:
    """Opens the tree level by level, until each node holds about as much work as a chunk should.

    With `chunk_bits`, the chunks are the nodes of that depth. A plan for `sums_only` has no draws,
    so it needs no incumbents to bound them.
    """
    incumbents = np.zeros(0, np.int64) if sums_only else floating_search(problem)
    order = choose_order(problem, incumbents)
    deepest = deepest_in_run(problem, order)
    tree = build_tree(problem, order, deepest)
    known = log_mass(problem, fitted(tree, incumbents)) - _BOUND_SLACK
    allowance = known + np.log(problem.tolerance) if problem.tolerance else np.zeros(0)
    pruner = Pruner(problem, order, tree, allowance) if problem.tolerance else None
    most = _MAX_PRUNED_CHUNKS if pruner else _MAX_CHUNKS
    skipped = np.zeros(problem.p + 1, np.int64)
    cut: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    frontier = np.zeros(1, np.int64)
    for depth in range(problem.p, -1, -1):
        work = _work(problem, tree, frontier, depth)
        whole = work.sum() + sum(part[2].sum() for part in cut)
        small = work <= chunk_seconds(whole) if chunk_bits is None else depth <= chunk_bits
        crowded = 2 * len(frontier) + sum(len(part[0]) for part in cut) > most
        done = np.broadcast_to(small | crowded | (depth == 0), frontier.shape)
        cut.append((frontier[done], np.full(done.sum(), depth), work[done]))
        if done.all():
            break
        frontier, gone = _children(problem, frontier[~done], int(tree.term[depth]))
        if pruner:
            pruned = pruner.prune(frontier, depth - 1)
            frontier, gone = frontier[~pruned], np.append(gone, frontier[pruned])
        sizes = np.bincount(np.bitwise_count(gone), minlength=1)
        skipped += np.convolve(sizes, tree.binomial[depth - 1])[: problem.p + 1]
    prefixes, depths, work = (np.concatenate(column) for column in zip(*cut, strict=True))
    if pruner:
        work *= pruner.share_evaluated(prefixes, depths)
    if all_by_lapack(problem):
        work[0] += table_seconds(problem)
    nothing = np.full((len(channels_of(problem).priors), problem.p + 1), -np.inf)
    many = problem.space.count > _FEW_MODELS
    needs_draws = problem.average and (many or not problem.exact_averages)
    return FullPlan(
        problem=problem,
        order=order,
        deepest=deepest,
        specialised=worth_specialising(problem),
        draws=0 if sums_only else DRAWS if needs_draws else _FEW_DRAWS,
        log_mass_bound=known + np.log1p(-problem.tolerance),
        incumbents=incumbents,
        allowance=allowance,
        budget=pruner.budget / len(prefixes) if pruner else 0.0,
        prefixes=prefixes,
        depths=depths,
        work=work,
        skipped=skipped,
        omitted=pruner.omitted if pruner else nothing,
        omitted_best=pruner.omitted_best if pruner else nothing,
    )


def _children(problem: Problem, nodes: np.ndarray, term: int) -> tuple[np.ndarray, np.ndarray]:
    """The allowed children, those that include the term first, and the ones ruled out."""
    children = np.column_stack([nodes | 1 << term, nodes])
    allowed = np.ones(children.shape, bool)
    allowed[:, 0] = admits(problem.space, nodes, term) & (
        np.bitwise_count(nodes) < problem.space.max_size
    )
    allowed[:, 0] &= ~excludes(problem.space, nodes, term)
    if limit := problem.space.binding_columns:
        allowed[:, 0] &= column_counts(problem.widths, children[:, 0]) <= limit
    return children[allowed], children[~allowed]


def _share_within(widths: np.ndarray, room: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Of the ways to add up to `room` of these terms, the share that add up to `spare` columns."""
    ways = np.zeros((len(widths) + 1, widths.sum() + 1))
    ways[0, 0] = 1
    for width in widths:
        ways[1:, width:] += ways[:-1, :-width]
    up_to, size = ways.cumsum(axis=0).cumsum(axis=1), np.minimum(room, len(widths))
    return up_to[size, np.minimum(spare, widths.sum())] / up_to[size, -1]


def _open_terms(
    space: ModelSpace, nodes: np.ndarray, undecided: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """How many terms may yet join each node, and a factor for the choices within exclusive sets.

    An exclusive set counts as one term, and a term in the first set that has it.
    """
    count, ways, left = np.zeros(len(nodes), np.int64), np.ones(len(nodes)), set(undecided)
    fullest = nodes | index_of(undecided)
    for terms in space.exclusive:
        free = (
            admits(space, fullest, j) & ~excludes(space, nodes, j) for j in left.intersection(terms)
        )
        choices = sum(free, 0 * count)
        count, ways = count + (choices > 0), ways * np.maximum((1 + choices) / 2, 1)
        left.difference_update(terms)
    for term in left:
        count += admits(space, fullest, term) if space.needs[term] else 1
    return count, ways


def _work(problem: Problem, tree: Tree, nodes: np.ndarray, depth: int) -> np.ndarray:
    """The nominal seconds below each node, if nothing is pruned."""
    open_terms, ways = _open_terms(problem.space, nodes, tree.term[1 : depth + 1].tolist())
    room = problem.space.max_size - np.bitwise_count(nodes).astype(np.int64)
    models = ways * tree.binomial.cumsum(axis=1, dtype=float)[open_terms, room]
    spare = tree.max_columns - column_counts(problem.widths, nodes)
    if problem.space.binding_columns:
        models *= _share_within(np.diff(tree.edge)[:depth], room, spare)
    averages = len(problem.pairs) * problem.exact_averages
    each = _TREE + _DILUTE * bool(problem.dilution) + seconds_per_model(problem, _TABLE, _WINDOW)
    if all_by_lapack(problem):
        fallback = fallback_seconds(problem, tree, nodes, depth, tree.max_columns)
        return models * (each + averages * (_AVERAGE + fallback))
    per_block = _NODE + averages * _AVERAGE_PER_CUBED_COLUMN * len(problem.columns) ** 3
    # Where a size cap, or the number of rows, runs across the tree, its blocks are small.
    slack = np.minimum(room, problem.residual_df - (problem.space.max_size - room)) / np.maximum(
        open_terms, 1
    )
    slack = np.minimum(slack, spare / tree.edge[depth] if depth else 1)
    deepest = min(tree.deepest, int(np.count_nonzero(tree.rivals[1 : tree.deepest + 1] == 0)) + 2)
    block = 2.0 ** (deepest * np.where(slack < 0, 1, np.minimum(slack * 1.5, 1) ** 2))
    return models * (each + averages * _AVERAGE + per_block / block)
