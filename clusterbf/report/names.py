"""The coefficients that a user's names stand for, and the labels that replace names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from clusterbf.design.coding import CodedTerm, Coding
from clusterbf.design.reference import against_reference
from clusterbf.errors import InputError, unknown
from clusterbf.posterior.joint_inclusion import Named, summands
from clusterbf.posterior.rescaling import coefficients_of
from clusterbf.problem.problem import Problem

Labels = Mapping[str, str] | None

_MOST_FOCUS_COLUMNS = 5
"""An always term with more columns, such as a factor of years, is taken for a set of controls."""


def always_terms(problem: Problem) -> dict[str, list[int]]:
    """The positions of each always term's coefficients. The intercept is not such a term."""
    coding = problem.coding
    widths = list(map(coding.width, coding.fixed))
    rows = iter(range(len(problem.fixed) - sum(widths), len(problem.fixed)))
    return {
        coding.name(coded): list(islice(rows, width))
        for coded, width in zip(coding.fixed, widths, strict=True)
    }


def intercept(problem: Problem) -> list[int]:
    """The position of the intercept's coefficient, if one is reported."""
    return list(range(len(problem.fixed) - sum(map(len, always_terms(problem).values()))))


def focus(problem: Problem) -> np.ndarray:
    """The positions of the focus regressors' coefficients: the always terms of few columns."""
    few = (rows for rows in always_terms(problem).values() if len(rows) <= _MOST_FOCUS_COLUMNS)
    return np.array([row for rows in few for row in rows], int)


def known(problems: Sequence[Problem]) -> dict[str, int]:
    """The names of the terms and the coefficients of any of the problems, numbered."""
    names = (n for p in problems for n in (*always_terms(p), *p.terms, *p.reported.names))
    return {name: at for at, name in enumerate(dict.fromkeys(names))}


def checked(problems: Sequence[Problem], terms: Named) -> list[str]:
    """The names in ["a", "b"] or "a + b". Each is a term or a coefficient of some problem."""
    if not isinstance(terms, Iterable):
        raise InputError(f'Name the terms as in ["a", "b"] or "a + b": got {terms!r}.')
    every, names = known(problems), []
    for text in [terms] if isinstance(terms, str) else list(map(str, terms)) or [""]:
        names += [text] if text in every else summands(text, every)
    for name in (name for name in names if name not in every):
        if any(name in problem.left_out for problem in problems):
            raise InputError(f"{name} is not a candidate, as it was left out: see the notes.")
        raise unknown("term", name, every)
    return names


def coefficients(problem: Problem, names: Iterable[str]) -> np.ndarray:
    """The positions of the coefficients of those `names` that the problem has, in their order."""
    terms = {name: j for j, name in enumerate(problem.terms)}
    rows = {name: [row] for row, name in enumerate(problem.reported.names)} | always_terms(problem)
    found: list[int] = []
    for name in names:
        if name in rows:
            found += rows[name]
        elif name in terms:
            found += coefficients_of(problem, np.array([terms[name]])).tolist()
    return np.array(list(dict.fromkeys(found)), int)


def labelled(names: Iterable[str], problems: Sequence[Problem], labels: Labels) -> list[str]:
    """Names of terms or coefficients, each replaced by its label if it has one.

    A factor's label passes to its columns, as in "Region: north". The label of a term's only column
    passes to the term.
    """
    if labels is None:
        return list(names)
    if not isinstance(labels, Mapping | pd.Series):
        raise InputError(f'Give labels by name, as in {{"age": "Age in years"}}: got {labels!r}.')
    given, every = {str(name): str(text) for name, text in labels.items()}, known(problems)
    every |= dict.fromkeys((name for problem in problems for name in problem.left_out), 0)
    for name in given:
        if name not in every:
            raise unknown("term or column", name, every)
    found: dict[str, str] = {}
    for problem in problems:
        found |= _inherited(problem.coding, given)
    found |= given
    return [found.get(name, name) for name in names]


def _inherited(coding: Coding, given: dict[str, str]) -> dict[str, str]:
    """The labels that columns take from their terms, and terms from their only columns."""
    names = iter(against_reference(coding)[0])
    found: dict[str, str] = {}
    for coded in coding.fixed_terms + coding.candidates:
        term, columns = coding.name(coded), list(islice(names, coding.width(coded)))
        if term in given:
            found |= {name: f"{given[term]}: {_levels(coding, coded, name)}" for name in columns}
        elif len(columns) == 1 and columns[0] in given:
            found[term] = given[columns[0]]
    return found


def _levels(coding: Coding, coded: CodedTerm, column: str) -> str:
    """What a column's name has in brackets: "b, q" for f[T.b]:g[T.q]."""
    parts = (re.escape(coding.variables[i].name) + r"(?:\[(?:T\.)?(.*)\])?" for i, _ in coded)
    found = re.fullmatch(":".join(parts), column, re.DOTALL)
    return ", ".join(filter(None, found.groups())) if found else column
