"""clusterbf report and clusterbf export."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from clusterbf._util.files import same_file
from clusterbf.cli.parameters import takes
from clusterbf.cli.results import (
    ModelPrior,
    Prior,
    ResultPath,
    Tolerance,
    load_under,
    say_warnings,
    warnings_as_notes,
)
from clusterbf.errors import InputError, unknown
from clusterbf.options import ReadOptions

if TYPE_CHECKING:
    from clusterbf.export.tables import Table
    from clusterbf.result import Result

_COMPARABLE = ("inclusion", "dimension", "top_models")
_PAIRED = ("covariance", "joint_inclusion", "conditional_inclusion", "jointness", "jointness_dw")
_PLAIN = ("inclusion_se", "inclusion_bayes_factors", "dimension_se", "coefficients")
_TABLES = ("paper", *_COMPARABLE, *_PLAIN, "intervals", "ratios", *_PAIRED)
_SERVES = {
    "compare": ("paper", *_COMPARABLE),
    "top": ("paper", "top_models"),
    "terms": ("paper", *_PAIRED),
    "level": ("paper", "intervals", "ratios"),
    "per": ("ratios",),
    **dict.fromkeys(["given_inclusion", "draws", "seed"], ("paper", "intervals")),
    **dict.fromkeys(["heading", "columns", "no_fixed"], ("paper",)),
}
"""The tables that an option is for."""


@takes(ReadOptions)
def report(
    path: ResultPath,
    out: Annotated[
        Path | None, typer.Option(metavar="PAGE.html", help="By default, RESULT.html.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The rows, for the residuals.")
    ] = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    tolerance: Tolerance = None,
    draws: Annotated[
        int, typer.Option(metavar="N", help="Behind the coefficients' intervals; 0 for none.")
    ] = 4000,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the draws.")] = 0,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that isn't a report.")
    ] = False,
    **reading: Any,
) -> None:
    """Write a saved result's tables and figures as one HTML page."""
    from clusterbf.export.html import to_html

    result = load_under(path, prior, model_prior, tolerance)
    out = Path(os.path.expanduser(out or path.with_suffix(".html")))
    if same_file(out, path):
        raise InputError(f"The report would replace the result {path}. Give --out another name.")
    if data is not None and same_file(out, data):
        raise InputError(f"The report would replace the data {data}. Give --out another name.")
    reading = {name: value for name, value in reading.items() if value is not None}
    with warnings_as_notes():
        to_html(result, out, data=data, draws=draws, seed=seed, force=force, **reading)
    typer.echo(f"Wrote {out}", err=True)


def export(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RESULT.h5",
            default_factory=list,
            show_default=False,
            help="A saved result, or several for paper.",
        ),
    ],
    table: Annotated[str, typer.Argument(metavar="TABLE", help=f"One of {', '.join(_TABLES)}.")],
    latex: Annotated[bool, typer.Option("--latex", help="A LaTeX tabular, not CSV.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Markdown, not CSV.")] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="The run's pairs of priors, side by side.")
    ] = False,
    top: Annotated[
        int | None,
        typer.Option(
            metavar="K",
            min=1,
            help="Of top_models: all, or 10 a pair with --compare. Of paper: the likeliest terms.",
        ),
    ] = None,
    terms: Annotated[
        str | None, typer.Option(metavar='"a + b"', help="Of paper, or of a table over pairs.")
    ] = None,
    decimals: Annotated[
        int | None, typer.Option(metavar="N", help="Of paper, or in LaTeX or Markdown.")
    ] = None,
    heading: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Of paper: one for each result; by default, its name."),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Of paper: some of inclusion, mean, sd and positive."),
    ] = None,
    no_fixed: Annotated[
        bool, typer.Option("--no-fixed", help="Of paper: no intercept and no always terms.")
    ] = False,
    given_inclusion: Annotated[
        bool, typer.Option("--given-inclusion", help="Over the models that hold the term.")
    ] = False,
    level: Annotated[
        float | None,
        typer.Option(metavar="P", help="Of intervals and ratios: 0.95. In paper, adds intervals."),
    ] = None,
    per: Annotated[
        list[str] | None,
        typer.Option(metavar="sd|NAME=RISE", help="Of ratios: the rise in a column; 1. Repeats."),
    ] = None,
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Behind the intervals: 4,000.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Of the draws: 0.")] = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    tolerance: Tolerance = None,
) -> None:
    """Print one table of a saved result as CSV, LaTeX or Markdown."""
    name = _checked_table(locals())
    kind = "latex" if latex else "markdown" if markdown else "csv"
    draws, seed = 4000 if draws is None else draws, seed or 0

    from clusterbf.export import rounded
    from clusterbf.export.paper import COLUMNS, paper_table
    from clusterbf.export.tables import checked_decimals, written

    results = [load_under(path, prior, model_prior, tolerance) for path in paths]
    for result in results:
        say_warnings(result)
    if name == "paper":
        text = paper_table(
            _headed(paths, results, compare, heading),
            format=kind,
            terms=top or terms,
            columns=COLUMNS if columns is None else columns.replace(",", " ").split(),
            fixed=not no_fixed,
            given_inclusion=given_inclusion,
            level=level,
            draws=draws,
            seed=seed,
            decimals=decimals,
        )
    elif name == "ratios":
        ratios = results[0].ratios(0.95 if level is None else level, per=_rises(per))
        text = written(ratios, kind, decimals)
    elif name == "intervals":
        level = 0.95 if level is None else level
        if kind == "csv":
            ends = results[0].intervals(
                level, given_inclusion=given_inclusion, count=draws, seed=seed
            )
        else:
            most = checked_decimals(decimals)
            ends = rounded.intervals(results[0], level, given_inclusion, draws, seed, most)
        text = written(ends, kind)
    else:
        text = written(_table(results[0], name, compare, top, terms), kind, decimals)
    sys.stdout.buffer.write(text.encode())


