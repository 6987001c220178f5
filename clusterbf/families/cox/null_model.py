"""From a design with survival times to its working Regression and its Likelihood.

The null model has the `always` terms and the offset. Its information is not a weighted sum over the
rows, but it is one over the deviations that `kernel` defines. So those take the rows' place in the
Regression, which decides ranks and scales the g-prior. One more row gives the baseline hazard the
intercept's place. It is the hazard at the columns' means.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import SparseEfficiencyWarning

from clusterbf._util.messages import counted
from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.families.cox.likelihood import CoxLikelihood, CoxRows
from clusterbf.families.cox.partial_likelihood import PartialLikelihood
from clusterbf.families.cox.risk_sets import ever_at_risk, risk_sets
from clusterbf.families.glm.problem.columns import column_sds, theta_columns, with_null_model
from clusterbf.families.glm.problem.distributions import SPECIFICATIONS
from clusterbf.families.glm.problem.irls import fit_irls, span_of
from clusterbf.families.glm.problem.working import NOTE_ON_FREQUENCIES, note_on_predicted_rows
from clusterbf.io.wide import column_blocks
from clusterbf.problem.likelihood import WorkingProblem
from clusterbf.problem.rank import RANK_TOLERANCE
from clusterbf.problem.reduction import Reduction

MAX_CASES = 10**7
"""Weights repeat their rows, and may come to so many."""
_NO_INFORMATION, _SEPARATED = 1e-14, 1e-9
"""A direction has none below this share of the events per row. It separates the events if fitting
leaves less than the second share of its information, and so does a row with as little hazard."""


def working_problem(design: Design, reduce: Callable[[Design], Reduction]) -> WorkingProblem:
    """Fits the null model, and reduces the design under its information."""
    assert design.times is not None
    if not design.intercept:
        raise InputError(
            "In Cox regression the baseline hazard takes the intercept's place, so there is none "
            "to remove. Take the - 1 or + 0 out of the formula, or leave out intercept=False."
        )
    every, ones = _cases(design), np.ones(len(design.y))
    strata = ones.astype(int) - 1 if design.strata is None else design.strata
    offset = 0 * ones if design.offset is None else design.offset
    used, partial, null, predicted = _fit_null_model(design, every, strata, offset)

    deviations, means = _deviations(design, used, partial, null)
    reduced, events = _uncentred(reduce(deviations), means), round(partial.event.sum())
    k0, kept = reduced.regression.k0, reduced.regression.kept
    if events <= k0:
        raise InputError(
            f"With {counted(events, 'event')}, the baseline hazard and the always terms leave "
            "nothing to explain. Cox regression needs more events."
        )
    columns = theta_columns(design, used, reduced)[1:]
    fixed = np.column_stack([columns[: k0 - 1].T, null - offset[used]])
    theta = partial.derivatives(null, fixed)[1][-1, :-1]
    reduced = with_null_model(reduced, np.append(0, theta))
    follow_up = np.full(strata.max() + 1, -np.inf)
    np.maximum.at(follow_up, strata, design.times[:, 1])
    likelihood = CoxLikelihood(
        specification=SPECIFICATIONS["poisson"],
        event="",
        information=events,
        rows=CoxRows(
            columns=columns,
            event=partial.event,
            offset=offset[used] + theta @ columns[: k0 - 1],
            sets=partial.sets,
            root=block_diag(np.eye(k0 - 1), reduced.regression.factor[:, :-1].T),
            follow_up=follow_up,
        ),
        limiting_size=events,
        column_sds=column_sds(design, every, kept, np.ones(len(every))),
        cases=len(every),
    )
    notes = [note_on_predicted_rows(design, predicted)] if predicted else []
    notes += [NOTE_ON_FREQUENCIES] * (len(every) > len(design.y))
    regression = replace(reduced.regression, n=events)
    return WorkingProblem(reduced._replace(regression=regression), likelihood, tuple(notes))


def _cases(design: Design) -> np.ndarray:
    """The rows, each as often as its weight says. Efron's formula counts tied events one by one."""
    rows = np.arange(len(design.y))
    if design.weights is None:
        return rows
    if (total := design.weights.sum()) > max(MAX_CASES, len(rows)):
        raise InputError(
            f"In Cox regression a weight counts a row's cases. These come to {total:,.0f}, and "
            f"the limit is {MAX_CASES:,}."
        )
    return rows.repeat(design.weights.astype(np.int64))


