"""Every option, declared once with its default, its check and its help text.

The Python interface, the command line and job files all take their options from the groups below,
so they refuse the same values in the same words. Only the form of a value is checked here. The
names of families and priors are checked where those are defined.

This module imports no numerical library, so that --help is instant.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, ParamSpec, Self, TypeVar

from clusterbf._util import checks
from clusterbf._util.messages import Say, say, say_nothing
from clusterbf.errors import InputError, unknown

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")
FamilyName = Literal[
    "gaussian", "binomial", "poisson", "negative-binomial", "quasibinomial", "quasipoisson", "cox"
]
Codes = str | float | Sequence[str | float]
Missing = Codes | Mapping[str, Codes] | None


def refusing_unknown(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Makes a misspelt keyword an InputError that suggests the nearest, as in a job file."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Value:
        check_known(keywords, also=known)
        return function(*arguments, **keywords)

    return checked


class Option(NamedTuple):
    """The declaration of one option.

    check    takes the option's name and a value, and returns the value in one form or raises
    kind     the type that the command line parses, or None for an option of Python alone
    metavar  stands for the value in --help
    help     empty for an option that --help and job files don't offer
    """

    name: str
    default: Any
    check: checks.Check
    kind: Any
    metavar: str
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def _option(default: Any, check: checks.Check, kind: Any, metavar: str, help: str) -> Any:
    return field(default=default, metadata={"option": (check, kind, metavar, help)})


def _switch(default: bool | None, help: str) -> Any:
    return _option(default, checks.flag, bool, "", help)


@dataclass(frozen=True)
class OptionGroup:
    """A set of options, whose values are checked on construction. None stands for the default."""

    @classmethod
    @functools.cache
    def options(cls) -> tuple[Option, ...]:
        """The declarations of the group's options."""
        return tuple(
            Option(each.name, each.default, *each.metadata["option"]) for each in fields(cls)
        )

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """The group, from those entries of `given` that are its options."""
        return cls(**{each.name: given[each.name] for each in cls.options() if each.name in given})

    @classmethod
    @functools.cache
    def _defaults(cls) -> dict[str, Any]:
        """Each in the form that its check gives it."""
        return {
            each.name: None if each.default is None else each.check(each.flag, each.default)
            for each in cls.options()
        }

    def __post_init__(self) -> None:
        defaults = self._defaults()
        for option in self.options():
            value = getattr(self, option.name)
            if value is None or value is option.default:
                value = defaults[option.name]
            else:
                value = option.check(option.flag, value)
            object.__setattr__(self, option.name, value)


def check_known(names: Iterable[str], *groups: type[OptionGroup], also: Iterable[str] = ()) -> None:
    """Raises an InputError for a name that is neither an option of these groups nor in `also`."""
    known = [*(option.name for group in groups for option in group.options()), *also]
    for name in names:
        if name not in known:
            raise unknown("option", name, known)


@dataclass(frozen=True)
class Variables(OptionGroup):
    """The role of each column of the table."""

    formula: str = _option(
        "",
        checks.formula,
        str,
        "TEXT",
        'The response and the candidate terms, as in "y ~ ." or "y ~ a*b".',
    )
    always: Sequence[str] | None = _option(
        None, checks.texts, str, "TERMS", 'Terms in every model, as in "a + b".'
    )
    absorb: Sequence[str] | None = _option(
        None,
        checks.texts,
        list[str],
        "COLUMNS",
        'Fixed effects in every model, as in "firm + year".',
    )
    weights: Any = _option(
        None,
        checks.weights,
        str,
        "COLUMN",
        'Row weights: a column, or an expression such as "1/sd^2".',
    )


@dataclass(frozen=True)
class SummaryOptions(OptionGroup):
    """For an analysis of summary statistics, which has no rows and no formula."""

    ld: Any = _option(
        None,
        checks.path_or_array,
        str,
        "FILE",
        "The variants' correlation (LD) matrix. The data file then holds their summary statistics.",
    )
    n: int | None = _option(None, checks.sample_size, float, "N", "With --ld: the sample size.")
    mismatch: Literal["stop", "drop", "keep"] = _option(
        "stop",
        checks.one_of("stop", "drop", "keep"),
        str,
        "stop|drop|keep",
        "With --ld: what to do with variants whose z contradicts the LD.",
    )


