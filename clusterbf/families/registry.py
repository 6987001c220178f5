"""The families by name. Each is imported when it is first asked for."""

import re
from functools import cache
from pkgutil import resolve_name

from clusterbf._util.checks import one_of
from clusterbf.design.response import DEFAULT_READER, ResponseReader
from clusterbf.families.base import Family
from clusterbf.families.marginal import MarginalLikelihood
from clusterbf.problem.problem import Problem

DEFAULT = "gaussian"

_FAMILIES: dict[str, Family | str] = {
    "gaussian": "clusterbf.families.gaussian.family:GAUSSIAN",
    "binomial": "clusterbf.families.glm.family:BINOMIAL",
    "poisson": "clusterbf.families.glm.family:POISSON",
    "negative-binomial": "clusterbf.families.negative_binomial.family:NEGATIVE_BINOMIAL",
    "quasibinomial": "clusterbf.families.glm.family:QUASIBINOMIAL",
    "quasipoisson": "clusterbf.families.glm.family:QUASIPOISSON",
    "cox": "clusterbf.families.cox.family:COX",
}


def register(family: Family) -> None:
    """Adds a family from outside the package, in the process that imports its module."""
    _FAMILIES[family.name] = family


def family_named(name: str | None) -> Family:
    """The family of this name, or the default one for None."""
    found = _FAMILIES[one_of(*_FAMILIES)("--family", name or DEFAULT)]
    return _imported(found) if isinstance(found, str) else found


@cache
def _imported(path: str) -> Family:
    return resolve_name(path)


def implied_family(formula: str) -> str | None:
    """The family that the formula's response can only have, if there is one."""
    return "cox" if re.match(r"\s*(survival::)?Surv\s*\(", formula) else None


def response_reader(name: str | None) -> ResponseReader:
    return DEFAULT_READER if name is None else family_named(name).response_reader()


def family_of(problem: Problem) -> Family:
    return family_named(problem.family)


def marginal_likelihood_of(problem: Problem) -> MarginalLikelihood:
    return family_of(problem).marginal_likelihood(problem)
