"""Many responses on one table, which is read once.

A response that is a complete column of plain numbers leaves the rows and the predictors' columns as
they are. So all such share one Design, but for y, and one reduction. Any other response takes the
steps of a single analysis.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import pandas as pd

from clusterbf._util.messages import say_nothing
from clusterbf.analysis.build import build_problem, reduce_design
from clusterbf.analysis.formula import FormulaAnalysis
from clusterbf.analysis.pipeline import with_method
from clusterbf.batch.analyses import Batch, Options
from clusterbf.design.coding import Variable
from clusterbf.design.design import Design
from clusterbf.design.formula.evaluate import SelectedRows
from clusterbf.design.formula.syntax import Column
from clusterbf.design.missing_codes import are_clean, codes_without
from clusterbf.design.response import ResponseValues
from clusterbf.design.rounding import Rounding
from clusterbf.engines.choice import engine_for
from clusterbf.errors import InputError
from clusterbf.families.registry import response_reader
from clusterbf.io.columns import (
    ColumnNames,
    check_unrepeated,
    find_column,
    fold,
    matching_columns,
    quoted,
    row_name_columns,
)
from clusterbf.io.digest import digest
from clusterbf.options import Execution
from clusterbf.problem.problem import Problem
from clusterbf.problem.shared_reduction import SharedReduction
from clusterbf.run.job import Round

_OVERHEAD_SECONDS = 0.005
_TRIED_FIRST = 3
QUIET = Execution(quiet=True)


class SharedTable:
    """Makes each response's Problem. Threads may share it: at worst they repeat the sharing."""

    def __init__(self, batch: Batch, table: pd.DataFrame | None = None) -> None:
        self.batch, self.analysis = batch, FormulaAnalysis.among(batch.common)
        self.table = self.analysis.read(batch.common["data"]) if table is None else table
        self.reader = response_reader(self.analysis.settings.family)
        self._reduce = SharedReduction(reduce_design)
        self._template: Design | None = None

    def problem(self, response: str) -> Problem:
        check_unrepeated(self.table, [response])
        formula = f"{quoted(response)} {self.analysis.variables.formula.strip()}"
        design = self._shared(response, formula) or self._own(response, formula)
        settings = self.analysis.settings
        return with_method(build_problem(design, settings, self._reduce), settings, QUIET)

    def _own(self, response: str, formula: str) -> Design:
        """The design of the table without the other responses."""
        variables, reading, settings = self.analysis
        if reading.missing:
            others = ColumnNames(name for name in self.batch.names if name != response)
            reading = replace(reading, missing=codes_without(reading.missing, others))
        alone = FormulaAnalysis(replace(variables, formula=formula), reading, settings)
        design = alone.design(self.table[[*self.batch.predictors, response]])
        if self._template is None and self._plain_values(response, design):
            self._template = design
        return design

    def _shared(self, response: str, formula: str) -> Design | None:
        design = self._template
        if design is None or not (values := self._plain_values(response, design)):
            return None
        variable = None if self.reader.on_link_scale else Variable(response)
        rounding = Rounding(design.coding, variable, self._rows(design)).products
        return replace(
            design,
            formula=formula,
            response=response,
            y=values.y,
            event=values.event,
            rounding=rounding,
        )

    def _plain_values(self, response: str, design: Design) -> ResponseValues | None:
        """The response on the design's rows, unless it could change the rows or the notes."""
        column = self.table[response]
        if self.analysis.reading.missing or column.dtype.kind not in "fiu":
            return None
        if not are_clean([column.to_numpy(float, na_value=math.nan)]):
            return None
        values = self.reader.read(Column(response), response, self._rows(design), design.weights)
        return None if values.notes else values

    def _rows(self, design: Design) -> SelectedRows:
        assert design.positions is not None
        return SelectedRows(self.table, design.positions)

    def seconds_each(self) -> float:
        """The nominal cost of the first good response. If the first few fail alike, it raises."""
        errors = []
        for response in self.batch.names[:_TRIED_FIRST]:
            try:
                engine = engine_for(problem := self.problem(response))
            except InputError as error:
                errors.append(error)
                continue
            if math.isinf(seconds := engine.seconds(problem)):
                seconds = Round.first(engine.job(problem, None, say_nothing)).work_to_end
            return _OVERHEAD_SECONDS + seconds
        if len({str(error).partition(". ")[0] for error in errors}) == 1:
            raise errors[0]
        return _OVERHEAD_SECONDS


def shared_table(responses: Sequence[str], common: Options) -> SharedTable:
    """Reads the table, and finds the columns that the option --responses names."""
    analysis = FormulaAnalysis.among(common)
    if "data" not in common or "ld" in common:
        raise InputError("--responses names columns of a table. Give one, and no --ld.")
    if not analysis.variables.formula.lstrip().startswith("~"):
        raise InputError('With --responses the formula starts with ~, as in --formula "~ ."')
    table = analysis.read(common["data"])
    columns = ColumnNames(ColumnNames.of(table)[len(row_name_columns(table)) :])
    names = ColumnNames(dict.fromkeys(n for text in responses for n in _matching(text, columns)))
    if not names:
        raise InputError('--responses takes columns, as in "a + b" or "gene_*".')
    for used in sorted(analysis.named_columns):
        if set(matching_columns(used, columns)).intersection(names):
            raise InputError(
                f"{used} is one of the --responses, so the formula and the options can't name it."
            )
    predictors = tuple(name for name in ColumnNames.of(table) if name not in names)
    shared = digest(table[list(predictors)])
    digests = tuple(digest([shared, table[name]]) for name in names)
    return SharedTable(Batch(tuple(names), common, predictors=predictors, digests=digests), table)


def _matching(text: str, columns: ColumnNames) -> list[str]:
    """The columns of "a + b", each part of which may be a pattern with * or ?."""
    found = []
    for part in [text] if matching_columns(text, columns) else text.split("+"):
        name = part.strip(" `")
        if matching_columns(name, columns) or not set(name) & set("*?"):
            found.append(find_column(name, columns))
        elif matches := [each for each in columns if fnmatchcase(fold(each), fold(name))]:
            found += matches
        else:
            raise InputError(f"No column matches the pattern {name!r} of --responses.")
    return found
