"""`fit` and `fit_arrays`. `clusterbf.options` has each option's default and check."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from clusterbf._util.checks import flag
from clusterbf._util.warn import warn, warn_of_cautions
from clusterbf.analysis.build import build_problem
from clusterbf.analysis.pipeline import prepare, solve, with_method
from clusterbf.analysis.resume import with_input
from clusterbf.design.formula.arrays import design_from_arrays
from clusterbf.errors import ReliabilityWarning
from clusterbf.families.registry import (
    response_reader,
)
from clusterbf.options import (
    Execution,
    FamilyName,
    Missing,
    ReadOptions,
    Settings,
    refusing_unknown,
)
from clusterbf.posterior.observed import Source
from clusterbf.priors.models import ModelPriorLike
from clusterbf.problem.problem import Problem
from clusterbf.report.notes import warnings_of
from clusterbf.result import Result

if TYPE_CHECKING:
    from distributed import Client


@refusing_unknown
def fit(
    formula: str,
    data: Any,
    *,
    always: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    weights: str | ArrayLike | None = None,
    missing: Missing = None,
    prior: str | Sequence[str] = Settings.prior,
    model_prior: ModelPriorLike | Sequence[ModelPriorLike] = Settings.model_prior,
    family: FamilyName | None = None,
    heredity: Literal["strong", "weak"] | None = None,
    exclusive: str | Sequence[str] = Settings.exclusive,
    dilution: float = Settings.dilution,
    max_size: int | None = None,
    top: int | Literal["all"] = Settings.top,
    average: bool | None = None,
    tolerance: float = Settings.tolerance,
    method: Literal["auto", "exact", "sample"] = Settings.method,
    precision: float = Settings.precision,
    seed: int = Settings.seed,
    out: str | PathLike[str] | None = None,
    force: bool = Execution.force,
    checkpoint_every: float = Execution.checkpoint_every,
    quiet: bool = Execution.quiet,
    backend: Literal["threads", "dask", "mpi"] | None = None,
    workers: int | None = None,
    scheduler: str | PathLike[str] | None = None,
    client: "Client | None" = None,
    chunk_bits: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip_rows: int | None = None,
) -> Result:
    """The posterior over every subset of the formula's terms.

        P(model | y) = B(model)·P(model) / Σ B·P

    `data` is a pandas or polars DataFrame, or the path of a table. The options are those of
    `clusterbf run`:

    always            terms that are in every model, such as "a + b"
    absorb            fixed effects, such as "firm + year": factors, whatever the columns hold
    weights           row weights: a column, an expression such as "1/sd^2", or an array
    missing           codes for missing values: -999, "income=-999", a list of such, or "none"
    family            "gaussian", "binomial", "poisson", "quasibinomial" or "quasipoisson"
    prior             "robust" by default; a list gives every prior from one pass
    model_prior       "auto" by default; one, or a list
    top               how many of the best models to keep: 1,000 by default, or "all"
    heredity          "strong" or "weak"
    exclusive         terms of which a model has at most one, such as "a + b + c"; or a list of sets
    dilution          multiplies a model's prior by its correlations' determinant, to this power
    max_size          the most terms that a model may have
    average           True: exact coefficients. False: none. None: exact where that is cheap
    tolerance         skip models whose total probability is proved to be below this
    method            "exact", "sample", or by default "auto": exact where that is within reach
    precision, seed   sample until no inclusion probability has a larger standard error; 0.001, 0
    out               the result file; the run saves checkpoints beside it, and resumes from them
    force             replace what another analysis left at `out`
    checkpoint_every  seconds; 60 by default
    backend           "threads" (the default), "dask" or "mpi"
    workers           threads, local Dask processes, or threads in each MPI rank
    client, scheduler a Dask client, or the address or scheduler file of a cluster
    quiet             say nothing on standard error
    chunk_bits        for tests: chunks of 2^chunk_bits models
    separator, decimal, encoding, sheet, skip_rows    how to read a file

    A `ReliabilityWarning` is raised if the sampler didn't converge, or if the data contradict the
    family, as overdispersed counts do.
    """
    make_problem, execution = prepare(locals(), on_notes=warn_of_cautions)
    source = Source(data, ReadOptions.among(locals()), weights).lasting()
    return _run(make_problem, execution, source)


@refusing_unknown
def fit_arrays(
    X: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    always: str | int | Sequence[str | int] | None = None,
    absorb: str | ArrayLike | None = None,
    weights: ArrayLike | None = None,
    missing: Missing = None,
    intercept: bool = True,
    prior: str | Sequence[str] = Settings.prior,
    model_prior: ModelPriorLike | Sequence[ModelPriorLike] = Settings.model_prior,
    family: FamilyName | None = None,
    heredity: Literal["strong", "weak"] | None = None,
    exclusive: str | Sequence[str] = Settings.exclusive,
    dilution: float = Settings.dilution,
    max_size: int | None = None,
    top: int | Literal["all"] = Settings.top,
    average: bool | None = None,
    tolerance: float = Settings.tolerance,
    method: Literal["auto", "exact", "sample"] = Settings.method,
    precision: float = Settings.precision,
    seed: int = Settings.seed,
    out: str | PathLike[str] | None = None,
    force: bool = Execution.force,
    checkpoint_every: float = Execution.checkpoint_every,
    quiet: bool = Execution.quiet,
    backend: Literal["threads", "dask", "mpi"] | None = None,
    workers: int | None = None,
    scheduler: str | PathLike[str] | None = None,
    client: "Client | None" = None,
    chunk_bits: int | None = None,
) -> Result:
    """`fit` for a matrix X, whose columns are the candidates, and a response y.

    `absorb` has the rows' ids, with a column for each factor, or names columns of X.
    """
    given = dict(locals())
    settings, execution = Settings.among(locals()), Execution.among(locals())
    intercept = flag("intercept", intercept)
    codes = ReadOptions.among(locals()).missing or ()

    def make_problem() -> Problem:
        design = design_from_arrays(
            X,
            y,
            names=names,
            always=always,
            absorb=absorb,
            weights=weights,
            intercept=intercept,
            missing=codes,
            reader=response_reader(settings.family),
        )
        problem = with_input(build_problem(design, settings), given)
        warn_of_cautions(problem.notes)
        return with_method(problem, settings, execution)

    source = Source.of_arrays(X, y, weights, names, absorb)
    return _run(make_problem, execution, source)


def _run(make_problem: Callable[[], Problem], execution: Execution, source: Source) -> Result:
    """Runs the analysis. What its summary would lead with is also raised as warnings."""
    result = solve(make_problem, execution)
    for doubt in warnings_of(result.views):
        warn(doubt, ReliabilityWarning)
    return replace(result, source=source)
