"""Independent draws from the exact posterior."""

import sys
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterbf.engine.plan import Plan
from clusterbf.engine.problem import Problem
from clusterbf.errors import InputError, whole
from clusterbf.priors.models import members
from clusterbf.results import averaging
from clusterbf.results.fits import Fits, fit_models, ranks_and_ratios
from clusterbf.results.view import View

MOST_DRAWS = 1_000_000
_LONG_SECONDS = 90


class Sample(NamedTuple):
    """Draws of the model, u = 1/(1 + g) and σ, the last for a response of unit length.

    `fits` are those of the distinct models, and draw i has the one at position `which[i]`.
    """

    models: np.ndarray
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

    `models` has a flag for each term, and `coefficients` is 0 where a term is out. `g` is infinite
    under `bic`, which doesn't shrink.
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
        """The draws as ArviZ's `posterior` group, in one chain."""
        try:
            import arviz
        except ImportError:
            raise InputError("This needs ArviZ: pip install 'clusterbf[arviz]'.") from None
        posterior = {
            "coefficients": self.coefficients,
            "included": self.models.astype(np.int8),
            "g": self.g,
            "sigma": self.sigma,
        }
        return arviz.convert_to_inference_data(
            {name: np.array(values)[None] for name, values in posterior.items()},
            coords={"column": list(self.coefficients), "term": list(self.models)},
            dims={"coefficients": ["column"], "included": ["term"]},
        )


class Sampler:
    """Keeps the last models drawn, which can cost a pass, for the next call with the same seed."""

    def __init__(self, plan: Plan, view: View) -> None:
        self.plan, self.view = plan, view
        self._last: tuple[tuple[int, int], np.ndarray] | None = None

    def sample(self, model: int | None, count: int, seed: int, workers: int | None) -> Sample:
        """Within one model or, for None, over all."""
        count, seed = whole("The count of draws", count, 1, MOST_DRAWS), whole("The seed", seed, 0)
        models = self._models(count, seed, workers) if model is None else np.full(count, model)
        return _given_models(self.view, models, np.random.default_rng([seed, 1]))

    def draws(self, count: int, seed: int, workers: int | None) -> Draws:
        drawn = self.sample(None, count, seed, workers)
        return _with_coefficients(self.view.problem, drawn, np.random.default_rng([seed, 2]))

    def _models(self, count: int, seed: int, workers: int | None) -> np.ndarray:
        from clusterbf.engine.sampling import draw_models
        from clusterbf.engine.walker import compile_kernel

        pair, last = self.view.require_pair("Draws"), self._last
        workers = None if workers is None else whole("The number of workers", workers)
        if last is None or last[0] != (count, seed):
            compile_kernel(_say)
            self._forewarn(pair, count)
            rng = np.random.default_rng([seed, 0])
            models = draw_models(self.plan, self.view.total, pair, count, rng, workers)
            last = self._last = (count, seed), models
        return last[1]

    def _forewarn(self, pair: int, count: int) -> None:
        total = self.view.total
        mass = self.view.probability(total.chunk_mass[:, pair])
        seconds = self.plan.work[total.chunks] @ (1 - (1 - mass) ** count)
        if seconds > _LONG_SECONDS:
            _say(
                f"{count:,} draws walk the models again, for about {seconds / 60:,.0f} minutes of "
                "one core's time. Predictions without intervals need no draws."
            )


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _given_models(view: View, models: np.ndarray, rng: np.random.Generator) -> Sample:
    """g given each model, and then σ² ~ inverse gamma((n − k0)/2, (u + tQ)/2), t = 1 − u."""
    problem = view.problem
    distinct, which = np.unique(models, return_inverse=True)
    fits = list(fit_models(problem, distinct))
    rank, q = ranks_and_ratios(fits)
    u = view.prior.draw_shrinkage(rank[which], q[which], problem.effective_size(models), rng)
    variance = (u + (1 - u) * q[which]) / rng.chisquare(problem.freedom, len(models))
    return Sample(models, u, np.sqrt(variance), fits, which)


def _with_coefficients(problem: Problem, drawn: Sample, rng: np.random.Generator) -> Draws:
    """Adds β ~ N(t β̂, t σ² (VᵀV)⁻¹), and then the coefficients of X0."""
    count = len(drawn.models)
    beta = np.zeros((count, len(problem.columns)))
    for fits in drawn.fits:
        draws, rows = drawn.drew(fits)
        t, sigma = 1 - drawn.u[draws, None], drawn.sigma[draws, None]
        normal = rng.standard_normal((len(draws), fits.columns.shape[1]))
        noise = np.transpose([(fits.root[rows, j] * normal).sum(1) for j in range(normal.shape[1])])
        noise = np.sqrt(t) * sigma * noise.reshape(normal.shape)
        beta[draws[:, None], fits.columns[rows]] = t * fits.estimate[rows] + noise
    offset, slope, root = averaging.rescaling(problem)
    normal = rng.standard_normal((count, root.shape[1]))
    coefficients = offset + beta @ slope.T + drawn.sigma[:, None] * (normal @ root.T)
    index = pd.RangeIndex(count, name="draw")
    with np.errstate(divide="ignore", over="ignore"):
        g = (1 - drawn.u) / drawn.u
    return Draws(
        pd.DataFrame(members(drawn.models, problem.p), index, pd.Index(problem.terms, name="term")),
        pd.Series(g, index, name="g"),
        pd.Series(drawn.sigma * problem.regression.lengths[-1], index, name="sigma"),
        pd.DataFrame(coefficients, index, averaging.names(problem)),
    )


def tail(level: float) -> float:
    """The probability on each side of a central interval."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"The level is a probability, such as 0.95: got {level!r}.")
    return (1 - float(level)) / 2


def intervals(problem: Problem, draws: Draws, side: float, given_inclusion: bool) -> pd.DataFrame:
    """Quantiles are drawn values, never blends of two, so one inside the spike is exactly 0."""
    used = np.ones(draws.coefficients.shape, bool)
    if given_inclusion:
        used[:, len(problem.fixed_names) :] = draws.models.to_numpy()[:, problem.owners]
    rows = [
        np.quantile(values[taken], [side, 0.5, 1 - side], method="inverted_cdf")
        if taken.any()
        else np.full(3, np.nan)
        for values, taken in zip(draws.coefficients.to_numpy().T, used.T, strict=True)
    ]
    table = pd.DataFrame(rows, averaging.names(problem), ["lower", "median", "upper"])
    return table.assign(draws=used.sum(axis=0))
