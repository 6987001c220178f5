"""The normalising constant Z = Σ B(γ) P(γ), by capture-recapture and bridge sampling.

The reference set was fixed before the round, and the total weight W of its models is exact. If a
share s of the scans end in it, then Z = W/s (George and McCulloch, 1997).

Where the posterior is so diffuse that s is next to 0, the chains also sample a ladder of umbrella
distributions, with the weights B·P·exp(−λd) and the constants Z(λ). Here d is the Hamming distance
from the best model, the *centre*, and λ is the *stiffness*. At the top of the ladder the reference
set is visited often, which gives Z(λ) as above. The geometric bridge links neighbouring rungs a <
b:

    Z(a)/Z(b) = E_b[exp(hd)]/E_a[exp(−hd)],    h = (b − a)/2.

So log Z = log Z(0) is a signed sum of logs of means, and the delta method gives its standard error.
"""

import math

import numpy as np

from clusterbf.models import Models
from clusterbf.posterior.records import Ranking

LEAST_REFERENCE_SHARE = 0.01
"""If the reference set holds less of the posterior than this, the chains use a ladder."""


def choose_ladder(reference_share: float, distances: np.ndarray) -> np.ndarray:
    """The stiffnesses above 0, from the draws' distances. There are none if the share is enough.

    Each rung shifts the mean distance by about one standard deviation, so that neighbours overlap.
    """
    rungs = [0.0]
    if reference_share < LEAST_REFERENCE_SHARE:
        mean = max(float(distances.mean()), 1)
        sd = math.sqrt(max(float(distances.var()), mean))
        while rungs[-1] < math.log(mean) + 2:
            rungs.append(rungs[-1] + min(0.7, math.exp(rungs[-1] / 2) / sd))
    return np.array(rungs[1:])


def hamming_distances(models: Models, centre: np.ndarray) -> np.ndarray:
    """The number of terms in which each model differs from the centre."""
    shared = np.isin(models.positions, centre).sum(axis=1)
    return np.asarray(models.sizes + len(centre) - 2 * shared)


def umbrella_scores(ranking: Ranking, centre: np.ndarray, stiffness: float) -> np.ndarray:
    """log B + log P − λd of each model."""
    return np.asarray(ranking.score - stiffness * hamming_distances(ranking.models, centre))


def bridge_means(
    ladder: np.ndarray, histograms: np.ndarray, in_reference: np.ndarray, log_weight: float
) -> np.ndarray:
    """(chains, 2 × rungs + 1) the logs of s/W, of each E_a[exp(−hd)], and of each E_b[exp(hd)].

    `histograms` (chains, rungs + 1, any) count the distances at λ = 0 and at each rung. The scans
    `in_reference`, and that set's log weight, are those at the top rung, or else in the posterior.
    """
    seen, scans = np.flatnonzero(histograms.any(axis=(0, 1))), histograms.sum(axis=2, keepdims=True)
    slopes = np.outer(np.diff(ladder, prepend=0) / 2, seen)
    with np.errstate(divide="ignore"):
        logs, top = np.log(histograms[..., seen] / scans), np.log(in_reference / scans[:, -1, 0])
    below, above = logs[:, :-1] - slopes, logs[:, 1:] + slopes
    return np.column_stack([top - log_weight, np.logaddexp.reduce(np.hstack([below, above]), 2)])


def is_estimable(bridges: np.ndarray) -> bool:
    """Whether any scan of any chain has ended in the reference set, so that s > 0."""
    return bool(np.isfinite(bridges[:, 0]).any())


def estimate(bridges: np.ndarray) -> tuple[float, float]:
    """log Z and its standard error, from a row of `bridge_means` for each chain."""
    chains, count = bridges.shape
    means = np.logaddexp.reduce(bridges, axis=0) - math.log(chains)
    signs = np.where(np.arange(count) <= count // 2, -1, 1)
    return float(signs @ means), float((np.exp(bridges - means) @ signs).std(ddof=1) / chains**0.5)
