"""Figures that set a run's priors side by side, under the model prior that the result shows."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clusterbf.errors import InputError
from clusterbf.plots import canvas
from clusterbf.plots.canvas import COLOURS, FONT, INK, LITERAL, MARKERS, PALE, Canvas
from clusterbf.posterior.view import MANY_TERMS, View
from clusterbf.report import shown
from clusterbf.report.digits import prior_label
from clusterbf.result import Result

Priors = str | Sequence[str] | None


def side_by_side(result: Result) -> list[str]:
    """The names of the priors that can be compared, with the one shown first.

    After pruning or sampling, the error under a new model prior has been checked only for the prior
    that is shown, so the others are left out.
    """
    exact = not (result.problem.tolerance or result.view.sampled)
    priors = (prior for prior, other in result.pairs if exact or other == result.model_prior)
    return list(dict.fromkeys(priors))


def _views(result: Result, priors: Priors) -> list[View]:
    priors = side_by_side(result) if priors is None else priors
    chosen = dict.fromkeys([priors] if isinstance(priors, str) else priors)
    if not chosen:
        raise InputError("priors is empty. Name at least one, or leave it out for all of them.")
    return [result.under(prior=prior).view for prior in chosen]


def _model_prior(views: Sequence[View]) -> str:
    return f"Model prior {canvas.shorten(views[0].model_prior.label, 50)}."


def dimension(
    result: Result, ax: Canvas = None, *, priors: Priors = None, cumulative: bool = False
) -> Axes:
    """Plot the posterior distribution of model size, the number of terms, under each prior.

    The model prior's own distribution is dashed.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    priors : str or list of str, optional
        Which of the run's priors on the coefficients to compare. By default, all.
    cumulative : bool, default False
        Plot the distribution function.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", prior=["robust", "bic"])
    >>> ax = cbf.plots.dimension(result, cumulative=True)
    """
    views = _views(result, priors)
    names = [prior_label(canvas.shorten(view.prior.name, 28)) for view in views]
    columns = 3 if canvas.longest(names) <= 18 else 2
    ax = canvas.axes(ax, 2.6 + 0.2 * (len(views) // columns))
    sizes = _sizes(views)

    size = 5 if len(sizes) <= MANY_TERMS else 2

    def curve(masses: np.ndarray) -> np.ndarray:
        return (masses.cumsum() if cumulative else masses)[sizes]

    for view, name, colour, marker in zip(views, names, cycle(COLOURS), cycle(MARKERS)):
        values = curve(view.posterior.dimension)
        ax.plot(sizes, values, color=colour, marker=marker, mfc="none", ms=size, lw=1.1, label=name)
        if view.sampled and not cumulative:
            reach = 2 * view.errors.dimension[sizes]
            ax.fill_between(sizes, values - reach, values + reach, color=colour, alpha=0.25, lw=0)
    ax.plot(sizes, curve(views[0].model_prior.dimension), "k--", lw=1.1, label="model prior")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("Number of terms", fontsize=FONT)
    ax.set_ylabel("Cumulative probability" if cumulative else "Probability", fontsize=FONT)
    title = "Cumulative dimension probabilities" if cumulative else "Dimension probabilities"
    bands = " Bands: ± 2 s.e." * (views[0].sampled and not cumulative)
    some = len(sizes) <= result.problem.space.max_size
    rest = "Other sizes have next to no posterior probability." * some
    canvas.heading(ax, title, _model_prior(views), canvas.accuracy(views) + bands, rest)
    canvas.legend(ax, columns)
    return ax


def _sizes(views: Sequence[View]) -> np.ndarray:
    """The sizes to plot: all, or with many terms the range that holds the posteriors' mass."""
    highest = np.max([view.posterior.dimension for view in views], axis=0)
    if views[0].problem.p <= MANY_TERMS:
        return np.arange(len(highest))
    likely = np.flatnonzero(highest >= min(shown.LEAST_SHOWN, highest.max()))
    return np.arange(max(likely[0] - 3, 0), min(likely[-1] + 4, len(highest)))


