"""Residual plots for the model-averaged fit."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from scipy.special import ndtri

from clusterbf._util.messages import counted
from clusterbf.errors import InputError, unknown
from clusterbf.plots import canvas
from clusterbf.plots.canvas import FONT, GREY, INK, LITERAL, RED, Canvas
from clusterbf.posterior.observed import Observed, Source, chosen
from clusterbf.result import Result

TITLES = {"fitted": "Residuals against fitted values", "normal": "Normal quantile plot"}
_MAX_VECTOR_POINTS = 2000
"""More points are drawn as an image, to keep a PDF or SVG small."""
_ROWS_A_BIN, _MOST_BINS = 20, 20


def residuals(
    result: Result,
    data: Any = None,
    ax: Canvas = None,
    *,
    kind: str = "fitted",
    y: Any = None,
    **reading: Any,
) -> Axes:
    """Plot the residuals of the model average against fitted values or normal quantiles.

    After a weighted fit, each residual is scaled by the square root of its relative weight.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    data : DataFrame, array or path, optional
        The rows. By default those of the fit, which a result from a file does not hold.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    kind : {"fitted", "normal"}, default "fitted"
        What is on the horizontal axis. The normal quantile plot is for linear models only.
    y : array, optional
        The response, as for `Result.residuals`.
    **reading
        Options for reading `data`, as in `clusterbf.fit`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> ax = cbf.plots.residuals(result, kind="normal")
    """
    if kind not in TITLES:
        raise unknown("kind", str(kind), TITLES)
    if kind not in kinds(result):
        raise InputError(f"The residuals of a {result.family} fit are not meant to be normal.")
    return draw(result, rows_of(result, data, y, **reading), ax=ax, kind=kind)


def kinds(result: Result) -> list[str]:
    """The kinds of residual plot that suit the result's family."""
    return list(TITLES) if result.problem.likelihood.least_squares else ["fitted"]


def has_trials(result: Result) -> bool:
    """Whether the response is a share of trials that had some event, and the fit a probability."""
    return "event" in result.problem.likelihood.details()


def rows_of(result: Result, data: Any, y: Any = None, **reading: Any) -> pd.DataFrame:
    """The residual, fitted value and any weight and trials of each complete row.

    Rows with no labels are numbered from 1.
    """
    residual = result.residuals(data, y, **reading)
    table = residual.to_frame().assign(fitted=result.fitted(data, **reading).to_numpy())
    source = chosen(result.source, Source.of(data, reading), "residuals")
    if not isinstance(source.data, pd.DataFrame):
        table.index += 1
    if result.problem.coding.weights:
        with suppress(InputError):
            weights = Observed(result.problem, source).weights()
            table["weight"] = np.where(weights > 0, weights, np.nan)
    if has_trials(result) and y is None and source.y is None:
        trials = Observed(result.problem, source).trials(residual.notna().to_numpy())
        if trials is not None:
            table["trials"] = trials
    if not len(table := table.dropna()):
        raise InputError("No row of the data has the response and every value that the fit uses.")
    return table


def draw(result: Result, rows: pd.DataFrame, ax: Canvas, kind: str) -> Axes:
    """One residual plot, from the table that `rows_of` gives."""
    ax, count = canvas.axes(ax, 3.0), len(rows)
    label = "Residual, not weighted" if result.problem.coding.weights else "Residual"
    if "weight" in rows:
        rows = rows.assign(
            residual=rows["residual"] * (rows["weight"] / rows["weight"].mean()) ** 0.5
        )
        label = "Residual × √(weight / mean weight)"
    rows = rows.sort_values("fitted" if kind == "fitted" else "residual")
    y = rows["residual"].to_numpy()
    x = rows["fitted"].to_numpy() if kind == "fitted" else ndtri((np.arange(count) + 0.5) / count)
    faint = kind == "fitted" and count > _MAX_VECTOR_POINTS
    style: dict[str, Any] = (
        {"ms": 4, "mfc": "none", "mew": 0.8} if count <= 500 else {"ms": 2.5, "mew": 0}
    )
    alpha = max((_MAX_VECTOR_POINTS / count) ** 0.5 / 2, 0.05) if faint else 1
    ax.plot(x, y, "o", color=INK, alpha=alpha, rasterized=count > _MAX_VECTOR_POINTS, **style)
    if kind == "fitted":
        ax.axhline(0, color=GREY, lw=0.8, ls=":")
        line = _trend(ax, x, y)
    else:
        lower, upper = np.quantile(y, [0.25, 0.75])
        slope = (upper - lower) / 2 / ndtri(0.75)
        ax.plot(x[[0, -1]], (lower + upper) / 2 + slope * x[[0, -1]], color=RED, lw=1.3)
        line = " The line goes through the quartiles."
    for at in dict.fromkeys([y.argmin(), y.argmax()]):
        ax.plot(x[at], y[at], "o", color=INK, ms=4)
        side = 1 if x[at] < (x[0] + x[-1]) / 2 else -1
        ax.annotate(
            canvas.shorten(str(rows.index[at]), 24),
            (x[at], y[at]),
            (5 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=FONT - 1,
            **LITERAL,
        )
    fitted = f"Fitted {canvas.shorten(result.problem.response, 50)}"
    ax.set_xlabel(fitted if kind == "fitted" else "Normal quantile", fontsize=FONT, **LITERAL)
    ax.set_ylabel(label, fontsize=FONT)
    source = f"{counted(count, 'row')}, with the extremes named.{line}"
    view = result.view
    canvas.heading(ax, TITLES[kind], canvas.pair(view), canvas.accuracy([view]), source)
    return ax


def _trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> str:
    """Draws the binned means of `y`, if there are rows enough, and returns a caption for them.

    `x` ascends. The bins hold about equal numbers of rows, and ties stay in one bin.
    """
    bins = min(len(x) // _ROWS_A_BIN, round(len(x) ** 0.4), _MOST_BINS)
    if bins < 3:
        return ""
    means = pd.DataFrame({"x": x, "y": y}).groupby(x.searchsorted(x) * bins // len(x)).mean()
    ax.plot(
        means["x"],
        means["y"],
        color=RED,
        lw=1.5,
        path_effects=[withStroke(linewidth=3, foreground="white")],
    )
    return " The line joins local means."