@dataclass(frozen=True)
class BatchOptions(OptionGroup):
    """The two ways to ask for many analyses in one run."""

    batch: Any = _option(
        None,
        checks.path_or_array,
        str,
        "TABLE",
        "One analysis for each row: the column name labels it, and the others are job-file keys.",
    )
    responses: Sequence[str] | None = _option(
        None,
        checks.texts,
        list[str],
        "COLUMNS",
        'One analysis for each, as in "a + b" or "gene_*". The formula then starts with ~.',
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch is not None and self.responses is not None:
            raise InputError("Give --batch or --responses, not both.")

    @property
    def asked(self) -> bool:
        return self.batch is not None or self.responses is not None


def _family(name: str, value: Any) -> str:
    """The registry of families checks the name itself, before any data are read."""
    if not checks.text(name, value):
        raise InputError(f"{name} is empty. Name a family, such as gaussian, or leave it out.")
    return str(value).casefold()


def _vcov(name: str, value: Any) -> str:
    given = checks.text(name, value).strip()
    if given.casefold() in ("iid", "hetero"):
        return given.casefold()
    if column := cluster_column(given):
        return f"cluster({column})"
    raise InputError(
        f'{name} takes iid, hetero or cluster(COLUMN), as in "cluster(state)", not {value!r}.'
    )


def cluster_column(vcov: str | None) -> str:
    """The COLUMN of --vcov cluster(COLUMN), without any backticks, or else ""."""
    found = re.fullmatch(r"(?is)cluster\s*\((.*)\)", vcov or "")
    return found[1].strip().strip("`") if found else ""


@dataclass(frozen=True)
class Settings(OptionGroup):
    """The statistical options: the family, the priors, the model space and the method."""

    prior: Sequence[str] = _option(
        "robust",
        checks.texts,
        list[str],
        "NAME",
        "The prior on the coefficients, such as zellner-siow or bic.",
    )
    model_prior: Sequence[Any] = _option(
        "auto",
        checks.model_priors,
        list[str],
        "NAME",
        "The prior on the models, such as scott-berger or uniform.",
    )
    family: str | None = _option(
        None,
        _family,
        str,
        "NAME",
        "The distribution of the response: gaussian (the default), binomial (logistic), poisson, "
        "negative-binomial, quasibinomial, quasipoisson, or cox, which Surv(time, status) implies.",
    )
    vcov: str | None = _option(
        None,
        _vcov,
        str,
        "iid|hetero|cluster(COLUMN)",
        "The errors' covariance, in a linear model. By default it is iid, which is checked.",
    )
    heredity: str | None = _option(
        None,
        checks.one_of("strong", "weak", "none"),
        str,
        "strong|weak",
        "A product or power needs all of its main effects (strong), or at least one (weak).",
    )
    exclusive: Sequence[str] = _option(
        (),
        checks.texts,
        list[str],
        "TERMS",
        'A model has at most one of these terms, as in "a + b + c".',
    )
    dilution: float = _option(
        0.0,
        checks.power,
        float,
        "POWER",
        "Multiply a model's prior by det(its correlation matrix)^POWER.",
    )
    max_size: int | None = _option(
        None, checks.whole, int, "S", "The most terms that a model may have."
    )
    top: int | Literal["all"] = _option(
        1000,
        checks.whole_or_all,
        str,
        "K|all",
        "How many of the most probable models to keep, for each pair of priors.",
    )
    average: bool | None = _switch(
        None,
        "Exact model-averaged coefficients, or none. By default they are exact where that is "
        "cheap, and otherwise from a sample of models.",
    )
    tolerance: float = _option(
        0.0,
        checks.small_probability,
        float,
        "EPS",
        "Prune models whose total posterior probability is proved to be below EPS.",
    )
    method: Literal["auto", "exact", "sample"] = _option(
        "auto",
        checks.one_of("auto", "exact", "sample"),
        str,
        "auto|exact|sample",
        "Enumerate the models, or sample them by MCMC. auto enumerates where that is within reach.",
    )
    precision: float = _option(
        0.005,
        checks.standard_error,
        float,
        "SE",
        "Sample until no inclusion probability has a larger Monte Carlo standard error.",
    )
    seed: int = _option(0, checks.seed, int, "N", "The seed of the MCMC sampler, 0 by default.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.prior or not self.model_prior:
            raise InputError("Give at least one prior and one model prior.")
        if self.method == "sample" and self.tolerance:
            raise InputError("--tolerance is for exact runs. To sample, give --precision instead.")


def _backend(name: str, value: Any) -> str:
    if checks.text(name, value).casefold() == "slurm":
        raise InputError("SLURM has a command of its own: use clusterbf submit.")
    return checks.one_of("threads", "dask", "mpi")(name, value)


@dataclass(frozen=True)
class Execution(OptionGroup):
    """Where and how a run is carried out. None of it changes the result.

    `client` is for Python alone. `chunk_bits` is for tests, which need many small chunks.
    """

    out: Path | None = _option(
        None, checks.file_name, str, "RESULT.h5", "The result file. Checkpoints are kept beside it."
    )
    force: bool = _switch(False, "Replace the result or checkpoints of another analysis.")
    checkpoint_every: float = _option(
        60.0, checks.seconds, float, "SECONDS", "The time between checkpoints."
    )
    quiet: bool = _switch(False, "Print no forecast and no progress.")
    backend: str | None = _option(
        None,
        _backend,
        str,
        "threads|dask|mpi",
        "Where the models are computed; threads by default.",
    )
    workers: int | None = _option(
        None,
        checks.whole,
        int,
        "N",
        "The number of threads, of local Dask processes, or of threads in each MPI rank.",
    )
    scheduler: str | None = _option(
        None, checks.location, str, "ADDRESS", "Join a Dask cluster, by address or scheduler file."
    )
    client: Any = _option(None, checks.anything, None, "", "")
    chunk_bits: int | None = _option(None, checks.count, int, "BITS", "")

    def __post_init__(self) -> None:
        super().__post_init__()
        joins = self.client is not None or self.scheduler is not None
        object.__setattr__(self, "backend", self.backend or ("dask" if joins else "threads"))
        if self.client is not None and self.scheduler is not None:
            raise InputError("Give a client or a scheduler, not both.")
        if joins and self.backend != "dask":
            raise InputError(
                f"A scheduler or client is for Dask: leave out --backend {self.backend}."
            )
        if joins and self.workers is not None:
            raise InputError("A cluster that you join has its own workers: leave out --workers.")

    @property
    def on_cluster(self) -> bool:
        """Whether the run goes to machines that the user has set up."""
        return self.backend == "mpi" or self.client is not None or self.scheduler is not None

    @property
    def say(self) -> Say:
        """Prints a line on standard error, unless the run is quiet."""
        return say_nothing if self.quiet else say


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """How to read a data file. What is None is inferred from the file."""

    separator: str | None = _option(
        None, checks.separator, str, "CHARACTER", "The character between the cells of a text file."
    )
    decimal: str | None = _option(
        None, checks.decimal_mark, str, "CHARACTER", "The decimal mark of a text file."
    )
    encoding: str | None = _option(
        None, checks.encoding, str, "NAME", "The encoding of the file's text, such as cp1252."
    )
    sheet: str | None = _option(
        None, checks.text_or_whole, str, "NAME", "The table to read, in a file that has several."
    )
    skip_rows: int | None = _option(
        None, checks.count, int, "N", "The number of lines above the header."
    )
    missing: Sequence[str] | None = _option(
        None,
        checks.codes,
        list[str],
        "CODE",
        "A code for missing values: -999, COLUMN=-999, or none.",
    )


@dataclass(frozen=True)
class Printing(OptionGroup):
    """How the command line prints a result."""

    json: bool = _switch(False, "Print the result as JSON.")


@dataclass(frozen=True)
class SlurmRequest(OptionGroup):
    """The options of `clusterbf submit` alone: what to ask of SLURM."""

    shards: int | None = _option(
        None,
        checks.whole,
        int,
        "N",
        "The number of tasks in the job array; by default from the estimated work.",
    )
    partition: str | None = _option(None, checks.text, str, "NAME", "The SLURM partition.")
    account: str | None = _option(None, checks.text, str, "NAME", "The SLURM account.")
    time: str | None = _option(
        None, checks.text_or_whole, str, "LIMIT", "Each task's time limit, as in 2:00:00."
    )
    cpus: int = _option(1, checks.whole, int, "N", "CPUs for each task.")
    memory: str | None = _option(
        None, checks.text_or_whole, str, "SIZE", "Memory for each task, as in 4G."
    )
    sbatch: Sequence[str] = _option(
        (), checks.texts, list[str], "FLAG", "Any other flag of sbatch, as in --sbatch=--qos=long."
    )
    retries: int = _option(
        10, checks.count, int, "N", "How many times unfinished work is submitted again."
    )
    dry_run: bool = _switch(False, "Write the batch scripts, and submit nothing.")
    wait: bool = _switch(False, "Wait for the jobs, and print the result.")
