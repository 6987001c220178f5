"""What counting needs to know of the candidate terms."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class TermKind(NamedTuple):
    """Terms of one kind contribute the same monomial to a model's weight."""

    excess: int
    log_odds: float


@dataclass(frozen=True, eq=False)
class WeightedTerms:
    """The constraints among p terms, and each term's monomial exp(log_odds)·s·t^excess.

    needs     for each term, its main effects, which themselves need nothing
    strong    whether a term needs all of those (strong heredity) or any one (weak)
    rivals    for each term, those that share an exclusive set with it
    excess    (p) the term's columns beyond the first, or 0 if columns are not limited
    log_odds  (p) its prior log odds of inclusion, or 0 to count models
    """

    needs: Sequence[Sequence[int]]
    strong: bool
    rivals: Sequence[Sequence[int]]
    excess: np.ndarray
    log_odds: np.ndarray

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """For each main effect, the products and powers that need it."""
        children = defaultdict(list)
        for term, mains in enumerate(self.needs):
            for main in mains:
                children[main].append(term)
        return dict(children)

    @cached_property
    def constrained(self) -> np.ndarray:
        """(p) flags for the terms that take part in heredity or in an exclusive set."""
        flags = np.array([bool(a or b) for a, b in zip(self.needs, self.rivals, strict=True)])
        flags[list(self.children)] = True
        return flags

    @cached_property
    def kinds(self) -> list[TermKind]:
        """Each term's excess and log odds."""
        return list(map(TermKind, self.excess.tolist(), self.log_odds.tolist()))
