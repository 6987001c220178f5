"""clusterbf show and clusterbf predict."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from clusterbf.cli.parameters import takes
from clusterbf.cli.run import print_result
from clusterbf.errors import InputError
from clusterbf.options import ReadOptions

if TYPE_CHECKING:
    from clusterbf.analysis.batch_results import BatchResults
    from clusterbf.result import Result

ResultPath = Annotated[Path, typer.Argument(metavar="RESULT.h5", help="A saved result.")]
Prior = Annotated[str | None, typer.Option(metavar="NAME", help="One of the run's priors.")]
ModelPrior = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="One of the run's, or any that depends on size alone."),
]
Analysis = Annotated[
    str | None, typer.Option(metavar="NAME", help="The analysis to take from a batch's file.")
]
Tolerance = Annotated[
    float | None,
    typer.Option(metavar="EPS", help="The error allowed under a new model prior; the run's."),
]


def show(
    path: ResultPath,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    tolerance: Tolerance = None,
    analysis: Analysis = None,
) -> None:
    """Print a saved result, or the estimate so far of an unfinished sampled run."""
    from clusterbf.analysis.load import load_so_far
    from clusterbf.analysis.resume import checkpoints

    result, unfinished = load_so_far(path)
    if not unfinished and checkpoints(Path(os.path.expanduser(path))).begun():
        typer.echo("Note: This result is to be replaced by a run that has not finished.", err=True)
    if analysis is None and isinstance(result, Mapping) and not (prior or model_prior or tolerance):
        return print_result(result, json)
    shown = _chosen(result, path, analysis).under(prior, model_prior, tolerance=tolerance)
    print_result(shown, json, unfinished)


@takes(ReadOptions)
def predict(
    path: ResultPath,
    new: Annotated[Path, typer.Argument(metavar="NEW.csv", help="The rows to predict.")],
    model: Annotated[
        str, typer.Option(metavar="average|median|best", help="What to predict from.")
    ] = "average",
    level: Annotated[float, typer.Option(metavar="P", help="The intervals' probability.")] = 0.95,
    scale: Annotated[
        str, typer.Option(metavar="response|link", help="In a family that has a link.")
    ] = "response",
    intervals: Annotated[bool, typer.Option(help="They can cost a pass over the models.")] = True,
    weights: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The new rows' weights; 1 by default.")
    ] = None,
    score: Annotated[
        bool, typer.Option("--score", help="Add each response's log predictive density.")
    ] = False,
    time: Annotated[
        list[float] | None,
        typer.Option(metavar="T", help="Cox regression: add the chance of surviving this time."),
    ] = None,
    draws: Annotated[int, typer.Option(metavar="N", help="Draws behind the intervals.")] = 4000,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the draws.")] = 0,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Threads for the draws.")] = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    tolerance: Tolerance = None,
    analysis: Analysis = None,
    **reading: Any,
) -> None:
    """Predict new rows. Prints CSV: mean, sd, lower, upper, outside_span."""
    result = load_under(path, prior, model_prior, tolerance, analysis)
    say_warnings(result)
    given = {"weights": weights, "count": draws, "seed": seed, "workers": workers, **reading}
    with warnings_as_notes():
        table = result.predict(
            new, model, level if intervals else None, scale=cast(Any, scale), **given
        )
        if score:
            table["log_density"] = result.score(new, model=model, **given)
        if time:
            curves = result.survival(new, time, **reading)
            table = table.assign(**{f"survival_{at:g}": curve for at, curve in curves.items()})
    table.to_csv(sys.stdout, index=False, lineterminator="\n")
    empty, outside = table["mean"].isna(), table["outside_span"]
    no_sd, incomplete = table["sd"].isna() & ~empty, empty & ~outside
    cautions = {
        "lack a value that the fit uses, and have no prediction": incomplete,
        "have no sd: a weight is 0 or missing, or the null model has at most 2 residual degrees "
        "of freedom": no_sd,
        "lie outside the span of the fitted rows, where the data settle no prediction": outside,
    }
    for caution, rows in cautions.items():
        if rows.any():
            typer.echo(f"Note: {rows.sum():,} of the {len(rows):,} rows {caution}.", err=True)
    if score and (scored := table["log_density"].count()):
        mean = table["log_density"].mean()
        typer.echo(f"Mean log predictive density {mean:.6g}, over {scored:,} rows.", err=True)


def say_warnings(result: "Result") -> None:
    """Prints the result's warnings to standard error, where the output has no room for them."""
    from clusterbf.report.notes import warnings_of

    for warning in warnings_of([result.view]):
        typer.echo(warning, err=True)


def load_under(
    path: Path,
    prior: str | None,
    model_prior: str | None,
    tolerance: float | None,
    analysis: str | None,
) -> "Result":
    """A saved result, under the priors that the options name."""
    from clusterbf.analysis.load import load

    with warnings_as_notes():
        result = load(path)
    return _chosen(result, path, analysis).under(prior, model_prior, tolerance=tolerance)


def _chosen(loaded: "Result | BatchResults", path: Path, analysis: str | None) -> "Result":
    if not isinstance(loaded, Mapping):
        if analysis is not None:
            raise InputError(f"--analysis is for a batch, and {path} holds a single analysis.")
        return loaded
    if analysis is None:
        raise InputError(f"{path} holds a batch. Choose an analysis with --analysis NAME.")
    try:
        return loaded[analysis]
    except KeyError as error:
        raise InputError(error.args[0]) from None


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Prints each distinct Python warning once, as a note on standard error."""
    note = cache(lambda text: typer.echo(f"Note: {text}", err=True))
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_: note(str(message))
        yield
