"""A naive oracle for the Gaussian linear model: one fit and one integral for every model.

Nothing here comes from clusterbf.

    oracle = Oracle(X0, blocks, y)                  # or Oracle.plain(X, y): intercept, columns
    posterior = oracle.posterior("robust", "scott-berger")
    posterior.log_normalizer, posterior.inclusion, posterior.dimension, posterior.joint
    posterior.ranked[0].terms, .index, .probability, .log_bayes_factor
    average = posterior.average()                   # or .average(model=(0, 2))
    average.mean, average.covariance, average.sd    # the columns of X0, then the candidates'
    average.predict(new_X0, new_X)                  # mean, sd

Model γ is y = X0 α + X β + ε, with ε ~ N(0, σ² I) once each row is scaled by the root of its
weight. The k0 columns of X0 are in every model. V is X with X0 projected out, and has rank k. The
priors are p(α, σ) ∝ 1/σ, Zellner's β | σ, g ~ N(0, g σ² (VᵀV)⁻¹), and a hyperprior h(g). With
Q = SSE(γ)/SSE(null model), the Bayes factor against the null model is

    B(γ) = ∫ (1 + g)^((n − k0 − k)/2) (1 + g Q)^(−(n − k0)/2) h(g) dg,

and P(γ | y) ∝ P(γ) B(γ). This module does the least squares and the sums over models;
`tests.oracle_priors` has h, the integral and P(γ).

Least squares is by reorthogonalised Gram-Schmidt on all n rows, in long double, or in mpmath with
`digits=50` for ill-conditioned designs and close fits. Given Q, the integrals are well conditioned
in float64.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import mpmath
import numpy as np

from tests.oracle_priors import PRIORS, evidence, model_probabilities

__all__ = ["PRIORS", "Oracle"]

# A column is linearly dependent on others if they leave no more than this share of its norm.
RANK_TOLERANCE = 1e-10


# Linear algebra in any precision: LAPACK has neither long double nor mpmath's numbers


def norm(vector):
    return (vector @ vector) ** 0.5


def residual(basis, values):
    """(I − U Uᵀ) values, for the orthonormal columns U of `basis`. Twice, against cancellation."""
    for _ in range(2 if basis.shape[1] else 0):
        values = values - basis @ (basis.T @ values)
    return values


def extended(basis, column, tolerance):
    """One step of Gram-Schmidt. A column whose residual's norm is within `tolerance` is dropped."""
    rest = residual(basis, column)
    size = norm(rest)
    return np.column_stack([basis, rest / size]) if size > tolerance else basis


def orthonormal(columns, tolerances):
    """An orthonormal basis of the columns' span, by Gram-Schmidt from left to right."""
    basis = columns[:, :0]
    for column, tolerance in zip(columns.T, tolerances, strict=True):
        basis = extended(basis, column, tolerance)
    return basis


def pseudo_inverse(matrix):
    """The Moore-Penrose inverse U R⁻ᵀ of a matrix of full row rank whose transpose is U R."""
    basis = orthonormal(matrix.T, [0] * len(matrix))
    triangle = basis.T @ matrix.T
    inverse = basis.copy()
    for i in reversed(range(len(matrix))):  # back substitution
        later = (inverse[:, i + 1 :] * triangle[i, i + 1 :]).sum(axis=1)
        inverse[:, i] = (basis[:, i] - later) / triangle[i, i]
    return inverse


# The model space


def is_allowed(model, heredity, parents, anchored):
    """Whether each term has all of its main effects (strong heredity) or one of them (weak).

    `parents` maps a term to its main effects among the candidates; `anchored` lists the terms that
    also have one among the `always` terms.
    """
    for term in model:
        present = [parent in model for parent in parents.get(term, ())]
        if heredity == "strong" and not all(present):
            return False
        if heredity == "weak" and present and not any(present) and term not in anchored:
            return False
    return True


def column_limit(columns, n, k0, max_size):
    """The most columns in a model: n − k0 − 3 where the candidates have n − k0 or more.

    A `max_size` above that number lifts the limit.
    """
    lifted = max_size is not None and max_size > n - k0 - 3
    return columns if columns < n - k0 or lifted else n - k0 - 3


class Fit(NamedTuple):
    """Least squares for one model."""

    columns: np.ndarray  # positions among the candidates' columns
    rank: int  # k
    q: float  # Q
    effective_n: float  # for the TESS priors: the mean over V's columns v of ‖v‖²/max(v²)
    coordinates: np.ndarray  # Uᵀ[V, y], (k, columns + 1), for an orthonormal basis U of V


