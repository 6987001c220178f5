"""A design and the user's settings, checked and frozen as a Problem."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import numpy as np

from clusterbf._util.messages import count_text
from clusterbf.design.design import Design
from clusterbf.errors import InputError
from clusterbf.families.registry import (
    family_named,
)
from clusterbf.io.limits import check_term_count
from clusterbf.io.wide import in_tiles
from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.options import Settings
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.dilution import Dilution
from clusterbf.priors.models import ModelPrior, parse_model_prior
from clusterbf.priors.names import parse_prior
from clusterbf.priors.space import ModelSpace
from clusterbf.priors.spelling import spell
from clusterbf.problem import regression as sizes
from clusterbf.problem.exact_averages import exact_by_default
from clusterbf.problem.exclusive import exclusive_notes, exclusive_sets
from clusterbf.problem.few_rows import limit_notes, limited
from clusterbf.problem.large import reduce_large
from clusterbf.problem.notes import notes
from clusterbf.problem.problem import Problem, auto_model_prior
from clusterbf.problem.reduction import reduce_design
from clusterbf.problem.reported import report
from clusterbf.problem.within import within

UNSKIPPED_UP_TO = 2**26
"""So many models are all walked under a dilution, whose total takes every one."""
_BYTES_PER_TOP_MODEL = 1000
_DILUTED = (
    "The model prior is diluted by the determinant of each model's correlation matrix, to the "
    "power {}."
)

Named = TypeVar("Named", Prior, ModelPrior)


def build_problem(design: Design, settings: Settings) -> Problem:
    """Reduces the data and checks every setting, before any model is fitted."""
    widths = np.array([len(term.columns) for term in design.terms], np.int64)
    check_term_count(len(widths))
    family = family_named(settings.family)
    data_fingerprint, design = _data_fingerprint(design), within(design)
    reduce = reduce_large if widths.sum() > sizes.MOST_PAIRED else reduce_design
    working = family.working_problem(design, settings, reduce)
    (regression, restored, nearly), likelihood = working.reduced, working.likelihood
    owners = np.repeat(np.arange(len(widths)), widths)[regression.kept]
    kept, widths = np.unique(owners, return_counts=True)
    every_column = [column for term in design.terms for column in term.columns]
    columns = tuple(every_column[j] for j in regression.kept)
    terms = tuple(design.terms[j].name for j in kept)
    if not terms:
        raise InputError(
            "There are no candidate terms: each is constant, in --always, or explained by it "
            "or by --absorb. Add some to the formula."
        )
    left_out = tuple(design.terms[j].name for j in np.setdiff1d(range(len(design.terms)), kept))
    heredity, max_size = (
        settings.heredity or "none",
        min(settings.max_size or len(terms), len(terms)),
    )
    sets = exclusive_sets(settings.exclusive, terms, left_out, design.fixed_names)
    space = ModelSpace(_needs(design, kept.tolist(), heredity), heredity, max_size, exclusive=sets)
    if likelihood.least_squares:
        space = limited(space, widths, regression.n - regression.k0, settings.max_size)
    space = space.trimmed() if sets else space
    priors = _distinct(
        parse_prior(name, regression.n, regression.k0, len(columns)) for name in settings.prior
    )
    auto = auto_model_prior(widths, regression, likelihood)
    model_priors = _distinct(
        parse_model_prior(given, terms, space, left_out, auto) for given in settings.model_prior
    )
    tolerance, power = settings.tolerance, (settings.dilution,) * (settings.dilution > 0)
    if power:
        dilution = Dilution.of(settings.dilution, regression, widths, terms)
        model_priors = tuple(replace(each, dilution=dilution) for each in model_priors)
        if space.count <= UNSKIPPED_UP_TO or space.p > TERMS_IN_A_WORD or regression.large:
            tolerance = 0.0
    top = _top(settings.top, space.count, len(priors) * len(model_priors))
    exactly = (
        exact_by_default(space, widths, regression)
        if settings.average is None
        else settings.average
    )
    family.check_priors(priors)
    if not likelihood.least_squares:
        tolerance, exactly = 0.0, False
    names = design.response, design.fixed_names, terms, columns
    asked: tuple = _names(priors), _names(model_priors), top, exactly, tolerance, *power
    asked += working.identity
    said = working.notes + limit_notes(space, terms, regression) + exclusive_notes(space, terms)
    said += tuple(_DILUTED.format(spell(each)) for each in power)
    said += notes(design, regression, nearly, space, saturates=likelihood.least_squares)
    return Problem(
        formula=design.formula,
        response=design.response,
        fixed_names=design.fixed_names,
        terms=terms,
        columns=columns,
        left_out=left_out,
        widths=widths.astype(np.int64),
        coding=design.coding,
        regression=regression,
        reported=report(design, regression, np.repeat(np.arange(len(terms)), widths), space),
        space=space,
        priors=priors,
        model_priors=model_priors,
        top=top,
        average=settings.average is not False,
        exact_averages=exactly and not regression.large,
        tolerance=tolerance,
        notes=design.notes + said,
        data_fingerprint=data_fingerprint,
        fingerprint=_fingerprint(data_fingerprint + " unrounded" * restored, names, space, asked),
        likelihood=likelihood,
    )


def _needs(design: Design, kept: list[int], heredity: str) -> tuple[tuple[int, ...], ...]:
    """Each term's main effects. One that was left out counts as present."""
    if heredity == "none":
        return ((),) * len(kept)
    needs, place = [], {term: j for j, term in enumerate(kept)}
    for term in (design.terms[j] for j in kept):
        parents = {place[parent] for parent in term.parents if parent in place}
        anchored = term.anchored or any(parent not in place for parent in term.parents)
        needs.append(tuple(sorted(parents)) if heredity == "strong" or not anchored else ())
    if not any(needs) and not design.always_products:
        raise InputError(
            f"--heredity {heredity} restricts nothing: no product or power depends on a main "
            "effect among the candidates. Write them as a:b, I(a*b) or I(a^2), or drop the option."
        )
    return tuple(needs)


