"""`clusterbf export`: one table of a saved result, as CSV, LaTeX or Markdown."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from clusterbf._util.messages import analyses_text
from clusterbf.cli.job import only_set
from clusterbf.cli.results import Analysis, ModelPrior, Prior, Tolerance, load_under, say_warnings
from clusterbf.errors import InputError, unknown

if TYPE_CHECKING:
    from clusterbf.export.tables import Table
    from clusterbf.result import Result

_COMPARABLE = ("inclusion", "dimension", "top_models")
"""The tables that --compare can show for several pairs of priors."""
_PAIRWISE = ("covariance", "joint_inclusion", "conditional_inclusion", "jointness", "jointness_dw")
"""The tables that have a row and a column for each term or coefficient."""
_PLAIN = ("inclusion_se", "inclusion_bayes_factors", "dimension_se", "coefficients")
_MESSAGES = ("errors", "warnings")
_OF_A_BATCH = ("inclusion", "credible_sets", *_MESSAGES)
"""The tables that cover all the analyses of a batch."""
_TABLES = (
    "paper",
    *_COMPARABLE,
    *_PLAIN,
    "credible_sets",
    "intervals",
    "ratios",
    *_PAIRWISE,
    *_MESSAGES,
)
_TABLES_BY_OPTION = {
    "compare": ("paper", *_COMPARABLE),
    "top": ("paper", "top_models"),
    "terms": ("paper", *_PAIRWISE),
    "level": ("paper", "credible_sets", "intervals", "ratios"),
    "min_correlation": ("credible_sets",),
    "per": ("paper", "ratios"),
    **dict.fromkeys(["given_inclusion", "draws", "seed"], ("paper", "intervals")),
    **dict.fromkeys(["heading", "columns", "no_fixed", "label", "ratios"], ("paper",)),
}
"""The tables to which each option applies."""


def export(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RESULT.h5",
            default_factory=list,
            show_default=False,
            help="A saved result, or several for the table paper.",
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
            help="For top_models, the number of models: all, or 10 for each pair of priors with "
            "--compare. For paper, the number of terms, the most probable first.",
        ),
    ] = None,
    terms: Annotated[
        str | None,
        typer.Option(metavar='"a + b"', help="The terms of paper, or of a pairwise table."),
    ] = None,
    decimals: Annotated[
        int | None, typer.Option(metavar="N", help="The decimals in paper, LaTeX or Markdown.")
    ] = None,
    heading: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="For paper: one for each result; by default, its name."),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="For paper: some of inclusion, mean, sd and positive."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=TEXT", help="For paper: a term's or column's label. May be repeated."
        ),
    ] = None,
    ratios: Annotated[
        bool,
        typer.Option("--ratios", help="For paper: odds, rate or hazard ratios, with intervals."),
    ] = False,
    no_fixed: Annotated[
        bool,
        typer.Option(
            "--no-fixed", help="For paper: leave out the intercept and the --always terms."
        ),
    ] = False,
    given_inclusion: Annotated[
        bool,
        typer.Option(
            "--given-inclusion", help="Condition each coefficient on its term's inclusion."
        ),
    ] = False,
    level: Annotated[
        float | None,
        typer.Option(metavar="P", help="The credible level; 0.95. In paper, it adds intervals."),
    ] = None,
    min_correlation: Annotated[
        float | None,
        typer.Option(metavar="R", help="For credible_sets: the least |r| within a set; 0.5."),
    ] = None,
    per: Annotated[
        list[str] | None,
        typer.Option(
            metavar="sd|NAME=RISE", help="For ratios: the increase in a column; 1. May be repeated."
        ),
    ] = None,
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Posterior draws for the intervals; 4,000.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed of the draws; 0.")] = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    tolerance: Tolerance = None,
    analysis: Analysis = None,
) -> None:
    """Print one table of a saved result as CSV, LaTeX or Markdown."""
    name = _checked_table(locals())
    kind = "latex" if latex else "markdown" if markdown else "csv"
    draws, seed = 4000 if draws is None else draws, seed or 0

    from clusterbf.export import rounded
    from clusterbf.export.paper import paper_table
    from clusterbf.export.tables import checked_decimals, written

    of_sets = only_set({"level": level, "min_correlation": min_correlation})
    plain = not (analysis or prior or model_prior or tolerance or compare)
    if plain and name in _OF_A_BATCH and (whole := _of_batch(paths[0], name, of_sets)) is not None:
        sys.stdout.buffer.write(written(whole, kind, decimals).encode())
        return
    if name in _MESSAGES:
        raise InputError(f"The table {name} is of a whole batch. Give its file, and no --analysis.")
    results = [load_under(path, prior, model_prior, tolerance, analysis) for path in paths]
    for result in results:
        say_warnings(result)
    if name == "paper":
        text = paper_table(
            _by_heading(paths, results, compare, heading),
            format=kind,
            terms=top or terms,
            labels=_labels(label, results),
            columns=None if columns is None else columns.replace(",", " ").split(),
            ratios=ratios,
            per=_increments(per),
            fixed=not no_fixed,
            given_inclusion=given_inclusion,
            level=level,
            draws=draws,
            seed=seed,
            decimals=decimals,
        )
    elif name == "credible_sets":
        text = written(results[0].credible_sets(**of_sets), kind, decimals)
    elif name == "ratios":
        found = results[0].ratios(0.95 if level is None else level, per=_increments(per))
        text = written(found, kind, decimals)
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


def _of_batch(path: Path, name: str, of_sets: dict[str, float]) -> "Table | None":
    """The table over all the analyses, or None unless the file is a batch's."""
    import pandas as pd

    from clusterbf.analysis.batch_results import BatchResults
    from clusterbf.store.batch import BatchFile
    from clusterbf.store.file import is_batch

    if not is_batch(path := path.expanduser()):
        return None
    results = BatchResults(BatchFile(path))
    if name in _MESSAGES:
        return pd.DataFrame(getattr(results, name).items(), columns=["analysis", "message"])
    for kind in _MESSAGES:
        if count := len(getattr(results, kind)):
            typer.echo(f"Note: {analyses_text(count)} had {kind}: see the table {kind}.", err=True)
    return results.inclusion if name == "inclusion" else results.credible_sets(**of_sets)


