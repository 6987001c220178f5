"""What reducing the data has found that a reader must know."""

from collections.abc import Iterable, Sequence

import numpy as np

from clusterbf.design.design import Design
from clusterbf.io.values import all_or_first, first_notes
from clusterbf.priors.space import ModelSpace
from clusterbf.problem.few_rows import can_saturate
from clusterbf.problem.rank import dependencies_within
from clusterbf.problem.regression import Regression


def notes(
    design: Design,
    regression: Regression,
    nearly: Sequence[Sequence[int]],
    space: ModelSpace,
    saturates: bool,
) -> tuple[str, ...]:
    """`nearly` has the sets of columns of [X0 X] that nearly depend on each other."""
    said, c0, labels = [], len(design.fixed_names), _labels(design)

    def named(columns: Iterable[int]) -> str:
        return all_or_first(list(dict.fromkeys(labels[column] for column in columns)))

    fitted = c0 + regression.kept
    absorbed = design.absorbed_columns
    partly = {labels[column] for column in (*np.setdiff1d(range(c0), absorbed), *fitted)}
    for columns, cause in (
        (absorbed, "absorbed by the fixed effects"),
        (
            np.setdiff1d(range(c0, len(labels)), [*fitted, *absorbed]),
            "constant or explained by the always terms",
        ),
    ):
        if out := dict.fromkeys("part of " * (labels[j] in partly) + labels[j] for j in columns):
            said.append(f"Left out, as {cause}: {all_or_first(list(out))}.")
    if regression.k0 < c0:
        said.append(
            f"The always columns are dependent, and count by their rank: k0 = {regression.k0}."
        )
    residual_df = regression.n - regression.k0
    if saturates and space.max_columns is None and can_saturate(design, regression, space):
        said.append(
            f"{regression.n} rows leave room for {residual_df} of the {len(fitted)} candidate "
            "columns. Models of that rank are saturated, and have a Bayes factor of 1."
        )
    found = dependencies_within(regression, space.max_columns or residual_df)
    tied = dict.fromkeys(named(fitted[each]) for each in found)
    said += first_notes(
        [f"Dependent columns, counted by their rank: {names}." for names in tied],
        "sets of dependent columns",
    )
    close = [
        f"These columns nearly depend on each other, and are taken as they stand: {names}. "
        "If only rounding keeps them apart, give them with 6 or more digits, or leave one out."
        for names in dict.fromkeys(map(named, nearly))
    ]
    return (*said, *first_notes(close, "sets of columns that nearly depend on each other"))


def _labels(design: Design) -> list[str]:
    """By column. Sum-to-zero contrasts are shown nowhere, so they go by their term's name."""
    coding = design.coding
    labels: list[str] = []
    for recipe in coding.fixed_recipes + coding.candidates:
        contrasted = any(contrasts and coding.variables[i].levels for i, contrasts in recipe)
        names = coding.column_names(recipe)
        labels += [coding.name(recipe)] * len(names) if contrasted else names
    return labels
