"""What the figures share: their size, their headings, and users' names kept as plain text."""

import re
import textwrap
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from clusterbf.errors import InputError
from clusterbf.posterior.view import View
from clusterbf.report.digits import count_of_models
from clusterbf.report.notes import family_flag

Canvas = Axes | Figure | None

INK, PALE, GREY = "#1f4e79", "#cfe0f0", "#555555"
# Okabe and Ito's colours. The markers tell the priors apart without them.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
MARKERS = "os^vDP*X<>pdh+x123"
RED, ORANGE = COLOURS[1], COLOURS[4]
FONT = 9
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Without these, matplotlib sets a name such as `US$ per $` as mathematics, or fails on it."""

_LINE_LENGTH = 34
_INCHES_A_LETTER = 0.075


def axes(canvas: Canvas, height: float, labels: Sequence[str] = (), width: float = 5.2) -> Axes:
    """The user's axes, or new ones of about this size in inches, with room for `labels`."""
    if isinstance(canvas, Axes):
        ax = canvas
    elif canvas is None or isinstance(canvas, Figure):
        figure = canvas or import_module("matplotlib.pyplot").figure()
        figure.set_size_inches(width + 0.9 + _INCHES_A_LETTER * longest(labels), height + 1.65)
        figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.1)
        ax = figure.add_subplot()
    else:
        raise InputError(f"ax must be one matplotlib Axes, not a {type(canvas).__name__}.")
    return _plain(ax)


def panels(canvas: Canvas, count: int, height: float) -> tuple[Axes, list[Axes]]:
    """Axes to put the heading on, and a grid of `count`, which must be 1 for the user's axes."""
    if count == 1:
        ax = axes(canvas, 2.8)
        return ax, [ax]
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    rows = -(-count // columns)
    figure = axes(canvas, rows * height - 0.5, width=max(2.8 * columns - 0.9, 5.2)).figure
    figure.clear()
    grid = figure.add_gridspec(rows + 1, columns, height_ratios=[1e-3] + [1] * rows)
    top = figure.add_subplot(grid[0, :], frameon=False, xticks=[], yticks=[])
    return top, [_plain(figure.add_subplot(grid[columns + at])) for at in range(count)]


def _plain(ax: Axes) -> Axes:
    """Applies the figures' common style."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=FONT)
    ax.set_axisbelow(True)
    return ax


def longest(labels: Sequence[str]) -> int:
    """The number of characters in the longest line of any label."""
    return max((len(line) for label in labels for line in label.split("\n")), default=0)


def row_height(labels: Sequence[str]) -> float:
    """Inches for one row of a figure with these labels."""
    return 0.33 if any("\n" in label for label in labels) else 0.2


def shorten(name: str, most: int) -> str:
    """One printable line. A long name loses its middle, since like names differ at their ends."""
    name = "".join(char if char.isprintable() else " " for char in name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def fold(names: Sequence[str]) -> list[str]:
    """Labels of at most two lines. They are numbered if shortening made any two the same."""
    labels = [shorten(name, 2 * _LINE_LENGTH) for name in names]
    if len(set(labels)) < len(set(names)):
        labels = [f"{i}. {shorten(name, 2 * _LINE_LENGTH - 4)}" for i, name in enumerate(names, 1)]
    return [_two_lines(label) for label in labels]


def _two_lines(label: str) -> str:
    """Broken at the last end of a word, as in `a b`, `a_b` or `a:b`, that lets both lines fit."""
    if len(label) <= _LINE_LENGTH:
        return label
    ends = [found.end() for found in re.finditer(r"[ _:…]|\D\.", label[:_LINE_LENGTH])]
    cut = max((end for end in ends if len(label) - end <= _LINE_LENGTH), default=_LINE_LENGTH)
    return f"{label[:cut].rstrip()}\n{label[cut:].lstrip()}"


def rows(ax: Axes, labels: Sequence[str], at: Sequence[float] | None = None) -> None:
    """Labels the rows, from the top down."""
    at = range(len(labels)) if at is None else at
    ax.set_yticks(at, labels, **LITERAL)
    ax.set_ylim(at[-1] + 0.6, -0.6)
    ax.tick_params(axis="y", length=0)


def margin(ax: Axes, texts: Sequence[str]) -> None:
    """A column of numbers to the right of the rows."""
    for row, text in enumerate(texts):
        ax.annotate(
            text,
            (1, row),
            (6, 0),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            va="center",
            fontsize=FONT,
            **LITERAL,
        )


def heading(ax: Axes, title: str, *notes: str) -> None:
    """A title, and under it notes that wrap to the width that the axes will have."""
    room = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    letters = min(max(int(room / _INCHES_A_LETTER), 30), 76)
    lines = [line for note in notes for line in textwrap.wrap(note, letters)]
    ax.set_title(title, loc="left", fontsize=FONT + 2, fontweight="bold", pad=10 + 11 * len(lines))
    ax.annotate(
        "\n".join(lines),
        (0, 1),
        (0, 6),
        xycoords="axes fraction",
        textcoords="offset points",
        va="bottom",
        fontsize=FONT - 0.5,
        color=GREY,
        **LITERAL,
    )


def legend(ax: Axes, columns: int, lower: float = 0.0, **entries: Any) -> None:
    """A legend under the x axis's label, where it can hide no data; `lower` by some inches."""
    below = ax.transAxes + ScaledTranslation(0, -0.45 - lower, ax.figure.dpi_scale_trans)
    drawn = ax.legend(
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=below,
        ncols=columns,
        frameon=False,
        fontsize=FONT,
        borderaxespad=0,
        columnspacing=1.4,
        **entries,
    )
    for text in drawn.get_texts():
        text.set(**LITERAL)


def pair(view: View) -> str:
    """A caption that names the pair of priors."""
    return (
        f"Prior {shorten(view.prior.name, 44)}, model prior {shorten(view.model_prior.label, 36)}."
    )


def accuracy(views: Sequence[View]) -> str:
    """A caption with the family's warning, and the effect of sampling or pruning."""
    flag = family_flag(views[0].problem)
    return " ".join(filter(None, [flag and f"{flag}: see the notes.", _approximation(views)]))


def _approximation(views: Sequence[View]) -> str:
    if any(view.errors.warning for view in views):
        return "NOT CONVERGED: the errors may be larger than they seem."
    if views[0].sampled:
        return "The models were sampled."
    bound = max(view.posterior.omitted_mass_bound for view in views)
    return f"Models were skipped: probabilities are within {bound:.2g}." if bound else ""


def top_of(view: View, count: str) -> str:
    """Such as "20 of 1,024 models", or after sampling "20 found of 1,024 models"."""
    return f"{count}{' found' * view.sampled} of {count_of_models(view)} models"


def percent(share: float, relative_se: float = 0.0) -> str:
    """A share as a percentage, which rounding never turns into 0% or 100%.

    It is given roughly if its Monte Carlo error exceeds 0.1 percentage points.
    """
    if share * relative_se > 0.001:
        return f"about {min(share, 1):.{int(share < 0.01)}%}"
    if 0.9995 <= share < 1 - 1e-9:
        return "over 99.9%"
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"
