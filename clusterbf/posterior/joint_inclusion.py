"""Joint inclusion probabilities of pairs of terms, and the measures of jointness made from them.

Exact averages hold every 2 × 2 table. From a sample of models, a table takes the sample's odds
ratio and the run's own inclusion probabilities as its margins, which are far more precise.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterbf.errors import InputError, unknown
from clusterbf.posterior.coefficients import conditional
from clusterbf.posterior.model_posterior import MIN_PROBABILITY
from clusterbf.posterior.model_sets import indicators
from clusterbf.posterior.records import DrawnAverages
from clusterbf.posterior.view import MANY_TERMS, View

Named = str | Iterable[str]
_MAX_NAMED = 5000
_ROUNDING = 1e-9
"""A cell that is a smaller part of its margin may be all that a subtraction left."""
_MIN_SAMPLED_CELL, _MIN_CELL_OVER_BOUND = 1e-3, 100
"""The least cell that a sample resolves, and the least multiple of the bound on pruned mass."""


class _Pairs(NamedTuple):
    """As in Averages, for some terms. `seen` is false for one that is in no draw."""

    terms: np.ndarray
    both: np.ndarray
    only: np.ndarray
    seen: np.ndarray


def chosen(view: View, terms: Named | None) -> np.ndarray | None:
    """The positions of the terms that are named, or else of those shown by default; None is all."""
    if terms is not None:
        return named(view, terms)
    return view.most_probable(MANY_TERMS) if view.problem.regression.large else None


def named(view: View, terms: Named) -> np.ndarray:
    """The positions of terms that are given as ["a", "b"] or as "a + b"."""
    problem = view.problem
    place = {term: j for j, term in enumerate(problem.terms)}
    if isinstance(terms, str):
        terms = [terms] if terms in place else summands(terms, place)
    if not isinstance(terms, Iterable):
        raise InputError(f'Name the terms as in ["a", "b"] or "a + b": got {terms!r}.')
    names = list(dict.fromkeys(map(str, terms)))
    if not 0 < len(names) <= _MAX_NAMED:
        raise InputError(f"Name from 1 to {_MAX_NAMED:,} terms: got {len(names):,}.")
    for name in names:
        if name in problem.left_out or (name not in place and name in problem.fixed_names):
            why = "was left out: see the notes" if name in problem.left_out else "is in every model"
            raise InputError(f"{name} is not a candidate, as it {why}. Name only candidates.")
        if name not in place:
            raise unknown("term", name, problem.terms)
    return np.array([place[name] for name in names])


def summands(text: str, known: dict[str, int]) -> list[str]:
    """Cut at each plus sign but those within a term, such as I(a + b)."""
    names, pieces = [], text.split("+")
    while pieces:
        joined = ("+".join(pieces[:count]).strip() for count in range(1, len(pieces) + 1))
        name = next(
            (each for each in joined if each.strip("`") in known or each in known),
            pieces[0].strip(),
        )
        names.append(name if name in known else name.strip("`"))
        pieces = pieces[name.count("+") + 1 :]
    return names


def joint_inclusion(view: View, terms: np.ndarray | None = None) -> pd.DataFrame:
    pairs = _pairs(view, terms)
    return _table(view, pairs, np.minimum(pairs.both, 1), "with")


def conditional_inclusion(view: View, terms: np.ndarray | None = None) -> pd.DataFrame:
    pairs = _pairs(view, terms)
    given = np.where(pairs.seen, np.diag(pairs.both), 0)
    return _table(view, pairs, np.minimum(conditional(pairs.both, given), 1), "given")


def jointness(view: View, terms: np.ndarray | None = None) -> pd.DataFrame:
    """Ley and Steel's measure: P(both are in)/P(exactly one is in)."""
    pairs = _pairs(view, terms)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        values = pairs.both / (pairs.only + pairs.only.T)
    np.fill_diagonal(values, np.nan)
    return _table(view, pairs, values, "with")


