"""A quick search for good models, and the order of terms that it suggests.

What it finds steers the speed of a run, and never its answer.
"""

import numpy as np

from clusterbf.engine.problem import Problem
from clusterbf.engine.rank import dependencies
from clusterbf.engine.tree import build_tree, work_length
from clusterbf.errors import InputError
from clusterbf.kernel.layout import Tree
from clusterbf.kernel.leaves import WRITTEN_OUT
from clusterbf.kernel.loading import load_kernel
from clusterbf.priors.models import members

_DEEPEST = 12
_WIDEST_BLOCK = 36
_COLLINEAR = 1e-3


def fit_models(tree: Tree, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank and Q of each model."""
    p = len(tree.term) - 1
    rank, q = np.empty(len(models), np.int64), np.empty(len(models))
    work = np.empty(work_length(tree, p)), np.empty(p + 1, np.int64)
    load_kernel().fit_models(tree, *work, np.array(models, np.int64), rank, q)
    return rank, q


def exact_fit(problem: Problem, model: int) -> InputError:
    """The error for an allowed model that fits exactly, cut down to the terms that it takes."""
    tree = build_tree(problem, np.arange(problem.p), 0)
    for term in 2 * list(reversed(range(problem.p))):
        fewer = model & ~(1 << term)
        _, (q,) = fit_models(tree, np.array([fewer]))
        if problem.space.allows(fewer) and q < tree.exact_fit:
            model = fewer
    terms = [name for j, name in enumerate(problem.terms) if model >> j & 1]
    message = (
        f"The response {problem.response!r} is fitted exactly by {', '.join(terms)}, so the Bayes "
        "factor is infinite. If that is a copy of the response, take it out of the formula."
    )
    if len(problem.columns) >= problem.freedom and len(terms) > 1:
        message += f" With so few rows it can be chance: try --max-size {len(terms) - 1}."
    return InputError(message)


def find_leaders(problem: Problem) -> np.ndarray:
    """A good allowed model of each size, for each tilt. Refuses an exact fit if it meets one."""
    tree = build_tree(problem, np.arange(problem.p), 0)
    found: set[int] = set()
    for tilt in dict.fromkeys(tilt for _, tilt in problem.channels):
        found.update(_float(problem, tree, np.array(tilt)))
    return np.array(sorted(model for model in found if problem.space.allows(model)), np.int64)


def _merit(problem: Problem, tree: Tree, models: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """Schwarz's stand-in for the log weight."""
    rank, q = fit_models(tree, models)
    for model in models[(q < tree.exact_fit) & (rank < problem.freedom)].tolist():
        if problem.space.allows(model):
            raise exact_fit(problem, model)
    fit = (rank - problem.freedom) * np.log(np.maximum(q, tree.exact_fit))
    penalty = np.where(rank < problem.freedom, rank * np.log(problem.regression.n), 0)
    return (fit - penalty) / 2 + members(models, problem.p) @ tilt


def _float(problem: Problem, tree: Tree, tilt: np.ndarray) -> list[int]:
    """Adds and drops one term at a time, from both ends, until no size's best model changes.

    Coming down from the full model finds terms that matter only together.
    """
    p, space = problem.p, problem.space
    best = {0: (np.inf, 0), p: (np.inf, 2**p - 1)}
    _merit(problem, tree, np.array([2**p - 1]), tilt)
    children = np.flatnonzero(problem.needs).tolist()
    visited: set[int] = set()
    while fresh := {model for _, model in best.values()} - visited:
        visited |= fresh
        near = np.unique(np.array(list(fresh))[:, None] ^ 1 << np.arange(p))
        for j in children:
            near = near[(near >> j & 1 == 0) | space.admits(near, j)]
        for merit, model in zip(_merit(problem, tree, near, tilt), near.tolist(), strict=True):
            if merit > best.get(model.bit_count(), (-np.inf,))[0]:
                best[model.bit_count()] = merit, model
    return [model for _, model in best.values()]


def choose_order(problem: Problem, leaders: np.ndarray) -> tuple[np.ndarray, int]:
    """The terms from the top of the tree down, and how many of the last can form a block.

    Main effects come before the terms that need them, and dependent columns before the rest.
    Otherwise the most useful come first, so that leaving one out shows at once in the bounds.
    """
    p = problem.p
    main = members(np.bitwise_or.reduce(problem.needs, keepdims=True), p)[0]
    dependent = np.bincount(problem.owners, dependencies(problem.regression).any(axis=0)) > 0
    usefulness = members(leaders, p).sum(axis=0)
    separation = _separation(problem)
    order = np.lexsort((-usefulness, separation, ~dependent, ~main))
    free = ~main & ~dependent
    if problem.heredity == "strong" and not problem.tolerance:
        order = _spread_needs(problem, order, free & (separation == _COLLINEAR))
    last = [term for term in order if free[term] and problem.widths[term] == 1][-WRITTEN_OUT:]
    order = np.array([term for term in order if term not in last] + last, np.int64)
    upward = order[::-1]
    fits = (free if problem.average else ~main)[upward]
    fits &= problem.widths[upward].cumsum() <= _WIDEST_BLOCK
    return order, min(int(np.cumprod(fits).sum()), _DEEPEST, max(p - 7, WRITTEN_OUT))


def _spread_needs(problem: Problem, order: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Fills the blocks with terms that share few main effects, so that few are barred at once."""
    needs, load = members(problem.needs, problem.p), np.ones(problem.p)
    upper, block = order[::-1].tolist(), []
    for _ in range(min(_DEEPEST, free.sum())):
        term = min((term for term in upper if free[term]), key=lambda term: needs[term] @ load)
        upper.remove(term)
        block.append(term)
        load += needs[term]
    return np.array((block + upper)[::-1])


def _separation(problem: Problem) -> np.ndarray:
    """By term, the length that its columns keep after all others, where that is very little.

    A variance is carried up from those below it, and would lose its digits to their being huge.
    So with averaging, nearly collinear columns go to the top.
    """
    separation = np.full(problem.p, _COLLINEAR)
    if problem.average:
        triangle = problem.regression.triangle[:-1, :-1]
        pivots = triangle.diagonal() != 0
        inverse = np.linalg.inv(triangle[pivots][:, pivots])
        np.minimum.at(separation, problem.owners[pivots], 1 / np.linalg.norm(inverse, axis=1))
    return separation
