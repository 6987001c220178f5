"""A design and the user's settings, checked and frozen as a Problem."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clusterbf.data.design import Design
from clusterbf.engine.problem import Problem, Regression
from clusterbf.engine.rank import dependencies
from clusterbf.engine.regression import reduce_design
from clusterbf.errors import InputError, tolerated, unknown, whole
from clusterbf.priors.models import ModelPriorLike, is_one_model_prior

MOST_TERMS = 62
MOST_COLUMNS = 500
AVERAGE_UP_TO = 2**24
_BYTES_PER_TOP_MODEL = 1000


@dataclass(frozen=True)
class Settings:
    """The options that change the result. `average=None` means on, up to 2^24 models."""

    prior: str | Sequence[str] = "robust"
    model_prior: ModelPriorLike | Sequence[ModelPriorLike] = "scott-berger"
    top: int | str = 1000
    heredity: str | None = None
    max_size: int | None = None
    average: bool | None = None
    tolerance: float = 0.0


def build_problem(design: Design, settings: Settings) -> Problem:
    """Reduces the data and checks every setting, before any model is fitted."""
    widths = np.array([len(term.columns) for term in design.terms], np.int64)
    if widths.sum() > MOST_COLUMNS:
        _check_terms(len(widths))
        widest = design.terms[widths.argmax()].name
        raise InputError(
            f"The candidates have {widths.sum()} columns, and the limit is {MOST_COLUMNS}. "
            f"{widest!r} alone has {widths.max()}: merge levels, or move it to --always."
        )
    regression = reduce_design(design)
    owners = np.repeat(np.arange(len(widths)), widths)[regression.kept]
    kept, widths = np.unique(owners, return_counts=True)
    every_column = [column for term in design.terms for column in term.columns]
    columns = tuple(every_column[j] for j in regression.kept)
    terms = tuple(design.terms[j].name for j in kept)
    _check_terms(len(terms))
    heredity = "none" if settings.heredity is None else str(settings.heredity).casefold()
    size_cap = len(terms) if settings.max_size is None else settings.max_size
    problem = Problem(
        formula=design.formula,
        response=design.response,
        fixed_names=design.fixed_names,
        terms=terms,
        columns=columns,
        left_out=tuple(term.name for term in design.terms if term.name not in terms),
        widths=widths.astype(np.int64),
        needs=_needs(design, kept.tolist(), heredity),
        regression=regression,
        priors=(),
        model_priors=(),
        heredity=heredity,
        max_size=min(whole("--max-size", size_cap), len(terms)),
        top=0,
        average=False,
        tolerance=tolerated(settings.tolerance),
        coding=design.coding,
        notes=design.notes + _notes(design, regression, every_column),
        data_fingerprint=_data_fingerprint(design),
        fingerprint="",
    )
    problem = _with_priors(problem, settings)
    average = problem.models <= AVERAGE_UP_TO if settings.average is None else settings.average
    problem = replace(problem, top=_top(settings.top, problem), average=bool(average))
    return replace(problem, fingerprint=_fingerprint(problem))


def _check_terms(count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(
            f"There are {count} candidate terms, and the limit is {MOST_TERMS}. Take some out of "
            "the formula, or move those that are certain to --always."
        )
    if count == 0:
        raise InputError(
            "There are no candidate terms: each is constant, in --always, or explained by it. "
            "Add some to the formula."
        )


def _needs(design: Design, kept: list[int], heredity: str) -> np.ndarray:
    """Each term's main effects, as a mask. One that was left out counts as present."""
    needs = np.zeros(len(kept), np.int64)
    if heredity == "none":
        return needs
    if heredity not in ("strong", "weak"):
        raise unknown("heredity", heredity, ["strong", "weak"])
    for position, term in enumerate(design.terms[j] for j in kept):
        parents = {kept.index(parent) for parent in term.parents if parent in kept}
        anchored = term.anchored or not set(term.parents) <= set(kept)
        if heredity == "strong" or not anchored:
            needs[position] = sum(1 << parent for parent in parents)
    if not needs.any():
        raise InputError(
            f"--heredity {heredity} restricts nothing: no product or power depends on a main "
            "effect among the candidates. Write them as a:b, I(a*b) or I(a^2), or drop the option."
        )
    return needs


def _with_priors(problem: Problem, settings: Settings) -> Problem:
    priors: Sequence[Any] = (
        settings.prior if isinstance(settings.prior, list | tuple) else [settings.prior]
    )
    given = settings.model_prior
    model_priors: Any = [given] if is_one_model_prior(given) else given
    if len(priors) == 0 or len(model_priors) == 0:
        raise InputError("Give at least one prior and one model prior.")
    names = (problem.model_prior(one).name for one in model_priors)
    return replace(
        problem,
        priors=tuple(dict.fromkeys(problem.prior(name).name for name in priors)),
        model_priors=tuple(dict.fromkeys(names)),
    )


def _top(given: int | str, problem: Problem) -> int:
    every = isinstance(given, str) and given.casefold() == "all"
    top = problem.models if every else min(whole("--top", given, also=", or 'all'"), problem.models)
    needed = top * len(problem.pairs) * _BYTES_PER_TOP_MODEL
    if needed > 2**28:
        import psutil

        if needed > (memory := psutil.virtual_memory().available):
            raise InputError(
                f"--top {given} keeps {top:,} models for each pair of priors, which needs about "
                f"{needed / 1e9:,.1f} GB of memory; {memory / 1e9:,.1f} GB is free. Give a smaller "
                "--top: inclusion probabilities and averages cover all models whatever it is."
            )
    return top


def _notes(design: Design, regression: Regression, every_column: list[str]) -> tuple[str, ...]:
    notes = []
    columns = np.array(every_column)[regression.kept]
    if len(columns) < len(every_column):
        dropped = ", ".join(np.delete(every_column, regression.kept))
        notes.append(f"Left out, as constant or explained by the always terms: {dropped}.")
    if regression.k0 < len(design.fixed_names):
        notes.append(
            f"The always columns are dependent, and count by their rank: k0 = {regression.k0}."
        )
    found, freedom = dependencies(regression), regression.n - regression.k0
    if len(columns) - len(found) == freedom:
        notes.append(
            f"{regression.n} rows leave room for {freedom} of the {len(columns)} candidate "
            "columns. Models of that rank are saturated, and have a Bayes factor of 1."
        )
        found = found[found.sum(axis=1) <= freedom]
    notes += [
        f"Dependent columns, counted by their rank: {', '.join(columns[flags])}." for flags in found
    ]
    return tuple(notes)


def _data_fingerprint(design: Design) -> str:
    """SHA-256 of the numbers, column by column."""
    digest = hashlib.sha256(repr((design.fixed.shape, design.candidates.shape)).encode())
    weights = () if design.weights is None else (design.weights,)
    for column in (design.y, *design.fixed.T, *design.candidates.T, *weights):
        digest.update(np.ascontiguousarray(column, "<f8").data)
    return digest.hexdigest()


def _fingerprint(problem: Problem) -> str:
    names = problem.response, problem.fixed_names, problem.terms, problem.columns
    space = problem.needs.tolist(), problem.heredity, problem.max_size
    asked = problem.priors, problem.model_priors, problem.top, problem.average, problem.tolerance
    return hashlib.sha256(
        repr((problem.data_fingerprint, names, space, asked)).encode()
    ).hexdigest()
