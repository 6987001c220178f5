"""Every option, with its default, check and help: for Python, the command line and job files.

This module imports no numerical library, so that --help is instant.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, ParamSpec, Self, TypeVar

from clusterbf._util import checks
from clusterbf._util.messages import Say, say, say_nothing
from clusterbf.errors import InputError, unknown

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")
FamilyName = Literal["gaussian", "binomial", "poisson", "quasibinomial", "quasipoisson"]
Codes = str | float | Sequence[str | float]
Missing = Codes | Mapping[str, Codes] | None


def refusing_unknown(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Makes a misspelt keyword an InputError that offers the nearest, as on the command line."""
    known = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Value:
        for name in keywords:
            if name not in known:
                raise unknown("option", name, known)
        return function(*arguments, **keywords)

    return checked


class Option(NamedTuple):
    """`kind` is the type that the command line reads. With no `help`, it is not shown there."""

    name: str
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
    """Options whose values have passed their checks. None stands for the default."""

    @classmethod
    def options(cls) -> tuple[Option, ...]:
        return tuple(Option(each.name, *each.metadata["option"]) for each in fields(cls))

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        return cls(**{each.name: given[each.name] for each in fields(cls) if each.name in given})

    def __post_init__(self) -> None:
        for option in self.options():
            value = getattr(self, option.name)
            value = getattr(type(self), option.name) if value is None else value
            if value is not None:
                object.__setattr__(self, option.name, option.check(option.flag, value))


@dataclass(frozen=True)
class Variables(OptionGroup):
    """The part that each column of the table plays."""

    formula: str = _option(
        "", checks.formula, str, "TEXT", 'Response and candidates, as in "y ~ ." or "y ~ a*b".'
    )
    always: Sequence[str] | None = _option(
        None, checks.texts, str, "TERMS", 'Terms in every model, as in "a + b".'
    )
    absorb: Sequence[str] | None = _option(
        None, checks.texts, list[str], "COLUMNS", 'Fixed effects, as in "firm + year".'
    )
    weights: Any = _option(
        None, checks.weights, str, "COLUMN", 'Row weights: a column, or as in "1/sd^2".'
    )


@dataclass(frozen=True)
class Settings(OptionGroup):
    """The other options that change the result."""

    prior: Sequence[str] = _option(
        "robust", checks.texts, list[str], "NAME", "The coefficients' prior; robust. Repeats."
    )
    model_prior: Sequence[Any] = _option(
        "auto", checks.model_priors, list[str], "NAME", "The models' prior; auto. Repeats."
    )
    family: str | None = _option(
        None,
        lambda name, value: checks.text(name, value).casefold(),
        str,
        "NAME",
        "gaussian, binomial (logistic), poisson, quasibinomial or quasipoisson.",
    )
    heredity: str | None = _option(
        None,
        checks.one_of("strong", "weak", "none"),
        str,
        "strong|weak",
        "Products and powers need their main effects.",
    )
    exclusive: Sequence[str] = _option(
        (), checks.texts, list[str], "TERMS", 'At most one of these, as in "a + b + c". Repeats.'
    )
    dilution: float = _option(
        0.0, checks.power, float, "POWER", "Weigh a model's prior by det(correlations)^POWER."
    )
    max_size: int | None = _option(
        None, checks.whole, int, "S", "The most terms that a model may have."
    )
    top: int | Literal["all"] = _option(
        1000, checks.whole_or_all, str, "K|all", "The best models to keep for each pair; 1000."
    )
    average: bool | None = _switch(
        None, "Exact coefficients, or none. By default, from draws unless exact ones are cheap."
    )
    tolerance: float = _option(
        0.0,
        checks.small_probability,
        float,
        "EPS",
        "Skip models of total probability proved below EPS.",
    )
    method: Literal["auto", "exact", "sample"] = _option(
        "auto",
        checks.one_of("auto", "exact", "sample"),
        str,
        "auto|exact|sample",
        "By default, exact where that is within reach.",
    )
    precision: float = _option(
        0.001, checks.standard_error, float, "SE", "Sample until no error is larger; 0.001."
    )
    seed: int = _option(0, checks.seed, int, "N", "Of the sampler; 0 by default.")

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
    checkpoint_every: float = _option(60.0, checks.seconds, float, "SECONDS", "60 by default.")
    quiet: bool = _switch(False, "No estimate and no progress.")
    backend: str | None = _option(
        None, _backend, str, "threads|dask|mpi", "Where it runs; threads by default."
    )
    workers: int | None = _option(
        None, checks.whole, int, "N", "Threads, Dask processes, or threads in each MPI rank."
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
        return say_nothing if self.quiet else say


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """Each option settles what a file leaves open. None takes it from the file."""

    separator: str | None = _option(
        None, checks.separator, str, "CHARACTER", "Between the cells of a text file."
    )
    decimal: str | None = _option(
        None, checks.decimal_mark, str, "CHARACTER", "The decimal mark of a text file."
    )
    encoding: str | None = _option(
        None, checks.encoding, str, "NAME", "Of the file's text, such as cp1252."
    )
    sheet: str | None = _option(
        None, checks.text_or_whole, str, "NAME", "Which table, in a file of several."
    )
    skip_rows: int | None = _option(None, checks.count, int, "N", "Lines above the header.")
    missing: Sequence[str] | None = _option(
        None,
        checks.codes,
        list[str],
        "CODE",
        "Marks a missing value: -999, COLUMN=-999, or none. Repeats.",
    )


@dataclass(frozen=True)
class Printing(OptionGroup):
    json: bool = _switch(False, "Print the result as JSON.")


@dataclass(frozen=True)
class Request(OptionGroup):
    """What to ask of SLURM."""

    shards: int | None = _option(
        None, checks.whole, int, "N", "Tasks in the array; by default from the estimated work."
    )
    partition: str | None = _option(None, checks.text, str, "NAME", "The SLURM partition.")
    account: str | None = _option(None, checks.text, str, "NAME", "The SLURM account.")
    time: str | None = _option(
        None, checks.text_or_whole, str, "LIMIT", "Each task's time limit, as in 2:00:00."
    )
    cpus: int = _option(1, checks.whole, int, "N", "CPUs for each task; 1 by default.")
    memory: str | None = _option(
        None, checks.text_or_whole, str, "SIZE", "Memory for each task, as in 4G."
    )
    sbatch: Sequence[str] = _option(
        (), checks.texts, list[str], "FLAG", "Any other flag, as in --sbatch=--qos=long. Repeats."
    )
    retries: int = _option(
        10, checks.count, int, "N", "How often unfinished work is submitted again; 10."
    )
    dry_run: bool = _switch(False, "Write the scripts, and submit nothing.")
    wait: bool = _switch(False, "Wait for the jobs, and print the result.")
