"""A result in a few tables, as plain text and as HTML."""

import html
import io
import textwrap
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from clusterbf.data.coding import weights_name
from clusterbf.engine.problem import Problem
from clusterbf.results import averaging, tables
from clusterbf.results.notes import notes
from clusterbf.results.view import View, label

Block: TypeAlias = str | pd.DataFrame
"""A paragraph, or a table of text whose first column names the rows."""

_MODELS_SHOWN = 5
_LEAST_SHOWN = 5e-5
_GAP = 2
_STYLE = "<style>.clusterbf tr > :first-child { text-align: left !important; }</style>"
_RULE = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def as_text(views: Sequence[View], width: int) -> str:
    parts = []
    for block in _blocks(views):
        if isinstance(block, str):
            lines = [_printable(line) for line in block.split("\n")]
            parts.append("\n".join(_wrap(line, width) for line in lines))
        else:
            parts += [_draw(piece, width) for piece in _split(block, width)]
    return "\n\n".join(parts)


def as_html(views: Sequence[View]) -> str:
    # MathJax would set a name between two dollar signs as mathematics.
    parts = ['<div class="clusterbf tex2jax_ignore mathjax_ignore">', _STYLE]
    for block in _blocks(views):
        if isinstance(block, str):
            parts.append("<p>" + html.escape(block).replace("\n", "<br>") + "</p>")
        else:
            with pd.option_context("display.max_colwidth", None):
                parts.append(block.to_html(index=False, border=0))
    return "\n".join([*parts, "</div>"])


def _blocks(views: Sequence[View]) -> Iterator[Block]:
    shown = views[0]
    yield _heading(shown)
    for name in dict.fromkeys(view.model_prior.name for view in views):
        alike = [view for view in views if view.model_prior.name == name]
        yield from _probabilities(alike, f" under {name}" if len(views) > 1 else "")
    under = f" under {' and '.join(shown.names)}" if len(views) > 1 else ""
    yield f"Median probability model{under}: {label(*shown.terms(np.array([shown.median_model])))}"
    if len(shown.top.model):
        yield from _top_models(shown, under)
    if len(views) > 1:
        yield from _pairs(views)
    if shown.averaged:
        yield from _coefficients(shown, under)
    if said := notes(shown):
        yield "\n".join(["Notes", *(f"- {note}" for note in said)])


def restrictions(problem: Problem) -> list[str]:
    """Why there are fewer than 2^p models."""
    heredity = [f"{problem.heredity} heredity"] * (problem.heredity != "none")
    return heredity + [f"size at most {problem.max_size}"] * (problem.max_size < problem.p)


def _heading(view: View) -> str:
    problem = view.problem
    counts = [(problem.regression.n, "row"), (problem.p, "candidate"), (problem.models, "model")]
    size = [f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in counts]
    lines = [
        " ".join(problem.formula.split()),
        ", ".join([*size, *restrictions(problem)]),
        *([f"Weights: {name}"] if (name := weights_name(problem.coding)) else []),
        f"In every model: {', '.join(problem.fixed_names) or 'nothing'}",
        f"Prior {view.prior.name}, model prior {view.model_prior.name}",
        f"Log normaliser {view.posterior.log_normalizer:.4f}",
    ]
    return "\n".join(lines)


def _probabilities(views: Sequence[View], under: str) -> Iterator[Block]:
    """Inclusion and dimension, for pairs that share a model prior."""
    model_prior = views[0].model_prior
    heads = ["prior", *(view.prior.name if under else "posterior" for view in views)]
    inclusion = [model_prior.inclusion, *(view.posterior.inclusion for view in views)]
    yield f"Inclusion probabilities{under}"
    yield _table("term", views[0].problem.terms, heads, np.array(inclusion))
    dimension = np.array([model_prior.dimension, *(view.posterior.dimension for view in views)])
    sizes = np.flatnonzero(dimension[1:].max(axis=0) >= _LEAST_SHOWN)
    rest = " (other sizes round to 0)" if len(sizes) < dimension.shape[1] else ""
    yield f"Dimension probabilities{under}{rest}"
    yield _table("size", list(map(str, sizes)), heads, dimension[:, sizes])


