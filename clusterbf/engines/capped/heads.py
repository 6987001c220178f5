"""The allowed models of the smallest sizes, in batches. Terms go by their place in the walk."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from clusterbf.models import ABSENT, Models
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.problem import Problem

LANES = 16
"""The kernel's WIDTH, which a plan must know without importing it."""
_MOST_TRIED, _MOST_HEADS = 2**22, 2**19


def needs_of(space: ModelSpace, order: np.ndarray) -> np.ndarray:
    """A row for each term of `order`: the places of its main effects, or ABSENT."""
    return np.append(np.argsort(order), ABSENT)[Models.of(space.needs).positions[order]]


def admits(space: ModelSpace, needs: np.ndarray, held: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Whether heredity lets each of the terms join its row of `held`."""
    wanted = needs[terms]
    present, needless = (wanted[:, :, None] == held[:, None]).any(axis=2), wanted == ABSENT
    if space.strong:
        return np.asarray((present | needless).all(axis=1))
    return np.asarray(present.any(axis=1) | needless.all(axis=1))


def by_size(problem: Problem, order: np.ndarray) -> Iterator[np.ndarray]:
    """The allowed models of size 0, 1 and so on, highest term first, while they are few."""
    space, widths, needs = problem.space, problem.widths[order], needs_of(problem.space, order)
    heads, lowest = np.zeros((1, 0), np.int64), np.array([problem.p])
    while len(heads) <= _MOST_HEADS:
        yield heads
        if lowest.sum() > _MOST_TRIED:
            return
        terms = np.arange(lowest.sum()) - np.repeat(lowest.cumsum() - lowest, lowest)
        heads = np.repeat(heads, lowest, axis=0)
        allowed = admits(space, needs, heads, terms)
        if space.binding_columns:
            allowed &= widths[heads].sum(axis=1) + widths[terms] <= space.binding_columns
        heads = np.column_stack([heads, terms])[allowed]
        if space.exclusive:
            heads = heads[~space.clashes(order[heads])]
        lowest = heads[:, -1]


def batches(
    problem: Problem, order: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of the kernel's `Heads`. The longest heads come first, by falling lowest term.

    So a batch's lanes have nearly the same tails, and mostly the same number of columns.
    """
    widths, parts = problem.widths[order], []
    for size, heads in enumerate(islice(by_size(problem, order), longest + 1)):
        heads = heads[
            np.lexsort((widths[heads].sum(axis=1), -heads.min(axis=1, initial=problem.p)))
        ]
        padded = np.pad(heads, ((0, -len(heads) % LANES), (0, longest - size)))
        filled = np.minimum(np.arange(len(heads), 0, -LANES), LANES)
        parts.append((padded.reshape(-1, LANES, longest), np.full(len(filled), size), filled))
    terms, sizes, filled = map(np.concatenate, zip(*parts[::-1], strict=True))
    return terms, sizes, filled
