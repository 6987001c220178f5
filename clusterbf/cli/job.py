"""A job file and the command line, as one set of options."""

import os
import tomllib
from pathlib import Path
from typing import Any

from clusterbf.cli.options import RUN, SLURM
from clusterbf.errors import InputError, unknown

KINDS = {"data": str} | {option.name: option.kind for option in RUN + SLURM if not option.hidden}

_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    str: ((str,), "text in quotes"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    bool: ((bool,), "true or false"),
    list[str]: ((str, list), "text in quotes, or a list of such"),
    "always": ((str, list), "text in quotes, or a list of such"),
    "model_prior": ((str, list, dict), "a name, a list of masses, a table of terms, or a list"),
    "top": ((int, str), 'a whole number or "all"'),
    "time": ((int, str), 'minutes, or text such as "2:00:00"'),
    "memory": ((int, str), 'megabytes, or text such as "4G"'),
}


def gather_options(source: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, with `data` and `formula`. The command line wins."""
    from clusterbf.backends.execution import same_file

    is_job = source.suffix.lower() == ".toml"
    options: dict[str, Any] = read_job(source) if is_job else {"data": source}
    # Where the command line says where to run, the job file's other choice gives way.
    if given.get("scheduler"):
        options.pop("backend", None)
        options.pop("workers", None)
    if given.get("backend") in ("threads", "mpi") or given.get("workers"):
        options.pop("scheduler", None)
    options |= only_set(given)
    if is_job and same_file(options.get("out", ""), source):
        raise InputError(f"--out is the job file, {source}. Choose another name.")
    if "formula" not in options:
        raise InputError('There is no formula. Give one, as in --formula "y ~ ."')
    if isinstance(top := options.get("top"), str):
        options["top"] = int(top) if top.isdecimal() else top.lower()
    return options


def fit_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Without the options that are for printing, or for `submit`."""
    others = {"json", *(option.name for option in SLURM)}
    return {name: value for name, value in options.items() if name not in others}


def only_set(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value not in (None, [])}


def read_job(path: Path) -> dict[str, Any]:
    """Keys are the options' names, with - or _. Paths are relative to the file."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the job file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The job file {path} is not valid TOML in UTF-8: {error}.") from None
    options = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in options:
            raise InputError(f"The job file sets {name!r} twice. Remove one.")
        _check(name, value)
        options[name] = value
    if "data" not in options:
        raise InputError(f'The job file {path} names no data. Add a line like: data = "table.csv"')
    for name in ("data", "out", "scheduler"):
        if name in options and not (name == "scheduler" and ":" in options[name]):
            options[name] = path.parent / os.path.expanduser(options[name])
    return options


def _check(name: str, value: Any) -> None:
    if name not in KINDS:
        raise unknown("job key", name, KINDS)
    types, wanted = _TYPES.get(name) or _TYPES[KINDS[name]]
    items = value if isinstance(value, list) and name != "model_prior" else []
    if type(value) not in types or not all(isinstance(item, str) for item in items):
        raise InputError(f"The job key {name!r} must be {wanted}, not {value!r}.")
