"""Turns the declarations of `clusterbf.options` into typer's command-line parameters."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from clusterbf.options import (
    Execution,
    Option,
    OptionGroup,
    Printing,
    ReadOptions,
    Settings,
    SummaryOptions,
    Variables,
)

Command = TypeVar("Command", bound=Callable[..., None])

RUN_OPTIONS = Variables, SummaryOptions, Settings, Execution, Printing, ReadOptions
"""The groups of options that `run`, `submit` and `compile` all take."""

DataOrJob = Annotated[
    Path | None, typer.Argument(metavar="[DATA|JOB.toml]", help="A table or job file.")
]


def takes(*groups: type[OptionGroup]) -> Callable[[Command], Command]:
    """Gives a command the options of these groups, which it receives in its last, ** parameter.

    typer reads a command's options from its signature, so this rewrites the signature.
    """
    options = [option for group in groups for option in group.options() if option.kind]

    def declare(command: Command) -> Command:
        named = list(inspect.signature(command).parameters.values())[:-1]
        parameters = [*named, *map(_parameter, options)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return declare


def _parameter(option: Option) -> inspect.Parameter:
    """The parameter's default is always None, so that a job file can fill what was not given."""
    flag = option.flag + f"/--no-{option.flag[2:]}" * (option.kind is bool)
    declared = typer.Option(
        flag,
        metavar=option.metavar or None,
        help=_help(option),
        hidden=not option.help,
        show_default=False,
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[option.kind | None, declared],
    )


def _help(option: Option) -> str:
    """The option's help, with whether it may be repeated, and its default unless that is empty."""
    repeats = " May be repeated." * (option.kind == list[str])
    default = f"{option.default:g}" if isinstance(option.default, float) else option.default
    return option.help + repeats + f" Default: {default}." * bool(option.default)
