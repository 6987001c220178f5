"""Multiple importance sampling of the models that hold a set of nearly collinear terms.

A model with a column and its near copy multiplies variances by a variance inflation factor (VIF):
those of the terms, and those of the fixed columns that take part in the near dependency. So it can
hold most of a posterior variance and still be too improbable to be drawn.

Each set S of such terms is therefore added to the first N_S of the N draws. With π the posterior,
that proposes a model γ = R ∪ S with probability Σ π(R ∪ T) = π(γ)/P(S | R), where T runs over the
subsets of S. These proposals and the draws are combined by multiple importance sampling. Under the
balance heuristic, each has the weight

    w(γ) = 1 / (N + Σ N_S/P(S | R)),    summed over the sets S within γ,

which needs no normalising constant. A mean is estimated by Σ w f / Σ w. That is self-normalised,
so it is consistent, with a bias of order 1/N.
"""

from itertools import product

import numpy as np

from clusterbf._util.slices import slices
from clusterbf.models import ABSENT, Models
from clusterbf.posterior.fitter import ModelFitter
from clusterbf.posterior.model_sets import distinct, edited
from clusterbf.posterior.rescaling import rescaling
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS

_MIN_VIF = 25
_CROSS_PRODUCT_ROUNDING = 1e-14
"""Of 1 − R² from cross-products. Below it, only an explicit residual tells what is left."""
_NEGLIGIBLE_INFLATION = 0.01
"""An expected increase in a variance, as a share of it."""
_MAX_SET_SIZE, _MAX_SETS_PER_COLUMN = 4, 8
_SEARCH_WORK = 2e9
"""The budget of (columns examined) · (all columns) · (rows + 200)."""
_SECONDS_FOR_SETS, _SECONDS_FOR_SINGLE_TERMS, _SECONDS_PER_MOMENT = 0.3, 0.1, 2.5e-7
"""Nominal: the budgets for the proposals, and the cost of one coefficient's moments."""
_MIN_BASES, _MAX_BASES = 4, 4096
_NUMBERS_AT_ONCE = 1 << 18


