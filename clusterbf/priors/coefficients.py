"""Mixtures of g-priors on the coefficients of a normal linear model.

Let V be a model's candidate columns with the k0 fixed ones projected out, and k its rank. The fixed
columns' coefficients and log σ have flat priors, and

    β | g, σ ~ N(0, g σ² (VᵀV)⁻¹),    g ~ h(g)

The hyperprior h may depend on k. With n rows and Q = SSE/SSE0, the Bayes factor against the null
model is

    B = ∫ (1 + g)^((n − k0 − k)/2) (1 + gQ)^(−(n − k0)/2) h(g) dg

and the posterior mean of β is (1 − E[u])·β̂, where u = 1/(1 + g) is the shrinkage factor.

Under the TESS priors, h also depends on the model's effective sample size nT, but only through a
scale r: (1 + g)/r has a distribution free of nT. So one hyperprior, that of r = 1, serves a rank.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clusterbf.priors import hyperpriors

_MODELS_PER_BATCH = 256
"""Their integrals share one quadrature rule."""


class _Batch(NamedTuple):
    """The `rows` of some models of one rank, with x = (1/Q − 1)/r and the TESS scale r of each."""

    hyperprior: hyperpriors.Hyperprior
    rows: np.ndarray
    x: np.ndarray
    r: np.ndarray


@dataclass(frozen=True)
class Prior:
    """A prior for n rows and k0 fixed columns. `name` is a label: the other fields define it.

    form           numbers
    robust         a, b, and r0, r1, d0, d1 for r = (r0 + r1 k)/max(d0 + d1 k, 1)
    tess           those, and s0, s1: r is multiplied by max((nT + 1)/(s0 + s1 k), 1)
    zellner-siow   scale
    fixed          g
    intrinsic      none
    eb-local, bic  none
    flat           none: every B is 1, so that an enumeration sums the model prior

    The methods take a vector each of models' ranks k, ratios Q and effective sample sizes nT.
    """

    name: str
    form: str
    numbers: Mapping[str, float]
    n: int
    k0: int

    @property
    def uses_effective_size(self) -> bool:
        """Whether B depends on nT as well as on k and Q."""
        return self.form == "tess"

    def slope(self, k: int) -> float:
        """Of the TESS scale r = max(slope·(nT + 1), 1) at rank k. It is 0 for the other priors."""
        return 1 / (self.numbers["s0"] + self.numbers["s1"] * k) if self.form == "tess" else 0.0

    def hyperprior(self, k: int) -> hyperpriors.Hyperprior:
        """The hyperprior on g at rank k. For TESS it is that of the scale r = 1."""
        residual_df, given = self.n - self.k0, self.numbers
        match self.form:
            case "robust" | "tess":
                r = (given["r0"] + given["r1"] * k) / max(given["d0"] + given["d1"] * k, 1)
                return hyperpriors.robust(k, residual_df, given["a"], given["b"], r)
            case "zellner-siow":
                return hyperpriors.zellner_siow(k, residual_df, given["scale"])
            case "fixed":
                return hyperpriors.FixedG(k, residual_df, given["g"])
            case "intrinsic":
                return hyperpriors.intrinsic(k, residual_df, self.n)
            case "eb-local":
                return hyperpriors.LocalEmpiricalBayes(k, residual_df)
            case "flat":
                return hyperpriors.FixedG(0, residual_df, 0.0)
            case "bic":
                return hyperpriors.Bic(k, residual_df, self.n)
        raise ValueError(f"no prior has the form {self.form!r}")

    def log_bayes_factor(self, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
        """Each model's log B, which is 0 for the null model and for saturated ones."""
        result = np.zeros(len(q))
        for hyperprior, rows, x, r in self._batches(k, q, effective):
            if not hyperprior.trivial:
                m = hyperprior.residual_df / 2
                leading = -m * np.log(q[rows]) - hyperprior.k / 2 * np.log(r)
                result[rows] = leading + hyperprior.integrals(x).remainder
        return result

    def shrinkage(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of u = 1/(1 + g) in each model."""
        mean, variance = np.zeros((2, len(q)))
        for hyperprior, rows, x, r in self._batches(k, q, effective):
            integrals = hyperprior.integrals(x)
            mean[rows], variance[rows] = integrals.mean / r, integrals.variance / r**2
        return mean, variance

    def draw_shrinkage(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """One posterior draw of u = 1/(1 + g) in each model."""
        u = rng.random(len(q))
        for hyperprior, rows, x, r in self._batches(k, q, effective):
            u[rows] = hyperprior.draw(x, u[rows]) / r
        return u

    def _batches(self, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> list[_Batch]:
        batches = []
        for rank in np.unique(k).tolist():
            hyperprior, of_rank = self.hyperprior(rank), np.flatnonzero(k == rank)
            for start in range(0, len(of_rank), _MODELS_PER_BATCH):
                rows = of_rank[start : start + _MODELS_PER_BATCH]
                r = np.maximum(self.slope(rank) * (effective[rows] + 1), 1)
                x = 0 * r if hyperprior.trivial else np.maximum(1 - q[rows], 0) / q[rows] / r
                batches.append(_Batch(hyperprior, rows, x, r))
        return batches
