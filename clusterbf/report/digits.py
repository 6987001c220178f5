"""Numbers with no more digits than are known, and lists that stay short."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf._util.messages import count_text
from clusterbf.posterior.tables import listed
from clusterbf.posterior.view import View, label

SD_RELATIVE_ERROR = 0.01
"""Roughly the relative error of a standard deviation from draws."""
LARGEST_RATIO = 1e12
"""An odds or rate ratio beyond this, or its reciprocal, is shown as a bound."""


def decimals(se: float | np.ndarray, most: int, least: int = 1) -> int:
    """So many that the last one's unit is no smaller than any of the errors."""
    worst = float(np.max(se, initial=0))
    if not math.isfinite(worst):
        return least
    return most if worst == 0 else min(max(math.floor(-math.log10(worst) + 1e-9), least), most)


def known(value: float, se: float, most: int = 4) -> str:
    """With significant digits down to its error, and at least one."""
    if not math.isfinite(value):
        return "-"
    if se == 0:
        return f"{value:#.{most}g}"
    size = 10.0 ** math.floor(math.log10(abs(value))) if value else se
    return _significant(value, decimals(se / size, most - 1, 0) + 1)


def error(se: float) -> str:
    """To one digit."""
    return _significant(se, 1) if math.isfinite(se) else "-"


def _significant(value: float, digits: int) -> str:
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def with_error(value: float, se: float, most: int) -> str:
    """To a number of decimals, and with the error if it has one."""
    return f"{value:.{decimals(se, most, 0)}f}" + f" (s.e. {error(se)})" * bool(se)


def probability(value: float, relative_se: float = 0.0) -> str:
    """A model's, which may be tiny."""
    if not 0 < value < 1e-3:
        return f"{value:.{decimals(value * relative_se, 4, _first_place(value))}f}"
    digits = decimals(relative_se * value / 10 ** math.floor(math.log10(value)), 1, 0)
    return f"{value:.{digits}e}"


def ratio(value: float, significant: int = 3) -> str:
    """An odds or rate ratio, with more digits near 1: at least two of its difference from 1."""
    if math.isnan(value):
        return "-"
    if not 1 / LARGEST_RATIO <= value <= LARGEST_RATIO:
        return f">{LARGEST_RATIO:g}" if value > 1 else f"<{1 / LARGEST_RATIO:g}"
    if 0 < abs(value - 1) < 0.1:
        places = _first_place(abs(value - 1)) + 1
        return f"{value:.{max(places, significant - 1)}f}"
    return _significant(value, significant)


def _first_place(value: float) -> int:
    return max(-math.floor(math.log10(value)), 1) if value else 1


def columns(
    heads: Sequence[str], values: Sequence[np.ndarray], errors: Sequence[np.ndarray]
) -> dict[str, list[str]]:
    """A column of probabilities for each head, and last one with their largest errors."""
    table = {
        head: [f"{value:.{decimals(se, 4)}f}" for value in column]
        for head, column, se in zip(heads, values, errors, strict=True)
    }
    worst = np.max(errors, axis=0)
    head = "s.e." if len(heads) == 1 else "largest s.e."
    return table | {head: [f"{se:.4f}" for se in worst]}


def coefficients(table: pd.DataFrame) -> pd.DataFrame:
    """With the moments as text, and each mean's error beside it if there are any."""
    se, drawn = table["mean_se"], bool(table["mean_se"].any())
    errors = {
        "mean": se,
        "sd": SD_RELATIVE_ERROR * drawn * table["sd"],
        "mean_given_inclusion": se / table["inclusion"].where(se > 0, 1),
        "sd_given_inclusion": SD_RELATIVE_ERROR * drawn * table["sd_given_inclusion"],
    }
    texts = {name: list(map(known, table[name], each)) for name, each in errors.items()}
    if "positive" in table:
        texts["positive"] = [f"{x:.3f}" if math.isfinite(x) else "-" for x in table["positive"]]
    text = table.assign(**texts).drop(columns="mean_se")
    if drawn:
        text.insert(1, "mean_se", se.map(error))
    return text


def count_of_models(view: View) -> str:
    """The walk's counts have every digit."""
    count = view.problem.space.count
    return f"{count:,}" if count <= 2**62 else count_text(count)


def short_label(terms: tuple[str, ...]) -> str:
    return listed(terms, " + ") or label(terms)


def prior_label(name: str) -> str:
    """A prior on the coefficients, as a heading. Alone, "robust" would suggest robust errors."""
    return f"{name} prior"


def pair_label(view: View, between: str = " and ") -> str:
    return clipped(f"{prior_label(view.prior.name)}{between}{view.model_prior.label}")


def posterior_heads(views: Sequence[View]) -> list[str]:
    """For columns of probabilities under the same model prior."""
    if len(views) == 1:
        return ["posterior"]
    return [f"posterior ({prior_label(view.prior.name)})" for view in views]


def clipped(text: str, most: int = 2000) -> str:
    """A formula or a model prior can spell out every term."""
    return text if len(text) <= most else f"{text[:200]} … {text[-40:]}"
