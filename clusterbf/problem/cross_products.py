"""A linear regression from its sufficient statistics alone: XᵀX, Xᵀy, yᵀy, the means and n.

They are turned into *pseudo-observations*: at most c + 2 weighted rows with the same means and
cross-products. Those make a Design, which is reduced as real rows are.

In terms of correlations, let R = UΛUᵀ be those among the c columns, and r those with y. Then

    F = | Λ^½ Uᵀ   t         |      with t = Λ^(−½) Uᵀ r
        | 0        √(1 − tᵀt) |

has FᵀF = [[R, r], [rᵀ, 1]]. Eigenvalues at the level of floating-point error get no row, so linear
dependencies stay exact. Nor are there more rows than the n − k0 residual degrees of freedom.

A rounded R is slightly indefinite, and its most negative eigenvalue measures the noise. Directions
whose eigenvalues are within that noise get the length |λ|^½, and t = 0. Like a ridge, that changes
R by no more than twice the noise, and it keeps every model from fitting y with rounding errors.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from clusterbf.design.coding import Coding, Variable
from clusterbf.design.design import Design, Term
from clusterbf.errors import InputError, unknown
from clusterbf.problem.ld import Spectrum
from clusterbf.problem.regression import Regression

MAX_CORRECTION = 0.01
"""The most by which a correlation may have to change, for the whole to be positive semidefinite."""


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Sums of squares and products over n rows, after k0 fixed columns were projected out.

    xx, xy, yy  XᵀX (c, c), Xᵀy (c) and yᵀy
    names       of the c columns, each of which is a term
    k0          1 for the intercept, plus any covariates that the data were adjusted for
    always      the names of columns that are in every model. They add to the Regression's k0
    means       (c + 1) of the columns and y. They matter to the intercept and to predictions
                alone, and are 0 by default
    spectrum    of the columns' correlations, if that is known
    left_out    the names of further candidates, which were removed and which options may name
    """

    xx: np.ndarray
    xy: np.ndarray
    yy: float
    n: int
    names: Sequence[str]
    k0: int = 1
    always: Sequence[str] = ()
    means: np.ndarray | None = None
    response: str = "y"
    spectrum: Spectrum | None = None
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        c = len(self.names)
        shapes = np.shape(self.xx), np.shape(self.xy), np.shape(self._means)
        if shapes != ((c, c), (c,), (c + 1,)) or len(set(self.names)) < c:
            raise InputError(
                f"{c:,} distinct names need XᵀX of {c} × {c}, Xᵀy of {c} and {c + 1} means."
            )
        if not all(np.isfinite(each).all() for each in (self.xx, self.xy, self.yy, self._means)):
            raise InputError("The cross-products have a missing or infinite value.")
        if self.yy <= 0 or np.min(np.diagonal(self.xx), initial=0) < 0:
            raise InputError("Sums of squares can't be negative, and the response's can't be 0.")
        for name in self.always:
            if name not in self.names:
                raise unknown("column", name, self.names)
        fixed = self.k0 + len(set(self.always))
        if self.k0 < 1 or self.n <= fixed:
            raise InputError(
                "Cross-products must be centred, and of more rows than there are columns in every "
                f"model: got {self.n} rows, and {fixed} such columns."
            )

    @property
    def _means(self) -> np.ndarray:
        return np.zeros(len(self.names) + 1) if self.means is None else self.means

    def fingerprint(self) -> str:
        """SHA-256 of the numbers as given."""
        digest = hashlib.sha256(repr(("cross-products", int(self.n), int(self.k0))).encode())
        for values in self.xx, self.xy, self.yy, self._means:
            digest.update(np.ascontiguousarray(values, "<f8").data)
        return digest.hexdigest()

    def pseudo_observations(self) -> np.ndarray:
        """(m, c + 1) rows of [X y] that have these means and cross-products, at weights of n/m."""
        lengths = np.sqrt(np.append(np.diagonal(self.xx), self.yy))
        unit = np.where(lengths > 0, lengths, 1)
        among, with_y = self.xx / np.outer(unit[:-1], unit[:-1]), self.xy / (unit[:-1] * unit[-1])
        spectrum = self.spectrum or Spectrum.of(among)
        rows = _centred_rows(_square_root(among, spectrum, with_y, self.n - self.k0))
        return np.asarray(rows * (lengths * np.sqrt(len(rows) / self.n)) + self._means)

    def design(self) -> Design:
        """The pseudo-observations. Their Regression needs `with_true_counts`."""
        rows, names = self.pseudo_observations(), list(self.names)
        fixed = [names.index(name) for name in dict.fromkeys(self.always)]
        free = np.delete(np.arange(len(names)), fixed).tolist()
        coding = Coding(
            intercept=True,
            variables=[Variable(name) for name in names],
            fixed=[[(j, True)] for j in fixed],
            candidates=[[(j, True)] for j in free],
            order=names,
        )
        return Design(
            formula=f"{self.response} ~ .",
            response=self.response,
            y=rows[:, -1],
            intercept=True,
            fixed_names=(*coding.column_names([]), *(names[j] for j in fixed)),
            fixed=np.column_stack([np.ones(len(rows)), rows[:, fixed]]),
            terms=tuple(Term(names[j], (names[j],)) for j in free),
            candidates=rows[:, free],
            weights=np.full(len(rows), self.n / len(rows)),
            coding=coding,
            notes=(),
            rounding=lambda columns, weights: np.zeros((len(columns),) * 2),
        )

    def with_true_counts(self, regression: Regression) -> Regression:
        """The Regression of the pseudo-observations, with the real n and k0.

        The covariates that were adjusted for have no coefficients, so their columns of `fixed_root`
        are 0. Effective sample sizes would need the real rows, and are set to their bound n.
        """
        covariates = self.k0 - 1
        return replace(
            regression,
            n=int(self.n),
            k0=int(regression.k0 + covariates),
            fixed_root=np.pad(regression.fixed_root, ((0, 0), (0, covariates))),
            effective_sizes=np.full(len(regression.kept), float(self.n)),
        )


