"""The notes on what reducing the data has found: columns left out, dependencies, saturation."""

from collections.abc import Iterable

import numpy as np

from clusterbf._util.messages import all_or_first, first_notes
from clusterbf.design.design import Design
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.column_limit import can_saturate
from clusterbf.problem.rank import short_dependencies
from clusterbf.problem.reduction import Reduction
from clusterbf.problem.regression import Regression


def left_out_notes(design: Design, regression: Regression) -> list[str]:
    """On the columns that the absorbed effects or X0 explain, and on dependencies within X0."""
    c0, absorbed = len(design.fixed_names), design.absorbed_columns
    all_kept = len(regression.kept) == design.candidates.shape[1]
    if all_kept and not (absorbed or regression.dependent_fixed):
        return []
    notes, labels, fitted = [], column_labels(design), c0 + regression.kept
    explained = np.setdiff1d(range(c0, len(labels)), [*fitted, *absorbed])
    partly = {labels[column] for column in (*np.setdiff1d(range(c0), absorbed), *fitted)}
    for columns, cause in (
        (absorbed, "absorbed by the fixed effects"),
        (explained, "constant or explained by the always terms"),
    ):
        if out := dict.fromkeys("part of " * (labels[j] in partly) + labels[j] for j in columns):
            notes.append(f"Left out, as {cause}: {all_or_first(list(out))}.")
    if regression.dependent_fixed:
        notes.append(
            "The always columns are dependent, so the columns in every model count by their rank, "
            f"which is {regression.k0}."
        )
    return notes


def saturation_notes(design: Design, regression: Regression, space: ModelSpace) -> list[str]:
    """On least-squares models with no residual degrees of freedom, if any may be allowed."""
    if space.max_columns is not None or not can_saturate(design, regression, space):
        return []
    return [
        f"{regression.n} rows leave room for {regression.n - regression.k0} of the "
        f"{len(regression.kept)} candidate columns. Models of that rank are saturated, and have a "
        "Bayes factor of 1."
    ]


def dependency_notes(design: Design, reduced: Reduction, space: ModelSpace) -> list[str]:
    """On the exact dependencies that an allowed model could hold, and on the near ones."""
    regression = reduced.regression
    found = short_dependencies(regression, space.max_columns or regression.n - regression.k0)
    if not (found or reduced.nearly):
        return []
    labels, fitted = column_labels(design), len(design.fixed_names) + regression.kept

    def named(columns: Iterable[int]) -> str:
        return all_or_first(list(dict.fromkeys(labels[column] for column in columns)))

    exact = [
        f"Dependent columns, counted by their rank: {names}."
        for names in dict.fromkeys(named(fitted[each]) for each in found)
    ]
    near = [
        f"These columns nearly depend on each other, and are taken as they stand: {names}. "
        "If only rounding keeps them apart, give them with 6 or more digits, or leave one out."
        for names in dict.fromkeys(map(named, reduced.nearly))
    ]
    return [
        *first_notes(exact, "sets of dependent columns"),
        *first_notes(near, "sets of columns that nearly depend on each other"),
    ]


def column_labels(design: Design) -> list[str]:
    """A name for each column of [X0 X]. Sum-to-zero contrasts, never shown, take their term's."""
    coding = design.coding
    labels: list[str] = []
    for recipe in coding.fixed_terms + coding.candidates:
        contrasted = any(contrasts and coding.variables[i].levels for i, contrasts in recipe)
        names = coding.column_names(recipe)
        labels += [coding.name(recipe)] * len(names) if contrasted else names
    return labels
