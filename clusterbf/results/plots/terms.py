"""Figures with a row for each term or column, under the pair of priors that the result shows."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize

from clusterbf.errors import unknown, whole
from clusterbf.priors.models import members
from clusterbf.results.plots import canvas
from clusterbf.results.plots.canvas import FONT, GREY, INK, LITERAL, PALE, Canvas
from clusterbf.results.result import Result

_MOST_CELLS_WITH_NUMBERS = 10
_JOINT = {
    "joint": ("joint_inclusion", "Joint inclusion probabilities", "P(both are in)"),
    "conditional": (
        "conditional_inclusion",
        "Conditional inclusion",
        "P(row is in | column is in)",
    ),
    "jointness": ("jointness", "Jointness", "P(both are in) / P(just one is in)"),
}


def _order(result: Result, sort: bool) -> np.ndarray:
    """The terms' positions, most probable first if `sort`."""
    return np.argsort(-result.inclusion.to_numpy().round(12) * sort, kind="stable")


def _labels(result: Result, order: np.ndarray) -> list[str]:
    folded = canvas.fold(result.terms)
    return [folded[term] for term in order]


def inclusion(result: Result, ax: Canvas = None, *, sort: bool = True) -> Axes:
    """Each term's posterior inclusion probability, with the prior one marked on it."""
    order = _order(result, sort)
    labels, values = _labels(result, order), result.inclusion.to_numpy()[order]
    ax = canvas.axes(ax, canvas.row_height(labels) * max(len(labels), 5), labels)
    at = np.arange(len(labels))
    for held, colour, name in (
        (values > 0.5, INK, "in the median model"),
        (values <= 0.5, PALE, "out"),
    ):
        if held.any():
            ax.barh(at[held], values[held], 0.7, color=colour, edgecolor=INK, lw=0.6, label=name)
    prior = result.prior_inclusion.to_numpy()[order]
    ax.plot(prior, at, "D", ms=4, mfc="white", mec="black", mew=0.8, label="prior", clip_on=False)
    ax.axvline(0.5, color=GREY, lw=0.8, ls=":", zorder=0)
    ax.set_xlim(0, 1)
    ax.set_xlabel("Posterior probability", fontsize=FONT)
    canvas.rows(ax, labels)
    canvas.margin(ax, [f"{value:.3f}" for value in values])
    view = result._view
    canvas.heading(ax, "Inclusion probabilities", canvas.pair(view), canvas.skipped([view]))
    canvas.legend(ax, 3)
    return ax


