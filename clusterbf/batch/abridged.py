"""What a batch keeps of a result: all that it reports, in far less space.

- A small linear enumeration keeps only its sums, as it computes the rest on demand anyway.
- A linear model of over 500 columns has most of its size in the columns of its drawn models. It
  keeps only those of its most probable terms, top models and credible sets, as a QR triangle. The
  signs and R², which need the others, are computed first.
"""

from dataclasses import replace

import numpy as np

from clusterbf.posterior.credible_sets import LEVEL, SetSearch
from clusterbf.posterior.records import (
    DrawnAverages,
    FullRecord,
    Precomputed,
    Record,
    SampleRecord,
    Stored,
    SumsRecord,
)
from clusterbf.posterior.view import MANY_TERMS, View
from clusterbf.result import Result

_TOP_MODELS = 20
_LEVELS = LEVEL, 0.99
"""Credible sets at these levels stay exactly what they were."""


def abridged_result(result: Result) -> Stored:
    """A diluted result stays whole, as its model prior needs the columns."""
    problem, record = result.problem, result.estimate.record
    whole = Stored(problem, record, problem.pairs[0], result.package_version)
    if problem.dilution or not problem.weighed_by_least_squares:
        return whole
    if isinstance(record, FullRecord) and record.awaits_second_pass:
        return replace(whole, record=SumsRecord(record.sums))
    if not problem.regression.large:
        return whole
    terms = np.concatenate([_terms_in_use(view) for view in result.views])
    regression = problem.regression.restricted_to(np.flatnonzero(np.isin(problem.owners, terms)))
    return replace(
        whole,
        problem=replace(problem, regression=regression.triangularised()),
        record=_with_precomputed(record, result.views) if problem.average else record,
    )


def _terms_in_use(view: View) -> np.ndarray:
    search = SetSearch(view)
    for level in _LEVELS:
        search.sets(level)
    likely = view.most_probable(max(MANY_TERMS, view.median_model.sizes[0]))
    return np.concatenate([likely, view.top[:_TOP_MODELS].models.terms, search.tried])


def _with_precomputed(record: Record, views: list[View]) -> Record:
    """The `views` are in the order of the pairs."""
    averages = []
    for view in views:
        own = view.require_averages("Coefficients")
        assert isinstance(own, DrawnAverages) and view.r_squared is not None
        averages.append(replace(own, precomputed=Precomputed(*view.signs, view.r_squared)))
    if isinstance(record, SampleRecord):
        pairs = (replace(each, averages=a) for each, a in zip(record.pairs, averages, strict=True))
        return replace(record, pairs=tuple(pairs))
    return replace(record, averages=tuple(averages))