def _fit_null_model(
    design: Design, cases: np.ndarray, strata: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, PartialLikelihood, np.ndarray, int]:
    """The rows used, their likelihood, the null model's η, and the count of separated rows.

    Where the `always` terms separate, as a level with no events does, the rows to which they give
    no hazard are left out. So are those that are at risk at no event, which is no loss.
    """
    assert design.times is not None
    times, event, predicted = design.times, design.y > 0, 0
    used = cases[np.lexsort((-times[cases, 1], strata[cases]))]
    used = used[ever_at_risk(times[used], event[used], strata[used])]
    while True:
        sets = risk_sets(times[used], event[used], strata[used])
        partial, start = PartialLikelihood(sets, design.y[used]), offset[used]
        basis = span_of(design.fixed[used] - design.fixed[used].mean(axis=0))
        values, vectors = np.linalg.eigh(partial.derivatives(start, basis)[1])
        informative = values > _NO_INFORMATION * partial.event.mean()
        basis = basis @ (vectors[:, informative] / np.sqrt(values[informative]))
        null = fit_irls(partial, basis, start)
        if (np.linalg.eigvalsh(partial.derivatives(null, basis)[1]) > _SEPARATED).all():
            return used, partial, null, predicted
        certain = ~event[used] & (partial.residuals(null) >= _SEPARATED * partial.residuals(start))
        if not certain.any():
            raise InputError(
                f"The terms in every model ({', '.join(design.fixed_names[1:])}) put some events "
                "in their exact order, so a hazard ratio is infinite. Take those that do out of "
                "--always, or give a factor as strata()."
            )
        used, predicted = used[~certain], predicted + int(certain.sum())


def _deviations(
    design: Design, used: np.ndarray, partial: PartialLikelihood, null: np.ndarray
) -> tuple[Design, np.ndarray]:
    """The design whose cross-products are the null model's information, and the columns' means.

    A column that is constant within every risk set becomes 0.
    """
    response, events = partial.working_response(null), partial.event.sum()
    if not response.any():
        raise InputError(
            "No event has another row in its risk set, so there is nothing to compare. Check the "
            "times, and that the strata are not too fine."
        )
    (n, c), c0 = design.candidates.shape, design.fixed.shape[1]
    columns, (means, norms) = (
        np.zeros((len(response) + 1, c0 + c), order="F"),
        np.zeros((2, c0 + c)),
    )
    blocks = ((c0 + at.start, design.candidates[:, at]) for at in column_blocks(c, n))
    for first, block in chain([(0, design.fixed)], blocks):
        at, block = slice(first, first + block.shape[1]), block[used]
        means[at], norms[at] = block.mean(axis=0), np.sqrt(events * (block**2).mean(axis=0))
        root = partial.information_root(null, block - means[at])
        columns[1:, at] = root * (np.linalg.norm(root, axis=0) > RANK_TOLERANCE * norms[at])
    columns[0, 0] = events**0.5
    expected = np.bincount(used, partial.event - partial.residuals(null), n)
    deviations = replace(
        design,
        y=np.append(0, response),
        intercept=False,
        fixed=columns[:, :c0],
        candidates=columns[:, c0:],
        weights=None,
        rounding=lambda at, _: design.rounding(at, expected),
        original_norms=np.append(norms, 0),
    )
    return deviations, means


def _uncentred(reduced: Reduction, means: np.ndarray) -> Reduction:
    """From the reduction of centred columns to that of the columns as given.

    Only the intercept's part changes. Had the reduction seen the means, a column that the data
    don't identify would have taken a share of them as its coefficient.
    """
    regression, c0 = reduced.regression, len(reduced.regression.fixed_root)
    root, fit = regression.fixed_root.copy(), regression.fixed_fit.copy()
    root[0] -= means[1:c0] @ root[1:]
    fit[0] += np.append(means[c0 + regression.kept], 0) - means[1:c0] @ fit[1:]
    relations = regression.relations.copy()
    with warnings.catch_warnings(action="ignore", category=SparseEfficiencyWarning):
        relations[:, [0]] = -(relations[:, 1:] @ means[1:])[:, None]
    shifted = replace(regression, fixed_root=root, fixed_fit=fit, relations=relations)
    return reduced._replace(regression=shifted)
