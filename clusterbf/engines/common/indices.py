"""A model of up to 62 terms as one integer, its *index*, in which term j counts 2^j."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from clusterbf.models import Models
from clusterbf.priors.space import ModelSpace


def index_of(terms: Iterable[int]) -> int:
    return sum(1 << term for term in terms)


def members(indices: np.ndarray, p: int) -> np.ndarray:
    """(models, p) whether each model holds each term."""
    octets = np.ascontiguousarray(indices, "<i8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=p, bitorder="little").view(bool)


def as_models(indices: Any) -> Models:
    indices = np.asarray(indices, np.int64)
    return Models.from_flags(members(indices, int(indices.max(initial=1)).bit_length()))


def column_counts(widths: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The number of columns in each model."""
    columns = np.zeros(indices.shape, np.int64)
    for width in np.unique(widths):
        alike = index_of(np.flatnonzero(widths == width).tolist())
        columns += width * np.bitwise_count(indices & alike)
    return columns


def admits(space: ModelSpace, indices: np.ndarray, term: int) -> np.ndarray:
    """Whether heredity lets `term` into each model."""
    need = index_of(space.needs[term])
    return indices & need == need if space.strong or not need else indices & need != 0


def excludes(space: ModelSpace, indices: np.ndarray, term: int) -> np.ndarray:
    """Whether each model holds a term that shares an exclusive set with `term`."""
    return indices & index_of(space.rivals[term]) != 0
