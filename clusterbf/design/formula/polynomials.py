"""Polynomials that are orthonormal on the rows of a fit, as R's `poly`, for old and new rows.

The Stieltjes procedure gives their three-term recurrence, which is short to store, but loses its
digits at a high degree or beside an outlier. Newton's basis is a product of differences, which
loses none, and on Leja points it is well conditioned, so that a QR factorisation makes it
orthonormal. It checks the recurrence, and is stored in its place where the two disagree.
"""

from typing import Any

import numpy as np

_RECURRENCE_TOLERANCE = 1e-9
"""The recurrence is kept if its columns are this close to those from Newton's basis."""
_MAX_CONDITION_NUMBER = 1e6


def learn_basis(x: np.ndarray, degree: int) -> dict[str, Any]:
    """The state that `orthonormal` takes."""
    if degree >= len(np.unique(x)):
        raise ValueError("the degree must be less than the number of distinct values")
    recurrence: dict[str, Any] = {"center": float(x.mean()), "scale": float(np.ptp(x))}
    recurrence |= {"alpha": [], "norms2": [float(len(x))]}
    columns, newton = _recurrence(x, degree, recurrence, learn=True), _learn_newton(x, degree)
    return (
        recurrence
        if np.abs(columns - orthonormal(x, degree, newton)).max() < _RECURRENCE_TOLERANCE
        else newton
    )


def orthonormal(x: np.ndarray, degree: int, state: dict[str, Any]) -> np.ndarray:
    """(rows, degree) the polynomials of degree 1 to `degree`."""
    if "nodes" not in state:
        return _recurrence(x, degree, state, learn=False)
    change = np.reshape(state["change"], (degree + 1, degree))
    return _newton(x, state["nodes"], state["spans"]) @ change


def _recurrence(x: np.ndarray, degree: int, state: dict[str, Any], learn: bool) -> np.ndarray:
    """p[k+1] = (x - alpha[k]) p[k] - norms2[k] / norms2[k-1] p[k-1], each over its norm."""
    x = (x - float(state["center"])) / float(state["scale"])
    alpha, norms2, p = state["alpha"], state["norms2"], np.ones((degree + 1, len(x)))
    for k in range(degree):
        if learn:
            alpha.append(float(np.sum(x * p[k] ** 2) / norms2[k]))
        p[k + 1] = (x - alpha[k]) * p[k]
        if k:
            p[k + 1] -= np.divide(norms2[k], norms2[k - 1]) * p[k - 1]
        if learn:
            norms2.append(float(np.sum(p[k + 1] ** 2)))
    return np.column_stack([p[k] / np.sqrt(norms2[k]) for k in range(1, degree + 1)])


def _newton(x: np.ndarray, nodes: list[float], spans: list[float]) -> np.ndarray:
    """q[0] = 1, and q[k+1] = q[k] (x - nodes[k]) / spans[k]."""
    steps = [(x - node) / span for node, span in zip(nodes, spans, strict=True)]
    return np.cumprod([np.ones(len(x)), *steps], axis=0).T


def _learn_newton(x: np.ndarray, degree: int) -> dict[str, Any]:
    """Leja points: each node is the x at which the last polynomial is largest in size.

    The spans scale that size to 1, and `change` is R⁻¹ of the basis's QR, without the constant.
    """
    nodes, spans, last = [], [], x - x.mean()
    for k in range(degree):
        nodes.append(float(x[np.abs(last).argmax()]))
        last = (last if k else 1) * (x - nodes[-1])
        spans.append(float(np.abs(last).max()))
        last /= spans[-1]
    triangle = np.asarray(np.linalg.qr(_newton(x, nodes, spans), "r"))
    if not np.isfinite(triangle).all() or np.linalg.cond(triangle) > _MAX_CONDITION_NUMBER:
        raise ValueError("the degree is too high for the spread of these values. Lower it")
    change = np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])[:, 1:]
    return {"nodes": nodes, "spans": spans, "change": change.ravel().tolist()}
