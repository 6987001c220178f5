"""A lower bound on the smallest sum that exact averaging has to get right.

Moments given inclusion and joint inclusion probabilities are ratios of sums over the models with or
without a term, with two terms, or with one but not another. Such a sum can be tiny beside the
whole. Each holds a model that is a few steps from an incumbent, whose weight bounds it from below,
and models that are far lighter than all of those can be left out.
"""

import numpy as np

from clusterbf.engines.common.incumbents import Incumbents, scores
from clusterbf.engines.common.indices import as_models
from clusterbf.engines.full.order import all_by_lapack
from clusterbf.engines.full.plan import FullPlan
from clusterbf.engines.full.tree import fitted
from clusterbf.kernel.full.arrays import Tree
from clusterbf.kernel.full.moments import MIN_WEIGHT


def smallest_sums(plan: FullPlan, tree: Tree, incumbents: Incumbents) -> np.ndarray:
    """(pairs) the log of a weight that every sum by one or two terms surely exceeds.

    Where the nearby model is not allowed, or there are sums over larger sets too, it is the least
    weight that the kernel keeps.
    """
    problem, found = plan.problem, scores(plan.problem, incumbents)
    kept, bits = found.max(axis=1) + np.log(MIN_WEIGHT), 1 << np.arange(problem.p)
    if all_by_lapack(problem) or len(tree.sets):
        return np.asarray(kept)

    def scored(indices: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(indices, return_inverse=True)
        allowed = problem.space.allows(as_models(distinct))
        each = np.full((len(kept), len(distinct)), -np.inf)
        each[:, allowed] = scores(problem, fitted(tree, distinct[allowed]))
        return each[:, which.reshape(indices.shape)]

    lacking = plan.incumbents & ~bits[:, None]
    best_lacking = lacking[np.arange(problem.p), scored(lacking).argmax(axis=2)][..., None]
    only = np.where(bits == bits[:, None], best_lacking, best_lacking | bits)
    both = plan.incumbents[found.argmax(axis=1), None, None] | bits[:, None] | bits
    own = np.arange(len(kept))
    return np.asarray(np.maximum(kept, scored(np.hstack([only, both]))[own, own].min(axis=(1, 2))))
