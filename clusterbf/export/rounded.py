"""Numbers rounded for a table. As Decimals they keep their last zeros, and are still numbers."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd

from clusterbf.result import Result

_END_ERROR = 0.7
"""Of an interval's end from one draw, as a share of its width: that of a normal's 95% interval."""


def to_places(value: float, places: int) -> Decimal | float:
    """`places` is negative for tens and above. What is not finite stays as it is."""
    if not math.isfinite(value):
        return value
    if places >= 0:
        return Decimal(f"{value:z.{places}f}")
    return Decimal(round(value / 10.0**-places)).scaleb(-places)


def places_known(se: float, most: int) -> int:
    """So many that the last one's unit is no smaller than the error."""
    return min(math.floor(-math.log10(se) + 1e-9), most) if 0 < se < math.inf else most


def places_for(size: float, digits: int) -> int:
    """Those that show so many significant digits, and all before the point below a million."""
    places = digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else digits
    return max(places, 0) if size < 1e6 else places


def intervals(
    result: Result, level: float, given: bool, count: int, seed: int, decimals: int | None
) -> pd.DataFrame:
    """`Result.intervals`, to the digits that its draws settle. An end in the spike is a plain 0."""

    def at(level: float) -> pd.DataFrame:
        return result.intervals(level, given_inclusion=given, count=count, seed=seed)

    table = at(level)
    width = table["upper"] - table["lower"]
    # Beside the spike, an end moves much further than the width suggests.
    step = math.sqrt((1 - level**2) / int(count))
    moved = (at(min(level + step, 1 - 1e-9)) - at(max(level - step, 1e-9))).abs() / 2
    least = _END_ERROR * width / np.sqrt(table["draws"].clip(1))
    most = [places_for(size, 4) if decimals is None else decimals for size in width]
    for name in "lower", "median", "upper":
        places = map(places_known, np.maximum(moved[name], least), most)
        table[name] = [
            to_places(x, own * (x != 0)) for x, own in zip(table[name], places, strict=True)
        ]
    return table