def jointness_dw(view: View, terms: np.ndarray | None = None) -> pd.DataFrame:
    """Doppelhofer and Weeks's: the log odds ratio. NaN unless all four cells are known."""
    pairs = _pairs(view, terms)
    inside, outside = np.diag(pairs.both), np.diag(pairs.only)
    # Of the two ways to P(neither), the one from the smaller margin loses fewer digits.
    neither = np.where(outside <= outside[:, None], outside - pairs.only, 0)
    neither = np.maximum(neither, neither.T)
    least = max(MIN_PROBABILITY, _MIN_CELL_OVER_BOUND * view.posterior.omitted_mass_bound)
    if view.averaged_by_draws:
        least = max(least, _MIN_SAMPLED_CELL)
    rounding = _ROUNDING * np.minimum(inside[:, None], outside)
    known = (pairs.both > least) & (pairs.only > np.maximum(least, rounding))
    known &= neither > np.maximum(least, _ROUNDING * np.minimum(outside, outside[:, None]))
    with np.errstate(divide="ignore", invalid="ignore"):
        only = np.log(pairs.only)
        values = np.log(pairs.both) + np.log(neither) - (only + only.T)
    values[~(known & known.T) | np.eye(len(values), dtype=bool)] = np.nan
    return _table(view, pairs, values, "with")


def _pairs(view: View, terms: np.ndarray | None) -> _Pairs:
    averages = view.require_averages("Joint inclusion probabilities")
    terms = np.arange(view.problem.p) if terms is None else terms
    if not isinstance(averages, DrawnAverages):
        cut = np.ix_(terms, terms)
        return _Pairs(terms, averages.both[cut], averages.only[cut], np.ones(len(terms), bool))
    held, inclusion = (
        indicators(averages.drawn, view.problem.p)[:, terms],
        view.posterior.inclusion[terms],
    )
    # In whole numbers, so that a cell which no model is in comes to exactly 0.
    weights = np.ceil(averages.weights * 2.0**50)
    counts = (held.T @ held.multiply(weights[:, None]).tocsr()).toarray()
    both = _with_margins(counts, weights.sum(), inclusion)
    only = inclusion[:, None] - both
    np.fill_diagonal(only, 1 - inclusion)
    return _Pairs(terms, both, only, np.diag(counts) > 0)


def _with_margins(counts: np.ndarray, draws: float, inclusion: np.ndarray) -> np.ndarray:
    """P(both) of the 2 × 2 tables that have the draws' odds ratios and these margins.

    With the odds ratio concordant/discordant and the margins a and b, it is the root of
    discordant · x (1 − a − b + x) = concordant · (a − x)(b − x). A term that is in all the draws,
    or in none, counts as independent of the others.
    """
    only = np.diag(counts)[:, None] - counts
    concordant, discordant = counts * (draws - counts - only - only.T), only * only.T
    uninformative = concordant + discordant == 0
    concordant, discordant = np.array([concordant + uninformative, discordant + uninformative]) / (
        concordant + discordant + uninformative
    )
    a, b = inclusion[:, None], inclusion
    linear = discordant + (concordant - discordant) * (a + b)
    root = np.sqrt(np.maximum(linear**2 - 4 * (concordant - discordant) * concordant * a * b, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        both = np.where(
            linear > 0,
            2 * concordant * a * b / (linear + root),
            (linear - root) / (2 * (concordant - discordant)),
        )
    both = np.clip(both, np.maximum(a + b - 1, 0), np.minimum(a, b))
    np.fill_diagonal(both, inclusion)
    return np.asarray(np.minimum(both, both.T))


def _table(view: View, pairs: _Pairs, matrix: np.ndarray, across: str) -> pd.DataFrame:
    terms = [view.problem.terms[j] for j in pairs.terms]
    return pd.DataFrame(matrix, pd.Index(terms, name="term"), pd.Index(terms, name=across))
