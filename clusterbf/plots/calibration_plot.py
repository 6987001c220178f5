"""The calibration plot of a logistic regression's model-averaged probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv

from clusterbf._util.checks import whole
from clusterbf._util.messages import counted
from clusterbf.errors import InputError
from clusterbf.plots import canvas
from clusterbf.plots.canvas import FONT, GREY, INK, LITERAL, Canvas
from clusterbf.plots.diagnostics import has_trials, rows_of
from clusterbf.posterior.draws import tail_probability
from clusterbf.result import Result


def calibration(
    result: Result,
    data: Any = None,
    ax: Canvas = None,
    *,
    bins: int = 10,
    level: float = 0.95,
    y: Any = None,
    **reading: Any,
) -> Axes:
    """Plot the observed share of events against the predicted probability, in bins.

    The bins hold about equal numbers of trials, and each share has Clopper and Pearson's binomial
    interval. A row counts as its trials: those of ``cbind``, or its weight.

    Parameters
    ----------
    result : Result
        A logistic regression, under the pair of priors that it shows.
    data : DataFrame, array or path, optional
        The rows. By default those of the fit, which a result from a file does not hold.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    bins : int, default 10
        The most bins. Rows with the same probability stay in one.
    level : float, default 0.95
        The intervals' confidence level.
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
    >>> result = cbf.fit("type ~ glu + bmi", "jobs/data/pima.csv", family="binomial")
    >>> ax = cbf.plots.calibration(result, bins=8)
    """
    if not has_trials(result):
        raise InputError(f"A calibration plot is for probabilities, not for a {result.family} fit.")
    return draw(result, rows_of(result, data, y, **reading), ax, whole("bins", bins), level)


def draw(
    result: Result, rows: pd.DataFrame, ax: Canvas, bins: int = 10, level: float = 0.95
) -> Axes:
    """The calibration plot, from the table that `rows_of` gives."""
    tail, sums = tail_probability(level), _binned(rows, bins)
    trials, events, expected = (sums[name].to_numpy() for name in ("trials", "events", "expected"))
    lower = np.where(events > 0, betaincinv(events, trials - events + 1, tail), 0)
    upper = np.where(events < trials, betaincinv(events + 1, trials - events, 1 - tail), 1)
    ax, predicted = canvas.axes(ax, 3.8, width=4.4), expected / trials
    ax.plot(predicted, events / trials, "o", ms=5, mfc="white", mec="black", label="observed")
    interval = f"{100 * level:g}% interval"
    ax.vlines(predicted, lower, upper, color=INK, lw=1.5, zorder=1, label=interval)
    ends = min(lower.min(), predicted.min()), max(upper.max(), predicted.max())
    ax.plot(ends, ends, color=GREY, lw=0.8, ls=":", zorder=0, label="perfect calibration")
    event = canvas.shorten(result.problem.likelihood.details()["event"], 34)
    ax.set_xlabel(f"Predicted probability of {event}", fontsize=FONT, **LITERAL)
    ax.set_ylabel("Observed share", fontsize=FONT)
    unweighted = bool(result.problem.coding.weights) and "weight" not in rows
    source = (
        f"{counted(round(trials.sum()), 'observation')} in {counted(len(sums), 'bin')}"
        f"{', not weighted' * unweighted}, with binomial intervals."
    )
    view = result.view
    canvas.heading(ax, "Calibration", canvas.pair(view), canvas.accuracy([view]), source)
    canvas.legend(ax, 3)
    return ax


def _binned(rows: pd.DataFrame, bins: int) -> pd.DataFrame:
    """The trials, and the observed and expected events, in each bin of the fitted probability."""
    share = (rows["fitted"] + rows["residual"]).round(12)
    if not {"trials", "weight"} & set(rows) and (share % 1).any():
        raise InputError(
            "A calibration plot of proportions needs their trials. Give data with the fit's "
            "columns of counts or weights."
        )
    trials = rows.get("trials", 1.0) * rows.get("weight", 1.0)
    counts = {"trials": trials, "events": trials * share, "expected": trials * rows["fitted"]}
    sums = pd.DataFrame(counts).groupby(rows["fitted"].round(12).to_numpy()).sum()
    middle = sums["trials"].cumsum() - sums["trials"] / 2
    return sums.groupby(middle * bins // sums["trials"].sum()).sum()
