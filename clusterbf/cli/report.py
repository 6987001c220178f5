"""`clusterbf report`: a saved result as one HTML page."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from clusterbf._util.files import same_file
from clusterbf.cli.job import only_set
from clusterbf.cli.parameters import takes
from clusterbf.cli.results import (
    Analysis,
    ModelPrior,
    Prior,
    ResultPath,
    Tolerance,
    load_under,
    warnings_as_notes,
)
from clusterbf.errors import InputError
from clusterbf.options import ReadOptions


@takes(ReadOptions)
def report(
    path: ResultPath,
    out: Annotated[
        Path | None, typer.Option(metavar="PAGE.html", help="The page; by default, RESULT.html.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The data, for residuals or calibration.")
    ] = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    tolerance: Tolerance = None,
    analysis: Analysis = None,
    draws: Annotated[
        int, typer.Option(metavar="N", help="Posterior draws for the intervals; 0 for none.")
    ] = 4000,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of the draws.")] = 0,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that isn't a report.")
    ] = False,
    **reading: Any,
) -> None:
    """Write a saved result's tables and figures as one HTML page."""
    from clusterbf.export.html import to_html

    result = load_under(path, prior, model_prior, tolerance, analysis)
    out = Path(os.path.expanduser(out or path.with_suffix(".html")))
    if same_file(out, path):
        raise InputError(f"The report would replace the result {path}. Give --out another name.")
    if data is not None and same_file(out, data):
        raise InputError(f"The report would replace the data {data}. Give --out another name.")
    with warnings_as_notes():
        to_html(result, out, data=data, draws=draws, seed=seed, force=force, **only_set(reading))
    typer.echo(f"Wrote {out}", err=True)
