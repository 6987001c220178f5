"""The signs of the posterior means within given models, for the figure of the top models."""

import numpy as np

from clusterbf.posterior.model_sets import indicators
from clusterbf.posterior.records import Ranking
from clusterbf.posterior.view import View
from clusterbf.problem.problem import Problem
from clusterbf.problem.reported import ALWAYS


def signs(view: View, ranked: Ranking, terms: np.ndarray) -> np.ndarray:
    """For each model and term, the sign of the term's posterior means: NaN if it is out.

    It is 0 if the term's coefficients differ in sign, or the model's columns don't settle them.
    """
    problem = view.problem
    owner, held = _owners(problem), indicators(ranked.models, problem.p)
    rows = np.flatnonzero(np.isin(owner, terms))
    model, at = held[:, owner[rows]].nonzero()
    mean = view.conditional.means_in(ranked.models, model, row := rows[at])
    independent = ranked.rank == ranked.models.sum(problem.widths)
    sign = np.sign(mean) * (independent[model] | problem.reported.identified[row])

    place = np.zeros(problem.p, int)
    place[terms] = np.arange(len(terms))
    total, count = np.zeros((2, len(ranked), len(terms)))
    np.add.at(total, (model, place[owner[row]]), sign)
    np.add.at(count, (model, place[owner[row]]), 1)
    return np.where(held[:, terms].toarray(), np.trunc(total / np.maximum(count, 1)), np.nan)


def _owners(problem: Problem) -> np.ndarray:
    """Each coefficient's own term: of those that add to it, the one that adds to the fewest."""
    reported, c0 = problem.reported, len(problem.fixed_names)
    own = (reported.columns >= c0) & (reported.source[reported.rows] != ALWAYS)
    row, term = np.unique([reported.rows[own], problem.owners[reported.columns[own] - c0]], axis=1)
    order = np.argsort(np.bincount(term)[term], kind="stable")
    rows, first = np.unique(row[order], return_index=True)
    owner = np.full(len(reported.names), ALWAYS)
    owner[rows] = term[order[first]]
    return owner
