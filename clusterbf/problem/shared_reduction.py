"""One reduction of the columns for many responses.

In the factor R of [V y], only the last column depends on y. With V = QR₁ it is Qᵀv over ‖v − QQᵀv‖,
for the residual v of y on X0. That takes O(nc), where the whole factorisation takes O(nc²). A
factor that holds the rows themselves just takes v.

A response that the columns nearly fit bears on the rank decisions, and is reduced in full.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clusterbf.design.design import Design
from clusterbf.problem.large_reduction import FixedBasis
from clusterbf.problem.reduction import Reduction
from clusterbf.problem.regression import Regression

_MIN_RESIDUAL = 0.05
"""The share of a response's length that X0, and then the candidates, must leave."""
_MIN_SPREAD = 1e-4
"""Likewise, the share that its mean must leave."""
_AGREEMENT = 1e-11
_ATTEMPTS = 3


class SharedReduction:
    """A function like `reduce`, which reuses its work on designs that differ only in y.

    The update must first give back one full reduction. It doesn't, for one, where rounded
    dependencies were restored.
    """

    def __init__(self, reduce: Callable[[Design], Reduction]) -> None:
        self._reduce, self._attempts = reduce, _ATTEMPTS
        self._update: _ResponseUpdate | None = None

    def __call__(self, design: Design) -> Reduction:
        if self._update and (reduced := self._update.reduction(design)):
            return reduced
        reduced = self._reduce(design)
        if not self._update and self._attempts > 0 and not (reduced.restored or reduced.nearly):
            self._attempts -= 1
            again = (update := _ResponseUpdate(design, reduced)).reduction(design)
            if again and _agree(again.regression, reduced.regression):
                self._update = update
        return reduced


class _ResponseUpdate:
    def __init__(self, design: Design, reduced: Reduction) -> None:
        self.design, self.reduced, regression = design, reduced, reduced.regression
        self.fixed, self.basis = FixedBasis(design, regression.k0), None
        if not (regression.large and len(regression.factor) == len(design.y)):
            diagonal = regression.factor.diagonal()[:-1]
            self.pivots = np.flatnonzero(diagonal)
            columns = self.fixed.project(design.candidates[:, regression.kept[self.pivots]])
            basis, triangle = np.linalg.qr(columns.residuals)
            self.basis = basis * np.sign(triangle.diagonal() * diagonal[self.pivots])

    def reduction(self, design: Design) -> Reduction | None:
        """None if the design has other columns, or its response needs the full reduction."""
        parts = "candidates", "fixed", "weights"
        if any(getattr(design, name) is not getattr(self.design, name) for name in parts):
            return None
        y, regression = self.fixed.project(design.y[:, None]), self.reduced.regression
        if y.residual[0] <= _MIN_RESIDUAL * y.centred[0] or y.centred[0] <= _MIN_SPREAD * y.raw[0]:
            return None
        factor, column = regression.factor.copy("K"), y.residuals[:, 0] / y.residual[0]
        if self.basis is None:
            factor[:, -1] = column
        else:
            factor[self.pivots, -1] = coordinates = column @ self.basis
            factor[-1, -1] = np.linalg.norm(column - self.basis @ coordinates)
            if factor[-1, -1] <= _MIN_RESIDUAL:
                return None
        fit = self.fixed.fit(y.coordinates, y.centre) * y.unit
        own = replace(
            regression,
            factor=factor,
            lengths=np.append(regression.lengths[:-1], y.residual * y.unit),
            fixed_fit=np.hstack([regression.fixed_fit[:, :-1], fit]),
        )
        return self.reduced._replace(regression=own)


def _agree(one: Regression, other: Regression) -> bool:
    """In all that depends on y. The sign of a triangle's last entry means nothing."""
    pairs = (
        (one.factor[:-1, -1], other.factor[:-1, -1], 1),
        (abs(one.factor[-1, -1]), abs(other.factor[-1, -1]), 1),
        (one.lengths[-1], other.lengths[-1], other.lengths[-1]),
        (one.fixed_fit[:, -1], other.fixed_fit[:, -1], np.abs(other.fixed_fit[:, -1]).sum()),
    )
    return all(np.allclose(a, b, 0, _AGREEMENT * scale) for a, b, scale in pairs)
