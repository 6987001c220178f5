"""Model-averaged survival curves."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from clusterbf._util.messages import counted
from clusterbf.errors import InputError, unknown
from clusterbf.plots import canvas
from clusterbf.plots.canvas import COLOURS, FONT, INK, Canvas
from clusterbf.result import Result

_LINES = ("-", "--", ":", "-.")
_LOOKS = [
    {"color": colour, "ls": _LINES[(at + turn) % len(_LINES)], "lw": 1.5}
    for turn, (at, colour) in product(range(len(_LINES)), enumerate(COLOURS))
]
"""Neighbours differ in their dashes too, for print. More curves than these get no legend."""


def survival(
    result: Result,
    new: Any,
    times: Any = None,
    labels: Sequence[str] | Mapping[Any, str] | None = None,
    ax: Canvas = None,
) -> Axes:
    """Plot the model-averaged survival curve of each new row, after a Cox regression.

    Parameters
    ----------
    result : Result
        The analysis, under the pair of priors that it shows.
    new : DataFrame or path
        The rows, as for `Result.survival`. One with a missing value has no curve.
    times : array-like, optional
        The times at which the curves step. By default the event times, and then they start from 1.
    labels : list of str or dict, optional
        The legend's text: one for each row, or by the frame's index. By default, the index.
    ax : matplotlib.axes.Axes or matplotlib.figure.Figure, optional
        Axes to draw on, or an empty figure to fill. By default, a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> import pandas as pd
    >>> result = cbf.fit("Surv(time, status) ~ karno + age", "jobs/data/veteran.csv")
    >>> new = pd.DataFrame({"karno": [40, 80], "age": 60}, index=["frail", "fit"])
    >>> ax = cbf.plots.survival(result, new)
    """
    every = result.survival(new, times).sort_index(axis=1)
    curves = every.set_axis(_names(every.index, labels)).dropna(how="all")
    if curves.empty:
        raise InputError("No new row has every value that the fit uses.")
    if times is None:
        curves.insert(0, min(curves.columns[0], 0.0), 1.0, allow_duplicates=True)
    names, at = [canvas.shorten(name, 60) for name in curves.index], curves.columns.to_numpy(float)
    columns, few = int(np.clip(60 // (canvas.longest(names) + 7), 1, 4)), len(names) <= len(_LOOKS)
    ax = canvas.axes(ax, 3.0 + 0.2 * few * -(-len(names) // columns))
    looks: list[Any] = _LOOKS if few else [{"color": INK, "lw": 0.6, "alpha": 0.4}] * len(names)
    lines = [
        ax.step(at, curve, where="post", marker="o" * (len(at) == 1), label=name, **look)[0]
        for name, curve, look in zip(names, curves.to_numpy(), looks, strict=False)
    ]
    ax.set_ylim(0, 1.02)
    ax.margins(x=0.01)
    ax.set_xlabel("Time", fontsize=FONT)
    ax.set_ylabel("Probability of survival", fontsize=FONT)
    view, dropped = result.view, len(every) - len(curves)
    left_out = f"Not shown: {counted(dropped, 'row')} with a missing value." * bool(dropped)
    notes = canvas.pair(view), canvas.accuracy([view]), left_out
    canvas.heading(ax, "Model-averaged survival", *notes)
    if few:
        canvas.legend(ax, columns, handles=lines, labels=names)
    return ax


def _names(index: pd.Index, labels: Sequence[str] | Mapping[Any, str] | None) -> list[str]:
    """The legend's text for each row."""
    if labels is None or isinstance(labels, Mapping):
        given = labels or {}
        for row in given:
            if row not in index:
                raise unknown("row", str(row), map(str, index))
        return [str(given.get(row, row)) for row in index]
    names = (
        list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    )
    if len(names) != len(index):
        raise InputError(
            f"Give {counted(len(index), 'label')}, one for each row: got {len(names)}."
        )
    return list(map(str, names))