def model_probabilities(
    result: Result, ax: Canvas = None, *, priors: Priors = None, same_models: bool = False
) -> Axes:
    """Draw box plots of log10 P(model | y) over the top models that the run kept.

    There is a box for each prior, and its whiskers reach the extremes.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    priors : str or list of str, optional
        Which of the run's priors on the coefficients to compare. By default, all.
    same_models : bool, default False
        Use the top models of the prior that `result` shows in every box, and not each prior's own.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", prior=["robust", "bic"])
    >>> ax = cbf.plots.model_probabilities(result)
    """
    views = _views(result, priors)
    logs = [_log_probabilities(view, result.view if same_models else view) for view in views]
    labels = canvas.fold([prior_label(view.prior.name) for view in views])
    ax = canvas.axes(ax, 0.35 * max(len(views), 3), labels)
    at = np.arange(len(views))
    quartiles = [np.quantile(each / np.log(10), np.linspace(0, 1, 5)) for each in logs]
    least, lower, median, upper, most = np.transpose(quartiles)
    ax.use_sticky_edges = False
    ax.hlines(at, least, most, color=INK, lw=1, zorder=1, label="range")
    ax.barh(at, upper - lower, 0.55, lower, color=PALE, edgecolor=INK, zorder=2)
    ax.vlines(median, at - 0.275, at + 0.275, color="black", lw=1.8, zorder=3, label="median")
    ax.vlines([*least, *most], np.tile(at, 2) - 0.12, np.tile(at, 2) + 0.12, color=INK, lw=1)
    ax.set_xlabel("log10 of a model's posterior probability", fontsize=FONT)
    canvas.rows(ax, labels)
    fewest, kept = min(map(len, logs)), max(map(len, logs))
    source = f"All {kept:,} models."
    if fewest < result.models:
        canvas.margin(
            ax, list(map(canvas.percent, (np.exp(each).sum() for each in logs), _errors(views)))
        )
        counted = f"{kept:,}" if fewest == kept else f"{fewest:,} to {kept:,}"
        source = (
            f"The top {canvas.top_of(result.view, counted)} under "
            f"{f'the {prior_label(result.prior)}' if same_models else 'each prior'}. "
            "On the right, the probability that they hold."
        )
    canvas.heading(ax, "Model probabilities", _model_prior(views), source, canvas.accuracy(views))
    return ax


def _errors(views: Sequence[View]) -> list[float]:
    """Each log normaliser's standard error, which is the relative error of a probability."""
    return [view.errors.log_normalizer for view in views]


def _log_probabilities(view: View, ranked_by: View) -> np.ndarray:
    """log P(model | y) under `view`, for the top models of `ranked_by`.

    It stays in logs, since with many rows most probabilities underflow.
    """
    top = ranked_by.require_top()
    score = top.score if view.names == ranked_by.names else view.score(top)
    return np.minimum(score - view.posterior.log_normalizer, 0)


def models_needed(
    result: Result,
    ax: Canvas = None,
    *,
    priors: Priors = None,
    levels: Sequence[float] = (0.2, 0.5, 0.7, 0.9),
) -> Axes:
    """Plot the fewest models whose posterior probabilities add up to each level.

    Where the models kept fall short of a level, the bar is hatched and gives a lower bound.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    priors : str or list of str, optional
        Which of the run's priors on the coefficients to compare. By default, all.
    levels : list of float, default (0.2, 0.5, 0.7, 0.9)
        Probabilities strictly between 0 and 1.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv", prior=["robust", "bic"])
    >>> ax = cbf.plots.models_needed(result, levels=[0.5, 0.95])
    """
    if np.ndim(levels) != 1 or not len(levels) or not all(0 < level < 1 for level in levels):
        raise InputError(f"levels must be a list of probabilities between 0 and 1: got {levels}.")
    views = _views(result, priors)
    sums = [
        view.probability(
            view.require_top().score[: None if view.sampled else view.top_proved]
        ).cumsum()
        for view in views
    ]
    names = [prior_label(canvas.shorten(view.prior.name, 28)) for view in views]
    labels = [f"{name}  {100 * level:g}%" for level in levels for name in names]
    at = [row + 0.7 * (row // len(views)) for row in range(len(labels))]
    ax = canvas.axes(ax, 0.19 * max(at[-1] + 1, 6), labels)
    cells = [(each, int(np.searchsorted(each, level))) for level in levels for each in sums]
    for y, (each, below) in zip(at, cells, strict=True):
        reached = below < len(each)
        colour, hatch = (INK, None) if reached else ("white", "////")
        bar = ax.barh(y, below + reached, 0.75, color=colour, hatch=hatch, edgecolor=INK, lw=0.6)
        text = f"{below + 1:,}" if reached else f"> {below:,}"
        ax.bar_label(bar, [text], padding=3, fontsize=FONT, **LITERAL)
    ax.set_xlim(0, 1.2 * (max(below for _, below in cells) + 1))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set_xlabel("Number of models", fontsize=FONT)
    canvas.rows(ax, labels, at)
    notes = [_model_prior(views), _source(views, sums), canvas.accuracy(views)]
    canvas.heading(ax, "Models needed to reach a probability", *notes)
    return ax


def _source(views: Sequence[View], sums: Sequence[np.ndarray]) -> str:
    """A caption on the models counted. `sums` has each prior's cumulative probabilities."""
    if min(map(len, sums)) == (models := views[0].problem.space.count):
        return f"From all {models:,} models."
    held = sorted(each[-1] if len(each) else 0.0 for each in sums)
    ends = (canvas.percent(share, max(_errors(views))) for share in (held[0], held[-1]))
    kept = canvas.top_of(views[0], f"{max(map(len, sums)):,}")
    return f"From the top {kept}, which hold {' to '.join(dict.fromkeys(ends))} of the probability."
