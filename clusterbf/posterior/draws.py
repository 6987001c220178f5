"""Posterior draws of any family: the request, the tables that users get, and credible intervals."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from clusterbf._util.checks import whole
from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.posterior.coefficients import names
from clusterbf.posterior.model_sets import indicators
from clusterbf.posterior.rescaling import holding
from clusterbf.problem.problem import Problem

MAX_DRAWS = 1_000_000
MAX_DENSE_NUMBERS = 1 << 24
"""A table of draws of over 500 columns is sparse if it would hold more numbers."""


@dataclass(frozen=True)
class DrawOptions:
    """How many draws to make, from which seed, and on how many threads."""

    count: int
    seed: int
    workers: int | None

    @classmethod
    def checked(cls, count: int, seed: int, workers: int | None) -> "DrawOptions":
        return cls(
            whole("The count of draws", count, 1, MAX_DRAWS),
            whole("The seed", seed, 0),
            None if workers is None else whole("The number of workers", workers),
        )


class ParameterDraws(NamedTuple):
    """By draw: the model, u = 1/(1 + g), σ, and the reported coefficients, in the data's units."""

    models: Models
    u: np.ndarray
    sigma: np.ndarray
    coefficients: csc_array


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Draws from the joint posterior, as `Result.draws` returns them: one row for each draw.

    With over 500 columns, the two tables are sparse if they would hold over 2^24 numbers.

    Attributes
    ----------
    models : pandas.DataFrame
        True where a term is in the drawn model.
    g : pandas.Series
        The scale of the g-prior. It is infinite under ``bic``, which doesn't shrink.
    sigma : pandas.Series
        The standard deviation of the noise at weight 1, or the root of a family's dispersion.
    coefficients : pandas.DataFrame
        The rows of `Result.coefficients` as columns; 0 where a term is out.
    """

    models: pd.DataFrame
    g: pd.Series
    sigma: pd.Series
    coefficients: pd.DataFrame

    def __len__(self) -> int:
        return len(self.models)

    def __repr__(self) -> str:
        return f"<{len(self):,} draws of models, g, sigma and coefficients>"

    def to_arviz(self) -> Any:
        """Convert the draws for ArviZ, as one chain. This needs ``clusterbf[arviz]``.

        Returns
        -------
        xarray.DataTree or arviz.InferenceData
            A ``posterior`` group with ``coefficients``, ``included``, ``g`` and ``sigma``. From
            sparse tables it takes what is in at least one draw in a hundred.
        """
        try:
            import arviz
        except ImportError:
            raise InputError("This needs ArviZ: pip install 'clusterbf[arviz]'.") from None
        coefficients, models = _dense(self.coefficients), _dense(self.models)
        posterior = {
            "coefficients": coefficients,
            "included": models.astype(np.int8),
            "g": self.g,
            "sigma": self.sigma,
        }
        convert = getattr(arviz, "convert_to_datatree", None) or arviz.convert_to_inference_data
        return convert(
            {name: np.array(values)[None] for name, values in posterior.items()},
            coords={"column": list(coefficients), "term": list(models)},
            dims={"coefficients": ["column"], "included": ["term"]},
        )


def _dense(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table.dtypes.iloc[0], pd.SparseDtype):
        return table
    often = {name: c.to_numpy() for name, c in table.items() if 100 * c.array.npoints >= len(table)}
    return pd.DataFrame(often, table.index)


def as_tables(problem: Problem, draws: ParameterDraws) -> Draws:
    count, size = draws.coefficients.shape
    index, held = pd.RangeIndex(count, name="draw"), indicators(draws.models, problem.p)
    dense = not problem.regression.large or count * size <= MAX_DENSE_NUMBERS
    with np.errstate(divide="ignore", over="ignore"):
        g = (1 - draws.u) / draws.u
    return Draws(
        _frame(held.astype(bool).tocsc(), index, pd.Index(problem.terms, name="term"), dense),
        pd.Series(g, index, name="g"),
        pd.Series(draws.sigma, index, name="sigma"),
        _frame(draws.coefficients, index, names(problem), dense),
    )


def _frame(matrix: csc_array, index: pd.Index, columns: pd.Index, dense: bool) -> pd.DataFrame:
    if dense:
        return pd.DataFrame(matrix.toarray(), index, columns, copy=False)
    # pandas' own from_spmatrix fills floats with NaN, and is slow on the columns that are empty.
    zeros, zero = np.zeros(len(index), matrix.dtype), matrix.dtype.type(0).item()
    arrays = dict.fromkeys(range(len(columns)), pd.arrays.SparseArray(zeros, fill_value=zero))
    for j in np.flatnonzero(np.diff(matrix.indptr)).tolist():
        arrays[j] = pd.arrays.SparseArray(_column(matrix, j), fill_value=zero)
    table = pd.DataFrame(arrays, index, copy=False)
    table.columns = columns
    return table


def _column(matrix: csc_array, j: int) -> np.ndarray:
    values, own = np.zeros(matrix.shape[0], matrix.dtype), slice(*matrix.indptr[j : j + 2])
    values[matrix.indices[own]] = matrix.data[own]
    return values


def tail_probability(level: float) -> float:
    """The probability on each side of a central interval."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"The level is a probability, such as 0.95: got {level!r}.")
    return (1 - float(level)) / 2


def credible_intervals(
    problem: Problem, draws: ParameterDraws, tail: float, given_inclusion: bool
) -> pd.DataFrame:
    """Quantiles are order statistics, never blends of two, so one within the spike is exactly 0."""
    coefficients = draws.coefficients
    count, size = coefficients.shape
    used, held = np.full(size, count), None
    if given_inclusion:
        held = holding(problem, draws.models, problem.reported.source).tocsc()
        used = np.diff(held.indptr).astype(int)
    rows = np.where(used[:, None] > 0, np.zeros(3), np.nan)
    for j in np.flatnonzero(
        (used > 0) & (np.diff(coefficients.indptr) + 1 >= tail * used)
    ).tolist():
        values = _column(coefficients, j)[... if held is None else _column(held, j)]
        rows[j] = np.quantile(values, [tail, 0.5, 1 - tail], method="inverted_cdf")
    table = pd.DataFrame(rows, names(problem), ["lower", "median", "upper"])
    return table.assign(draws=used)
