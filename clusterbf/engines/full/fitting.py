"""Single models, fitted by the kernel."""

import numpy as np

from clusterbf.engines.common.incumbents import Fitted
from clusterbf.engines.full.index import as_models
from clusterbf.engines.full.tree import work_length
from clusterbf.kernel.common.arrays import Tree
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.full import entries


def rank_and_q(tree: Tree, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    p = len(tree.term) - 1
    rank, q = np.empty(len(indices), np.int64), np.empty(len(indices))
    work = np.empty(work_length(tree, p)), np.empty(p + 1, np.int64)
    load_kernel(entries).reach_models(tree, *work, np.array(indices, np.int64), rank, q)
    return rank, q


def fitted(tree: Tree, indices: np.ndarray) -> Fitted:
    return Fitted(as_models(indices), *rank_and_q(tree, indices))
