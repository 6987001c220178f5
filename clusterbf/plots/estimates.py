"""The plot of the model-averaged coefficients, with their credible intervals."""

import numpy as np
from matplotlib.axes import Axes

from clusterbf._util.messages import abridged
from clusterbf.errors import InputError
from clusterbf.plots import canvas
from clusterbf.plots.canvas import FONT, GREY, INK, Canvas
from clusterbf.plots.terms import Terms, labels_of, ordered
from clusterbf.posterior.rescaling import rescaling, standard_units
from clusterbf.problem.problem import Problem
from clusterbf.report import digits, names, shown
from clusterbf.report.names import Labels
from clusterbf.result import Result


def coefficients(
    result: Result,
    ax: Canvas = None,
    *,
    level: float = 0.95,
    standardize: bool = True,
    draws: int = 4000,
    seed: int = 0,
    sort: bool = True,
    terms: Terms = None,
    fixed: bool = True,
    labels: Labels = None,
) -> Axes:
    """Plot the model-averaged means, with equal-tailed credible intervals.

    The ``always`` terms come first. One of more than five columns is drawn only if it is named.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.
    level : float, default 0.95
        The intervals' posterior probability.
    standardize : bool, default True
        Multiply each coefficient by sd(column)/sd(response), both taken once the other columns that
        are in every model are projected out, so that coefficients in any units share one axis. Log
        odds, rate and hazard ratios are shown for one sd of the column.
    draws : int, default 4000
        The number of posterior draws behind the intervals.
    seed : int, default 0
        The seed of the posterior draws.
    sort : bool, default True
        Order the rows by inclusion probability, and not as in the formula.
    terms : int, str or list of str, optional
        A number of the most probable candidates, or the names of the only terms or columns to draw.
        By default all of up to 100 candidates, and of more the most probable.
    fixed : bool, default True
        Include the ``always`` terms, where `terms` has no names.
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
    >>> ax = cbf.plots.coefficients(result, level=0.9, draws=500)
    """
    view, problem, table = result.view, result.problem, result.coefficients
    order, candidates = _rows(result, sort, terms, fixed), len(table) - len(problem.fixed)
    leading = int(np.count_nonzero(order < len(problem.fixed)))
    folded, table = labels_of(result, problem.reported.names, order, labels), table.iloc[order]
    ends = result.intervals(level, count=draws, seed=seed).iloc[order]
    scale = _standard_units(problem, order) if standardize else 1.0
    texts = [name + " *" * (not ok) for name, ok in zip(folded, table["identified"], strict=True)]
    ax = canvas.axes(ax, canvas.row_height(texts) * max(len(texts), 5) + 0.3, texts)
    at = np.arange(len(texts))
    ax.axvline(0, color=GREY, lw=0.8, ls=":")
    interval = f"{100 * level:g}% interval"
    ax.hlines(at, ends["lower"] * scale, ends["upper"] * scale, color=INK, lw=2, label=interval)
    ax.plot(table["mean"] * scale, at, "o", ms=5, mfc="white", mec="black", label="mean")
    if 0 < leading < len(order):
        ax.axhline(leading - 0.5, color=GREY, lw=0.6)
    ax.grid(axis="y", color="#eeeeee")
    unit = "Standardised coefficient" if standardize else "Coefficient, in the data's units"
    if standardize and (ratios := problem.likelihood.ratios):
        unit = f"Log {ratios.removesuffix('s')} for one sd"
    ax.set_xlabel(unit, fontsize=FONT)
    canvas.rows(ax, texts)
    places = digits.decimals(view.errors.inclusion, 2)
    inclusion = [f"{value:.{places}f}" for value in table["inclusion"].iloc[leading:]]
    canvas.margin(ax, ["always"] * leading + inclusion)
    drawn = len(order) - leading
    others = [term for term, rows in names.always_terms(problem).items() if not {*rows} & {*order}]
    others = names.labelled(others, [problem], labels)
    notes = [
        canvas.pair(view),
        canvas.accuracy([view]) * view.sampled,
        f"{drawn:,} of {candidates:,} {'candidate ' * bool(leading)}coefficients."
        * (drawn < candidates),
        f"Also in every model: {canvas.shorten(abridged(others), 120)}." * bool(others),
        f"Intervals from {draws:,} draws. On the right, inclusion probabilities.",
        "* Not identified by the data." * (not table["identified"].all()),
        "The skipped models are left out." * bool(result.omitted_mass_bound),
    ]
    canvas.heading(ax, "Model-averaged coefficients", *notes)
    canvas.legend(ax, 2)
    return ax


def _rows(result: Result, sort: bool, terms: Terms, fixed: bool) -> np.ndarray:
    """The positions of the coefficients to draw, with those in every model first."""
    problem = result.problem
    if terms is None or isinstance(terms, int | np.integer):
        rows = shown.coefficients(result.view, ordered(result, sort, terms))
        rows = np.append(names.focus(problem), rows) if fixed else rows
    else:
        rows = names.coefficients(problem, names.checked([problem], terms))
    inclusion = result.coefficients["inclusion"].to_numpy()[rows].round(12)
    return np.asarray(rows[np.lexsort((-inclusion * sort, rows >= len(problem.fixed)))])


def _standard_units(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """sd(column)/sd(y), once the columns in every model, other than itself, are projected out.

    By the Frisch-Waugh-Lovell theorem, column j of X0 then has the length 1/√[(X0ᵀX0)⁻¹]ⱼⱼ.
    """
    if np.isin(rows, names.intercept(problem)).any():
        raise InputError("The intercept can't be standardised. Add standardize=False to plot it.")
    regression, fixed, units = problem.regression, rows < len(problem.fixed), np.zeros(len(rows))
    root = np.sqrt(rescaling(problem).fixed_leverage[rows[fixed]]) / regression.lengths[-1]
    units[fixed] = (
        1 / np.where(root > 0, root, np.inf) / problem.likelihood.response_scale(regression)
    )
    units[~fixed] = standard_units(problem, rows[~fixed])
    return units