def _table(
    corner: str, rows: Sequence[str], heads: Sequence[str], columns: np.ndarray
) -> pd.DataFrame:
    table = pd.DataFrame(columns.T, columns=heads).map("{:.4f}".format)
    table.insert(0, corner, list(rows))
    return table


def _top_models(view: View, under: str) -> Iterator[Block]:
    probability = view.probability(view.top.score)
    head = view.top.take(slice(_MODELS_SHOWN))
    yield (
        f"Top models{under} (the {len(probability):,} kept hold {_small(probability.sum())} of "
        "the probability)"
    )
    terms = view.terms(head.model)
    table = {
        "model": [f"#{place}: {label(held)}" for place, held in enumerate(terms, 1)],
        "size": [str(len(held)) for held in terms],
        "probability": [_small(value) for value in probability[:_MODELS_SHOWN]],
        "log B": [f"{value:.3f}" for value in head.log_bayes_factor],
    }
    yield pd.DataFrame(table)


def _pairs(views: Sequence[View]) -> Iterator[Block]:
    head = views[0].top.take(slice(_MODELS_SHOWN))
    those = ", and the probabilities of those models" if len(head.model) else ""
    yield f"Every pair of priors: the log normaliser{those}"
    rows = []
    for view in views:
        row = {"priors": ", ".join(view.names), "log norm": f"{view.posterior.log_normalizer:.3f}"}
        for place, value in enumerate(tables.probabilities(view, head), 1):
            row[f"#{place}"] = _small(value)
        if view.problem.tolerance:
            row["error bound"] = f"{view.posterior.omitted_mass_bound:.2g}"
        if any(other.posterior.saturated >= _LEAST_SHOWN for other in views):
            row["saturated"] = _small(view.posterior.saturated)
        rows.append(row)
    yield pd.DataFrame(rows)


def _coefficients(view: View, under: str) -> Iterator[Block]:
    table = averaging.coefficients(view)
    marked = "" if table["identified"].all() else " (* not identified)"
    yield f"Model-averaged coefficients{under}{marked}"
    numbers = table[["mean", "sd", "mean_given_inclusion", "sd_given_inclusion"]]
    text = numbers.map("{:#.4g}".format, na_action="ignore").astype(object).fillna("-")
    text.columns = pd.Index(["mean", "sd", "mean if in", "sd if in"])
    text.insert(0, "column", [name + " *" * (not ok) for name, ok in table["identified"].items()])
    yield text


def _small(probability: float) -> str:
    return f"{probability:.1e}" if 0 < probability < 1e-3 else f"{probability:.4f}"


def _printable(text: str) -> str:
    """Spells out control characters, so that a name can't steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrap(line: str, width: int) -> str:
    return textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)


def _widths(table: pd.DataFrame, width: int) -> list[int]:
    """What each column needs. A heading may wrap, and so may a name past 3/8 of the line."""
    cells = [max(map(cell_len, table[head])) for head in table]
    heads = [min(cell_len(head), width // 5) for head in table]
    return list(map(max, [min(cells[0], 3 * width // 8), *cells[1:]], heads))


def _split(table: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """As many columns at a time as fit beside the first."""
    first, *others = _widths(table, width)
    taken: list[str] = []
    used = first
    for head, need in zip(table.columns[1:], others, strict=True):
        if taken and used + need + _GAP > width:
            yield table[[table.columns[0], *taken]]
            taken, used = [], first
        taken.append(head)
        used += need + _GAP
    yield table[[table.columns[0], *taken]]


def _draw(table: pd.DataFrame, width: int) -> str:
    columns = [
        Column(Text(_printable(head)), justify="right", width=need, overflow="fold")
        for head, need in zip(table, _widths(table, width), strict=True)
    ]
    spare = width - sum((column.width or 0) + _GAP for column in columns[1:])
    columns[0] = Column(Text(table.columns[0]), max_width=spare, overflow="fold")
    drawn = Table(*columns, box=_RULE, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for name, *cells in table.itertuples(index=False):
        drawn.add_row(Text(_wrap(_printable(name), spare)), *map(Text, cells))
    out = io.StringIO()
    Console(file=out, width=width, height=25, color_system=None, force_jupyter=False).print(drawn)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