def top_models(result: Result, ax: Canvas = None, *, count: int = 20, sort: bool = True) -> Axes:
    """A map of the `count` most probable models: a filled cell is a term that the model holds."""
    count = whole("count", count)
    view, order = result._view, _order(result, sort)
    top = view.require_top().take(slice(count))
    labels, shown = _labels(result, order), len(top.model)
    ax = canvas.axes(ax, canvas.row_height(labels) * max(len(labels), 5) + 0.3, labels)
    ax.pcolormesh(
        np.arange(1, shown + 1),
        np.arange(len(labels)),
        members(top.model, len(labels)).T[order],
        shading="nearest",
        cmap=ListedColormap(["#eeeeee", INK]),
        norm=Normalize(0, 1),
        edgecolors="white" if shown <= 60 else "face",
        linewidth=0.6,
    )
    probability = view.probability(top.score)
    ticks = np.arange(0, shown, -(-shown // 25))
    ax.set_xticks(ticks + 1, [f"{value:#.2g}" for value in probability[ticks]], rotation=90)
    ax.set_xlim(0.5, shown + 0.5)
    ax.set_xlabel("Each model's probability, best first", fontsize=FONT)
    ax.spines[:].set_visible(False)
    canvas.rows(ax, labels)
    share = canvas.percent(probability.sum())
    held = f"Top {shown:,} of {result.models:,} models: {share} of the probability."
    unproved = f"Only the first {view.top_proved:,} are proved to be the top."
    notes = [canvas.pair(view), held, unproved * (view.top_proved < shown)]
    canvas.heading(ax, "Terms in the most probable models", *notes)
    return ax


def joint_inclusion(
    result: Result, ax: Canvas = None, *, kind: str = "joint", sort: bool = True
) -> Axes:
    """A heat map over pairs of terms. `kind` is "joint", "conditional" or "jointness"."""
    if kind not in _JOINT:
        raise unknown("kind", str(kind), _JOINT)
    table, title, meaning = _JOINT[kind]
    order = _order(result, sort)
    values = getattr(result, table).to_numpy()[np.ix_(order, order)]
    labels = across = _labels(result, order)
    p, numbered = len(labels), canvas.longest(labels) > 14
    if numbered:
        across = [str(i) for i in range(1, p + 1)]
        labels = [f"{label}  ({i})" for label, i in zip(labels, across, strict=True)]
    height = max(canvas.row_height(labels) * p, min(0.55 * p, 4), 2.2)
    ax = canvas.axes(ax, height + 0.05 * canvas.longest(across), labels, max(0.19 * p, 4.2) + 0.8)
    norm = LogNorm(0.01, 100) if kind == "jointness" else Normalize(0, 1)
    shades = np.clip(values, norm.vmin, norm.vmax)
    colours = colormaps["Blues"].with_extremes(bad="#bbbbbb")
    mesh = ax.pcolormesh(range(p), range(p), shades, shading="nearest", cmap=colours, norm=norm)
    mesh.set(edgecolor="white", linewidth=0.4)
    if p <= _MOST_CELLS_WITH_NUMBERS:
        for (row, column), value in np.ndenumerate(values):
            _number(
                ax, column, row, value, dark=not np.isnan(value) and norm(shades[row, column]) > 0.6
            )
    ax.set_xticks(
        range(p), across, rotation=0 if p * (canvas.longest(across) + 1) <= 45 else 90, **LITERAL
    )
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    canvas.rows(ax, labels)
    beyond = "both" if kind == "jointness" else "neither"
    bar = ax.figure.colorbar(mesh, ax=ax, aspect=max(20, p), pad=0.03, extend=beyond)
    bar.set_label(meaning, fontsize=FONT)
    bar.ax.tick_params(labelsize=FONT)
    undefined = "Crossed cells are undefined." * bool(np.isnan(values).any())
    ax.plot(*np.nonzero(np.isnan(values.T)), "x", color="black", ms=4)
    view = result._view
    canvas.heading(ax, title, canvas.pair(view), canvas.skipped([view]), undefined)
    return ax


def _number(ax: Axes, x: int, y: int, value: float, dark: bool) -> None:
    if not np.isnan(value):
        text = ">99" if value >= 99.5 else f"{value:.2f}" if value < 10 else f"{value:.0f}"
        colour = "white" if dark else "black"
        ax.text(x, y, text, ha="center", va="center", fontsize=FONT - 1, color=colour, **LITERAL)


def coefficients(
    result: Result,
    ax: Canvas = None,
    *,
    level: float = 0.95,
    standardize: bool = True,
    draws: int = 4000,
    seed: int = 0,
    sort: bool = True,
) -> Axes:
    """The candidates' model-averaged means, with equal-tailed intervals from posterior draws.

    `standardize` multiplies each by sd(column)/sd(response), both taken once the columns that are
    in every model are projected out, so that coefficients in any units share one axis.
    """
    problem = result.plan.problem
    candidates = slice(len(problem.fixed_names), None)
    order = np.argsort(np.argsort(_order(result, sort))[problem.owners], kind="stable")
    table = result.coefficients.iloc[candidates].iloc[order]
    ends = result.intervals(level, count=draws, seed=seed).iloc[candidates].iloc[order]
    lengths = problem.regression.lengths
    scale = (lengths[:-1] / lengths[-1])[order] if standardize else 1.0
    folded = canvas.fold(problem.columns)
    labels = [folded[i] + " *" * (not ok) for i, ok in zip(order, table["identified"], strict=True)]
    ax = canvas.axes(ax, canvas.row_height(labels) * max(len(labels), 5) + 0.3, labels)
    at = np.arange(len(labels))
    ax.axvline(0, color=GREY, lw=0.8, ls=":")
    interval = f"{100 * level:g}% interval"
    ax.hlines(at, ends["lower"] * scale, ends["upper"] * scale, color=INK, lw=2, label=interval)
    ax.plot(table["mean"] * scale, at, "o", ms=5, mfc="white", mec="black", label="mean")
    ax.grid(axis="y", color="#eeeeee")
    unit = "Standardised coefficient" if standardize else "Coefficient, in the data's units"
    ax.set_xlabel(unit, fontsize=FONT)
    canvas.rows(ax, labels)
    canvas.margin(ax, [f"{value:.2f}" for value in table["inclusion"]])
    notes = [
        canvas.pair(result._view),
        f"Intervals from {draws:,} draws. On the right, inclusion probabilities.",
        "* Not identified by the data." * (not table["identified"].all()),
        "The skipped models are left out." * bool(result.omitted_mass_bound),
    ]
    canvas.heading(ax, "Model-averaged coefficients", *notes)
    canvas.legend(ax, 2)
    return ax
