"""Numbers rounded to their Monte Carlo error. As Decimals they keep their trailing zeros."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd

from clusterbf.export.tables import Formatted
from clusterbf.report.digits import ratio as ratio_text
from clusterbf.result import Result

_END_ERROR = 0.7
"""The standard error of an interval's end, times √draws, as a share of the interval's width.

This is the value for a normal distribution's 95% interval.
"""


def to_places(value: float, places: int) -> Decimal | float:
    """Rounds to `places` decimals, negative for tens and above. NaN and ±∞ stay as they are."""
    if not math.isfinite(value):
        return value
    if places >= 0:
        return Decimal(f"{value:z.{places}f}")
    return Decimal(round(value / 10.0**-places)).scaleb(-places)


def places_known(se: float, most: int) -> int:
    """The most decimal places, up to `most`, whose last unit is no smaller than the error `se`."""
    return min(math.floor(-math.log10(se) + 1e-9), most) if 0 < se < math.inf else most


def places_for(size: float, digits: int) -> int:
    """The decimal places that show `digits` significant digits, and all units below a million."""
    places = digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else digits
    return max(places, 0) if size < 1e6 else places


def ratio(value: float, decimals: int | None) -> Decimal | float | Formatted:
    """A ratio to the digits that a summary gives it, and to no more than `decimals` places."""
    if math.isnan(value):
        return value
    if (text := ratio_text(value))[0] in "<>":
        return Formatted(text)
    number = Decimal(text)
    fewer = decimals is not None and decimals < -int(number.as_tuple().exponent)
    return to_places(value, decimals or 0) if fewer else number


def intervals(
    result: Result, level: float, given: bool, count: int, seed: int, decimals: int | None
) -> pd.DataFrame:
    """`Result.intervals`, rounded to the Monte Carlo error of each quantile.

    The share of N draws below an end has the binomial standard error √((1 − level²)/N)/2. An end's
    error is taken as how far the quantile moves over that step, and as no less than a normal
    distribution's. An end in the spike at zero is a plain 0.
    """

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
