"""A result as one HTML page that needs no other file and no network."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from clusterbf._util.checks import whole
from clusterbf.errors import InputError
from clusterbf.export import rounded
from clusterbf.export.tables import as_text, deliver, destination, flatten
from clusterbf.plots import (
    across,
    calibration_plot,
    densities,
    diagnostics,
    estimates,
    positions,
    priors,
    terms,
)
from clusterbf.plots.canvas import shorten
from clusterbf.posterior import tables
from clusterbf.posterior.view import MANY_TERMS, View
from clusterbf.report import digits, shown
from clusterbf.report.notes import cautions, warnings_of
from clusterbf.report.summary import (
    CREDIBLE_SETS,
    CREDIBLE_SETS_GLOSS,
    LOG_NORMALIZER_GLOSS,
    method,
    restrictions,
    shown_coefficients,
    shown_credible_sets,
    shown_ratios,
)
from clusterbf.result import Result

_MODELS_SHOWN = 20
_GENERATOR_TAG = b'<meta name="generator" content="clusterbf'
"""Marks a file as an earlier report, which may be replaced."""


class Block(NamedTuple):
    """A piece of the page: `kind` is "paragraph", "table" or "figure"."""

    kind: str
    caption: str
    content: Any = None


def to_html(
    result: Result,
    path: str | Path | None = None,
    *,
    data: Any = None,
    draws: int = 4000,
    seed: int = 0,
    force: bool = False,
    **reading: Any,
) -> str:
    """Write a report: one HTML page with the result's tables, figures, notes and settings.

    The page needs no other file and no network.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    path : str or Path, optional
        A file to write the page to as well.
    data : DataFrame or path, optional
        The rows for the residual or calibration plots, which a result from a file lacks.
    draws : int, default 4000
        The number of posterior draws behind the intervals, which can take two more passes over the
        models. 0 leaves out the intervals and the densities.
    seed : int, default 0
        The seed of the posterior draws.
    force : bool, default False
        Replace a file that is not an earlier report.
    **reading
        Options for reading `data`, as in `clusterbf.fit`.

    Returns
    -------
    str
        The page.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> page = cbf.export.to_html(result, "report.html", draws=0)
    >>> "Median probability model" in page
    True
    """
    draws, seed = whole("The count of draws", draws, 0), whole("The seed", seed, 0)
    if path is not None:
        _check_replaceable(destination(path), force)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clusterbf.export"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    view, fit = result.view, list(_residuals(result, data, reading))
    draws *= not view.lacks_drawn_columns
    sections = {
        "Terms": _terms(result),
        "Credible sets": _credible_sets(result),
        "Models": _models(result),
        "Model size": _sizes(result),
        "Coefficients": _coefficients(result, draws, seed),
        "Densities": _densities(result, draws),
        "Terms together": _joint_inclusion(result),
        "Calibration" if diagnostics.has_trials(result) else "Residuals": fit,
    }
    page = environment.get_template("report.html").render(
        result=result,
        restrictions=restrictions(result.problem),
        warnings=warnings_of(
            [result.under(*pair).view if i else view for i, pair in enumerate(result.pairs)]
        ),
        notes=cautions(view),
        models=digits.count_of_models(view),
        method=method(view),
        model_prior=digits.clipped(view.model_prior.label),
        normalizer=digits.with_error(result.log_normalizer, result.log_normalizer_se, 4),
        normalizer_gloss=LOG_NORMALIZER_GLOSS,
        mean_size=digits.with_error(result.mean_size, 0, 1 if view.sampled else 2),
        r_squared=view.r_squared is not None
        and f"{result.r_squared:.{2 if view.averaged_by_draws else 4}f}",
        median=digits.short_label(result.median_model),
        sections={name: blocks for name, each in sections.items() if (blocks := list(each))},
        settings=_settings(result),
    )
    return deliver(page, path)


def _check_replaceable(path: Path, force: bool) -> None:
    if path.exists() and not force:
        with path.open("rb") as file:
            if _GENERATOR_TAG not in file.read(500):
                raise InputError(
                    f"{path} exists and is not a clusterbf report. Choose another name, or "
                    "replace it with --force (force=True in Python)."
                )


def _by_model_prior(result: Result) -> list[Result]:
    """The result under each of its model priors."""
    names = dict.fromkeys(model_prior for _, model_prior in result.pairs)
    return [result.under(model_prior=name) for name in names]


def _pair(result: Result) -> str:
    return f"the {digits.prior_label(result.prior)} and {_model_prior(result)}"


def _model_prior(result: Result) -> str:
    return shorten(result.view.model_prior.label, 60)


def _views_by_prior(seen: Result) -> list[View]:
    """Each prior, under the model prior that `seen` shows."""
    return [seen.under(prior).view for prior in priors.side_by_side(seen)]


def _compared(views: list[View], what: str, count: int = 1) -> pd.DataFrame:
    return tables.compare(views, what, count).set_axis(digits.posterior_heads(views), axis=1)


def _probabilities(result: Result, what: str) -> Iterator[Block]:
    """For each model prior, a table of the "inclusion" or the "dimension" probabilities."""
    for seen in _by_model_prior(result):
        views, rest = _views_by_prior(seen), ""
        if what == "inclusion":
            rows = shown.terms(seen.view)
            rest = shown.left_out(seen.view, rows)
        elif seen.problem.p > MANY_TERMS:
            rows, rest = shown.sizes(views), "Other sizes are less probable."
        else:
            rows = np.arange(seen.problem.space.max_size + 1)
        table = _compared(views, what).iloc[rows]
        if seen.view.sampled:
            errors = [getattr(view.errors, what)[rows] for view in views]
            table = table.assign(**digits.columns(list(table), list(table.to_numpy().T), errors))
        table.insert(0, "a priori", getattr(seen, f"prior_{what}").iloc[rows])
        caption = f"{what.capitalize()} probabilities under {_model_prior(seen)}"
        yield _table(caption + f". {rest}" * bool(rest), table, decimals=4)


def _terms(result: Result) -> Iterator[Block]:
    yield _figure("Bar chart of the inclusion probabilities", terms.inclusion, result)
    if len(result.pairs) > 1:
        caption = "Inclusion probabilities across priors"
        yield _figure(caption, across.inclusion_across_priors, result)
    yield from _probabilities(result, "inclusion")


def _credible_sets(result: Result) -> Iterator[Block]:
    if result.view.credible_sets:
        caption = "Inclusion probabilities by position, with the credible sets"
        yield _figure(caption, positions.inclusion_by_position, result)
        caption = f"{CREDIBLE_SETS} under {_pair(result)}: {CREDIBLE_SETS_GLOSS}"
        yield _table(caption, shown_credible_sets(result.view))


def _models(result: Result) -> Iterator[Block]:
    if not len(result.view.top):
        yield Block("paragraph", result.view.short_top())
        return
    top = result.top_models.head(_MODELS_SHOWN)
    top = top.rename(columns={"log_bayes_factor": "log Bayes factor"})
    top["terms"] = top["terms"].map(digits.short_label)
    if result.view.sampled:
        top.insert(3, "s.e.", (top["probability"] * result.log_normalizer_se).map(digits.error))
        top["probability"] = _to_known_digits(top["probability"], result.view)
    top.index = pd.RangeIndex(1, len(top) + 1, name="rank")
    yield _figure("Map of the terms in the top models, by sign", terms.top_models, result)
    yield _table(f"The top {len(top)}{' found' * result.view.sampled} under {_pair(result)}", top)
    for seen in _by_model_prior(result):
        ranked = [each for each in priors.side_by_side(seen) if len(seen.under(each).view.top)]
        if len(result.pairs) > 1:
            caption = f"Each prior's top 5 under {_model_prior(seen)}: probabilities"
            views = _views_by_prior(seen)
            table = _compared(views, "top_models", 5)
            if seen.view.sampled:
                for head, view in zip(list(table), views, strict=True):
                    table[head] = _to_known_digits(table[head], view)
            yield _table(caption, table)
        if ranked:
            caption = "Box plots of the models' log probabilities"
            yield _figure(caption, priors.model_probabilities, seen, priors=ranked)
            caption = "Bar chart of the models needed to reach 20, 50, 70 and 90%"
            yield _figure(caption, priors.models_needed, seen, priors=ranked)


def _to_known_digits(values: pd.Series, view: View) -> list[str]:
    """Models' probabilities as text, to the digits that the log normaliser's error allows."""
    return [digits.probability(value, view.errors.log_normalizer) for value in values]


def _sizes(result: Result) -> Iterator[Block]:
    for seen in _by_model_prior(result):
        yield _figure("Probability of each model size", priors.dimension, seen)
        yield _figure(
            "Cumulative probability of model size", priors.dimension, seen, cumulative=True
        )
    yield from _probabilities(result, "dimension")


def _coefficients(result: Result, draws: int, seed: int) -> Iterator[Block]:
    if not result.averaged:
        yield Block(
            "paragraph",
            "There are no coefficients or joint inclusion probabilities for this pair of priors. "
            "For those, run the analysis with both priors and --average.",
        )
        return
    table, every = shown_coefficients(result.view), len(result.problem.reported.names)
    caption = f"In the data's units, under {_pair(result)}"
    if len(table) < every:
        caption += f": {len(table):,} of the {every:,} coefficients"
    rows = table.index
    if table["mean_se"].any():
        places = digits.decimals(result.view.errors.inclusion, 4)
        table = digits.coefficients(table).assign(
            inclusion=table["inclusion"].map(f"{{:.{places}f}}".format)
        )
    else:
        del table["mean_se"]
        table["positive"] = [as_text(each, 3) for each in table["positive"]]
    if draws:
        ends = rounded.intervals(result, 0.95, False, draws, seed, None).loc[rows]
        after = list(table).index("sd") + 1
        table.insert(after, "2.5%", ends["lower"])
        table.insert(after + 1, "97.5%", ends["upper"])
        caption += f". The 95% intervals come from {draws:,} draws, with seed {seed}"
        options = {"draws": draws, "seed": seed}
        yield _figure(
            "Coefficients with their intervals", estimates.coefficients, result, **options
        )
    if table["identified"].all():
        del table["identified"]
    table = table.rename(columns={"positive": "P(> 0) given inclusion"})
    yield _table(caption, table.rename(columns=lambda name: name.replace("_", " ")))
    if (likelihood := result.problem.likelihood).ratios:
        ratios, advice = shown_ratios(result.view)
        yield _table(f"{likelihood.ratios.capitalize()}, given inclusion", ratios)
        if advice:
            yield Block("paragraph", advice)


def _densities(result: Result, draws: int) -> Iterator[Block]:
    if draws and result.view.pair is not None:
        yield _figure("Densities of the leading coefficients", densities.density, result)


def _residuals(result: Result, data: Any, reading: dict[str, Any]) -> Iterator[Block]:
    if result.problem.likelihood.has_baseline:
        if data is not None:
            yield Block("paragraph", f"A {result.family} fit has no residual plots.")
        return
    if data is None and not result.averaged:
        return
    binned = diagnostics.has_trials(result)
    try:
        rows = diagnostics.rows_of(result, data, **reading)
    except InputError as error:
        if data is not None:
            raise
        way = (
            f"A saved result holds no rows. For {'a calibration plot' if binned else 'residuals'}, "
            "give them with --data (data= in Python)."
        )
        unsaved = result.source or not result.problem.likelihood.had_rows
        yield Block("paragraph", str(error) if unsaved else way)
        return
    if binned:
        try:
            yield _figure("Calibration plot", calibration_plot.draw, result, rows=rows)
        except InputError as error:
            yield Block("paragraph", str(error))
        return
    for kind in diagnostics.kinds(result):
        yield _figure(diagnostics.TITLES[kind], diagnostics.draw, result, rows=rows, kind=kind)


def _joint_inclusion(result: Result) -> Iterator[Block]:
    if result.averaged and len(result.terms) > 1:
        for kind in ("joint", "jointness", "jointness_dw"):
            caption = f"Heat map over pairs of terms: {terms.PAIRWISE[kind].title}"
            yield _figure(caption, terms.joint_inclusion, result, kind=kind)


def _settings(result: Result) -> dict[str, str]:
    settings, problem = result.settings, result.problem
    sets = problem.exclusive
    return {
        "Formula": digits.clipped(settings["formula"]),
        "Family": problem.likelihood.description or problem.family,
        "In every model": ", ".join(settings["fixed"]) or "nothing",
        **({"Fixed effects": settings["absorb"]} if settings["absorb"] else {}),
        "Weights": settings["weights"] or "none",
        "Priors": "; ".join(settings["priors"]),
        "Model priors": "; ".join(digits.clipped(each.label) for each in problem.model_priors),
        "Heredity": settings["heredity"],
        **({"Exclusive sets": digits.clipped("; ".join(sets))} if sets else {}),
        **({"Dilution": f"{settings['dilution']:g}"} if settings["dilution"] else {}),
        "Largest size": str(settings["max_size"]),
        "Most columns": str(settings["max_columns"] or "no limit"),
        "Top models kept": f"{settings['top']:,}",
        "Model averaging": as_text(settings["average"]),
        "Method": method(result.view),
        "Tolerance": f"{settings['tolerance']:g}",
        "Fingerprint of the data": problem.data_fingerprint,
        "Fingerprint of the analysis": problem.fingerprint,
        "Computed by": f"clusterbf {result.package_version}",
    }


def _table(caption: str, table: pd.DataFrame, decimals: int | None = None) -> Block:
    """A table block, with its cells as text and each column marked as numbers or text."""
    flat = flatten(table)
    content = {
        "heads": flat.columns.get_level_values(0),
        "kinds": [
            "number" if is_numeric_dtype(kind) or (i and name != "terms") else "text"
            for i, ((name,), kind) in enumerate(flat.dtypes.items())
        ],
        "rows": [[as_text(c, decimals) for c in row] for row in flat.itertuples(index=False)],
    }
    return Block("table", caption, content)


def _figure(caption: str, plot: Callable[..., Axes], result: Result, **options: Any) -> Block:
    """A figure block: an SVG image whose text stays text, so the browser supplies the fonts."""
    figure, image = Figure(), io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "clusterbf"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        plot(result, ax=figure, **options)
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return Block("figure", caption, base64.b64encode(image.getvalue()).decode())
