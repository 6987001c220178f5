"""A design with its fixed effects taken out. What is left counts as n − a rows.

Each column keeps its weighted mean, so the intercept is the mean of the rows' fixed effects.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clusterbf._util.messages import counted
from clusterbf.design.design import Design
from clusterbf.design.effects.absorbed import Absorbed
from clusterbf.errors import InputError
from clusterbf.problem.rank import DEPENDENT, ROUNDING
from clusterbf.problem.reduction import INVOLVED, ROUNDED_ROW, units_and_centres
from clusterbf.problem.regression import EXACT_FIT
from clusterbf.problem.unrounding import EXPLAINED, FAR_BELOW

_NUMBERS_AT_ONCE = 1 << 22
_ROUNDINGS_AT_ONCE = 256


def within(design: Design) -> Design:
    """A column that the effects explain, or would but for its rounding, becomes 0."""
    absorbed = design.coding.absorbed
    if absorbed is None:
        return design
    (n, c), c0 = design.candidates.shape, len(design.fixed_names)
    if design.n < 2:
        raise InputError(
            f"The fixed effects of {design.coding.absorb} fit all {n:,} rows exactly, and "
            "leave nothing to explain. --absorb takes columns whose values repeat."
        )
    weights = np.ones(n) if design.weights is None else design.weights
    indicators, first = absorbed.indicators(design.levels), slice(absorbed.edges[1])
    columns, effects = (
        np.ones((n, c0 + c + 1), order="F"),
        np.zeros((absorbed.edges[-1], c0 + c + 1)),
    )
    means, raw, centred, left = np.zeros((4, c0 + c + 1))
    for at, given in _tiles(design):
        unit, centre = units_and_centres(given, True)
        tile = np.divide(given, unit, order="C")
        raw[at] = np.sqrt(weights @ tile**2) * unit
        tile -= centre
        mean = weights @ tile / weights.sum()
        tile -= mean
        centred[at] = np.sqrt(weights @ tile**2) * unit
        effects[:, at] = absorbed.take_out(indicators, weights, tile) * unit
        left[at], means[at] = np.sqrt(weights @ tile**2) * unit, (centre + mean) * unit
        columns[:, at] = tile * unit + means[at]

    gone = left <= DEPENDENT * raw
    gone[0], gone[-1] = False, left[-1] <= max(EXACT_FIT**0.5 * centred[-1], ROUNDING * raw[-1])
    rounding = _rounding(design, ~gone & (FAR_BELOW * left < centred))
    rounding *= left <= EXPLAINED * rounding
    gone |= rounding > 0
    if gone[-1] and centred[-1] > ROUNDING * raw[-1]:
        raise InputError(
            f"The fixed effects of {design.coding.absorb} fit the response "
            f"{design.response!r} exactly. Absorb only factors within which it varies."
        )
    columns[:, gone] = 0
    effects[first, gone] += means[gone]
    # A new row may be as far from a rounded column's effects as from any rounded dependency.
    taken = np.maximum(centred, ROUNDED_ROW / INVOLVED * rounding)
    return replace(
        design,
        fixed=columns[:, :c0],
        candidates=columns[:, c0:-1],
        y=columns[:, -1],
        coding=replace(design.coding, absorbed=replace(absorbed, effects=effects)),
        notes=(*design.notes, _note(design, absorbed)),
        taken=np.where(gone, np.maximum(raw, taken), taken),
        absorbed_columns=tuple(np.flatnonzero(gone & (centred > DEPENDENT * raw)).tolist()),
    )


def _tiles(design: Design) -> Iterator[tuple[slice, np.ndarray]]:
    """Of [X0 X y], but for the intercept."""
    step, offset = max(_NUMBERS_AT_ONCE // len(design.y), 1), 1
    for part in design.fixed[:, 1:], design.candidates, design.y[:, None]:
        for start in range(0, part.shape[1], step):
            tile = part[:, start : start + step]
            yield slice(offset + start, offset + start + tile.shape[1]), tile
        offset += part.shape[1]


def _rounding(design: Design, close: np.ndarray) -> np.ndarray:
    """The length of the rounding errors of the flagged columns."""
    lengths, columns = np.zeros(len(close)), np.flatnonzero(close)
    for some in np.split(columns, range(0, len(columns), _ROUNDINGS_AT_ONCE))[1:]:
        lengths[some] = np.sqrt(design.rounding(some.tolist(), design.weights).diagonal())
    return lengths


def _note(design: Design, absorbed: Absorbed) -> str:
    sizes = zip(absorbed.names, np.diff(absorbed.edges).tolist(), strict=True)
    factors = ", ".join(f"{name} ({counted(size, 'level')})" for name, size in sizes)
    note = (
        f"Fixed effects: {factors}. Their rank is {absorbed.spent + 1:,}, so the "
        f"{len(design.y):,} rows count as n = {design.n:,}."
    )
    alone = np.any([np.bincount(codes)[codes] == 1 for codes in design.levels], axis=0)
    if alone.any():
        rows = counted(int(alone.sum()), "row")
        note += f" Alone in a level, and so adding nothing to the evidence: {rows}."
    return note
