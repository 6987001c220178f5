"""A list of models, each a subset of the p candidate terms, as one padded array of positions.

Memory grows with the size of the largest model and not with p, which may be 100,000.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

ABSENT = -1
"""The padding. As an index it picks the last entry, which a table can reserve for it."""
TERMS_IN_A_WORD = 62
"""The full enumeration numbers its models by the bits of one integer, so it takes no more."""


@dataclass(frozen=True, eq=False)
class Models:
    """`positions` (models, any) has a row for each: ABSENT as padding, then its terms, ascending.

    The constructors take the smallest integer type that holds them, which is often 8 bits.
    Iteration gives each model as a tuple of positions.
    """

    positions: np.ndarray

    @classmethod
    def of(cls, models: Sequence[Sequence[int]]) -> Self:
        """From each model's terms, in any order."""
        terms = [term for model in models for term in sorted(model)]
        return cls._padded(np.array([len(model) for model in models], int), np.array(terms, int))

    @classmethod
    def from_flags(cls, flags: np.ndarray) -> Self:
        """From (models, p) inclusion indicators."""
        return cls._padded(np.count_nonzero(flags, axis=1), flags.nonzero()[1])

    @classmethod
    def joined(cls, parts: Sequence["Models"]) -> Self:
        """The models of all the parts, in order."""
        terms = [part.positions[part.positions != ABSENT] for part in parts]
        return cls._padded(np.concatenate([part.sizes for part in parts]), np.concatenate(terms))

    @classmethod
    def _padded(cls, sizes: np.ndarray, terms: np.ndarray) -> Self:
        """From the models' sizes, and all their terms end to end."""
        width, kind = sizes.max(initial=1), np.min_scalar_type(-1 - terms.max(initial=0))
        positions = np.full((len(sizes), width), ABSENT, kind)
        positions[np.arange(width) >= width - sizes[:, None]] = terms
        return cls(positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray | slice) -> "Models":
        return Models(self.positions[rows])

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return (tuple(row[row.count(ABSENT) :]) for row in self.positions.tolist())

    @property
    def sizes(self) -> np.ndarray:
        """(models) the number of terms in each."""
        return np.count_nonzero(self.positions != ABSENT, axis=1)

    @property
    def terms(self) -> np.ndarray:
        """The terms that any of the models holds, ascending."""
        return np.unique(self.positions[self.positions != ABSENT]).astype(np.int64)

    def flags(self, p: int) -> np.ndarray:
        """(models, p) the inclusion indicators."""
        flags = np.zeros((len(self), p + 1), bool)
        np.put_along_axis(flags, self.positions, True, axis=1)
        return flags[:, :p]

    def sum(self, by_term: np.ndarray) -> np.ndarray:
        """For each model, the sum of a value over its terms."""
        return np.where(self.positions == ABSENT, 0, np.take(by_term, self.positions)).sum(axis=1)

    def columns(self, widths: np.ndarray) -> np.ndarray:
        """The positions of all the models' columns, end to end, if term j has `widths[j]`."""
        terms = self.positions[self.positions != ABSENT]
        shift = widths.cumsum()[terms] - widths[terms].cumsum()
        return np.asarray(np.repeat(shift, widths[terms]) + np.arange(widths[terms].sum()))

    def unique_inverse(self) -> np.ndarray:
        """(models) each one's index among the distinct models, as `np.unique_inverse` gives it.

        Those are in ascending order of Σ 2^j over their terms j.
        """
        order = np.lexsort(self.positions.T)
        places = np.zeros(len(self), np.int64)
        places[order[1:]] = np.diff(self.positions[order], axis=0).any(axis=1).cumsum()
        return places
