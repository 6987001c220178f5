"""Job files: the options of a run in TOML, and their merging with the command line's."""

import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from clusterbf._util import checks
from clusterbf._util.files import same_file
from clusterbf.cli.parameters import RUN_OPTIONS
from clusterbf.errors import InputError, unknown
from clusterbf.options import BatchOptions, Printing, SlurmRequest

_MAX_NESTING = 8
_CHECK_BY_KEY = {
    option.name: option.check
    for group in (*RUN_OPTIONS, BatchOptions, SlurmRequest)
    for option in group.options()
    if option.help
} | dict.fromkeys(["data", "ld", "batch"], checks.text)


def gather_options(source: Path | None, given: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, with any `data`. The command line outranks a job file.

    `source` is a table or a job file, and `given` has the command line's options.
    """
    job = source if source and source.suffix.lower() == ".toml" else None
    options = read_job(job, only_set(given)) if job else only_set({"data": source})
    # Where the command line says where to run, the job file's other choice gives way.
    if given.get("scheduler"):
        options.pop("backend", None)
        options.pop("workers", None)
    if given.get("backend") in ("threads", "mpi") or given.get("workers"):
        options.pop("scheduler", None)
    options |= only_set(given)
    if job and same_file(options.get("out", ""), job):
        raise InputError(f"--out is the job file, {source}. Choose another name.")
    if "batch" in options:
        return options
    if job and "data" not in options:
        raise InputError(f'The job file {job} names no data. Add a line like: data = "table.csv"')
    if "data" not in options:
        raise InputError("There is no data file. Give a table or a job file, or else --batch.")
    if options.keys().isdisjoint(["formula", "ld", "n"]):
        raise InputError('There is no formula. Give one, as in --formula "y ~ ."')
    return options


def fit_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """The options as keywords of `clusterbf.fit`: without those for printing or for `submit`."""
    if not options.keys().isdisjoint(["ld", "batch", "responses"]):
        raise InputError("This job is not one of a formula. Call fit_summary or fit_many for it.")
    others = {option.name for option in Printing.options() + SlurmRequest.options()}
    return {name: value for name, value in options.items() if name not in others}


def only_set(given: dict[str, Any]) -> dict[str, Any]:
    """The options that were given. typer passes None or [] for the others."""
    return {name: value for name, value in given.items() if value not in (None, [])}


def read_job(path: Path, overridden: Collection[str] = ()) -> dict[str, Any]:
    """A job file's checked options, but for the `overridden` ones.

    Keys are the options' names, with - or _. Paths are relative to the file.
    """
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the job file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The job file {path} is not valid TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise _too_deep(path) from None
    _check_sizes(table, path)
    options = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in options:
            raise InputError(f"The job file sets {name!r} twice. Remove one.")
        if name not in _CHECK_BY_KEY:
            raise unknown("job key", name, _CHECK_BY_KEY)
        if name not in overridden:
            _CHECK_BY_KEY[name](f"The job key {name!r}", value)
            options[name] = value
    for name in "data", "ld", "batch", "out", "scheduler":
        if name in options and not (name == "scheduler" and ":" in options[name]):
            options[name] = path.parent / os.path.expanduser(options[name])
    return options


def _check_sizes(value: Any, path: Path, depth: int = 0) -> None:
    """Refuses values that are too deep or too long even to be shown in a message."""
    if depth > _MAX_NESTING:
        raise _too_deep(path)
    if isinstance(value, int) and value.bit_length() > 1000:
        raise InputError(f"The job file {path} has a number of hundreds of digits. Correct it.")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_sizes(item, path, depth + 1)


def _too_deep(path: Path) -> InputError:
    return InputError(
        f"The job file {path} nests lists or tables too deeply. Write each option on a line of "
        'its own, as in: prior = ["robust", "bic"]'
    )
