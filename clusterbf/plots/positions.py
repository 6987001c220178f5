"""Inclusion probabilities along the terms' order or a chromosome, with the credible sets."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from clusterbf.design.rows import as_floats
from clusterbf.errors import InputError
from clusterbf.plots import canvas
from clusterbf.plots.canvas import COLOURS, FONT, MARKERS, Canvas
from clusterbf.posterior.credible_sets import LEVEL, MIN_CORRELATION
from clusterbf.result import Result

_MAX_NAMED_SETS = 12


def inclusion_by_position(
    result: Result,
    ax: Canvas = None,
    *,
    positions: ArrayLike | None = None,
    level: float = LEVEL,
    min_correlation: float = MIN_CORRELATION,
) -> Axes:
    """Plot each term's inclusion probability at its position, with the credible sets in colour.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    positions : array-like of shape (p,), optional
        A number for each term, such as its wavelength. By default they are the base-pair positions
        in a file of summary statistics, or else the terms' order.
    level, min_correlation : float
        Of the sets, as in `clusterbf.Result.credible_sets`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> ax = cbf.plots.inclusion_by_position(result)
    """
    view, terms = result.view, result.terms
    (at, meaning), inclusion = _positions(result, positions), view.posterior.inclusion
    sets = view.find_credible_sets(level, min_correlation)
    ax = canvas.axes(ax, 2.6 + 0.1 * min(len(sets), _MAX_NAMED_SETS), width=6.4)
    rest = np.delete(np.arange(len(terms)), [j for each in sets for j in each.terms])
    ax.scatter(at[rest], inclusion[rest], 9, "#b4b4b4", lw=0, rasterized=len(rest) > 2000)
    for place, each in enumerate(sets):
        members, others = list(each.terms), len(each.terms) - 1
        name = canvas.shorten(terms[members[0]], 24) + f" and {others:,} more" * bool(others)
        ax.scatter(
            at[members],
            inclusion[members],
            24,
            COLOURS[place % (len(COLOURS) - 1)],  # The last is grey.
            marker=MARKERS[place % MARKERS.index("+")],
            lw=0,
            label=f"#{place + 1}: {name}" if place < _MAX_NAMED_SETS else None,
        )
    ax.set_ylim(-0.03, 1.03)
    ax.set_xlabel(meaning, fontsize=FONT)
    ax.set_ylabel("Posterior probability", fontsize=FONT)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.locator_params(axis="x", nbins=6, integer=positions is None)
    shown = f"Colours mark the {100 * level:g}% credible sets." if sets else "No credible set."
    notes = canvas.pair(view), canvas.accuracy([view]), shown
    canvas.heading(ax, "Inclusion probabilities by position", *notes)
    if sets:
        canvas.legend(ax, 2)
    return ax


def _positions(result: Result, given: ArrayLike | None) -> tuple[np.ndarray, str]:
    """With the label of their axis."""
    p = len(result.terms)
    if given is None:
        own = result.problem.likelihood.positions
        return (own, "Position (base pairs)") if len(own) else (np.arange(1, p + 1), "Term number")
    at = as_floats(given, "positions")
    if at.shape != (p,) or not np.isfinite(at).all():
        raise InputError(f"positions must be one finite number for each of the {p:,} terms.")
    return at, "Position"