def _increments(given: list[str] | None) -> Literal["sd"] | dict[str, float] | None:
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


def _labels(given: list[str] | None, results: list["Result"]) -> dict[str, str] | None:
    """The values of --label. Both a name and its text may hold an equals sign."""
    from clusterbf.report import names

    if not given:
        return None
    known, labels = names.known([result.problem for result in results]), {}
    for each in given:
        cuts = [(each[:at].strip(), each[at + 1 :]) for at, sign in enumerate(each) if sign == "="]
        if not cuts:
            raise InputError(
                f'--label takes a name and text, as in "age=Age in years": got {each}.'
            )
        name, text = next((cut for cut in cuts if cut[0] in known), cuts[0])
        labels[name] = text.strip()
    return labels


def _checked_table(given: dict[str, Any]) -> str:
    """The table's name. Raises an InputError if some option doesn't suit it."""
    paths, table = given["paths"], given["table"]
    if not paths:
        raise InputError(f"Give a saved result and then a table: one of {', '.join(_TABLES)}.")
    name = str(table).lower().replace("-", "_")
    if name not in _TABLES:
        raise unknown("table", table, _TABLES)
    if len(paths) > 1 and name != "paper":
        raise InputError(f"Several results go side by side in paper. For {name}, give one.")
    for option, tables in _TABLES_BY_OPTION.items():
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


def _by_heading(
    paths: list[Path], results: list["Result"], compare: bool, headings: list[str] | None
) -> dict[str, "Result"]:
    """The column groups of the paper's table: each result, or with `compare` each of its priors.

    A default heading names only what differs among them: the file, the prior or the model prior.
    """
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
    """A table that the result has as an attribute, with standard errors if it was sampled."""
    if name in _PAIRWISE:
        return getattr(result, f"{name}_of")(terms)
    if compare:
        return result.compare(name, top or 10)
    table = getattr(result, name).iloc[:top]
    if result.view.sampled and name in ("inclusion", "dimension"):
        return table.to_frame().join(getattr(result, f"{name}_se"))
    return table
