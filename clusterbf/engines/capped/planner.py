"""The order of the terms, the size of the heads, and the cut. Workers have no say in them."""

from itertools import pairwise

import numpy as np

from clusterbf.engines.capped.cost import nominal_seconds
from clusterbf.engines.capped.heads import LANES, batches, by_size
from clusterbf.engines.capped.plan import Plan
from clusterbf.engines.capped.search import find_leaders
from clusterbf.engines.common.sizes import most_columns
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import dependencies_within

TILE_COLUMNS = 1024
WHOLE_GRAM = 2048
"""VᵀV is kept whole, where tails are long, for up to so many columns."""
_FEWEST_GRAM_ROWS = 64
_NEAR_COPY = 1 - 1e-5
_IDLE_SHARE = 0.04
_HEAD_WORK = 25
"""For each model, the heads' products with the columns may take so many multiplications."""
_FEW_TAILS = 2000
_HEAD = 50
"""The work of a batch's heads, in tails."""
_MOST_CHUNKS = 2**18


def make_plan(problem: Problem, chunk_bits: int | None = None) -> Plan:
    leaders = find_leaders(problem)
    order = _order(problem, leaders.terms)
    longest = _longest_head(problem, order)
    tail = problem.space.max_size - longest
    terms, sizes, _ = batches(problem, order, longest)
    reach = np.where(sizes == longest, terms[:, :, -1].max(axis=1), 0) * (tail > 0)
    tails = _tails(_open_terms(problem, order), tail)
    tiles = _tiles(problem, order, tail)
    most = (tails[reach] + _HEAD).sum() * _chunk_share(problem, chunk_bits)
    edges = np.union1d(tiles, np.flatnonzero(np.diff(tails // most)[: reach.max()]))
    chunks, shares = [], []
    for low, high in reversed(list(pairwise(edges.tolist()))):
        work = tails[np.minimum(reach[reach > low] if low else reach, high)] - tails[low] + _HEAD
        starts = np.flatnonzero(np.diff((work.cumsum() - work) // most, prepend=-1))
        ends = np.append(starts[1:], len(work))
        chunks.append(np.column_stack(np.broadcast_arrays(starts, ends[: len(starts)], low, high)))
        shares.append(np.add.reduceat(work, starts))
    every = np.concatenate(shares)
    return Plan(
        problem, leaders, order, longest, tiles, np.concatenate(chunks), every / every.sum()
    )


def _order(problem: Problem, leaders: np.ndarray) -> np.ndarray:
    """Main effects go above the terms that need them, and then the most useful terms highest.

    So the best models come early. A close fit, like a dependency, is then met near the root, and
    fitted carefully once for many models. The others go by width, in long runs that share a rank.
    """
    main, lead = np.zeros((2, problem.p), int)
    main[problem.space.mains] = 1
    lead[leaders] = np.arange(len(leaders), 0, -1)
    contested = np.array(list(map(bool, problem.space.rivals)))
    return np.lexsort((problem.widths, contested, _tied(problem), lead, main))


def _tied(problem: Problem) -> np.ndarray:
    """Flags the terms in a short dependency, and those with a near copy."""
    regression = problem.regression
    tied = np.zeros(len(problem.columns), bool)
    for columns in dependencies_within(regression, most_columns(problem, problem.space.max_size)):
        tied[columns] = True
    if not regression.large:
        candidates = regression.factor[:, :-1]
        tied |= (np.abs(candidates.T @ candidates) > _NEAR_COPY).sum(axis=0) > 1
    return np.bincount(problem.owners, tied) > 0


def _tails(terms: np.ndarray, most: int) -> np.ndarray:
    """The ways to take from 1 to `most` of each number of terms, which need not be whole."""
    ways, total = np.ones(len(terms)), np.zeros(len(terms))
    for size in range(most):
        ways = np.minimum(ways * np.maximum(terms - size, 0) / (size + 1), 1e250)
        total += ways
    return total


def _longest_head(problem: Problem, order: np.ndarray) -> int:
    """Longer heads are more alike, and leave fewer lanes idle. But each costs a careful fit."""
    space = problem.space
    for size, heads in enumerate(by_size(problem, order)):
        if size > 1 and heads.size * problem.regression.factor.size > _HEAD_WORK * space.count:
            return size - 1
        tails = _tails(np.array([problem.p - size]), space.max_size - size)[0]
        even = int(tails) * LANES // 2 <= space.count // round(1 / _IDLE_SHARE)
        if size and (size >= space.max_size - 2 or tails <= _FEW_TAILS or even):
            break
    return size


def _open_terms(problem: Problem, order: np.ndarray) -> np.ndarray:
    """Roughly how many of the first 0, 1, … p terms a model may take, under heredity."""
    space = problem.space
    held = min(space.max_size / max(len(space.mains), 1), 1)
    needed = np.array([len(need) for need in space.needs])[order]
    chance = held**needed if space.strong else np.where(needed, 1 - (1 - held) ** needed, 1)
    return np.append(0, chance.cumsum())


def _tiles(problem: Problem, order: np.ndarray, tail: int) -> np.ndarray:
    """A tail of one term is walked in tiles that stay in the cache. One of two has a tile's rows
    of VᵀV at a time, and enough of them to be worth the fit of the heads.
    """
    columns, edge = len(problem.columns), np.append(0, problem.widths[order].cumsum())
    length = TILE_COLUMNS if tail == 1 else columns
    if tail == 2 and columns > TILE_COLUMNS:
        length = max(len(problem.regression.factor) // 2, _FEWEST_GRAM_ROWS)
    return np.append(np.flatnonzero(np.diff(edge[:-1] // length, prepend=-1)), problem.p)


def _chunk_share(problem: Problem, chunk_bits: int | None) -> float:
    """Long enough to dwarf a task's overhead, and short enough to share out and to lose."""
    if chunk_bits is not None:
        return max(min(2**chunk_bits, problem.space.count) / problem.space.count, 1 / _MOST_CHUNKS)
    whole = min(nominal_seconds(problem), 1e100)
    return max(float(np.clip(whole / 2**13, 0.12, 15)) / whole, 1 / _MOST_CHUNKS)
