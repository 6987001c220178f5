"""Marginal posteriors of coefficients: a point mass at zero, and a density elsewhere."""

import textwrap
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from clusterbf.errors import InputError
from clusterbf.plots import canvas
from clusterbf.plots.canvas import FONT, GREY, INK, LITERAL, PALE, RED, Canvas
from clusterbf.plots.terms import Terms, ordered
from clusterbf.posterior.mixture import Density
from clusterbf.posterior.rescaling import coefficients_of
from clusterbf.report import digits, names
from clusterbf.report.names import Labels
from clusterbf.result import Result

_DEFAULT_PANELS, _MAX_PANELS = 12, 100
_LEAST_SPIKE = 0.005
"""A smaller probability of zero is not drawn, so that it doesn't stretch the axis to zero."""


def density(
    result: Result, terms: Terms = None, ax: Canvas = None, *, labels: Labels = None
) -> Axes:
    """Plot each coefficient's model-averaged posterior, in a panel of its own.

    The posterior is a spike at zero, from the models without the term, and a density elsewhere.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    terms : int, str or list of str, optional
        A number of the most probable terms, or names of terms or of coefficients. By default, 12
        coefficients: those of ``always`` terms of up to five columns, and then the most probable.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure. Axes of your
        own hold one coefficient.
    labels : dict, optional
        Text to show in place of the names of terms or columns, as in ``{"age": "Age in years"}``.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> ax = cbf.plots.density(result, "x1")
    """
    view, reported = result.view, result.problem.reported
    room = 1 if isinstance(ax, Axes) else _DEFAULT_PANELS if terms is None else _MAX_PANELS
    rows = _rows(result, terms)
    if terms is not None and len(rows) > room:
        raise InputError(
            f"Those terms have {len(rows):,} coefficients, and there is room for {room}. Name "
            f"fewer, such as {reported.names[rows[0]]!r}{', or leave out ax' * (room == 1)}."
        )
    rows = rows[:room]
    found = view.conditional.densities(rows)
    texts = canvas.fold(names.labelled((reported.names[j] for j in rows), [result.problem], labels))
    top, panels = canvas.panels(ax, len(rows), 1.95 + 0.15 * any("\n" in each for each in texts))
    places = digits.decimals(view.errors.inclusion, 3)
    for panel, each, label, ok in zip(panels, found, texts, reported.identified[rows], strict=True):
        _draw(panel, each)
        name = f"{label}{' *' * (not ok)}\nP(zero) = {each.spike:.{places}f}"
        panel.set_xlabel(name, fontsize=FONT, **LITERAL)
    every = len(reported.names) - len(result.problem.fixed)
    drawn = int(np.count_nonzero(rows >= len(result.problem.fixed)))
    canvas.heading(
        top,
        "Posterior densities" if len(rows) > 1 else "Posterior density",
        canvas.pair(view),
        canvas.accuracy([view]),
        "Curve and left axis: the density where it is not zero.",
        "Spike and right axis: the probability of zero.",
        f"The {drawn} most probable of {every:,} {'candidate ' * (drawn < len(rows))}coefficients."
        * (terms is None and len(rows) > 1 and drawn < every),
        "* Not identified by the data." * (not reported.identified[rows].all()),
    )
    return panels[0]


def _rows(result: Result, terms: Terms) -> np.ndarray:
    """The positions of the coefficients to draw. Those that are named keep their order."""
    problem = result.problem
    if isinstance(terms, Iterable):
        return names.coefficients(problem, names.checked([problem], terms))
    rows = coefficients_of(problem, ordered(result, True, terms))
    return np.append(names.focus(problem), rows) if terms is None else rows


def _draw(ax: Axes, found: Density) -> None:
    """One panel: the density against the left axis, and the spike against the right."""
    top = 1.08 * found.height.max(initial=0) or 1.0
    ax.fill_between(found.at, found.height, color=PALE, lw=0)
    ax.plot(found.at, found.height, color=INK, lw=1.3)
    if found.spike >= _LEAST_SPIKE:
        across = ax.get_xaxis_transform()
        ax.plot([0, 0], [0, found.spike], color=RED, lw=2, solid_capstyle="butt", transform=across)
        ax.plot(0, found.spike, "o", color=RED, ms=4.5, transform=across, clip_on=False)
    ax.set_ylim(0, top)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.yaxis.set_major_locator(MaxNLocator(3))
    ax.ticklabel_format(useOffset=False, scilimits=(-4, 5))
    ax.tick_params(labelsize=FONT - 1)
    for axis in ax.xaxis, ax.yaxis:
        axis.get_offset_text().set_fontsize(FONT - 1)
    right = ax.secondary_yaxis(
        "right", functions=(lambda y: np.divide(y, top), lambda y: np.multiply(y, top))
    )
    right.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
    right.set_color(RED)
    right.tick_params(labelsize=FONT - 1)
    if found.lacking:
        ax.set(xlim=(-1, 5), xticks=[0], yticks=[])
        why = textwrap.fill(f"No curve. {found.lacking}", 22)
        ax.text(0.25, 0.5, why, transform=ax.transAxes, va="center", fontsize=FONT - 1, color=GREY)
