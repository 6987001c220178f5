"""The likelihood under --vcov: a multivariate t (Wald) likelihood of the full model's estimates.

With the slopes β̂, their jackknife covariance Σ over G clusters, and P = Σ⁻¹, it is that of a linear
model with n = G and the centred cross-products

    XᵀX = P,    Xᵀy = Pβ̂,    yᵀy = β̂ᵀPβ̂ + G − 1.

None of these is formed. In the jackknife's basis, write Σ = SSᵀ with S upper triangular,
and split it between the always columns (a) and the candidates (x). If R is the rows' own factor,
then S_xx⁻¹R is the new one. It has the same zero rows, so dependent columns stay exactly so.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular

from clusterbf._util.hdf import Nested, attributes_of, members_of
from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.families.gaussian.vcov.identification import refusal
from clusterbf.families.gaussian.vcov.jackknife import Jackknife
from clusterbf.options import cluster_column
from clusterbf.priors.coefficients import Prior
from clusterbf.problem.likelihood import Likelihood, WorkingProblem
from clusterbf.problem.rank import order_free_thresholds
from clusterbf.problem.reduction import Reduction
from clusterbf.problem.regression import Regression

_OF_ROWS = "n", "k0", "lengths", "factor", "thresholds", "fixed_fit", "fixed_root"
_STORED = "vcov", "clusters", "row_count", "noise_scale", "shift"
_MIN_PIVOT = 1e-6
"""Of S, as a share of its row's length. Below it, Σ is singular but for rounding."""
_MAX_UNNESTED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class JackknifeLikelihood(Likelihood):
    """What the Regression of the G clusters doesn't say about the rows.

    rows   the fields in which the rows' own Regression differs
    shift  (always columns, c + 1) the fit of [X y] on X0, less the rows' least-squares fit, in an
           orthonormal basis
    """

    family = "gaussian"
    least_squares = True

    rows: Nested
    shift: np.ndarray
    clusters: int
    vcov: str = ""
    row_count: int = 0
    noise_scale: float = 1.0

    @property
    def description(self) -> str:
        if column := cluster_column(self.vcov):
            return f"gaussian; errors clustered by {column} ({self.clusters:,} clusters)"
        return "gaussian; heteroskedastic errors (each row is a cluster)"

    def limiting_sample_size(self, regression: Regression) -> float:
        return self.clusters

    def check_prior(self, prior: Prior) -> None:
        if prior.uses_effective_size:
            raise InputError(
                f"The prior {prior.name} rests on effective sample sizes under independent errors, "
                f"so it can't go with --vcov {self.vcov}. Choose another, such as robust."
            )

    def of_rows(self, regression: Regression) -> Regression:
        return replace(regression, **self.rows, held=None)

    def residual_factor(self, regression: Regression) -> np.ndarray:
        own = self.rows["factor"] * self.rows["lengths"]
        return np.asarray(np.vstack([self.shift, own]) / regression.lengths)

    def details(self) -> dict[str, Any]:
        return {"vcov": self.vcov, "clusters": self.clusters}

    def pack(self) -> Nested:
        return {**attributes_of(self, _STORED), "rows": self.rows}

    @classmethod
    def unpack(cls, stored: Nested) -> Self:
        return cls(rows=members_of(stored["rows"], _OF_ROWS), **members_of(stored, _STORED))


def jackknife_problem(design: Design, reduced: Reduction, vcov: str) -> WorkingProblem:
    """Raises an InputError if the clusters are too few, in all or for some column."""
    real = reduced.regression
    jackknife = Jackknife(design, real, design.clusters)
    if reason := refusal(jackknife):
        raise InputError(f"--vcov {vcov} can't be used: {reason}")
    count, first, pivots = jackknife.count, int(design.intercept), jackknife.pivots
    root, always = _upper_root(jackknife.covariance[first:, first:], vcov), real.k0 - first

    factor = np.zeros(jackknife.triangle.shape, order="F" if real.large else "C")
    factor[pivots] = solve_triangular(
        root[always:, always:], jackknife.triangle[pivots] * real.lengths
    )
    factor[-1, -1] = np.sqrt(count - 1)
    shift, lengths = -root[:always, always:] @ factor[pivots], np.linalg.norm(factor, axis=0)
    factor /= lengths

    # The ratio of the two full models' residual variances takes the new σ² to the rows' scale.
    noise_scale = jackknife.residual_variance * (count - 1 - jackknife.slopes) / (count - 1)
    of_always = jackknife.fixed_basis[:, first:]
    of_mean = np.zeros(len(of_always))
    if design.intercept:
        # Fixed effects can leave the jackknife of the mean at 0, so the usual variance is a floor.
        variance = max(jackknife.covariance[0, 0], noise_scale)
        of_mean = jackknife.fixed_basis[:, 0] * np.sqrt(variance)
    thresholds = real.thresholds
    if not real.large:
        thresholds = order_free_thresholds(factor[:-1, :-1], thresholds, count - 1 - always)
    regression = replace(
        real,
        n=count,
        k0=1 + always,
        lengths=lengths,
        factor=factor,
        thresholds=thresholds,
        effective_sizes=np.full(len(real.kept), float(count)),
        fixed_fit=real.fixed_fit + of_always @ shift,
        fixed_root=np.column_stack([of_mean, of_always @ root[:always, :always]]),
    )
    rows = attributes_of(real, _OF_ROWS)
    likelihood = JackknifeLikelihood(rows, shift, count, vcov, len(design.y), noise_scale)
    notes = _notes(design, count, vcov)
    return WorkingProblem(reduced._replace(regression=regression), likelihood, notes, (vcov,))


def _upper_root(covariance: np.ndarray, vcov: str) -> np.ndarray:
    """The upper triangular S with SSᵀ = Σ: Cholesky's factor, with the order reversed."""
    try:
        root = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    except np.linalg.LinAlgError:
        root = np.zeros(covariance.shape)
    if not (root.diagonal() > _MIN_PIVOT * np.sqrt(np.abs(covariance.diagonal()))).all():
        raise InputError(
            f"--vcov {vcov} can't be used: some combination of the coefficients is the same "
            "whichever cluster is left out, or is lost without one. Use fewer terms, and give "
            "factors that are in every model to --absorb."
        )
    return root


def _notes(design: Design, count: int, vcov: str) -> tuple[str, ...]:
    notes = []
    if design.clusters is not None or design.levels:
        unit = "rows" if design.clusters is None else "clusters"
        notes.append(
            f"Under --vcov {vcov}, the evidence comes from a jackknife over the {count:,} {unit}, "
            f"so the priors take n = {count:,} instead."
        )
    if (share := _unnested_levels(design) / len(design.y)) > _MAX_UNNESTED_SHARE:
        notes.append(
            f"Fixed effects that are not nested in the clusters fit about {share:.0%} of the "
            "errors' variance, which the jackknife then misses. The evidence is overstated: "
            "cluster by the absorbed factor with the most levels."
        )
    return tuple(notes)


def _unnested_levels(design: Design) -> int:
    """The number of levels of fixed effects that have rows in several clusters."""
    clusters = np.arange(len(design.y)) if design.clusters is None else design.clusters
    total = 0
    for codes in design.levels:
        one = np.empty(codes.max() + 1, clusters.dtype)
        one[codes] = clusters
        total += int(np.count_nonzero(np.bincount(codes, one[codes] != clusters)))
    return total