def _rises(given: list[str] | None) -> Literal["sd"] | dict[str, float] | None:
    """The values of --per, as `Result.ratios` takes them."""
    if not given:
        return None
    if [each.casefold() for each in given] == ["sd"]:
        return "sd"
    try:
        return {name.strip(): float(rise) for name, rise in (e.rsplit("=", 1) for e in given)}
    except ValueError:
        raise InputError(
            f"--per takes sd alone, or a rise by name, as in age=10: got {', '.join(given)}."
        ) from None


def _checked_table(given: dict[str, Any]) -> str:
    """The table's name, if the options suit it."""
    paths, table = given["paths"], given["table"]
    if not paths:
        raise InputError(f"Give a saved result and then a table: one of {', '.join(_TABLES)}.")
    name = str(table).lower().replace("-", "_")
    if name not in _TABLES:
        raise unknown("table", table, _TABLES)
    if len(paths) > 1 and name != "paper":
        raise InputError(f"Several results go side by side in paper. For {name}, give one.")
    for option, tables in _SERVES.items():
        if name not in tables and given[option] is not False and given[option] not in (None, []):
            flag = option.replace("_", "-")
            way_out = "Use --prior" if option == "compare" else "Leave it out"
            raise InputError(f"--{flag} is for {', '.join(tables)}, not {name}. {way_out}.")
    for one, other in ("latex", "markdown"), ("top", "terms"):
        if given[one] and given[other]:
            raise InputError(f"Give --{one} or --{other}, not both.")
    if given["decimals"] is not None and not (
        given["latex"] or given["markdown"] or name == "paper"
    ):
        raise InputError(
            "CSV keeps every digit. Add --latex or --markdown, or leave out --decimals."
        )
    return name


def _headed(
    paths: list[Path], results: list["Result"], compare: bool, headings: list[str] | None
) -> dict[str, "Result"]:
    """By default, a heading has what tells its result from the others."""
    from clusterbf.report.digits import prior_label

    files = [path.stem for path in paths]
    if len(set(files)) < len(files):
        files = [f"({place})" for place in range(1, len(files) + 1)]
    shown = [
        (file, result.under(*pair) if place else result)
        for file, result in zip(files, results, strict=True)
        for place, pair in enumerate(result.pairs[: None if compare else 1])
    ]
    every = [
        ((file, prior_label(each.prior), each.view.model_prior.label), each) for file, each in shown
    ]
    parts = [names for names in zip(*(key for key, _ in every), strict=True) if len(set(names)) > 1]
    own = [", ".join(names) for names in zip(*parts[: None if compare else 1], strict=True)]
    headings = headings or own or files
    if not len(every) == len(headings) == len(set(headings)):
        raise InputError(f"Give --heading {len(every)} times, each with other text, or not at all.")
    return dict(zip(headings, (result for _, result in every), strict=True))


def _table(
    result: "Result", name: str, compare: bool, top: int | None, terms: str | None
) -> "Table":
    if name in _PAIRED:
        return getattr(result, f"{name}_of")(terms)
    if compare:
        return result.compare(name, top or 10)
    table = getattr(result, name).iloc[:top]
    if result.view.sampled and name in ("inclusion", "dimension"):
        return table.to_frame().join(getattr(result, f"{name}_se"))
    return table
