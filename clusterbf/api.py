"""The Python interface: the functions that run analyses. `clusterbf.options` has the checks."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from clusterbf._util.messages import analyses_text
from clusterbf._util.warn import warn, warn_of_cautions
from clusterbf.analysis.pipeline import MakeProblem, prepare, prepare_arrays, solve
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.options import (
    BatchOptions,
    Execution,
    FamilyName,
    Missing,
    ReadOptions,
    Settings,
    Variables,
    check_known,
    refusing_unknown,
)
from clusterbf.posterior.observed import Source
from clusterbf.priors.models import ModelPriorLike
from clusterbf.report.notes import warnings_of
from clusterbf.result import Result

if TYPE_CHECKING:
    from distributed import Client

    from clusterbf.analysis.batch_results import BatchResults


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
    vcov: str | None = None,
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
    r"""Bayesian variable selection and model averaging over the terms of a formula.

    Each subset γ of the candidate terms is a model. Its posterior probability is

    .. math:: P(\gamma \mid y) = \frac{B(\gamma) P(\gamma)}{\sum_\delta B(\delta) P(\delta)},

    where P(γ) is the model prior and B(γ) is the Bayes factor against the null model, which has
    no candidate. The sum is enumerated exactly where that is within reach, and is otherwise
    estimated by Markov chain Monte Carlo (MCMC), with standard errors.

    The options are those of ``clusterbf run``. For each, None stands for the default.

    Parameters
    ----------
    formula : str
        The response and the candidate terms, in R's notation: ``"y ~ a + log(b) + a:c"``, or
        ``"y ~ ."`` for all other columns. A factor is one term, whatever its number of levels.
    data : DataFrame, str or path-like
        A pandas or polars DataFrame, or the path of a table, such as a CSV, Parquet, Excel, Stata,
        SPSS, SAS or R file. Rows with a missing value are dropped, with a warning.
    always : str or list of str, optional
        Terms that are in every model, as in ``"a + b"``. They stop being candidates.
    absorb : str or list of str, optional
        Columns whose fixed effects are in every model, as in ``"firm + year"``. Each is a factor,
        whatever it holds.
    weights : str or array-like of shape (n,), optional
        Row weights: a column, an expression such as ``"1/sd^2"``, or the numbers themselves. In a
        linear model a row's variance is σ²/weight.
    missing : number, str, list or dict, optional
        Codes that stand for missing values: ``-999``, ``"income=-999"``, a list of such, a dict
        from column to codes, or ``"none"`` to take every number as it is.
    prior : str or list of str, default "robust"
        The prior on a model's coefficients, which sets the Bayes factors: a g-prior or a mixture
        of them, such as ``"zellner-siow"`` or ``"g(100)"``, or a criterion such as ``"bic"``.
        A list gives the posterior under each, from one run: see :meth:`Result.under`.
    model_prior : str, list or dict, default "auto"
        The prior on the models: a name such as ``"scott-berger"``, ``"uniform"`` or
        ``"bernoulli(0.2)"``; a list of p + 1 masses for the model sizes 0 to p; a dict of prior
        inclusion probabilities by term; or a list of any of these.
    family : str, optional
        The distribution of the response: "gaussian", "binomial", "poisson", "negative-binomial",
        "quasibinomial", "quasipoisson" or "cox". The default is the Gaussian linear model, or Cox
        regression for ``Surv(time, status)``. A response of two values needs its family named.
    vcov : str, optional
        The errors' covariance in a linear model: ``"iid"``, ``"hetero"``, or ``"cluster(state)"``
        for errors that are correlated among the rows with one value of that column. The default
        is ``"iid"`` with a check, whose failure is a warning, or with `absorb` an error.
    heredity : {"strong", "weak"}, optional
        Allows a product or a power only in models that have all of its main effects ("strong"),
        or at least one ("weak").
    exclusive : str or list of str, optional
        A set of terms of which a model has at most one, as in ``"a + b + c"``, or a list of sets.
    dilution : float, default 0
        Multiplies a model's prior by the determinant of its columns' correlation matrix, raised to
        this power, so that models with nearly redundant terms get less.
    max_size : int, optional
        The most candidate terms that a model may have.
    top : int or "all", default 1000
        How many of the most probable models to keep, for each pair of priors. Inclusion
        probabilities and averages cover all models, whatever this is.
    average : bool, optional
        True gives exact model-averaged coefficients, and False gives none. By default they are
        exact where that is cheap, and are otherwise estimated from a sample of models.
    tolerance : float, default 0
        Lets the enumeration prune models (branch and bound) whose total posterior probability is
        proved to be below this.
    method : {"auto", "exact", "sample"}, default "auto"
        Enumeration, or MCMC. "auto" enumerates where that is within reach.
    precision : float, default 0.005
        MCMC runs until no inclusion probability has a larger Monte Carlo standard error.
    seed : int, default 0
        The seed of the MCMC sampler. It gives one result on every backend.
    out : str or path-like, optional
        The HDF5 file to which the result is saved. The run keeps checkpoints beside it, and the
        same call resumes from those. If the file already holds this analysis, it is only read.
    force : bool, default False
        Replaces what another analysis left at `out`, and repeats a finished one.
    checkpoint_every : float, default 60
        The seconds between checkpoints.
    quiet : bool, default False
        Prints no forecast and no progress on standard error.
    backend : {"threads", "dask", "mpi"}, optional
        Where the models are computed. The default is "threads", or "dask" with a `client` or a
        `scheduler`. Under MPI every rank makes the same call, and gets the result.
    workers : int, optional
        The number of threads or local Dask processes: by default, one for each usable core. Under
        MPI, the threads in each rank.
    scheduler : str or path-like, optional
        The address or the scheduler file of a Dask cluster to join.
    client : distributed.Client, optional
        An open client of a Dask cluster. It is left open.
    chunk_bits : int, optional
        For tests: divides an enumeration into chunks of 2^chunk_bits models.
    separator : str, optional
        The character between the cells of a text file. This and the next four options are by
        default inferred from the file.
    decimal : {".", ","}, optional
        The decimal mark of a text file.
    encoding : str, optional
        The encoding of the file's text, such as ``"cp1252"``.
    sheet : str or int, optional
        The table to read, in a file that has several.
    skip_rows : int, optional
        The number of lines above the header.

    Returns
    -------
    Result
        The inclusion probabilities, the top models and the model-averaged coefficients, with
        methods for predictions and further questions.

    Raises
    ------
    InputError
        If an option or the data can't be used. The message names the cause and the remedy.
    RunError
        If the run can't finish, as on a full disk.

    Warns
    -----
    ReliabilityWarning
        If the sampler didn't converge, or if the data contradict the family, as overdispersed
        counts do.

    See Also
    --------
    fit_arrays : The same analysis of a matrix, with no formula.
    fit_summary : The same analysis of z scores and an LD matrix.
    fit_many : Many analyses in one run.
    compare_models : Bayes factors among a few models that you write out.
    load : Opens a saved result.

    Examples
    --------
    Which of four ingredients explain the heat that Hald's cements give off?

    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ x1 + x2 + x3 + x4", "jobs/data/hald.csv")
    >>> result.models
    16
    >>> result.inclusion.round(2).to_dict()
    {'x1': 0.98, 'x2': 0.76, 'x3': 0.27, 'x4': 0.42}

    One run can compare several priors:

    >>> both = cbf.fit("y ~ .", "jobs/data/hald.csv", prior=["robust", "bic"])
    >>> both.under("bic").prior
    'bic'
    """
    options = dict(locals())
    make_problem, execution = prepare(options, on_notes=warn_of_cautions)
    source = Source(data, ReadOptions.among(options), weights).lasting()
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
    vcov: str | None = None,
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
    """Bayesian variable selection and model averaging over the columns of a matrix.

    This is :func:`fit` without a formula: each column of `X` is one candidate term.

    Parameters
    ----------
    X : array-like of shape (n, p)
        The candidates, as numbers, without a column for the intercept. For factors, use
        :func:`fit`.
    y : array-like of shape (n,)
        The response. Under ``family="cox"`` it has the columns time and status, or start, stop
        and status.
    names : list of str, optional
        A name for each column of `X`. By default they are a DataFrame's own, or x1, x2, and so on.
    always : str, int or list of them, optional
        The columns that are in every model, by name or by position from 0.
    absorb : str or array-like of shape (n,) or (n, factors), optional
        Fixed effects: the rows' ids, with a column for each factor, or the names of such columns
        in `X`, as in ``"firm + year"``.
    weights : array-like of shape (n,), optional
        Row weights. In a linear model a row's variance is σ²/weight.
    missing : number, str, list or dict, optional
        Codes that stand for missing values, as in :func:`fit`. NaN always does.
    intercept : bool, default True
        Whether every model has an intercept.
    prior, model_prior, family
        The prior on the coefficients, the prior on the models, and the distribution of the
        response, as in :func:`fit`.
    vcov : str, optional
        The errors' covariance, as in :func:`fit`. In ``"cluster(state)"``, the ids are a column of
        `X`, which is then no candidate, or of `absorb`.
    heredity, exclusive, dilution, max_size
        Restrictions and weights on the models, as in :func:`fit`. Heredity needs the products and
        powers of a formula, so here it is refused.
    top, average
        How many models to keep, and how to average the coefficients, as in :func:`fit`.
    tolerance, method, precision, seed
        Enumeration or MCMC, and their accuracy, as in :func:`fit`.
    out, force, checkpoint_every, quiet
        The result file, its checkpoints and the messages, as in :func:`fit`.
    backend, workers, scheduler, client, chunk_bits
        Where the models are computed, as in :func:`fit`.

    Returns
    -------
    Result
        As from :func:`fit`. Its ``predict`` takes a matrix with the columns of `X`.

    Raises
    ------
    InputError
        If an option or the data can't be used.
    RunError
        If the run can't finish.

    Warns
    -----
    ReliabilityWarning
        If the sampler didn't converge, or if the data contradict the family.

    Examples
    --------
    >>> import numpy as np
    >>> import clusterbf as cbf
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 4))
    >>> y = 1 + X[:, 0] - X[:, 2] + rng.normal(size=200)
    >>> result = cbf.fit_arrays(X, y, names=["a", "b", "c", "d"])
    >>> list(result.inclusion.index[result.inclusion > 0.5])
    ['a', 'c']
    """
    make_problem, execution = prepare_arrays(dict(locals()), on_notes=warn_of_cautions)
    return _run(make_problem, execution, Source.of_arrays(X, y, weights, names, absorb))


def fit_summary(
    z: Any,
    ld: Any,
    n: float | None = None,
    names: Sequence[str] | None = None,
    *,
    mismatch: Literal["stop", "drop", "keep"] = "stop",
    **options: Any,
) -> Result:
    """Bayesian variable selection in a linear model, from summary statistics: fine-mapping.

    With the sample's own LD, the probabilities are those that :func:`fit` gives from the rows. LD
    that doesn't fit the z scores, as from a reference panel, is corrected, with a warning.

    Parameters
    ----------
    z : array-like of shape (p,), DataFrame, str or path-like
        Each variant's β̂/se from its own regression. A table or file, such as FINEMAP's ``.z`` or
        one in GWAS-SSF, has the column ``z``, or ``beta`` with ``se`` or ``standard_error``.
    ld : array-like of shape (p, p), str or path-like
        The variants' signed correlations r, in the order of `z`. A file is a square matrix: as
        text, as PLINK's ``.bin``, or as ``.npy``.
    n : float
        The sample size. It may be left out only if the table has a column ``n``.
    names : list of str, optional
        A name for each variant. By default they are the table's or the Series's own, or x1, x2,
        and so on.
    mismatch : {"stop", "drop", "keep"}, default "stop"
        What to do with variants whose z contradicts the rest, as a flipped allele's does. Only
        "keep" goes on if the LD hardly fits the scores at all.
    **options
        Those of :func:`fit` that need no rows, such as `always`, `prior`, `precision` and `out`.

    Returns
    -------
    Result
        Its coefficients are for standardised variants and response. It makes no predictions.

    Raises
    ------
    InputError
        If an allele is likely flipped, if the matrix is not one of correlations between these
        variants, or if an option needs rows.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> ld = [[1, 0.98, 0.1], [0.98, 1, 0.1], [0.1, 0.1, 1]]
    >>> result = cbf.fit_summary([7.0, 6.9, 0.4], ld, 5000, names=["rs1", "rs2", "rs3"])
    >>> list(result.credible_sets()["terms"])
    [('rs1', 'rs2')]
    """
    check_known(options, Variables, Settings, Execution, ReadOptions)
    if ld is None:
        raise InputError("Summary statistics need the LD matrix: fit_summary(z, ld, n).")
    options |= {"data": z, "ld": ld, "n": n, "names": names, "mismatch": mismatch}
    return _run(*prepare(options, on_notes=warn_of_cautions), None)


def fit_many(analyses: Any = None, **options: Any) -> "BatchResults":
    """Run many analyses as one job, on any backend. Each gives what it would give alone.

    An analysis that fails stops no other. With `out`, the same call resumes: it repeats nothing
    that finished, and runs the failed analyses again.

    Parameters
    ----------
    analyses : dict, DataFrame, str or path-like, optional
        A dict from each analysis's name to its options: the arguments of :func:`fit`,
        :func:`fit_arrays` or :func:`fit_summary`. Or a batch table, with a row for each analysis:
        the column ``name`` labels it, and the others are job-file keys. Paths in a file are
        relative to it.
    **options
        The options that the analyses share unless they give their own, and those of the run, such
        as `out`, `backend` and `workers`. In place of `analyses`, ``responses="a + b"`` or
        ``"gene_*"`` gives one analysis for each of those columns of `data`. The `formula` then
        starts with ``~``.

    Returns
    -------
    BatchResults
        A mapping from names to results. Without `out` it is held in memory.

    Raises
    ------
    InputError
        If the batch as a whole can't be used.

    Warns
    -----
    ReliabilityWarning
        If any analysis failed, or has a warning.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> analyses = {name: {"data": f"jobs/data/{name}.csv"} for name in ("hald", "uscrime")}
    >>> results = cbf.fit_many(analyses, formula="y ~ .")
    >>> results["hald"].median_model
    ('x1', 'x2')
    >>> list(results.inclusion)
    ['analysis', 'term', 'inclusion', 'inclusion_se']
    """
    from clusterbf.batch.analyses import ANALYSIS_KEYS
    from clusterbf.batch.pipeline import prepare_batch, solve_batch

    check_known(options, Execution, BatchOptions, also=ANALYSIS_KEYS)
    results = solve_batch(*prepare_batch({"batch": analyses} | options))
    for kind, messages in ("errors", results.errors), ("warnings", results.warnings):
        for name, first in list(messages.items())[:1]:
            said = f"{analyses_text(len(messages))} had {kind}, which results.{kind} lists"
            warn(f"{said}. The first is {name}: {first}", ReliabilityWarning)
    return results


def _run(make_problem: MakeProblem, execution: Execution, source: Source | None) -> Result:
    """Runs the analysis, raises the summary's warnings, and lets the result find its rows."""
    result = solve(make_problem, execution)
    for message in warnings_of(result.views):
        warn(message, ReliabilityWarning)
    return replace(result, source=source)
