"""Inclusion probabilities under several pairs of priors."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from clusterbf._util.checks import model_priors as listed
from clusterbf.errors import InputError
from clusterbf.plots import canvas
from clusterbf.plots.canvas import COLOURS, FONT, GREY, MARKERS, Canvas
from clusterbf.plots.priors import Priors
from clusterbf.plots.terms import Terms, labels_of, ordered
from clusterbf.posterior.view import View
from clusterbf.report import shown
from clusterbf.report.digits import prior_label
from clusterbf.report.names import Labels
from clusterbf.result import Result

_FILLS = ("full", "none", "left", "bottom", "right", "top")


def inclusion_across_priors(
    result: Result,
    ax: Canvas = None,
    *,
    priors: Priors = None,
    model_priors: Any = None,
    sort: bool = True,
    terms: Terms = None,
    labels: Labels = None,
) -> Axes:
    """Plot each term's inclusion probability under several pairs of priors.

    This is a sensitivity analysis: a grey bar spans each term's range.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    priors : str or list of str, optional
        Which of the run's priors on the coefficients to compare. By default, all.
    model_priors : str or list, optional
        Any model priors that `Result.under` takes. By default, the run's.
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
    >>> ax = cbf.plots.inclusion_across_priors(result, model_priors=["uniform", "scott-berger"])
    """
    views = _views(result, priors, model_priors)
    values = np.array([view.posterior.inclusion for view in views])
    order = ordered(result, sort, terms, np.flatnonzero(values.max(axis=0) > 0.5).tolist())
    texts, kinds = labels_of(result, result.terms, order, labels), _kinds(views)
    marks, fills = (list(dict.fromkeys(each)) for each in zip(*kinds, strict=True))
    looks: dict[str, dict[str, Any]] = {
        name: {"color": colour, "marker": marker, "ms": 5.5}
        for name, colour, marker in zip(marks, cycle(COLOURS), cycle(MARKERS))
    }
    filled: dict[str, Any] = dict(zip(fills, cycle(_FILLS if len(fills) > 1 else ["none"])))
    keys = [_key(name, fillstyle=filled[fills[0]], **looks[name]) for name in marks]
    longest = canvas.longest([*marks, *fills[: len(fills) * (len(fills) > 1)]])
    columns = 4 if longest <= 12 else 3 if longest <= 18 else 2
    if len(fills) > 1:  # They get a column of the legend to themselves.
        lines = max(len(fills), -(-len(marks) // (columns - 1)))
        keys += [_key("")] * (-len(marks) % lines)
        keys += [_key(name, c="black", marker="o", fillstyle=filled[name]) for name in fills]
        keys += [_key("")] * (lines - len(fills))
        columns = len(keys) // lines
    row = max(canvas.row_height(texts), 0.1 + 0.09 * len(fills))
    ax = canvas.axes(ax, row * max(len(texts), 5) + 0.2 * (len(keys) // columns), texts)
    at, highest, lowest = np.arange(len(texts)), values.max(axis=0), values.min(axis=0)
    ax.barh(at, (highest - lowest)[order], 0.8, lowest[order], color="#e4e4e4")
    for view, (mark, fill) in zip(views, kinds, strict=True):
        y = at + 0.8 * ((fills.index(fill) + 0.5) / len(fills) - 0.5)
        x, look = view.posterior.inclusion[order], looks[mark]
        if view.sampled:
            reach = 2 * view.errors.inclusion[order]
            ax.hlines(y, x - reach, x + reach, color=look["color"], lw=1)
        ax.plot(
            x, y, fillstyle=filled[fill], label=", ".join(view.names), ls="", clip_on=False, **look
        )
    ax.axvline(0.5, color=GREY, lw=0.8, ls=":")
    ax.grid(axis="y", color="#eeeeee")
    ax.set_xlim(-0.015, 1.015)
    ax.set_xlabel("Posterior probability", fontsize=FONT)
    canvas.rows(ax, texts)
    worst = views[np.delete(values, order, axis=1).max(axis=1, initial=0).argmax()]
    canvas.heading(
        ax,
        "Inclusion across priors",
        canvas.shorten(_shared(views), 90) + "Grey bars span the range.",
        canvas.accuracy(views) + " Lines: ± 2 s.e." * views[0].sampled,
        shown.left_out(worst, order),
    )
    canvas.legend(ax, columns, handles=keys, handletextpad=0.2)
    return ax


def _key(name: str, **look: Any) -> Line2D:
    """A legend entry with a marker and no line. An empty name pads a column."""
    return Line2D([], [], ls="", label=canvas.shorten(name, 34), **look)


def _views(result: Result, priors: Priors, model_priors: Any) -> list[View]:
    """A view for each distinct pair of the priors and model priors asked for."""
    own = [list(dict.fromkeys(each)) for each in zip(*result.pairs, strict=True)]
    firsts = own[0] if priors is None else [priors] if isinstance(priors, str) else priors
    seconds = own[1] if model_priors is None else listed("model_priors", model_priors)
    pairs = [(first, second) for first in firsts for second in seconds]
    if model_priors is None and (result.problem.tolerance or result.view.sampled):
        # After pruning or sampling, only these pairs have had their errors checked.
        checked = set(result.pairs)
        pairs = [pair for pair in pairs if (result.problem.prior(pair[0]).name, pair[1]) in checked]
        pairs = pairs or [(first, own[1][0]) for first in firsts]
    if not pairs:
        raise InputError("Name at least one prior and one model prior, or leave the option out.")
    return list({view.names: view for view in (result.under(*p).view for p in pairs)}.values())


def _kinds(views: Sequence[View]) -> list[tuple[str, str]]:
    """For each pair, the label that picks its marker and the label that picks its fill style."""
    one_prior = len({view.prior.name for view in views}) == 1 < len(views)
    labels = [(prior_label(view.prior.name), view.model_prior.label) for view in views]
    return [(second, first) if one_prior else (first, second) for first, second in labels]


def _shared(views: Sequence[View]) -> str:
    """A caption that names the prior, or the model prior, if every pair has the same."""
    pairs = [(view.prior.name, view.model_prior.label) for view in views]
    names = zip(("Prior", "Model prior"), zip(*pairs, strict=True), strict=True)
    return "".join(f"{kind} {each[0]}. " for kind, each in names if len(set(each)) == 1)
