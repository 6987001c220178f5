"""The incumbents of a full enumeration, by a sequential floating search.

It keeps the best model found of each size, and tries every model that is one term from one of
those, until none changes. It starts from both the null and the full model, so unlike
`common.incumbents.forward_selection` it finds terms that matter only together. That decides the
order of the terms and what can be pruned, and can make a run several times faster. It needs a fit
of the full model, so it serves only a small p.
"""

import numpy as np

from clusterbf.engines.common.indices import admits, as_models, column_counts, index_of, members
from clusterbf.engines.full.exact_fit import exact_fit
from clusterbf.engines.full.tree import build_tree, rank_and_q
from clusterbf.kernel.full.arrays import Tree
from clusterbf.problem.problem import Problem


def floating_search(problem: Problem) -> np.ndarray:
    """The indices of a good allowed model of each size, for each set of prior log odds.

    Raises an InputError if it meets an exact fit.
    """
    tree = build_tree(problem, np.arange(problem.p), 0)
    found: set[int] = set()
    for log_odds in dict.fromkeys(tuple(other.log_odds) for other in problem.model_priors):
        found.update(_best_by_size(problem, tree, np.array(log_odds)))
    incumbents = np.array(sorted(found), np.int64)
    return incumbents[problem.space.allows(as_models(incumbents))]


def _merit(problem: Problem, tree: Tree, models: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """The BIC approximation to each model's log weight."""
    rank, q = rank_and_q(tree, models)
    for model in models[(q < tree.exact_fit) & (rank < problem.residual_df)].tolist():
        if problem.space.allows(as_models([model])).all():
            raise exact_fit(problem, model)
    fit = (rank - problem.residual_df) * np.log(np.maximum(q, tree.exact_fit))
    penalty = np.where(rank < problem.residual_df, rank * np.log(problem.regression.n), 0)
    if problem.dilution:
        fit += 2 * np.maximum(problem.dilution.log_factor(as_models(models)), -1e9)
    return (fit - penalty) / 2 + members(models, problem.p) @ log_odds


def _best_by_size(problem: Problem, tree: Tree, log_odds: np.ndarray) -> list[int]:
    """The best models found under these prior log odds.

    Models that break the limit on columns or an exclusive set compete among themselves, so that
    they displace no allowed one.
    """
    p, space = problem.p, problem.space
    full = p, bool(space.binding_columns or space.exclusive)
    best = {(0, False): (np.inf, 0), full: (np.inf, 2**p - 1)}
    _merit(problem, tree, np.array([2**p - 1]), log_odds)
    children = [term for term, need in enumerate(space.needs) if need]
    visited: set[int] = set()
    while fresh := {model for _, model in best.values()} - visited:
        visited |= fresh
        near = np.unique(np.array(list(fresh))[:, None] ^ 1 << np.arange(p))
        for j in children:
            near = near[(near >> j & 1 == 0) | admits(space, near, j)]
        ruled_out = column_counts(problem.widths, near) > tree.max_columns
        for terms in space.exclusive:
            ruled_out |= np.bitwise_count(near & index_of(terms)) > 1
        kinds = zip(np.bitwise_count(near).tolist(), ruled_out.tolist(), strict=True)
        merits = _merit(problem, tree, near, log_odds)
        for kind, merit, model in zip(kinds, merits, near.tolist(), strict=True):
            if merit > best.get(kind, (-np.inf,))[0]:
                best[kind] = merit, model
    return [model for _, model in best.values()]
