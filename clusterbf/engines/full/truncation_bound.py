"""How small a sum exact averaging has to get right, so that far lighter models can be left out."""

import numpy as np

from clusterbf.engines.common.incumbents import Fitted, scores
from clusterbf.engines.full.fitting import fitted
from clusterbf.engines.full.index import as_models
from clusterbf.engines.full.order import is_wide
from clusterbf.engines.full.plan import Plan
from clusterbf.kernel.common.arrays import Tree
from clusterbf.kernel.full.states import TINY


def lightest_sums(plan: Plan, tree: Tree, leaders: Fitted) -> np.ndarray:
    """For each pair, the log of a weight that every sum by term or by two terms surely exceeds.

    Those are over the models with or without a term, with two, and with one but not another. Each
    holds a model that is a few steps from a leader. Where that may not be allowed, or there are
    sums over larger sets too, it is the least weight that the kernel keeps.
    """
    problem, found = plan.problem, scores(plan.problem, leaders)
    kept, bits = found.max(axis=1) + np.log(TINY), 1 << np.arange(problem.p)
    if is_wide(problem) or len(tree.sets):
        return np.asarray(kept)

    def scored(indices: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(indices, return_inverse=True)
        allowed = problem.space.allows(as_models(distinct))
        each = np.full((len(kept), len(distinct)), -np.inf)
        each[:, allowed] = scores(problem, fitted(tree, distinct[allowed]))
        return each[:, which.reshape(indices.shape)]

    lacking = plan.leaders & ~bits[:, None]
    best_lacking = lacking[np.arange(problem.p), scored(lacking).argmax(axis=2)][..., None]
    only = np.where(bits == bits[:, None], best_lacking, best_lacking | bits)
    both = plan.leaders[found.argmax(axis=1), None, None] | bits[:, None] | bits
    own = np.arange(len(kept))
    return np.asarray(np.maximum(kept, scored(np.hstack([only, both]))[own, own].min(axis=(1, 2))))
