"""Lists the allowed models breadth first, as the nodes of a prefix tree.

The terms are taken in a given `order`, with main effects before the terms that need them. A model
is an ascending row of indices into that order, and its parent lacks the last. So the parent of an
allowed model is allowed, and extending each parent by every later term reaches each model once.
"""

from collections.abc import Iterator

import numpy as np

from clusterbf._util.slices import slices
from clusterbf.models import Models
from clusterbf.priors.space import ModelSpace

_CANDIDATES_AT_ONCE = 2**20


def children(
    space: ModelSpace, order: np.ndarray, parents: np.ndarray, first: np.ndarray, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """The allowed models that add to parent i an index from `first[i]` to `last` − 1.

    `parents` is (models, size). Returns each child's parent, and the children (children, size + 1),
    in lexicographic order if the parents are.
    """
    counts = np.maximum(last - first, 0) * (parents.shape[1] < space.max_size)
    parent = np.repeat(np.arange(len(parents)), counts)
    added = np.arange(len(parent)) + (first - (counts.cumsum() - counts))[parent]
    rows = np.column_stack([parents[parent], added])
    if not (len(rows) and (space.mains or space.exclusive or space.binding_columns)):
        return parent, rows
    allowed = space.allows(Models(np.sort(order[rows], axis=1)))
    return parent[allowed], rows[allowed]


def by_size(
    space: ModelSpace, order: np.ndarray, max_tried: float = np.inf
) -> Iterator[np.ndarray]:
    """The allowed models of the terms in `order`: those of size 0, then 1, up to the cap.

    It ends early before a size that would take more than `max_tried` candidates to list.
    """
    models, first = np.zeros((1, 0), np.int64), np.zeros(1, np.int64)
    yield models
    while models.shape[1] < space.max_size and (len(order) - first).sum() <= max_tried:
        parts = slices(len(models), _CANDIDATES_AT_ONCE // max(len(order), 1))
        grown = [children(space, order, models[at], first[at], len(order))[1] for at in parts]
        models = np.concatenate(grown or [np.zeros((0, models.shape[1] + 1), np.int64)])
        first = models[:, -1] + 1
        yield models


def models_by_size(space: ModelSpace) -> Iterator[Models]:
    """The allowed models of size 0, then 1, up to the cap, with no padding."""
    order = np.argsort([bool(need) for need in space.needs], kind="stable")
    return (Models(np.sort(order[rows], axis=1)) for rows in by_size(space, order))


def allowed_models(space: ModelSpace) -> Models:
    """Every allowed model, by size."""
    return Models.joined(list(models_by_size(space)))
