"""A result as one HTML page that needs no other file and no network."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from clusterbf.errors import InputError, whole
from clusterbf.results import export, tables
from clusterbf.results.plots import priors, terms
from clusterbf.results.plots.canvas import shorten
from clusterbf.results.result import Result
from clusterbf.results.summary import restrictions
from clusterbf.results.view import label

_MODELS_SHOWN = 20
_MARK = b'<meta name="generator" content="clusterbf'


class Block(NamedTuple):
    """A piece of the page: `kind` is "paragraph", "table" or "figure"."""

    kind: str
    caption: str
    content: Any = None


def to_html(
    result: Result,
    path: str | Path | None = None,
    *,
    draws: int = 4000,
    seed: int = 0,
    force: bool = False,
) -> str:
    """The report, which is also written to `path`, if given.

    The intervals come from `draws` posterior draws, which take up to about two more passes over
    the models; 0 leaves them out. Only `force` replaces a file that isn't an earlier report.
    """
    draws, seed = whole("The count of draws", draws, 0), whole("The seed", seed, 0)
    if path is not None:
        _check_replaceable(export.destination(path), force)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clusterbf.results"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = {
        "Terms": _terms(result),
        "Models": _models(result),
        "Model size": _sizes(result),
        "Coefficients": _coefficients(result, draws, seed),
        "Terms together": _together(result),
    }
    page = environment.get_template("report.html").render(
        result=result,
        restrictions=restrictions(result.plan.problem),
        median=label(result.median_model),
        sections={name: blocks for name, each in sections.items() if (blocks := list(each))},
        settings=_settings(result),
    )
    return export.deliver(page, path)


def _check_replaceable(path: Path, force: bool) -> None:
    if path.exists() and not force:
        with path.open("rb") as file:
            if _MARK not in file.read(500):
                raise InputError(
                    f"{path} exists and is not a clusterbf report. Choose another name, or "
                    "replace it with --force (force=True in Python)."
                )


def _by_model_prior(result: Result) -> list[Result]:
    names = dict.fromkeys(model_prior for _, model_prior in result.pairs)
    return [result.under(model_prior=name) for name in names]


def _pair(result: Result) -> str:
    return f"{result.prior} and {shorten(result.model_prior, 60)}"


def _beside(seen: Result, what: str, count: int = 1) -> pd.DataFrame:
    """A column for each prior, under the model prior that `seen` shows."""
    views = [seen.under(prior)._view for prior in priors.side_by_side(seen)]
    return tables.compare(views, what, count).droplevel("model_prior", axis=1)


def _probabilities(result: Result, what: str) -> Iterator[Block]:
    rows = result.settings["max_size"] + 1 if what == "dimension" else None
    for seen in _by_model_prior(result):
        table = _beside(seen, what)
        table.insert(0, "a priori", getattr(seen, f"prior_{what}"))
        caption = f"{what.capitalize()} probabilities under {shorten(seen.model_prior, 60)}"
        yield _table(caption, table.iloc[:rows], decimals=4)


def _terms(result: Result) -> Iterator[Block]:
    yield _figure("Bar chart of the inclusion probabilities", terms.inclusion, result)
    yield from _probabilities(result, "inclusion")


def _models(result: Result) -> Iterator[Block]:
    if not len(result._view.top.model):
        yield Block("paragraph", result._view.short_top())
        return
    top = result.top_models.head(_MODELS_SHOWN).rename(columns={"log_bayes_factor": "log B"})
    top.index = pd.RangeIndex(1, len(top) + 1, name="rank")
    yield _figure("Map of the terms in the top models", terms.top_models, result)
    yield _table(f"The top {len(top)} under {_pair(result)}", top)
    for seen in _by_model_prior(result):
        ranked = [
            each for each in priors.side_by_side(seen) if len(seen.under(each)._view.top.model)
        ]
        if len(result.pairs) > 1:
            caption = f"Each prior's top 5 under {shorten(seen.model_prior, 60)}: probabilities"
            yield _table(caption, _beside(seen, "top_models", 5))
        if ranked:
            caption = "Box plots of the models' log probabilities"
            yield _figure(caption, priors.model_probabilities, seen, priors=ranked)
            caption = "Bar chart of the models needed to reach 20, 50, 70 and 90%"
            yield _figure(caption, priors.models_needed, seen, priors=ranked)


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
    table = result.coefficients
    caption = f"In the data's units, under {_pair(result)}"
    if draws:
        ends = result.intervals(0.95, count=draws, seed=seed)
        table.insert(2, "2.5%", ends["lower"])
        table.insert(3, "97.5%", ends["upper"])
        caption += f". The 95% intervals come from {draws:,} draws, with seed {seed}"
        options = {"draws": draws, "seed": seed}
        yield _figure("Coefficients with their intervals", terms.coefficients, result, **options)
    if table["identified"].all():
        del table["identified"]
    yield _table(caption, table.rename(columns=lambda name: name.replace("_", " ")))


def _together(result: Result) -> Iterator[Block]:
    if result.averaged and len(result.terms) > 1:
        for kind in ("joint", "jointness"):
            caption = f"Heat map over pairs of terms: {kind}"
            yield _figure(caption, terms.joint_inclusion, result, kind=kind)


def _settings(result: Result) -> dict[str, str]:
    settings, problem = result.settings, result.plan.problem
    return {
        "Formula": settings["formula"],
        "In every model": ", ".join(settings["fixed"]) or "nothing",
        "Weights": settings["weights"] or "none",
        "Priors": "; ".join(settings["priors"]),
        "Model priors": "; ".join(settings["model_priors"]),
        "Heredity": settings["heredity"],
        "Largest size": str(settings["max_size"]),
        "Top models kept": f"{settings['top']:,}",
        "Model averaging": export.as_text(settings["average"]),
        "Tolerance": f"{settings['tolerance']:g}",
        "Fingerprint of the data": problem.data_fingerprint,
        "Fingerprint of the analysis": problem.fingerprint,
        "Computed by": f"clusterbf {result.package_version}",
    }


def _table(caption: str, table: pd.DataFrame, decimals: int | None = None) -> Block:
    flat = export.flatten(table)
    content = {
        "heads": flat.columns.get_level_values(0),
        "kinds": ["number" if is_numeric_dtype(kind) else "text" for kind in flat.dtypes],
        "rows": [
            [export.as_text(c, decimals) for c in row] for row in flat.itertuples(index=False)
        ],
    }
    return Block("table", caption, content)


def _figure(caption: str, plot: Callable[..., Axes], result: Result, **options: Any) -> Block:
    """As an SVG image. Its text is left as text, so the browser supplies any missing letters."""
    figure, image = Figure(), io.BytesIO()
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "clusterbf"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        plot(result, figure, **options)
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return Block("figure", caption, base64.b64encode(image.getvalue()).decode())
