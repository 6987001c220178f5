"""The candidates' matrix of a wide design, whose plain columns stay in the table until read."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clusterbf.io.wide import column_blocks, numeric_block


@dataclass(frozen=True, eq=False)
class LazyMatrix:
    """A float64 matrix of which only the part that is indexed, as in `matrix[:, 5:9]`, is made.

    rows      (n,) the increasing positions in `table` of the matrix's rows
    computed  (n, m) the columns that the table doesn't hold, such as contrasts and products
    source    (c,) column j is the table's at `source[j]` if that is not negative, and otherwise
              `computed[:, ~source[j]]`
    """

    table: pd.DataFrame
    rows: np.ndarray
    computed: np.ndarray
    source: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.source)

    def __getitem__(self, at: tuple[slice, slice | np.ndarray]) -> np.ndarray:
        rows, source = self.rows[at[0]], self.source[at[1]]
        first, end = rows[0], rows[-1] + 1
        table = self.table if end - first == len(self.table) else self.table.iloc[first:end]
        within = slice(None) if end - first == len(rows) else rows - first
        part, plain = np.empty((len(rows), len(source)), order="F"), np.flatnonzero(source >= 0)
        for some in column_blocks(len(plain), len(table)):
            part[:, plain[some]] = numeric_block(table, source[plain[some]])[within]
        part[:, source < 0] = self.computed[at[0], ~source[source < 0]]
        return part
