"""The order of the terms, and the cut of the tree into chunks. Workers have no say in either."""

import numpy as np

from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.common.exponential_race import DRAWS, FEW_DRAWS
from clusterbf.engines.common.incumbents import least_log_normalizers
from clusterbf.engines.full.fitting import fitted
from clusterbf.engines.full.index import admits, bars, columns_of, index_of
from clusterbf.engines.full.lapack_cost import seconds_per_model, table_seconds
from clusterbf.engines.full.order import choose_order, deepest_in_run, is_wide
from clusterbf.engines.full.plan import Plan
from clusterbf.engines.full.pruning import Skipper
from clusterbf.engines.full.search import find_leaders
from clusterbf.engines.full.stages import worth_tuning
from clusterbf.engines.full.tree import build_tree
from clusterbf.kernel.common.arrays import Tree
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.problem import Problem

# Rough seconds for one model on one core, for estimates alone.
_TREE, _WINDOW, _TABLE, _AVERAGE, _NODE = 0.7e-9, 0.8e-9, 3.5e-9, 6e-9, 1.5e-7
_DILUTE, _AVERAGE_PER_CUBED_COLUMN = 2e-9, 1e-10
_MOST_CHUNKS, _MOST_BOUNDED_CHUNKS = 2**20, 2**16
_ROUNDING = 1e-6


def make_plan(problem: Problem, chunk_bits: int | None = None) -> Plan:
    """Opens the tree level by level, until each node holds about as much work as a chunk should."""
    leaders = find_leaders(problem)
    order = choose_order(problem, leaders)
    deepest = deepest_in_run(problem, order)
    tree = build_tree(problem, order, deepest)
    known = least_log_normalizers(problem, fitted(tree, leaders)) - _ROUNDING
    allowance = known + np.log(problem.tolerance) if problem.tolerance else np.zeros(0)
    skipper = Skipper(problem, order, tree, allowance) if problem.tolerance else None
    most = _MOST_BOUNDED_CHUNKS if skipper else _MOST_CHUNKS
    passed = np.zeros(problem.p + 1, np.int64)
    cut: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    frontier = np.zeros(1, np.int64)
    for depth in range(problem.p, -1, -1):
        work = _work(problem, tree, frontier, depth)
        whole = work.sum() + sum(part[2].sum() for part in cut)
        small = work <= _chunk_seconds(whole) if chunk_bits is None else depth <= chunk_bits
        crowded = 2 * len(frontier) + sum(len(part[0]) for part in cut) > most
        done = np.broadcast_to(small | crowded | (depth == 0), frontier.shape)
        cut.append((frontier[done], np.full(done.sum(), depth), work[done]))
        if done.all():
            break
        frontier, gone = _children(problem, frontier[~done], int(tree.term[depth]))
        if skipper:
            skipped = skipper.skip(frontier, depth - 1)
            frontier, gone = frontier[~skipped], np.append(gone, frontier[skipped])
        sizes = np.bincount(np.bitwise_count(gone), minlength=1)
        passed += np.convolve(sizes, tree.binomial[depth - 1])[: problem.p + 1]
    prefixes, depths, work = (np.concatenate(column) for column in zip(*cut, strict=True))
    if skipper:
        work *= skipper.share_walked(prefixes, depths)
    if is_wide(problem):
        work[0] += table_seconds(problem)
    nothing = np.full((len(channels_of(problem).priors), problem.p + 1), -np.inf)
    return Plan(
        problem=problem,
        order=order,
        deepest=deepest,
        tuned=worth_tuning(problem),
        draws=DRAWS
        if problem.average and (problem.space.count > 2**17 or not problem.exact_averages)
        else FEW_DRAWS,
        least=known + np.log1p(-problem.tolerance),
        leaders=leaders,
        allowance=allowance,
        budget=skipper.budget / len(prefixes) if skipper else 0.0,
        prefixes=prefixes,
        depths=depths,
        work=work,
        passed=passed,
        omitted=skipper.omitted if skipper else nothing,
        omitted_best=skipper.omitted_best if skipper else nothing,
    )


def _children(problem: Problem, nodes: np.ndarray, term: int) -> tuple[np.ndarray, np.ndarray]:
    """The allowed children, those that include the term first, and the ones ruled out."""
    children = np.column_stack([nodes | 1 << term, nodes])
    allowed = np.ones(children.shape, bool)
    allowed[:, 0] = admits(problem.space, nodes, term) & (
        np.bitwise_count(nodes) < problem.space.max_size
    )
    allowed[:, 0] &= ~bars(problem.space, nodes, term)
    if limit := problem.space.binding_columns:
        allowed[:, 0] &= columns_of(problem.widths, children[:, 0]) <= limit
    return children[allowed], children[~allowed]


def _chunk_seconds(whole: float) -> float:
    """Long enough to dwarf a task's overhead, and short enough to share out and to lose."""
    return float(np.clip(whole / 2**13, 0.12, 15))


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
    """How many terms may yet join each node, and a factor for the ways to choose among rivals.

    Rivals count as one term, in the first set that has them.
    """
    count, ways, left = np.zeros(len(nodes), np.int64), np.ones(len(nodes)), set(undecided)
    fullest = nodes | index_of(undecided)
    for terms in space.exclusive:
        free = (
            admits(space, fullest, j) & ~bars(space, nodes, j) for j in left.intersection(terms)
        )
        choices = sum(free, 0 * count)
        count, ways = count + (choices > 0), ways * np.maximum((1 + choices) / 2, 1)
        left.difference_update(terms)
    for term in left:
        count += admits(space, fullest, term) if space.needs[term] else 1
    return count, ways


def _work(problem: Problem, tree: Tree, nodes: np.ndarray, depth: int) -> np.ndarray:
    """Rough seconds below each node, if nothing is skipped."""
    open_terms, ways = _open_terms(problem.space, nodes, tree.term[1 : depth + 1].tolist())
    room = problem.space.max_size - np.bitwise_count(nodes).astype(np.int64)
    models = ways * tree.binomial.cumsum(axis=1, dtype=float)[open_terms, room]
    spare = tree.max_columns - columns_of(problem.widths, nodes)
    if problem.space.binding_columns:
        models *= _share_within(np.diff(tree.edge)[:depth], room, spare)
    priors, tilts, _ = channels_of(problem)
    tables = sum(
        problem.exact_averages or tilt.any() or prior.uses_effective_size or bool(problem.dilution)
        for prior, tilt in zip(priors, tilts, strict=True)
    )
    averages = len(problem.pairs) * problem.exact_averages
    each = (
        _TREE
        + _DILUTE * bool(problem.dilution)
        + _WINDOW * (len(priors) - tables)
        + _TABLE * tables
    )
    if is_wide(problem):
        handed = seconds_per_model(problem, tree, nodes, depth, tree.max_columns)
        return models * (each + averages * (_AVERAGE + handed))
    per_block = _NODE + averages * _AVERAGE_PER_CUBED_COLUMN * len(problem.columns) ** 3
    # Where a size cap, or the number of rows, runs across the tree, its blocks are small.
    slack = np.minimum(room, problem.residual_df - (problem.space.max_size - room)) / np.maximum(
        open_terms, 1
    )
    slack = np.minimum(slack, spare / tree.edge[depth] if depth else 1)
    deepest = min(tree.deepest, int(np.count_nonzero(tree.rivals[1 : tree.deepest + 1] == 0)) + 2)
    block = 2.0 ** (deepest * np.where(slack < 0, 1, np.minimum(slack * 1.5, 1) ** 2))
    return models * (each + averages * _AVERAGE + per_block / block)
