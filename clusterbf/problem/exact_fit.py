"""The refusal of an exact fit."""

from collections.abc import Sequence

from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.problem.gram_schmidt import Span
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q


def exact_fit(problem: Problem, model: Sequence[int]) -> InputError:
    """The error for an allowed model that fits exactly, cut down to the terms that it takes."""
    terms, exact = sorted(model), exact_q(problem.regression)
    for term in 2 * terms[::-1]:
        fewer = [other for other in terms if other != term]
        if Span(problem, fewer).q < exact and problem.space.allows(Models.of([fewer])).all():
            terms = fewer
    names = [problem.terms[term] for term in terms]
    advice = f"If that is a copy of the response, take {names[-1]} out of the formula."
    if len(terms) > 1:
        advice += f" If it is chance, a --max-size below {len(terms)} rules that model out."
    return InputError(
        f"The response {problem.response!r} is fitted exactly by {', '.join(names)}, so the Bayes "
        f"factor is infinite. {advice}"
    )