class Model(NamedTuple):
    terms: tuple[int, ...]
    index: int  # bit j is term j
    probability: float
    log_bayes_factor: float


class Oracle:
    """Every allowed model, fitted by least squares.

    `fixed` is X0, (n, k0). Each of the p `blocks` is a term's columns, (n,) or (n, columns). Rows
    of zero weight are dropped. A model has at most one term of each group in `exclusive`, and its
    prior probability is multiplied by `determinant(model) ** dilution`.

    `models` lists the allowed models as tuples of terms, by size; `holds` (models, p) says which
    terms each has, and `fits` has their fits. `owner` gives each candidate column's term.
    """

    def __init__(
        self, fixed, blocks, y, weights=None, *,
        heredity=None, parents=None, anchored=(), max_size=None, digits=None,
        exclusive=(), dilution=0,
    ):  # fmt: skip
        self.digits = digits
        blocks = [np.asarray(block, float).reshape(len(y), -1) for block in blocks]
        self.p, self.k0 = len(blocks), np.shape(fixed)[1]
        self.owner = np.repeat(np.arange(self.p), [block.shape[1] for block in blocks])
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        table = np.column_stack([fixed, *blocks, y])[weights > 0]
        self.n = len(table)
        self._project(self.precise(table) * self.precise(weights[weights > 0, None]) ** 0.5)

        own = [self._columns_of(term) for term in range(self.p)]
        limit = column_limit(sum(map(len, own)), self.n, self.k0, max_size)
        self.models = [
            model
            for size in range(self.p + 1 if max_size is None else max_size + 1)
            for model in combinations(range(self.p), size)
            if is_allowed(model, heredity, parents or {}, anchored)
            and sum(len(own[term]) for term in model) <= limit
            and all(len(set(model) & set(group)) < 2 for group in exclusive)
        ]
        self.holds = np.array([[j in model for j in range(self.p)] for model in self.models])

        # In lexicographic order, a model's first columns are those of one fitted just before,
        # so Gram-Schmidt is memoised while the models are fitted.
        self._basis = lru_cache(2 * len(self.owner))(self._basis)
        fits = {m: self._fit(sum((own[term] for term in m), ())) for m in sorted(self.models)}
        del self._basis
        self.fits = [fits[model] for model in self.models]
        self.dilution_factors = [
            self.determinant(model) ** dilution if dilution else 1 for model in self.models
        ]
        self._evidence, self._estimates = {}, {}

    @classmethod
    def plain(cls, X, y, **options):
        """An intercept, and one term for each column of X."""
        return cls(np.ones((len(y), 1)), list(np.asarray(X).T), y, **options)

    def precise(self, values):
        """The values in the working precision: long double, or mpmath's with `digits` digits."""
        if self.digits is None:
            return np.asarray(values, np.longdouble)
        return np.frompyfunc(self._mpmath.mpf, 1, 1)(np.asarray(values, float))

    @cached_property
    def _mpmath(self):
        context = mpmath.mp.clone()
        context.dps = self.digits
        return context

    def _project(self, table):
        """Project X0 out of the candidates and y (Frisch-Waugh-Lovell), and scale V to unit norms.

        `table` is [X0, X, y]. A column in the span of X0 is `explained`, and is in no fit.
        """
        fixed, rest = table[:, : self.k0], table[:, self.k0 :]
        basis = orthonormal(fixed, [0] * self.k0)
        projected = residual(basis, rest)
        before = np.array([norm(column) for column in rest.T])
        after = np.array([norm(column) for column in projected.T])
        self.explained = (after <= RANK_TOLERANCE * before)[:-1].astype(bool)
        self.scale = np.where(self.explained, 1, after[:-1])
        self.unit, self.y = projected[:, :-1] / self.scale, projected[:, -1]
        self.tolerances = RANK_TOLERANCE * before[:-1] / self.scale
        self.largest_entries = abs(self.unit).max(axis=0).astype(float)
        self.null_sse = self.y @ self.y
        inverse = pseudo_inverse(basis.T @ fixed)
        self.fixed_inverse = inverse @ inverse.T  # (X0ᵀX0)⁻¹
        self.on_fixed = inverse @ (basis.T @ rest)  # (X0ᵀX0)⁻¹ X0ᵀ [X, y]

    def _columns_of(self, term):
        return tuple(np.flatnonzero((self.owner == term) & ~self.explained).tolist())

    def _basis(self, columns):
        """`orthonormal` of a tuple of V's columns, as a recursion whose steps can be cached."""
        if not columns:
            return self.unit[:, :0]
        last = columns[-1]
        return extended(self._basis(columns[:-1]), self.unit[:, last], self.tolerances[last])

    def _fit(self, columns):
        """k and Q = ‖(I − U Uᵀ) y‖²/‖y‖², where U is an orthonormal basis of V's `columns`."""
        basis = self._basis(columns)
        rank = basis.shape[1]
        rest = residual(basis, self.y)
        q = 0.0 if rank + self.k0 == self.n else float(rest @ rest / self.null_sse)
        columns = np.array(columns, int)
        effective_n = np.mean(1 / self.largest_entries[columns] ** 2) if len(columns) else 1.0
        coordinates = basis.T @ np.column_stack([self.unit[:, columns], self.y])
        return Fit(columns, rank, q, effective_n, coordinates)

    def determinant(self, model):
        """det R, where R is V's correlation matrix once each term's own columns are orthonormal."""
        bases = [self._basis_of_term[term] for term in model]
        columns = np.column_stack([self.unit[:, :0], *bases])
        basis = orthonormal(columns, [RANK_TOLERANCE] * columns.shape[1])
        if basis.shape[1] < columns.shape[1]:
            return 0.0
        return float(np.prod((basis * columns).sum(axis=0) ** 2))

    @cached_property
    def _basis_of_term(self):
        return [self._basis(self._columns_of(term)) for term in range(self.p)]

    def estimate(self, position):
        """β̂ = V⁺y and (VᵀV)⁺ of `models[position]`, with zeros for the columns that it lacks.

        V⁺ is the Moore-Penrose inverse on columns of unit norm, so among dependent columns β̂ is
        the minimum-norm solution on that scale.
        """
        if position not in self._estimates:
            fit = self.fits[position]
            inverse = self.precise(np.zeros((len(self.owner), fit.rank)))
            inverse[fit.columns] = pseudo_inverse(fit.coordinates[:, :-1])
            inverse = inverse / self.scale[:, None]
            self._estimates[position] = inverse @ fit.coordinates[:, -1], inverse @ inverse.T
        return self._estimates[position]

    def evidence(self, prior):
        """For each model, log B and the posterior moments of the shrinkage 1/(1 + g)."""
        if prior not in self._evidence:
            self._evidence[prior] = [
                evidence(prior, self.n, fit.rank, self.k0, fit.q, fit.effective_n, len(self.owner))
                for fit in self.fits
            ]
        return self._evidence[prior]

    def posterior(self, prior="robust", model_prior="scott-berger"):
        """The posterior over models under a prior on g and a prior on models."""
        weight = model_probabilities(model_prior, self.holds) * self.dilution_factors
        return Posterior(self, self.evidence(prior), weight / weight.sum())


