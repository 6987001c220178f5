"""Whether the jackknife has enough clusters: twice the columns in all, and four for each column.

A column is identified by fewer than four clusters if it depends on the other columns and the fixed
effects once three are left out. The three that are tried are those with the greatest partial
leverage: the largest shares of the column's squared residual on all the others.
"""

import numpy as np

from clusterbf._util.messages import all_or_first, counted
from clusterbf.design.effects.absorbed import FixedEffects, interaction_codes
from clusterbf.design.effects.basis import basis
from clusterbf.families.gaussian.vcov.jackknife import Jackknife
from clusterbf.problem.notes import column_labels
from clusterbf.problem.regression import EXACT_FIT

MIN_CLUSTERS, CLUSTERS_PER_COLUMN = 4, 2
_HIGH_LEVERAGE = 0.4
"""Three clusters that alone identify a column hold most of its partial leverage."""
_SINGULAR = 1e-8
"""A share of a unit column's squared length that counts as none."""


def refusal(jackknife: Jackknife) -> str:
    """Why the jackknife can't be used, and what would help; or "" if it can."""
    return size_refusal(jackknife) or _column_refusal(jackknife)


def size_refusal(jackknife: Jackknife) -> str:
    """The reasons that show without a pass over the rows."""
    count, by_rows = jackknife.count, jackknife.clusters is None
    # Many columns would take long to factor, and are as good as independent.
    columns = len(jackknife.regression.kept)
    if not (jackknife.regression.large and columns > count):
        columns = jackknife.slopes
    if count < (needed := max(CLUSTERS_PER_COLUMN * columns, MIN_CLUSTERS + 1)):
        unit = "rows" if by_rows else "clusters"
        return (
            f"it needs at least {needed:,} {unit} for {counted(columns, 'column')} of candidates "
            f"and always terms, and the data have {count:,}. Use fewer terms, or more {unit}. A "
            "factor that is in every model takes no columns if you give it to --absorb."
        )
    if jackknife.residual_df < 1 or jackknife.triangle[-1, -1] ** 2 < EXACT_FIT:
        return (
            "the model with every term fits the response exactly, and leaves no residuals. Use "
            "fewer terms, and take out any copy of the response."
        )
    return ""


def _column_refusal(jackknife: Jackknife) -> str:
    columns, directions = jackknife.coefficients
    for clusters in _high_leverage_sets(jackknife):
        if (lost := _lost_without(jackknife, clusters)) is None:
            continue
        # The coefficients that the lost direction moves by the most standard errors.
        moves, labels = np.abs(directions @ lost), column_labels(jackknife.design)
        names = list(dict.fromkeys(labels[j] for j in columns[moves > moves.max() / 2]))
        name = "a combination of " * (len(names) > 1) + all_or_first(names)
        remedy = (
            "Leave such a term out, or merge its rare levels. If it is a factor in every model, "
            "give it to --absorb."
        )
        if jackknife.clusters is not None:
            return (
                f"fewer than four clusters identify {name}, as when few are treated, so its "
                f"variance can't be estimated. {remedy}"
            )
        leverage = (jackknife.rows(clusters)[:, :-1] ** 2).sum(axis=1).max()
        alone = ", and one of them has leverage 1" * bool(leverage > 1 - _SINGULAR)
        return f"fewer than four rows identify {name}{alone}. {remedy}"
    return ""


def _high_leverage_sets(jackknife: Jackknife) -> list[np.ndarray]:
    """Sets of three clusters that hold much of the partial leverage in some direction.

    The directions are the coefficients', and the main one of each of the clusters with the most
    leverage. Those find a rare level that has no contrast of its own.
    """
    few, first = MIN_CLUSTERS - 1, int(jackknife.design.intercept)
    leverage = np.empty(jackknife.count)
    for batch in jackknife.batches():
        leverage[batch.clusters] = (batch.basis[..., first:] ** 2).sum(axis=(1, 2))
    heaviest = np.argpartition(leverage, -few)[-few:]
    if leverage[heaviest].sum() < _HIGH_LEVERAGE:  # No partial leverage exceeds the leverage.
        return []
    directions = [jackknife.coefficients[1][:, first:]]
    for batch in jackknife.batches(heaviest):
        directions.append(np.linalg.svd(batch.basis[..., first:], full_matrices=False)[2][:, 0])
    along = np.vstack(directions).T
    shares = np.empty((jackknife.count, along.shape[1]), np.float32)
    for batch in jackknife.batches():
        shares[batch.clusters] = ((batch.basis[..., first:] @ along) ** 2).sum(axis=1)
    top = np.argpartition(shares, -few, axis=0)[-few:]
    high = np.take_along_axis(shares, top, 0).sum(axis=0) > _HIGH_LEVERAGE
    return list(np.unique(np.sort(top.T[high], axis=1), axis=0))


def _lost_without(jackknife: Jackknife, clusters: np.ndarray) -> np.ndarray | None:
    """A direction of θ that the other clusters don't identify, if there is one."""
    design = jackknife.design
    if not design.levels:
        own = np.vstack([np.vstack(list(batch.basis)) for batch in jackknife.batches(clusters)])
        _, lengths, vectors = np.linalg.svd(own, full_matrices=False)
        return vectors[0] if lengths[0] ** 2 > 1 - _SINGULAR else None
    ids = np.arange(jackknife.count) if jackknife.clusters is None else jackknife.clusters
    others = np.flatnonzero(~np.isin(ids, clusters))
    weights = np.ones(len(others)) if design.weights is None else design.weights[others]
    levels = [interaction_codes([codes[others]]) for codes in design.levels]
    factors = tuple((j,) for j in range(len(levels)))
    effects = FixedEffects((), factors, (), np.array(levels), weights, basis(levels), np.zeros(0))
    columns = jackknife.rows(others)[:, 1:-1] / np.sqrt(weights[:, None])
    effects.partial_out(effects.indicators(levels), weights, columns)
    squares, vectors = np.linalg.eigh(columns.T @ (columns * weights[:, None]))
    return np.append(0, vectors[:, 0]) if squares[0] < _SINGULAR else None
