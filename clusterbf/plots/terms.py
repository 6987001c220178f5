"""Figures with a row for each term or column, under the pair of priors that the result shows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.patches import Patch

from clusterbf._util.checks import whole
from clusterbf.errors import unknown
from clusterbf.plots import canvas
from clusterbf.plots.canvas import FONT, GREY, INK, LITERAL, ORANGE, PALE, RED, Canvas
from clusterbf.posterior import joint_inclusion as pairwise
from clusterbf.posterior.model_signs import signs
from clusterbf.posterior.view import MANY_TERMS
from clusterbf.report import digits, names, shown
from clusterbf.report.names import Labels
from clusterbf.result import Result

Terms = int | pairwise.Named | None

_MOST_CELLS_WITH_NUMBERS = 10
_SIGNS = {-1: ("negative", ORANGE), 0: ("no one sign", "#8c8c8c"), 1: ("positive", INK)}
"""The legend's text and the colour of each sign. The colours differ in lightness too, for print."""


class PairwiseMeasure(NamedTuple):
    """A quantity over pairs of terms: its table, the figure's title and the colour bar's label."""

    table: Callable[..., pd.DataFrame]
    title: str
    meaning: str


PAIRWISE = {
    "joint": PairwiseMeasure(
        pairwise.joint_inclusion, "Joint inclusion probabilities", "P(both are in)"
    ),
    "conditional": PairwiseMeasure(
        pairwise.conditional_inclusion, "Conditional inclusion", "P(row is in | column is in)"
    ),
    "jointness": PairwiseMeasure(
        pairwise.jointness, "Jointness of Ley and Steel", "P(both are in) / P(just one is in)"
    ),
    "jointness_dw": PairwiseMeasure(
        pairwise.jointness_dw, "Jointness of Doppelhofer and Weeks", "log odds ratio"
    ),
}


def ordered(result: Result, sort: bool, terms: Terms, also: Sequence[int] = ()) -> np.ndarray:
    """The positions of the terms to draw, most probable first if `sort`.

    Where `terms` is None, the default choice is widened by the positions in `also`.
    """
    view = result.view
    if terms is None:
        chosen = np.union1d(shown.terms(view), np.array(also, int)[:MANY_TERMS])
    elif isinstance(terms, int | np.integer):
        chosen = np.sort(view.most_probable(whole("The number of terms", terms)))
    else:
        chosen = pairwise.named(view, terms)
    return chosen[np.argsort(-view.posterior.inclusion[chosen].round(12) * sort, kind="stable")]


def labels_of(result: Result, every: Sequence[str], order: np.ndarray, labels: Labels) -> list[str]:
    """Axis labels for `every[order]`. Any numbers that tell them apart follow the names' order."""
    texts = names.labelled((every[j] for j in np.sort(order)), [result.problem], labels)
    folded = dict(zip(np.sort(order), canvas.fold(texts), strict=True))
    return [folded[j] for j in order]


def inclusion(
    result: Result,
    ax: Canvas = None,
    *,
    sort: bool = True,
    terms: Terms = None,
    labels: Labels = None,
) -> Axes:
    """Plot each term's posterior inclusion probability as a bar.

    A diamond marks the prior inclusion probability, and dark bars are the terms of the median
    probability model. A sampled result has error bars of two standard errors.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    sort : bool, default True
        Order the rows by inclusion probability, and not as in the formula.
    terms : int, str or list of str, optional
        A number of the most probable terms, or their names. By default all of up to 100 terms, and
        of more the most probable.
    labels : dict, optional
        Text to show in place of the names of terms or columns, as in ``{"age": "Age in years"}``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> ax = cbf.plots.inclusion(result)
    >>> ax.figure.savefig("inclusion.pdf")
    """
    view, order = result.view, ordered(result, sort, terms)
    texts, values = labels_of(result, result.terms, order, labels), view.posterior.inclusion[order]
    ax = canvas.axes(ax, canvas.row_height(texts) * max(len(texts), 5), texts)
    at = np.arange(len(texts))
    for held, colour, name in (
        (values > 0.5, INK, "in the median model"),
        (values <= 0.5, PALE, "out"),
    ):
        if held.any():
            ax.barh(at[held], values[held], 0.7, color=colour, edgecolor=INK, lw=0.6, label=name)
    se, prior = view.errors.inclusion[order], view.model_prior.inclusion[order]
    if view.sampled:
        ax.errorbar(values, at, xerr=2 * se, fmt="none", c=RED, capsize=2, label="± 2 s.e.")
    ax.plot(prior, at, "D", ms=4, mfc="white", mec="black", mew=0.8, label="prior", clip_on=False)
    ax.axvline(0.5, color=GREY, lw=0.8, ls=":", zorder=0)
    ax.set_xlim(0, 1)
    ax.set_xlabel("Posterior probability", fontsize=FONT)
    canvas.rows(ax, texts)
    canvas.margin(ax, [f"{value:.{digits.decimals(se, 3)}f}" for value in values])
    notes = canvas.pair(view), canvas.accuracy([view]), shown.left_out(view, order)
    canvas.heading(ax, "Inclusion probabilities", *notes)
    canvas.legend(ax, 4)
    return ax