class Posterior:
    """P(γ | y) = P(γ) B(γ)/Z with Z = Σ P(γ) B(γ), and its marginals.

    `prior`, `log_bayes_factors` and `probabilities` follow `oracle.models`. `log_normalizer` is
    log Z. `inclusion` (p,) is P(j ∈ γ | y), `joint` (p, p) is P(i, j ∈ γ | y), `dimension` (p + 1,)
    is the distribution of the number of terms, and `saturated` is P(k + k0 = n | y).
    """

    def __init__(self, oracle, evidence, prior):
        self.oracle, self.evidence = oracle, evidence
        self.log_bayes_factors = np.array([each.log_bayes_factor for each in evidence])
        peak = self.log_bayes_factors[prior > 0].max()
        weight = np.exp(np.minimum(self.log_bayes_factors - peak, 0)) * prior
        self.log_normalizer = peak + np.log(weight.sum())
        self.probabilities = weight / weight.sum()
        holds = oracle.holds
        self.prior, self.prior_inclusion = prior, prior @ holds
        self.prior_dimension = np.bincount(holds.sum(axis=1), prior, oracle.p + 1)
        self.inclusion = self.probabilities @ holds
        self.joint = holds.T @ (self.probabilities[:, None] * holds)
        self.dimension = np.bincount(holds.sum(axis=1), self.probabilities, oracle.p + 1)
        self.median_model = tuple(np.flatnonzero(self.inclusion > 0.5))
        self.saturated = self.probabilities @ [f.rank + oracle.k0 == oracle.n for f in oracle.fits]

    @cached_property
    def ranked(self):
        """The models of positive prior probability, most probable first; ties go by index."""
        models = self.oracle.models
        with np.errstate(divide="ignore"):
            score = self.log_bayes_factors + np.log(self.prior)
        indices = [sum(1 << term for term in model) for model in models]
        return [
            Model(models[i], indices[i], self.probabilities[i], self.log_bayes_factors[i])
            for i in np.lexsort((indices, -score))
            if self.prior[i] > 0
        ]

    def average(self, model=None):
        """Posterior moments of (α, β): model-averaged, or given one `model`, a tuple of terms."""
        oracle = self.oracle
        weight = self.probabilities
        if model is not None:
            weight = np.eye(1, len(weight), oracle.models.index(tuple(model)))[0]
        used = np.flatnonzero(weight)
        means, covariances, noise_variances = self._moments(used)
        weight = oracle.precise(weight[used])
        mean, covariance = mixture(weight, means, covariances)

        included = np.c_[np.ones((len(used), oracle.k0), bool), oracle.holds[used][:, oracle.owner]]
        given_inclusion = np.full((2, len(mean)), np.nan)
        for column, rows in enumerate(included.T):
            if rows.any():
                one = slice(column, column + 1)
                centre, variance = mixture(
                    weight[rows], means[rows, one], covariances[rows, one, one]
                )
                given_inclusion[:, column] = float(centre[0]), float(variance[0, 0]) ** 0.5
        return Average(mean, covariance, weight @ noise_variances / weight.sum(), *given_inclusion)

    def _moments(self, positions):
        """Given each of m models: the mean (m, d) and covariance (m, d, d) of (α, β), and E[σ²].

        With u = 1/(1 + g), t = 1 − u, s² = SSE(null model)/(n − k0 − 2) and A = (X0ᵀX0)⁻¹ X0ᵀ X,

            E[σ²] = s² E[u + tQ]
            E[β] = (1 − E[u]) β̂        Cov[β] = Var[u] β̂ β̂ᵀ + s² E[t (u + tQ)] (VᵀV)⁺
            α | β, σ ~ N((X0ᵀX0)⁻¹ X0ᵀ y − A β, σ² (X0ᵀX0)⁻¹).
        """
        oracle = self.oracle
        _, mean_u, variance_u, noise, spread = np.array([self.evidence[i] for i in positions]).T
        estimates, inverses = map(np.array, zip(*map(oracle.estimate, positions), strict=True))
        degrees_of_freedom = oracle.n - oracle.k0 - 2
        s2 = oracle.null_sse / degrees_of_freedom if degrees_of_freedom > 0 else np.nan

        def times(numbers, matrices):
            return matrices * numbers[:, None, None]

        noise_variances = noise * s2
        beta = estimates - estimates * mean_u[:, None]
        outer = estimates[:, :, None] * estimates[:, None, :]
        beta_beta = times(variance_u, outer) + times(spread * s2, inverses)
        slopes = oracle.on_fixed[:, :-1]
        alpha = oracle.on_fixed[:, -1] - beta @ slopes.T
        alpha_beta = -slopes @ beta_beta
        alpha_alpha = times(noise_variances, oracle.fixed_inverse) - alpha_beta @ slopes.T
        covariances = np.block([[alpha_alpha, alpha_beta], [alpha_beta.swapaxes(1, 2), beta_beta]])
        return np.hstack([alpha, beta]), covariances, noise_variances


