"""Numbers as text, with no more digits than their standard errors justify, and short labels."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf._util.messages import abridged, count_text
from clusterbf.posterior.view import View, label

SD_RELATIVE_ERROR = 0.01
"""Roughly the relative error of a standard deviation from draws."""
LARGEST_RATIO = 1e12
"""An odds or rate ratio beyond this, or its reciprocal, is shown as a bound."""


def decimals(se: float | np.ndarray, most: int, least: int = 1) -> int:
    """The decimal places, from `least` to `most`, whose last unit is no smaller than any `se`."""
    worst = float(np.max(se, initial=0))
    if not math.isfinite(worst):
        return least
    return most if worst == 0 else min(max(math.floor(-math.log10(worst) + 1e-9), least), most)


def known(value: float, se: float, most: int = 4) -> str:
    """A value with its significant digits down to its standard error: from one to `most`."""
    if not math.isfinite(value):
        return "-"
    if se == 0:
        return f"{value:#.{most}g}"
    size = 10.0 ** math.floor(math.log10(abs(value))) if value else se
    return _significant(value, decimals(se / size, most - 1, 0) + 1)


def error(se: float) -> str:
    """A standard error, to one significant digit."""
    return _significant(se, 1) if math.isfinite(se) else "-"


def _significant(value: float, digits: int) -> str:
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def with_error(value: float, se: float, most: int) -> str:
    """A value to at most `most` decimals, followed by "(s.e. …)" unless it is exact."""
    return f"{value:.{decimals(se, most, 0)}f}" + f" (s.e. {error(se)})" * bool(se)


def probability(value: float, relative_se: float = 0.0) -> str:
    """A model's probability, in scientific notation below 0.001."""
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
    """The decimal place of the first significant digit, and at least 1."""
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
    """The table of coefficients with its moments as text, and any Monte Carlo errors of means."""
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
    """The number of models, with every digit up to 2^62, and rounded beyond."""
    count = view.problem.space.count
    return f"{count:,}" if count <= 2**62 else count_text(count)


def short_label(terms: tuple[str, ...]) -> str:
    """A model as "a + b", with a long list of terms cut short."""
    return abridged(terms, " + ") or label(terms)


def prior_label(name: str) -> str:
    """A prior on the coefficients, as a heading. Alone, "robust" would suggest robust errors."""
    return f"{name} prior"


def pair_label(view: View, between: str = " and ") -> str:
    """The names of the prior and the model prior."""
    return clipped(f"{prior_label(view.prior.name)}{between}{view.model_prior.label}")


def posterior_heads(views: Sequence[View]) -> list[str]:
    """Headings for columns of posterior probabilities that share a model prior."""
    if len(views) == 1:
        return ["posterior"]
    return [f"posterior ({prior_label(view.prior.name)})" for view in views]


def clipped(text: str, most: int = 2000) -> str:
    """The text with its middle cut out if it is long, as a formula of every term can be."""
    return text if len(text) <= most else f"{text[:200]} … {text[-40:]}"
