"""Which way an analysis goes through the models. docs/sampling.md has the rule."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from clusterbf.capped.cost import nominal_seconds
from clusterbf.enumeration.job import Walk
from clusterbf.errors import InputError
from clusterbf.families.glm.fitting.cost import nominal_seconds as fitting_seconds
from clusterbf.messages import Say, count_text
from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.options import Settings
from clusterbf.problem.problem import Problem

_ALWAYS_WALKED = 2**49
_WALK_SECONDS, _TOLERANCE = 1200, 1e-9


def chosen(
    problem: Problem, settings: Settings, on_cluster: bool, begun: Callable[[], str], say: Say
) -> Problem:
    """`problem` with its method. `begun` gives the fingerprint of what is at --out, if anything."""
    if settings.method == "sample":
        return _sampled(problem, settings)
    if problem.likelihood or problem.p > TERMS_IN_A_WORD or problem.regression.large:
        if settings.method == "exact" and problem.space.count > 2**TERMS_IN_A_WORD:
            raise InputError(
                f"There are {count_text(problem.space.count)} models of {problem.p:,} terms, too "
                "many to weigh each. Leave out --method exact to sample them, or give a smaller "
                "--max-size."
            )
        cost = fitting_seconds if problem.likelihood else nominal_seconds
        walked = settings.method == "exact" or cost(problem) < _WALK_SECONDS
        return problem if walked else _sampled(problem, settings)
    if settings.method == "exact" or problem.space.count <= _ALWAYS_WALKED or problem.tolerance:
        return problem
    skipping, sampled = _changed(problem, tolerance=_TOLERANCE), _sampled(problem, settings)
    earlier = begun()
    for each in problem, skipping, sampled:
        if each.fingerprint == earlier:
            return each
    if on_cluster:
        return problem
    seconds = Walk.planned(skipping, None, say).plan.work.sum()
    return skipping if seconds < _WALK_SECONDS else sampled


def _sampled(problem: Problem, settings: Settings) -> Problem:
    own = {"average": problem.average, "precision": settings.precision, "seed": settings.seed}
    return _changed(problem, method="sample", exact_averages=False, tolerance=0.0, **own)


def _changed(problem: Problem, **changes: Any) -> Problem:
    fingerprint = hashlib.sha256(repr((problem.fingerprint, changes)).encode()).hexdigest()
    return replace(problem, fingerprint=fingerprint, **changes)
