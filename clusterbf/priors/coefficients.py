"""A prior on coefficients, and what it makes of given models."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clusterbf.priors import hyperpriors

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Prior:
    """A prior for n rows and k0 fixed columns. `name` is a label: the rest defines it.

    form          numbers
    robust        a, b, and r0, r1, d0, d1 for r = (r0 + r1 k)/max(d0 + d1 k, 1)
    tess          those, and s0, s1: r is multiplied by max((nT + 1)/(s0 + s1 k), 1)
    zellner-siow  scale
    fixed         g
    intrinsic, eb-local, bic    none
    flat          none: every B is 1, so that a walk sums the model prior
    """

    name: str
    form: str
    numbers: Mapping[str, float]
    n: int
    k0: int

    @property
    def uses_effective_size(self) -> bool:
        return self.form == "tess"

    def slope(self, k: int) -> float:
        """TESS has r = max(slope · (nT + 1), 1). The slope is 0 for the other priors."""
        return 1 / (self.numbers["s0"] + self.numbers["s1"] * k) if self.form == "tess" else 0.0

    def law(self, k: int) -> hyperpriors.Law:
        """The law of g at rank k. For TESS it is that of r = 1, which `_dilation` stretches."""
        residual_df, given = self.n - self.k0, self.numbers
        match self.form:
            case "robust" | "tess":
                r = (given["r0"] + given["r1"] * k) / max(given["d0"] + given["d1"] * k, 1)
                return hyperpriors.robust(k, residual_df, given["a"], given["b"], r)
            case "zellner-siow":
                return hyperpriors.zellner_siow(k, residual_df, given["scale"])
            case "fixed":
                return hyperpriors.Fixed(k, residual_df, given["g"])
            case "intrinsic":
                return hyperpriors.intrinsic(k, residual_df, self.n)
            case "eb-local":
                return hyperpriors.LocalEmpirical(k, residual_df)
            case "flat":
                return hyperpriors.Fixed(0, residual_df, 0.0)
            case "bic":
                return hyperpriors.Schwarz(k, residual_df, self.n)
        raise ValueError(f"no prior has the form {self.form!r}")

    def log_bayes_factor(self, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
        """log B of models with ranks k, ratios Q and effective sample sizes nT."""
        result = np.zeros(len(q))
        for law, rows, x, r in self._by_rank(k, q, effective):
            if not law.trivial:
                plain = -law.residual_df / 2 * np.log(q[rows]) - law.k / 2 * np.log(r)
                result[rows] = plain + law.integrals(x).remainder
        return result

    def shrinkage(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of u = 1/(1 + g) in each model."""
        mean, variance = np.zeros((2, len(q)))
        for law, rows, x, r in self._by_rank(k, q, effective):
            integrals = law.integrals(x)
            mean[rows], variance[rows] = integrals.mean / r, integrals.variance / r**2
        return mean, variance

    def draw_shrinkage(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """One posterior draw of u = 1/(1 + g) in each model."""
        u = rng.random(len(q))
        for law, rows, x, r in self._by_rank(k, q, effective):
            u[rows] = law.draw(x, u[rows]) / r
        return u

    def _by_rank(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray
    ) -> list[tuple[hyperpriors.Law, np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of models with one law: their rows, x = (1/Q − 1)/r, and the dilation r."""
        batches = []
        for rank in np.unique(k).tolist():
            law = self.law(rank)
            alike = np.flatnonzero(k == rank)
            for rows in np.split(alike, range(_ROWS_AT_ONCE, len(alike), _ROWS_AT_ONCE)):
                r = self._dilation(rank, effective[rows])
                x = 0 * r if law.trivial else np.maximum(1 - q[rows], 0) / q[rows] / r
                batches.append((law, rows, x, r))
        return batches

    def _dilation(self, k: int, effective: np.ndarray) -> np.ndarray:
        return np.maximum(self.slope(k) * (effective + 1), 1)
