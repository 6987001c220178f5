"""From a design with binomial or count outcomes to its working Regression and its Likelihood.

The Regression is the first step of iteratively reweighted least squares from the null model. With
that model's residuals r and weights W₀, it regresses the working response r/W₀ on the columns,
under those weights. It decides ranks, scales the g-prior, and steers the sampler's searches.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from clusterbf._util.messages import counted
from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.families.glm.problem.columns import column_sds, theta_columns, with_null_model
from clusterbf.families.glm.problem.dispersion import (
    check_estimable,
    is_binary,
    overdispersion_warning,
    pearson,
)
from clusterbf.families.glm.problem.distributions import SPECIFICATIONS
from clusterbf.families.glm.problem.irls import fit_irls, span_of, starting_values
from clusterbf.families.glm.problem.likelihood import GlmLikelihood, GlmRows
from clusterbf.families.glm.problem.outcomes import Outcomes
from clusterbf.problem.likelihood import WorkingProblem
from clusterbf.problem.reduction import Reduction

NOTE_ON_FREQUENCIES = (
    "Each weight is read as the number of times that its row was observed. Survey weights, read "
    "in that way, would overstate the evidence."
)
_SEPARATED_VARIANCE = 1e-9
"""A row whose variance per trial is below this share of the largest is perfectly predicted."""


def working_problem(
    design: Design, name: str, reduce: Callable[[Design], Reduction]
) -> WorkingProblem:
    """Fits the null model and the dispersion of the family of this name, and reduces the design."""
    family = SPECIFICATIONS[name]
    every = Outcomes.of(design, family)
    used, null = null_model(design, every)
    outcomes = every.at(used)
    residual, weight = outcomes.residual_and_weight(null)
    (regression, restored, nearly), columns = weighted_regression(
        design, used, null - outcomes.offset, residual, weight, reduce
    )
    k0 = regression.k0

    dispersion, scale, warning = None, 1.0, ""
    notes = notes_on_rows(design, every, outcomes)
    if not is_binary(outcomes, design.y[used]):
        dispersion = pearson(outcomes, columns, k0, null)
    if family.quasi:
        check_estimable(dispersion, design.response, name)
    if dispersion and family.quasi:
        scale = dispersion.estimate
        notes.append(
            "Likelihoods are divided by the dispersion, which has "
            f"{dispersion.degrees_of_freedom:,.0f} degrees of freedom."
        )
    elif dispersion and dispersion.excessive:
        warning = overdispersion_warning(dispersion.estimate, name)

    columns *= np.sqrt(scale)
    size, offset = family.distribution.centred(outcomes.size, null)
    rows = GlmRows(
        columns, outcomes.events / scale, size / scale, offset, weight / scale, outcomes.has_trials
    )
    regression = replace(
        regression,
        n=round(outcomes.observations.sum()),
        lengths=np.append(regression.lengths[:-1] / np.sqrt(scale), 1),
        fixed_root=regression.fixed_root * np.sqrt(scale),
    )
    likelihood = GlmLikelihood(
        specification=family,
        event=design.event if outcomes.has_trials else "",
        information=float(rows.weight.sum()),
        dispersion=dispersion.estimate if dispersion else np.nan,
        warning=warning,
        rows=_merge_equal_rows(rows, design, used),
        limiting_size=outcomes.limiting_sample_size(k0),
        column_sds=column_sds(design, used, regression.kept, outcomes.observations),
    )
    return WorkingProblem(Reduction(regression, restored, nearly), likelihood, tuple(notes))


def weighted_regression(
    design: Design,
    used: np.ndarray,
    null: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
    reduce: Callable[[Design], Reduction],
) -> tuple[Reduction, np.ndarray]:
    """The working regression of the `used` rows, and the columns of θ.

    `null` is their linear predictor in the null model, less the offset.
    """
    weights, working = np.zeros((2, len(design.y)))
    weights[used], working[used] = weight, residual / weight
    reduced = reduce(replace(design, y=working, weights=weights))
    columns = theta_columns(design, used, reduced)
    theta = columns[: reduced.regression.k0] @ (weight * null)
    return with_null_model(reduced, theta), columns


def notes_on_rows(design: Design, every: Outcomes, used: Outcomes) -> list[str]:
    notes, rows, n = [], len(used.events), round(used.observations.sum())
    if dropped := len(every.events) - rows:
        notes.append(note_on_predicted_rows(design, dropped))
    if n != rows:
        unit = "trials" if used.has_trials else "cases"
        notes.append(f"n counts the {n:,} {unit} in {rows:,} rows.")
    if (used.cases != 1).any():
        notes.append(NOTE_ON_FREQUENCIES)
    return notes


def note_on_predicted_rows(design: Design, count: int) -> str:
    cause = "terms in every model" + " and the offset" * (design.offset is not None)
    return (
        f"The {cause} predict {counted(count, 'row')} perfectly. Those say nothing of the "
        "candidates, and are left out."
    )


def fixed_basis(design: Design, used: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the fixed columns at these rows. Centring keeps their digits."""
    centre = design.fixed.mean(axis=0) * (np.arange(design.fixed.shape[1]) > 0) * design.intercept
    return span_of(design.fixed[used] - centre)


def null_model(design: Design, every: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are used, and the null model's linear predictor for them.

    Structural zeros are left out. So are the rows that the fixed columns predict perfectly, under
    quasi-complete separation, since they say nothing of the candidates.
    """
    used = np.flatnonzero(~every.structural())
    has_trials = every.has_trials
    while True:
        outcomes = every.at(used)
        if not outcomes.events.any() or outcomes.all_events.all():
            raise InputError(f"The response {design.response!r} is constant: choose another.")
        basis = fixed_basis(design, used)
        eta = fit_irls(outcomes, basis, starting_values(outcomes, basis))
        exposure = outcomes.size * (1 if has_trials else np.exp(outcomes.offset))
        variance = outcomes.residual_and_weight(eta)[1] / exposure
        extreme = (outcomes.events == 0) | outcomes.all_events
        uncertain = ~extreme | (
            variance > _SEPARATED_VARIANCE * max(variance.max(), 1e-3 * has_trials)
        )
        if not uncertain.any():
            raise InputError(
                f"The terms in every model ({', '.join(design.fixed_names)}) predict the response "
                f"{design.response!r} perfectly. Take those that do out of --always."
            )
        if uncertain.all() or np.linalg.matrix_rank(basis[uncertain], 1e-10) == basis.shape[1]:
            return used, eta
        used = used[uncertain]


def _merge_equal_rows(rows: GlmRows, design: Design, used: np.ndarray) -> GlmRows:
    """Sums the rows that agree in every column of the design, and in a logit's offset."""
    key = np.zeros(len(used), np.int64)
    offset = [design.offset] if design.offset is not None and rows.offset.any() else []
    candidates = (design.candidates[:, j : j + 1][:, 0] for j in range(design.candidates.shape[1]))
    for column in chain(design.fixed.T, offset, candidates):
        codes = np.unique(column[used], return_inverse=True)[1]
        _, first, key = np.unique(key * len(used) + codes, return_index=True, return_inverse=True)
        if len(first) == len(used):
            return rows
    events, size, weight = (
        np.bincount(key, each) for each in (rows.events, rows.size, rows.weight)
    )
    return GlmRows(
        rows.columns[:, first], events, size, rows.offset[first], weight, rows.has_trials
    )