def mixture(weights, means, covariances):
    """A mixture's mean μ = Σ wᵢ μᵢ and covariance Σ wᵢ (Cᵢ + (μᵢ − μ)(μᵢ − μ)ᵀ), with Σ wᵢ = 1."""
    weights = weights / weights.sum()
    mean = weights @ means
    offsets = means - mean
    within = (weights[:, None, None] * covariances).sum(axis=0)
    return mean, within + offsets.T @ (weights[:, None] * offsets)


@dataclass
class Average:
    """Posterior moments of θ = (α, β): the columns of X0, then the candidates' columns."""

    precise_mean: np.ndarray
    precise_covariance: np.ndarray
    noise_variance: float  # E[σ²]
    mean_given_inclusion: np.ndarray
    sd_given_inclusion: np.ndarray

    def __post_init__(self):
        self.mean = self.precise_mean.astype(float)
        self.covariance = self.precise_covariance.astype(float)
        self.sd = np.sqrt(np.diag(self.covariance))
        self.noise_variance = float(self.noise_variance)

    def predict(self, fixed, candidates, weights=1.0):
        """At new rows x of weight w, y's mean xᵀE[θ] and its sd √(xᵀ Cov[θ] x + E[σ²]/w)."""
        rows = np.column_stack([fixed, candidates])
        variance = ((rows @ self.precise_covariance) * rows).sum(axis=1).astype(float)
        mean = (rows @ self.precise_mean).astype(float)
        return mean, np.sqrt(variance + self.noise_variance / weights)
