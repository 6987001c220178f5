"""The error for a model that fits the response exactly, whose Bayes factor is infinite."""

from collections.abc import Sequence

from clusterbf.errors import InputError
from clusterbf.models import Models
from clusterbf.problem.least_squares import fit_models
from clusterbf.problem.problem import Problem
from clusterbf.problem.rank import exact_q


def exact_fit(problem: Problem, model: Sequence[int]) -> InputError:
    """The error names a minimal allowed part of the model that still fits, by backward elimination.

    It takes two passes, since under heredity a main effect can leave only after its products.
    """
    terms, exact = sorted(model), exact_q(problem.regression)
    for term in 2 * terms[::-1]:
        fewer = [other for other in terms if other != term]
        smaller = Models.of([fewer])
        if problem.space.allows(smaller)[0] and next(fit_models(problem, smaller)).q[0] < exact:
            terms = fewer
    names = [problem.terms[term] for term in terms]
    advice = f"If that is a copy of the response, take {names[-1]} out of the formula."
    if len(terms) > 1:
        advice += f" If it is chance, a --max-size below {len(terms)} rules that model out."
    return InputError(
        f"The response {problem.response!r} is fitted exactly by {', '.join(names)}, so the Bayes "
        f"factor is infinite. {advice}"
    )
