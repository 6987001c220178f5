"""The union of some models' columns, which is the full model whose jackknife they share."""

from dataclasses import replace

import numpy as np

from clusterbf.design.arrays import design_from_arrays
from clusterbf.design.design import Design
from clusterbf.design.response import ResponseReader
from clusterbf.problem.problem import Problem
from clusterbf.problem.reduction import candidate_names


class ColumnUnion:
    """The distinct candidate columns of some designs, which differ in nothing else."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}
        self._by_model: dict[str, set[str]] = {}

    def add(self, model: str, design: Design) -> None:
        self._common, self._by_model[model] = design, set()
        for name, values in zip(candidate_names(design), design.candidates[:, :].T, strict=True):
            # A factor's contrast and its indicator have one name.
            while not np.array_equal(self._columns.setdefault(name, values), values):
                name += "'"
            self._by_model[model].add(name)

    def design(self) -> Design:
        """Each column is a term."""
        common = self._common
        always = dict(
            list(zip(common.fixed_names, common.fixed.T, strict=True))[common.intercept :]
        )
        columns = self._columns | always
        design = design_from_arrays(
            np.column_stack(list(columns.values())),
            common.y,
            names=list(columns),
            always=range(len(columns) - len(always), len(columns)),
            weights=common.weights,
            intercept=common.intercept,
            missing=("none",),
            reader=ResponseReader(),
        )
        coding = replace(design.coding, absorbed=common.coding.absorbed)
        return replace(design, coding=coding, levels=common.levels, clusters=common.clusters)

    def terms(self, model: str, problem: Problem) -> list[int]:
        """The model's terms in the problem of `design`."""
        own = {j for j, name in enumerate(self._columns) if name in self._by_model[model]}
        return [j for j, column in enumerate(problem.regression.kept.tolist()) if column in own]