def collinear_sets(problem: Problem, inclusion: np.ndarray) -> Models:
    """Sets of two to four terms in which some column has a VIF above 25, the most probable first.

    With thousands of columns, only those of the most probable terms are examined, against all.
    Last come the single terms that are nearly collinear with the fixed columns.
    """
    factor, owners = problem.regression.factor[:, :-1], problem.owners
    affordable = int(_SEARCH_WORK / (len(owners) * (len(factor) + 200))) + 1
    examined = np.argsort(-inclusion[owners], kind="stable")[:affordable]
    found = [
        tuple(sorted(set(owners[columns].tolist())))
        for some in slices(len(examined), _NUMBERS_AT_ONCE // len(owners))
        for columns in _forward_selection(problem, examined[some])
    ]
    several = [terms for terms in dict.fromkeys(found) if len(terms) > 1]
    return Models.of(several + [(term,) for term in _collinear_with_fixed(problem, inclusion)])


def _collinear_with_fixed(problem: Problem, inclusion: np.ndarray) -> list[int]:
    """The terms that alone give a fixed coefficient a VIF above 25, by inclusion · (VIF − 1).

    With that coefficient as in `Rescaling`, column j gives it VIF = 1 + slope_j² / |root|².
    """
    units, fixed = rescaling(problem), np.flatnonzero(problem.reported.source == ALWAYS)
    slope, variance = units.slope[fixed].tocoo(), units.fixed_leverage[fixed]
    excess = np.zeros(problem.p)
    ratios = slope.data**2 / np.where(variance > 0, variance, np.inf)[slope.row]
    np.maximum.at(excess, problem.owners[slope.col], ratios)
    terms = np.flatnonzero((1 + excess > _MIN_VIF) & (inclusion * excess > _NEGLIGIBLE_INFLATION))
    return list(terms[np.argsort(-(inclusion * excess)[terms], kind="stable")])


def _forward_selection(problem: Problem, columns: np.ndarray) -> list[list[int]]:
    """Each of these columns with a few of other terms that give it a high VIF, if any do.

    For all at once, it adds the column that most lowers 1 − R², by a step of Gram-Schmidt. At the
    first step where any would take 1 − R² below 1/25, the best few do, and that column is done.

    For each column that is left, `variance` has the squared residuals of all the columns on those
    added so far, and `covariance` their products with its own residual.
    """
    factor, owners = problem.regression.factor[:, :-1], problem.owners
    exact = np.maximum(problem.regression.thresholds**2, _CROSS_PRODUCT_ROUNDING)
    path, basis = columns[:, None], np.zeros((len(columns), 0, len(factor)))
    covariance, unexplained = factor.T[columns] @ factor, np.ones(len(columns))
    variance = (owners[columns, None] != owners).astype(float)
    found: dict[int, list[list[int]]] = {}
    for steps_left in reversed(range(min(_MAX_SET_SIZE, problem.space.max_size) - 1)):
        usable = np.maximum(variance, _CROSS_PRODUCT_ROUNDING)
        after = unexplained[:, None] - covariance**2 / usable
        after[variance <= exact] = np.inf
        usable *= after
        rows, last = np.divmod(np.flatnonzero(usable <= exact[path[:, :1]]), len(owners))
        after[rows, last] = _unexplained(problem, np.column_stack([last, path[rows, ::-1]]))
        best, unexplained = after.argmin(axis=1), after.min(axis=1)
        for row in np.flatnonzero(unexplained < 1 / _MIN_VIF).tolist():
            last, own = np.flatnonzero(after[row] < 1 / _MIN_VIF), path[row].tolist()
            last = last[np.argsort(after[row, last], kind="stable")[:_MAX_SETS_PER_COLUMN]]
            found[own[0]] = [[*own, column] for column in last.tolist()]
        left = (unexplained >= 1 / _MIN_VIF) & (unexplained < np.inf)
        if not (steps_left and left.any()):
            break
        if not left.all():
            state = path, basis, covariance, variance, unexplained, best
            path, basis, covariance, variance, unexplained, best = (each[left] for each in state)
        at, direction = (np.arange(len(best)), best), factor.T[best][:, None]
        length = np.sqrt(variance[at])[:, None]
        direction = (direction - direction @ basis.swapaxes(1, 2) @ basis) / length[:, None]
        along = direction[:, 0] @ factor
        covariance -= covariance[at][:, None] / length * along
        variance -= np.square(along, out=along)
        path, basis = np.column_stack([path, best]), np.hstack([basis, direction])
    return [each for column in columns.tolist() for each in found.get(column, [])]


def _unexplained(problem: Problem, columns: np.ndarray) -> np.ndarray:
    """1 − R² of the last of each row of columns on the others, by a QR factorisation.

    It is ∞ for a dependency that the fits take as exact, which inflates no variance. So it is for
    the rows beyond the budget, since only exact dependencies come in such numbers.
    """
    regression, unexplained = problem.regression, np.full(len(columns), np.inf)
    some = columns[: _NUMBERS_AT_ONCE // len(regression.factor) + 1]
    if len(some) and len(regression.factor) >= columns.shape[1]:
        triangles = np.asarray(np.linalg.qr(regression.factor.T[some].swapaxes(1, 2), mode="r"))
        lengths = np.abs(triangles.diagonal(axis1=1, axis2=2))
        independent = lengths.prod(axis=1) > regression.thresholds[some].max(axis=1)
        unexplained[: len(some)] = np.where(independent, lengths[:, -1] ** 2, np.inf)
    return unexplained


def allocation(
    fitter: ModelFitter, sets: Models, inclusion: np.ndarray, bases: Models
) -> np.ndarray:
    """The sample allocation N_S: to how many of the first `bases` each set is added.

    N_S is proportional to √P, for the inclusion probability P of the set's likeliest term. That
    minimises Σ P/N_S, the sets' squared relative errors weighted by P, for a given Σ N_S. It is 0
    for a set beyond the budget. Single terms have a budget of their own, because every column that
    lies far from zero is nearly collinear with the intercept, and they would crowd out the rest.
    """
    problem = fitter.problem
    columns = bases[:256].sum(problem.widths).mean() + sets.sum(problem.widths)
    cost = 2.0**sets.sizes * fitter.marginal.fit_seconds(columns)
    cost += _SECONDS_PER_MOMENT * len(problem.fixed_names)
    root = np.sqrt(np.append(inclusion, 1e-300)[sets.positions].max(axis=1))
    counts, single = np.zeros(len(sets), int), sets.sizes == 1
    for kind, budget in (~single, _SECONDS_FOR_SETS), (single, _SECONDS_FOR_SINGLE_TERMS):
        at = np.flatnonzero(kind)
        at = at[_MIN_BASES * (cost[at].cumsum() - cost[at]) < budget]
        shares = budget * root[at] / max(root[at] @ cost[at], 1e-300)
        counts[at] = shares.clip(_MIN_BASES, _MAX_BASES)
    return np.minimum(counts, len(bases))


def proposals(
    fitter: ModelFitter, sets: Models, counts: np.ndarray, bases: Models
) -> tuple[Models, np.ndarray, np.ndarray]:
    """Set i added to the first `counts[i]` bases: the possible models, their sets and bases."""
    which = np.repeat(np.arange(len(sets)), counts)
    base = np.arange(len(which)) - (counts.cumsum() - counts)[which]
    models = edited(bases[base], sets.positions[which], sets.positions[which])
    kept = fitter.possible(models)
    return models[kept], which[kept], base[kept]


def log_conditional(fitter: ModelFitter, models: Models, sets: Models) -> np.ndarray:
    """log P(S | R) for each model R ∪ S, with its own one of the `sets` as S."""
    absent, places, smaller = sets.positions == ABSENT, [], []
    for number, kept in enumerate(map(np.array, product([True, False], repeat=absent.shape[1]))):
        rows = np.flatnonzero(~(absent & ~kept).any(axis=1))
        places.append(number * len(models) + rows)
        smaller.append(edited(models[rows], sets.positions[rows][:, ~kept]))
    # Sets share their bases and many of their terms, so most of these models come several times.
    each, which = distinct(Models.joined(smaller))
    scores = np.full((len(places), len(models)), -np.inf)
    scores.flat[np.concatenate(places)] = fitter.scores(each)[which]
    return np.asarray(scores[0] - np.logaddexp.reduce(scores))
