"""The within transformation: projects absorbed fixed effects out of every column of a design.

By the Frisch-Waugh-Lovell theorem, that leaves each model's coefficients and residuals as they are
with the effects' indicators in the model. If those have the rank a + 1, the rows count as n − a.

Each column keeps its weighted mean, so the intercept is the mean of the rows' fixed effects.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clusterbf._util.messages import counted
from clusterbf.design.design import Design
from clusterbf.design.effects.absorbed import FixedEffects
from clusterbf.errors import InputError
from clusterbf.problem.rank import RANK_TOLERANCE, ROUNDING_ERROR
from clusterbf.problem.reduction import RELATION_TOLERANCE, ROW_ROUNDING_FACTOR, units_and_centres
from clusterbf.problem.regression import EXACT_FIT
from clusterbf.problem.rounded_dependencies import MIN_GAP, rounding_that_explains

_ENTRIES_PER_TILE = 1 << 22


def absorb_effects(design: Design) -> Design:
    """The design with its effects projected out, or as it is if it has none.

    A column that the effects explain, or would but for its rounding, becomes 0.
    """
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
    columns = np.ones((n, c0 + c + 1), order="F")
    effects = np.zeros((absorbed.edges[-1], c0 + c + 1))
    # For each column of [X0 X y]: its mean, and its length as given, centred and transformed.
    means, raw, centred, residual = np.zeros((4, c0 + c + 1))
    for at, given in _tiles(design):
        unit, centre = units_and_centres(given, True)
        tile = np.divide(given, unit, order="C")
        raw[at] = np.sqrt(weights @ tile**2) * unit
        tile -= centre
        mean = weights @ tile / weights.sum()
        tile -= mean
        centred[at] = np.sqrt(weights @ tile**2) * unit
        effects[:, at] = absorbed.partial_out(indicators, weights, tile) * unit
        residual[at], means[at] = np.sqrt(weights @ tile**2) * unit, (centre + mean) * unit
        columns[:, at] = tile * unit + means[at]

    explained = residual <= RANK_TOLERANCE * raw
    explained[0], explained[-1] = (
        False,
        residual[-1] <= max(EXACT_FIT**0.5 * centred[-1], ROUNDING_ERROR * raw[-1]),
    )
    near = ~explained & (MIN_GAP * residual < centred)
    rounding = rounding_that_explains(
        residual, near, lambda at: design.rounding(at, design.weights)
    )
    explained |= rounding > 0
    if explained[-1] and centred[-1] > ROUNDING_ERROR * raw[-1]:
        raise InputError(
            f"The fixed effects of {design.coding.absorb} fit the response "
            f"{design.response!r} exactly. Absorb only factors within which it varies."
        )
    columns[:, explained] = 0
    effects[first, explained] += means[explained]
    # A new row may be as far from a rounded column's effects as from any rounded dependency.
    taken = np.maximum(centred, ROW_ROUNDING_FACTOR / RELATION_TOLERANCE * rounding)
    return replace(
        design,
        fixed=columns[:, :c0],
        candidates=columns[:, c0:-1],
        y=columns[:, -1],
        coding=replace(design.coding, absorbed=replace(absorbed, effects=effects)),
        notes=(*design.notes, _note(design, absorbed)),
        original_norms=np.where(explained, np.maximum(raw, taken), taken),
        absorbed_columns=tuple(
            np.flatnonzero(explained & (centred > RANK_TOLERANCE * raw)).tolist()
        ),
    )


def _tiles(design: Design) -> Iterator[tuple[slice, np.ndarray]]:
    """The positions and values of the columns of [X0 X y] but the intercept, some at a time."""
    step, offset = max(_ENTRIES_PER_TILE // len(design.y), 1), 1
    for part in design.fixed[:, 1:], design.candidates, design.y[:, None]:
        for start in range(0, part.shape[1], step):
            tile = part[:, start : start + step]
            yield slice(offset + start, offset + start + tile.shape[1]), tile
        offset += part.shape[1]


def _note(design: Design, absorbed: FixedEffects) -> str:
    sizes = zip(absorbed.names, np.diff(absorbed.edges).tolist(), strict=True)
    factors = ", ".join(f"{name} ({counted(size, 'level')})" for name, size in sizes)
    note = (
        f"Fixed effects: {factors}. Their rank is {absorbed.absorbed_df + 1:,}, so the "
        f"{len(design.y):,} rows count as n = {design.n:,}."
    )
    singletons = np.any([np.bincount(codes)[codes] == 1 for codes in design.levels], axis=0)
    if singletons.any():
        rows = counted(int(singletons.sum()), "row")
        note += f" Alone in a level, and so adding nothing to the evidence: {rows}."
    return note
