"""Set operations on many models at once."""

import numpy as np
from scipy.sparse import csr_array

from clusterbf.models import ABSENT, Models


def distinct(models: Models) -> tuple[Models, np.ndarray]:
    """The distinct models, and for each of the given ones its position among them."""
    which = models.unique_inverse()
    example = np.zeros(which.max(initial=-1) + 1, np.intp)
    example[which] = np.arange(len(which))
    return models[example], which


def first_occurrences(labels: np.ndarray) -> np.ndarray:
    """The positions at which each distinct label first appears, ascending."""
    return np.sort(np.unique(labels, return_index=True)[1])


def positions_in(known: Models, models: Models) -> np.ndarray:
    """Each model's position among the `known` ones, or −1."""
    places = Models.joined([known, models]).unique_inverse()
    position = np.full(places.max(initial=0) + 1, -1)
    position[places[: len(known)]] = np.arange(len(known))
    return position[places[len(known) :]]


def indicators(models: Models, p: int) -> csr_array:
    """The sparse (models, p) matrix of inclusion indicators."""
    terms = models.positions[models.positions != ABSENT].astype(np.int32)
    starts = np.append(0, models.sizes.cumsum())
    return csr_array((np.ones(len(terms), np.int32), terms, starts), (len(models), p))


def holds(models: Models, terms: np.ndarray, p: int) -> np.ndarray:
    """Dense (models, terms) inclusion indicators for some of the p terms."""
    place = np.full(p + 1, ABSENT)
    place[terms] = np.arange(len(terms))
    return Models(place[models.positions]).flags(len(terms))


def subsets_within(models: Models, sets: Models, p: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions (i, j) of every non-empty set j of terms that lies within a model i."""
    shared = (indicators(models, p) @ indicators(sets, p).T).tocoo()
    whole = shared.data == sets.sizes[shared.col]
    return shared.row[whole], shared.col[whole]


def blanked(rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Rows of terms, each with ABSENT in place of those in its own row of `terms`."""
    for column in terms.T:
        rows = np.where(rows == column[:, None], ABSENT, rows)
    return rows


def edited(models: Models, drop: np.ndarray | None = None, add: np.ndarray | None = None) -> Models:
    """Model i less the terms `drop[i]`, and then with `add[i]`, which it must lack by then.

    Each array has a term for each model, or a row of terms that is padded with ABSENT.
    """
    rows = models.positions
    if drop is not None:
        rows = blanked(rows, np.column_stack([drop]))
    if add is not None:
        rows = np.column_stack([rows, add.astype(np.int32)])
    return Models(np.sort(rows, axis=1))
