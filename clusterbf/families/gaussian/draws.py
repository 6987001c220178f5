"""Independent draws from the posterior."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csc_array, csr_array

from clusterbf._util.checks import whole
from clusterbf.errors import InputError
from clusterbf.families.gaussian.drawn import scattered
from clusterbf.models import Models
from clusterbf.posterior import coefficients as averaging
from clusterbf.posterior.rescaling import flags, holding, rescaling
from clusterbf.posterior.view import View
from clusterbf.problem.least_squares import Fits, fit_models, ranks_and_ratios
from clusterbf.problem.problem import Problem

MOST_DRAWS = 1_000_000
_MOST_DENSE = 1 << 24
"""Numbers in a table of draws of a large regression."""


class Drawing(NamedTuple):
    """How to draw, as the user gave it."""

    number: int
    seed: int
    workers: int | None


class Sample(NamedTuple):
    """Draws of the model, u = 1/(1 + g) and σ, the last for a response of unit length.

    `fits` are those of the distinct models, and draw i has the one at position `which[i]`.
    """

    models: Models
    u: np.ndarray
    sigma: np.ndarray
    fits: list[Fits]
    which: np.ndarray

    def drew(self, fits: Fits) -> tuple[np.ndarray, np.ndarray]:
        """The draws whose models are in this batch, and the row of each in it."""
        draws = np.flatnonzero(np.isin(self.which, fits.positions))
        return draws, np.searchsorted(fits.positions, self.which[draws])


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """One row for each draw.

    `models` has a flag for each term, and `coefficients` is 0 where no term adds to one. `g` is
    infinite under `bic`, which doesn't shrink. With many columns the two tables are sparse.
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
        """The draws as ArviZ's `posterior` group, in one chain.

        From sparse tables it takes what is in at least one draw in a hundred.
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


class DrawSource:
    """Keeps the last models drawn, which can cost a pass, for the next call with the same seed."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._last: tuple[tuple[int, int], Models] | None = None

    def sample(self, model: Models | None, count: int, seed: int, workers: int | None) -> Sample:
        """Within one model or, for None, over all."""
        count, seed = whole("The count of draws", count, 1, MOST_DRAWS), whole("The seed", seed, 0)
        models = self.models(count, seed, workers) if model is None else model[np.zeros(count, int)]
        return _given_models(self.view, models, np.random.default_rng([seed, 1]))

    def draws(self, count: int, seed: int, workers: int | None) -> Draws:
        return _as_tables(self.view.problem, *self.coefficients(count, seed, workers))

    def coefficients(self, count: int, seed: int, workers: int | None) -> tuple[Sample, csc_array]:
        drawn = self.sample(None, count, seed, workers)
        return drawn, _coefficients(self.view.problem, drawn, np.random.default_rng([seed, 2]))

    def models(self, count: int, seed: int, workers: int | None) -> Models:
        pair, last = self.view.require_pair("Draws"), self._last
        workers = None if workers is None else whole("The number of workers", workers)
        if seed == 0 and count <= len(kept := self.view.estimate.kept_draws(pair)):
            return kept[:count]
        if last is None or last[0] != (count, seed):
            rng = np.random.default_rng([seed, 0])
            models = self.view.estimate.draw_models(pair, count, rng, workers)
            last = self._last = (count, seed), models
        return last[1]


def _given_models(view: View, models: Models, rng: np.random.Generator) -> Sample:
    """g given each model, and then σ² ~ inverse gamma((n − k0)/2, (u + tQ)/2), t = 1 − u."""
    problem = view.problem
    _, first, which = np.unique(models.places(), return_index=True, return_inverse=True)
    fits = list(fit_models(problem, models[first]))
    rank, q = ranks_and_ratios(fits)
    u = view.prior.draw_shrinkage(rank[which], q[which], problem.effective_size(models), rng)
    variance = (u + (1 - u) * q[which]) / rng.chisquare(problem.residual_df, len(models))
    return Sample(models, u, np.sqrt(variance), fits, which)


def _coefficients(problem: Problem, drawn: Sample, rng: np.random.Generator) -> csc_array:
    """β ~ N(t β̂, t σ² (VᵀV)⁻¹), and then the coefficients of X0."""
    order, parts = [], []
    for fits in drawn.fits:
        draws, rows = drawn.drew(fits)
        t, sigma = 1 - drawn.u[draws, None], drawn.sigma[draws, None]
        normal = rng.standard_normal((len(draws), fits.columns.shape[1]))
        noise = np.transpose([(fits.root[rows, j] * normal).sum(1) for j in range(normal.shape[1])])
        noise = np.sqrt(t) * sigma * noise.reshape(normal.shape)
        beta = t * fits.estimate[rows] + noise
        parts.append(scattered(beta, fits.columns[rows], len(problem.columns)))
        order.append(draws)
    offset, slope, root = rescaling(problem)
    normal = drawn.sigma[:, None] * rng.standard_normal((len(drawn.u), root.shape[1]))
    fixed = csr_array(np.column_stack([np.ones(len(normal)), normal]))
    rest = fixed @ sparse.hstack([csr_array(offset[:, None]), root]).T
    return (sparse.vstack(parts, "csr")[np.argsort(np.concatenate(order))] @ slope.T + rest).tocsc()


def _as_tables(problem: Problem, drawn: Sample, coefficients: csc_array) -> Draws:
    index = pd.RangeIndex(len(drawn.u), name="draw")
    dense = not problem.regression.large or len(index) * coefficients.shape[1] <= _MOST_DENSE
    held = flags(drawn.models, problem.p).astype(bool).tocsc()
    with np.errstate(divide="ignore", over="ignore"):
        g = (1 - drawn.u) / drawn.u
    return Draws(
        _frame(held, index, pd.Index(problem.terms, name="term"), dense),
        pd.Series(g, index, name="g"),
        pd.Series(drawn.sigma * problem.regression.lengths[-1], index, name="sigma"),
        _frame(coefficients, index, averaging.names(problem), dense),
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


def tail(level: float) -> float:
    """The probability on each side of a central interval."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"The level is a probability, such as 0.95: got {level!r}.")
    return (1 - float(level)) / 2


def intervals(
    problem: Problem, drawn: Sample, coefficients: csc_array, side: float, given_inclusion: bool
) -> pd.DataFrame:
    """Quantiles are drawn values, never blends of two, so one inside the spike is exactly 0."""
    count, size = coefficients.shape
    used, held = np.full(size, count), None
    if given_inclusion:
        held = holding(problem, drawn.models, problem.reported.source).tocsc()
        used = np.diff(held.indptr).astype(int)
    rows = np.where(used[:, None] > 0, np.zeros(3), np.nan)
    for j in np.flatnonzero(
        (used > 0) & (np.diff(coefficients.indptr) + 1 >= side * used)
    ).tolist():
        values = _column(coefficients, j)[... if held is None else _column(held, j)]
        rows[j] = np.quantile(values, [side, 0.5, 1 - side], method="inverted_cdf")
    table = pd.DataFrame(rows, averaging.names(problem), ["lower", "median", "upper"])
    return table.assign(draws=used)
