"""A test of the default assumption, that the errors are independent and homoskedastic.

The statistic is the largest ratio, over the slopes, of the jackknife variance to the usual one. The
clusters are the levels of the first absorbed factor, or else the rows. A finding needs a ratio of
2, and p < 0.001 under independent normal errors on the same design.

A slope aᵀθ̂ has the jackknife variance (G − 1)/G · Σ_g (aᵀK_gᵀe_g)², so its ratio is one of
quadratic forms in normal variables. Its tail comes from the saddlepoint approximation of Lugannani
and Rice (1980), and p is Bonferroni's sum of those tails at the largest ratio. Nothing is drawn.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from clusterbf.families.gaussian.vcov.identification import refusal, size_refusal
from clusterbf.families.gaussian.vcov.jackknife import Batch, Jackknife
from clusterbf.problem.notes import column_labels

MIN_RATIO, MAX_P_VALUE = 2.0, 1e-3
_EXACT_CLUSTERS = 100
"""So many enter the quadratic form exactly. The rest are one scaled χ², after Satterthwaite."""
_BISECTIONS = 50


class Finding(NamedTuple):
    """The column whose variance the jackknife raises most, and by what factor."""

    column: str
    ratio: float


def finding(jackknife: Jackknife) -> Finding | None:
    """None if the errors pass, or if the jackknife could not be used on these data."""
    if size_refusal(jackknife):
        return None
    ratios = variance_ratios(jackknife)
    largest = float(ratios.max(initial=0))
    if not largest >= MIN_RATIO or refusal(jackknife):
        return None
    if not p_value(jackknife, largest) < MAX_P_VALUE:
        return None
    column = jackknife.coefficients[0][ratios.argmax()]
    return Finding(column_labels(jackknife.design)[column], largest)


def variance_ratios(jackknife: Jackknife) -> np.ndarray:
    """For each of `Jackknife.coefficients`, its jackknife variance over its usual one."""
    along = jackknife.coefficients[1]
    with np.errstate(invalid="ignore", over="ignore"):
        variances = ((along @ jackknife.covariance) * along).sum(axis=1)
    return np.asarray(variances / jackknife.residual_variance)


def p_value(jackknife: Jackknife, ratio: float) -> float:
    """Bonferroni's bound on the chance that some slope's ratio is this large."""
    eigenvalues, counts = _spectra(jackknife)
    df, count = jackknife.residual_df, jackknife.count
    # The ratio is exceeded if Σ λ χ² − level · SSE/σ² > 0, and SSE/σ² is the sum of all the χ².
    level = ratio * count / ((count - 1) * df)
    weights = np.column_stack([eigenvalues / level - 1, np.full(len(counts), -1.0)])
    counts = np.column_stack([counts, df - counts.sum(axis=1)])
    return min(float(_chance_positive(weights, counts).sum()), 1.0)


def _spectra(jackknife: Jackknife) -> tuple[np.ndarray, np.ndarray]:
    """By slope, the eigenvalues of the covariance of the aᵀK_gᵀe_g/σ, and their multiplicities.

    With w_g = K_g a, the variances are w_gᵀU_g a, and the covariances −(U_gᵀw_g)ᵀ(U_hᵀw_h).
    Absorbed effects take their part of both. Where that is left in, p errs on the high side.
    """
    along = jackknife.coefficients[1].T
    variances = np.empty((jackknife.count, along.shape[1]))
    for batch in jackknife.batches():
        products = (batch.influence() @ along) * (batch.basis @ along)
        variances[batch.clusters] = products.sum(axis=1)
    heaviest = np.argsort(-variances.max(axis=1), kind="stable")[:_EXACT_CLUSTERS]
    batches = list(jackknife.batches(heaviest))
    exact = np.concatenate([batch.clusters for batch in batches])
    shared = np.concatenate([b.basis.swapaxes(1, 2) @ (b.influence() @ along) for b in batches]).T
    covariance, diagonal = -shared.swapaxes(1, 2) @ shared, np.arange(len(exact))
    covariance[:, diagonal, diagonal] = variances[exact].T
    _remove_effects(covariance, jackknife, batches)
    variances[exact] = 0
    total, squares = variances.sum(axis=0), np.einsum("gj,gj->j", variances, variances)
    scale = np.divide(squares, total, out=np.zeros(len(total)), where=total > 0)
    df = np.divide(total, scale, out=np.zeros(len(total)), where=scale > 0)
    eigenvalues = np.column_stack([np.linalg.eigvalsh(covariance), scale])
    return eigenvalues, np.column_stack([np.ones((len(df), len(exact))), df])


def _remove_effects(covariance: np.ndarray, jackknife: Jackknife, batches: list[Batch]) -> None:
    """Subtracts from each slope's matrix the cross-products of the w_g's fits on the effects."""
    design, along = jackknife.design, jackknife.coefficients[1].T
    if design.coding.absorbed is None or len(design.levels) < 2:
        return
    rows = np.concatenate([batch.rows for batch in batches])
    sizes = np.concatenate([[batch.basis.shape[1]] * len(batch.clusters) for batch in batches])
    w = np.vstack([(batch.influence() @ along).reshape(-1, along.shape[1]) for batch in batches])
    if design.weights is not None:
        w *= np.sqrt(design.weights[rows, None])
    indicators = design.coding.absorbed.indicators([codes[rows] for codes in design.levels])
    for matrix, values in zip(covariance, w.T, strict=True):
        by_cluster = csr_array((values, np.arange(len(rows)), np.append(0, sizes.cumsum())))
        explained = design.coding.absorbed.explained_products(by_cluster @ indicators)
        matrix -= 0 if explained is None else explained


def _chance_positive(weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """By row, P(Σ weight · χ²(count) > 0) in the upper tail, and 1 elsewhere."""
    chance = np.where(weights.max(axis=1) > 0, 1.0, 0.0)
    tail = (chance > 0) & ((weights * counts).sum(axis=1) < -1e-3)
    weights, counts = weights[tail], counts[tail]
    # The saddlepoint is the root of K′, where K(s) = −½ Σ count · log(1 − 2s · weight).
    low, high = np.zeros(len(weights)), 0.5 / weights.max(axis=1)
    for _ in range(_BISECTIONS):
        point = (low + high) / 2
        tilted = weights / (1 - 2 * point[:, None] * weights)
        beyond = (counts * tilted).sum(axis=1) > 0
        low, high = np.where(beyond, low, point), np.where(beyond, point, high)
    w = np.sqrt(np.abs((counts * np.log1p(-2 * point[:, None] * weights)).sum(axis=1)))
    u = point * np.sqrt(2 * np.abs((counts * tilted**2).sum(axis=1)))
    density = np.exp(-(w**2) / 2) / np.sqrt(2 * np.pi)
    chance[tail] = np.clip(ndtr(-w) + density * (1 / u - 1 / w), 0, 1)
    return chance
