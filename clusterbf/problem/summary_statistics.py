"""A linear regression from each variant's marginal z score, an LD matrix R and the sample size n.

With r = z/√(z² + n − 2), a model has Q(γ) = 1 − r_γᵀR_γ⁻¹r_γ, as from the rows. So these become the
cross-products of standardised columns. First they are checked, and `ld` corrects any mismatch.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import abridged, counted, listed
from clusterbf._util.warn import Caution
from clusterbf.errors import InputError
from clusterbf.problem import ld
from clusterbf.problem.cross_products import CrossProducts
from clusterbf.problem.ld import Mismatch, Spectrum
from clusterbf.problem.likelihood import Likelihood
from clusterbf.problem.regression import Regression

MAX_VARIANTS = 20_000
"""The eigendecomposition of R takes the cube of their number."""
_TOLERANCE = 2e-3
"""On R's diagonal, symmetry and bounds. It lets half precision pass."""
_MIN_SMALL_ENTRIES = 5


@dataclass(frozen=True, eq=False)
class SummaryLikelihood(Likelihood):
    """The normal linear model of n rows that were never seen."""

    family, vcov = "gaussian", "iid"
    least_squares, had_rows = True, False

    n: int
    mismatch: Mismatch
    base_pairs: np.ndarray
    response_inflation: float = 1.0
    warning: str = ""

    @property
    def positions(self) -> np.ndarray:
        return self.base_pairs

    @property
    def row_count(self) -> int:
        return self.n

    @property
    def ld_shrinkage(self) -> float:
        return self.mismatch.shrinkage

    @property
    def description(self) -> str:
        corrected = ", corrected for a mismatch with the LD" * self.mismatch.found
        return f"gaussian, from summary statistics{corrected}"

    def limiting_sample_size(self, regression: Regression) -> float:
        return self.n - regression.k0 + 1

    def details(self) -> dict[str, object]:
        return {"ld_mismatch": self.mismatch._asdict()}

    def pack(self) -> Nested:
        summary = {"n": self.n, "positions": self.positions, **self.mismatch._asdict()}
        summary["response_inflation"] = self.response_inflation
        return {"summary": summary, "warning": self.warning}

    @classmethod
    def unpack(cls, stored: Nested) -> "SummaryLikelihood":
        own = stored["summary"]
        mismatch = Mismatch(own["shrinkage"], own["inflation"])
        return cls(
            own["n"], mismatch, own["positions"], own["response_inflation"], stored["warning"]
        )