def top_models(
    result: Result,
    ax: Canvas = None,
    *,
    count: int = 20,
    proportional: bool = False,
    sort: bool = True,
    terms: Terms = None,
    labels: Labels = None,
) -> Axes:
    """Map which terms are in the most probable models, and with which sign.

    Each column is a model, the best first, and each row a term.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    count : int, default 20
        The number of models, at most as many as the run kept.
    proportional : bool, default False
        Make each model's column as wide as its posterior probability.
    sort : bool, default True
        Order the rows by inclusion probability, and not as in the formula.
    terms : int, str or list of str, optional
        A number of the most probable terms, or their names. By default all of up to 100 terms, and
        of more the most probable.
    labels : dict, optional
        Text to show in place of the names of terms or columns, as in ``{"age": "Age in years"}``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> ax = cbf.plots.top_models(result, count=8, proportional=True)
    """
    view = result.view
    top = view.require_top()[: whole("count", count)]
    order = ordered(
        result, sort, terms, list(dict.fromkeys(j for model in top.models for j in model))
    )
    texts, count = labels_of(result, result.terms, order, labels), len(top)
    ax = canvas.axes(ax, canvas.row_height(texts) * max(len(texts), 5) + 0.6, texts)
    probability, se = view.probability(top.score), view.errors.log_normalizer
    cells, edges = signs(view, top, order).T, np.arange(count + 1) + 0.5
    if proportional:
        edges = np.append(0, np.exp(top.score - top.score[0]).cumsum())
        edges *= max(probability[0], 1e-100)
    colours = ListedColormap([colour for _, colour in _SIGNS.values()]).with_extremes(bad="#f0f0f0")
    ax.pcolormesh(
        edges,
        np.arange(len(texts) + 1) - 0.5,
        cells,
        cmap=colours,
        norm=Normalize(-1, 1),
        rasterized=count > 200,
    )
    ax.vlines(edges[1:-1] if count <= 60 else [], -0.5, len(texts) - 0.5, color="white", lw=0.6)
    ax.hlines(np.arange(1, len(texts)) - 0.5, edges[0], edges[-1], color="white", lw=0.6)
    if proportional:
        ax.set_xlabel("Cumulative probability, best model first", fontsize=FONT)
        ax.ticklabel_format(axis="x", scilimits=(-3, 3))
    else:
        ticks = np.arange(0, count, -(-count // 25))
        known = [digits.known(value, value * se, 2) for value in probability[ticks]]
        ax.set_xticks(ticks + 1, known, rotation=90)
        ax.set_xlabel("Each model's probability, best first", fontsize=FONT)
    ax.set_xlim(edges[0], edges[-1])
    ax.spines[:].set_visible(False)
    canvas.rows(ax, texts)
    share = canvas.percent(probability.sum(), se)
    held = f"Top {canvas.top_of(view, f'{count:,}')}: {share} of the probability."
    unproved = f"Only the first {view.top_proved:,} are proved to be the top."
    doubt = canvas.accuracy([view]) if view.sampled else unproved * (view.top_proved < count)
    notes = canvas.pair(view), held, doubt, shown.left_out(view, order)
    canvas.heading(ax, "Terms in the most probable models", *notes)
    keys = [Patch(color=c, label=text) for at, (text, c) in _SIGNS.items() if at or at in cells]
    longest = 0 if proportional else canvas.longest(known)
    canvas.legend(ax, 3, 0.08 * max(longest - 1, 0), handles=keys[::-1])
    return ax


def joint_inclusion(
    result: Result,
    ax: Canvas = None,
    *,
    kind: str = "joint",
    sort: bool = True,
    terms: Terms = None,
    labels: Labels = None,
) -> Axes:
    """Plot a heat map of how pairs of terms enter models together.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    kind : {"joint", "conditional", "jointness", "jointness_dw"}, default "joint"
        P(both are in); P(the row's term is in | the column's is in); Ley and Steel's P(both are in)
        / P(just one is in); or Doppelhofer and Weeks's log odds ratio.
    sort : bool, default True
        Order the rows by inclusion probability, and not as in the formula.
    terms : int, str or list of str, optional
        A number of the most probable terms, or their names. By default all of up to 100 terms, and
        of more the most probable.
    labels : dict, optional
        Text to show in place of the names of terms or columns, as in ``{"age": "Age in years"}``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> ax = cbf.plots.joint_inclusion(result, kind="conditional")
    """
    if kind not in PAIRWISE:
        raise unknown("kind", str(kind), PAIRWISE)
    table, title, meaning = PAIRWISE[kind]
    view, order = result.view, ordered(result, sort, terms)
    values = table(view, order).to_numpy()
    texts = across = labels_of(result, result.terms, order, labels)
    p, numbered = len(texts), canvas.longest(texts) > 14
    if numbered:
        across = [str(i) for i in range(1, p + 1)]
        texts = [f"{label}  ({i})" for label, i in zip(texts, across, strict=True)]
    height = max(canvas.row_height(texts) * p, min(0.55 * p, 4), 2.2)
    ax = canvas.axes(ax, height + 0.05 * canvas.longest(across), texts, max(0.19 * p, 4.2) + 0.8)
    signed = kind == "jointness_dw"
    norm = (
        LogNorm(0.01, 100) if kind == "jointness" else Normalize(*((-3, 3) if signed else (0, 1)))
    )
    shades = np.clip(values, norm.vmin, norm.vmax)
    colours = colormaps["RdBu" if signed else "Blues"].with_extremes(bad="#bbbbbb")
    mesh = ax.pcolormesh(range(p), range(p), shades, shading="nearest", cmap=colours, norm=norm)
    mesh.set(edgecolor="white", linewidth=0.4)
    if p <= _MOST_CELLS_WITH_NUMBERS:
        for (row, column), value in np.ndenumerate(values):
            _number(ax, column, row, value, dark=sum(mesh.to_rgba(shades[row, column])[:3]) < 1.8)
    ax.set_xticks(
        range(p), across, rotation=0 if p * (canvas.longest(across) + 1) <= 45 else 90, **LITERAL
    )
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    canvas.rows(ax, texts)
    beyond = "both" if kind.startswith("jointness") else "neither"
    bar = ax.figure.colorbar(mesh, ax=ax, aspect=max(20, p), pad=0.03, extend=beyond)
    bar.set_label(meaning, fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT)
    undefined = f"Crossed cells are undefined{' or unknown' * signed}." * bool(
        np.isnan(values).any()
    )
    ax.plot(*np.nonzero(np.isnan(values.T)), "x", color="black", ms=4)
    notes = canvas.pair(view), canvas.accuracy([view]), shown.left_out(view, order), undefined
    canvas.heading(ax, title, *notes)
    return ax


def _number(ax: Axes, x: int, y: int, value: float, dark: bool) -> None:
    """Writes a heat map's value in its cell."""
    if not np.isnan(value):
        text = ">99" if value >= 99.5 else f"{value:z.2f}" if abs(value) < 10 else f"{value:.0f}"
        colour = "white" if dark else "black"
        ax.text(x, y, text, ha="center", va="center", fontsize=FONT - 1, color=colour, **LITERAL)
