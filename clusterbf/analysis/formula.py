"""The options of an analysis of a formula, and the steps from its table to its Design.

The formula parser is imported on use, as it is slow to load and SLURM's tasks may not need it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from clusterbf.design.design import Design
from clusterbf.families.registry import family_named, implied_family, response_reader
from clusterbf.io.table import read_table
from clusterbf.options import ReadOptions, Settings, Variables, cluster_column


class FormulaAnalysis(NamedTuple):
    """The settings have any family that the formula implies."""

    variables: Variables
    reading: ReadOptions
    settings: Settings

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "FormulaAnalysis":
        variables, reading = Variables.among(options), ReadOptions.among(options)
        settings = Settings.among(options)
        settings = replace(settings, family=settings.family or implied_family(variables.formula))
        family_named(settings.family).check_vcov(settings)
        return cls(variables, reading, settings)

    @property
    def named_columns(self) -> set[str]:
        """The names in the formula and the options, each of which may be a column's."""
        from clusterbf.design.formula.syntax import names_in

        roles, clusters = self.variables, cluster_column(self.settings.vcov)
        names = names_in(roles.formula, roles.always, roles.absorb, roles.weights)
        return names | {clusters} if clusters else names

    def read(self, data: Any) -> pd.DataFrame:
        return read_table(data, self.reading, wanted=self.named_columns)

    def design(self, table: pd.DataFrame) -> Design:
        from clusterbf.design.build import build_design

        return build_design(
            self.variables.formula,
            table,
            always=self.variables.always,
            absorb=self.variables.absorb or (),
            clusters=cluster_column(self.settings.vcov),
            weights=self.variables.weights,
            missing=self.reading.missing or (),
            reader=response_reader(self.settings.family),
            heredity=self.settings.heredity,
        )
