"""The fixed effects of new rows. They have a flat prior, so only the fit's rows can settle them."""

from typing import NamedTuple

import numpy as np

from clusterbf._util.warn import warn
from clusterbf.design.effects.absorbed import Absorbed, combined


class NewEffects(NamedTuple):
    """For the `settled` rows: what the effects take out of [X0 X y], and their leverage."""

    settled: np.ndarray
    taken: np.ndarray
    leverage: np.ndarray


def new_effects(
    absorbed: Absorbed, ids: np.ndarray, complete: np.ndarray, spread: bool
) -> NewEffects:
    """`ids` are those of the `complete` rows. Warns of the rows that get less than the others."""
    levels, place = absorbed.levels_of(ids), np.flatnonzero(complete)

    def some(flags: np.ndarray) -> str:
        first = place[flags.argmax()] + 1
        return f"{flags.sum():,} of the {len(complete):,} new rows (the first is row {first:,})"

    for name, unseen in zip(absorbed.names, levels < 0, strict=True):
        if unseen.any():
            warn(f"No prediction for {some(unseen)}: the fit never saw their level of {name}.")
    seen = levels.min(axis=0) >= 0
    settled = seen.copy()
    settled[seen] = absorbed.linked(absorbed.indicators(levels[:, seen]))
    if (seen & ~settled).any():
        warn(
            f"No prediction for {some(seen & ~settled)}: the fit's rows don't link their levels of "
            f"{' and '.join(absorbed.names)}."
        )
    rows = absorbed.indicators(levels[:, settled])
    if not spread:
        return NewEffects(settled, rows @ absorbed.effects, np.full(rows.shape[0], np.nan))
    cell = combined(levels[:, settled])
    distinct = np.unique(cell, return_index=True)[1]
    if len(distinct) <= absorbed.most_leverages:
        leverage = absorbed.leverage(rows[distinct])[cell]
    else:
        leverage = np.full(len(cell), np.nan)
        warn(
            "These predictions have only a mean. With so many levels in two factors, the sd takes "
            f"a solve for each row: give at most {absorbed.most_leverages:,} rows at a time."
        )
    return NewEffects(settled, rows @ absorbed.effects, leverage)