class Reconciled(NamedTuple):
    """Cross-products that some rows could have, and what was done to get them.

    The likelihood's positions are those of all the products' columns.
    """

    products: CrossProducts
    likelihood: SummaryLikelihood
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class SummaryStatistics:
    """z (p), the LD matrix (p, p) in the same order, and any `positions` (p).

    `always` names the variants that are in every model. `on_contradiction` is the option
    --mismatch, and `dropped` names the variants that it has left out.
    """

    z: np.ndarray
    correlations: np.ndarray
    n: int
    names: tuple[str, ...]
    positions: np.ndarray
    always: tuple[str, ...] = ()
    on_contradiction: str = "stop"
    notes: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

    def reconciled(self) -> Reconciled:
        """Raises an InputError for bad numbers, and by default for flips or a severe mismatch."""
        self._check_numbers()
        correlations = (self.correlations + self.correlations.T) / 2
        np.fill_diagonal(correlations, 1)
        scores, spectrum = ld.adjusted_scores(self.z, self.n), Spectrum.of(correlations)
        mismatch = ld.estimate_mismatch(scores, spectrum, self.n)
        self._check_not_squared(scores, mismatched=mismatch.found)
        warning = ""
        if flipped := ld.flipped_alleles(scores, spectrum, self.n):
            if self.on_contradiction == "drop":
                return self._without(flipped).reconciled()
            said = self._on_flipped(flipped)
            if self.on_contradiction == "stop":
                raise InputError(
                    f"{said} Check that z and the LD count the same allele of each. If they do, "
                    "correlated variants may have opposite effects, and --mismatch keep goes on "
                    "with them. --mismatch drop leaves them out."
                )
            warning = f"LIKELY ALLELE FLIPS. {said} They were kept, and can make false signals."
        elif mismatch.severe:
            if self.on_contradiction != "keep":
                raise InputError(f"{_SEVERE} --mismatch keep goes on regardless.")
            warning = f"SEVERE LD MISMATCH. {_SEVERE}"
        products = self._products(scores, correlations, spectrum, mismatch)
        variance = products.yy / (products.n - 1)
        likelihood = SummaryLikelihood(self.n, mismatch, self.positions, variance, warning)
        return Reconciled(products, likelihood, (*self.notes, _STANDARDISED, _note_on(mismatch)))

    def _products(
        self, scores: np.ndarray, correlations: np.ndarray, spectrum: Spectrum, mismatch: Mismatch
    ) -> CrossProducts:
        """Of standardised columns, such that β̂ = R⁻¹r and its variance is at most φR⁻¹/(n − 1).

        A shrunk R has full rank, which no n ≤ p rows can give. So the rows are counted as m ≥ n,
        and the response gets the variance φ(m − 1)/(n − 1), which leaves both as they were.
        """
        (shrinkage, inflation), rows = mismatch, self.n
        if mismatch.found:
            spectrum = spectrum.shrunk(shrinkage)
            correlations *= 1 - shrinkage
            np.fill_diagonal(correlations, 1)
            explained = ((scores @ spectrum.vectors) ** 2 / spectrum.values).sum() / inflation
            rows = max(rows, len(scores) + 2 + math.ceil(explained))
        else:
            scores = ld.without_rounding(scores, spectrum)
        return CrossProducts(
            xx=correlations * (rows - 1),
            xy=scores / math.sqrt(self.n - 1) * (rows - 1),
            yy=inflation * (rows - 1) / (self.n - 1) * (rows - 1),
            n=rows,
            names=self.names,
            always=self.always,
            spectrum=spectrum,
            left_out=self.dropped,
        )

    def _on_flipped(self, flipped: list[int]) -> str:
        more = " or more" * (len(flipped) == ld.MAX_FLIPS)
        return (
            f"The z of {counted(len(flipped), 'variant')}{more} has the opposite sign to what the "
            f"others and the LD predict, which is likely an allele flip: {self._named(flipped)}."
        )

    def _without(self, flipped: list[int]) -> "SummaryStatistics":
        if fixed := [j for j in flipped if self.names[j] in self.always]:
            raise InputError(f"{self._on_flipped(fixed)} A term of --always can't be dropped.")
        kept = np.delete(np.arange(len(self.z)), flipped)
        return replace(
            self,
            z=self.z[kept],
            correlations=self.correlations[np.ix_(kept, kept)],
            names=tuple(self.names[j] for j in kept),
            positions=self.positions[kept] if len(self.positions) else self.positions,
            notes=(*self.notes, Caution(f"{self._on_flipped(flipped)} Those were dropped.")),
            dropped=(*self.dropped, *(self.names[j] for j in flipped)),
        )

    def _named(self, variants: list[int] | np.ndarray) -> str:
        return abridged([self.names[j] for j in variants])

    def _check_numbers(self) -> None:
        p, matrix = len(self.z), self.correlations
        if matrix.shape != (p, p):
            raise InputError(
                f"There are {p:,} z scores, so the LD matrix must be {p} × {p}, but its shape is "
                f"{matrix.shape}. Give both for the same variants, in the same order."
            )
        if len(absent := np.flatnonzero(~np.isfinite(self.z))):
            raise InputError(
                f"z is missing (NaN) or infinite, or se is not above 0, for {self._named(absent)}. "
                "Leave those variants out of both z and the LD."
            )
        if (counts := (~np.isfinite(matrix)).sum(axis=1)).any():
            raise InputError(
                "The LD matrix has missing (NaN) or infinite values, most of them for "
                f"{self._named(np.flatnonzero(counts == counts.max()))}. PLINK writes nan for a "
                "variant that doesn't vary. Leave such variants out of both z and the LD."
            )
        for wrong, rule in (
            (np.abs(matrix - matrix.T), "is not symmetric, and must be whole, not a triangle"),
            (np.diag(np.abs(matrix.diagonal() - 1)), "of correlations must have 1 on its diagonal"),
            (np.abs(matrix) - 1, "must hold correlations, from -1 to 1"),
        ):
            if wrong.max() > _TOLERANCE:
                i, j = divmod(int(wrong.argmax()), p)
                raise InputError(
                    f"The LD matrix {rule}: it has {matrix[i, j]:.4g} for "
                    f"{listed([self.names[i], self.names[j]], between=' and ')}."
                )

    def _check_not_squared(self, scores: np.ndarray, mismatched: bool) -> None:
        """Refuses r² in place of r. A matrix with no negative entry need not be that.

        It is suspect if it doesn't fit z, or if some entries are within a standard error of 0, as
        half of such correlations are negative. Each variant's closest partner then decides, by the
        composite likelihood of its score under the correlation ρ, against that under ±√ρ.
        """
        if self.correlations.min() < 0:
            return
        entries = self.correlations - np.eye(len(scores))
        small = np.count_nonzero((entries > 0) & (entries < self.n**-0.5)) // 2
        if not (mismatched or small >= _MIN_SMALL_ENTRIES):
            return
        partner, entry = scores[entries.argmax(axis=1)], entries.max(axis=1)

        def log_density(correlation: np.ndarray) -> np.ndarray:
            variance = np.maximum(1 - correlation**2, 0.01)
            return np.asarray(
                -(np.log(variance) + (scores - correlation * partner) ** 2 / variance)
            )

        same, opposite = log_density(np.sqrt(entry)) / 2, log_density(-np.sqrt(entry)) / 2
        squared = max(same.sum(), (np.logaddexp(same, opposite) - math.log(2)).sum())
        if squared > log_density(entry).sum() / 2:
            raise InputError(
                "The LD matrix seems to hold r² (r2), and not r: it has no negative entry, and z "
                "fits its square root better. Give signed correlations, as from PLINK's --r square."
            )


_STANDARDISED = "From summary statistics, coefficients are for standardised variants and response."
_SEVERE = (
    "The LD says little about how these z scores vary together, as when many alleles are flipped. "
    "Check that both list the same variants in the same order, for the same alleles and population."
)


def _note_on(mismatch: Mismatch) -> str:
    if not mismatch.found:
        return (
            "No mismatch between the z scores and the LD was found, so the LD is taken as the "
            "sample's own. Among few variants, a reference panel's mismatch can go unnoticed."
        )
    return Caution(
        "There is a mismatch between the z scores and the LD, as with a reference panel. To "
        f"correct for it, the LD was shrunk to (1 - s)R + sI with s = {mismatch.shrinkage:.2g}, "
        f"and z's variance multiplied by {mismatch.inflation:.3g}. In-sample LD is more reliable."
    )
