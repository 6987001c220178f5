"""The model space: which subsets of the p candidate terms are allowed, and how many there are.

Four rules can exclude a model: heredity, exclusive sets, a cap on its number of terms (its *size*),
and a limit on its number of columns. `clusterbf.priors.counting` sums over the rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from clusterbf.models import ABSENT, TERMS_IN_A_WORD, Models
from clusterbf.priors.counting.generating_polynomial import GeneratingPolynomial
from clusterbf.priors.counting.terms import WeightedTerms


@dataclass(frozen=True)
class ModelSpace:
    """The allowed models. Every array by size runs from 0 to `max_size`.

    needs        for each term, the positions of its main effects, which themselves need nothing
    heredity     "strong" if a term needs all of those, "weak" if any one, and "none" if `needs`
                 is empty throughout
    max_size     the most terms that a model may have
    max_columns  the most that the `widths` of its terms may add up to, if there is a limit
    widths       each term's number of columns; given only with such a limit
    exclusive    sets of terms, of each of which a model holds at most one
    """

    needs: tuple[tuple[int, ...], ...]
    heredity: str
    max_size: int
    max_columns: int | None = None
    widths: tuple[int, ...] = ()
    exclusive: tuple[tuple[int, ...], ...] = ()

    @property
    def p(self) -> int:
        return len(self.needs)

    @property
    def strong(self) -> bool:
        return self.heredity == "strong"

    @cached_property
    def mains(self) -> list[int]:
        """The main effects that some term needs, ascending."""
        return sorted({main for need in self.needs for main in need})

    @cached_property
    def rivals(self) -> tuple[tuple[int, ...], ...]:
        """For each term, those that share an exclusive set with it."""
        rivals: list[tuple[int, ...]] = [()] * self.p
        for terms in self.exclusive:
            for term in terms:
                rivals[term] = tuple(sorted({*rivals[term], *terms} - {term}))
        return tuple(rivals)

    @cached_property
    def capped(self) -> bool:
        """Whether `max_size` excludes models, and isn't just what the exclusive sets leave."""
        if not self.exclusive or self.max_columns:
            return self.max_size < self.p
        return bool(replace(self, max_size=self.max_size + 1).log_counts[-1] > -np.inf)

    @cached_property
    def binding_columns(self) -> int | None:
        """`max_columns`, or None if the size cap alone keeps every model within it."""
        return self.max_columns if self._widest > (self.max_columns or 0) else None

    def limited_to_columns(self, columns: int, widths: np.ndarray) -> "ModelSpace":
        """The models of at most so many columns, with the size cap lowered to the largest's.

        A limit that is found to exclude no model is not recorded.
        """
        limited = replace(self, max_columns=columns, widths=tuple(widths.tolist()))
        if limited._widest <= columns:
            return self
        largest = min(self.max_size, int(np.sum(np.sort(widths).cumsum() <= columns)))
        limited = replace(limited, max_size=largest)
        # The other rules may keep every model within the limit too, which one size more shows.
        # With more terms the limit is recorded all the same, and fingerprints depend on that.
        if self.p <= TERMS_IN_A_WORD:
            unlimited = replace(self, max_size=min(self.max_size, largest + 1))
            if limited.count == unlimited.count:
                return self
        return limited.trimmed()

    def trimmed(self) -> "ModelSpace":
        """The same models, with the size cap at the size of the largest."""
        largest = int(np.flatnonzero(self.log_counts > -np.inf)[-1])
        return self if largest == self.max_size else replace(self, max_size=largest)

    def allows(self, models: Models) -> np.ndarray:
        """(models) whether each obeys all four rules."""
        allowed = models.sizes <= self.max_size
        if self.binding_columns:
            allowed &= models.sum(self._widths) <= self.binding_columns
        if self.mains:
            allowed[self._breaking_heredity(models)] = False
        return allowed & ~self.clashes(models.positions)

    def _breaking_heredity(self, models: Models) -> np.ndarray:
        """The rows of the models in which a term lacks its main effects, with repeats."""
        rows, places = np.nonzero(models.positions != ABSENT)
        terms = models.positions[rows, places]
        needed = self._needs_table.positions[terms]
        # Each (model, term) is one integer. These are ascending, so bisection finds a pair.
        held, wanted = rows * self.p + terms, rows[:, None] * self.p + needed
        present = held.take(held.searchsorted(wanted), mode="clip") == wanted
        lacking = ((needed != ABSENT) & ~present).any(axis=1)
        if not self.strong:
            lacking &= ~((needed != ABSENT) & present).any(axis=1)
        return np.asarray(rows[lacking])

    def clashes(self, terms: np.ndarray) -> np.ndarray:
        """Whether each row of `terms` has two of one exclusive set.

        A row has positions in any order, and may be padded with ABSENT.
        """
        if not (self.exclusive and terms.size):
            return np.zeros(len(terms), bool)
        sets = np.sort(self._sets_of_terms[terms].reshape(len(terms), -1), axis=1)
        return np.asarray(((sets[:, 1:] == sets[:, :-1]) & (sets[:, 1:] != ABSENT)).any(axis=1))

    def barred(self, terms: np.ndarray) -> np.ndarray:
        """(rows, p) flags for the members of each exclusive set of which a row has a term."""
        met = np.zeros((len(terms), len(self.exclusive) + 1), bool)
        met[np.arange(len(terms))[:, None, None], self._sets_of_terms[terms]] = True
        met[:, ABSENT] = False
        return np.asarray(met[:, self._sets_of_terms[:-1]].any(axis=2))

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of allowed models of each size. Beyond 2^63 in all, to at least 10 digits."""
        return tuple(self._unweighted.counts())

    @cached_property
    def count(self) -> int:
        """The number of allowed models, as accurate as `counts`."""
        return self._unweighted.approximate_count() or sum(self.counts)

    @cached_property
    def log_counts(self) -> np.ndarray:
        """The logs of `counts`, with −∞ for a size that no model has."""
        return self._unweighted.log_weights()

    def impossible_terms(self) -> np.ndarray:
        """(p) flags for the terms that are in no allowed model. Every size must have a model."""
        return np.asarray(self._unweighted.inclusion(-self.log_counts) == 0)

    def generating_polynomial(self, log_odds: np.ndarray) -> GeneratingPolynomial:
        """For sums over the allowed models, each weighted by exp(Σ log_odds[its terms])."""
        return self._polynomial(log_odds) if log_odds.any() else self._unweighted

    def __getstate__(self) -> dict[str, Any]:
        """Workers get the counts, but not the polynomial's tables, which can be large."""
        return {name: value for name, value in vars(self).items() if name != "_unweighted"}

    @cached_property
    def _unweighted(self) -> GeneratingPolynomial:
        return self._polynomial(np.zeros(self.p))

    def _polynomial(self, log_odds: np.ndarray) -> GeneratingPolynomial:
        excess, allowed = np.zeros(self.p, int), np.ones((self.max_size + 1, 1), bool)
        if columns := self.binding_columns:
            excess = self._widths - 1
            excesses = np.arange(min(columns, self._widest - self.max_size) + 1)
            allowed = np.arange(self.max_size + 1)[:, None] + excesses <= columns
        terms = WeightedTerms(self.needs, self.strong, self.rivals, excess, log_odds)
        return GeneratingPolynomial(terms, allowed)

    @cached_property
    def _widths(self) -> np.ndarray:
        return np.array(self.widths)

    @cached_property
    def _needs_table(self) -> Models:
        return Models.of(self.needs)

    @cached_property
    def _sets_of_terms(self) -> np.ndarray:
        """(p + 1, any) each term's exclusive sets, padded with ABSENT. The last row is ABSENT's."""
        sets: list[list[int]] = [[] for _ in range(self.p + 1)]
        for number, terms in enumerate(self.exclusive):
            for term in terms:
                sets[term].append(number)
        return Models.of(sets).positions

    @property
    def _widest(self) -> int:
        """The most columns that a model could have under the size cap alone."""
        return sum(sorted(self.widths, reverse=True)[: self.max_size])


@lru_cache(maxsize=8)
def shared(space: ModelSpace) -> ModelSpace:
    """An equal space from an earlier fit, if there is one, whose models are already counted."""
    return space
