"""A quick search for good models. What it finds steers the speed of a run, never its answer."""

import numpy as np

from clusterbf.engines.full.exact import exact_fit
from clusterbf.engines.full.fitting import rank_and_q
from clusterbf.engines.full.index import admits, as_models, columns_of, index_of, members
from clusterbf.engines.full.tree import build_tree
from clusterbf.kernel.common.arrays import Tree
from clusterbf.problem.problem import Problem


def find_leaders(problem: Problem) -> np.ndarray:
    """A good allowed model of each size, for each tilt. Refuses an exact fit if it meets one."""
    tree = build_tree(problem, np.arange(problem.p), 0)
    found: set[int] = set()
    for tilt in dict.fromkeys(tuple(other.tilt) for other in problem.model_priors):
        found.update(_float(problem, tree, np.array(tilt)))
    leaders = np.array(sorted(found), np.int64)
    return leaders[problem.space.allows(as_models(leaders))]


def _merit(problem: Problem, tree: Tree, models: np.ndarray, tilt: np.ndarray) -> np.ndarray:
    """Schwarz's stand-in for the log weight."""
    rank, q = rank_and_q(tree, models)
    for model in models[(q < tree.exact_fit) & (rank < problem.residual_df)].tolist():
        if problem.space.allows(as_models([model])).all():
            raise exact_fit(problem, model)
    fit = (rank - problem.residual_df) * np.log(np.maximum(q, tree.exact_fit))
    penalty = np.where(rank < problem.residual_df, rank * np.log(problem.regression.n), 0)
    if problem.dilution:
        fit += 2 * np.maximum(problem.dilution.log_factor(as_models(models)), -1e9)
    return (fit - penalty) / 2 + members(models, problem.p) @ tilt


def _float(problem: Problem, tree: Tree, tilt: np.ndarray) -> list[int]:
    """Adds and drops one term at a time, from both ends, until no size's best model changes.

    Coming down from the full model finds terms that matter only together. Models with too many
    columns, or with rivals, compete among themselves, so that they displace no allowed one.
    """
    p, space = problem.p, problem.space
    full = p, bool(space.binding_columns or space.exclusive)
    best = {(0, False): (np.inf, 0), full: (np.inf, 2**p - 1)}
    _merit(problem, tree, np.array([2**p - 1]), tilt)
    children = [term for term, need in enumerate(space.needs) if need]
    visited: set[int] = set()
    while fresh := {model for _, model in best.values()} - visited:
        visited |= fresh
        near = np.unique(np.array(list(fresh))[:, None] ^ 1 << np.arange(p))
        for j in children:
            near = near[(near >> j & 1 == 0) | admits(space, near, j)]
        barred = columns_of(problem.widths, near) > tree.max_columns
        for terms in space.exclusive:
            barred |= np.bitwise_count(near & index_of(terms)) > 1
        kinds = zip(np.bitwise_count(near).tolist(), barred.tolist(), strict=True)
        merits = _merit(problem, tree, near, tilt)
        for kind, merit, model in zip(kinds, merits, near.tolist(), strict=True):
            if merit > best.get(kind, (-np.inf,))[0]:
                best[kind] = merit, model
    return [model for _, model in best.values()]