def _square_root(
    among: np.ndarray, spectrum: Spectrum, with_y: np.ndarray, residual_df: int
) -> np.ndarray:
    """F, from R and r. Raises an InputError unless FᵀF is within MAX_CORRECTION of them."""
    (values, vectors), zero, noise = spectrum, spectrum.zero, spectrum.noise
    order = np.argsort(-np.abs(values), kind="stable")
    signal = order[values[order] > noise][:residual_df]
    # Unless the columns are saturated, one row is y's residual.
    spare = residual_df - len(signal)
    noisy = order[(values[order] <= noise) & (np.abs(values[order]) > zero)][: max(spare - 1, 0)]

    kept = np.append(signal, noisy)
    factor = np.zeros((len(kept) + (spare > 0), len(values) + 1))
    factor[: len(kept), :-1] = (vectors[:, kept] * np.sqrt(np.abs(values[kept]))).T
    factor[: len(signal), -1] = t = with_y @ vectors[:, signal] / np.sqrt(values[signal])
    # An error of `zero` in R moves 1 − tᵀt by up to that times |β̂|². Below that, the fit is exact.
    residual = 1 - t @ t
    if spare and residual > zero * (1 + t**2 @ (1 / values[signal])):
        factor[-1, -1] = np.sqrt(residual)

    columns, y = factor[:, :-1], factor[:, -1]
    changes = (
        np.abs(among - among.T).max(initial=0),
        np.abs((columns**2).sum(axis=0) - among.diagonal()).max(initial=0),
        np.abs(y @ columns - with_y).max(initial=0),
        abs(y @ y - 1),
    )
    if max(changes) > MAX_CORRECTION:
        raise InputError(
            "No data set of so many rows has these cross-products: as correlations, they would "
            f"have to change by about {max(changes):.2g}, which is more than rounding explains. "
            "Check that they are symmetric, and that all are from the same rows."
        )
    return factor


def _centred_rows(factor: np.ndarray) -> np.ndarray:
    """A matrix with one row more, the same cross-products, and columns that sum to 0.

    It is H·[0; factor], where the Householder reflection H takes the first axis to the diagonal.
    """
    root, total = np.sqrt(len(factor) + 1), factor.sum(axis=0)
    return np.vstack([-total / root, factor - total / (root * (root + 1))])
