"""Plans a capped enumeration: the order of the terms, the size of the heads, and the cut.

A *tile* is a run of terms whose columns, or rows of VᵀV, are in memory at once. Work is counted in
tails, each of which is one model in every lane.
"""

from itertools import pairwise

import numpy as np

from clusterbf.engines.capped.cost import nominal_seconds, pass_seconds
from clusterbf.engines.capped.plan import LANES, CappedPlan, batches, heads_by_size
from clusterbf.engines.common.exponential_race import DRAWS
from clusterbf.engines.common.incumbents import forward_selection, log_mass
from clusterbf.engines.common.plan import chunk_seconds
from clusterbf.engines.common.sizes import most_columns
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import short_dependencies

TILE_COLUMNS = 1024
"""The columns of a tile where tails have one term, so that their products stay in the cache."""
MAX_GRAM_ROWS = 2048
"""The most rows of VᵀV that are stored. Beyond that, the kernel computes each when it needs it."""
MIN_GRAM_ROWS = 64
"""The fewest columns of a tile where tails have two terms."""
_NEAR_COPY_CORRELATION = 1 - 1e-5
_MAX_IDLE_SHARE = 0.04
"""Of the lanes, for heads that end at different terms."""
_MAX_HEAD_WORK = 25
"""For each model, the heads' products with the columns may take so many multiplications."""
_FEW_TAILS = 2000
_HEAD_COST = 50
"""The work of fitting a batch's heads, in tails."""
_MAX_CHUNKS = 2**18


def make_plan(problem: Problem, chunk_bits: int | None = None) -> CappedPlan:
    """Cuts the range of the tails' highest term, and then the batches, into chunks of like work."""
    selected, incumbents = forward_selection(problem)
    order = _order(problem, selected)
    longest = _longest_head(problem, order)
    tail = problem.space.max_size - longest
    terms, sizes, _ = batches(problem, order, longest)
    reach = np.where(sizes == longest, terms[:, :, -1].max(axis=1), 0) * (tail > 0)
    tails = _tails(_open_terms(problem, order), tail)
    tiles = _tiles(problem, order, tail)
    most = (tails[reach] + _HEAD_COST).sum() * _chunk_share(problem, chunk_bits)
    edges = np.union1d(tiles, np.flatnonzero(np.diff(tails // most)[: reach.max()]))
    chunks, shares = [], []
    for low, high in reversed(list(pairwise(edges.tolist()))):
        work = (
            tails[np.minimum(reach[reach > low] if low else reach, high)] - tails[low] + _HEAD_COST
        )
        starts = np.flatnonzero(np.diff((work.cumsum() - work) // most, prepend=-1))
        ends = np.append(starts[1:], len(work))
        chunks.append(np.column_stack(np.broadcast_arrays(starts, ends[: len(starts)], low, high)))
        shares.append(np.add.reduceat(work, starts))
    share = np.concatenate(shares)
    work, *averaging = (share / share.sum() * min(each, 1e100) for each in pass_seconds(problem))
    return CappedPlan(
        problem=problem,
        draws=DRAWS,
        log_mass_bound=log_mass(problem, incumbents),
        work=work,
        averaging_work=np.ravel(averaging),
        incumbents=incumbents,
        order=order,
        longest=longest,
        tiles=tiles,
        ranges=np.concatenate(chunks),
    )


def _order(problem: Problem, selected: np.ndarray) -> np.ndarray:
    """The terms from the lowest up. Main effects are highest, and then the `selected` terms.

    So the best models come early. A close fit, like a dependency, is then met near the root, and
    fitted by Gram-Schmidt once for many models. The others go by width, in long runs that share a
    rank.
    """
    main, entry = np.zeros((2, problem.p), int)
    main[problem.space.mains] = 1
    entry[selected] = np.arange(len(selected), 0, -1)
    exclusive = np.array(list(map(bool, problem.space.rivals)))
    return np.lexsort((problem.widths, exclusive, _collinear(problem), entry, main))


def _collinear(problem: Problem) -> np.ndarray:
    """Flags the terms in a short linear dependency, and those with a near copy."""
    regression = problem.regression
    collinear = np.zeros(len(problem.columns), bool)
    for columns in short_dependencies(regression, most_columns(problem, problem.space.max_size)):
        collinear[columns] = True
    if not regression.large:
        candidates = regression.factor[:, :-1]
        collinear |= (np.abs(candidates.T @ candidates) > _NEAR_COPY_CORRELATION).sum(axis=0) > 1
    return np.bincount(problem.owners, collinear) > 0


def _tails(terms: np.ndarray, most: int) -> np.ndarray:
    """The ways to take from 1 to `most` of each number of terms, which need not be whole."""
    ways, total = np.ones(len(terms)), np.zeros(len(terms))
    for size in range(most):
        ways = np.minimum(ways * np.maximum(terms - size, 0) / (size + 1), 1e250)
        total += ways
    return total


def _longest_head(problem: Problem, order: np.ndarray) -> int:
    """The size of the heads. Longer ones leave fewer lanes idle, but each costs a whole fit."""
    space = problem.space
    for size, heads in enumerate(heads_by_size(problem, order)):
        if size > 1 and heads.size * problem.regression.factor.size > _MAX_HEAD_WORK * space.count:
            return size - 1
        tails = _tails(np.array([problem.p - size]), space.max_size - size)[0]
        even = int(tails) * LANES // 2 <= space.count // round(1 / _MAX_IDLE_SHARE)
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
    """The terms at which tiles start, and p.

    Tails of two terms have one tile's rows of VᵀV at a time, and enough of them to be worth the fit
    of the heads. Longer tails have a single tile.
    """
    columns, edge = len(problem.columns), np.append(0, problem.widths[order].cumsum())
    length = TILE_COLUMNS if tail == 1 else columns
    if tail == 2 and columns > TILE_COLUMNS:
        length = max(len(problem.regression.factor) // 2, MIN_GRAM_ROWS)
    return np.append(np.flatnonzero(np.diff(edge[:-1] // length, prepend=-1)), problem.p)


def _chunk_share(problem: Problem, chunk_bits: int | None) -> float:
    """The share of all the work that one chunk should have."""
    if chunk_bits is not None:
        return max(min(2**chunk_bits, problem.space.count) / problem.space.count, 1 / _MAX_CHUNKS)
    whole = min(nominal_seconds(problem), 1e100)
    return max(chunk_seconds(whole) / whole, 1 / _MAX_CHUNKS)