def _distinct(priors: Iterable[Named]) -> tuple[Named, ...]:
    return tuple({prior.name: prior for prior in priors}.values())


def _names(priors: Iterable[Named]) -> tuple[str, ...]:
    return tuple(prior.name for prior in priors)


def _top(given: int | str, models: int, pairs: int) -> int:
    top = models if given == "all" else min(int(given), models)
    needed = top * pairs * _BYTES_PER_TOP_MODEL
    if needed > 2**28:
        from clusterbf._util.machine import free_memory

        if needed > (memory := free_memory()):
            gigabytes = f"{needed / 1e9:,.1f}" if needed < 10**15 else count_text(needed // 10**9)
            raise InputError(
                f"--top {given} keeps {count_text(top)} models for each pair of priors, which "
                f"needs about {gigabytes} GB of memory; {memory / 1e9:,.1f} GB is free. Give a "
                "smaller --top: inclusion probabilities and averages cover all models whatever it "
                "is."
            )
    return top


def _data_fingerprint(design: Design) -> str:
    """SHA-256 of the numbers, column by column."""
    digest = hashlib.sha256(repr((design.fixed.shape, design.candidates.shape)).encode())
    weights = () if design.weights is None else (design.weights,)
    for name, values in ("trials", design.trials), ("offset", design.offset):
        digest.update(b"" if values is None else name.encode() + values.astype("<f8").tobytes())
    n, c = design.candidates.shape
    candidates = (column for at in in_tiles(c, n) for column in design.candidates[:, at].T)
    for column in chain([design.y], design.fixed.T, candidates, weights, design.levels):
        digest.update(np.ascontiguousarray(column, "<f8").data)
    return digest.hexdigest()


def _fingerprint(data: str, names: tuple, space: ModelSpace, asked: tuple) -> str:
    """Stored results are known by this, so an analysis must keep its value in every release."""
    needs: Sequence[object] = space.needs
    if space.p <= TERMS_IN_A_WORD:
        needs = [sum(1 << main for main in need) for need in space.needs]
    columns = (space.binding_columns,) if space.binding_columns else ()
    sets = (space.exclusive,) if space.exclusive else ()
    described = data, names, (needs, space.heredity, space.max_size, *columns, *sets), asked
    return hashlib.sha256(repr(described).encode()).hexdigest()
