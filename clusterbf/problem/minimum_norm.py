"""Minimum-norm least squares for a matrix V of known rank, by QR factorisations.

The Moore-Penrose inverse comes from a complete orthogonal decomposition: a QR factorisation with
column pivoting, and then one of the transposed triangle. Unlike the SVD of all the columns, it
keeps its digits where exactly dependent columns stand beside nearly dependent ones.
"""

from typing import cast

import numpy as np

_MAX_INVERSE_NORM = 1e3


def triangle_of(matrices: np.ndarray) -> np.ndarray:
    """The R of a QR factorisation."""
    return cast(np.ndarray, np.linalg.qr(matrices, mode="r"))


def minimum_norm_solution(
    matrix: np.ndarray, rank: int, right: np.ndarray, tied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """V⁺ @ `right`, and F with FFᵀ = (VᵀV)⁺. Only the `tied` columns can be in a dependency.

    Those are solved apart. Else rounding would tilt the null vectors towards other columns that
    are nearly dependent, whose huge coefficients would then leak into theirs.
    """
    free = int(np.count_nonzero(~tied))
    if not 0 < free <= rank < len(tied):
        return _solve(matrix, rank, right)
    rest = np.hstack([matrix[:, ~tied], right])
    on_tied, tied_root = _solve(matrix[:, tied], rank - free, rest)
    rest = rest - matrix[:, tied] @ on_tied
    slopes, root = _solve(rest[:, :free], free, rest[:, free:])
    lift, back = -on_tied[:, :free], np.argsort(np.argsort(~tied, kind="stable"))
    slopes = np.vstack([on_tied[:, free:] + lift @ slopes, slopes])
    root = np.block([[tied_root, lift @ root], [np.zeros((free, rank - free)), root]])
    return slopes[back], root[back]


def _solve(matrix: np.ndarray, rank: int, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """V⁺ @ `right`, and F, with all the columns taken together."""
    from scipy.linalg import qr_multiply

    rows, width = matrix.shape
    if rank == 0:
        return np.zeros((width, right.shape[1])), np.zeros((width, 0))
    if rank == width:
        triangle = triangle_of(np.concatenate([matrix.T, right.T]).T)[:width]
        root = _inverse(triangle[:, :width])
        return root @ triangle[:, width:], root
    if rank < rows:
        rotated, triangle, pivots = qr_multiply(matrix, right.T, pivoting=True)
        matrix, right = triangle[:rank, np.argsort(pivots)], rotated.T[:rank]
    inverse = _right_inverse(matrix, triangle_of(matrix.T))
    return inverse @ right, inverse


def well_conditioned_inverse(matrix: np.ndarray) -> np.ndarray | None:
    """V⁺, if V plainly has full row rank."""
    if matrix.shape[1] < len(matrix):
        return None
    triangle = triangle_of(matrix.T)
    if np.abs(triangle.diagonal()).min() * _MAX_INVERSE_NORM < 1:
        return None
    inverse = _right_inverse(matrix, triangle)
    return inverse if np.linalg.norm(inverse) < _MAX_INVERSE_NORM else None


def _right_inverse(matrix: np.ndarray, triangle: np.ndarray) -> np.ndarray:
    """Vᵀ(RᵀR)⁻¹. Taken one R at a time, it loses the condition number and not its square."""
    root = _inverse(triangle)
    return np.asarray(matrix.T @ root @ root.T)


def _inverse(triangle: np.ndarray) -> np.ndarray:
    from scipy.linalg import lapack

    return np.asarray(lapack.dtrtri(triangle)[0])
