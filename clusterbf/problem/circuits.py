"""The circuits of nearly dependent unit columns, found below gaps in their singular values.

A *circuit* is a minimal linearly dependent set of columns: none can be spared. Each is given
as its unit null vector, which is exactly 0 for the other columns. A gap in the singular values
gives a numerical rank, and QR with column pivoting then gives the circuits at that rank.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

ZERO = 1e-13
"""A singular value below this is floating-point error."""
_MIN_GAP = 20
_MAX_SMALL_VALUE = 0.05
"""A gap is a fall by at least `_MIN_GAP` times, to a singular value below this."""
_MAX_CIRCUITS = 2000
_MAX_SELECTED = 12


def residual(columns: np.ndarray) -> float:
    """The smallest singular value: how far the columns are from being dependent."""
    return float(np.linalg.svd(columns, compute_uv=False)[-1])


def may_have_gaps(columns: np.ndarray) -> bool:
    """False if no subset of the columns has one, as its singular values interlace theirs."""
    return len(columns) < columns.shape[1] or residual(columns) < _MAX_SMALL_VALUE


def spectral_gaps(columns: np.ndarray) -> Iterator[tuple[int, float, float]]:
    """For each gap, from the lowest: the rank above it, and the singular values on either side."""
    values = np.linalg.svd(columns, compute_uv=False)
    for rank in range(len(values) - 1, 0, -1):
        if ZERO < values[rank] < min(_MAX_SMALL_VALUE, values[rank - 1] / _MIN_GAP):
            yield rank, values[rank - 1], values[rank]


def at_rank(columns: np.ndarray, rank: int, tolerance: float) -> np.ndarray:
    """(circuits, columns) those at this rank, where a residual below `tolerance` counts as 0.

    First come the fundamental circuits: one for each column outside a basis. Then come the shorter
    ones that two make when several columns cancel at once, as those of a total and a subtotal do.
    """
    # Unit columns tie for the first pivot, and rounding must not be what settles that.
    perturbed = columns * (1 - 1e-6 * np.linspace(0, 1, columns.shape[1]))
    triangle, order = qr(perturbed, mode="r", pivoting=True)
    inverse = np.linalg.inv(triangle[:rank, :rank])
    parts = np.abs(inverse @ triangle[:rank, rank:]) / np.linalg.norm(inverse, axis=1)[:, None]
    found = [
        _null_vector(columns, np.append(order[:rank][part > tolerance], other))
        for other, part in zip(order[rank:], parts.T, strict=True)
    ]
    known = {(vector != 0).tobytes() for vector in found}
    inexact = [vector for vector in found if np.linalg.norm(columns @ vector) > ZERO]
    for one in inexact:
        for support in _eliminations(one, np.array(found), tolerance):
            if support.tobytes() not in known and len(found) < _MAX_CIRCUITS:
                known.add(support.tobytes())
                vector = _null_vector(columns, np.flatnonzero(support))
                if np.linalg.norm(columns @ vector) <= tolerance:
                    found.append(vector)
                    inexact.append(vector)
    return np.array(found)


def _eliminations(one: np.ndarray, others: np.ndarray, tolerance: float) -> Iterator[np.ndarray]:
    """Circuit elimination: the supports of combinations with another that lose several columns."""
    for other in others[np.count_nonzero(others * one, axis=1) > 1]:
        for shared in np.flatnonzero(one * other):
            remainder = np.abs(one * other[shared] - other * one[shared])
            support = remainder > tolerance * max(abs(other[shared]), abs(one[shared]))
            if 1 < support.sum() < np.count_nonzero(np.abs(one) + np.abs(other)) - 1:
                yield support


def _null_vector(columns: np.ndarray, support: np.ndarray) -> np.ndarray:
    """The last right singular vector of the columns in `support`, with 0 for the others."""
    vector = np.zeros(columns.shape[1])
    vector[support] = np.linalg.svd(np.linalg.qr(columns[:, support], "r"))[2][-1]
    return vector


def in_short_circuits(columns: np.ndarray) -> np.ndarray:
    """The columns that may be in a short circuit, where there are more columns than rows.

    The singular values then hide circuits. So each column is fitted by a few others, chosen by
    forward selection. These are the columns of any fit whose residual is far below the smallest
    nonzero singular value.
    """
    values = np.linalg.svd(columns, compute_uv=False)
    tolerance = min(values[values > ZERO].min() / _MIN_GAP, _MAX_SMALL_VALUE)
    longest, involved = min(len(columns) // 2, _MAX_SELECTED), np.zeros(columns.shape[1], bool)
    for column in range(columns.shape[1]):
        remainder, taken = columns[:, column], [column]
        basis, squares = np.zeros((0, len(columns))), np.ones(columns.shape[1])
        while len(taken) <= longest and np.linalg.norm(remainder) > tolerance:
            gain = (remainder @ columns) ** 2 / np.maximum(squares, tolerance**2)
            gain[taken] = -1
            taken.append(int(gain.argmax()))
            new = columns[:, taken[-1]] - basis.T @ (basis @ columns[:, taken[-1]])
            basis = np.vstack([basis, new / max(np.linalg.norm(new), ZERO)])
            remainder, squares = (
                remainder - basis[-1] * (basis[-1] @ remainder),
                squares - (basis[-1] @ columns) ** 2,
            )
        if np.linalg.norm(remainder) <= tolerance:
            parts = np.linalg.lstsq(columns[:, taken[1:]], columns[:, column])[0]
            involved[[column, *np.array(taken[1:])[np.abs(parts) > tolerance]]] = True
    return np.flatnonzero(involved)
